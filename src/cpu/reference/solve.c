/* Linear systems, by Gaussian elimination with partial pivoting. */
#include "core/backend/scalar.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <string.h>

/* One of an array's matrices, or its transpose. */
typedef struct matrix {
    const lf_array *array;
    int64_t corner, row_step, column_step;
} matrix;

static matrix matrix_under(const lf_array *array, const lf_cursor *corner) {
    return (matrix){array, lf_offset(array, corner), array->shape[array->rank - 1], 1};
}

static double get(matrix m, int64_t i, int64_t j) {
    return lf_get(m.array, m.corner + i * m.row_step + j * m.column_step);
}

static void set(matrix m, int64_t i, int64_t j, double value) {
    lf_set(m.array, m.corner + i * m.row_step + j * m.column_step, value);
}

static void exchange_rows(matrix m, int64_t i, int64_t other) {
    for (int64_t j = 0; j < m.row_step; j++) {
        double own = get(m, i, j);
        set(m, i, j, get(m, other, j));
        set(m, other, j, own);
    }
}

/* x[i, j] less the sum of t[i, k] x[k, j] over first <= k < end. */
static double remainder_of(matrix x, int64_t i, int64_t j, matrix t, int64_t first, int64_t end) {
    double left = get(x, i, j);
    for (int64_t k = first; k < end; k++)
        left -= get(t, i, k) * get(x, k, j);
    return left;
}

/* Doolittle's order, a column at a time. False if the matrix is singular. */
static bool factor(matrix a, matrix pivots, int64_t M) {
    for (int64_t k = 0; k < M; k++) {
        int64_t pivot = k;
        for (int64_t i = 0; i < M; i++) {
            set(a, i, k, remainder_of(a, i, k, a, 0, i < k ? i : k));
            pivot = i > k && lf_beats(fabs(get(a, i, k)), fabs(get(a, pivot, k))) ? i : pivot;
        }
        set(pivots, k, 0, (double)pivot);
        exchange_rows(a, k, pivot);
        double terms = 0;
        for (int64_t j = 0; j < k; j++)
            terms += fabs(get(a, k, j) * get(a, j, k));
        if (lf_is_lost_pivot(get(a, k, k), terms, k, lf_dtypes[a.array->dtype].epsilon))
            return false;
        for (int64_t i = k + 1; i < M; i++)
            set(a, i, k, get(a, i, k) / get(a, k, k));
    }
    return true;
}

static void copy_whole(const lf_array *to, const lf_array *from) {
    memcpy(to->data, from->data, (size_t)(lf_array_count(to) * lf_dtype_size(to->dtype)));
}

loft_status lf_reference_lu(const lf_launch *launch) {
    const lf_array *factors = launch->out[0], corners = lf_corners_of(factors);
    copy_whole(factors, launch->in[0]);
    lf_cursor at = lf_cursor_over(&corners);
    for (int64_t i = 0; i < lf_array_count(&corners); i++, lf_advance(&at)) {
        if (factor(matrix_under(factors, &at), matrix_under(launch->out[1], &at),
                   factors->shape[factors->rank - 1]))
            continue;
        if (launch->bad_index)
            *launch->bad_index = i;
        return LOFT_ERROR_SOLVER;
    }
    return LOFT_OK;
}

/* Transposing the factors gives the lower triangle the diagonal, and moves the exchanges last. */
static void substitute(matrix t, matrix pivots, matrix x, bool transposes) {
    int64_t M = t.row_step, N = x.row_step;
    if (transposes)
        t = (matrix){t.array, t.corner, 1, M};
    for (int64_t i = 0; i < M && !transposes; i++)
        exchange_rows(x, i, (int64_t)get(pivots, i, 0));
    for (int64_t j = 0; j < N; j++) {
        for (int64_t i = 0; i < M; i++)
            set(x, i, j, remainder_of(x, i, j, t, 0, i) / (transposes ? get(t, i, i) : 1));
        for (int64_t i = M - 1; i >= 0; i--)
            set(x, i, j, remainder_of(x, i, j, t, i + 1, M) / (transposes ? 1 : get(t, i, i)));
    }
    for (int64_t i = M - 1; i >= 0 && transposes; i--)
        exchange_rows(x, i, (int64_t)get(pivots, i, 0));
}

loft_status lf_reference_solve(const lf_launch *launch) {
    const lf_array *x = launch->out[0], corners = lf_corners_of(x);
    copy_whole(x, launch->in[2]);
    lf_cursor at = lf_cursor_over(&corners);
    for (int64_t left = lf_array_count(&corners); left > 0; left--, lf_advance(&at))
        substitute(matrix_under(launch->in[0], &at), matrix_under(launch->in[1], &at),
                   matrix_under(x, &at), launch->attrs->transposes);
    return LOFT_OK;
}
