/* GELU and its derivatives, for vectors, by the formulas of lf_gelu. They are found at -t, where
 * t = |x|, from F(-t) = M(q) exp(-t^2 / 2) / (2 (t + 1)). M is near 1, and q = t / (t + 1). */
#ifndef LF_TUNED_GELU_H
#define LF_TUNED_GELU_H

#include "cpu/tuned/exp.h"

/* Beyond it, exp(-t^2 / 2) has underflowed. */
#define GELU_MOST BY_TYPE(15, 40)

/* To 2 units in the last place. M joins the exponent, which saves the rounding of a product. */
INLINE vec vec_gelu(vec x) {
    vec t = vec_at_most(vec_abs(x), vec_splat(GELU_MOST)), sum = t + 1;
    pair q = pair_quotient((pair){t}, (pair){sum, t - (sum - 1)});
    pair exponent = exact_product(t * (real)-0.5, t);
    power p = power_of_sum(exponent.high, exponent.low + POLYNOMIAL(LOG_MILLS, q.high - (real)0.5));
    vec growth = p.head + p.tail;
    vec product = q.high + vec_fma(q.high, growth, vec_fma(q.low, growth, q.low));
    return vec_at_least(x, (vec){0}) - vec_scale(product, p.n - 1);
}

INLINE vec bell_of(vec x) {
    pair exponent = exact_product(x * (real)-0.5, x);
    return power_value(power_of_sum(exponent.high, exponent.low));
}

#define DENSITY_AT_0 ((real)(M_2_SQRTPI * M_SQRT1_2 / 2))

INLINE vec vec_gelu_slope(vec x) {
    vec t = vec_at_most(vec_abs(x), vec_splat(GELU_MOST)), half_inverse = (real)0.5 / (t + 1);
    vec mills = POLYNOMIAL(MILLS, (t - 1) * half_inverse) * half_inverse;
    vec below = vec_fma(t, vec_splat(-DENSITY_AT_0), mills) * bell_of(t);
    return vec_select(x < 0, below, 1 - below);
}

/* For an order of 2 or more. */
INLINE vec vec_gelu_derivative(vec x, int order) {
    vec near = vec_clamp(x, -GELU_MOST, GELU_MOST);
    vec earliest = {0}, earlier = {0}, present = vec_splat(DENSITY_AT_0);
    for (int k = 0; k < order; k++) {
        earliest = earlier;
        earlier = present;
        present = -near * earlier - (real)k * earliest;
    }
    return (earliest - present) * bell_of(near);
}

#endif
