/* Loading the user's images, and dividing their classes. */
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

loft_dataset *load_images(const settings *s, const word_list *paths) {
    bool is_photo = s->family == MINI_IMAGENET;
    int side = is_photo ? 84 : 28;
    double last_shown = seconds_now();
    if (paths->count == 0)
        return NULL;
    return loft_dataset_load(paths->at, paths->count,
                             LOFT_OPTIONS(loft_image_options, .height = side, .width = side,
                                          .channels = is_photo ? 3 : 1, .invert = !is_photo,
                                          .progress = show_decoding, .user = &last_shown));
}

enum {
    UNNAMED = 1 << LOFT_SPLIT_NONE,
    TO_TRAIN = UNNAMED | 1 << LOFT_SPLIT_TRAIN,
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

/* Returns how many they were. */
static int64_t leave_out_seen(task_source *source, const seen_classes *seen) {
    int64_t count = source->class_count;
    source->class_count = 0;
    for (int64_t i = 0; i < count; i++)
        if (!has_seen(seen, source->images, source->classes[i]))
            source->classes[source->class_count++] = source->classes[i];
    return count - source->class_count;
}

/* Shuffles the classes, which both lists start with. The model trains on those that it has seen,
 * and on others up to the published share: 1,200 of Omniglot's 1,623, or 80 of 100. */
static void divide_classes(experiment *e, loft_key key) {
    int64_t count = e->train.class_count;
    int64_t share = e->settings.family == MINI_IMAGENET ? count * 80 / 100 : count * 1200 / 1623;
    loft_tensor all = loft_from_data(LOFT_I64, LOFT_DIMS(count), e->train.classes);
    loft_tensor order = loft_index_select(all, 0, loft_permutation(key, count));
    loft_read(order, LOFT_I64, e->train.classes, count);
    int64_t seen = 0, unseen = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t class_number = e->train.classes[i];
        if (has_seen(&e->seen, e->images, class_number))
            e->train.classes[seen++] = class_number;
        else
            e->test.classes[unseen++] = class_number;
    }
    int64_t more = seen < share ? share - seen : 0;
    memcpy(e->train.classes + seen, e->test.classes, (size_t)more * sizeof(int64_t));
    memmove(e->test.classes, e->test.classes + more, (size_t)(unseen - more) * sizeof(int64_t));
    e->train.class_count = seen + more;
    e->test.class_count = unseen - more;
}

/* The last that there is of train, no split, val and test is for testing. If it is the only one, it
 * is divided, unless it is val or test and nothing is trained. */
static void split_data(experiment *e, bool trains, loft_key key) {
    unsigned present = 0;
    for (int64_t i = 0; i < loft_dataset_classes(e->images); i++)
        present |= 1U << loft_dataset_split(e->images, i);
    unsigned tested = present & TO_TEST       ? TO_TEST
                      : present & TO_VALIDATE ? TO_VALIDATE
                      : present & UNNAMED     ? UNNAMED
                                              : present;
    bool divides = tested == present && (trains || tested & TO_TRAIN);
    unsigned others = divides ? present : present & ~tested;
    e->test = pick_classes(e->images, (unsigned[]){tested, 0});
    e->train =
        pick_classes(e->images, (unsigned[]){others & TO_TRAIN ? others & TO_TRAIN : others, 0});
    if (divides && !loft_error_status())
        divide_classes(e, key);
}

/* So that a class with too few images is found before the training, not after it. */
static void check_classes(const experiment *e, bool trains, int64_t left_out) {
    const settings *s = &e->settings;
    if ((trains && e->train.class_count < s->ways) || e->test.class_count < s->ways)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft-maml",
                  "%" PRId64 " classes to train on and %" PRId64
                  " %sto test on are too few for %" PRId64 " ways",
                  e->train.class_count, e->test.class_count, left_out ? "unseen ones " : "",
                  s->ways);
    if (trains)
        draw_task(s, &e->train, loft_key_from(0));
    draw_task(s, &e->test, loft_key_from(0));
    if (left_out && !loft_error_status())
        fprintf(stderr,
                "left out of the test, since the model trains on them: %" PRId64 " classes\n",
                left_out);
}

void load_classes(experiment *e, loft_key key) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    const settings *s = &e->settings;
    if (s->load)
        read_seen(&e->seen, s->load);
    e->images = load_images(s, &s->data);
    e->test_images = load_images(s, &s->test_data);
    if (s->family == SINE || loft_error_status())
        return;
    bool trains = s->iterations > 0 || (s->bn == LOFT_QUERY_NORM_RUNNING && !s->load);
    if (e->test_images)
        e->test = pick_classes(e->test_images, (unsigned[]){TO_TEST, TO_VALIDATE, ALL, 0});
    else
        split_data(e, trains, key);
    if (e->test_images && e->images)
        e->train = pick_classes(e->images, (unsigned[]){TO_TRAIN, ALL, 0});
    if (trains)
        add_seen(&e->seen, &e->train);
    check_classes(e, trains, leave_out_seen(&e->test, &e->seen));
}

void free_classes(experiment *e) {
    free(e->train.classes);
    free(e->test.classes);
    free(e->seen.fingerprints);
    loft_dataset_free(e->images);
    loft_dataset_free(e->test_images);
}

/* The same images can be under another path when the run resumes. */
void list_data(const experiment *e, job *j) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < e->train.class_count && !loft_error_status(); i++) {
        LOFT_SCOPE(one_class);
        hash = fingerprint(hash, loft_dataset_images(e->images, e->train.classes[i]));
    }
    if (e->images)
        job_setting(j, "--data", "%" PRId64 " training classes (%016" PRIx64 ")",
                    e->train.class_count, hash);
}
