/* Making tensors and reading them. Data goes in and out by copy, in row-major order of the
 * logical shape, whatever order loft keeps in memory. A tensor has at most 2^40 elements. */
#ifndef LOFT_TENSOR_H
#define LOFT_TENSOR_H

#include "loft/base.h"

#include <stdio.h>

LOFT_BEGIN_API_

/* `data` holds as many elements of `dtype` as `shape` has. */
loft_tensor loft_from_data(loft_dtype dtype, loft_dims shape, const void *data);

loft_tensor loft_scalar(loft_dtype dtype, double value);
loft_tensor loft_full(loft_dtype dtype, loft_dims shape, double value);
loft_tensor loft_full_like(loft_tensor x, double value);

/* int64 [count]: 0, 1, ..., count - 1. */
loft_tensor loft_arange(int64_t count);

/* The identity matrix [size, size]. */
loft_tensor loft_eye(loft_dtype dtype, int64_t size);

/* The functions below work while an error is pending. For a bad handle they record an error, and
 * return an empty shape, -1, LOFT_F32 or NaN. A negative axis counts from the end. */
loft_dims loft_shape(loft_tensor x);
int64_t loft_size(loft_tensor x, int axis);
int64_t loft_numel(loft_tensor x);
loft_dtype loft_dtype_of(loft_tensor x);

/* The value of a tensor with one element. Fails if it differs between lanes. */
double loft_item(loft_tensor x);

/* Copies x into `out`, converted to `dtype`, and returns LOFT_OK if it did. Fails unless `count`
 * is x's number of elements, or if x differs between lanes. */
loft_status loft_read(loft_tensor x, loft_dtype dtype, void *out, int64_t count);

/* Writes the type, shape and elements. Above 1,000 elements, the middle of each axis is left out.
 */
loft_status loft_print(loft_tensor x, FILE *stream);

LOFT_END_API_

#endif
