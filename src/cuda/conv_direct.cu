/* A first layer's convolution, whose patch is too small for tiles: 3 x 3 taps of one or three
 * channels. A thread keeps a pack of output channels, and walks along the pixels. */
#include "cuda/patches.cuh"

namespace {

constexpr int SIDE = 3, TAPS = SIDE * SIDE;

struct first_layer {
    patches image;
    laned<const float> x, addend;
    uint32_t K, addend_has_rows;

    /* Calls f(tap, pixel) for one channel of the patch. */
    template <class F>
    __device__ void for_taps(const operand<float> &channel, spot corner, F f) const {
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++)
            f(tap, channel.at<1>(corner, image.of_tap(tap / SIDE, tap % SIDE, 0))[0]);
    }
};

/* The thread has its part of the filter in registers. It sums in the order of the tiles. */
template <int C> struct convolving : first_layer {
    laned<const float> w;
    laned<float> y;

    __device__ auto along(int64_t lane) const {
        int64_t k = split_off(lane, K / PACK) * PACK;
        several<pack<float>, TAPS * C> weights;
#pragma unroll
        for (int i = 0; i < TAPS * C; i++)
            weights.at[i] = load(&w(lane, i * (int64_t)K + k));
        return [this, weights, xs = &x(lane, 0), addends = addend.or_null(lane, k),
                ys = &y(lane, k)](int64_t pixel) {
            float patch[TAPS * C];
            spot corner = image.of_row((uint32_t)pixel, image.rows);
            for (int c = 0; c < C; c++)
                for_taps(image.of(xs + c), corner,
                         [&](int tap, float at) { patch[tap * C + c] = at; });
            pack<float> sum = {};
#pragma unroll
            for (int i = 0; i < TAPS * C; i++)
                for (int v = 0; v < PACK; v++)
                    sum[v] += patch[i] * weights.at[i][v];
            uint32_t offset = (uint32_t)pixel * K;
            pack<float> result = load_or_zero(addends, addend_has_rows ? offset : 0);
            for (int v = 0; v < PACK; v++)
                result[v] += sum[v];
            store(ys + offset, result);
        };
    }
};

/* The weight's gradient. A column is a pack of output channels, for one input channel. */
struct correlating : first_layer {
    using Total = several<pack<float>, TAPS>;
    laned<const float> gy;
    laned<float> w;

    __device__ static Total nothing() {
        return {};
    }
    __device__ static Total merge(Total a, Total b) {
        for (int tap = 0; tap < TAPS; tap++)
            for (int v = 0; v < PACK; v++)
                a.at[tap][v] += b.at[tap][v];
        return a;
    }
    __device__ auto along(int64_t lane) const {
        int64_t k = split_off(lane, K / PACK) * PACK, c = split_off(lane, image.channels);
        return [this, channel = image.of(&x(lane, c)), gys = &gy(lane, k)](Total &total,
                                                                           int64_t pixel) {
            pack<float> g = load(gys + (uint32_t)((uint32_t)pixel * K));
            for_taps(channel, image.of_row((uint32_t)pixel, image.rows), [&](int tap, float at) {
                for (int v = 0; v < PACK; v++)
                    total.at[tap][v] += at * g[v];
            });
        };
    }
    __device__ void finish(int64_t lane, Total total) const {
        int64_t k = split_off(lane, K / PACK) * PACK, c = split_off(lane, image.channels);
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            int64_t row = (tap * (int64_t)image.channels + c) * K;
            for (int v = 0; v < PACK; v++)
                w(lane, row + k + v) =
                    addend.or_zero(lane, (addend_has_rows ? row : 0) + k + v) + total.at[tap][v];
        }
    }
};

/* A gradient that is not aligned is copied, since the tiles would sum it in another order. */
void correlate(lf_gpu *gpu, const lf_conv *conv, const first_layer &layer) {
    const int channels_last[] = {0, 2, 3, 1};
    lf_array gy = conv->y;
    if (!start_at_packs({&gy})) {
        gy = lf_gpu_scratch(gpu, &conv->y, channels_last, conv->lanes);
        lf_gpu_copy(gpu, &conv->y, &gy, conv->lanes);
    }
    reduce(gpu, correlating{layer, &gy, &conv->w},
           conv->lanes * conv->x.shape[1] * (layer.K / PACK), layer.image.rows,
           spread_of_packs(layer.K, 32));
}

} // namespace

bool lf_conv_is_first_layer(const lf_conv *conv) {
    const int64_t *filter = conv->w.shape;
    return conv->pass != LF_KERNEL_CONV_INPUT && conv->w.dtype == LOFT_F32 &&
           conv->window.groups == 1 && filter[0] % PACK == 0 &&
           (filter[1] == 1 || filter[1] == 3) && filter[2] == SIDE && filter[3] == SIDE;
}

bool lf_conv_directly(lf_gpu *gpu, const lf_conv *conv, rows_to_add addend) {
    bool is_forward = conv->pass == LF_KERNEL_CONV;
    if (!lf_conv_is_first_layer(conv) ||
        (is_forward && !start_at_packs({&conv->w, &conv->y, addend.array})))
        return false;
    const first_layer layer = {patches_of_x(conv), &conv->x, addend.array,
                               (uint32_t)conv->w.shape[0], addend.has_rows};
    int64_t columns = (int64_t)conv->lanes * (layer.K / PACK);
    int width = spread_of_packs(layer.K).width;
    if (!is_forward)
        correlate(gpu, conv, layer);
    else if (conv->x.shape[1] == 1)
        walk(gpu, convolving<1>{layer, &conv->w, &conv->y}, columns, layer.image.rows, width);
    else
        walk(gpu, convolving<3>{layer, &conv->w, &conv->y}, columns, layer.image.rows, width);
    return true;
}
