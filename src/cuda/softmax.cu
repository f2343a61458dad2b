/* Softmax, its derivatives and cross-entropy, with a thread for each row. Each keeps the largest p
 * apart from the sum of the others, which is 1 - p with all its digits. */
#include "core/backend/scalar.h"
#include "cuda/launch.cuh"

namespace {

/* p = exp(x - shift) / (1 + rest). */
template <class T> struct softmax_row {
    const T *x;
    double top = -HUGE_VAL, shift = 0, rest = 0;

    __device__ softmax_row(const T *logits, int64_t C) : x(logits) {
        int64_t best = 0;
        for (int64_t c = 0; c < C; c++) {
            if (beats<double>(x[c], top)) {
                top = x[c];
                best = c;
            }
        }
        shift = top == -HUGE_VAL ? 0 : top;
        for (int64_t c = 0; c < C; c++)
            rest += c == best ? 0 : exp(gap(c));
    }
    __device__ double gap(int64_t c) const {
        return x[c] == shift ? 0 : x[c] - shift;
    }
    __device__ double p(int64_t c) const {
        return exp(gap(c)) / (1 + rest);
    }
};

template <class T> struct softmax {
    laned<const T> x;
    laned<T> p, log_p, log_total;
    int64_t N, C;

    __device__ void operator()(int64_t lane) const {
        int64_t n = split_off(lane, N);
        softmax_row<T> row(C > 0 ? &x(lane, n * C) : nullptr, C);
        double excess = log1p(row.rest);
        for (int64_t c = 0; c < C; c++) {
            p(lane, n * C + c) = (T)row.p(c);
            if (log_p.data)
                log_p(lane, n * C + c) = (T)(row.gap(c) - excess);
        }
        if (log_total.data)
            log_total(lane, n) = (T)(row.top + excess);
    }
};

template <class T> struct cross_entropy {
    laned<const T> logits;
    laned<const int64_t> labels;
    laned<T> loss, p, miss;
    int64_t N;
    index_range classes;

    __device__ void operator()(int64_t lane) const {
        int64_t n = split_off(lane, N), C = classes.size, label = labels(lane, n);
        softmax_row<T> row(&logits(lane, n * C), C);
        for (int64_t c = 0; c < C; c++) {
            double share = row.p(c),
                   less_one = share > 0.5 ? -row.rest / (1 + row.rest) : share - 1;
            p(lane, n * C + c) = (T)share;
            miss(lane, n * C + c) = (T)(c == label ? less_one : share);
        }
        loss(lane, n) = classes.holds(label) ? (T)(log1p(row.rest) - row.gap(label)) : 0;
    }
};

/* The place of a p above 1/2, or -1. */
template <class T> __device__ int64_t find_majority(const T *p, int64_t C) {
    for (int64_t c = 0; c < C; c++)
        if (p[c] > T(0.5))
            return c;
    return -1;
}

template <class T> __device__ void centre(T *out, const T *p, const T *v, int64_t C) {
    int64_t majority = find_majority(p, C);
    double pivot = majority < 0 ? 0 : v[majority], mean = 0;
    for (int64_t c = 0; c < C; c++)
        mean += lf_weighed(p[c], v[c] - pivot);
    for (int64_t c = 0; c < C; c++)
        out[c] = p[c] == 0 && isinf(v[c]) ? 0 : (T)(v[c] - pivot - mean);
}

template <class T> __device__ void balance(T *out, const T *p, const T *v, int64_t C) {
    int64_t majority = find_majority(p, C);
    double own_v = majority < 0 ? 0 : v[majority], other_p = 0, other_v = 0;
    for (int64_t c = 0; c < C; c++) {
        other_p += c == majority ? 0 : p[c];
        other_v += c == majority ? 0 : v[c];
    }
    for (int64_t c = 0; c < C; c++)
        out[c] =
            (T)(c == majority ? own_v * other_p - p[c] * other_v : v[c] - p[c] * (own_v + other_v));
}

template <class T> struct projecting {
    laned<const T> p, v;
    laned<T> out;
    int64_t N, C;
    bool centres;

    __device__ void operator()(int64_t lane) const {
        int64_t start = split_off(lane, N) * C;
        if (centres)
            centre(&out(lane, start), &p(lane, start), &v(lane, start), C);
        else
            balance(&out(lane, start), &p(lane, start), &v(lane, start), C);
    }
};

} // namespace

void lf_gpu_softmax(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    int64_t N = 1, C = in[0]->shape[in[0]->rank - 1];
    for (int axis = 0; axis < in[0]->rank - 1; axis++)
        N *= in[0]->shape[axis];
    with_float(in[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (launch->kernel == LF_KERNEL_SOFTMAX)
            for_each(gpu, launch->lanes * N, softmax<T>{in[0], out[0], out[1], out[2], N, C});
        else
            for_each(gpu, launch->lanes * N,
                     projecting<T>{in[0], in[1], out[0], N, C, launch->kernel == LF_KERNEL_CENTRE});
    });
}

void lf_gpu_cross_entropy(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *logits = launch->in[0];
    with_float(logits->dtype, [&](auto zero) {
        for_each(gpu, launch->lanes * logits->shape[0],
                 cross_entropy<decltype(zero)>{
                     logits,
                     launch->in[1],
                     launch->out[0],
                     launch->out[1],
                     launch->out[2],
                     logits->shape[0],
                     {(lf_fault *)gpu->backend.fault, logits->shape[1], true}});
    });
}
