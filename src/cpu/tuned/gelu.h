/* GELU and its derivatives, for vectors, by the formulas of lf_gelu. */
#ifndef LF_TUNED_GELU_H
#define LF_TUNED_GELU_H

#include "core/backend/scalar.h"
#include "cpu/tuned/exp.h"

#if LF_REAL_BITS == 32

/* exp(-x^2 / 2). x is split so that the square of its first part is exact. */
INLINE vec bell_of(vec x) {
    vec high = (vec)((vec_mask)x & ~0xFFF), low = x - high;
    return vec_exp(-0.5F * high * high) * vec_exp(-0.5F * low * (x + high));
}

/* F(-x) / exp(-x^2 / 2), for x in [0, 15]. Times x + 3, it is within 4e-8 of the polynomial in
 * t = (x - 3) / (x + 3) that meets it at ten Chebyshev points. */
INLINE vec tail_over_bell(vec x) {
    static const float coefficients[] = {
        3.97312992e-05F, -0.00021913989F, -0.000935871742F, 0.0010330111F, 0.00693425988F,
        -0.0104676931F,  -0.0472577911F,  0.230018268F,     -0.509332185F, 0.729083682F};
    vec t = (x - 3) / (x + 3), sum = {0};
    UNROLLED for (int i = 0; i < 10; i++) sum = vec_fma(sum, t, vec_splat(coefficients[i]));
    return sum / (x + 3);
}

/* Beyond 15, the bell has underflowed. */
INLINE vec vec_gelu(vec x, int order) {
    vec near = vec_clamp(x, -15, 15), bell = bell_of(near);
    vec present = bell * (real)(M_2_SQRTPI * M_SQRT1_2 / 2);
    if (order < 2) {
        vec tail = bell * tail_over_bell(vec_abs(near)), below = vec_select(x < 0, tail, 1 - tail);
        return order == 0 ? vec_weigh(x, below) : vec_fma(near, present, below);
    }
    vec earliest = {0}, earlier = {0};
    for (int k = 0; k < order; k++) {
        earliest = earlier;
        earlier = present;
        present = -near * earlier - (real)k * earliest;
    }
    return earliest - present;
}

#else

INLINE vec vec_gelu(vec x, int order) {
    for (int i = 0; i < VEC_SIZE; i++)
        x[i] = lf_gelu(x[i], order);
    return x;
}

#endif

#endif
