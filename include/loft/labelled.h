/* Labelled examples, one by one, from whatever holds them. Link with libloft-data. docs/data.md has
 * the formats and their limits. */
#ifndef LOFT_LABELLED_H
#define LOFT_LABELLED_H

#include "loft/data.h"

LOFT_BEGIN_API_

/* N examples, in the order of their file, or for image files that of a loft_dataset. Only loft
 * makes one, so it can grow at its end. It never changes, and no scope owns it. Texts are UTF-8. */
typedef struct loft_labelled {
    int64_t count;   /* N, above 0 */
    loft_dims shape; /* of one: [C,H,W] for images, or [D] for features */
    /* [N, ...], and one is null: bytes if the file has those, or whole numbers that fit them. A
     * table's cell that is not a number is NaN. */
    const uint8_t *bytes;
    const float *numbers;
    const char *const *labels; /* [N]; "" if there are none, as `unlabelled` allows */
    const loft_split *splits;  /* [N] */
    const char *const *paths;  /* [N] for image files, as loft_dataset_path; else null */
    const int64_t *rows; /* [N]: the index in its table, or among its split's arrays, from 0 */

    /* Null unless it is a table. The columns of the labels and the splits are not among these. */
    const char *const *headings; /* [D], all different */
    const char *const *cells;    /* [N,D], trimmed; "" if empty, or "NA" and the like */
    const int *lines;            /* [N], from 1 */
} loft_labelled;

/* Reads what loft_dataset_load does, an .npz file, IDX or CIFAR's files or their folder, or a CSV
 * table. The options' sizes, channels and `invert` are for image files alone. Their `label` can
 * also be an array's name, or a column's number from 1. Null on failure. */
loft_labelled *loft_labelled_load(const char *path, const loft_image_options *options);

/* Null is ignored. */
void loft_labelled_free(loft_labelled *examples);

LOFT_END_API_

#endif
