/* The elements of tensors as files store them. */
#ifndef LF_ELEMENTS_H
#define LF_ELEMENTS_H

#include "data/io/file.h"

typedef enum lf_element_kind {
    LF_FLOAT,
    LF_BFLOAT,
    LF_SIGNED,
    LF_UNSIGNED,
    LF_BOOLEAN
} lf_element_kind;

typedef struct lf_element_type {
    lf_element_kind kind;
    int bytes;
    bool is_big_endian;
} lf_element_type;

#define LF_SHAPE_LIMITS "up to 8 sizes, of 2^40 elements at most"

/* -1 for a shape that no tensor can have. */
int64_t lf_count_elements(loft_dims shape);

/* One of the stored elements, to the precision of a double. */
double lf_element_at(lf_element_type type, const char *data, int64_t index);

/* The size of such an element in a tensor. */
int lf_widened_bytes(lf_element_type type);

/* Room, for free(), to read `count` elements into; and their tensor, which overwrites them. */
char *lf_room_for_elements(lf_source source, lf_element_type type, int64_t count);
loft_tensor lf_tensor_of_elements(lf_source source, lf_element_type type, loft_dims shape,
                                  int64_t count, char *data);

/* Writing, which works while an error is pending */

/* The elements are a tensor's, or at `data` if that is not null. */
typedef struct lf_stored {
    const char *name;
    loft_dtype dtype;
    loft_dims shape;
    loft_tensor tensor;
    const void *data;
} lf_stored;

/* A table's entry. Its tensor is in the innermost scope, or is null on failure. */
lf_stored lf_stored_entry(loft_params table, int index);

/* All of a table's, in an array for free(); or null. */
lf_stored *lf_stored_entries(lf_source source, loft_params table);

int64_t lf_bytes_of(const lf_stored *x);

/* Writes exactly `size` bytes, or records an error. */
typedef bool lf_write_fn(lf_source source, void *stream, const void *bytes, int64_t size);
lf_write_fn lf_write_to_file;

bool lf_write_elements(lf_source source, lf_write_fn *write_bytes, void *stream,
                       const lf_stored *x);

#endif
