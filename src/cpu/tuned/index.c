/* Gather and scatter-add. Both walk the `listed` array, which has the index's shape, beside the
 * elements that the index points to in another. */
#include "cpu/tuned/streams.h"

enum {
    LISTED,
    INDEX,
    POINTED
};

/* What is done with each element. The float64 variant also takes int64 and bool. */
typedef enum action {
    TAKE,
    TAKE_BYTE,
    ADD,
    ADD_WHOLE
} action;

/* One run of the innermost loop. */
typedef struct line {
    loop along;
    char *listed, *pointed;
    const int64_t *index;
    int64_t size, step; /* of the indexed axis in `pointed` */
} line;

INLINE int64_t width_of(action act) {
    return act == TAKE_BYTE ? 1 : (int64_t)sizeof(real);
}

INLINE void act_on_row(action act, char *restrict listed, char *restrict pointed, int64_t count) {
    if (act == TAKE || act == TAKE_BYTE)
        memcpy(listed, pointed, (size_t)(count * width_of(act)));
    for (int64_t i = 0; act == ADD && i < count; i++)
        ((real *)pointed)[i] += ((real *)listed)[i];
    for (int64_t i = 0; act == ADD_WHOLE && i < count; i++)
        ((uint64_t *)pointed)[i] += ((uint64_t *)listed)[i];
}

/* Returns the first index that is out of range, or null. */
INLINE const int64_t *run_line(line l, action act) {
    const int64_t *stride = l.along.stride, width = width_of(act);
    bool is_row = stride[INDEX] == 0 && stride[LISTED] == 1 && stride[POINTED] == 1;
    if (is_row && (uint64_t)*l.index < (uint64_t)l.size) {
        act_on_row(act, l.listed, l.pointed + *l.index * l.step * width, l.along.count);
        return NULL;
    }
    for (int64_t i = 0; i < l.along.count; i++) {
        const int64_t *index = l.index + i * stride[INDEX];
        if ((uint64_t)*index >= (uint64_t)l.size)
            return index;
        act_on_row(act, l.listed + i * stride[LISTED] * width,
                   l.pointed + (i * stride[POINTED] + *index * l.step) * width, 1);
    }
    return NULL;
}

/* Whether a line takes a whole row backwards, as a flip does. */
static bool reverses_row(const line *l) {
    const int64_t *stride = l->along.stride;
    bool reverses = stride[LISTED] == 1 && stride[POINTED] == 0 && l->step == 1;
    for (int64_t i = 0; reverses && i < l->size; i++)
        reverses = l->along.count == l->size && l->index[i * stride[INDEX]] == l->size - 1 - i;
    return reverses && l->size > 0;
}

static void reverse_row(char *restrict to, const char *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((real_bits *)to)[i] = ((const real_bits *)from)[count - 1 - i];
}

/* Terms for one element differ only on the indexed axis, so any nest of loops adds them in order.
 */
INLINE loft_status run_lines(const lf_launch *launch, const lf_array *listed,
                             const lf_array *pointed, action act) {
    int axis = launch->attrs->along.axis;
    const lf_array *index = launch->in[1];
    lf_array starts = *pointed;
    starts.shape[axis] = 1;
    const lf_array *arrays[MOST_OPERANDS] = {listed, index, &starts};
    int64_t reversing = -1; /* the offset of the last indices that reversed a row */
    for (line_walk w = walk_lines(arrays); w.left; next_line(&w)) {
        line next = {w.loops[0],
                     (char *)listed->data + w.at[LISTED] * width_of(act),
                     (char *)pointed->data + w.at[POINTED] * width_of(act),
                     (const int64_t *)index->data + w.at[INDEX],
                     pointed->shape[axis],
                     pointed->stride[axis]};
        if (act == TAKE && (w.at[INDEX] == reversing || reverses_row(&next))) {
            reversing = w.at[INDEX];
            reverse_row(next.listed, next.pointed, next.size);
            continue;
        }
        const int64_t *bad = run_line(next, act);
        if (bad && launch->bad_index)
            *launch->bad_index = *bad;
        if (bad)
            return LOFT_ERROR_INDEX;
    }
    return LOFT_OK;
}

loft_status TUNED(gather)(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    if (x->rank == 0)
        return LF_DECLINED;
    return x->dtype == LOFT_BOOL ? run_lines(launch, out, x, TAKE_BYTE)
                                 : run_lines(launch, out, x, TAKE);
}

loft_status TUNED(scatter_add)(const lf_launch *launch) {
    const lf_array *base = launch->in[0], *out = launch->out[0];
    if (base->rank == 0)
        return LF_DECLINED;
    if (base->data != out->data)
        TUNED(copy)(base, out, 1);
    return HAS_WHOLES && base->dtype == LOFT_I64 ? run_lines(launch, launch->in[2], out, ADD_WHOLE)
                                                 : run_lines(launch, launch->in[2], out, ADD);
}
