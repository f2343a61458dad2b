/* A user's labelled examples: the data, a clean set and a test set, with one list of classes.
 * Failures are recorded as loft's errors. */
#ifndef EXAMPLES_SETS_H
#define EXAMPLES_SETS_H

#include "common/output.h"
#include "common/reading.h"
#include "loft/labelled.h"

#include <jansson.h>

enum {
    MOST_CLASSES = 1000
};

/* Some of a file's examples. One that was not given has none. */
typedef struct example_set {
    const char *path;
    const loft_labelled *source;
    int64_t count;
    int64_t *members; /* [count]: their places in the source */
    int64_t *labels;  /* [count]: their classes' numbers */
} example_set;

typedef struct set_settings {
    const char *data, *clean, *test; /* paths; the last two can be null */
    const char *label;
    int largest_side; /* of images from files */
    bool allows_mismatch;
    reading_settings reading;
    enum {
        LABELS_NEEDED,
        LABELS_OPTIONAL,
        LABELS_IGNORED
    } test_labels;
} set_settings;

/* clang-format off */
#define LABEL_FLAGS(s)                                                                             \
    {"--label", "NAME", "the labels' column, by its heading or its number from 1",                 \
     .text = &(s)->label},                                                                         \
    READING_FLAGS(&(s)->reading, "bad images, and rows that have no label")
/* clang-format on */

#define KINDS_OF_DATA                                                                              \
    "image folders, lists or archives, .npz,\nIDX, CIFAR's binary files, or a CSV table"

typedef struct labelled_sets {
    example_set data, clean, test;
    json_t *classes; /* their names, with numbers in their order and then texts in theirs */
    loft_labelled *sources[3];
    bool is_test_unlabelled; /* its labels' numbers are then 0 */
} labelled_sets;

/* The data's own test split, or else its val split, is the test set unless another is given. Fails
 * if the sets do not fit each other. Free them after a failure too. */
void load_sets(labelled_sets *sets, const set_settings *s, reading *r);

/* All that is at a path, with or without labels, as the data. There are no classes. */
void load_unlabelled(labelled_sets *sets, const set_settings *s, reading *r);

void free_sets(const labelled_sets *sets);

/* An error, or a note if the settings allow a mismatch. */
void report_mismatch(const set_settings *s, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline int64_t class_count(const labelled_sets *sets) {
    return (int64_t)json_array_size(sets->classes);
}

static inline const char *class_name(const json_t *classes, int64_t number) {
    return json_string_value(json_array_get(classes, (size_t)number));
}

static inline bool has_images(const example_set *set) {
    return set->source->shape.count == 3;
}

static inline loft_tensor labels_of(const example_set *set) {
    return loft_from_data(LOFT_I64, LOFT_DIMS(set->count), set->labels);
}

/* The elements of an example, and one of them. */
int64_t example_size(const example_set *set);
static inline float element_of(const example_set *set, int64_t place) {
    return set->source->bytes ? (float)set->source->bytes[place] : set->source->numbers[place];
}

/* Where an example is, for a message: its path, or its file with its line or row. */
path place_of(const example_set *set, int64_t example);

/* An example's name as a CSV field: a path that opens, or its row's index. */
void write_example_name(FILE *file, const example_set *set, int64_t example);

#endif
