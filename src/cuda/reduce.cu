/* Sums, lengths, extremes and running sums over axes. */
#include "core/backend/scalar.h"
#include "cuda/packs.cuh"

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

    /* One output's elements of x, and of y or null. */
    struct terms {
        const T *x, *y;

        __device__ wide<T> operator()(const nest &loops, int64_t i) const {
            int64_t at[MOST_OPERANDS] = {};
            loops.advance(at, i);
            return y ? times((wide<T>)x[at[X]], (wide<T>)y[at[Y]]) : x[at[X]];
        }
        __device__ several<wide<T>> pack_at(int64_t in_x, int64_t in_y) const {
            pack<T> xs = load(x + in_x), ys = y ? load(y + in_y) : pack<T>{{1, 1, 1, 1}};
            several<wide<T>> products;
            for (int v = 0; v < PACK; v++)
                products.at[v] = y ? (wide<T>)xs[v] * ys[v] : xs[v];
            return products;
        }
    };

    __device__ terms terms_of(int64_t output) const {
        int64_t at[MOST_OPERANDS] = {};
        kept.advance(at, output);
        return {x + at[X], y ? y + at[Y] : nullptr};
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

    __device__ static Total total_of(Total term) {
        return term;
    }
    __device__ static Total merge(Total a, Total b) {
        return plus(a, b);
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

    __device__ static double total_of(double term) {
        return SQUARES ? term * term : term;
    }
    __device__ static double merge(double a, double b) {
        return SQUARES ? a + b : lf_hypotenuse(a, b);
    }
    __device__ void finish(int64_t output, double total) const {
        double root = SQUARES ? sqrt(total) : total;
        this->store(output, (T)lf_hypotenuse(sqrt(attrs.scale) * root, sqrt(attrs.offset)));
    }
};

/* A sum or a length, with any strides. Each row is a run of terms. */
template <class Sum> struct by_elements : Sum {
    int run;

    __device__ static typename Sum::Total nothing() {
        return 0;
    }
    __device__ auto along(int64_t output) const {
        return [this, terms = this->terms_of(output)](typename Sum::Total &total, int64_t row) {
#pragma unroll 1
            for (int64_t i = row * run; i < (row + 1) * run; i++)
                total = Sum::merge(total, Sum::total_of(terms(this->reduced, i)));
        };
    }
};

/* The terms are neighbours, and each row is a pack of them. */
template <class Sum> struct by_packs_of_terms : Sum {
    __device__ static double nothing() {
        return 0;
    }
    __device__ auto along(int64_t output) const {
        return [terms = this->terms_of(output)](double &total, int64_t row) {
            for (double term : terms.pack_at(row * PACK, row * PACK).at)
                total += Sum::total_of(term);
        };
    }
};

/* The outputs are neighbours, and each column is a pack of them. */
template <class Sum> struct by_packs_of_outputs : Sum {
    using Total = several<double>;

    __device__ static Total nothing() {
        return {};
    }
    __device__ static Total merge(Total a, Total b) {
        for (int v = 0; v < PACK; v++)
            a.at[v] += b.at[v];
        return a;
    }
    __device__ auto along(int64_t column) const {
        return [this, terms = this->terms_of(column * PACK)](Total &total, int64_t row) {
            const int64_t *strides = this->reduced.strides[0];
            Total products = terms.pack_at(row * strides[X], row * strides[Y]);
            for (int v = 0; v < PACK; v++)
                total.at[v] += Sum::total_of(products.at[v]);
        };
    }
    __device__ void finish(int64_t column, Total total) const {
        for (int v = 0; v < PACK; v++)
            Sum::finish(column * PACK + v, total.at[v]);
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
    __device__ auto along(int64_t output) const {
        return [this, terms = this->terms_of(output)](Total &best, int64_t i) {
            best = merge(best, {sign * (T)terms(this->reduced, i), i});
        };
    }
    __device__ void finish(int64_t output, Total best) const {
        wants_place ? this->store(output, best.place) : this->store(output, sign * best.value);
    }
};

/* Whether the innermost loop runs over whole packs of x, and of y if there is one. */
bool has_packs(const nest &loops, const lf_array *y) {
    return loops.counts[0] % PACK == 0 && loops.strides[0][X] == 1 &&
           (!y || loops.strides[0][Y] == 1);
}

bool inputs_step_by_packs(const nest &loops, int first) {
    return steps_by_packs(loops, X, first) && steps_by_packs(loops, Y, first);
}

/* The outputs of one lane choose the order of the sum. Arrays that are not aligned keep to it, so
 * the bits do not depend on where a tensor lies. */
template <class Sum>
void add_up(lf_gpu *gpu, const lf_launch *launch, const Sum &sum, const nest &in_one_lane,
            spread plainly) {
    const lf_array *x = launch->in[0], *y = launch->in[1];
    const nest &kept = sum.kept, &reduced = sum.reduced;
    bool may_pack = x->dtype == LOFT_F32 && reduced.depth == 1;
    bool packs_terms = may_pack && has_packs(reduced, y);
    bool packs_outputs = may_pack && !packs_terms && has_packs(in_one_lane, y);
    spread wanted = packs_outputs ? spread_of_packs(in_one_lane.counts[0], 32)
                    : packs_terms ? spread{1, 16}
                                  : plainly;
    int run = packs_terms ? PACK : 1;
    int64_t outputs = kept.count(), rows = reduced.count() / run;
    if constexpr (std::is_same_v<decltype(sum.x), const float *>) {
        bool is_aligned = start_at_packs({x, y}) && inputs_step_by_packs(kept, packs_outputs) &&
                          inputs_step_by_packs(reduced, packs_terms);
        if (is_aligned && packs_terms)
            return reduce(gpu, by_packs_of_terms<Sum>{sum}, outputs, rows, wanted);
        if (is_aligned && packs_outputs)
            return reduce(gpu, by_packs_of_outputs<Sum>{sum}, outputs / PACK, rows, wanted);
    }
    reduce(gpu, by_elements<Sum>{sum, run}, outputs, rows, wanted);
}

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
    spread plainly = spread_of(in_one_lane.strides[0][X] == 1 ? in_one_lane.counts[0] : 1);
    with_number(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        over_axes<T> axes = {outputs, terms, (const T *)x->data, y ? (const T *)y->data : nullptr,
                             out->data};
        if (launch->kernel == LF_KERNEL_SUM)
            add_up(gpu, launch, summing<T>{axes, (wide<T>)launch->attrs->sum.scale}, in_one_lane,
                   plainly);
        else if (launch->kernel != LF_KERNEL_LENGTH)
            reduce(gpu,
                   maximising<T>{axes, launch->kernel == LF_KERNEL_ARGMAX,
                                 T(launch->kernel == LF_KERNEL_MIN ? -1 : 1)},
                   outputs.count(), terms.count(), plainly);
        else if constexpr (std::is_floating_point_v<T>)
            add_up(gpu, launch, measuring<T>{axes, launch->attrs->sum}, in_one_lane, plainly);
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
