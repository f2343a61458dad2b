/* Fused batch norm and its two derivatives, in core/backend/backend.h's letters. A derivative is
 * one reduction over each channel's pixels, and one pass that writes the images.
 *
 * A thread keeps V channels, and walks along the pool's windows. V is a pack if the images allow,
 * and else 1, with offsets of 64 bits. */
#include "cuda/packs.cuh"

#include <cassert>
#include <type_traits>

namespace {

template <int V> using Index = std::conditional_t<V == 1, int64_t, uint32_t>;
template <int V> using Size = std::conditional_t<V == 1, int64_t, divisor>;

/* Of x less the first pixel, so that they keep their digits when the mean is large. In double, the
 * sums of float32 and of its squares fit, and have digits to spare. */
struct power_sums {
    double sum, of_squares;

    __device__ static power_sums of(double x) {
        return {x, x * x};
    }
    __device__ power_sums operator+(power_sums b) const {
        return {sum + b.sum, of_squares + b.of_squares};
    }
    __device__ double mean(double M) const {
        return sum / M;
    }
    __device__ double variance(double M) const {
        double difference = (of_squares - sum * mean(M)) / M;
        return difference < 0 ? 0 : difference;
    }
};

/* float64 has none to spare, and takes Welford's and Chan's updates. */
struct central_sums {
    double count, centre, of_squares;

