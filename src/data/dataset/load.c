/* Loading a data set: list the files, give each image a class, sort, and decode. */
#include "data/dataset/load.h"

#include "data/dataset/names.h"
#include "data/image/image.h"

#include <assert.h>
#include <stdlib.h>

static bool add_by_folder(lf_source source, loft_dataset *dataset, const lf_file_list *listing,
                          int64_t image) {
    const char *name = listing->files[image].name;
    char *parts =
        lf_data_text(source, "%.*s%c%s", lf_folder_length(name), name, '\0', lf_last_part(name));
    loft_split split = parts ? lf_split_in(parts, lf_folder_length(parts)) : LOFT_SPLIT_NONE;
    return lf_add_example(source, dataset, (lf_example){parts, split, image});
}

/* Takes the first of these that the path has: lists, loose images, archives. */
static bool add_path(lf_source source, loft_dataset *dataset, lf_file_list *listing) {
    int64_t first = listing->count, before = dataset->count;
    if (!lf_list_files(source, listing))
        return false;
    int64_t end = listing->count;
    for (int64_t i = first; i < end; i++)
        if (listing->files[i].kind == LF_LIST_FILE &&
            !lf_add_listed_examples(source, dataset, listing, first, i))
            return false;
    if (dataset->count > before)
        return true;

    for (int64_t i = first; i < end; i++)
        if (listing->files[i].kind == LF_IMAGE_FILE && !add_by_folder(source, dataset, listing, i))
            return false;
    if (dataset->count > before)
        return true;

    for (int64_t i = first; i < end; i++) {
        assert(listing->files[i].kind == LF_ARCHIVE_FILE);
        if (!add_path((lf_source){source.function, listing->files[i].place}, dataset, listing))
            return false;
    }
    if (dataset->count == before)
        return LF_REFUSE(source, FORMAT, "it has no PNG or JPEG file");
    return true;
}

static bool read_image_options(lf_source source, loft_image_options *given,
                               const loft_image_options *options) {
    if (!lf_data_options(source, given, sizeof *given, options))
        return false;
    given->channels = given->channels ? given->channels : 3;
    if (given->channels != 1 && given->channels != 3)
        return LF_REFUSE(source, ARGUMENT, "an image has 1 or 3 channels, not %d", given->channels);
    bool has_size = given->height != 0 || given->width != 0;
    if (has_size && !lf_is_image_size(given->height, given->width))
        return LF_REFUSE(source, ARGUMENT, "%d x %d is not a size of 1 to " LF_IMAGE_LIMITS,
                         given->width, given->height);
    return true;
}

loft_dataset *loft_dataset_load(const char *const *paths, int count,
                                const loft_image_options *options) {
    lf_source source = {__func__};
    loft_image_options given;
    if (!paths || count < 1) {
        LF_REFUSE(source, ARGUMENT, "it needs at least one path");
        return NULL;
    }
    if (loft_error_status() || !read_image_options(source, &given, options))
        return NULL;
    loft_dataset *dataset = lf_data_allocate(source, 1, sizeof *dataset);
    if (!dataset)
        return NULL;
    lf_file_list listing = {0};
    bool fine = true;
    for (int i = 0; fine && i < count; i++)
        fine = paths[i] ? add_path((lf_source){__func__, paths[i]}, dataset, &listing)
                        : LF_REFUSE(source, ARGUMENT, "path %d is null", i);
    fine = fine && lf_sort_into_classes(source, dataset) &&
           lf_decode_examples(source, dataset, &listing, &given);
    lf_file_list_free(&listing);
    if (fine && !loft_error_status())
        return dataset;
    loft_dataset_free(dataset);
    return NULL;
}
