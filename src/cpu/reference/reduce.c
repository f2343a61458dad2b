/* Sums, lengths and extremes over axes. */
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

/* The part of an array that reduces to the element of `out` under the cursor. */
static lf_array part_for(const lf_array *array, const lf_array *out, const lf_cursor *at) {
    lf_array part = *array;
    if (lf_array_count(array) > 0)
        part.data = (char *)part.data + lf_offset(array, at) * lf_dtype_size(part.dtype);
    for (int axis = 0; axis < part.rank; axis++)
        if (out->shape[axis + out->rank - part.rank] != 1)
            part.shape[axis] = 1;
    return part;
}

static double sum_floats(const lf_array *x, const lf_array *y) {
    lf_total total = {0};
    lf_cursor at = lf_cursor_over(x);
    for (int64_t left = lf_array_count(x); left > 0; left--, lf_advance(&at))
        lf_total_add(&total, lf_get(x, lf_offset(x, &at)) * (y ? lf_get(y, lf_offset(y, &at)) : 1));
    return lf_total_value(total);
}

static int64_t sum_wholes(const lf_array *x) {
    int64_t total = 0;
    lf_cursor at = lf_cursor_over(x);
    for (int64_t left = lf_array_count(x); left > 0; left--, lf_advance(&at))
        total = lf_wrapping_add(total, lf_get_whole(x, lf_offset(x, &at)));
    return total;
}

loft_status lf_reference_sum(const lf_launch *launch) {
    const lf_array *y = launch->in[1], *out = launch->out[0];
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        lf_array x_part = part_for(launch->in[0], out, &at);
        if (lf_is_float(out)) {
            lf_array y_part = y ? part_for(y, out, &at) : x_part;
            double sum = sum_floats(&x_part, y ? &y_part : NULL);
            lf_set(out, lf_offset(out, &at), launch->attrs->sum.scale * sum);
        } else {
            lf_set_whole(out, lf_offset(out, &at), sum_wholes(&x_part));
        }
    }
    return LOFT_OK;
}

/* The square of any double fits a long double. */
loft_status lf_reference_length(const lf_launch *launch) {
    const lf_array *out = launch->out[0];
    const lf_sum_attrs *attrs = &launch->attrs->sum;
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        lf_array part = part_for(launch->in[0], out, &at);
        lf_cursor in = lf_cursor_over(&part);
        long double squares = 0;
        for (int64_t terms = lf_array_count(&part); terms > 0; terms--, lf_advance(&in)) {
            long double x = lf_get(&part, lf_offset(&part, &in));
            squares += x * x;
        }
        lf_set(out, lf_offset(out, &at), (double)sqrtl(attrs->scale * squares + attrs->offset));
    }
    return LOFT_OK;
}

typedef struct place {
    int64_t position, offset; /* in logical order, and in memory */
} place;

/* Of `sign` times x, where only floats can have the sign -1. */
static place find_first_maximum(const lf_array *x, double sign) {
    place best = {0};
    lf_cursor at = lf_cursor_over(x);
    for (int64_t i = 0, count = lf_array_count(x); i < count; i++, lf_advance(&at)) {
        int64_t offset = lf_offset(x, &at);
        if (lf_is_float(x) ? lf_beats(sign * lf_get(x, offset), sign * lf_get(x, best.offset))
                           : lf_get_whole(x, offset) > lf_get_whole(x, best.offset))
            best = (place){i, offset};
    }
    return best;
}

/* The maximum of nothing is the lowest value of the type. */
loft_status lf_reference_extreme(const lf_launch *launch) {
    double sign = launch->kernel == LF_KERNEL_MIN ? -1 : 1;
    const lf_array *out = launch->out[0];
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        lf_array part = part_for(launch->in[0], out, &at);
        if (lf_array_count(&part) > 0)
            lf_copy_element(out, lf_offset(out, &at), &part,
                            find_first_maximum(&part, sign).offset);
        else
            lf_set(out, lf_offset(out, &at), -sign * INFINITY);
    }
    return LOFT_OK;
}

loft_status lf_reference_argmax(const lf_launch *launch) {
    const lf_array *out = launch->out[0];
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        lf_array line = part_for(launch->in[0], out, &at);
        lf_set_whole(out, lf_offset(out, &at), find_first_maximum(&line, 1).position);
    }
    return LOFT_OK;
}

static void accumulate_line(const lf_launch *launch, lf_cursor at) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    int axis = launch->attrs->along.axis;
    lf_total total = {0};
    int64_t whole_total = 0;
    for (int64_t i = 0, length = x->shape[axis]; i < length; i++) {
        at.index[axis] = launch->attrs->along.from_end ? length - 1 - i : i;
        if (lf_is_float(x)) {
            lf_total_add(&total, lf_get(x, lf_offset(x, &at)));
            lf_set(out, lf_offset(out, &at), lf_total_value(total));
        } else {
            whole_total = lf_wrapping_add(whole_total, lf_get_whole(x, lf_offset(x, &at)));
            lf_set_whole(out, lf_offset(out, &at), whole_total);
        }
    }
}

loft_status lf_reference_cumsum(const lf_launch *launch) {
    lf_array starts = *launch->in[0];
    if (starts.rank == 0) {
        lf_copy_element(launch->out[0], 0, &starts, 0);
        return LOFT_OK;
    }
    starts.shape[launch->attrs->along.axis] = 1;
    lf_cursor at = lf_cursor_over(&starts);
    for (int64_t left = lf_array_count(&starts); left > 0; left--, lf_advance(&at))
        accumulate_line(launch, at);
    return LOFT_OK;
}
