/* Logarithms and powers, for vectors, to 2 units in the last place. */
#ifndef LF_TUNED_LOG_H
#define LF_TUNED_LOG_H

#include "core/backend/scalar.h"
#include "cpu/tuned/exp.h"

/* Where x is anything but a positive, finite and normal number. */
INLINE vec_mask is_irregular(vec x) {
    vec_bits least = (vec_bits)vec_splat(BY_TYPE(FLT_MIN, DBL_MIN));
    return (vec_bits)x - least >= (vec_bits)vec_splat(INFINITY) - least;
}

/* The whole e that brings a regular x into [start, 2 start) as x 2^-e, at the exponent's bits. */
INLINE vec_bits excess_exponent(vec x, real start) {
    return ((vec_bits)x - (vec_bits)vec_splat(start)) & (vec_bits)vec_splat(-INFINITY);
}

INLINE vec exponent_value(vec_bits e) {
    return from_small_whole((vec_mask)e >> FRACTION_BITS);
}

/* e log 2 + log(1 + f) + small, for f in [-1/4, 1/2]. */
INLINE vec log_of_parts(vec e, vec f, vec small) {
    vec tail = vec_fma(f * f, POLYNOMIAL(LOG, f), vec_fma(e, vec_splat(LOG_2_LOW), small));
    return vec_fma(e, vec_splat(LOG_2_HIGH), f) + tail;
}

/* Puts in the logarithms of 0, of what is below it, of infinity and of NaN. */
INLINE vec with_log_limits(vec x, vec logarithm) {
    vec limit = vec_select(x == 0, vec_splat(-INFINITY), vec_select(x < 0, vec_splat(NAN), x));
    return vec_select((x > 0) & (x < (real)INFINITY), logarithm, limit);
}

INLINE vec log_of_regular(vec x, vec halvings) {
    vec_bits e = excess_exponent(x, (real)0.75);
    return log_of_parts(exponent_value(e) - halvings, (vec)((vec_bits)x - e) - 1, (vec){0});
}

INLINE vec vec_log(vec x) {
    if (__builtin_expect(!vec_any(is_irregular(x)), 1))
        return log_of_regular(x, (vec){0});
    vec halvings = vec_only(x < BY_TYPE(FLT_MIN, DBL_MIN), vec_splat(64));
    return with_log_limits(x, log_of_regular(x * power_of_two(halvings), halvings));
}

/* log(1 + x) + small, for a regular 1 + x. f = (1 + x) 2^-e - 1 is found without that sum, and 2^-e
 * at four times its size, which is normal. */
INLINE vec log1p_plus(vec x, vec small) {
    vec_bits e = excess_exponent(1 + x, (real)0.75);
    vec offset = vec_fma((vec)((vec_bits)vec_splat(4) - e), vec_splat((real)0.25), vec_splat(-1));
    return log_of_parts(exponent_value(e), (vec)((vec_bits)x - e) + offset, small);
}

INLINE vec vec_log1p(vec x) {
    vec logarithm = log1p_plus(x, (vec){0});
    return vec_any(is_irregular(1 + x)) ? with_log_limits(1 + x, logarithm) : logarithm;
}

/* max(x, 0) + log(1 + s), with s = exp(-|x|). 1 - s / 2 is close enough to the slope in s. */
INLINE vec vec_softplus(vec x) {
    power p = power_of(vec_at_least(vec_minus_abs(x), vec_splat(EXP_LEAST)));
    pair fraction = power_fraction(p);
    vec high = vec_scale(fraction.high, p.n), low = vec_scale(fraction.low, p.n);
    vec slope = vec_fma(high, vec_splat((real)-0.5), vec_splat(1));
    return vec_at_least(x, (vec){0}) + log1p_plus(high, low * slope);
}

/* The logarithm of a regular x = 2^e m, with ten more digits than the type has. log m is
 * 2 atanh(s), for s = (m - 1) / (m + 1), and the series' first two terms are pairs. */
INLINE pair precise_log(vec x) {
    vec_bits excess = excess_exponent(x, (real)M_SQRT1_2);
    vec e = exponent_value(excess), f = (vec)((vec_bits)x - excess) - 1;
    pair s = pair_quotient((pair){f}, ordered_sum(vec_splat(2), f));
    pair square = exact_product(s.high, s.high), cube = exact_product(square.high, s.high);
    cube.low = vec_fma(square.low, s.high, cube.low);
    vec third = cube.high * (real)(1.0 / 3);
    vec tail = (less_product(cube.high, third, vec_splat(3)) + cube.low) * (real)(1.0 / 3);
    /* The slope of atanh is 1 + s^2 + s^4 + ... */
    tail += vec_fma(s.low, vec_fma(square.high, square.high, square.high), s.low);
    tail = vec_fma(cube.high * square.high, POLYNOMIAL(ATANH, square.high), tail);
    pair series = ordered_sum(s.high, third);
    pair sum = ordered_sum(e * LOG_2_HIGH, 2 * series.high);
    return ordered_sum(sum.high,
                       vec_fma(e, vec_splat(LOG_2_LOW), sum.low + 2 * (series.low + tail)));
}

/* x^y for a regular x and a moderate y. Below exp(least) it is that. */
INLINE power power_of_regular(vec x, pair y, real least) {
    pair logarithm = precise_log(x), product = exact_product(y.high, logarithm.high);
    vec low = vec_fma(y.low, logarithm.high, vec_fma(y.high, logarithm.low, product.low));
    vec near = vec_clamp(product.high, least, EXP_MOST);
    return power_of_sum(near, vec_only(near == product.high, low));
}

/* Whether an exponent is so large that ROUNDER cannot tell its parity, or is NaN. */
INLINE vec_mask is_immoderate(vec y) {
    return ~(vec_abs(y) < ROUNDER / 3);
}

/* Corrects |x|^y, which is known for a regular |x| and a moderate y. */
static inline vec with_pow_limits(vec x, pair y, vec size) {
    vec rounded = y.high + ROUNDER;
    vec_mask is_whole = (rounded - ROUNDER == y.high) & (y.low == 0);
    vec at_zero = vec_select(y.high < 0, vec_splat(INFINITY), vec_only(y.high == 0, vec_splat(1)));
    vec_bits is_odd = (vec_bits)is_whole & ((vec_bits)rounded << (LF_REAL_BITS - 1));
    vec result = vec_signed(vec_select(x == 0, at_zero, size), (vec_bits)x & is_odd);
    result = vec_select((x < 0) & ~is_whole, vec_splat(NAN), result);
    vec_mask is_rare = (is_irregular(vec_abs(x)) & (x != 0)) | is_immoderate(y.high);
    for (int i = 0; vec_any(is_rare) && i < VEC_SIZE; i++)
        if (is_rare[i])
            result[i] = (real)pow(x[i], (double)y.high[i] + y.low[i]);
    return result;
}

/* As the C library's pow, which it calls for subnormals, infinities and huge exponents. */
INLINE vec vec_pow(vec x, pair y) {
    vec size = power_value(power_of_regular(vec_abs(x), y, EXP_LEAST));
    return vec_any(is_irregular(x) | is_immoderate(y.high)) ? with_pow_limits(x, y, size) : size;
}

INLINE vec vec_one_less_power(vec x, pair y) {
    vec result = -power_less_one(power_of_regular(x, y, -40));
    vec_mask is_rare = is_irregular(x) | is_immoderate(y.high);
    for (int i = 0; vec_any(is_rare) && i < VEC_SIZE; i++)
        if (is_rare[i])
            result[i] = (real)lf_one_less_power(x[i], (double)y.high[i] + y.low[i]);
    return result;
}

#endif
