/* The AVX-512 intrinsics that the tuned kernels use, as plain loops.
 * scripts/check-avx512 puts this in front of the compiler's header. */
#ifndef TESTS_IMMINTRIN_H
#define TESTS_IMMINTRIN_H

#pragma GCC system_header
#include_next <immintrin.h>
#define __AVX512F__ 1

#include <math.h>
#include <stdint.h>

#if LF_REAL_BITS == 32
typedef float element;
typedef int32_t integer;
#else
typedef double element;
typedef int64_t integer;
#endif

enum {
    ELEMENTS = 512 / LF_REAL_BITS
};

typedef element elements __attribute__((vector_size(64)));
typedef integer integers __attribute__((vector_size(64)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

static inline elements multiply_add(elements a, elements b, elements c) {
    for (int i = 0; i < ELEMENTS; i++)
        c[i] = _Generic(c[i], float : fmaf, double : fma)(a[i], b[i], c[i]);
    return c;
}

static inline elements load_masked(unsigned mask, const element *from) {
    elements v = {0};
    for (int i = 0; i < ELEMENTS; i++)
        if (mask >> i & 1)
            v[i] = from[i];
    return v;
}

static inline void store_masked(element *to, unsigned mask, elements v) {
    for (int i = 0; i < ELEMENTS; i++)
        if (mask >> i & 1)
            to[i] = v[i];
}

static inline __m128i load_masked_bytes(unsigned mask, const uint8_t *from) {
    sixteen_bytes v = {0};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            v[i] = from[i];
    return (__m128i)v;
}

static inline void store_masked_bytes(uint8_t *to, unsigned mask, __m128i v) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = ((sixteen_bytes)v)[i];
}

static inline integers widen_bytes(__m128i bytes) {
    integers v;
    for (int i = 0; i < ELEMENTS; i++)
        v[i] = ((sixteen_bytes)bytes)[i];
    return v;
}

static inline __m128i narrow_to_bytes(__m512i v) {
    sixteen_bytes bytes = {0};
    for (int i = 0; i < ELEMENTS; i++)
        bytes[i] = (uint8_t)((integers)v)[i];
    return (__m128i)bytes;
}

#define _mm_maskz_loadu_epi8 load_masked_bytes
#define _mm_mask_storeu_epi8 store_masked_bytes
#if LF_REAL_BITS == 32
#define _mm512_fmadd_ps multiply_add
#define _mm512_maskz_loadu_ps load_masked
#define _mm512_mask_storeu_ps store_masked
#define _mm512_cvtepu8_epi32 widen_bytes
#define _mm512_cvtepi32_epi8 narrow_to_bytes
#else
#define _mm512_fmadd_pd multiply_add
#define _mm512_maskz_loadu_pd load_masked
#define _mm512_mask_storeu_pd store_masked
#define _mm512_cvtepu8_epi64 widen_bytes
#define _mm512_cvtepi64_epi8 narrow_to_bytes
#endif

#endif
