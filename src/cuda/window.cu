/* Kernels under a sliding window: pools, and im2col. Those that go back from windows to pixels
 * gather, so they need no atomics. */
#include "core/backend/pixels.h"
#include "cuda/launch.cuh"

namespace {

struct geometry {
    lf_window window;
    int64_t N, C, H, W, P, Q;

    geometry(const lf_window &w, const lf_array *large, const lf_array *small)
        : window(w), N(large->shape[0]), C(large->shape[1]), H(large->shape[2]), W(large->shape[3]),
          P(small->shape[2]), Q(small->shape[3]) {
    }

    /* The number of the pixel that a window's tap reads, or -1 in the padding. */
    __device__ int64_t pixel_of(int64_t n, int64_t p, int64_t q, int r, int s) const {
        int64_t h = p * window.stride[0] - window.pad[0] + (int64_t)r * window.dilation[0];
        int64_t w = q * window.stride[1] - window.pad[1] + (int64_t)s * window.dilation[1];
        return h >= 0 && h < H && w >= 0 && w < W ? (n * H + h) * W + w : -1;
    }

    /* The number of the window whose tap reads a pixel, or -1 if there is none. */
    __device__ int64_t window_of(int64_t n, int64_t h, int64_t w, int r, int s) const {
        int64_t p = h + window.pad[0] - (int64_t)r * window.dilation[0],
                q = w + window.pad[1] - (int64_t)s * window.dilation[1];
        if (p < 0 || q < 0 || split_off(p, window.stride[0]) || split_off(q, window.stride[1]))
            return -1;
        return p < P && q < Q ? (n * P + p) * Q + q : -1;
    }

    __device__ lf_reach reach_of(int axis, int64_t output) const {
        return lf_reach_of(&window, axis, output, axis ? W : H, axis ? Q : P);
    }

    /* The first of a pool's windows that end after a pixel, along one axis. */
    __device__ int64_t first_past(int axis, int64_t pixel) const {
        if (window.adapts)
            return axis ? pixel * Q / W : pixel * P / H;
        int64_t beyond = pixel + window.pad[axis] - window.size[axis];
        return beyond < 0 ? 0 : beyond / window.stride[axis] + 1;
    }
};

template <class T, class Winner> struct pooling : geometry {
    laned<T> large, small;
    laned<Winner> winners; /* absent in an average */
    bool is_max;

    __device__ void operator()(int64_t lane) const {
        int64_t c = split_off(lane, C), q = split_off(lane, Q), p = split_off(lane, P),
                n = split_off(lane, N);
        int64_t out = ((n * P + p) * Q + q) * C + c,
                winner = is_max || !winners.data ? -1 : (int64_t)winners(lane, out);
        T result = 0;
        lf_reach down = reach_of(0, p), across = reach_of(1, q);
        for (int64_t r = down.first; r < down.end; r++) {
            for (int64_t s = across.first; s < across.end; s++) {
                int64_t pixel = (n * H + down.origin + r) * W + across.origin + s;
                int64_t place = r * window.size[1] + s;
                T x = large(lane, pixel * C + c);
                winner = is_max && (winner < 0 || beats(x, result)) ? place : winner;
                result = !winners.data ? result + x : winner == place ? x : result;
            }
        }
        small(lane, out) = winners.data ? result : result / (T)(down.counted * across.counted);
        if (is_max)
            winners(lane, out) = (Winner)winner;
    }
};

template <class T, class Winner> struct spreading : geometry {
    laned<T> large, small;
    laned<Winner> winners;

    __device__ void operator()(int64_t lane) const {
        int64_t c = split_off(lane, C), w = split_off(lane, W), h = split_off(lane, H),
                n = split_off(lane, N);
        T total = 0;
        for (int64_t p = first_past(0, h); p < P && reach_of(0, p).origin <= h; p++) {
            for (int64_t q = first_past(1, w); q < Q && reach_of(1, q).origin <= w; q++) {
                lf_reach down = reach_of(0, p), across = reach_of(1, q);
                int64_t from = ((n * P + p) * Q + q) * C + c;
                int64_t place = (h - down.origin) * window.size[1] + w - across.origin;
                if (!winners.data)
                    total += small(lane, from) / (T)(down.counted * across.counted);
                else if (winners(lane, from) == place)
                    total += small(lane, from);
            }
        }
        large(lane, ((n * H + h) * W + w) * C + c) = total;
    }
};

template <class T, class Winner>
void run_pool(lf_gpu *gpu, const lf_launch *launch, const lf_array *winners) {
    const lf_array *in = launch->in[0], *out = launch->out[0];
    int64_t count = launch->lanes * lf_array_count(out);
    if (launch->kernel == LF_KERNEL_UNPOOL || launch->kernel == LF_KERNEL_AVG_UNPOOL)
        for_each(gpu, count,
                 spreading<T, Winner>{{launch->attrs->window, out, in}, out, in, winners});
    else
        for_each(gpu, count,
                 pooling<T, Winner>{{launch->attrs->window, in, out},
                                    in,
                                    out,
                                    winners,
                                    launch->kernel == LF_KERNEL_MAX_POOL});
}

/* `image` starts at the group's first channel, of `width`. */
template <class T> struct to_columns : geometry {
    laned<T> image, columns;
    int64_t width, size; /* of a lane's columns */

    __device__ void operator()(int64_t lane) const {
        int64_t element = split_off(lane, size), n = element, c = split_off(n, width);
        int s = (int)split_off(n, window.size[1]), r = (int)split_off(n, window.size[0]);
        int64_t q = split_off(n, Q), p = split_off(n, P), pixel = pixel_of(n, p, q, r, s);
        columns(lane, element) = pixel < 0 ? 0 : image(lane, pixel * C + c);
    }
};

template <class T> struct from_columns : geometry {
    laned<T> image, columns;
    int64_t width;
    bool adds;

    __device__ void operator()(int64_t lane) const {
        int64_t c = split_off(lane, width), w = split_off(lane, W), h = split_off(lane, H),
                n = split_off(lane, N);
        T &pixel = image(lane, ((n * H + h) * W + w) * C + c), total = adds ? pixel : 0;
        for (int r = 0; r < window.size[0]; r++) {
            for (int s = 0; s < window.size[1]; s++) {
                int64_t from = window_of(n, h, w, r, s);
                total +=
                    from < 0
                        ? 0
                        : columns(lane,
                                  ((from * window.size[0] + r) * window.size[1] + s) * width + c);
            }
        }
        pixel = total;
    }
};

} // namespace

void lf_gpu_pool(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *winners = launch->kernel == LF_KERNEL_MAX_POOL ? launch->out[1] : launch->in[1];
    with_float(launch->out[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        (winners && winners->dtype == LOFT_I64 ? run_pool<T, int64_t>
                                               : run_pool<T, uint8_t>)(gpu, launch, winners);
    });
}

void lf_gpu_columns(lf_gpu *gpu, const lf_conv *conv, const lf_array *columns, int group,
                    bool back) {
    int64_t width = conv->w.shape[1], size = lf_array_count(columns);
    lf_array image = lf_moved_by(conv->x, group * width);
    geometry g = {conv->window, &conv->x, &conv->y};
    with_float(image.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (back)
            for_each(gpu, conv->lanes * g.N * g.H * g.W * width,
                     from_columns<T>{g, &image, columns, width, conv->adds});
        else
            for_each(gpu, (columns->lane_stride ? conv->lanes : 1) * size,
                     to_columns<T>{g, &image, columns, width, size});
    });
}
