#include "core/value/desc.h"

#include <inttypes.h>

/* Axes that are repeated or of size 1 say nothing about the order, and keep their places. */
void lf_set_desc(lf_tensor_desc *desc, const lf_array *array) {
    desc->shape.count = array->rank;
    memcpy(desc->shape.at, array->shape, sizeof array->shape);
    desc->dtype = array->dtype;
    memcpy(desc->order, (uint8_t[]){0, 1, 2, 3, 4, 5, 6, 7}, sizeof desc->order);
    desc->device = array->device;
    int places[LOFT_MAX_RANK], count = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] < 2 || array->stride[axis] == 0)
            continue;
        int i = count;
        places[count++] = axis;
        for (; i > 0 && array->stride[desc->order[places[i - 1]]] < array->stride[axis]; i--)
            desc->order[places[i]] = desc->order[places[i - 1]];
        desc->order[places[i]] = (uint8_t)axis;
    }
}

lf_tensor_desc lf_desc_of(const lf_array *array) {
    lf_tensor_desc desc;
    lf_set_desc(&desc, array);
    return desc;
}

void lf_lay_out(lf_array *array, const lf_tensor_desc *desc) {
    array->data = NULL;
    array->dtype = desc->dtype;
    array->rank = desc->shape.count;
    array->lane_stride = 0;
    memset(array->shape, 0, sizeof array->shape);
    memset(array->stride, 0, sizeof array->stride);
    array->device = desc->device;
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

int64_t lf_checked_count(const loft_dims *shape) {
    if (!lf_check_rank(shape->count))
        return -1;
    int64_t count = 1;
    bool is_empty = false;
    for (int axis = 0; axis < shape->count; axis++) {
        int64_t size = shape->at[axis];
        if (size < 0) {
            LF_FAIL(SHAPE, "the shape %s has a negative size", lf_dims_text(*shape).text);
            return -1;
        }
        if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > LF_MAX_ELEMENTS)) {
            LF_FAIL(SHAPE, "the shape %s is over the limit of 2^40 elements",
                    lf_dims_text(*shape).text);
            return -1;
        }
        is_empty |= size == 0;
    }
    return is_empty ? 0 : count;
}

bool lf_check_shape(loft_dims shape) {
    return lf_checked_count(&shape) >= 0;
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
