/* Linear systems. The factorisation and the substitutions halve their work again and again
 * (Toledo, 1997), so nearly all of it is matrix products on the register tile.
 *
 * The tile can only add. So a substitution finds the negative of its solution, z = -T^-1 b, for
 * which z[i] = -(b[i] + sum(t[i, j] z[j])) / t[i, i]. Two in a row give the true sign. */
#include "core/backend/scalar.h"
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/conv.h"
#include "cpu/tuned/folds.h"

enum {
    PANEL = 16,      /* columns that are eliminated one by one */
    MOST_ROWS = 48,  /* of one product, */
    MOST_TERMS = 128 /* and the length of its sums */
};

/* One triangle of the factors, or of their transpose. */
typedef struct triangle {
    const real *at;
    int64_t row_step, column_step;
    bool is_upper, has_diagonal;
} triangle;

/* Some columns of a row-major matrix. */
typedef struct strip {
    real *at;
    int64_t stride, width;
} strip;

/* z[rows] += t[rows, terms] z[terms]. */
typedef struct update {
    const triangle *t;
    strip z;
    range rows, terms;
} update;

static void update_chunk(void *context, int64_t chunk) {
    const update *u = context;
    const triangle *t = u->t;
    int64_t first = u->rows.first + chunk * MOST_ROWS;
    int64_t count = smaller(MOST_ROWS, u->rows.end - first);
    tile_row rows[MOST_ROWS];
    list_rows(rows, count, t->row_step);
    for (int64_t term = u->terms.first; term < u->terms.end; term += MOST_TERMS) {
        tile_run run = {term * t->column_step, term * u->z.stride,
                        smaller(MOST_TERMS, u->terms.end - term)};
        tile_product product = {.a = t->at + first * t->row_step,
                                .b = u->z.at,
                                .out = u->z.at + first * u->z.stride,
                                .a_step = t->column_step,
                                .b_step = u->z.stride,
                                .out_stride = u->z.stride,
                                .width = u->z.width,
                                .runs = &run,
                                .run_count = 1};
        accumulate(&product);
        TUNED(multiply)(&product, rows, count);
    }
}

static void run_update(update u) {
    lf_parallel_for(divide_up(u.rows.end - u.rows.first, MOST_ROWS), update_chunk, &u);
}

static void divide_row(real *row, int64_t count, real divisor) {
    for (int64_t j = 0; j < count; j++)
        row[j] /= divisor;
}

static void negate_row(real *row, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        row[j] = -row[j];
}

static void subtract_row(real *restrict row, const real *restrict other, int64_t count,
                         real factor) {
    for (int64_t j = 0; j < count; j++)
        row[j] -= factor * other[j];
}

static void exchange_rows(strip z, int64_t i, int64_t other) {
    real *restrict first = z.at + i * z.stride, *restrict second = z.at + other * z.stride;
    for (int64_t j = 0; i != other && j < z.width; j++) {
        real own = first[j];
        first[j] = second[j];
        second[j] = own;
    }
}

/* Turns b into z, in some rows that have already had the terms of all earlier ones. */
static void substitute(const triangle *t, strip z, range rows) {
    if (rows.end - rows.first > 1) {
        int64_t middle = (rows.first + rows.end) / 2;
        range top = {rows.first, middle}, bottom = {middle, rows.end};
        range earlier = t->is_upper ? bottom : top, later = t->is_upper ? top : bottom;
        substitute(t, z, earlier);
        run_update((update){t, z, later, earlier});
        substitute(t, z, later);
    } else if (t->has_diagonal) {
        divide_row(z.at + rows.first * z.stride, z.width,
                   -t->at[rows.first * (t->row_step + t->column_step)]);
    } else {
        negate_row(z.at + rows.first * z.stride, z.width);
    }
}

typedef struct elimination {
    real *a;
    int64_t *pivots, M;
    real *panel; /* room for PANEL columns */
} elimination;

/* The first largest magnitude. A NaN counts as an infinity. */
static int64_t place_of_largest(const real *column, range rows) {
    vec sizes = {0};
    for (int64_t i = rows.first; i < rows.end; i += VEC_SIZE) {
        vec next = vec_abs(load_some(column + i, (int)smaller(VEC_SIZE, rows.end - i)));
        sizes = vec_at_least(sizes, vec_select(vec_is_nan(next), vec_splat(INFINITY), next));
    }
    real largest = vec_largest(sizes);
    int64_t place = rows.first;
    while (place + VEC_SIZE < rows.end && !vec_any(~(vec_abs(vec_load(column + place)) < largest)))
        place += VEC_SIZE;
    while (BY_TYPE(fabsf, fabs)(column[place]) < largest)
        place++;
    return place;
}

