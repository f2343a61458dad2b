/* Where the patches of a stem lie in its `centred` image. core/backend/backend.h has the letters.
 */
#ifndef LF_CPU_PATCHES_H
#define LF_CPU_PATCHES_H

#include "cpu/cpu.h"

typedef struct lf_patches {
    int64_t N, D, P, Q;          /* P x Q is the convolution's result, before any pool */
    int64_t image, down, across; /* from a patch to the next */
    int64_t taps[LF_MOST_TAPS];  /* from its first element to each */
} lf_patches;

static inline lf_patches lf_patches_of(const lf_array *centred, const lf_window *window) {
    int64_t C = centred->shape[1], H = centred->shape[2], W = centred->shape[3];
    lf_patches patches = {
        .N = centred->shape[0],
        .P = (H - 1 - (int64_t)(window->size[0] - 1) * window->dilation[0]) / window->stride[0] + 1,
        .Q = (W - 1 - (int64_t)(window->size[1] - 1) * window->dilation[1]) / window->stride[1] + 1,
        .image = C * H * W,
        .down = window->stride[0] * W,
        .across = window->stride[1]};
    for (int64_t r = 0; r < window->size[0]; r++)
        for (int64_t s = 0; s < window->size[1]; s++)
            for (int64_t c = 0; c < C; c++)
                patches.taps[patches.D++] =
                    (c * H + r * window->dilation[0]) * W + s * window->dilation[1];
    return patches;
}

static inline int64_t lf_patch_at(const lf_patches *patches, int64_t n, int64_t row,
                                  int64_t column) {
    return n * patches->image + row * patches->down + column * patches->across;
}

/* What LF_KERNEL_PATCH_MOMENTS takes from a channel of x. A sample of the pixels is enough: this
 * only keeps a large mean from costing digits. */
float lf_pivot_of(const lf_array *x, int64_t channel);

/* Writes image n of `centred`. */
void lf_centre_image(const lf_launch *moments, const float *pivots, int64_t n);

/* Writes the means and the covariance from sums over all patches. Row i of `sums` has the products
 * of element i with those up to it, and then with the 1. */
typedef double lf_patch_sums[LF_MOST_TAPS + 1][LF_MOST_TAPS + 2];
enum {
    LF_WITH_ONE = LF_MOST_TAPS + 1
};
void lf_finish_moments(const lf_launch *moments, const float *pivots, lf_patch_sums sums);

#endif
