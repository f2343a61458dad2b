/* Gathers whole rows, as loft_index_select does on any axis but the last. */
#include "cpu/tuned/streams.h"

enum {
    OUT,
    INDEX,
    X
};

loft_status TUNED(gather)(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    if (x->rank == 0)
        return LF_DECLINED;
    int axis = launch->attrs->along.axis;
    lf_array starts = *x;
    starts.shape[axis] = 1;
    loop loops[LOFT_MAX_RANK + 2];
    lf_plan_loops(loops, (const lf_array *[MOST_OPERANDS]){out, launch->in[1], &starts}, 1);
    if (loops->stride[INDEX] != 0 || loops->stride[OUT] != 1 || loops->stride[X] != 1)
        return LF_DECLINED;
    for (int64_t row = 0, rows = lf_array_count(out) / loops->count; row < rows; row++) {
        int64_t at[MOST_OPERANDS] = {0};
        advance_by(at, loops + 1, row);
        int64_t index = ((const int64_t *)launch->in[1]->data)[at[INDEX]];
        if (index < 0 || index >= x->shape[axis])
            return LF_DECLINED; /* the reference reports it */
        memcpy((real *)out->data + at[OUT], (const real *)x->data + at[X] + index * x->stride[axis],
               (size_t)loops->count * sizeof(real));
    }
    return LOFT_OK;
}
