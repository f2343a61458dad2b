#ifndef LF_DATASET_H
#define LF_DATASET_H

#include "data/io/support.h"

typedef struct lf_example {
    char *name; /* its class, a NUL, and its file */
    loft_split split;
    int64_t origin;  /* while loading: its number in the listing, or among the caller's bytes */
    int label_start; /* in the name */
    bool is_listed;  /* a list gives its label */
    char *path;      /* null while loading, and for the caller's bytes */
} lf_example;

struct loft_dataset {
    int64_t C, H, W;
    lf_example *examples; /* class after class */
    uint8_t *pixels;      /* [count][C][H][W] */
    int64_t count;
    int64_t *starts; /* of each class, and one past the last */
    int64_t classes;
};

/* Takes over the example's name, and fails if that is null. */
bool lf_add_example(lf_source source, loft_dataset *dataset, lf_example example);

/* Once, when it has all its examples and no pixels. Fails if two have one name. */
bool lf_sort_into_classes(lf_source source, loft_dataset *dataset);

/* Removes the examples whose names have been freed and made null, with their pixels, and the
 * classes that are then empty. */
void lf_close_gaps(loft_dataset *dataset);

/* Takes the folders that a split's classes are all in out of their labels. */
void lf_shorten_labels(loft_dataset *dataset);

static inline const char *lf_label_of(const lf_example *example) {
    return example->name + example->label_start;
}

/* Fails for a null data set, or a number that is no class of it. */
bool lf_check_class(lf_source source, const loft_dataset *dataset, int64_t class_number);

/* Writes an example as floats, turned anticlockwise by some quarter turns; returns their end. */
float *lf_write_example(float *out, const loft_dataset *dataset, int64_t example, int turns);

#endif