/* It works on a column-major copy, where vectors lie along the columns. */
static void eliminate_panel(const elimination *e, range columns) {
    int64_t M = e->M, width = columns.end - columns.first, height = M - columns.first;
    real *corner = e->a + columns.first * (M + 1);
    TUNED(transpose)(e->panel, height, corner, M, height, width);
    for (int64_t k = 0; k < width; k++) {
        real *column = e->panel + k * height;
        int64_t pivot = place_of_largest(column, (range){k, height});
        e->pivots[columns.first + k] = columns.first + pivot;
        exchange_rows((strip){e->a, M, M}, columns.first + k, columns.first + pivot);
        for (real *other = e->panel; other < e->panel + width * height; other += height)
            exchange_rows((strip){other, 1, 1}, k, pivot);
        divide_row(column + k + 1, height - k - 1, column[k]);
        for (real *later = column + height; later < e->panel + width * height; later += height)
            subtract_row(later + k + 1, column + k + 1, height - k - 1, later[k]);
    }
    TUNED(transpose)(corner, M, e->panel, height, width, height);
}

/* Of columns that have already had the terms of all earlier ones. */
static void eliminate(const elimination *e, range columns) {
    int64_t panels = divide_up(columns.end - columns.first, PANEL);
    if (panels == 1) {
        eliminate_panel(e, columns);
        return;
    }
    range left = {columns.first, columns.first + panels / 2 * PANEL};
    eliminate(e, left);
    triangle lower = {e->a, e->M, 1};
    strip right = {e->a + left.end, e->M, columns.end - left.end};
    substitute(&lower, right, left);
    run_update((update){&lower, right, {left.end, e->M}, left});
    for (int64_t i = left.first; i < left.end; i++)
        negate_row(right.at + i * right.stride, right.width);
    eliminate(e, (range){left.end, columns.end});
}

static bool is_lost(real pivot, double terms, int64_t count) {
    return lf_is_lost_pivot(pivot, terms, count, BY_TYPE(FLT_EPSILON, DBL_EPSILON));
}

static double terms_of_pivot(const real *factors, int64_t M, int64_t k) {
    double terms = 0;
    for (int64_t j = 0; j < k; j++)
        terms += fabs((double)factors[k * M + j] * factors[j * M + k]);
    return terms;
}

/* No multiplier exceeds 1, so the sums of U's columns bound the pivots' terms. They are found by
 * rows, which is faster, and clear most pivots. */
static bool is_singular(const elimination *e) {
    real *restrict bounds = e->panel;
    memset(bounds, 0, (size_t)e->M * sizeof(real));
    for (int64_t k = 0; k < e->M; k++) {
        const real *row = e->a + k * e->M;
        bool is_in_doubt = isinf(bounds[k]) || is_lost(row[k], bounds[k], k);
        if (is_in_doubt && is_lost(row[k], terms_of_pivot(e->a, e->M, k), k))
            return true;
        for (int64_t j = k + 1; j < e->M; j++)
            bounds[j] += BY_TYPE(fabsf, fabs)(row[j]);
    }
    return false;
}

loft_status TUNED(lu)(const lf_launch *launch) {
    const lf_array *a = launch->in[0];
    int64_t M = a->shape[a->rank - 1], count = lf_array_count(a) / (M * M), done = 0;
    size_t bytes = (size_t)(PANEL * M) * sizeof(real);
    elimination e = {launch->out[0]->data, launch->out[1]->data, M, lf_scratch_take(bytes)};
    if (!e.panel)
        return LOFT_ERROR_MEMORY;
    for (; done < count; done++, e.a += M * M, e.pivots += M) {
        memcpy(e.a, (const real *)a->data + done * M * M, (size_t)(M * M) * sizeof(real));
        eliminate(&e, (range){0, M});
        if (is_singular(&e))
            break;
    }
    lf_scratch_give(e.panel, bytes);
    if (done < count && launch->bad_index)
        *launch->bad_index = done;
    return done < count ? LOFT_ERROR_SOLVER : LOFT_OK;
}

static void solve_one(const real *factors, const int64_t *pivots, int64_t M, strip x,
                      bool transposes) {
    triangle lower = {factors, transposes ? 1 : M, transposes ? M : 1, false, transposes};
    triangle upper = {factors, lower.row_step, lower.column_step, true, !transposes};
    for (int64_t i = 0; i < M && !transposes; i++)
        exchange_rows(x, i, pivots[i]);
    substitute(&lower, x, (range){0, M});
    substitute(&upper, x, (range){0, M});
    for (int64_t i = M - 1; i >= 0 && transposes; i--)
        exchange_rows(x, i, pivots[i]);
}

loft_status TUNED(solve)(const lf_launch *launch) {
    const lf_array *x = launch->out[0];
    lf_array solutions = lf_corners_of(x), factors = lf_corners_of(launch->in[0]);
    lf_array pivots = lf_corners_of(launch->in[1]);
    int64_t M = x->shape[x->rank - 2], N = x->shape[x->rank - 1];
    memcpy(x->data, launch->in[2]->data, (size_t)lf_array_count(x) * sizeof(real));
    loop loops[LOFT_MAX_RANK + 2];
    lf_plan_loops(loops, (const lf_array *[MOST_OPERANDS]){&solutions, &factors, &pivots}, 1);
    for (int64_t i = 0, count = lf_array_count(&solutions); i < count; i++) {
        int64_t at[MOST_OPERANDS] = {0};
        advance_by(at, loops, i);
        solve_one((const real *)factors.data + at[1], (const int64_t *)pivots.data + at[2], M,
                  (strip){(real *)x->data + at[0], N, N}, launch->attrs->transposes);
    }
    return LOFT_OK;
}
