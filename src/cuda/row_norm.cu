/* Layer and RMS norm, in core/backend/backend.h's letters. A team measures a row and writes its
 * results. A reduction then finds the sums over the rows, from what the teams have noted. */
#include "core/backend/rows.h"
#include "cuda/teams.cuh"

namespace {

template <class Term> __device__ double mean_of(const team &t, int64_t C, Term term) {
    return t.sum(term) / (double)C;
}

/* How a row of x becomes h. The remainder is what rounding took from the mean. */
template <class T> struct standard {
    T unit, mean, remainder, factor, r;

    __device__ T centred(T x) const {
        return x * unit - mean - remainder;
    }
    __device__ T h(T x) const {
        return centred(x) * factor;
    }
};

/* D(v), from <v> and <v h>. */
template <class T> struct projection {
    T mean, along;

    __device__ T operator()(T v, T h) const {
        return v - mean - h * along;
    }
};

/* What the sums over the rows need to know of one. */
template <class T> struct note {
    standard<T> of_x;
    projection<T> of_u;
};

/* A team's row in an array that can be absent, and is then zero. */
template <class T> struct line {
    const T *at;

    template <class Index> __device__ T operator[](Index i) const {
        return at ? at[i] : 0;
    }
};

template <class T> struct row_norm {
    laned<const T> x, gamma;
    int64_t N, C;
    double root_eps;
    bool centres;

    __device__ standard<T> measure(const team &t, const T *xs) const {
        T largest = t.fold(
            T(0), [&](int c) { return fabs(xs[c]); }, [](T a, T b) { return fmax(a, b); });
        standard<T> s = {(T)lf_row_unit(largest, root_eps, sizeof(T))};
        if (centres) {
            double mean = mean_of(t, C, [&](int c) { return xs[c] * s.unit; });
            s.mean = (T)mean;
            s.remainder = (T)(sizeof(T) < sizeof mean ? mean - s.mean : mean_of(t, C, [&](int c) {
                return s.centred(xs[c]);
            }));
        }
        double variance = mean_of(t, C, [&](int c) { return s.centred(xs[c]) * s.centred(xs[c]); });
        const lf_row_factors factors = lf_row_factors_of(variance, root_eps, s.unit);
        s.factor = (T)factors.for_h;
        s.r = (T)factors.r;
        return s;
    }
    template <class V, class H> __device__ projection<T> project(const team &t, V v, H h) const {
        return {centres ? (T)mean_of(t, C, v) : 0,
                (T)mean_of(t, C, [&](int c) { return v(c) * h(c); })};
    }
};

template <class T> struct normalising : row_norm<T> {
    laned<const T> beta;
    laned<T> y;

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, start = split_off(lane, this->N) * this->C;
        const T *xs = &this->x(lane, start), *gammas = &this->gamma(lane, 0),
                *betas = &beta(lane, 0);
        T *ys = &y(lane, start);
        const standard<T> s = this->measure(t, xs);
        t.each([&](int c) { ys[c] = gammas[c] * s.h(xs[c]) + betas[c]; });
    }
};

template <class T> struct differentiating : row_norm<T> {
    laned<const T> g, addend;
    laned<T> for_x;
    note<T> *notes; /* can be null */

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, start = split_off(lane, this->N) * this->C;
        const T *xs = &this->x(lane, start), *gs = &g(lane, start), *gammas = &this->gamma(lane, 0);
        const standard<T> s = this->measure(t, xs);
        if (t.is_leader && notes)
            notes[t.row] = {s};
        if (!for_x.data)
            return;
        const auto h = [&](int c) { return s.h(xs[c]); };
        const auto G = [&](int c) { return gammas[c] * gs[c]; };
        const projection<T> of_G = this->project(t, G, h);
        const line<T> addends = {addend.or_null(lane, start)};
        T *out = &for_x(lane, start);
        t.each([&](int c) { out[c] = addends[c] + s.r * of_G(G(c), h(c)); });
    }
};

