/* What the readers of labelled examples share. */
#ifndef LF_LABELLED_H
#define LF_LABELLED_H

#include "data/tensors/npy.h"
#include "loft/labelled.h"

typedef struct lf_labelled {
    loft_labelled view;
    loft_dataset *images; /* for image files: it holds their bytes and texts */
    void **owned;         /* all else that the view points into */
    int64_t owned_count;
} lf_labelled;

/* Takes over some memory, and returns it; or frees it, and returns null. Null is passed on. */
void *lf_own(lf_source source, lf_labelled *set, void *memory);

/* Zeroed memory that the set owns; or null. */
void *lf_allocate_in(lf_source source, lf_labelled *set, int64_t count, size_t size);

/* One file's or split's arrays. Its texts name them in a message. */
typedef struct lf_part {
    lf_array x, y; /* y has no data if there are no labels */
    loft_split split;
    char x_name[128], y_name[128];
} lf_part;

typedef struct lf_parts {
    lf_part *of;
    int count;
} lf_parts;

/* A new part, which is zero; or null. */
lf_part *lf_add_part(lf_source source, lf_parts *parts);
void lf_parts_free(const lf_parts *parts);

/* These add the parts that are at the source's path, and none if it is not of their format. */
bool lf_read_numpy_parts(lf_source source, lf_parts *parts);
bool lf_read_benchmark_parts(lf_source source, lf_parts *parts);

/* Fills the set with the parts, one after another. It can take their data. */
bool lf_join_parts(lf_source source, const lf_parts *parts, lf_labelled *set);

/* Fills the set from a CSV file's bytes. */
bool lf_read_table(lf_source source, const char *bytes, size_t size, lf_labelled *set);

/* Gives a set that has its cells their numbers. */
bool lf_read_numbers(lf_source source, lf_labelled *set, char separator);

/* Whether a cell is a number, with a decimal point or comma. */
bool lf_is_number(const char *cell);

#endif
