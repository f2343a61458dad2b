/* Softmax, its derivatives and cross-entropy, a row at a time. Each keeps the largest p apart from
 * the sum of the others, which is 1 - p with all its digits. */
#include "core/backend/scalar.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

/* The elements of x from `start` on. p = exp(x - shift) / (1 + rest). */
typedef struct row {
    const lf_array *x;
    int64_t start;
    double top, shift, rest;
} row;

static int64_t width_of(const lf_array *x) {
    return x->shape[x->rank - 1];
}

/* x - shift, which is 0 for two infinities. */
static double gap_at(const row *r, int64_t c) {
    double x = lf_get(r->x, r->start + c);
    return x == r->shift ? 0 : x - r->shift;
}

/* Writes p for the row number n. */
static row softmax_row(const lf_array *x, int64_t n, const lf_array *p) {
    int64_t C = width_of(x), best = 0;
    row r = {x, n * C, -INFINITY};
    for (int64_t c = 0; c < C; c++) {
        if (lf_beats(lf_get(x, r.start + c), r.top)) {
            r.top = lf_get(x, r.start + c);
            best = c;
        }
    }
    r.shift = r.top == -INFINITY ? 0 : r.top;
    lf_total rest = {0};
    for (int64_t c = 0; c < C; c++)
        if (c != best)
            lf_total_add(&rest, exp(gap_at(&r, c)));
    r.rest = lf_total_value(rest);
    for (int64_t c = 0; c < C; c++)
        lf_set(p, r.start + c, exp(gap_at(&r, c)) / (1 + r.rest));
    return r;
}

loft_status lf_reference_softmax(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *log_p = launch->out[1], *log_total = launch->out[2];
    for (int64_t n = 0, rows = lf_row_count(x); n < rows; n++) {
        row r = softmax_row(x, n, launch->out[0]);
        for (int64_t c = 0; log_p && c < width_of(x); c++)
            lf_set(log_p, r.start + c, gap_at(&r, c) - log1p(r.rest));
        if (log_total)
            lf_set(log_total, n, r.top + log1p(r.rest));
    }
    return LOFT_OK;
}

loft_status lf_reference_cross_entropy(const lf_launch *launch) {
    const lf_array *logits = launch->in[0];
    for (int64_t n = 0; n < logits->shape[0]; n++) {
        int64_t label = lf_get_whole(launch->in[1], n);
        if (!lf_check_index(launch, label, width_of(logits)))
            return LOFT_ERROR_INDEX;
        row r = softmax_row(logits, n, launch->out[1]);
        lf_set(launch->out[0], n, log1p(r.rest) - gap_at(&r, label));
        for (int64_t c = 0; c < width_of(logits); c++) {
            double p = exp(gap_at(&r, c)) / (1 + r.rest);
            double less_one = p > 0.5 ? -r.rest / (1 + r.rest) : p - 1;
            lf_set(launch->out[2], r.start + c, c == label ? less_one : p);
        }
    }
    return LOFT_OK;
}

/* The offset of a p above 1/2 in [start, end), or -1. */
static int64_t find_majority(const lf_array *p, int64_t start, int64_t end) {
    for (int64_t at = start; at < end; at++)
        if (lf_get(p, at) > 0.5)
            return at;
    return -1;
}

/* Since p sums to 1, v can be measured from any pivot. From the majority's, its term is 0. */
static void centre_row(const lf_launch *launch, int64_t start, int64_t end) {
    const lf_array *p = launch->in[0], *v = launch->in[1];
    int64_t majority = find_majority(p, start, end);
    double pivot = majority < 0 ? 0 : lf_get(v, majority), mean = 0;
    for (int64_t at = start; at < end; at++)
        mean += lf_weighed(lf_get(p, at), lf_get(v, at) - pivot);
    for (int64_t at = start; at < end; at++) {
        bool is_void = lf_get(p, at) == 0 && isinf(lf_get(v, at));
        lf_set(launch->out[0], at, is_void ? 0 : lf_get(v, at) - pivot - mean);
    }
}

static void balance_row(const lf_launch *launch, int64_t start, int64_t end) {
    const lf_array *p = launch->in[0], *v = launch->in[1];
    int64_t majority = find_majority(p, start, end);
    double own_v = majority < 0 ? 0 : lf_get(v, majority), other_p = 0, other_v = 0;
    for (int64_t at = start; at < end; at++) {
        other_p += at == majority ? 0 : lf_get(p, at);
        other_v += at == majority ? 0 : lf_get(v, at);
    }
    for (int64_t at = start; at < end; at++)
        lf_set(launch->out[0], at,
               at == majority ? own_v * other_p - lf_get(p, at) * other_v
                              : lf_get(v, at) - lf_get(p, at) * (own_v + other_v));
}

loft_status lf_reference_centre(const lf_launch *launch) {
    for (int64_t n = 0, C = width_of(launch->in[0]), rows = lf_row_count(launch->in[0]); n < rows;
         n++)
        centre_row(launch, n * C, (n + 1) * C);
    return LOFT_OK;
}

loft_status lf_reference_balance(const lf_launch *launch) {
    for (int64_t n = 0, C = width_of(launch->in[0]), rows = lf_row_count(launch->in[0]); n < rows;
         n++)
        balance_row(launch, n * C, (n + 1) * C);
    return LOFT_OK;
}
