/* Loading the user's images, and dividing their classes. */
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>

loft_dataset *load_images(const settings *s, const char *const *paths, int count) {
    bool is_photo = s->family == MINI_IMAGENET;
    int side = is_photo ? 84 : 28;
    double last_shown = seconds_now();
    if (count == 0)
        return NULL;
    return loft_dataset_load(paths, count,
                             LOFT_OPTIONS(loft_image_options, .height = side, .width = side,
                                          .channels = is_photo ? 3 : 1, .invert = !is_photo,
                                          .progress = show_decoding, .user = &last_shown));
}

enum {
    TO_TRAIN = 1 << LOFT_SPLIT_NONE | 1 << LOFT_SPLIT_TRAIN,
    TO_VALIDATE = 1 << LOFT_SPLIT_VAL,
    TO_TEST = 1 << LOFT_SPLIT_TEST,
    ALL = TO_TRAIN | TO_VALIDATE | TO_TEST
};

/* The classes of the first of these sets of splits that has any. They end with 0. */
static task_source pick_classes(const loft_dataset *images, const unsigned *choices) {
    int64_t count = loft_dataset_classes(images);
    task_source source = {images, calloc((size_t)count + 1, sizeof(int64_t))};
    if (!source.classes)
        loft_fail(LOFT_ERROR_MEMORY, "loft-maml", "out of memory for the classes");
    for (; source.classes && source.class_count == 0 && *choices; choices++)
        for (int64_t i = 0; i < count; i++)
            if (*choices >> loft_dataset_split(images, i) & 1)
                source.classes[source.class_count++] = i;
    return source;
}

/* Shuffles the classes, and trains on the published share: 1,200 of Omniglot's 1,623, or 80 of 100.
 * Both lists have room for all. */
static void divide_classes(experiment *e, loft_key key) {
    int64_t count = e->train.class_count;
    int64_t trained = e->settings.family == MINI_IMAGENET ? count * 80 / 100 : count * 1200 / 1623;
    loft_tensor all = loft_from_data(LOFT_I64, LOFT_DIMS(count), e->train.classes);
    loft_tensor order = loft_index_select(all, 0, loft_permutation(key, count));
    e->train.class_count = trained;
    e->test.class_count = count - trained;
    loft_read(loft_slice(order, 0, 0, trained, 1), LOFT_I64, e->train.classes, trained);
    loft_read(loft_slice(order, 0, trained, count, 1), LOFT_I64, e->test.classes, count - trained);
}

/* So that a class with too few images is found before the training, not after it. */
static void check_classes(const experiment *e) {
    const settings *s = &e->settings;
    bool trains = s->iterations > 0 || (s->bn == LOFT_QUERY_NORM_RUNNING && !s->load);
    if ((trains && e->train.class_count < s->ways) || e->test.class_count < s->ways)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft-maml",
                  "%" PRId64 " classes to train on and %" PRId64
                  " to test on are too few for %" PRId64 " ways",
                  e->train.class_count, e->test.class_count, s->ways);
    if (trains)
        draw_task(s, &e->train, loft_key_from(0));
    draw_task(s, &e->test, loft_key_from(0));
}

void load_classes(experiment *e, loft_key key) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    const settings *s = &e->settings;
    e->images = load_images(s, s->data.at, s->data.count);
    e->test_images = load_images(s, s->test_data.at, s->test_data.count);
    if (s->family == SINE || loft_error_status())
        return;
    const loft_dataset *images = e->images ? e->images : e->test_images;
    e->train = pick_classes(images, (unsigned[]){e->images ? TO_TRAIN : 0, ALL, 0});
    e->test = e->test_images
                  ? pick_classes(e->test_images, (unsigned[]){TO_TEST, TO_VALIDATE, ALL, 0})
                  : pick_classes(images, (unsigned[]){TO_TEST, TO_VALIDATE, 0});
    if (!e->test_images && e->train.class_count == loft_dataset_classes(images))
        divide_classes(e, key);
    check_classes(e);
}

void free_classes(experiment *e) {
    free(e->train.classes);
    free(e->test.classes);
    loft_dataset_free(e->images);
    loft_dataset_free(e->test_images);
}

/* The same images can be under another path when the run resumes. */
void list_data(const experiment *e, job *j) {
    uint64_t print = 0;
    for (int64_t i = 0; i < e->train.class_count && !loft_error_status(); i++) {
        LOFT_SCOPE(one_class);
        print = fingerprint(print, loft_dataset_images(e->images, e->train.classes[i]));
    }
    if (e->images)
        job_setting(j, "--data", "%" PRId64 " training classes (%016" PRIx64 ")",
                    e->train.class_count, print);
}
