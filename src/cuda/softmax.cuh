/* A team's softmax, and the centring that its derivatives are made of. Both keep the largest p
 * apart from the sum of the others, which is 1 - p with all its digits. */
#ifndef LF_CUDA_SOFTMAX_CUH
#define LF_CUDA_SOFTMAX_CUH

#include "cuda/teams.cuh"

constexpr int NO_COLUMN = INT32_MAX;

/* p = exp(x - shift) / (1 + rest). */
template <class T> struct softmax_row {
    T top, shift, inverse;
    double rest;
    int majority; /* the column whose p is above 1/2 */

    struct logit {
        T value;
        int column;
    };

    __device__ softmax_row(const team &t, const T *x) {
        logit best = t.fold(
            logit{T(-INFINITY), NO_COLUMN},
            [&](int c) {
                return logit{x[c], c};
            },
            [](logit a, logit b) { return beats(b.value, a.value) ? b : a; });
        top = best.value;
        shift = top == T(-INFINITY) ? 0 : top;
        rest = t.sum([&](int c) { return weight(x[c]) * T(c != best.column); });
        inverse = (T)(1 / (1 + rest));
        majority = rest < 1 ? best.column : NO_COLUMN;
    }
    __device__ T gap(T x) const {
        return x == shift ? 0 : x - shift;
    }
    /* The exponential would magnify the rounding of the gap, which Knuth's sum recovers. */
    __device__ T weight(T x) const {
        T rounded = gap(x), taken = rounded - x, lost = (x - (rounded - taken)) - (shift + taken);
        T rough = exp(rounded);
        return fma(rough, fabs(lost) < 1 ? lost : 0, rough);
    }
    __device__ T p(T x) const {
        return weight(x) * inverse;
    }
};

/* Whether p v is 0 times an infinity. It has no branch, which would hold up the loads after it. */
template <class T> __device__ bool is_void(T p, T v) {
    return fabs(v) == (p == 0 ? T(INFINITY) : -1);
}

/* LF_KERNEL_CENTRE, as a function of the column. Since p sums to 1, v can be measured from any
 * pivot, and from the majority's its term is 0. Every thread reads that v, so a barrier must lie
 * between its last change and this call. Afterwards it can change again. v must leave the compiler
 * no choice of where to round, or that term might not be 0. */
template <class T, class V> __device__ auto centred(const team &t, const T *p, int majority, V v) {
    T pivot = majority == NO_COLUMN ? 0 : v(majority);
    T mean = (T)t.sum([&](int c) {
        T gap = v(c) - pivot;
        return p[c] * (is_void(p[c], gap) ? 0 : gap);
    });
    return [=](int c) {
        T own = v(c), result = own - pivot - mean;
        return is_void(p[c], own) ? 0 : result;
    };
}

template <class T> __device__ auto columns_of(const T *row) {
    return [row](int c) { return row[c]; };
}

#endif
