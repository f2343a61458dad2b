/* Kernels that take indices. */
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

/* The offset in `array` that the index under the cursor selects, or -1 if it is out of range. */
static int64_t indexed_offset(const lf_launch *launch, const lf_array *array, lf_cursor at) {
    const lf_array *index = launch->in[1];
    int axis = launch->attrs->along.axis;
    at.index[axis] = lf_get_whole(index, lf_offset(index, &at));
    int64_t size = array->rank > 0 ? array->shape[axis] : 1;
    return lf_check_index(launch, at.index[axis], size) ? lf_offset(array, &at) : -1;
}

loft_status lf_reference_gather(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        int64_t from = indexed_offset(launch, x, at);
        if (from < 0)
            return LOFT_ERROR_INDEX;
        lf_copy_element(out, lf_offset(out, &at), x, from);
    }
    return LOFT_OK;
}

loft_status lf_reference_scatter_add(const lf_launch *launch) {
    const lf_array *base = launch->in[0], *source = launch->in[2], *out = launch->out[0];
    lf_cursor at = lf_cursor_over(out);
    int64_t to_copy = base->data == out->data ? 0 : lf_array_count(out);
    for (int64_t left = to_copy; left > 0; left--, lf_advance(&at))
        lf_copy_element(out, lf_offset(out, &at), base, lf_offset(base, &at));

    at = lf_cursor_over(launch->in[1]);
    for (int64_t left = lf_array_count(launch->in[1]); left > 0; left--, lf_advance(&at)) {
        int64_t to = indexed_offset(launch, out, at), from = lf_offset(source, &at);
        if (to < 0)
            return LOFT_ERROR_INDEX;
        if (lf_is_float(out))
            lf_set(out, to, lf_get(out, to) + lf_get(source, from));
        else
            lf_set_whole(out, to,
                         lf_wrapping_add(lf_get_whole(out, to), lf_get_whole(source, from)));
    }
    return LOFT_OK;
}
