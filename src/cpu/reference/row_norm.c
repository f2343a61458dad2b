/* Layer and RMS norm, a row at a time. */
#include "core/backend/scalar.h"
#include "core/backend/scratch.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <string.h>

/* Rows of C doubles. `sums` has two, for the outputs that are sums over the rows. */
typedef struct row {
    const lf_launch *launch;
    int64_t C, start;
    double r;
    double *h, *D_G, *D_u, *D_pg, *sums;
} row;

/* <x y>, or <x> if y is null. */
static double mean_of(const row *r, const double *x, const double *y) {
    lf_total total = {0};
    for (int64_t c = 0; c < r->C; c++)
        lf_total_add(&total, x[c] * (y ? y[c] : 1));
    return lf_total_value(total) / (double)r->C;
}

/* The second mean is what rounding took from the first. */
static void standardise(row *r, const lf_array *x) {
    const lf_row_norm_attrs *norm = &r->launch->attrs->row_norm;
    for (int64_t c = 0; c < r->C; c++)
        r->h[c] = lf_get(x, r->start + c);
    for (int pass = 0; pass < 2 && norm->centres; pass++) {
        double mean = mean_of(r, r->h, NULL);
        for (int64_t c = 0; c < r->C; c++)
            r->h[c] -= mean;
    }
    double deviation = sqrt(norm->eps);
    for (int64_t c = 0; c < r->C; c++)
        deviation = lf_hypotenuse(deviation, r->h[c] / sqrt((double)r->C));
    for (int64_t c = 0; c < r->C; c++)
        r->h[c] /= deviation;
    r->r = 1 / deviation;
}

/* Writes D(v) for v = scales rows, where null rows are 0 and null scales 1. Returns <v h>. */
static double project(const row *r, double *D_v, const lf_array *rows, const lf_array *scales) {
    for (int64_t c = 0; c < r->C; c++)
        D_v[c] = lf_get_or_zero(rows, r->start + c) * (scales ? lf_get(scales, c) : 1);
    double mean = r->launch->attrs->row_norm.centres ? mean_of(r, D_v, NULL) : 0;
    double along = mean_of(r, D_v, r->h);
    for (int64_t c = 0; c < r->C; c++)
        D_v[c] = D_v[c] - mean - r->h[c] * along;
    return along;
}

static void set_if_present(const lf_array *array, int64_t offset, double value) {
    if (array)
        lf_set(array, offset, value);
}

static void write_norm(row *r) {
    const lf_array *const *in = r->launch->in;
    standardise(r, in[0]);
    for (int64_t c = 0; c < r->C; c++)
        lf_set(r->launch->out[0], r->start + c, lf_get(in[1], c) * r->h[c] + lf_get(in[2], c));
}

static void write_grad(row *r) {
    const lf_array *const *in = r->launch->in;
    standardise(r, in[LF_ROW_X]);
    project(r, r->D_G, in[LF_ROW_G], in[LF_ROW_GAMMA]);
    for (int64_t c = 0, at = r->start; c < r->C; c++, at++) {
        r->sums[c] += lf_get(in[LF_ROW_G], at) * r->h[c];
        r->sums[r->C + c] += lf_get(in[LF_ROW_G], at);
        set_if_present(r->launch->out[0], at,
                       lf_get_or_zero(in[LF_ROW_ADDEND], at) + r->r * r->D_G[c]);
    }
}

static void write_grad2(row *r) {
    const lf_array *const *in = r->launch->in, *const *out = r->launch->out;
    standardise(r, in[LF_ROW_X]);
    double G_h = project(r, r->D_G, in[LF_ROW_G], in[LF_ROW_GAMMA]);
    double u_h = project(r, r->D_u, in[LF_ROW_U], NULL), T = 0;
    project(r, r->D_pg, in[LF_ROW_P] ? in[LF_ROW_G] : NULL, in[LF_ROW_P]);
    for (int64_t c = 0; c < r->C; c++)
        T += lf_get_or_zero(in[LF_ROW_U], r->start + c) * r->D_G[c] / (double)r->C;
    for (int64_t c = 0, at = r->start; c < r->C; c++, at++) {
        double bend = u_h * r->D_G[c] + G_h * r->D_u[c] + T * r->h[c];
        r->sums[r->C + c] += r->r * lf_get(in[LF_ROW_G], at) * r->D_u[c];
        set_if_present(out[0], at,
                       lf_get_or_zero(in[LF_ROW_ADDEND], at) + r->r * (r->D_pg[c] - r->r * bend));
        set_if_present(out[1], at,
                       lf_get(in[LF_ROW_GAMMA], c) * r->r * r->D_u[c] +
                           lf_get_or_zero(in[LF_ROW_P], c) * r->h[c] +
                           lf_get_or_zero(in[LF_ROW_Q], c));
    }
}

/* The outputs 1 and 2 from `first_sum` on get the rows of `sums`. */
static loft_status write_rows(const lf_launch *launch, void (*write)(row *), int first_sum) {
    const lf_array *rows = launch->in[0];
    int64_t C = rows->shape[rows->rank - 1];
    size_t bytes = (size_t)(6 * C) * sizeof(double);
    double *room = lf_scratch_take(bytes);
    if (!room)
        return LOFT_ERROR_MEMORY;
    memset(room, 0, bytes);
    row r = {launch, C, 0, 0, room, room + C, room + 2 * C, room + 3 * C, room + 4 * C};
    for (; r.start < lf_array_count(rows); r.start += C)
        write(&r);
    for (int output = first_sum; output <= 2; output++)
        for (int64_t c = 0; c < C; c++)
            set_if_present(launch->out[output], c, r.sums[(output - 1) * C + c]);
    lf_scratch_give(room, bytes);
    return LOFT_OK;
}

loft_status lf_reference_row_norm(const lf_launch *launch) {
    return write_rows(launch, write_norm, 1);
}

loft_status lf_reference_row_norm_grad(const lf_launch *launch) {
    return write_rows(launch, write_grad, 1);
}

loft_status lf_reference_row_norm_grad2(const lf_launch *launch) {
    return write_rows(launch, write_grad2, 2);
}
