/* Loading a data set: list the files, give each image a class, sort, and decode. */
#include "data/dataset/load.h"

#include "data/dataset/names.h"
#include "data/image/image.h"

#include <stdlib.h>
#include <string.h>

/* The length of the example's name up to the end of a folder or list of this name; or 0. */
static int end_of(const lf_example *example, const char *word) {
    int length = example->is_listed ? example->label_start : lf_folder_length(example->name);
    return example->split ? 0 : lf_end_of_part(example->name, length, word);
}

static bool any_is_under(const loft_dataset *dataset, const char *word) {
    for (int64_t i = 0; i < dataset->count; i++)
        if (end_of(&dataset->examples[i], word))
            return true;
    return false;
}

/* Either word alone is as likely to be a kind of thing. */
static void split_base_and_novel(const loft_dataset *dataset) {
    if (!any_is_under(dataset, "base") || !any_is_under(dataset, "novel"))
        return;
    for (lf_example *e = dataset->examples; e < dataset->examples + dataset->count; e++) {
        int base = end_of(e, "base"), novel = end_of(e, "novel");
        if (!base && !novel)
            continue;
        e->split = base > novel ? LOFT_SPLIT_TRAIN : LOFT_SPLIT_TEST;
        if (!e->is_listed)
            e->label_start = (base > novel ? base : novel) + 1;
    }
}

/* Beside train_train, miniImageNet's train_val and train_test have more images of its classes. */
static void drop_held_out_images(lf_source source, loft_dataset *dataset) {
    bool has_train_train = false;
    lf_example *end = dataset->examples + dataset->count;
    for (const lf_example *e = dataset->examples; e < end && !has_train_train; e++)
        has_train_train = lf_end_of_part(e->name, lf_folder_length(e->name), "train_train") > 0;
    lf_names dropped = {0};
    for (lf_example *e = dataset->examples; has_train_train && e < end; e++) {
        if (!end_of(e, "train_val") && !end_of(e, "train_test"))
            continue;
        lf_add_name(&dropped, "%s/%s", e->name, e->name + strlen(e->name) + 1);
        free(e->name);
        e->name = NULL;
    }
    lf_close_gaps(dataset);
    lf_note_names(source,
                  "passed over train_val and train_test, the held-out images of train_train's "
                  "classes",
                  &dropped);
}

bool lf_read_image_options(lf_source source, loft_image_options *given,
                           const loft_image_options *options) {
    if (!lf_data_options(source, given, sizeof *given, options))
        return false;
    given->channels = given->channels ? given->channels : 3;
    if (given->channels != 1 && given->channels != 3)
        return LF_REFUSE(source, ARGUMENT, "an image has 1 or 3 channels, not %d", given->channels);
    if (given->largest_side && !lf_is_image_size(given->largest_side, given->largest_side))
        return LF_REFUSE(source, ARGUMENT, "largest_side is %d, not 1 to 8192",
                         given->largest_side);
    bool has_size = given->height != 0 || given->width != 0;
    if (has_size && !lf_is_image_size(given->height, given->width))
        return LF_REFUSE(source, ARGUMENT, "%d x %d is not a size of 1 to " LF_IMAGE_LIMITS,
                         given->width, given->height);
    return true;
}

loft_dataset *lf_load_dataset(lf_source source, const char *const *paths, int count) {
    loft_dataset *dataset = lf_data_allocate(source, 1, sizeof *dataset);
    if (!dataset)
        return NULL;
    lf_file_list listing = {0};
    bool fine = true;
    for (int i = 0; fine && i < count; i++)
        fine = paths[i] ? lf_add_path(lf_at(source, paths[i]), dataset, &listing)
                        : LF_REFUSE(source, ARGUMENT, "path %d is null", i);
    lf_source whole = lf_at(source, count == 1 ? paths[0] : NULL);
    if (fine) {
        split_base_and_novel(dataset);
        drop_held_out_images(whole, dataset);
    }
    fine = fine && lf_sort_into_classes(source, dataset) &&
           lf_decode_examples(source, dataset, &listing);
    if (fine) {
        lf_shorten_labels(dataset);
        lf_note_dataset(whole, dataset, &listing);
    }
    lf_file_list_free(&listing);
    if (fine && !loft_error_status())
        return dataset;
    loft_dataset_free(dataset);
    return NULL;
}

loft_dataset *loft_dataset_load(const char *const *paths, int count,
                                const loft_image_options *options) {
    loft_image_options given;
    lf_source source = {__func__, .options = &given};
    if (!paths || count < 1) {
        LF_REFUSE(source, ARGUMENT, "it needs at least one path");
        return NULL;
    }
    if (loft_error_status() || !lf_read_image_options(source, &given, options))
        return NULL;
    return lf_load_dataset(source, paths, count);
}
