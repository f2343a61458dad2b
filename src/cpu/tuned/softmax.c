/* Softmax, its derivatives and cross-entropy. Each keeps the largest p apart from the sum of the
 * others, which is 1 - p with all its digits. */
#include "cpu/tuned/exp.h"

#include <math.h>

/* p = exp(x - shift) / (1 + rest). */
typedef struct row {
    real top, shift;
    double rest;
} row;

/* x - shift, which is 0 for two infinities. */
INLINE vec gap_of(vec x, real shift) {
    return vec_only(x != shift, x - shift);
}

/* exp(x - shift). The exponential would magnify what the difference lost in rounding, so that is
 * found (Knuth's two-sum) and put back. */
INLINE vec power_of_gap(vec x, real shift) {
    vec gap = gap_of(x, shift), of_shift = gap - x;
    vec lost = (x - (gap - of_shift)) - (shift + of_shift), power = vec_exp(gap);
    return vec_fma(power, vec_only(vec_abs(lost) < 1, lost), power);
}

static row softmax_row(real *p, const real *x, int64_t C) {
    row r = {x[0]};
    int64_t best = 0;
    for (int64_t c = 1; c < C; c++) {
        best = x[c] > r.top ? c : best;
        r.top = x[c] > r.top ? x[c] : r.top;
    }
    r.shift = r.top == -INFINITY ? 0 : r.top;
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        store_some(p + c, power_of_gap(load_some(x + c, count), r.shift), count);
    }
    for (int64_t c = 0; c < C; c++)
        r.rest += c == best ? 0 : p[c];
    r.rest = isnan(r.top) ? NAN : r.rest;
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        store_some(p + c, load_some(p + c, count) / (real)(1 + r.rest), count);
    }
    return r;
}

loft_status TUNED(softmax)(const lf_launch *launch) {
    const lf_array *in = launch->in[0];
    int64_t C = in->shape[in->rank - 1], size = lf_array_count(in);
    if (size == 0)
        return LF_DECLINED;
    const real *x = in->data;
    real *p = launch->out[0]->data, *log_p = launch->out[1] ? launch->out[1]->data : NULL;
    real *log_total = launch->out[2] ? launch->out[2]->data : NULL;
    for (int64_t n = 0; n < size / C; n++) {
        row r = softmax_row(p + n * C, x + n * C, C);
        double excess = log_p || log_total ? log1p(r.rest) : 0;
        for (int64_t at = n * C; log_p && at < (n + 1) * C; at += VEC_SIZE) {
            int count = (int)smaller(VEC_SIZE, (n + 1) * C - at);
            store_some(log_p + at, gap_of(load_some(x + at, count), r.shift) - (real)excess, count);
        }
        if (log_total)
            log_total[n] = (real)(r.top + excess);
    }
    return LOFT_OK;
}

loft_status TUNED(cross_entropy)(const lf_launch *launch) {
    int64_t N = launch->in[0]->shape[0], C = launch->in[0]->shape[1];
    const int64_t *labels = launch->in[1]->data;
    real *loss = launch->out[0]->data, *p = launch->out[1]->data, *miss = launch->out[2]->data;
    for (int64_t n = 0; n < N; n++)
        if (labels[n] < 0 || labels[n] >= C)
            return LF_DECLINED;
    for (int64_t n = 0; n < N; n++, p += C, miss += C) {
        const real *logits = (const real *)launch->in[0]->data + n * C;
        row r = softmax_row(p, logits, C);
        real own = logits[labels[n]], share = p[labels[n]];
        loss[n] = (real)(log1p(r.rest) - (own == r.shift ? 0 : own - r.shift));
        memcpy(miss, p, (size_t)C * sizeof *p);
        miss[labels[n]] = share > 0.5 ? (real)(-r.rest / (1 + r.rest)) : share - 1;
    }
    return LOFT_OK;
}

/* The place of a p above 1/2, or -1. */
static int64_t find_majority(const real *p, int64_t C) {
    int64_t place = -1;
    for (int64_t c = 0; c < C; c++)
        place = p[c] > (real)0.5 ? c : place;
    return place;
}

static double sum_of_first(const double *totals, int64_t C) {
    double sum = 0;
    for (int64_t i = 0; i < smaller(VEC_SIZE, C); i++)
        sum += totals[i];
    return sum;
}

/* Since p sums to 1, v can be measured from any pivot. From the majority's, its term is 0. */
static void centre_row(real *out, const real *p, const real *v, int64_t C) {
    int64_t majority = find_majority(p, C);
    real pivot = majority < 0 ? 0 : v[majority];
    double totals[VEC_SIZE] = {0};
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        add_wide(totals, vec_weigh(load_some(p + c, count), load_some(v + c, count) - pivot));
    }
    real mean = (real)sum_of_first(totals, C);
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        vec own = load_some(v + c, count);
        vec_mask is_void = (load_some(p + c, count) == 0) & (vec_abs(own) == (real)INFINITY);
        store_some(out + c, vec_only(~is_void, own - pivot - mean), count);
    }
}

static void balance_row(real *out, const real *p, const real *v, int64_t C) {
    int64_t majority = -1;
    double other_p = 0, other_v = 0;
    for (int64_t c = 0; c < C; c++) {
        if (p[c] > (real)0.5) {
            majority = c;
        } else {
            other_p += p[c];
            other_v += v[c];
        }
    }
    double own_v = majority < 0 ? 0 : v[majority];
    for (int64_t c = 0; c < C; c++)
        out[c] = (real)(v[c] - p[c] * (own_v + other_v));
    if (majority >= 0)
        out[majority] = (real)(own_v * other_p - p[majority] * other_v);
}

loft_status TUNED(project)(const lf_launch *launch) {
    const lf_array *shares = launch->in[0];
    const real *p = shares->data, *v = launch->in[1]->data;
    real *out = launch->out[0]->data;
    int64_t C = shares->shape[shares->rank - 1], size = lf_array_count(shares);
    for (int64_t at = 0; at < size; at += C)
        (launch->kernel == LF_KERNEL_CENTRE ? centre_row : balance_row)(out + at, p + at, v + at,
                                                                        C);
    return LOFT_OK;
}
