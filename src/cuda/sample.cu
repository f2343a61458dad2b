/* Reading an image between its pixels, and the transpose of that. */
#include "core/backend/pixels.h"
#include "cuda/launch.cuh"

namespace {

template <class T> struct sampling {
    lf_sample_attrs attrs;
    laned<T> image, samples, rows, columns;
    int64_t N, C, H, W, P, Q;
    int64_t steps[2][3]; /* the strides of the rows and of the columns */
    bool spreads;

    __device__ void blend(int64_t lane, int64_t n, int64_t c, int64_t p, int64_t q) const {
        T row = rows(lane, n * steps[0][0] + p * steps[0][1] + q * steps[0][2]);
        T column = columns(lane, n * steps[1][0] + p * steps[1][1] + q * steps[1][2]);
        lf_taps down = lf_taps_of(&attrs, 0, row, H), across = lf_taps_of(&attrs, 1, column, W);
        T &own = samples(lane, ((n * P + p) * Q + q) * C + c), sum = 0;
        for (int corner = 0; corner < 4; corner++) {
            int64_t h = down.pixel[corner / 2], w = across.pixel[corner % 2];
            if (h < 0 || w < 0)
                continue;
            T weight = (T)(down.weight[corner / 2] * across.weight[corner % 2]);
            T &pixel = image(lane, ((n * H + h) * W + w) * C + c);
            if (spreads)
                pixel += weight * own;
            else
                sum += weight * pixel;
        }
        if (!spreads)
            own = sum;
    }

    /* To spread, one thread takes all samples of a channel, in order, and so needs no atomics. */
    __device__ void operator()(int64_t lane) const {
        int64_t c = split_off(lane, C), first = spreads ? 0 : split_off(lane, P * Q);
        int64_t n = split_off(lane, N), end = spreads ? P * Q : first + 1;
        for (int64_t place = first; place < end; place++) {
            int64_t p = place, q = split_off(p, Q);
            blend(lane, n, c, p, q);
        }
    }
};

} // namespace

void lf_gpu_sample(lf_gpu *gpu, const lf_launch *launch) {
    bool spreads = launch->kernel == LF_KERNEL_UNSAMPLE;
    const lf_array *image = spreads ? launch->out[0] : launch->in[0];
    const lf_array *samples = spreads ? launch->in[0] : launch->out[0];
    const int64_t *x = image->shape, *y = samples->shape;
    const int64_t *down = launch->in[1]->stride, *across = launch->in[2]->stride;
    if (spreads)
        lf_gpu_copy(gpu, nullptr, image, launch->lanes);
    with_float(image->dtype, [&](auto zero) {
        for_each(gpu, launch->lanes * (spreads ? x[0] * x[1] : lf_array_count(samples)),
                 sampling<decltype(zero)>{
                     launch->attrs->sample,
                     image,
                     samples,
                     launch->in[1],
                     launch->in[2],
                     x[0],
                     x[1],
                     x[2],
                     x[3],
                     y[2],
                     y[3],
                     {{down[0], down[1], down[2]}, {across[0], across[1], across[2]}},
                     spreads});
    });
}
