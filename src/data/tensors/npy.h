/* NumPy's format for one array: a magic text, a version, the length of a header, that header as a
 * Python dictionary, and the elements. */
#ifndef LF_NPY_H
#define LF_NPY_H

#include "data/tensors/elements.h"

/* Reads exactly `size` bytes, or records an error. */
typedef bool lf_read_fn(lf_source source, void *stream, void *bytes, int64_t size);

/* From a stream that has `size` bytes. */
loft_tensor lf_read_npy(lf_source source, lf_read_fn *read_bytes, void *stream, int64_t size);

/* All that precedes a tensor's elements. */
typedef struct lf_npy_head {
    int size;
    char bytes[256];
} lf_npy_head;

lf_npy_head lf_npy_head_of(const lf_stored *x);

#endif
