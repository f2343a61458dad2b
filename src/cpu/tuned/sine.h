/* The sine and the cosine, for vectors, to 2 units in the last place. */
#ifndef LF_TUNED_SINE_H
#define LF_TUNED_SINE_H

#include "cpu/tuned/rounding.h"

/* Up to here, three parts of pi / 2 leave the remainder all its digits. */
#define SINE_MOST BY_TYPE(0x1p18F, 0x1p40)

/* sin(x + quarters pi / 2), from x = n pi / 2 + r. */
INLINE vec sine_of_moderate(vec x, int quarters) {
    vec shifted = vec_fma(x, vec_splat((real)M_2_PI), vec_splat(ROUNDER)), n = shifted - ROUNDER;
    vec r = less_product(x, n, vec_splat(BY_TYPE(0x1.921fb6p+0F, 0x1.921fb54442d18p+0)));
    r = less_product(r, n, vec_splat(BY_TYPE(-0x1.777a5cp-25F, 0x1.1a62633145c07p-54)));
    r = vec_fma(n, vec_splat(BY_TYPE(0x1.ee59dap-50F, 0x1.f1976b7ed8fbcp-110)), r);
    vec square = r * r;
    vec sine = vec_fma(r * square, POLYNOMIAL(SIN, square), r);
    vec cosine = vec_fma(square, POLYNOMIAL(COS, square), vec_splat(1));
    vec_bits quarter = (vec_bits)shifted + (unsigned)quarters;
    return vec_signed(vec_select((quarter & 1) == 0, sine, cosine), quarter << (LF_REAL_BITS - 2));
}

/* The C library has the many digits of pi that a huge x needs. */
static __attribute__((noinline, cold, unused)) vec with_huge_sines(vec x, int quarters, vec sine) {
    for (int i = 0; i < VEC_SIZE; i++)
        if (x[i] > SINE_MOST || x[i] < -SINE_MOST)
            sine[i] = (real)(quarters ? cos(x[i]) : sin(x[i]));
    return sine;
}

/* The sine for 0 quarters, and the cosine for 1. */
INLINE vec vec_sine(vec x, int quarters) {
    vec sine = sine_of_moderate(x, quarters);
    return vec_any(vec_abs(x) > SINE_MOST) ? with_huge_sines(x, quarters, sine) : sine;
}

#endif
