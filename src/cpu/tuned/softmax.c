/* Softmax, its derivatives and cross-entropy. Each keeps the largest p apart from the sum of the
 * others, which is 1 - p with all its digits. */
#include "cpu/tuned/softmax.h"

#include "core/base/threads.h"
#include "cpu/tuned/exp.h"
#include "cpu/tuned/folds.h"

/* p = exp(x - shift) / (1 + rest). */
typedef struct row {
    real top, shift;
    double rest;
} row;

/* x - shift, which is 0 for two infinities. */
INLINE vec gap_of(vec x, real shift) {
    return vec_only(x != shift, x - shift);
}

/* exp(x - shift), where x is not above shift. The exponential would magnify what the difference
 * lost in rounding, so that is found (Knuth's two-sum) and put back. An underflow is slow, and a
 * masked row has many, so a result of 0 does not come from one. */
INLINE vec power_of_gap(vec x, real shift) {
    vec gap = x - shift, of_shift = gap - x;
    vec lost = (x - (gap - of_shift)) - (shift + of_shift);
    vec n = nearest_doubling(gap);
    vec r = vec_fma(n, vec_splat(-LOG_2_HIGH), gap) + vec_fma(n, vec_splat(-LOG_2_LOW), lost);
    vec fraction = 1 + vec_fma(r * r, POLYNOMIAL(EXP, r), r);
    return vec_only(~(gap < EXP_LEAST), vec_scale(fraction, n));
}

/* Writes exp(x - shift), adds those that are below 1 to `sum`, and counts the others. */
INLINE void add_powers(real *p, const real *x, int count, real shift, vec *sum, vec *ties) {
    vec logits = load_padded(x, count, -INFINITY), one = vec_splat(1);
    vec_mask is_top = logits == shift;
    vec below = vec_only(~is_top, power_of_gap(logits, shift));
    store_some(p, vec_select(is_top, one, below), count);
    *sum += below;
    *ties += vec_only(is_top, one);
}

INLINE void scale_row(real *p, int64_t C, real factor) {
    int64_t c = 0;
    for (; c + VEC_SIZE <= C; c += VEC_SIZE)
        vec_store(p + c, vec_load(p + c) * factor);
    if (c < C)
        vec_store_first(p + c, vec_load_first(p + c, (int)(C - c)) * factor, (int)(C - c));
}

/* A NaN reaches `rest` through its own power. */
static row softmax_row(real *p, const real *x, int64_t C) {
    row r = {largest_number(x, C)};
    r.shift = r.top == -INFINITY ? 0 : r.top;
    double ties = 0;
    for (int64_t c = 0; c < C;) {
        vec sum = {0}, tied = {0};
        int64_t end = smaller(C, c + ROW_RUN);
        for (; c + VEC_SIZE <= end; c += VEC_SIZE) {
            fetch_ahead(x + c, C);
            fetch_ahead(p + c, C);
            add_powers(p + c, x + c, VEC_SIZE, r.shift, &sum, &tied);
        }
        if (c < end)
            add_powers(p + c, x + c, (int)(end - c), r.shift, &sum, &tied);
        c = end;
        r.rest += vec_sum(sum);
        ties += vec_sum(tied);
    }
    r.rest += ties > 0 ? ties - 1 : 0;
    scale_row(p, C, (real)(1 / (1 + r.rest)));
    return r;
}

void TUNED(softmax_row)(real *p, const real *x, int64_t C) {
    softmax_row(p, x, C);
}

static void write_softmax(const lf_launch *launch, int64_t n, int64_t C) {
    const lf_array *log_p = launch->out[1], *log_total = launch->out[2];
    const real *x = (const real *)launch->in[0]->data + n * C;
    row r = softmax_row((real *)launch->out[0]->data + n * C, x, C);
    double excess = log_p || log_total ? log1p(r.rest) : 0;
    real *logs = log_p ? (real *)log_p->data + n * C : NULL;
    for (int64_t c = 0; logs && c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        fetch_ahead(logs + c, C);
        store_some(logs + c, gap_of(load_some(x + c, count), r.shift) - (real)excess, count);
    }
    if (log_total)
        ((real *)log_total->data)[n] = (real)(r.top + excess);
}

static void write_cross_entropy(const lf_launch *launch, int64_t n, int64_t C) {
    int64_t label = ((const int64_t *)launch->in[1]->data)[n];
    const real *logits = (const real *)launch->in[0]->data + n * C;
    real *loss = launch->out[0]->data, *p = (real *)launch->out[1]->data + n * C;
    real *miss = (real *)launch->out[2]->data + n * C;
    row r = softmax_row(p, logits, C);
    real own = logits[label], share = p[label];
    loss[n] = (real)(log1p(r.rest) - (own == r.shift ? 0 : own - r.shift));
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        fetch_ahead(miss + c, C);
        store_some(miss + c, load_some(p + c, count), count);
    }
    miss[label] = share > 0.5 ? (real)(-r.rest / (1 + r.rest)) : share - 1;
}

