/* Softmax, its derivatives and cross-entropy. */
#include "core/backend/rows.h"
#include "cuda/softmax.cuh"

namespace {

template <class T> struct softmax {
    laned<const T> x;
    laned<T> p, log_p, log_total;
    int64_t N, C;

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, n = split_off(lane, N);
        const T *xs = x.or_null(lane, n * C);
        T *ps = p.or_null(lane, n * C), *logs = log_p.or_null(lane, n * C);
        const softmax_row<T> row(t, xs);
        double excess = logs || log_total.data ? log1p(row.rest) : 0;
        t.each([&, rounded = (T)excess](int c) {
            T logit = xs[c];
            ps[c] = row.p(logit);
            if (logs)
                logs[c] = row.gap(logit) - rounded;
        });
        if (t.is_leader && log_total.data)
            log_total(lane, n) = (T)(row.top + excess);
    }
};

template <class T> struct cross_entropy {
    laned<const T> logits;
    laned<const int64_t> labels;
    laned<T> loss, p, miss;
    int64_t N;
    index_range classes;

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, n = split_off(lane, N), C = classes.size, label = labels(lane, n);
        const T *xs = &logits(lane, n * C);
        T *ps = &p(lane, n * C), *misses = &miss(lane, n * C);
        const softmax_row<T> row(t, xs);
        t.each([&](int c) {
            T share = row.p(xs[c]);
            ps[c] = share;
            misses[c] = c != label          ? share
                        : c == row.majority ? -(T)row.rest * row.inverse
                                            : share - 1;
        });
        if (t.is_leader)
            loss(lane, n) = classes.holds(label) ? (T)(log1p(row.rest) - row.gap(xs[label])) : 0;
    }
};

template <class T>
__device__ void balance(const team &t, T *out, const T *p, int majority, const T *v) {
    double other_p = t.sum([&](int c) { return c == majority ? 0 : p[c]; });
    double other_v = t.sum([&](int c) { return c == majority ? 0 : v[c]; });
    double own_v = majority == NO_COLUMN ? 0 : v[majority];
    t.each([&](int c) {
        out[c] =
            (T)(c == majority ? own_v * other_p - p[c] * other_v : v[c] - p[c] * (own_v + other_v));
    });
}

template <class T> struct projecting {
    laned<const T> p, v;
    laned<T> out;
    int64_t N, C;
    bool centres;

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, start = split_off(lane, N) * C;
        const T *ps = &p(lane, start), *vs = &v(lane, start);
        T *outs = &out(lane, start);
        int majority = t.fold(
            NO_COLUMN, [&](int c) { return ps[c] > T(0.5) ? c : NO_COLUMN; },
            [](int a, int b) { return least(a, b); });
        if (!centres)
            return balance(t, outs, ps, majority, vs);
        const auto result = centred(t, ps, majority, columns_of(vs));
        t.each([&](int c) { outs[c] = result(c); });
    }
};

} // namespace

void lf_gpu_softmax(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    int64_t N = lf_row_count(in[0]), C = in[0]->shape[in[0]->rank - 1];
    with_float(in[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (launch->kernel == LF_KERNEL_SOFTMAX)
            by_teams(gpu, softmax<T>{in[0], out[0], out[1], out[2], N, C}, launch->lanes * N, C);
        else
            by_teams(gpu,
                     projecting<T>{in[0], in[1], out[0], N, C, launch->kernel == LF_KERNEL_CENTRE},
                     launch->lanes * N, C);
    });
}

void lf_gpu_cross_entropy(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    int64_t N = in[0]->shape[0], C = in[0]->shape[1];
    const index_range classes(gpu, C, "label");
    with_float(in[0]->dtype, [&](auto zero) {
        by_teams(gpu,
                 cross_entropy<decltype(zero)>{in[0], in[1], out[0], out[1], out[2], N, classes},
                 launch->lanes * N, C);
    });
}
