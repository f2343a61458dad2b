/* A team's softmax, and the centring that its derivatives are made of. Both keep the largest p
 * apart from the sum of the others, which is 1 - p with all its digits. */
#ifndef LF_CUDA_SOFTMAX_CUH
#define LF_CUDA_SOFTMAX_CUH

#include "cuda/teams.cuh"

constexpr int64_t NO_COLUMN = INT64_MAX;

/* p = exp(x - shift) / (1 + rest). */
template <class T> struct softmax_row {
    T top, shift, inverse;
    double rest;
    int64_t majority; /* the column whose p is above 1/2 */

    struct logit {
        T value;
        int64_t column;
    };

    __device__ softmax_row(const team &t, const T *x) {
        logit best = t.fold(
            logit{T(-INFINITY), NO_COLUMN},
            [&](int64_t c) {
                return logit{x[c], c};
            },
            [](logit a, logit b) { return beats(b.value, a.value) ? b : a; });
        top = best.value;
        shift = top == T(-INFINITY) ? 0 : top;
        rest = t.sum([&](int64_t c) { return c == best.column ? 0 : weight(x[c]); });
        inverse = (T)(1 / (1 + rest));
        majority = rest < 1 ? best.column : NO_COLUMN;
    }
    __device__ T gap(T x) const {
        return x == shift ? 0 : x - shift;
    }
    /* The exponential would magnify the rounding of the gap, which Knuth's sum recovers. */
    __device__ T weight(T x) const {
        T rounded = x - shift, taken = rounded - x,
          lost = (x - (rounded - taken)) - (shift + taken);
        T rough = exp(rounded);
        return x == shift ? 1 : rough > 0 ? fma(rough, lost, rough) : rough;
    }
    __device__ T p(T x) const {
        return weight(x) * inverse;
    }
};

/* LF_KERNEL_CENTRE, as a function of the column. Since p sums to 1, v can be measured from any
 * pivot, and from the majority's its term is 0. Every thread reads that v, so a barrier must lie
 * between its last change and this call. Afterwards it can change again. v must leave the compiler
 * no choice of where to round, or that term might not be 0. */
template <class T, class V>
__device__ auto centred(const team &t, const T *p, int64_t majority, V v) {
    T pivot = majority == NO_COLUMN ? 0 : v(majority);
    T mean = (T)t.sum([&](int64_t c) {
        T gap = v(c) - pivot;
        return p[c] == 0 && isinf(gap) ? 0 : p[c] * gap;
    });
    return [=](int64_t c) {
        T own = v(c);
        return p[c] == 0 && isinf(own) ? 0 : own - pivot - mean;
    };
}

template <class T> __device__ auto columns_of(const T *row) {
    return [row](int64_t c) { return row[c]; };
}

#endif
