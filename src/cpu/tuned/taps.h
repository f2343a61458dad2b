/* lf_taps_of, for a vector of coordinates at a time. Places are doubles in both variants. */
#ifndef LF_TUNED_TAPS_H
#define LF_TUNED_TAPS_H

#include "cpu/tuned/streams.h"

#include <math.h>

enum {
    MOST_SAMPLES = 128,
    WIDE_SIZE = VEC_BYTES / sizeof(double)
};

typedef double wide __attribute__((vector_size(VEC_BYTES)));
typedef int64_t wide_mask __attribute__((vector_size(VEC_BYTES)));
typedef real narrowed __attribute__((vector_size(WIDE_SIZE * sizeof(real))));

/* Of some samples, along one axis: each tap's offset into the image, which is negative for none,
 * and its weight. */
typedef struct taps {
    int64_t offset[2][MOST_SAMPLES];
    real weight[2][MOST_SAMPLES];
} taps;

/* One axis of an image. */
typedef struct ruler {
    lf_sample_attrs attrs;
    int axis;
    int64_t pixels, stride;
} ruler;

INLINE wide wide_splat(double x) {
    return x - (wide){0};
}

INLINE wide wide_select(wide_mask mask, wide if_set, wide if_clear) {
    return (wide)((mask & (wide_mask)if_set) | (~mask & (wide_mask)if_clear));
}

/* Halves go to the even number. For an x under 2^51. */
INLINE wide wide_round(wide x) {
    return (x + 0x1.8p52) - 0x1.8p52;
}

INLINE wide wide_floor(wide x) {
    wide nearest = wide_round(x);
    return wide_select(nearest > x, nearest - 1, nearest);
}

/* As lf_place_of. */
INLINE wide places_of(const ruler *r, wide coordinates, wide *slope) {
    double scale = r->attrs.scale[r->axis], last = (double)(r->pixels - 1);
    *slope = wide_splat(scale);
    if (r->attrs.outside == LF_REFLECTION) {
        wide_mask is_far = (coordinates > 1) | (coordinates < -1);
        wide phase = coordinates + 1 - 4 * wide_floor((coordinates + 1) / 4);
        coordinates =
            wide_select(is_far, wide_select(phase <= 2, phase - 1, 3 - phase), coordinates);
        *slope = wide_select(is_far & (phase > 2), -*slope, *slope);
    }
    wide at = (coordinates + r->attrs.shift) * scale + r->attrs.offset;
    if (r->attrs.outside == LF_ZEROS)
        return at;
    *slope = wide_select((at <= 0) | (at >= last), (wide){0}, *slope);
    return wide_select(at <= 0, (wide){0}, wide_select(at >= last, wide_splat(last), at));
}

INLINE void store_tap(taps *found, int tap, int64_t first, const ruler *r, wide pixel,
                      wide weight) {
    wide_mask is_inside = (pixel >= 0) & (pixel < (double)r->pixels);
    wide exact = wide_select(is_inside, pixel * (double)r->stride, wide_splat(-1));
    wide_mask offset = __builtin_convertvector(exact, wide_mask);
    narrowed rounded = __builtin_convertvector(weight, narrowed);
    memcpy(&found->offset[tap][first], &offset, sizeof offset);
    memcpy(&found->weight[tap][first], &rounded, sizeof rounded);
}

/* Of `count` coordinates that lie `step` apart. */
static inline void find_taps(taps *restrict found, ruler r, const real *coordinates, int64_t step,
                             int64_t count) {
    for (int64_t first = 0; first < count; first += WIDE_SIZE) {
        narrowed next;
        UNROLLED for (int i = 0; i < WIDE_SIZE; i++) next[i] =
            coordinates[smaller(first + i, count - 1) * step];
        wide slope, at = places_of(&r, __builtin_convertvector(next, wide), &slope);
        wide pixel = r.attrs.nearest ? wide_round(at) : wide_floor(at), share = at - pixel;
        wide weight = r.attrs.nearest ? wide_splat(1) : r.attrs.slope[r.axis] ? -slope : 1 - share;
        wide_mask is_nan = at != at; /* NOLINT(misc-redundant-expression) */
        store_tap(found, 0, first, &r, wide_select(is_nan, (wide){0}, pixel),
                  wide_select(is_nan, at, weight));
        store_tap(found, 1, first, &r, r.attrs.nearest ? wide_splat(-1) : pixel + 1,
                  r.attrs.slope[r.axis] ? slope : share);
    }
}

#endif