    __device__ static central_sums of(double x) {
        return {1, x, 0};
    }
    __device__ central_sums operator+(central_sums b) const {
        if (b.count == 0 || count == 0)
            return b.count == 0 ? *this : b;
        double both = count + b.count, gap = b.centre - centre, weight = b.count / both;
        return {both, centre + gap * weight,
                of_squares + b.of_squares + gap * gap * count * weight};
    }
    __device__ double mean(double) const {
        return centre;
    }
    __device__ double variance(double M) const {
        return of_squares / M;
    }
};

/* A reduction whose totals are V sums. */
template <class Sums, int V> struct adding {
    using Total = several<Sums, V>;

    __device__ static Total nothing() {
        return {};
    }
    __device__ static Total merge(Total a, Total b) {
        for (int v = 0; v < V; v++)
            a.at[v] = a.at[v] + b.at[v];
        return a;
    }
};

template <class T> using moments = std::conditional_t<sizeof(T) == 4, power_sums, central_sums>;

template <class T, int V> struct measuring : adding<moments<T>, V> {
    laned<const T> x;
    laned<T> stats;
    int64_t C, M;

    __device__ auto along(int64_t lane) const {
        int64_t c = split_off(lane, C / V) * V;
        const T *first = &x(lane, c);
        return [first, step = (Index<V>)C, pivot = load<V>(first)](several<moments<T>, V> &total,
                                                                   int64_t pixel) {
            pack<T, V> xs = load<V>(first + (Index<V>)pixel * step);
            for (int v = 0; v < V; v++)
                total.at[v] = total.at[v] + moments<T>::of((double)xs[v] - pivot[v]);
        };
    }
    __device__ void finish(int64_t lane, several<moments<T>, V> total) const {
        int64_t c = split_off(lane, C / V) * V;
#pragma unroll
        for (int v = 0; v < V; v++, c++) {
            double pivot = x(lane, c), excess = total.at[v].mean((double)M);
            T mean = (T)(pivot + excess);
            stats(lane, LF_STAT_MEAN * C + c) = mean;
            stats(lane, LF_STAT_REMAINDER * C + c) = (T)(pivot - mean + excess);
            stats(lane, LF_STAT_DEVIATION * C + c) = (T)sqrt(total.at[v].variance((double)M));
        }
    }
};

/* One thread's channels of x. */
template <class T, int V> struct channels {
    int64_t lane, c;
    const T *x;
    pack<T, V> mean, remainder;

    __device__ pack<T, V> centred(Index<V> at) const {
        pack<T, V> d = load<V>(x + at);
        for (int v = 0; v < V; v++)
            d[v] = d[v] - mean[v] - remainder[v];
        return d;
    }
    template <class U> __device__ U *of(laned<U> image) const {
        return image.or_null(lane, c);
    }
};

/* Offsets of its first pixel, and of its pixel in the pooled image. One that is not whole has none
 * there, and is what the pool leaves over at the edge. */
template <int V> struct window {
    Index<V> corner, pooled;
    int rows, columns;
    bool is_whole;
};

template <class T, int V> struct image_norm {
    laned<const T> x, stats, gamma;
    laned<uint8_t> winners;
    int64_t M, count;     /* of one lane's pixels, and of its windows */
    Size<V> down, across; /* the windows in an image */
    Index<V> C, H, W, P, Q;
    int R, S;
    T root_eps;

    /* `inputs` are x, stats and gamma. */
    image_norm(const lf_norm_attrs &attrs, const lf_array *const *inputs, const lf_array *chosen,
               bool with_edges)
        : x(inputs[0]), stats(inputs[1]), gamma(inputs[2]), winners(chosen), R(attrs.pool.size[0]),
          S(attrs.pool.size[1]), root_eps((T)sqrt(attrs.eps)) {
        assert(inputs[0]);
        const int64_t *shape = inputs[0]->shape;
        C = (Index<V>)shape[1];
        H = (Index<V>)shape[2];
        W = (Index<V>)shape[3];
        P = H / R;
        Q = W / S;
        down = with_edges ? divide_up(H, R) : P;
        across = with_edges ? divide_up(W, S) : Q;
        M = shape[0] * H * W;
        count = shape[0] * down * across;
    }

    __device__ T r_of(int64_t lane, int64_t c) const {
        return 1 / hypot(stats(lane, LF_STAT_DEVIATION * C + c), root_eps);
    }
    __device__ channels<T, V> channels_of(int64_t lane) const {
        int64_t c = split_off(lane, C / V) * V;
        return {lane, c, &x(lane, c), load_singly<V>(&stats(lane, LF_STAT_MEAN * C + c)),
                load_singly<V>(&stats(lane, LF_STAT_REMAINDER * C + c))};
    }
    __device__ window<V> window_at(int64_t number) const {
        Index<V> n = (Index<V>)number, q = split_off(n, across), p = split_off(n, down);
        return {((n * H + p * R) * W + q * S) * C, ((n * P + p) * Q + q) * C,
                (int)least<Index<V>>(R, H - p * R), (int)least<Index<V>>(S, W - q * S),
                p < P && q < Q};
    }
    /* Calls f(offset, place) for each pixel. */
    template <class F> __device__ void for_pixels(const window<V> &w, F f) const {
        Index<V> row = w.corner;
        int place = 0, s = 0;
#pragma unroll 1
        do {
            f(row + s * C, place);
            if (++s == w.columns) {
                s = 0;
                row += W * C;
            }
        } while (++place < w.rows * w.columns);
    }
};

template <class T, int V> struct normalising {
    image_norm<T, V> in;
    laned<const T> beta, residual;
    laned<T> y;
    bool relu;

    __device__ auto along(int64_t column) const {
        channels<T, V> own = in.channels_of(column);
        pack<T, V> scale = load_singly<V>(own.of(in.gamma)), shift = load_singly<V>(own.of(beta));
        for (int v = 0; v < V; v++)
            scale[v] *= in.r_of(own.lane, own.c + v);
        return [this, own, scale, shift, residuals = own.of(residual), ys = own.of(y),
                winners = own.of(in.winners)](int64_t number) {
            window<V> w = in.window_at(number);
            pack<T, V> best = {};
            pack<uint8_t, V> winner = {};
            in.for_pixels(w, [&](Index<V> at, int place) {
                pack<T, V> d = own.centred(at), added = load_or_zero<V>(residuals, at);
                for (int v = 0; v < V; v++) {
                    T value = d[v] * scale[v] + shift[v] + added[v];
                    bool wins = place == 0 || beats(value, best[v]);
                    best[v] = wins ? value : best[v];
                    winner[v] = wins ? (uint8_t)place : winner[v];
                }
            });
            for (int v = 0; v < V; v++) {
                bool is_cut = relu && best[v] <= 0;
                best[v] = is_cut ? 0 : best[v];
                winner[v] = is_cut ? (uint8_t)LF_NO_WINNER : winner[v];
            }
            store(ys + w.pooled, best);
            if (winners)
                store(winners + w.pooled, winner);
        };
    }
};

/* For one channel: image = of_g g + of_u u + of_h h + plus; for_gy = pick(gamma r u + pick_h h +
 * pick_plus). */
template <class T> struct coefficients { T r, of_g, of_u, of_h, plus, gamma_r, pick_h, pick_plus; };

/* V winners as one number, with the first in its lowest byte. */
template <int V> using places = std::conditional_t<V == 1, uint8_t, uint32_t>;

/* What a window has of gy, and the pixels that get it. */
template <class T, int V> struct pooled_gradient {
    pack<T, V> gy = {};
    places<V> bytes = 0;

    __device__ pooled_gradient(const T *gys, const uint8_t *winners, const window<V> &w) {
        if (w.is_whole) {
            gy = load_or_zero<V>(gys, w.pooled);
            bytes = winners ? load<1>((const places<V> *)(winners + w.pooled))[0] : 0;
        }
    }
    __device__ bool wins(int v, int place) const {
        return ((bytes ^ place * 0x01010101U) & 0xFFU << 8 * v) == 0;
    }
    __device__ T g(int v, int place) const {
        return wins(v, place) ? gy[v] : 0;
    }
};

template <class T, int V> struct derivative {
    image_norm<T, V> in;
    laned<const T> gy, u;
    coefficients<T> *of_channels; /* [lanes][C] */
};

template <class T> struct correlations {
    T g, gd, u, ud, ug; /* d is x - mean */

    __device__ correlations operator+(correlations b) const {
        return {g + b.g, gd + b.gd, u + b.u, ud + b.ud, ug + b.ug};
    }
};

template <class T, int V> struct correlating : adding<correlations<T>, V>, derivative<T, V> {
    laned<const T> ps, qs;
    laned<T> for_gamma, for_beta; /* the second is absent in the second derivative */

    __device__ auto along(int64_t column) const {
        channels<T, V> own = this->in.channels_of(column);
        return [this, own, gys = own.of(this->gy), us = own.of(this->u),
                winners = own.of(this->in.winners)](several<correlations<T>, V> &total,
                                                    int64_t number) {
            window<V> w = this->in.window_at(number);
            const pooled_gradient<T, V> from(gys, winners, w);
            this->in.for_pixels(w, [&](Index<V> at, int place) {
                pack<T, V> d = own.centred(at), here = load_or_zero<V>(us, at);
                for (int v = 0; v < V; v++) {
                    T g = from.g(v, place);
                    total.at[v] = total.at[v] + correlations<T>{g, g * d[v], here[v],
                                                                here[v] * d[v], here[v] * g};
                }
            });
        };
    }
    __device__ void finish(int64_t lane, several<correlations<T>, V> total) const {
        int64_t c = split_off(lane, this->in.C / V) * V;
#pragma unroll
        for (int v = 0; v < V; v++)
            this->of_channels[lane * this->in.C + c + v] = conclude(lane, c + v, total.at[v]);
    }
    __device__ coefficients<T> conclude(int64_t lane, int64_t c, correlations<T> sum) const {
        T M = (T)this->in.M, r = this->in.r_of(lane, c), gamma_r = this->in.gamma(lane, c) * r;
        T g = sum.g / M, gh = r * sum.gd / M, v = sum.u / M, uh = r * sum.ud / M;
        if (for_beta.data) {
            for_gamma(lane, c) = r * sum.gd;
            for_beta(lane, c) = sum.g;
            return {r, gamma_r, 0, -gamma_r * gh, -gamma_r * g, 0, 0, 0};
        }
        T t = sum.ug / M - v * g - uh * gh, pick_h = ps.or_zero(lane, c) - gamma_r * uh;
        T of_g = r * pick_h, of_u = -r * gamma_r * gh;
        for_gamma(lane, c) = M * r * t;
        return {r,
                of_g,
                of_u,
                -(of_g * gh + of_u * uh + gamma_r * r * t),
                -(of_g * g + of_u * v),
                gamma_r,
                pick_h,
                qs.or_zero(lane, c) - gamma_r * v};
    }
};

template <class T, int V> struct combining : derivative<T, V> {
    laned<const T> addend;
    laned<T> image, for_gy;

    __device__ auto along(int64_t column) const {
        channels<T, V> own = this->in.channels_of(column);
        several<coefficients<T>, V> all;
        for (int v = 0; v < V; v++)
            all.at[v] = this->of_channels[column * V + v];
        return [this, own, all, gys = own.of(this->gy), us = own.of(this->u),
                winners = own.of(this->in.winners), addends = own.of(addend),
                images = own.of(image), picks = own.of(for_gy)](int64_t number) {
            window<V> w = this->in.window_at(number);
            const pooled_gradient<T, V> from(gys, winners, w);
            pack<T, V> picked = {};
            this->in.for_pixels(w, [&](Index<V> at, int place) {
                pack<T, V> d = own.centred(at), here = load_or_zero<V>(us, at),
                           sum = load_or_zero<V>(addends, at);
                for (int v = 0; v < V; v++) {
                    const coefficients<T> &k = all.at[v];
                    T h = d[v] * k.r;
                    sum[v] += k.plus + k.of_g * from.g(v, place) + k.of_u * here[v] + k.of_h * h;
                    if (from.wins(v, place))
                        picked[v] = k.pick_plus + k.gamma_r * here[v] + k.pick_h * h;
                }
                if (images)
                    store(images + at, sum);
            });
            if (picks && w.is_whole)
                store(picks + w.pooled, picked);
        };
    }
};

/* By the shape alone, so that images which are not aligned are summed in the same order. */
spread spread_for(const lf_array *x, int64_t window_size) {
    if (x->dtype != LOFT_F32 || x->shape[1] % PACK != 0)
        return spread_of(x->shape[1]);
    return spread_of_packs(x->shape[1], window_size >= 4 ? 4 : 16);
}

template <class T, int V>
void differentiate(lf_gpu *gpu, const lf_launch *launch, const lf_array *addend) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    bool is_second = launch->kernel == LF_KERNEL_NORM_GRAD2;
    image_norm<T, V> norm(launch->attrs->norm, in + 1, in[4], true);
    int64_t columns = launch->lanes * in[1]->shape[1] / V;
    spread wanted = spread_for(in[1], (int64_t)norm.R * norm.S);
    derivative<T, V> d = {
        norm, in[0], in[6],
        (coefficients<T> *)lf_gpu_workspace(gpu, (size_t)columns * V * sizeof(coefficients<T>))};
    reduce(gpu,
           correlating<T, V>{
               {}, d, in[7], in[8], out[is_second ? 2 : 1], is_second ? nullptr : out[2]},
           columns, norm.count, wanted);
    if (addend != in[5] && out[0])
        lf_gpu_copy(gpu, in[5], addend, launch->lanes);
    if (out[0] || (is_second && out[1]))
        walk(gpu, combining<T, V>{d, addend, out[0], is_second ? out[1] : nullptr}, columns,
             norm.count, wanted.width);
}

