/* The vocabulary of tuned kernels. Each file in this folder is compiled once for each instruction
 * set and float type, with LF_VARIANT and LF_REAL_BITS defined by cmake/Library.cmake. */
#ifndef LF_SIMD_H
#define LF_SIMD_H

#include "core/base/sanitizers.h"

#include <stdint.h>
#include <string.h>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* The external name of this variant's `name`, such as lf_avx2_f32_name. */
#define TUNED(name) LF_PASTE(LF_VARIANT, name)
#define LF_PASTE(variant, name) LF_PASTE_EXPANDED(variant, name)
#define LF_PASTE_EXPANDED(variant, name) lf_##variant##_##name

/* Without optimisation no two inlined copies share a stack slot, and a frame can outgrow the stack.
 */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

/* With a sanitizer's checks in each copy, unrolled loops take minutes to compile. */
#if LF_IS_SANITIZED
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#if defined(__AVX512F__)
#define VEC_BYTES 64
#define VEC_REGISTERS 32
#define INTRINSIC(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(__AVX2__)
#define VEC_BYTES 32
#define VEC_REGISTERS 16
#define INTRINSIC(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__aarch64__)
#define VEC_BYTES 16
#define VEC_REGISTERS 32
#else
#define VEC_BYTES 16
#define VEC_REGISTERS 16
#endif

#if LF_REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define BY_TYPE(for_f32, for_f64) for_f32
#else
typedef double real;
typedef int64_t real_bits;
#define BY_TYPE(for_f32, for_f64) for_f64
#endif

#define VEC_SIZE (VEC_BYTES * 8 / LF_REAL_BITS)

typedef real vec __attribute__((vector_size(VEC_BYTES)));
/* What comparing two vectors gives: all ones or all zeros in each element. */
typedef real_bits vec_mask __attribute__((vector_size(VEC_BYTES)));

INLINE int64_t smaller(int64_t x, int64_t y) {
    return x < y ? x : y;
}

INLINE int64_t larger(int64_t x, int64_t y) {
    return x > y ? x : y;
}

INLINE int64_t divide_up(int64_t x, int64_t y) {
    return (x + y - 1) / y;
}

INLINE vec vec_load(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store(real *to, vec v) {
    memcpy(to, &v, sizeof v);
}

INLINE vec vec_splat(real x) {
    return x - (vec){0};
}

/* a b + c, rounded once where the instruction set can. */
INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(__AVX2__)
    return INTRINSIC(fmadd)(a, b, c);
#elif defined(__aarch64__)
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE vec vec_select(vec_mask mask, vec if_set, vec if_clear) {
    return (vec)((mask & (vec_mask)if_set) | (~mask & (vec_mask)if_clear));
}

/* The first `count` elements, 0 <= count <= VEC_SIZE. Memory past them is not touched, and the
 * rest of a loaded vector is zero. */
#if defined(__AVX512F__)
INLINE vec vec_load_first(const real *from, int count) {
    return INTRINSIC(maskz_loadu)((1U << count) - 1, from);
}

INLINE void vec_store_first(real *to, vec v, int count) {
    INTRINSIC(mask_storeu)(to, (1U << count) - 1, v);
}
#elif defined(__AVX2__)
INLINE __m256i vec_mask_first(int count) {
    const __m256i positions = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * (LF_REAL_BITS / 32)), positions);
}

INLINE vec vec_load_first(const real *from, int count) {
    return INTRINSIC(maskload)(from, vec_mask_first(count));
}

INLINE void vec_store_first(real *to, vec v, int count) {
    INTRINSIC(maskstore)(to, vec_mask_first(count), v);
}
#else
INLINE vec vec_load_first(const real *from, int count) {
    vec v = {0};
    for (int i = 0; i < VEC_SIZE; i++)
        if (i < count)
            v[i] = from[i];
    return v;
}

INLINE void vec_store_first(real *to, vec v, int count) {
    for (int i = 0; i < VEC_SIZE; i++)
        if (i < count)
            to[i] = v[i];
}
#endif

#endif
