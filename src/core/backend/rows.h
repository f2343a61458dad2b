/* What every back end's kernels for a transformer share. */
#ifndef LF_ROWS_H
#define LF_ROWS_H

#include "core/backend/scalar.h"

/* Of an array [..., C]. */
static inline int64_t lf_row_count(const lf_array *array) {
    int64_t rows = 1;
    for (int axis = 0; axis < array->rank - 1; axis++)
        rows *= array->shape[axis];
    return rows;
}

/* The first or the second half of each row, of an array that is not empty. */
static inline lf_array lf_half_of(const lf_array *whole, int half) {
    lf_array part = *whole;
    int last = part.rank - 1;
    part.shape[last] /= 2;
    part.data =
        (char *)part.data + half * part.shape[last] * part.stride[last] * lf_dtype_size(part.dtype);
    return part;
}

/* A row norm measures x in this unit: a power of two that brings the row, and the root of eps,
 * below 1. It is a normal number of the float type with that many bytes. */
LF_ANYWHERE double lf_row_unit(double largest, double root_eps, size_t bytes) {
    int exponent = 0, most = (bytes == sizeof(float) ? FLT_MAX_EXP : DBL_MAX_EXP) - 3;
    frexp(fmax(largest, root_eps), &exponent);
    return ldexp(1.0, exponent > most ? -most : exponent < -most ? most : -exponent);
}

typedef struct lf_row_factors {
    double for_h, r; /* the first turns the centred row, in its unit, into h */
} lf_row_factors;

/* From the variance in that unit. The factor is out of range only for a constant row, whose h is 0.
 */
LF_ANYWHERE lf_row_factors lf_row_factors_of(double variance, double root_eps, double unit) {
    double inverse = 1 / hypot(sqrt(variance), root_eps * unit);
    lf_row_factors factors = {inverse > FLT_MAX && root_eps > 0 ? FLT_MAX : inverse,
                              inverse * unit};
    return factors;
}

/* The sizes of a launch of attention. `groups` counts the matrices of K, each with `sharers` of Q.
 */
typedef struct lf_attend_sizes {
    int64_t groups, sharers, L, S, D, E;
} lf_attend_sizes;

static inline lf_attend_sizes lf_attend_sizes_of(const lf_launch *launch) {
    const lf_array *Q = launch->in[LF_ATTEND_Q], *V = launch->in[LF_ATTEND_V];
    int last = Q->rank - 1;
    lf_attend_sizes n;
    n.sharers = Q->shape[last - 2] / V->shape[last - 2];
    n.L = Q->shape[last - 1];
    n.S = V->shape[last - 1];
    n.D = Q->shape[last];
    n.E = V->shape[last];
    n.groups = lf_row_count(V) / n.S;
    return n;
}

#endif