/* The place of a p above 1/2, or -1. */
static int64_t find_majority(const real *p, int64_t C) {
    if (!(largest_number(p, C) > (real)0.5))
        return -1;
    int64_t place = 0;
    while (!(p[place] > (real)0.5))
        place++;
    return place;
}

/* Since p sums to 1, v can be measured from any pivot. From the majority's, its term is 0. */
void TUNED(centre_row)(real *out, const real *p, const real *v, int64_t C) {
    int64_t majority = find_majority(p, C);
    real pivot = majority < 0 ? 0 : v[majority];
    double total = 0;
    for (int64_t first = 0; first < C; first += ROW_RUN) {
        vec sum = {0};
        for (int64_t c = first; c < smaller(C, first + ROW_RUN); c += VEC_SIZE) {
            int count = (int)smaller(VEC_SIZE, C - c);
            fetch_ahead(p + c, C);
            fetch_ahead(v + c, C);
            sum += vec_weigh(load_some(p + c, count), load_padded(v + c, count, pivot) - pivot);
        }
        total += vec_sum(sum);
    }
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        vec own = load_some(v + c, count);
        vec_mask is_void = (load_some(p + c, count) == 0) & (vec_abs(own) == (real)INFINITY);
        fetch_ahead(out + c, C);
        store_some(out + c, vec_only(~is_void, own - pivot - (real)total), count);
    }
}

static void write_centred(const lf_launch *launch, int64_t n, int64_t C) {
    const real *p = (const real *)launch->in[0]->data + n * C;
    const real *v = (const real *)launch->in[1]->data + n * C;
    TUNED(centre_row)((real *)launch->out[0]->data + n * C, p, v, C);
}

static void write_balanced(const lf_launch *launch, int64_t n, int64_t C) {
    const real *p = (const real *)launch->in[0]->data + n * C;
    const real *v = (const real *)launch->in[1]->data + n * C;
    real *out = (real *)launch->out[0]->data + n * C;
    int64_t majority = find_majority(p, C);
    double p_sums[VEC_SIZE] = {0}, v_sums[VEC_SIZE] = {0};
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        vec shares = load_some(p + c, count), own = load_some(v + c, count);
        vec_mask is_other = shares <= (real)0.5;
        fetch_ahead(p + c, C);
        fetch_ahead(v + c, C);
        add_wide(p_sums, vec_only(is_other, shares));
        add_wide(v_sums, vec_only(is_other, own));
    }
    double other_p = 0, other_v = 0, own_v = majority < 0 ? 0 : v[majority];
    for (int64_t i = 0; i < smaller(VEC_SIZE, C); i++) {
        other_p += p_sums[i];
        other_v += v_sums[i];
    }
    vec less_total = vec_splat((real)(-own_v - other_v));
    for (int64_t c = 0; c < C; c += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, C - c);
        fetch_ahead(out + c, C);
        store_some(out + c, vec_fma(load_some(p + c, count), less_total, load_some(v + c, count)),
                   count);
    }
    if (majority >= 0)
        out[majority] = (real)(own_v * other_p - p[majority] * other_v);
}

typedef struct row_work {
    const lf_launch *launch;
    void (*write)(const lf_launch *launch, int64_t n, int64_t C);
    int64_t C, rows, chunk_rows;
} row_work;

static void write_chunk(void *context, int64_t chunk) {
    const row_work *w = context;
    for (int64_t n = chunk * w->chunk_rows; n < smaller(w->rows, (chunk + 1) * w->chunk_rows); n++)
        w->write(w->launch, n, w->C);
}

static loft_status write_rows(row_work w) {
    const lf_array *in = w.launch->in[0];
    if (lf_array_count(in) == 0)
        return LF_DECLINED;
    w.C = in->shape[in->rank - 1];
    w.rows = lf_array_count(in) / w.C;
    w.chunk_rows = divide_up(STREAM_CHUNK, w.C);
    lf_parallel_for(divide_up(w.rows, w.chunk_rows), write_chunk, &w);
    return LOFT_OK;
}

loft_status TUNED(softmax)(const lf_launch *launch) {
    return write_rows((row_work){launch, write_softmax});
}

loft_status TUNED(cross_entropy)(const lf_launch *launch) {
    const int64_t *labels = launch->in[1]->data;
    for (int64_t n = 0; n < launch->in[0]->shape[0]; n++)
        if (labels[n] < 0 || labels[n] >= launch->in[0]->shape[1])
            return LF_DECLINED;
    return write_rows((row_work){launch, write_cross_entropy});
}

loft_status TUNED(project)(const lf_launch *launch) {
    return write_rows(
        (row_work){launch, launch->kernel == LF_KERNEL_CENTRE ? write_centred : write_balanced});
}
