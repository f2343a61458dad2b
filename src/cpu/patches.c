#include "cpu/patches.h"

#include <math.h>

enum {
    SAMPLED_PIXELS = 251
};

float lf_pivot_of(const lf_array *x, int64_t channel) {
    int64_t H = x->shape[2], W = x->shape[3], pixels = x->shape[0] * H * W;
    double sum = 0;
    for (int64_t i = 0; i < SAMPLED_PIXELS; i++) {
        int64_t pixel = i * pixels / SAMPLED_PIXELS;
        sum += ((const float *)x->data)[pixel / (H * W) * x->stride[0] + channel * x->stride[1] +
                                        pixel / W % H * x->stride[2] + pixel % W * x->stride[3]];
    }
    return isfinite(sum) ? (float)(sum / SAMPLED_PIXELS) : 0; /* no patch need have that pixel */
}

static void fill(float *to, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++)
        to[i] = value;
}

void lf_centre_image(const lf_launch *moments, const float *pivots, int64_t n) {
    const lf_array *x = moments->in[0], *centred = moments->out[0];
    const int32_t *pad = moments->attrs->stem.window.pad;
    int64_t C = x->shape[1], width = centred->shape[3], area = centred->shape[2] * width;
    for (int64_t c = 0; c < C; c++) {
        float *plane = (float *)centred->data + (n * C + c) * area, pivot = pivots[c];
        if (pad[0] || pad[1])
            fill(plane, area, -pivot);
        for (int64_t row = 0; row < x->shape[2]; row++) {
            const float *from =
                (const float *)x->data + n * x->stride[0] + c * x->stride[1] + row * x->stride[2];
            float *to = plane + (row + pad[0]) * width + pad[1];
            for (int64_t column = 0, step = x->stride[3]; column < x->shape[3]; column++)
                to[column] = from[column * step] - pivot;
        }
    }
}

void lf_finish_moments(const lf_launch *moments, const float *pivots, lf_patch_sums sums) {
    lf_patches patches = lf_patches_of(moments->out[0], &moments->attrs->stem.window);
    int64_t D = patches.D, C = moments->in[0]->shape[1];
    double count = (double)(patches.N * patches.P * patches.Q);
    double *means = moments->out[1]->data, *covariance = moments->out[2]->data;
    for (int64_t i = 0; i < D; i++) {
        means[i] = sums[i][LF_WITH_ONE] / count;
        means[D + i] = means[i] + pivots[i % C];
        for (int64_t j = 0; j <= i; j++) {
            covariance[i * D + j] = sums[i][j] / count - means[i] * means[j];
            covariance[j * D + i] = covariance[i * D + j];
        }
    }
}
