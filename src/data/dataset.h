#ifndef LF_DATASET_H
#define LF_DATASET_H

#include "data/support.h"

typedef struct lf_example {
    char *name;      /* its folder, a NUL, and its file */
    uint8_t *pixels; /* [C][H][W] */
} lf_example;

struct loft_dataset {
    int64_t C, H, W;
    lf_example *examples; /* class after class */
    int64_t count, capacity;
    int64_t *starts; /* of each class, and one past the last */
    int64_t classes;
};

/* Fails for a null data set, or a number that is no class of it. */
bool lf_check_class(lf_source source, const loft_dataset *dataset, int64_t class_number);

/* Writes an example as floats, turned anticlockwise by some quarter turns; returns their end. */
float *lf_write_example(float *out, const loft_dataset *dataset, int64_t example, int turns);

#endif