template <class T, int V> void run(lf_gpu *gpu, const lf_launch *launch, const lf_array *addend) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    if (launch->kernel >= LF_KERNEL_NORM_GRAD)
        return differentiate<T, V>(gpu, launch, addend);
    int64_t C = in[0]->shape[1], M = lf_array_count(in[0]) / C, columns = launch->lanes * C / V;
    spread wanted = spread_for(in[0], 1);
    if (launch->kernel == LF_KERNEL_NORM_STATS)
        return reduce(gpu, measuring<T, V>{{}, in[0], out[0], C, M}, columns, M, wanted);
    image_norm<T, V> norm(launch->attrs->norm, in, out[1], false);
    walk(gpu, normalising<T, V>{norm, in[3], in[4], out[0], launch->attrs->norm.relu}, columns,
         norm.count, wanted.width);
}

const lf_array *if_image(const lf_array *array) {
    return array && array->rank == 4 ? array : nullptr;
}

} // namespace

/* An addend in another order is first copied to the output. */
void lf_gpu_norm(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    const lf_array *x = in[launch->kernel >= LF_KERNEL_NORM_GRAD ? 1 : 0];
    const lf_array *addend = in[5] && out[0] && lie_alike(in[5], out[0]) ? in[5]
                             : in[5]                                     ? out[0]
                                                                         : nullptr;
    if (x->dtype == LOFT_F64)
        run<double, 1>(gpu, launch, addend);
    else if (x->shape[1] % PACK == 0 && lf_array_count(x) <= INT32_MAX &&
             start_at_packs({x, in[0], in[4], addend, in[6], if_image(out[0]), if_image(out[1])}))
        run<float, PACK>(gpu, launch, addend);
    else
        run<float, 1>(gpu, launch, addend);
}
