#include "common/sets.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    UNNAMED = 1 << LOFT_SPLIT_NONE,
    TRAIN = 1 << LOFT_SPLIT_TRAIN,
    VAL = 1 << LOFT_SPLIT_VAL,
    TEST = 1 << LOFT_SPLIT_TEST,
    ALL = UNNAMED | TRAIN | VAL | TEST
};

int64_t example_size(const example_set *set) {
    int64_t size = 1;
    for (int axis = 0; axis < set->source->shape.count; axis++)
        size *= set->source->shape.at[axis];
    return size;
}

path place_of(const example_set *set, int64_t example) {
    const loft_labelled *source = set->source;
    int64_t i = set->members[example];
    path place;
    if (source->paths)
        snprintf(place.text, sizeof place.text, "%s", source->paths[i]);
    else if (source->lines)
        snprintf(place.text, sizeof place.text, "line %d of %s", source->lines[i], set->path);
    else
        snprintf(place.text, sizeof place.text, "row %" PRId64 " of %s", source->rows[i],
                 set->path);
    return place;
}

void write_example_name(FILE *file, const example_set *set, int64_t example) {
    if (set->source->paths)
        write_csv_path(file, set->source->paths[set->members[example]]);
    else
        fprintf(file, "%" PRId64, set->source->rows[set->members[example]]);
}

static loft_labelled *read_source(const char *file, const set_settings *s, reading *r,
                                  bool unlabelled) {
    loft_image_options options = reading_options(r);
    options.label = s->label;
    options.largest_side = s->largest_side;
    options.unlabelled = unlabelled;
    return file ? loft_labelled_load(file, &options) : NULL;
}

static int64_t count_in(const loft_labelled *source, unsigned splits) {
    int64_t count = 0;
    for (int64_t i = 0; source && i < source->count; i++)
        count += splits >> source->splits[i] & 1;
    return count;
}

/* The first of these sets of splits that has any examples, or none. They end with 0. */
static unsigned first_present(const loft_labelled *source, const unsigned *choices) {
    while (*choices && count_in(source, *choices) == 0)
        choices++;
    return *choices;
}

static example_set pick(const char *file, const loft_labelled *source, unsigned splits) {
    int64_t count = count_in(source, splits);
    example_set set = {file, source, 0, allocate(count, sizeof(int64_t)),
                       allocate(count, sizeof(int64_t))};
    for (int64_t i = 0; set.members && set.labels && set.count < count; i++)
        if (splits >> source->splits[i] & 1)
            set.members[set.count++] = i;
    return set;
}

static void note_unused(const char *file, const loft_labelled *source, unsigned used) {
    int64_t count = count_in(source, ALL & ~used);
    if (count > 0 && !loft_error_status())
        fprintf(stderr, "note: %s: passed over the %" PRId64 " examples of its other splits\n",
                file, count);
}

/* One path given as both the data and the clean set has the latter as its val split. */
static void divide(labelled_sets *sets, const set_settings *s) {
    const loft_labelled *data = sets->sources[0], *test = sets->sources[2];
    unsigned examined = first_present(data, (unsigned[]){UNNAMED | TRAIN, VAL, TEST, 0});
    bool shares_path =
        s->clean && !strcmp(s->clean, s->data) && count_in(data, VAL & ~examined) > 0;
    unsigned taken = examined | (shares_path ? VAL : 0);
    sets->data = pick(s->data, data, examined);
    sets->clean = pick(s->clean, sets->sources[1], shares_path ? VAL : ALL);
    if (test) {
        unsigned tested = first_present(test, (unsigned[]){TEST, VAL, ALL, 0});
        sets->test = pick(s->test, test, tested);
        note_unused(s->test, test, tested);
    } else {
        unsigned tested = count_in(data, TEST & ~taken) > 0 ? TEST : VAL & ~taken;
        sets->test = pick(s->data, data, tested);
        taken |= tested;
    }
    note_unused(s->data, data, taken);
}

static const char *label_of(const example_set *set, int64_t example) {
    return set->source->labels[set->members[example]];
}

/* An object with each label's first example; or null. */
static json_t *first_examples(const example_set *set) {
    json_t *firsts = json_object();
    for (int64_t i = 0; i < set->count && json_object_size(firsts) <= MOST_CLASSES; i++)
        if (!json_object_get(firsts, label_of(set, i)) &&
            json_object_set_new(firsts, label_of(set, i), json_integer(i)) != 0)
            loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory for the classes");
    return firsts;
}

void report_mismatch(const set_settings *s, const char *format, ...) {
    char text[560];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!s->allows_mismatch)
        loft_fail(LOFT_ERROR_ARGUMENT, "the sets do not fit", "%s (--allow-mismatch goes on)",
                  text);
    else if (!loft_error_status())
        write_line(stderr, "note: ", text);
}

/* Reports the labels of `set` that `other` lacks. */
static void compare_labels(const set_settings *s, const example_set *set, json_t *own,
                           const example_set *other, const json_t *others) {
    char names[200] = "";
    int64_t count = 0, first = 0;
    const char *label;
    json_t *example;
    json_object_foreach(own, label, example) {
        if (json_object_get(others, label))
            continue;
        size_t length = strlen(names);
        if (count < 4)
            snprintf(names + length, sizeof names - length, "%s\"%.40s\"", count ? ", " : "",
                     label);
        first = count++ ? first : json_integer_value(example);
    }
    if (count > 0)
        report_mismatch(s,
                        "%.120s lacks %" PRId64 " of the labels of %.120s: %s%s, first at %.160s",
                        other->path, count, set->path, names, count > 4 ? " and more" : "",
                        place_of(set, first).text);
}

