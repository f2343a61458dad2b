#include "core/value/desc.h"

#include <inttypes.h>

/* Axes that are repeated or of size 1 say nothing about the order, and keep their places. */
lf_tensor_desc lf_desc_of(const lf_array *array) {
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, array->dtype, lf_shape_of(array));
    desc.device = array->device;
    int places[LOFT_MAX_RANK], count = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] < 2 || array->stride[axis] == 0)
            continue;
        int i = count;
        places[count++] = axis;
        for (; i > 0 && array->stride[desc.order[places[i - 1]]] < array->stride[axis]; i--)
            desc.order[places[i]] = desc.order[places[i - 1]];
        desc.order[places[i]] = (uint8_t)axis;
    }
    return desc;
}

void lf_lay_out(lf_array *array, const lf_tensor_desc *desc) {
    *array = (lf_array){.dtype = desc->dtype, .rank = desc->shape.count, .device = desc->device};
    int64_t stride = 1;
    for (int i = desc->shape.count - 1; i >= 0; i--) {
        int axis = desc->order[i];
        array->shape[axis] = desc->shape.at[axis];
        array->stride[axis] = stride;
        stride *= desc->shape.at[axis];
    }
}

bool lf_lies_in(const lf_array *array, const lf_tensor_desc *desc) {
    int64_t stride = 1;
    for (int i = array->rank - 1; i >= 0; i--) {
        int axis = desc->order[i];
        if (array->shape[axis] != 1 && array->stride[axis] != stride)
            return false;
        stride *= array->shape[axis];
    }
    return true;
}

loft_dims lf_dims_without(loft_dims shape, int axis) {
    for (shape.count--; axis < shape.count; axis++)
        shape.at[axis] = shape.at[axis + 1];
    return shape;
}

bool lf_broadcast(loft_dims *shape, loft_dims other) {
    loft_dims wide = shape->count >= other.count ? *shape : other;
    const loft_dims *narrow = shape->count >= other.count ? &other : shape;
    for (int axis = 0; axis < narrow->count; axis++) {
        int64_t *size = &wide.at[axis + wide.count - narrow->count];
        if (*size == 1)
            *size = narrow->at[axis];
        else if (narrow->at[axis] != 1 && narrow->at[axis] != *size)
            return false;
    }
    *shape = wide;
    return true;
}

bool lf_broadcasts_to(loft_dims from, loft_dims to) {
    return lf_broadcast(&from, to) && lf_dims_equal(from, to);
}

bool lf_check_rank(int rank) {
    if (rank >= 0 && rank <= LOFT_MAX_RANK)
        return true;
    return LF_REFUSE(SHAPE, "%d axes is outside 0 to %d", rank, LOFT_MAX_RANK);
}

bool lf_check_shape(loft_dims shape) {
    if (!lf_check_rank(shape.count))
        return false;
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (shape.at[axis] < 0)
            return LF_REFUSE(SHAPE, "the shape %s has a negative size", lf_dims_text(shape).text);
        if (shape.at[axis] > 0 &&
            (__builtin_mul_overflow(count, shape.at[axis], &count) || count > LF_MAX_ELEMENTS))
            return LF_REFUSE(SHAPE, "the shape %s is over the limit of 2^40 elements",
                             lf_dims_text(shape).text);
    }
    return true;
}

bool lf_check_dtype(loft_dtype dtype) {
    if (lf_is_dtype(dtype))
        return true;
    return LF_REFUSE(DTYPE, "%d is not a loft_dtype", (int)dtype);
}

static bool check_wide_axis(int64_t axis, loft_dims shape) {
    if (axis >= -shape.count && axis < shape.count)
        return true;
    return LF_REFUSE(SHAPE, "the shape %s has no axis %" PRId64, lf_dims_text(shape).text, axis);
}

bool lf_check_axis(int *axis, loft_dims shape) {
    if (!check_wide_axis(*axis, shape))
        return false;
    *axis += *axis < 0 ? shape.count : 0;
    return true;
}

int lf_axis_set(loft_dims axes, loft_dims shape) {
    if (!lf_check_rank(axes.count))
        return -1;
    int set = axes.count ? 0 : (1 << shape.count) - 1;
    for (int i = 0; i < axes.count; i++) {
        if (!check_wide_axis(axes.at[i], shape))
            return -1;
        int bit = 1 << (axes.at[i] + (axes.at[i] < 0 ? shape.count : 0));
        if (set & bit) {
            LF_FAIL(SHAPE, "the axes %s name one twice", lf_dims_text(axes).text);
            return -1;
        }
        set |= bit;
    }
    return set;
}
