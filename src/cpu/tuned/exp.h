/* The exponential and its relatives, for vectors, to a few units in the last place. */
#ifndef LF_TUNED_EXP_H
#define LF_TUNED_EXP_H

#include "cpu/tuned/streams.h"

/* A NaN stays one. */
INLINE vec vec_clamp(vec x, real low, real high) {
    x = vec_select(x < low, vec_splat(low), x);
    return vec_select(x > high, vec_splat(high), x);
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_mask)x & ~(vec_mask)vec_splat((real)-0.0));
}

typedef BY_TYPE(uint32_t, uint64_t) vec_bits __attribute__((vector_size(VEC_BYTES)));

INLINE vec power_of_two(vec_mask n) {
    return (vec)(((vec_bits)n + BY_TYPE(127, 1023)) << BY_TYPE(23, 52));
}

/* Splits x into n log 2 + r with |r| <= log 2 / 2, and returns exp(r) - 1 by its Taylor series. */
INLINE vec reduced_expm1(vec x, vec_mask *n) {
    const vec rounder = vec_splat(BY_TYPE(0x1.8p23F, 0x1.8p52));
    vec shifted = vec_fma(x, vec_splat((real)1.4426950408889634), rounder),
        whole = shifted - rounder;
    *n = (vec_mask)((vec_bits)shifted - (vec_bits)rounder);
    /* log 2 in two parts, the first short enough that its product is exact. */
    vec r = vec_fma(whole, vec_splat(BY_TYPE(-0x1.62e4p-1F, -0x1.62e42feep-1)), x);
    r = vec_fma(whole, vec_splat(BY_TYPE(-0x1.7f7d1cp-20F, -0x1.a39ef35793c76p-33)), r);
    real factor = BY_TYPE(1.0F / 5040, 1.0 / 6227020800);
    vec tail = vec_splat(factor);
    UNROLLED for (int degree = BY_TYPE(7, 13); degree > 2; degree--) {
        factor *= (real)degree;
        tail = vec_fma(tail, r, vec_splat(factor));
    }
    return vec_fma(tail * r, r, r);
}

/* The power is applied in halves, so that it overflows and underflows as the result does. */
INLINE vec vec_exp(vec x) {
    vec_mask n;
    vec fraction = reduced_expm1(vec_clamp(x, BY_TYPE(-104, -746), BY_TYPE(89, 710)), &n);
    return (fraction + 1) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

INLINE vec vec_tanh(vec x) {
    vec_mask n;
    vec size = vec_abs(x), fraction = reduced_expm1(2 * vec_clamp(size, 0, 20), &n);
    vec scale = power_of_two(n), grown = vec_fma(fraction, scale, scale - 1);
    return (vec)((vec_mask)(grown / (grown + 2)) | ((vec_mask)x ^ (vec_mask)size));
}

/* 1 / cosh(x)^2. */
INLINE vec vec_sech_squared(vec x) {
    vec small = vec_exp(-2 * vec_abs(x));
    return 4 * small / ((1 + small) * (1 + small));
}

INLINE vec vec_sigmoid(vec x) {
    vec small = vec_exp(-vec_abs(x));
    return vec_select(x < 0, small, vec_splat(1)) / (1 + small);
}

#endif
