/* The generator of core/backend/philox.h, a vector at a time. */
#ifndef LF_TUNED_PHILOX_H
#define LF_TUNED_PHILOX_H

#include "cpu/tuned/rounding.h"

enum {
    WORDS = VEC_BYTES / sizeof(uint64_t),
    GROUP = 4 /* vectors whose rounds overlap */
};

typedef uint64_t vec_words __attribute__((vector_size(VEC_BYTES)));

#define LOW_WORD UINT64_C(0xFFFFFFFF)

/* The product of the low 32 bits of x with a factor. */
INLINE vec_words wide_product(vec_words x, uint32_t factor) {
#if defined(__AVX512DQ__)
    return (vec_words)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif defined(X86) && VEC_BYTES == 32
    return (vec_words)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#elif defined(X86)
    return (vec_words)_mm_mul_epu32((__m128i)x, _mm_set1_epi64x(factor));
#else
    return (x & LOW_WORD) * factor;
#endif
}

/* The four words of lf_philox, each in the low half of an element. The high halves mean nothing. */
typedef struct counter {
    vec_words c0, c1, c2, c3;
} counter;

INLINE counter next_round(counter c, uint64_t k0, uint64_t k1) {
    vec_words first = wide_product(c.c0, 0xD2511F53), second = wide_product(c.c2, 0xCD9E8D57);
    return (counter){(second >> 32) ^ c.c1 ^ k0, second, (first >> 32) ^ c.c3 ^ k1, first};
}

/* The bits of GROUP WORDS elements, from `first` on. */
INLINE void draw_group(counter *group, const lf_random_attrs *attrs, int64_t first) {
    static const uint64_t places[] = {0, 1, 2, 3, 4, 5, 6, 7};
    vec_words index, stream = (vec_words){0} + attrs->stream;
    memcpy(&index, places, sizeof index);
    index += (uint64_t)first;
    UNROLLED for (int g = 0; g < GROUP; g++, index += WORDS) group[g] =
        (counter){index, index >> 32, stream, stream >> 32};
    uint64_t k0 = attrs->key, k1 = attrs->key >> 32;
    for (int round = 0; round < 10; round++) {
        UNROLLED for (int g = 0; g < GROUP; g++) group[g] = next_round(group[g], k0, k1);
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
}

#endif
