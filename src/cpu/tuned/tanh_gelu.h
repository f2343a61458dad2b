/* The tanh form of GELU and two derivatives, for vectors, by the formulas of lf_tanh_gelu. They are
 * found at t = |x|. */
#ifndef LF_TUNED_TANH_GELU_H
#define LF_TUNED_TANH_GELU_H

#include "core/backend/scalar.h"
#include "cpu/tuned/exp.h"

/* What rounding to `real` takes from the two factors. */
#define LINEAR_LOW BY_TYPE(-0x1.857936p-25F, -0x1.cbc0d30ebfd15p-54)
#define CUBIC_LOW BY_TYPE(0x1.49b16ap-29F, -0x1.6c843a29d1c70p-61)

typedef struct gate {
    vec t, cubic, rise;
    vec major, minor; /* sigmoid(z) and sigmoid(-z) */
} gate;

/* The exponential would magnify the rounding of z, so z has twice the digits. */
INLINE gate gate_at(vec x) {
    const vec linear = vec_splat((real)LF_TANH_GELU_LINEAR);
    const vec factor = vec_splat((real)LF_TANH_GELU_CUBIC);
    vec t = vec_at_most(vec_abs(x), vec_splat(BY_TYPE(11, LF_TANH_GELU_MOST)));
    pair square = exact_product(t, t), cubic = exact_product(factor, square.high);
    pair sum = ordered_sum(vec_at_least(cubic.high, linear), vec_at_most(cubic.high, linear));
    vec low = vec_fma(square.high, vec_splat(CUBIC_LOW), cubic.low + (sum.low + LINEAR_LOW));
    low = vec_fma(factor, square.low, low);
    pair minus_z = exact_product(-t, sum.high);
    vec small = power_value(power_of_sum(minus_z.high, vec_fma(-t, low, minus_z.low)));
    vec major = 1 / (1 + small);
    return (gate){t, cubic.high, vec_fma(cubic.high, vec_splat(3), linear), major, small * major};
}

INLINE vec vec_tanh_gelu(vec x) {
    gate g = gate_at(x);
    return vec_fma(-g.t, g.minor, vec_at_least(x, (vec){0}));
}

INLINE vec vec_tanh_gelu_slope(vec x) {
    gate g = gate_at(x);
    vec below = g.minor * vec_fma(-g.t * g.major, g.rise, vec_splat(1));
    return vec_select(x < 0, below, 1 - below);
}

INLINE vec vec_tanh_gelu_curvature(vec x) {
    gate g = gate_at(x);
    vec lean = g.t * (g.major - g.minor);
    return g.major * g.minor * vec_fma(-lean * g.rise, g.rise, 2 * g.rise + 6 * g.cubic);
}

#endif
