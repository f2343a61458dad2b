/* Running sums. Each waits for its last addition, so several advance together. They are kept in
 * double, and those of float64 carry their rounding errors along (Knuth's two-sum). */
#include "cpu/tuned/streams.h"

#include <math.h>

enum {
    X,
    OUT
};

enum {
    ADJACENT = 256, /* sums at once, if their elements lie side by side */
    APART = 4
};

INLINE real add_term(double *total, double *lost, real term) {
    double before = *total;
    *total += term;
    if (LF_REAL_BITS == 32)
        return (real)*total;
    double taken = *total - before;
    *lost += (before - (*total - taken)) + (term - taken);
    return (real)(*total + (isfinite(*lost) ? *lost : 0));
}

/* `across` goes from one sum to the next, and `along` from one term to the next. */
INLINE void run_sums(real *restrict out, const real *restrict x, loop across, loop along) {
    double totals[ADJACENT], lost[ADJACENT];
    for (int64_t i = 0; i < across.count; i++) {
        totals[i] = 0;
        lost[i] = 0;
    }
    for (int64_t at = 0; at < along.count; at++)
        for (int64_t i = 0; i < across.count; i++)
            out[at * along.stride[OUT] + i * across.stride[OUT]] =
                add_term(&totals[i], &lost[i], x[at * along.stride[X] + i * across.stride[X]]);
}

static void run_line_of_sums(real *out, const real *x, const loop *across, loop along) {
    int64_t step = across->stride[X], out_step = across->stride[OUT], i = 0;
    for (; step == 1 && out_step == 1 && i < across->count; i += ADJACENT)
        run_sums(out + i, x + i, (loop){smaller(ADJACENT, across->count - i), {1, 1}}, along);
    for (; i + APART <= across->count; i += APART)
        run_sums(out + i * out_step, x + i * step, (loop){APART, {step, out_step}}, along);
    for (; i < across->count; i++)
        run_sums(out + i * out_step, x + i * step, (loop){1}, along);
}

loft_status TUNED(cumsum)(const lf_launch *launch) {
    const lf_array *out = launch->out[0];
    lf_array starts = *launch->in[0];
    if (starts.rank == 0 || lf_array_count(&starts) == 0)
        return LF_DECLINED;
    if (HAS_WHOLES && !lf_is_float(&starts))
        return TUNED(scan_wholes)(launch);
    int axis = launch->attrs->along.axis;
    int64_t length = starts.shape[axis], step = starts.stride[axis], out_step = out->stride[axis];
    int64_t first = launch->attrs->along.from_end ? length - 1 : 0, way = first ? -1 : 1;
    starts.shape[axis] = 1;
    const lf_array *arrays[MOST_OPERANDS] = {&starts, out};
    for (line_walk w = walk_lines(arrays); w.left; next_line(&w))
        run_line_of_sums((real *)out->data + w.at[OUT] + first * out_step,
                         (const real *)starts.data + w.at[X] + first * step, w.loops,
                         (loop){length, {way * step, way * out_step}});
    return LOFT_OK;
}
