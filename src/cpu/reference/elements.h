/* Finding, reading and writing single elements of any type. */
#ifndef LF_REFERENCE_ELEMENTS_H
#define LF_REFERENCE_ELEMENTS_H

#include "cpu/cpu.h"

#include <math.h>

/* A position within a shape. It starts at the first element. */
typedef struct lf_cursor {
    int rank;
    const int64_t *shape;
    int64_t index[LOFT_MAX_RANK];
} lf_cursor;

static inline lf_cursor lf_cursor_over(const lf_array *array) {
    return (lf_cursor){.rank = array->rank, .shape = array->shape};
}

/* Moves on in logical order, and from the last element to the first. */
static inline void lf_advance(lf_cursor *cursor) {
    for (int axis = cursor->rank - 1; axis >= 0 && ++cursor->index[axis] >= cursor->shape[axis];)
        cursor->index[axis--] = 0;
}

/* The offset of the element under the cursor, with the array broadcast to the cursor's shape. */
static inline int64_t lf_offset(const lf_array *array, const lf_cursor *cursor) {
    int64_t offset = 0;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] != 1)
            offset += cursor->index[axis + cursor->rank - array->rank] * array->stride[axis];
    return offset;
}

static inline int64_t lf_saturate(double value) {
    if (isnan(value))
        return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

/* Of an int64 or bool array. */
static inline int64_t lf_get_whole(const lf_array *array, int64_t offset) {
    if (array->dtype == LOFT_I64)
        return ((const int64_t *)array->data)[offset];
    assert(array->dtype == LOFT_BOOL);
    return ((const uint8_t *)array->data)[offset];
}

static inline double lf_get(const lf_array *array, int64_t offset) {
    if (lf_is_float(array))
        return lf_load_float(array->dtype, array->data, offset);
    return (double)lf_get_whole(array, offset);
}

static inline double lf_get_or_zero(const lf_array *array, int64_t offset) {
    return array ? lf_get(array, offset) : 0;
}

static inline void lf_set(const lf_array *array, int64_t offset, double value) {
    switch (array->dtype) {
    case LOFT_F32:
    case LOFT_F64:
        lf_store_float(array->dtype, array->data, offset, value);
        break;
    case LOFT_I64:
        ((int64_t *)array->data)[offset] = lf_saturate(value);
        break;
    case LOFT_BOOL:
        ((uint8_t *)array->data)[offset] = value != 0;
        break;
    }
}

static inline void lf_set_whole(const lf_array *array, int64_t offset, int64_t value) {
    if (array->dtype == LOFT_I64)
        ((int64_t *)array->data)[offset] = value;
    else if (array->dtype == LOFT_F32)
        ((float *)array->data)[offset] = (float)value;
    else
        lf_set(array, offset, (double)value);
}

static inline void lf_copy_element(const lf_array *to, int64_t to_offset, const lf_array *from,
                                   int64_t from_offset) {
    if (lf_is_float(from))
        lf_set(to, to_offset, lf_get(from, from_offset));
    else
        lf_set_whole(to, to_offset, lf_get_whole(from, from_offset));
}

/* Notes an index that is out of range. */
static inline bool lf_check_index(const lf_launch *launch, int64_t index, int64_t size) {
    bool inside = index >= 0 && index < size;
    if (!inside && launch->bad_index)
        *launch->bad_index = index;
    return inside;
}

/* Integer arithmetic wraps around, as in PyTorch. */
static inline int64_t lf_wrapping_add(int64_t x, int64_t y) {
    return (int64_t)((uint64_t)x + (uint64_t)y);
}

static inline int64_t lf_wrapping_mul(int64_t x, int64_t y) {
    return (int64_t)((uint64_t)x * (uint64_t)y);
}

/* Whether `value` replaces `best` as the first maximum. */
static inline bool lf_beats(double value, double best) {
    return !isnan(best) && !(value <= best);
}

/* A sum that carries its rounding errors along (Neumaier, 1974). Zero is the empty sum. */
typedef struct lf_total {
    double sum, lost;
} lf_total;

static inline void lf_total_add(lf_total *total, double term) {
    double sum = total->sum + term;
    total->lost +=
        fabs(total->sum) >= fabs(term) ? total->sum - sum + term : term - sum + total->sum;
    total->sum = sum;
}

static inline double lf_total_value(lf_total total) {
    return isfinite(total.sum) ? total.sum + total.lost : total.sum;
}

#endif
