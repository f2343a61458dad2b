/* The draws of core/backend/philox.h, a vector at a time. They are defined in double, so the
 * float64 variant makes those of both types. */
#include "core/base/threads.h"
#include "cpu/tuned/log.h"
#include "cpu/tuned/sine.h"

#if LF_REAL_BITS == 64

enum {
    GROUP = 4, /* vectors whose rounds overlap */
    BLOCK = 32 * GROUP * VEC_SIZE,
    CHUNK = 4096
};

#define LOW_WORD UINT64_C(0xFFFFFFFF)

/* The product of the low 32 bits of x with a factor. */
INLINE vec_bits wide_product(vec_bits x, uint32_t factor) {
#if defined(__AVX512DQ__)
    return (vec_bits)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif defined(X86) && VEC_BYTES == 32
    return (vec_bits)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#elif defined(X86)
    return (vec_bits)_mm_mul_epu32((__m128i)x, _mm_set1_epi64x(factor));
#else
    return (x & LOW_WORD) * factor;
#endif
}

/* The four words of lf_philox, each in the low half of an element. The high halves mean nothing. */
typedef struct counter {
    vec_bits c0, c1, c2, c3;
} counter;

INLINE counter next_round(counter c, uint64_t k0, uint64_t k1) {
    vec_bits first = wide_product(c.c0, 0xD2511F53), second = wide_product(c.c2, 0xCD9E8D57);
    return (counter){(second >> 32) ^ c.c1 ^ k0, second, (first >> 32) ^ c.c3 ^ k1, first};
}

/* lf_uniform_f64 of the bits in two words. */
INLINE vec uniform_of(vec_bits low, vec_bits high) {
    return vec_fma(from_small_whole((vec_mask)((low & LOW_WORD) >> 11)), vec_splat(0x1p-53),
                   from_small_whole((vec_mask)(high & LOW_WORD)) * 0x1p-32);
}

/* Writes the two uniform draws of `count` elements from `first` on, rounded up to whole groups. */
static void draw_block(double *us, double *vs, const lf_random_attrs *attrs, int64_t first,
                       int64_t count) {
    vec_bits index = {0}, stream = index + attrs->stream;
    for (int i = 0; i < VEC_SIZE; i++)
        index[i] = (uint64_t)(first + i);
    for (int64_t at = 0; at < count;) {
        counter group[GROUP];
        UNROLLED for (int g = 0; g < GROUP; g++, index += VEC_SIZE) group[g] =
            (counter){index, index >> 32, stream, stream >> 32};
        uint64_t k0 = attrs->key, k1 = attrs->key >> 32;
        for (int round = 0; round < 10; round++) {
            UNROLLED for (int g = 0; g < GROUP; g++) group[g] = next_round(group[g], k0, k1);
            k0 += 0x9E3779B9U;
            k1 += 0xBB67AE85U;
        }
        UNROLLED for (int g = 0; g < GROUP; g++, at += VEC_SIZE) {
            vec_store(us + at, uniform_of(group[g].c0, group[g].c1));
            if (attrs->law == LF_NORMAL)
                vec_store(vs + at, uniform_of(group[g].c2, group[g].c3));
        }
    }
}

/* lf_normal. Its two factors have a loop each, which the processor overlaps better. */
static void make_normal(double *us, const double *vs, int64_t count) {
    for (int64_t at = 0; at < count; at += VEC_SIZE)
        vec_store(us + at, -2 * log_of_regular(1 - vec_load(us + at), (vec){0}));
    for (int64_t at = 0; at < count; at += VEC_SIZE)
        vec_store(us + at,
                  vec_sqrt(vec_load(us + at)) * sine_of_moderate(2 * M_PI * vec_load(vs + at), 1));
}

/* A float64 draw shows its last bit, which the C library's functions keep as it has always been. */
static void make_exactly_normal(double *us, const double *vs, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        us[i] = sqrt(-2 * log(1 - us[i])) * cos(2 * M_PI * vs[i]);
}

static void draw_chunk(void *context, int64_t chunk) {
    const lf_launch *launch = context;
    const lf_array *out = launch->out[0];
    bool is_normal = launch->attrs->random.law == LF_NORMAL;
    int64_t end = smaller(lf_array_count(out), (chunk + 1) * CHUNK);
    for (int64_t first = chunk * CHUNK; first < end; first += BLOCK) {
        double us[BLOCK], vs[BLOCK];
        int64_t count = smaller(BLOCK, end - first);
        draw_block(us, vs, &launch->attrs->random, first, count);
        if (is_normal)
            (out->dtype == LOFT_F64 ? make_exactly_normal : make_normal)(us, vs, count);
        if (out->dtype == LOFT_F64) {
            memcpy((double *)out->data + first, us, (size_t)count * sizeof *us);
            continue;
        }
        float *singles = (float *)out->data + first;
        for (int64_t i = 0; is_normal && i < count; i++)
            singles[i] = (float)us[i];
        for (int64_t i = 0; !is_normal && i < count; i++)
            singles[i] = (float)(int32_t)(us[i] * 0x1p24) * 0x1p-24F;
    }
}

loft_status TUNED(random)(const lf_launch *launch) {
    lf_parallel_for(divide_up(lf_array_count(launch->out[0]), CHUNK), draw_chunk, (void *)launch);
    return LOFT_OK;
}

#endif
