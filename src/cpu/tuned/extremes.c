/* Maxima and their places. A NaN beats every number. A minimum is the maximum under a `sign` of -1.
 */
#include "cpu/tuned/folds.h"

enum {
    X,
    OUT
};

INLINE real row_maximum(const real *x, int64_t length, real sign) {
    bool has_nan;
    real top = scan_signed(x, length, sign, &has_nan);
    return has_nan ? NAN : top;
}

INLINE bool beats(real x, real best) {
    return !(x <= best) && !isnan(best);
}

INLINE void raise_vector(real *out, const real *x, int count, real sign) {
    vec next = load_some(x, count), top = load_some(out, count);
    top = sign > 0 ? vec_at_least(top, next) : vec_at_most(top, next);
    store_some(out, vec_select(vec_is_nan(next), next, top), count);
}

/* Raises each element of `out` to those of a line of x that belong to it. */
INLINE void raise_line(real *out, const real *x, const loop *line, real sign) {
    int64_t length = line->count, step = line->stride[X], out_step = line->stride[OUT], at = 0;
    if (step == 1 && out_step == 0) {
        real top = row_maximum(x, length, sign);
        *out = beats(top, sign * *out) ? sign * top : *out;
    } else if (step == 1 && out_step == 1) {
        for (; at + VEC_SIZE <= length; at += VEC_SIZE)
            raise_vector(out + at, x + at, VEC_SIZE, sign);
        if (at < length)
            raise_vector(out + at, x + at, (int)(length - at), sign);
    } else {
        for (; at < length; at++)
            if (beats(sign * x[at * step], sign * out[at * out_step]))
                out[at * out_step] = x[at * step];
    }
}

INLINE void find_extremes(const lf_array *x, const lf_array *out, real sign) {
    lf_attrs lowest = {.map = {LF_MAP_FILL, -sign * INFINITY}};
    TUNED(map)(&(lf_launch){LF_KERNEL_MAP, 1, &lowest, .out = {out}});
    for (line_walk w = walk_lines((const lf_array *[MOST_OPERANDS]){x, out}); w.left; next_line(&w))
        raise_line((real *)out->data + w.at[OUT], (const real *)x->data + w.at[X], w.loops, sign);
}

loft_status TUNED(extreme)(const lf_launch *launch) {
    if (HAS_WHOLES && !lf_is_float(launch->in[0]))
        return TUNED(fold_wholes)(launch);
    if (launch->kernel == LF_KERNEL_MIN)
        find_extremes(launch->in[0], launch->out[0], -1);
    else
        find_extremes(launch->in[0], launch->out[0], 1);
    return LOFT_OK;
}

static int64_t place_in_row(const real *x, int64_t length) {
    real top = row_maximum(x, length, 1);
    int64_t at = 0;
    while (at + VEC_SIZE < length &&
           !vec_any((vec_load(x + at) == top) | vec_is_nan(vec_load(x + at))))
        at += VEC_SIZE;
    while (x[at] != top && !isnan(x[at]))
        at++;
    return at;
}

static int64_t place_in_line(const real *x, int64_t length, int64_t step) {
    int64_t place = 0;
    for (int64_t at = 1; at < length; at++)
        place = beats(x[at * step], x[place * step]) ? at : place;
    return place;
}

/* Of `count` columns that lie side by side. */
INLINE void places_in_columns(int64_t *out, int64_t out_step, const real *x, int count, loop down) {
    vec best = load_some(x, count);
    vec_mask winner = {0};
    for (int64_t at = 1; at < down.count; at++)
        keep_best(&best, &winner, load_some(x + at * down.stride[X], count), at);
    for (int i = 0; i < count; i++)
        out[i * out_step] = winner[i];
}

loft_status TUNED(argmax)(const lf_launch *launch) {
    int axis = launch->attrs->along.axis;
    lf_array starts = *launch->in[0];
    if (starts.rank == 0 || starts.shape[axis] == 0)
        return LF_DECLINED;
    if (HAS_WHOLES && !lf_is_float(&starts))
        return TUNED(scan_wholes)(launch);
    loop down = {starts.shape[axis], {starts.stride[axis]}};
    starts.shape[axis] = 1;
    const lf_array *arrays[MOST_OPERANDS] = {&starts, launch->out[0]};
    for (line_walk w = walk_lines(arrays); w.left; next_line(&w)) {
        const real *x = (const real *)starts.data + w.at[X];
        int64_t *out = (int64_t *)launch->out[0]->data + w.at[OUT];
        int64_t count = w.loops->count, step = w.loops->stride[X], out_step = w.loops->stride[OUT];
        bool in_columns = step == 1 && down.count <= INT32_MAX;
        for (int64_t i = 0; in_columns && i < count; i += VEC_SIZE)
            places_in_columns(out + i * out_step, out_step, x + i,
                              (int)smaller(VEC_SIZE, count - i), down);
        for (int64_t i = 0; !in_columns && i < count; i++)
            out[i * out_step] = down.stride[X] == 1
                                    ? place_in_row(x + i * step, down.count)
                                    : place_in_line(x + i * step, down.count, down.stride[X]);
    }
    return LOFT_OK;
}