static int by_name(const void *x, const void *y) {
    const char *a = *(const char *const *)x, *b = *(const char *const *)y;
    char *a_end, *b_end;
    long long m = strtoll(a, &a_end, 10), n = strtoll(b, &b_end, 10);
    bool is_a_text = *a_end || a_end == a, is_b_text = *b_end || b_end == b;
    if (is_a_text != is_b_text)
        return is_a_text ? 1 : -1;
    return is_a_text || m == n ? strcmp(a, b) : (m > n) - (m < n);
}

/* `all` has every label as a key, and gets each one's number. */
static void number_classes(labelled_sets *sets, json_t *all) {
    const char **names = allocate((int64_t)json_object_size(all), sizeof *names), *label;
    if (!names)
        return;
    size_t count = 0;
    json_t *value;
    json_object_foreach(all, label, value) names[count++] = label;
    qsort(names, count, sizeof *names, by_name);
    sets->classes = json_array();
    for (size_t i = 0; i < count; i++) {
        json_integer_set(json_object_get(all, names[i]), (json_int_t)i);
        if (json_array_append_new(sets->classes, json_string(names[i])) != 0)
            loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory for the classes");
    }
    free(names);
    const example_set *each[] = {&sets->data, &sets->clean, &sets->test};
    for (int k = 0; k < 3; k++)
        for (int64_t i = 0; i < each[k]->count; i++)
            each[k]->labels[i] = json_integer_value(json_object_get(all, label_of(each[k], i)));
}

static void check_class_count(const example_set *data, int64_t classes) {
    if (classes < 2)
        loft_fail(LOFT_ERROR_ARGUMENT, "--data",
                  "%s has one class, \"%.100s\", and needs two or more", data->path,
                  label_of(data, 0));
    else if (2 * classes > data->count)
        loft_fail(LOFT_ERROR_ARGUMENT, "--data",
                  "%s has %" PRId64 " labels for %" PRId64
                  " examples, such as \"%.60s\": classes need "
                  "two examples or more, so check --label",
                  data->path, classes, data->count, label_of(data, 0));
}

static void find_classes(labelled_sets *sets, const set_settings *s) {
    const example_set *each[] = {&sets->data, &sets->clean, &sets->test};
    json_t *labels[3];
    for (int k = 0; k < 3; k++) {
        labels[k] = first_examples(each[k]);
        if (json_object_size(labels[k]) > MOST_CLASSES)
            loft_fail(LOFT_ERROR_ARGUMENT, "--label", "%s is over the limit of 1,000 classes",
                      each[k]->path);
    }
    check_class_count(&sets->data, (int64_t)json_object_size(labels[0]));
    compare_labels(s, &sets->clean, labels[1], &sets->data, labels[0]);
    if (sets->clean.count > 0)
        compare_labels(s, &sets->data, labels[0], &sets->clean, labels[1]);
    compare_labels(s, &sets->test, labels[2], &sets->data, labels[0]);
    if (json_object_update(labels[0], labels[1]) != 0 ||
        json_object_update(labels[0], labels[2]) != 0)
        loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory for the classes");
    number_classes(sets, labels[0]);
    for (int k = 0; k < 3; k++)
        json_decref(labels[k]);
}

static bool has_only(const example_set *set, const char *label) {
    for (int64_t i = 0; i < set->count; i++)
        if (strcmp(label_of(set, i), label) != 0)
            return false;
    return true;
}

static bool has_any(const example_set *set, const char *label) {
    for (int64_t i = 0; i < set->count; i++)
        if (strcmp(label_of(set, i), label) == 0)
            return true;
    return false;
}

/* Images that lie loose in a folder or an archive have its name as their label, which means nothing
 * unless the data has such a class. */
static bool is_loose(const example_set *set, const example_set *data) {
    if (set->count == 0 || !set->source->paths)
        return false;
    path given;
    snprintf(given.text, sizeof given.text, "%s", set->path);
    const char *name = basename(given.text), *label = label_of(set, 0);
    size_t length = strlen(label);
    bool is_its_name = !strncmp(name, label, length) && (!name[length] || name[length] == '.');
    return (is_its_name || !strcmp(name, ".")) && has_only(set, label) && !has_any(data, label);
}

static bool is_unlabelled(const labelled_sets *sets, const set_settings *s) {
    return s->test_labels == LABELS_IGNORED || has_only(&sets->test, "") ||
           (s->test_labels == LABELS_OPTIONAL && is_loose(&sets->test, &sets->data));
}

void load_sets(labelled_sets *sets, const set_settings *s, reading *r) {
    *sets = (labelled_sets){0};
    const char *paths[] = {s->data, s->clean, s->test};
    for (int k = 0; k < 3; k++)
        sets->sources[k] = read_source(paths[k], s, r, k == 2 && s->test_labels != LABELS_NEEDED);
    settle_faults(r);
    if (!loft_error_status())
        divide(sets, s);
    if (loft_error_status())
        return;
    int64_t tested = sets->test.count;
    sets->is_test_unlabelled = is_unlabelled(sets, s);
    sets->test.count = sets->is_test_unlabelled ? 0 : tested;
    find_classes(sets, s);
    sets->test.count = tested;
}

void load_unlabelled(labelled_sets *sets, const set_settings *s, reading *r) {
    *sets = (labelled_sets){.sources = {read_source(s->data, s, r, true)}};
    settle_faults(r);
    sets->data = pick(s->data, sets->sources[0], ALL);
}

void free_sets(const labelled_sets *sets) {
    const example_set *each[] = {&sets->data, &sets->clean, &sets->test};
    for (int k = 0; k < 3; k++) {
        free(each[k]->members);
        free(each[k]->labels);
        loft_labelled_free(sets->sources[k]);
    }
    json_decref(sets->classes);
}
