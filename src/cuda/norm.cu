/* Fused batch norm and its two derivatives, in core/backend/backend.h's letters. A derivative is
 * one reduction over each channel's pixels, and one pass that writes the images. */
#include "cuda/launch.cuh"

namespace {

/* Welford's and Chan's updates, which keep their digits when the mean is large. They run in double,
 * where float32's squares fit, about the first pixel, so that the mean has digits to spare. */
template <class T> struct measuring {
    struct Total {
        double count, mean, squares;
    };
    laned<const T> x;
    laned<T> stats;
    int64_t C;

    __device__ static Total nothing() {
        return {0, 0, 0};
    }
    __device__ static Total merge(Total a, Total b) {
        if (b.count == 0 || a.count == 0)
            return b.count == 0 ? a : b;
        double count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
        return {count, a.mean + gap * share, a.squares + b.squares + gap * gap * a.count * share};
    }
    __device__ Total term(int64_t lane, int64_t pixel) const {
        int64_t c = split_off(lane, C);
        return {1, (double)x(lane, pixel * C + c) - x(lane, c), 0};
    }
    __device__ void finish(int64_t lane, Total total) const {
        int64_t c = split_off(lane, C);
        double pivot = x(lane, c);
        T mean = (T)(pivot + total.mean);
        stats(lane, LF_STAT_MEAN * C + c) = mean;
        stats(lane, LF_STAT_REMAINDER * C + c) = (T)(pivot - mean + total.mean);
        stats(lane, LF_STAT_DEVIATION * C + c) = (T)sqrt(total.squares / total.count);
    }
};

template <class T> struct image_norm {
    laned<const T> x, stats, gamma;
    laned<uint8_t> winners;
    int64_t N, C, H, W, R, S, P, Q;
    T root_eps;

    __device__ T r_of(int64_t lane, int64_t c) const {
        return 1 / hypot(stats(lane, LF_STAT_DEVIATION * C + c), root_eps);
    }
    __device__ T centred(int64_t lane, int64_t pixel, int64_t c) const {
        return x(lane, pixel * C + c) - stats(lane, LF_STAT_MEAN * C + c) -
               stats(lane, LF_STAT_REMAINDER * C + c);
    }
};

/* `inputs` are x, stats and gamma. */
template <class T>
image_norm<T> norm_of(const lf_attrs *attrs, const lf_array *const *inputs,
                      const lf_array *winners) {
    const int64_t *shape = inputs[0]->shape;
    int64_t R = attrs->norm.pool.size[0], S = attrs->norm.pool.size[1];
    return {inputs[0],
            inputs[1],
            inputs[2],
            winners,
            shape[0],
            shape[1],
            shape[2],
            shape[3],
            R,
            S,
            shape[2] / R,
            shape[3] / S,
            (T)sqrt(attrs->norm.eps)};
}

template <class T> struct normalising {
    image_norm<T> in;
    laned<const T> beta, residual;
    laned<T> y;
    bool relu;

    __device__ void operator()(int64_t lane) const {
        int64_t c = split_off(lane, in.C), q = split_off(lane, in.Q), p = split_off(lane, in.P),
                n = split_off(lane, in.N);
        T scale = in.gamma(lane, c) * in.r_of(lane, c), best = 0;
        int winner = 0;
        for (int r = 0, place = 0; r < in.R; r++) {
            for (int s = 0; s < in.S; s++, place++) {
                int64_t pixel = (n * in.H + p * in.R + r) * in.W + q * in.S + s;
                T value = in.centred(lane, pixel, c) * scale + beta(lane, c) +
                          residual.or_zero(lane, pixel * in.C + c);
                if (place == 0 || beats(value, best)) {
                    best = value;
                    winner = place;
                }
            }
        }
        int64_t out = ((n * in.P + p) * in.Q + q) * in.C + c;
        bool is_cut = relu && best <= 0;
        y(lane, out) = is_cut ? 0 : best;
        if (in.winners.data)
            in.winners(lane, out) = (uint8_t)(is_cut ? (int)LF_NO_WINNER : winner);
    }
};

/* For one channel: image = of_g g + of_u u + of_h h + plus; for_gy = pick(gamma r u + pick_h h +
 * pick_plus). */
template <class T> struct coefficients { T r, of_g, of_u, of_h, plus, gamma_r, pick_h, pick_plus; };

template <class T> struct derivative {
    image_norm<T> in;
    laned<const T> gy, u;
    coefficients<T> *channels; /* [lanes][C] */

    /* The offset of a pixel's window in the pooled image, or -1; and the pixel's place in it. */
    __device__ int64_t window_of(int64_t pixel, int64_t c, int &place) const {
        place = 0;
        if (in.R * in.S == 1)
            return pixel * in.C + c;
        int64_t q = split_off(pixel, in.W), p = split_off(pixel, in.H), s = split_off(q, in.S),
                r = split_off(p, in.R);
        place = (int)(r * in.S + s);
        return p < in.P && q < in.Q ? ((pixel * in.P + p) * in.Q + q) * in.C + c : -1;
    }
    __device__ bool wins(int64_t lane, int64_t window, int place) const {
        return window >= 0 && in.winners.or_zero(lane, window) == place;
    }
};

template <class T> struct correlating : derivative<T> {
    struct Total {
        T g, gd, u, ud, ug; /* d is x - mean */
    };
    laned<const T> ps, qs;
    laned<T> for_gamma, for_beta; /* the second is absent in the second derivative */

    __device__ static Total nothing() {
        return {0, 0, 0, 0, 0};
    }
    __device__ static Total merge(Total a, Total b) {
        return {a.g + b.g, a.gd + b.gd, a.u + b.u, a.ud + b.ud, a.ug + b.ug};
    }
    __device__ Total term(int64_t lane, int64_t pixel) const {
        int place;
        int64_t c = split_off(lane, this->in.C), window = this->window_of(pixel, c, place);
        T g = this->wins(lane, window, place) ? this->gy.or_zero(lane, window) : 0,
          d = this->in.centred(lane, pixel, c);
        T v = this->u.or_zero(lane, pixel * this->in.C + c);
        return {g, g * d, v, v * d, v * g};
    }
    __device__ void finish(int64_t channel, Total sum) const {
        const image_norm<T> &norm = this->in;
        int64_t lane = channel, c = split_off(lane, norm.C);
        T M = (T)(norm.N * norm.H * norm.W), r = norm.r_of(lane, c),
          gamma_r = norm.gamma(lane, c) * r;
        T g = sum.g / M, gh = r * sum.gd / M, v = sum.u / M, uh = r * sum.ud / M;
        if (for_beta.data) {
            for_gamma(lane, c) = r * sum.gd;
            for_beta(lane, c) = sum.g;
            this->channels[channel] = {r, gamma_r, 0, -gamma_r * gh, -gamma_r * g, 0, 0, 0};
            return;
        }
        T t = sum.ug / M - v * g - uh * gh, pick_h = ps.or_zero(lane, c) - gamma_r * uh;
        T of_g = r * pick_h, of_u = -r * gamma_r * gh;
        for_gamma(lane, c) = M * r * t;
        this->channels[channel] = {r,
                                   of_g,
                                   of_u,
                                   -(of_g * gh + of_u * uh + gamma_r * r * t),
                                   -(of_g * g + of_u * v),
                                   gamma_r,
                                   pick_h,
                                   qs.or_zero(lane, c) - gamma_r * v};
    }
};

template <class T> struct combining : derivative<T> {
    laned<T> image, for_gy;
    bool adds;

    __device__ void operator()(int64_t lane) const {
        const image_norm<T> &norm = this->in;
        int place;
        int64_t c = split_off(lane, norm.C), pixel = split_off(lane, norm.N * norm.H * norm.W),
                at = pixel * norm.C + c;
        int64_t window = this->window_of(pixel, c, place);
        const coefficients<T> &k = this->channels[lane * norm.C + c];
        bool has_won = this->wins(lane, window, place);
        T g = has_won ? this->gy.or_zero(lane, window) : 0, h = norm.centred(lane, pixel, c) * k.r,
          v = this->u.or_zero(lane, at);
        if (image.data)
            image(lane, at) =
                k.of_g * g + k.of_u * v + k.of_h * h + k.plus + (adds ? image(lane, at) : 0);
        /* One pixel writes each window: its winner, or its first if it has none. */
        if (for_gy.data && has_won)
            for_gy(lane, window) = k.gamma_r * v + k.pick_h * h + k.pick_plus;
        else if (for_gy.data && place == 0 && this->wins(lane, window, LF_NO_WINNER))
            for_gy(lane, window) = 0;
    }
};

template <class T> void differentiate(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    bool is_second = launch->kernel == LF_KERNEL_NORM_GRAD2;
    image_norm<T> norm = norm_of<T>(launch->attrs, in + 1, in[4]);
    int64_t channels = launch->lanes * norm.C, pixels = norm.N * norm.H * norm.W;
    derivative<T> d = {
        norm, in[0], in[6],
        (coefficients<T> *)lf_gpu_workspace(gpu, (size_t)channels * sizeof(coefficients<T>))};
    reduce(gpu,
           correlating<T>{d, in[7], in[8], out[is_second ? 2 : 1], is_second ? nullptr : out[2]},
           channels, pixels, norm.C);
    if (out[0] && in[5])
        lf_gpu_copy(gpu, in[5], out[0], launch->lanes);
    if (out[0] || (is_second && out[1]))
        for_each(gpu, channels * pixels,
                 combining<T>{d, out[0], is_second ? out[1] : nullptr, in[5] != nullptr});
}

} // namespace

void lf_gpu_norm(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    const lf_array *x = in[launch->kernel >= LF_KERNEL_NORM_GRAD ? 1 : 0];
    with_float(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        int64_t C = x->shape[1];
        if (launch->kernel == LF_KERNEL_NORM_STATS)
            reduce(gpu, measuring<T>{in[0], out[0], C}, launch->lanes * C,
                   lf_array_count(in[0]) / C, C);
        else if (launch->kernel == LF_KERNEL_NORM)
            for_each(gpu, launch->lanes * lf_array_count(out[0]),
                     normalising<T>{norm_of<T>(launch->attrs, in, out[1]), in[3], in[4], out[0],
                                    launch->attrs->norm.relu});
        else
            differentiate<T>(gpu, launch);
    });
}
