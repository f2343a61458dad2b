/* Gather and scatter-add. Both walk the `listed` array, which has the index's shape, beside the
 * elements that the index points to in another. */
#include "cpu/tuned/streams.h"

enum {
    LISTED,
    INDEX,
    POINTED
};

/* One run of the innermost loop. */
typedef struct line {
    loop along;
    real *listed, *pointed;
    const int64_t *index;
    int64_t size, step; /* of the indexed axis in `pointed` */
} line;

static void add_row(real *to, const real *from, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_SIZE) {
        int some = (int)smaller(VEC_SIZE, count - i);
        store_some(to + i, load_some(to + i, some) + load_some(from + i, some), some);
    }
}

/* Returns the first index that is out of range, or null. */
INLINE const int64_t *run_line(line l, bool scatters) {
    const int64_t *stride = l.along.stride;
    bool is_row = stride[INDEX] == 0 && stride[LISTED] == 1 && stride[POINTED] == 1;
    for (int64_t i = 0, count = is_row ? 1 : l.along.count; i < count; i++) {
        const int64_t *index = l.index + i * stride[INDEX];
        if ((uint64_t)*index >= (uint64_t)l.size)
            return index;
        real *listed = l.listed + i * stride[LISTED];
        real *pointed = l.pointed + i * stride[POINTED] + *index * l.step;
        if (is_row && scatters)
            add_row(pointed, listed, l.along.count);
        else if (is_row)
            memcpy(listed, pointed, (size_t)l.along.count * sizeof(real));
        else if (scatters)
            *pointed += *listed;
        else
            *listed = *pointed;
    }
    return NULL;
}

/* Terms for one element differ only on the indexed axis, so any nest of loops adds them in order.
 */
INLINE loft_status run_lines(const lf_launch *launch, const lf_array *listed,
                             const lf_array *pointed, bool scatters) {
    if (lf_array_count(listed) == 0)
        return LOFT_OK;
    int axis = launch->attrs->along.axis;
    const lf_array *index = launch->in[1];
    lf_array starts = *pointed;
    starts.shape[axis] = 1;
    loop loops[LOFT_MAX_RANK + 2];
    lf_plan_loops(loops, (const lf_array *[MOST_OPERANDS]){listed, index, &starts}, 1);
    for (int64_t i = 0, lines = lf_array_count(listed) / loops->count; i < lines; i++) {
        int64_t at[MOST_OPERANDS] = {0};
        advance_by(at, loops + 1, i);
        line next = {loops[0],
                     (real *)listed->data + at[LISTED],
                     (real *)pointed->data + at[POINTED],
                     (const int64_t *)index->data + at[INDEX],
                     pointed->shape[axis],
                     pointed->stride[axis]};
        const int64_t *bad = run_line(next, scatters);
        if (bad && launch->bad_index)
            *launch->bad_index = *bad;
        if (bad)
            return LOFT_ERROR_INDEX;
    }
    return LOFT_OK;
}

loft_status TUNED(gather)(const lf_launch *launch) {
    if (launch->in[0]->rank == 0)
        return LF_DECLINED;
    return run_lines(launch, launch->out[0], launch->in[0], false);
}

loft_status TUNED(scatter_add)(const lf_launch *launch) {
    const lf_array *base = launch->in[0], *out = launch->out[0];
    if (base->rank == 0)
        return LF_DECLINED;
    if (base->data != out->data)
        TUNED(copy)(base, out, 1);
    return run_lines(launch, launch->in[2], out, true);
}
