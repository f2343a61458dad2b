/* Loading the user's images, and dividing their classes. */
#include "maml/maml.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

loft_dataset *load_images(const settings *s, reading *r, const word_list *paths, bool unlabelled) {
    if (paths->count == 0)
        return NULL;
    loft_image_options options = reading_options(r);
    options.height = (int)s->size;
    options.width = (int)s->size;
    options.channels = (int)s->channels;
    options.invert = !has_photos(s);
    options.unlabelled = unlabelled;
    return loft_dataset_load(paths->at, paths->count, &options);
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

/* As published, 1,200 of Omniglot's 1,623 or 80 of 100, unless that leaves too few for a test. */
static int64_t training_share(const settings *s, int64_t count) {
    int64_t share = has_photos(s) ? count * 80 / 100 : count * 1200 / 1623;
    int64_t ways = s->fits_ways && count < 2 * s->ways ? count / 2 : s->ways;
    return count - share < ways && count >= 2 * ways ? count - ways : share;
}

/* Shuffles the training classes, and moves some to the test's list, which has room for all. The
 * model trains on those that it has seen, and on others up to its share. */
static void divide_classes(experiment *e, loft_key key) {
    int64_t count = e->train.class_count, share = training_share(&e->settings, count);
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
 * is to be divided, unless it is val or test and nothing is trained. Returns whether it is. */
static bool split_data(experiment *e, bool trains) {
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
    if (divides)
        e->test.class_count = 0;
    if (tested == TO_TEST && others & TO_TRAIN)
        e->validation = pick_classes(e->images, (unsigned[]){TO_VALIDATE, 0});
    return divides;
}

static void fit_ways(experiment *e, bool trains) {
    settings *s = &e->settings;
    int64_t fewest = e->test.class_count;
    if (trains && e->train.class_count < fewest)
        fewest = e->train.class_count;
    if (fewest >= 2 && fewest < s->ways)
        s->ways = fewest;
}

static void check_classes(const experiment *e, bool trains, int64_t left_out) {
    const settings *s = &e->settings;
    if ((trains && e->train.class_count < s->ways) || e->test.class_count < s->ways)
        loft_fail(
            LOFT_ERROR_ARGUMENT, "loft-maml",
            "%" PRId64 " classes to train on and %" PRId64 " %sto test on are too few for %" PRId64
            " ways: lower --ways, or add classes with --data or --test-data",
            e->train.class_count, e->test.class_count, left_out ? "unseen ones " : "", s->ways);
    if (left_out && !loft_error_status())
        fprintf(stderr,
                "left out of the test, since the model trains on them: %" PRId64 " classes\n",
                left_out);
}

/* Validation is an extra, so it does without classes that are too small or have been seen. */
static void settle_validation(experiment *e) {
    const settings *s = &e->settings;
    int64_t given = e->validation.class_count;
    drop_small_classes(s, NULL, (task_source *[]){&e->validation}, 1);
    leave_out_seen(&e->validation, &e->seen);
    if (e->validation.class_count < s->ways)
        e->validation.class_count = 0;
    if (e->validation.class_count < given && s->iterations > 0)
        fprintf(stderr,
                "note: %" PRId64 " of the %" PRId64 " val classes are used: a task needs %" PRId64
                " unseen ones of %" PRId64 " images\n",
                e->validation.class_count, given, s->ways, s->shots + s->queries);
}

static void choose_classes(experiment *e, reading *r, loft_key key) {
    settings *s = &e->settings;
    bool trains = s->iterations > 0 || (s->bn == LOFT_QUERY_NORM_RUNNING && !s->load);
    bool divides = false;
    if (e->test_images)
        e->test = pick_classes(e->test_images, (unsigned[]){TO_TEST, TO_VALIDATE, ALL, 0});
    else
        divides = split_data(e, trains);
    if (e->test_images && e->images) {
        e->train = pick_classes(e->images, (unsigned[]){TO_TRAIN, ALL, 0});
        e->validation = pick_classes(e->images, (unsigned[]){TO_VALIDATE, 0});
    }
    if (s->fits_queries)
        fit_queries(s, e->images ? e->images : e->test_images);
    if (divides && !trains && !loft_error_status()) /* first, since only the test's must be large */
        divide_classes(e, key);
    if (trains || has_small_class(s, &e->test))
        drop_small_classes(s, r, (task_source *[]){&e->train, &e->test}, 2);
    settle_faults(r);
    if (divides && trains && !loft_error_status())
        divide_classes(e, key);
    if (trains)
        add_seen(&e->seen, &e->train);
    int64_t left_out = leave_out_seen(&e->test, &e->seen);
    if (s->fits_ways)
        fit_ways(e, trains);
    if (!divides && !loft_error_status())
        warn_of_shared_labels(e);
    check_classes(e, trains, left_out);
    if (!loft_error_status())
        settle_validation(e);
}

void load_classes(experiment *e, reading *r, loft_key key) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    const settings *s = &e->settings;
    if (s->load)
        read_seen(&e->seen, s->load);
    e->images = load_images(s, r, &s->data, false);
    e->test_images = load_images(s, r, &s->test_data, false);
    if (s->family != SINE && !loft_error_status())
        choose_classes(e, r, key);
}

void free_classes(experiment *e) {
    free(e->train.classes);
    free(e->test.classes);
    free(e->validation.classes);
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
