#include "core/value/desc.h"

#include "core/base/error.h"

#include <inttypes.h>

/* Axes that are repeated or of size 1 say nothing about the order, and keep their places. */
lf_form lf_form_of(const lf_array *array) {
    lf_form form = lf_form_in(LF_DENSE, array->dtype, lf_shape_of(array));
    form.device = array->device;
    int places[LOFT_MAX_RANK], count = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] < 2 || array->stride[axis] == 0)
            continue;
        int i = count;
        places[count++] = axis;
        for (; i > 0 && array->stride[form.order[places[i - 1]]] < array->stride[axis]; i--)
            form.order[places[i]] = form.order[places[i - 1]];
        form.order[places[i]] = (uint8_t)axis;
    }
    return form;
}

void lf_lay_out(lf_array *array, const lf_form *form) {
    *array = (lf_array){.dtype = form->dtype, .rank = form->shape.count, .device = form->device};
    int64_t stride = 1;
    for (int i = form->shape.count - 1; i >= 0; i--) {
        int axis = form->order[i];
        array->shape[axis] = form->shape.at[axis];
        array->stride[axis] = stride;
        stride *= form->shape.at[axis];
    }
}

bool lf_lies_in(const lf_array *array, const lf_form *form) {
    int64_t stride = 1;
    for (int i = array->rank - 1; i >= 0; i--) {
        int axis = form->order[i];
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
    return (rank >= 0 && rank <= LOFT_MAX_RANK) ||
           !LF_FAIL(SHAPE, "%d axes is outside 0 to %d", rank, LOFT_MAX_RANK);
}

bool lf_check_shape(loft_dims shape) {
    if (!lf_check_rank(shape.count))
        return false;
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (shape.at[axis] < 0)
            return !LF_FAIL(SHAPE, "the shape %s has a negative size", lf_dims_text(shape).text);
        if (shape.at[axis] > 0 &&
            (__builtin_mul_overflow(count, shape.at[axis], &count) || count > LF_MAX_ELEMENTS))
            return !LF_FAIL(SHAPE, "the shape %s is over the limit of 2^40 elements",
                            lf_dims_text(shape).text);
    }
    return true;
}

bool lf_check_dtype(loft_dtype dtype) {
    return (unsigned)dtype <= LOFT_BOOL || !LF_FAIL(DTYPE, "%d is not a loft_dtype", (int)dtype);
}

static bool check_wide_axis(int64_t axis, loft_dims shape) {
    return (axis >= -shape.count && axis < shape.count) ||
           !LF_FAIL(SHAPE, "the shape %s has no axis %" PRId64, lf_dims_text(shape).text, axis);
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
