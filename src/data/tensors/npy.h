/* NumPy's format for one array: a magic text, a version, the length of a header, that header as a
 * Python dictionary, and the elements. */
#ifndef LF_NPY_H
#define LF_NPY_H

#include "data/tensors/elements.h"

/* Reads exactly `size` bytes, or records an error. */
typedef bool lf_read_fn(lf_source source, void *stream, void *bytes, int64_t size);

/* An array as it is stored. Texts are their characters' codes, along one more axis. */
typedef struct lf_array {
    lf_element_type type;
    loft_dims shape;
    int64_t count;
    bool is_fortran; /* the first axis is the fastest, except for a text's characters */
    bool is_text;
    char *data; /* for free() */
} lf_array;

/* From a stream that has `size` bytes. Free its data after a failure too. */
bool lf_read_array(lf_source source, lf_read_fn *read_bytes, void *stream, int64_t size,
                   lf_array *array);

/* The same from the source's file. */
bool lf_read_npy_file(lf_source source, lf_array *array);

/* This overwrites the array's data, which is still to be freed. */
loft_tensor lf_tensor_of_array(lf_source source, lf_array *array);

/* Gets an .npz file's array, whose name is `length` bytes. It can take the data, by making the
 * array's pointer null. */
typedef bool lf_array_fn(lf_source source, const char *name, int length, lf_array *array,
                         void *user);

/* Whether to read the array of this name at all. */
typedef bool lf_wanted_fn(const char *name, int length, void *user);

/* Visits the arrays, or if `is_wanted` is not null those that it picks. Stops at a failure. */
bool lf_visit_npz(lf_source source, lf_wanted_fn *is_wanted, lf_array_fn *visit, void *user);

/* All that precedes a tensor's elements. */
typedef struct lf_npy_head {
    int size;
    char bytes[256];
} lf_npy_head;

lf_npy_head lf_npy_head_of(const lf_stored *x);

#endif