template <class T> struct differentiating_twice : differentiating<T> {
    laned<const T> u, p, q;
    laned<T> for_g;

    __device__ void operator()(const team &t) const {
        int64_t lane = t.row, start = split_off(lane, this->N) * this->C;
        const T *xs = &this->x(lane, start), *gs = &this->g(lane, start),
                *gammas = &this->gamma(lane, 0);
        const line<T> us = {u.or_null(lane, start)}, ps = {p.or_null(lane, 0)},
                      qs = {q.or_null(lane, 0)}, addends = {this->addend.or_null(lane, start)};
        const standard<T> s = this->measure(t, xs);
        const auto h = [&](int c) { return s.h(xs[c]); };
        const auto G = [&](int c) { return gammas[c] * gs[c]; };
        const auto pg = [&](int c) { return ps[c] * gs[c]; };
        const projection<T> of_u = this->project(
            t, [&](int c) { return us[c]; }, h);
        const auto r_D_u = [&](int c) { return s.r * of_u(us[c], h(c)); };
        if (t.is_leader && this->notes)
            this->notes[t.row] = {s, of_u};
        if (T *out = for_g.or_null(lane, start))
            t.each([&](int c) { out[c] = gammas[c] * r_D_u(c) + ps[c] * h(c) + qs[c]; });
        if (!this->for_x.data)
            return;
        const projection<T> of_G = this->project(t, G, h), of_pg = this->project(t, pg, h);
        T r_T = s.r * (T)mean_of(t, this->C, [&](int c) { return us[c] * of_G(G(c), h(c)); });
        T *out = &this->for_x(lane, start);
        t.each([&](int c) {
            T bend = s.r * of_u.along * of_G(G(c), h(c)) + of_G.along * r_D_u(c) + r_T * h(c);
            out[c] = addends[c] + s.r * (of_pg(pg(c), h(c)) - bend);
        });
    }
};

/* [g h] and [g], or in the second derivative r [g D(u)]. */
template <class T> struct summing_rows {
    struct Total {
        double for_gamma, for_beta;
    };
    laned<const T> x, g, u;
    laned<T> for_gamma, for_beta;
    const note<T> *notes;
    int64_t N, C;
    bool is_second;

    __device__ static Total nothing() {
        return {};
    }
    __device__ static Total merge(Total a, Total b) {
        return {a.for_gamma + b.for_gamma, a.for_beta + b.for_beta};
    }
    __device__ auto along(int64_t lane) const {
        int64_t c = split_off(lane, C);
        return [this, xs = &x(lane, c), gs = &g(lane, c), us = line<T>{u.or_null(lane, c)},
                rows = notes + lane * N](Total &total, int64_t n) {
            const note<T> own = rows[n];
            T h = own.of_x.h(xs[n * C]), weight = gs[n * C];
            total.for_gamma += weight * (is_second ? own.of_x.r * own.of_u(us[n * C], h) : h);
            total.for_beta += weight;
        };
    }
    __device__ void finish(int64_t lane, Total total) const {
        int64_t c = split_off(lane, C);
        if (for_gamma.data)
            for_gamma(lane, c) = (T)total.for_gamma;
        if (for_beta.data)
            for_beta(lane, c) = (T)total.for_beta;
    }
};

template <class T>
row_norm<T> norm_of(const lf_launch *launch, const lf_array *const *x_and_gamma) {
    const lf_row_norm_attrs &attrs = launch->attrs->row_norm;
    const lf_array *x = x_and_gamma[0], *gamma = x_and_gamma[1];
    return {x, gamma, lf_row_count(x), gamma->shape[0], sqrt(attrs.eps), attrs.centres};
}

template <class T> void normalise(lf_gpu *gpu, const lf_launch *launch) {
    const row_norm<T> norm = norm_of<T>(launch, launch->in);
    by_teams(gpu, normalising<T>{norm, launch->in[2], launch->out[0]}, launch->lanes * norm.N,
             norm.C);
}

template <class T> void differentiate(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *const *in = launch->in, *const *out = launch->out;
    bool is_second = launch->kernel == LF_KERNEL_ROW_NORM_GRAD2;
    const lf_array *for_gamma = out[is_second ? 2 : 1], *for_beta = is_second ? nullptr : out[2];
    const row_norm<T> norm = norm_of<T>(launch, in + LF_ROW_X);
    int64_t rows = launch->lanes * norm.N;
    auto *notes = for_gamma || for_beta
                      ? (note<T> *)lf_gpu_workspace(gpu, (size_t)rows * sizeof(note<T>))
                      : nullptr;
    const differentiating<T> first = {norm, in[LF_ROW_G], in[LF_ROW_ADDEND], out[0], notes};
    if (is_second)
        by_teams(gpu,
                 differentiating_twice<T>{first, in[LF_ROW_U], in[LF_ROW_P], in[LF_ROW_Q], out[1]},
                 rows, norm.C);
    else
        by_teams(gpu, first, rows, norm.C);
    if (notes)
        reduce(gpu,
               summing_rows<T>{norm.x, first.g, in[LF_ROW_U], for_gamma, for_beta, notes, norm.N,
                               norm.C, is_second},
               launch->lanes * norm.C, norm.N, {spread_of(norm.C).width, 16});
}

} // namespace

void lf_gpu_row_norm(lf_gpu *gpu, const lf_launch *launch) {
    with_float(launch->in[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        (launch->kernel == LF_KERNEL_ROW_NORM ? normalise<T> : differentiate<T>)(gpu, launch);
    });
}
