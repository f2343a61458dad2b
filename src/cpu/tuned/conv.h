/* What the convolution kernels share. core/backend/backend.h explains the letters. */
#ifndef LF_TUNED_CONV_H
#define LF_TUNED_CONV_H

#include "cpu/tuned/tile.h"

/* One launch of any of the three passes: out = addend + the product of `first` and `second`. */
typedef struct convolution {
    lf_window window;
    int64_t N, C, K, H, W, P, Q, R, S;
    int64_t group_c, group_k; /* C/G and K/G */
    const real *first, *second;
    const real *addend; /* null, or rows of channels `addend_stride` apart: dense, or 0 */
    int64_t addend_stride;
    real *out;
} convolution;

/* Declines an empty sum. After success, the output may already hold the addend. */
loft_status TUNED(describe_conv)(convolution *conv, const lf_launch *launch);

INLINE bool is_depthwise(const convolution *conv) {
    return conv->group_c == 1 && conv->group_k == 1 && conv->C > 1;
}

INLINE int64_t filter_size(const convolution *conv) {
    return conv->R * conv->S * conv->group_c * conv->K;
}

/* Writes the filter `second` with each tap's C/G x K weights as K x C/G. */
void TUNED(transpose_taps)(real *to, const convolution *conv);

typedef struct range {
    int64_t first, end;
} range;

/* The `part`th of `parts` nearly equal ranges that make up [0, count). */
INLINE range part_of(int64_t count, int64_t part, int64_t parts) {
    return (range){count * part / parts, count * (part + 1) / parts};
}

/* Pixels along one axis that use the same taps, so that no zero of padding or striding is ever
 * multiplied. Pixel i is at first + i step, and its tap t is first_tap + t tap_step, which reads
 * the other image at source + i source_step + t source_tap_step. */
typedef struct span {
    int64_t first, count, source;
    int64_t first_tap, taps;
} span;

typedef struct axis_spans {
    span *spans;
    int64_t count;
    int64_t step, source_step, tap_step, source_tap_step;
} axis_spans;

/* The pixels of y, or of x if `of_input`, cut into pieces that fit in the cache: some whole images
 * each, or else one of an image's `bands` of rows. */
typedef struct pixel_plan {
    axis_spans down, across;
    int64_t images, height, width;
    int64_t pieces, bands;
    bool is_shared_within; /* there is one piece, with work enough for several threads */
} pixel_plan;

/* Fails only for lack of memory. */
loft_status TUNED(plan_pixels)(pixel_plan *plan, const convolution *conv, bool of_input);
void TUNED(drop_plan)(const pixel_plan *plan);

INLINE range images_of(const pixel_plan *plan, int64_t piece) {
    return part_of(plan->images, piece / plan->bands, plan->pieces / plan->bands);
}

INLINE range band_of(const pixel_plan *plan, int64_t piece) {
    return part_of(plan->height, piece % plan->bands, plan->bands);
}

/* The pixels of one piece that share their taps. */
typedef struct region {
    range images;
    span down, across;
} region;

typedef void region_fn(const void *context, const region *pixels);
void TUNED(for_each_region)(const pixel_plan *plan, int64_t piece, region_fn *visit,
                            const void *context);

/* Writes to `out` the sum of `addend`, which can be null or `out`, and the weight gradient of
 * some pieces. */
typedef loft_status partial_sum_fn(const void *context, range pieces, const real *addend,
                                   real *out);

/* Splits a weight gradient into at most `most` sums, which threads share, and adds them in order.
 */
loft_status TUNED(sum_in_parts)(const convolution *conv, int64_t pieces, int64_t most,
                                partial_sum_fn *sum, const void *context);

#endif
