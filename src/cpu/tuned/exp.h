/* The exponential and its relatives, for vectors, to 2 units in the last place. */
#ifndef LF_TUNED_EXP_H
#define LF_TUNED_EXP_H

#include "cpu/tuned/rounding.h"

/* log 2 in two parts, the first so short that its product with an exponent is exact. */
#define LOG_2_HIGH BY_TYPE(0x1.62e4p-1F, 0x1.62e42feep-1)
#define LOG_2_LOW BY_TYPE(0x1.7f7d1cp-20F, 0x1.a39ef35793c76p-33)

/* Beyond these the exponential is 0 or infinite. */
#define EXP_LEAST BY_TYPE(-104, -746)
#define EXP_MOST BY_TYPE(89, 710)

/* The number (1 + head + tail) 2^n, where n is whole and head has no rounding error. */
typedef struct power {
    vec head, tail, n;
} power;

INLINE vec nearest_doubling(vec x) {
    return vec_fma(x, vec_splat((real)M_LOG2E), vec_splat(ROUNDER)) - ROUNDER;
}

INLINE power power_from(vec x, vec n, vec rest) {
    vec head = vec_fma(n, vec_splat(-LOG_2_HIGH), x), r = head + rest;
    return (power){head, vec_fma(r * r, POLYNOMIAL(EXP, r), rest), n};
}

/* exp(x), for an x that is not far outside the limits. */
INLINE power power_of(vec x) {
    vec n = nearest_doubling(x);
    return power_from(x, n, n * -LOG_2_LOW);
}

/* exp(x + more), where |more| is under 1/4. */
INLINE power power_of_sum(vec x, vec more) {
    vec n = nearest_doubling(x + more);
    return power_from(x, n, vec_fma(n, vec_splat(-LOG_2_LOW), more));
}

INLINE vec power_value(power p) {
    return vec_scale(1 + (p.head + p.tail), p.n);
}

/* 1 + head + tail. */
INLINE pair power_fraction(power p) {
    return ordered_sum(vec_splat(1), p.head + p.tail);
}

/* The value less 1. It is found at half its size, where 2^n cannot overflow. */
INLINE vec power_less_one(power p) {
    vec half = power_of_two(p.n - 1);
    vec far = 2 * vec_fma(half, p.tail, vec_fma(half, p.head, half - (real)0.5));
    return vec_select(p.n == 0, p.head + p.tail, far);
}

INLINE vec vec_exp(vec x) {
    vec near = vec_clamp(x, EXP_LEAST, EXP_MOST), n = nearest_doubling(near);
    vec r = vec_fma(n, vec_splat(-LOG_2_LOW), vec_fma(n, vec_splat(-LOG_2_HIGH), near));
    return vec_scale(1 + vec_fma(r * r, POLYNOMIAL(EXP, r), r), n);
}

INLINE vec vec_expm1(vec x) {
    return power_less_one(power_of(vec_clamp(x, -40, EXP_MOST)));
}

INLINE vec vec_tanh(vec x) {
    vec size = vec_at_most(vec_abs(x), vec_splat(20)), square = size * size;
    vec near = vec_fma(size * square, POLYNOMIAL(TANH, square), size);
    vec twice = size + size, n = nearest_doubling(twice), unit = power_of_two(n);
    /* Where exp(2 x) has a large n, it adds so little that one part of log 2 is enough. */
    vec r = vec_fma(n, vec_splat((real)-M_LN2), twice);
    vec far = 1 - 2 / vec_fma(vec_fma(r * r, POLYNOMIAL(EXP, r), r), unit, unit + 1);
    return vec_signed(vec_select(size < (real)0.75, near, far), (vec_bits)x);
}

/* exp(-|x|), to a unit or two. */
INLINE vec vec_decay(vec x) {
    return vec_exp(vec_minus_abs(x));
}

/* 1 / cosh(x)^2. */
INLINE vec vec_sech_squared(vec x) {
    vec small = vec_decay(x + x), sum = 1 + small;
    return 4 * small / (sum * sum);
}

/* With exp(-x) = (1 + p) 2^-n, the sigmoid is 2^n over this sum, 2^n + 1 + p, which is in range. */
INLINE vec sigmoid_divisor(vec x, vec *n) {
    *n = nearest_doubling(x);
    pair base = ordered_sum(vec_splat(1), power_of_two(vec_at_least(*n, vec_splat(-64))));
    vec r = vec_fma(*n, vec_splat(LOG_2_LOW), vec_fma(*n, vec_splat(LOG_2_HIGH), -x));
    return base.high + (vec_fma(r * r, POLYNOMIAL(EXP, r), r) + base.low);
}

INLINE vec vec_sigmoid(vec x) {
    vec n, divisor = sigmoid_divisor(vec_clamp(x, EXP_LEAST, 64), &n);
    return vec_scale(1 / divisor, n);
}

/* x sigmoid(x), which can be in range where the sigmoid is not. */
INLINE vec vec_silu(vec x) {
    vec n, near = vec_clamp(x, EXP_LEAST - 10, 64), divisor = sigmoid_divisor(near, &n);
    return vec_select(x > 64, x, vec_scale(near / divisor, n));
}

/* sigmoid(x) (1 + x sigmoid(-x)). */
INLINE vec vec_silu_slope(vec x) {
    vec near = vec_clamp(x, EXP_LEAST, -EXP_LEAST), small = vec_decay(near);
    vec major = 1 / (1 + small), minor = small * major;
    return vec_fma(near, major * minor, vec_select(x < 0, minor, major));
}

#endif
