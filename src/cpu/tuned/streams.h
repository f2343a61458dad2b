/* Kernels whose cost is their memory traffic. */
#ifndef LF_TUNED_STREAMS_H
#define LF_TUNED_STREAMS_H

#include "core/backend/loops.h"
#include "cpu/tuned/kernels.h"

enum {
    STREAM_CHUNK = 1 << 14 /* elements that are worth handing to another thread */
};

/* Rows that a function can read as vectors. An input that repeats an element has no step. */
typedef struct patch {
    real *at[MOST_OPERANDS];
    int64_t row_step[MOST_OPERANDS];
    bool repeats[MOST_OPERANDS];
    int64_t rows, columns;
} patch;

/* One function of LF_KERNEL_MAP, from at[1] and on to at[0]. Masks are `real` here. */
void TUNED(map_patch)(const lf_map_attrs *map, const patch *p);

/* Adds each array's offset at a position in some loops. */
INLINE void advance_by(int64_t *offsets, const loop *loops, int64_t position) {
    for (; position > 0; position /= loops->count, loops++)
        for (int i = 0; i < MOST_OPERANDS; i++)
            offsets[i] += position % loops->count * loops->stride[i];
}

/* A walk over the lines of some arrays, which are the runs of their innermost loop. */
typedef struct line_walk {
    loop loops[LOFT_MAX_RANK + 2];
    int64_t left, at[MOST_OPERANDS], position[LOFT_MAX_RANK + 2];
} line_walk;

/* The arrays are those of lf_plan_loops. */
static inline line_walk walk_lanes(const lf_array *const *arrays, int lanes) {
    line_walk w = {0};
    lf_plan_loops(w.loops, arrays, lanes);
    w.left = lf_array_count(arrays[0]) * lanes / larger(1, w.loops->count);
    return w;
}

INLINE line_walk walk_lines(const lf_array *const *arrays) {
    return walk_lanes(arrays, 1);
}

INLINE void next_line(line_walk *w) {
    w->left--;
    for (int depth = 1; w->left > 0; depth++) {
        const loop *l = &w->loops[depth];
        int64_t steps = w->position[depth] + 1 < l->count ? 1 : 1 - l->count;
        w->position[depth] += steps;
        for (int i = 0; i < MOST_OPERANDS; i++)
            w->at[i] += steps * l->stride[i];
        if (steps == 1)
            return;
    }
}

/* Asks the cache for what lies some elements on, which can be past the end of the array. */
INLINE void fetch_ahead(const real *at, int64_t elements) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)elements * sizeof(real)));
}

/* The first `count` elements of a vector; a constant VEC_SIZE costs no mask. */
INLINE vec load_some(const real *from, int count) {
    return count == VEC_SIZE ? vec_load(from) : vec_load_first(from, count);
}

INLINE void store_some(real *to, vec v, int count) {
    if (count == VEC_SIZE)
        vec_store(to, v);
    else
        vec_store_first(to, v, count);
}

/* Between bytes and a vector of whole numbers. */
INLINE vec_mask load_bytes(const uint8_t *from, int count) {
#if defined(__AVX512F__)
    __m128i bytes = _mm_maskz_loadu_epi8((1U << count) - 1, from);
    return (vec_mask)BY_TYPE(_mm512_cvtepu8_epi32, _mm512_cvtepu8_epi64)(bytes);
#else
#if defined(__AVX2__) && LF_REAL_BITS == 32
    if (count == VEC_SIZE)
        return (vec_mask)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
#endif
    vec_mask v = {0};
    for (int i = 0; i < count; i++)
        v[i] = from[i];
    return v;
#endif
}

INLINE void store_bytes(uint8_t *to, vec_mask v, int count) {
#if defined(__AVX512F__)
    _mm_mask_storeu_epi8(to, (1U << count) - 1,
                         BY_TYPE(_mm512_cvtepi32_epi8, _mm512_cvtepi64_epi8)((__m512i)v));
#else
#if defined(__AVX2__) && LF_REAL_BITS == 32
    if (count == VEC_SIZE) {
        __m128i words = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                         _mm256_extracti128_si256((__m256i)v, 1));
        _mm_storeu_si64(to, _mm_packus_epi16(words, words));
        return;
    }
#endif
    for (int i = 0; i < count; i++)
        to[i] = (uint8_t)v[i];
#endif
}

INLINE vec_mask whole_splat(int64_t x) {
    return (real_bits)x + (vec_mask){0};
}

INLINE vec vec_only(vec_mask mask, vec v) {
    return (vec)(mask & (vec_mask)v);
}

INLINE vec_mask vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* x y, but 0 where the product alone is NaN. */
INLINE vec vec_weigh(vec x, vec y) {
    vec product = x * y;
    return vec_only(~vec_is_nan(product) | vec_is_nan(x) | vec_is_nan(y), product);
}

/* Takes x, and its position, where it is a new first maximum. A NaN beats every number. */
INLINE void keep_best(vec *best, vec_mask *winner, vec x, int64_t position) {
    vec_mask holds = (x <= *best) | vec_is_nan(*best);
    *best = vec_select(holds, *best, x);
    *winner = (holds & *winner) | (~holds & whole_splat(position));
}

/* Adds a vector to VEC_SIZE doubles. */
INLINE void add_wide(double *totals, vec v) {
    for (int i = 0; i < VEC_SIZE; i++)
        totals[i] += v[i];
}

#endif
