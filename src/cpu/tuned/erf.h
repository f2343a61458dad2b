/* The error function and its slope's bell, for vectors, to 2 units in the last place. */
#ifndef LF_TUNED_ERF_H
#define LF_TUNED_ERF_H

#include "cpu/tuned/exp.h"

/* Beyond these, erf(x) rounds to 1 and exp(-x^2) has underflowed. */
#define ERF_MOST BY_TYPE(4, 6)
#define BELL_MOST BY_TYPE(11, 28)

INLINE vec vec_erf(vec x) {
    vec size = vec_at_most(vec_abs(x), vec_splat(ERF_MOST));
    vec near = vec_fma(size, POLYNOMIAL(ERF, size * size), size);
    vec far = 1 - vec_exp(POLYNOMIAL(LOG_ERFC, size - 1));
    return vec_signed(vec_select(size < 1, near, far), (vec_bits)x);
}

INLINE vec vec_bell(vec x) {
    vec size = vec_at_most(vec_abs(x), vec_splat(BELL_MOST));
    pair exponent = exact_product(-size, size);
    return power_value(power_of_sum(exponent.high, exponent.low));
}

#endif
