/* Linear systems. Each step of the elimination is two launches, for all matrices and lanes at once.
 * In a substitution, a thread takes one column of the right side. */
#include "core/backend/scalar.h"
#include "cuda/launch.cuh"

namespace {

enum {
    FACTORS,
    PIVOTS
};

template <class T> __device__ void exchange(T &x, T &y) {
    T own = x;
    x = y;
    y = own;
}

template <class T> struct step {
    nest matrices;
    T *factors;
    int64_t M, k;
};

/* A thread finds a matrix's pivot, brings it up, and makes the multipliers below it. */
template <class T> struct pivoting : step<T> {
    using step<T>::M, step<T>::k;
    int64_t *pivots;
    lf_fault *fault;
    double epsilon;

    __device__ void operator()(int64_t matrix) const {
        int64_t at[MOST_OPERANDS] = {}, pivot = k;
        this->matrices.advance(at, matrix);
        T *a = this->factors + at[FACTORS];
        for (int64_t i = k + 1; i < M; i++)
            pivot = beats(fabs(a[i * M + k]), fabs(a[pivot * M + k])) ? i : pivot;
        pivots[at[PIVOTS] + k] = pivot;
        for (int64_t j = 0; j < M; j++)
            exchange(a[k * M + j], a[pivot * M + j]);
        double terms = 0;
        for (int64_t j = 0; j < k; j++)
            terms += fabs((double)a[k * M + j] * a[j * M + k]);
        if (lf_is_lost_pivot(a[k * M + k], terms, k, epsilon) && !fault->is_set)
            *fault = {1, 1};
        for (int64_t i = k + 1; i < M; i++)
            a[i * M + k] /= a[k * M + k];
    }
};

template <class T> struct eliminating : step<T> {
    using step<T>::M, step<T>::k;
    __device__ void operator()(int64_t matrix) const {
        int64_t at[MOST_OPERANDS] = {};
        int64_t j = k + 1 + split_off(matrix, M - k - 1), i = k + 1 + split_off(matrix, M - k - 1);
        this->matrices.advance(at, matrix);
        T *a = this->factors + at[FACTORS];
        a[i * M + j] -= a[i * M + k] * a[k * M + j];
    }
};

template <class T> struct substituting {
    nest matrices; /* over the solutions, the factors and the pivots, in that order */
    const T *factors;
    const int64_t *pivots;
    T *solutions;
    int64_t M, N;
    bool transposes;

    /* Finds x[i] from those in [first, end). */
    __device__ void settle(const T *t, T *x, int64_t i, int64_t first, int64_t end,
                           bool has_diagonal) const {
        double left = x[i * N];
        for (int64_t k = first; k < end; k++)
            left -= (double)t[transposes ? k * M + i : i * M + k] * x[k * N];
        x[i * N] = (T)(has_diagonal ? left / t[i * M + i] : left);
    }

    __device__ void operator()(int64_t matrix) const {
        int64_t column = split_off(matrix, N), at[MOST_OPERANDS] = {};
        matrices.advance(at, matrix);
        T *x = solutions + at[0] + column;
        const T *t = factors + at[1];
        const int64_t *exchanged = pivots + at[2];
        for (int64_t i = 0; i < M && !transposes; i++)
            exchange(x[i * N], x[exchanged[i] * N]);
        for (int64_t i = 0; i < M; i++)
            settle(t, x, i, 0, i, transposes);
        for (int64_t i = M - 1; i >= 0; i--)
            settle(t, x, i, i + 1, M, !transposes);
        for (int64_t i = M - 1; i >= 0 && transposes; i--)
            exchange(x[i * N], x[exchanged[i] * N]);
    }
};

} // namespace

void lf_gpu_lu(lf_gpu *gpu, const lf_launch *launch) {
    lf_gpu_copy(gpu, launch->in[0], launch->out[0], launch->lanes);
    lf_array factors = lf_corners_of(launch->out[0]), pivots = lf_corners_of(launch->out[1]);
    nest matrices = nest_over(launch->lanes, &factors, &pivots);
    int64_t M = launch->in[0]->shape[factors.rank - 1];
    with_float(factors.dtype, [&](auto zero) {
        using T = decltype(zero);
        for (int64_t k = 0; k < M; k++) {
            step<T> next = {matrices, (T *)factors.data, M, k};
            for_each(gpu, matrices.count(),
                     pivoting<T>{next, (int64_t *)pivots.data, (lf_fault *)gpu->backend.fault,
                                 lf_dtypes[factors.dtype].epsilon});
            for_each(gpu, matrices.count() * (M - k - 1) * (M - k - 1), eliminating<T>{next});
        }
    });
}

void lf_gpu_solve(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *x = launch->out[0];
    lf_gpu_copy(gpu, launch->in[2], x, launch->lanes);
    lf_array solutions = lf_corners_of(x), factors = lf_corners_of(launch->in[0]);
    lf_array pivots = lf_corners_of(launch->in[1]);
    nest matrices = nest_over(launch->lanes, &solutions, &factors, &pivots);
    int64_t M = x->shape[x->rank - 2], N = x->shape[x->rank - 1];
    with_float(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        for_each(gpu, matrices.count() * N,
                 substituting<T>{matrices, (const T *)factors.data, (const int64_t *)pivots.data,
                                 (T *)x->data, M, N, launch->attrs->transposes});
    });
}
