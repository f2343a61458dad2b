/* Functions of single numbers, which every back end computes alike, in double. */
#ifndef LF_SCALAR_H
#define LF_SCALAR_H

#include "core/backend/backend.h"

#include <float.h>
#include <math.h>

#ifdef __CUDACC__
#define LF_ANYWHERE static inline __host__ __device__
#else
#define LF_ANYWHERE static inline
#endif

/* x y, but 0 times an infinity is 0. */
LF_ANYWHERE double lf_weighed(double x, double y) {
    return (x == 0 && isinf(y)) || (y == 0 && isinf(x)) ? 0 : x * y;
}

/* The C library's hypot hides a NaN beside an infinity. */
LF_ANYWHERE double lf_hypotenuse(double x, double y) {
    return isnan(x) || isnan(y) ? x + y : hypot(x, y);
}

LF_ANYWHERE double lf_one_less_power(double x, double a) {
    return x > 0.5 ? -expm1(a * log(x)) : 1 - pow(x, a);
}

/* 1 / cosh(x)^2, which is 1 - tanh(x)^2. */
LF_ANYWHERE double lf_sech_squared(double x) {
    double small = exp(-2 * fabs(x));
    return 4 * small / ((1 + small) * (1 + small));
}

LF_ANYWHERE double lf_sigmoid(double x) {
    return (x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x)));
}

LF_ANYWHERE double lf_silu_slope(double x) {
    return lf_sigmoid(x) + lf_weighed(x, lf_sech_squared(x / 2) / 4);
}

/* GELU is x F(x), where F is the normal distribution and f its density. Its derivatives are
 * F + x f, and from the second on f^(n-2) - f^(n), where f^(k+1) = -x f^(k) - k f^(k-1). */
LF_ANYWHERE double lf_gelu(double x, int order) {
    if (order == 0)
        return lf_weighed(x, erfc(-x * M_SQRT1_2) / 2);
    double earlier = 0, present = exp(-x * x / 2) * (M_2_SQRTPI * M_SQRT1_2 / 2);
    if (order == 1)
        return erfc(-x * M_SQRT1_2) / 2 + lf_weighed(x, present);
    double earliest = 0;
    for (int k = 0; k < order; k++) {
        earliest = earlier;
        earlier = present;
        present = -lf_weighed(x, earlier) - k * earliest;
    }
    return earliest - present;
}

/* The tanh form of GELU is x sigmoid(z), where z = LINEAR x + CUBIC x^3. Beyond MOST, the sigmoid
 * is 0 or 1 in double. */
#define LF_TANH_GELU_LINEAR 1.5957691216057307118  /* 2 sqrt(2 / pi) */
#define LF_TANH_GELU_CUBIC 0.071354816272600248776 /* 0.044715 times that */
#define LF_TANH_GELU_MOST 23.0

/* Its derivative of the order 0, 1 or 2. */
LF_ANYWHERE double lf_tanh_gelu(double x, int order) {
    double near = fabs(x) > LF_TANH_GELU_MOST ? copysign(LF_TANH_GELU_MOST, x) : x;
    double cubic = LF_TANH_GELU_CUBIC * near * near;
    double z = near * (LF_TANH_GELU_LINEAR + cubic), rise = LF_TANH_GELU_LINEAR + 3 * cubic;
    if (order == 0)
        return lf_weighed(x, lf_sigmoid(z));
    double slope = lf_sech_squared(z / 2) / 4;
    if (order == 1)
        return lf_sigmoid(z) + near * slope * rise;
    return slope * (2 * rise + 6 * cubic - near * rise * rise * tanh(z / 2));
}

/* Whether a pivot is 0, or no more than the rounding error of the sum that made it. `terms` is the
 * sum of the magnitudes of that sum's `count` products, so the answer does not depend on the scales
 * of the matrix's rows and columns. */
LF_ANYWHERE bool lf_is_lost_pivot(double pivot, double terms, int64_t count, double epsilon) {
    return isfinite(terms) && fabs(pivot) <= 2 * sqrt((double)count) * epsilon * terms;
}

static inline bool lf_fits_float(double x) {
    return x == 0 || !isfinite(x) || (fabs(x) >= FLT_MIN && fabs(x) <= FLT_MAX);
}

/* Whether a map multiplies by a constant that float32 would round to 0 or infinity. */
static inline bool lf_has_wide_factor(const lf_map_attrs *map) {
    bool multiplies_a = map->function == LF_MAP_AFFINE || map->function == LF_MAP_MUL ||
                        map->function == LF_MAP_LEAK || map->function == LF_MAP_ELU;
    bool multiplies_both = map->function == LF_MAP_ADD || map->function == LF_MAP_ADD_PRODUCT;
    return ((multiplies_a || multiplies_both) && !lf_fits_float(map->a)) ||
           (multiplies_both && !lf_fits_float(map->b));
}

#endif
