/* What the elementary functions are made of: the bits of floats, and arithmetic that keeps what
 * rounding has lost. A product and a sum stand in two statements where they must not be fused. */
#ifndef LF_TUNED_ROUNDING_H
#define LF_TUNED_ROUNDING_H

#include "cpu/tuned/polynomials.h"
#include "cpu/tuned/streams.h"

#include <float.h>
#include <math.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

/* An instruction of x86's, at the vectors' width. */
#if defined(__AVX512DQ__) || (defined(__AVX2__) && VEC_BYTES == 32)
#define X86(name) INTRINSIC(name)
#elif defined(__SSE2__) && VEC_BYTES == 16
#define X86(name) BY_TYPE(_mm_##name##_ps, _mm_##name##_pd)
#endif

#define FRACTION_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)

typedef BY_TYPE(uint32_t, uint64_t) vec_bits __attribute__((vector_size(VEC_BYTES)));

/* The number high + low, where low is small beside high. */
typedef struct pair {
    vec high, low;
} pair;

INLINE bool vec_any(vec_mask mask) {
#if defined(__AVX512DQ__)
    return BY_TYPE(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)mask);
#elif defined(X86)
    return X86(movemask)((vec)mask);
#else
    real_bits any = 0;
    for (int i = 0; i < VEC_SIZE; i++)
        any |= mask[i];
    return any;
#endif
}

/* Both give x if either is NaN. */
INLINE vec vec_at_least(vec x, vec low) {
#if defined(X86)
    return X86(max)(low, x);
#else
    return vec_select(x < low, low, x);
#endif
}

INLINE vec vec_at_most(vec x, vec high) {
#if defined(X86)
    return X86(min)(high, x);
#else
    return vec_select(x > high, high, x);
#endif
}

INLINE vec vec_clamp(vec x, real low, real high) {
    return vec_at_most(vec_at_least(x, vec_splat(low)), vec_splat(high));
}

INLINE vec vec_sqrt(vec x) {
#if defined(X86)
    return X86(sqrt)(x);
#else
    for (int i = 0; i < VEC_SIZE; i++)
        x[i] = BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[i]);
    return x;
#endif
}

INLINE vec vec_abs(vec x) {
    return (vec)((vec_mask)x & ~(vec_mask)vec_splat((real)-0.0));
}

INLINE vec vec_minus_abs(vec x) {
    return (vec)((vec_mask)x | (vec_mask)vec_splat((real)-0.0));
}

/* x, negated where the top bit of `sign` is set. */
INLINE vec vec_signed(vec x, vec_bits sign) {
    return (vec)((vec_bits)x ^ (sign & (vec_bits)vec_splat((real)-0.0)));
}

/* Adding it rounds a small number to a whole one, which then stands in the sum's lowest bits. */
#define ROUNDER BY_TYPE(0x1.8p23F, 0x1.8p52)

INLINE vec from_small_whole(vec_mask n) {
#if LF_REAL_BITS == 32 || defined(__AVX512DQ__)
    return __builtin_convertvector(n, vec);
#else
    return (vec)((vec_bits)n + (vec_bits)vec_splat(ROUNDER)) - ROUNDER;
#endif
}

/* For a whole n in the range of normal exponents. */
INLINE vec power_of_two(vec n) {
    return (vec)((vec_bits)(n + (ROUNDER + EXPONENT_BIAS)) << FRACTION_BITS);
}

/* x 2^n for a whole n of up to twice that range, which overflows and underflows as it should. */
INLINE vec vec_scale(vec x, vec n) {
#if defined(__AVX512DQ__)
    return X86(scalef)(x, n);
#else
    vec half = (n * (real)0.5 + ROUNDER) - ROUNDER;
    return x * power_of_two(half) * power_of_two(n - half);
#endif
}

/* x + y exactly, if x is 0 or has no lower exponent than y. */
INLINE pair ordered_sum(vec x, vec y) {
    vec sum = x + y;
    return (pair){sum, y - (sum - x)};
}

#if defined(__AVX2__) || defined(__aarch64__)
INLINE pair exact_product(vec x, vec y) {
    vec product = x * y;
    return (pair){product, vec_fma(x, y, -product)};
}

/* z - x y, to its last place even if the two cancel. */
INLINE vec less_product(vec z, vec x, vec y) {
    return vec_fma(-x, y, z);
}
#else
/* Two parts of half the digits each. */
INLINE pair in_halves(vec x) {
    const real_bits unit = BY_TYPE(1 << 12, 1 << 27);
    vec high = (vec)(((vec_bits)x + unit / 2) & -(vec_bits)whole_splat(unit));
    return (pair){high, x - high};
}

/* Dekker's product (1971). */
INLINE pair exact_product(vec x, vec y) {
    pair a = in_halves(x), b = in_halves(y);
    vec product = x * y;
    return (pair){product, (((a.high * b.high - product) + a.high * b.low) + a.low * b.high) +
                               a.low * b.low};
}

INLINE vec less_product(vec z, vec x, vec y) {
    pair product = exact_product(x, y);
    return (z - product.high) - product.low;
}
#endif

INLINE pair pair_quotient(pair x, pair y) {
    vec inverse = 1 / y.high, rough = x.high * inverse;
    vec remainder = less_product(x.high, rough, y.high) + vec_fma(-rough, y.low, x.low);
    return (pair){rough, remainder * inverse};
}

INLINE vec horner(vec x, const real *terms, int first, int count, int step) {
    int last = first + (count - 1 - first) / step * step;
    vec sum = vec_splat(terms[last]);
    _Pragma("GCC unroll 32") for (int i = last - step; i >= first; i -= step) sum =
                vec_fma(sum, x, vec_splat(terms[i]));
    return sum;
}

/* A long polynomial's higher terms form two chains, which the processor overlaps. */
INLINE vec polynomial(vec x, const real *terms, int count) {
    if (count < 8)
        return horner(x, terms, 0, count, 1);
    vec square = x * x;
    vec rest = vec_fma(horner(square, terms, 2, count, 2), x, horner(square, terms, 1, count, 2));
    return vec_fma(rest, x, vec_splat(terms[0]));
}

#define POLYNOMIAL(name, x) polynomial(x, name##_TERMS, sizeof name##_TERMS / sizeof(real))

#endif
