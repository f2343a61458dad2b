/* Shapes, axes and memory orders. Functions that check something record the error. */
#ifndef LF_DESC_H
#define LF_DESC_H

#include "core/backend/backend.h"
#include "core/base/error.h"

#include <string.h>

#define LF_MAX_ELEMENTS (INT64_C(1) << 40)

/* A dense tensor without its elements. */
typedef struct lf_tensor_desc {
    loft_dims shape;
    loft_dtype dtype;
    uint8_t order[LOFT_MAX_RANK]; /* the axes, from the outermost in memory */
    int device;
} lf_tensor_desc;

/* core/backend/backend.h defines images and filters. */
typedef enum lf_layout {
    LF_ANY_LAYOUT,
    LF_DENSE,
    LF_IMAGE,
    LF_FILTER,
    LF_COLUMN_MAJOR /* as LF_DENSE, with the last two axes exchanged */
} lf_layout;

/* On the CPU. A layout that the rank does not allow is LF_DENSE. */
static inline lf_tensor_desc lf_desc_in(lf_layout layout, loft_dtype dtype, loft_dims shape) {
    lf_tensor_desc desc = {shape, dtype, {0, 1, 2, 3, 4, 5, 6, 7}};
    int rank = shape.count;
    if (layout == LF_IMAGE && rank == 4) {
        memcpy(desc.order, (uint8_t[]){0, 2, 3, 1}, 4);
    } else if (layout == LF_FILTER && rank == 4) {
        memcpy(desc.order, (uint8_t[]){2, 3, 1, 0}, 4);
    } else if (layout == LF_FILTER && rank == 3) { /* a filter of one row */
        memcpy(desc.order, (uint8_t[]){2, 1, 0}, 3);
    } else if (layout == LF_COLUMN_MAJOR && rank >= 2) {
        desc.order[rank - 2] = (uint8_t)(rank - 1);
        desc.order[rank - 1] = (uint8_t)(rank - 2);
    }
    return desc;
}

/* The dense tensor whose order is nearest to the array's. */
lf_tensor_desc lf_desc_of(const lf_array *array);

/* The same in place. What runs for every op passes no shape by value: the copy of one that has just
 * been written waits for each of those stores. */
void lf_set_desc(lf_tensor_desc *desc, const lf_array *array);

/* Makes an array of that description, without data. */
void lf_lay_out(lf_array *array, const lf_tensor_desc *desc);

/* Whether an array of that shape is dense in that order. */
bool lf_lies_in(const lf_array *array, const lf_tensor_desc *desc);

/* Size by size: a copy as bytes goes through the stack, and stalls every op. */
static inline loft_dims lf_shape_of(const lf_array *array) {
    const int64_t *s = array->shape;
    return (loft_dims){array->rank, {s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]}};
}

static inline int64_t lf_dims_count(loft_dims shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++)
        count *= shape.at[axis];
    return count;
}

static inline bool lf_dims_equal(loft_dims x, loft_dims y) {
    for (int axis = 0; x.count == y.count && axis < x.count; axis++)
        if (x.at[axis] != y.at[axis])
            return false;
    return x.count == y.count;
}

static inline bool lf_has_shape(const lf_array *array, const loft_dims *shape) {
    for (int axis = 0; array->rank == shape->count && axis < array->rank; axis++)
        if (array->shape[axis] != shape->at[axis])
            return false;
    return array->rank == shape->count;
}

loft_dims lf_dims_without(loft_dims shape, int axis);

/* Whether `from` can be broadcast to exactly `to`. */
bool lf_broadcasts_to(loft_dims from, loft_dims to);

/* Widens `shape` to hold `other` too; false, with no error, if they do not broadcast. */
bool lf_broadcast(loft_dims *shape, loft_dims other);

bool lf_check_rank(int rank);
bool lf_check_shape(loft_dims shape);

/* The number of elements, or -1 for a shape that fails that check. */
int64_t lf_checked_count(const loft_dims *shape);

bool lf_check_dtype(loft_dtype dtype);

/* Makes a negative axis count from the end. */
bool lf_check_axis(int *axis, loft_dims shape);

/* The axes as a bit set, or -1. The empty list is all of them. */
int lf_axis_set(loft_dims axes, loft_dims shape);

/* For messages. */
#define LF_SHAPE_TEXT(array) (lf_dims_text(lf_shape_of(array)).text)

#endif
