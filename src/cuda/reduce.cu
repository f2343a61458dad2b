/* Sums, lengths, extremes and running sums over axes. */
#include "core/backend/scalar.h"
#include "cuda/launch.cuh"

#include <type_traits>

namespace {

enum {
    X,
    Y,
    OUT
};

/* What sums are kept in: floats in double, where float32's products fit. */
template <class T> using wide = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T> struct over_axes {
    nest kept, reduced;
    const T *x, *y;
    void *out;

    __device__ wide<T> term_at(int64_t output, int64_t i) const {
        int64_t at[MOST_OPERANDS] = {};
        kept.advance(at, output);
        reduced.advance(at, i);
        return y ? times((wide<T>)x[at[X]], (wide<T>)y[at[Y]]) : x[at[X]];
    }

    template <class Result> __device__ void store(int64_t output, Result result) const {
        int64_t at[MOST_OPERANDS] = {};
        kept.advance(at, output);
        ((Result *)out)[at[OUT]] = result;
    }
};

template <class T> struct summing : over_axes<T> {
    using Total = wide<T>;
    Total scale;

    __device__ static Total nothing() {
        return 0;
    }
    __device__ static Total merge(Total a, Total b) {
        return plus(a, b);
    }
    __device__ Total term(int64_t output, int64_t i) const {
        return this->term_at(output, i);
    }
    __device__ void finish(int64_t output, Total total) const {
        this->store(output, (T)times(scale, total));
    }
};

/* The total is a sum of squares for float32, and its root for float64, whose squares need not fit.
 */
template <class T> struct measuring : over_axes<T> {
    using Total = double;
    static constexpr bool SQUARES = sizeof(T) < sizeof(double);
    lf_sum_attrs attrs;

    __device__ static double nothing() {
        return 0;
    }
    __device__ static double merge(double a, double b) {
        return SQUARES ? a + b : lf_hypotenuse(a, b);
    }
    __device__ double term(int64_t output, int64_t i) const {
        double element = (double)this->term_at(output, i);
        return SQUARES ? element * element : element;
    }
    __device__ void finish(int64_t output, double total) const {
        double root = SQUARES ? sqrt(total) : total;
        this->store(output, (T)lf_hypotenuse(sqrt(attrs.scale) * root, sqrt(attrs.offset)));
    }
};

template <class T> struct maximising : over_axes<T> {
    struct Total {
        T value;
        int64_t place; /* -1 for none */
    };
    bool wants_place;
    T sign; /* -1 for a minimum */

    __device__ static Total nothing() {
        return {0, -1};
    }
    __device__ static Total merge(Total a, Total b) {
        if (a.place < 0 || b.place < 0)
            return a.place < 0 ? b : a;
        return (a.place < b.place ? beats(b.value, a.value) : !beats(a.value, b.value)) ? b : a;
    }
    __device__ Total term(int64_t output, int64_t i) const {
        return {sign * (T)this->term_at(output, i), i};
    }
    __device__ void finish(int64_t output, Total best) const {
        wants_place ? this->store(output, best.place) : this->store(output, sign * best.value);
    }
};

template <class T> struct running_sum {
    nest lines;
    const T *x;
    T *out;
    int64_t length, x_step, out_step;
    bool backward;

    __device__ void operator()(int64_t line) const {
        int64_t at[MOST_OPERANDS] = {};
        lines.advance(at, line);
        wide<T> total = 0;
        for (int64_t step = 0; step < length; step++) {
            int64_t i = backward ? length - 1 - step : step;
            total = plus(total, (wide<T>)x[at[1] + i * x_step]);
            out[at[0] + i * out_step] = (T)total;
        }
    }
};

} // namespace

void lf_gpu_reduce(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *x = launch->in[0], *y = launch->in[1], *out = launch->out[0];
    lf_array kept = *x, reduced = *x;
    for (int axis = 0; axis < x->rank; axis++)
        (out->shape[axis] == 1 ? kept : reduced).shape[axis] = 1;
    nest outputs = nest_over(launch->lanes, &kept, y, out), terms = nest_over(1, &reduced, y);
    nest in_one_lane = nest_over(1, &kept, y, out);
    int64_t adjacent = in_one_lane.strides[0][X] == 1 ? in_one_lane.counts[0] : 1;
    with_number(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        over_axes<T> axes = {outputs, terms, (const T *)x->data, y ? (const T *)y->data : nullptr,
                             out->data};
        if (launch->kernel == LF_KERNEL_SUM)
            reduce(gpu, summing<T>{axes, (wide<T>)launch->attrs->sum.scale}, outputs.count(),
                   terms.count(), adjacent);
        else if (launch->kernel == LF_KERNEL_LENGTH)
            reduce(gpu, measuring<T>{axes, launch->attrs->sum}, outputs.count(), terms.count(),
                   adjacent);
        else
            reduce(gpu,
                   maximising<T>{axes, launch->kernel == LF_KERNEL_ARGMAX,
                                 T(launch->kernel == LF_KERNEL_MIN ? -1 : 1)},
                   outputs.count(), terms.count(), adjacent);
    });
}

void lf_gpu_cumsum(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    int axis = launch->attrs->along.axis;
    lf_array starts = *out;
    starts.shape[axis] = 1;
    nest lines = nest_over(launch->lanes, &starts, x);
    with_number(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        for_each(gpu, lines.count(),
                 running_sum<T>{lines, (const T *)x->data, (T *)out->data, out->shape[axis],
                                x->stride[axis], out->stride[axis], launch->attrs->along.from_end});
    });
}
