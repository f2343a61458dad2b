/* The draws of core/backend/philox.h, a vector at a time. They are defined in double, so the
 * float64 variant makes those of both types. */
#include "core/base/threads.h"
#include "cpu/tuned/log.h"
#include "cpu/tuned/philox.h"
#include "cpu/tuned/sine.h"

#if LF_REAL_BITS == 64

enum {
    BLOCK = 32 * GROUP * VEC_SIZE,
    CHUNK = 4096
};

/* lf_uniform_f64 of the bits in two words. */
INLINE vec uniform_of(vec_words low, vec_words high) {
    return vec_fma(from_small_whole((vec_mask)((low & LOW_WORD) >> 11)), vec_splat(0x1p-53),
                   from_small_whole((vec_mask)(high & LOW_WORD)) * 0x1p-32);
}

/* Writes the two uniform draws of `count` elements from `first` on, rounded up to whole groups. */
static void draw_block(double *us, double *vs, const lf_random_attrs *attrs, int64_t first,
                       int64_t count) {
    for (int64_t at = 0; at < count;) {
        counter group[GROUP];
        draw_group(group, attrs, first + at);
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
