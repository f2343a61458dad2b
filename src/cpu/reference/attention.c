/* Attention and its derivatives, a query at a time. */
#include "core/backend/philox.h"
#include "core/backend/scratch.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <string.h>

/* The rows of S doubles that a query has. */
enum {
    P,
    W,
    A,
    C,
    DR,
    ROWS
};

typedef struct query {
    const lf_launch *launch;
    lf_attend_sizes n;
    double s;
    int64_t head, i;
    double *row[ROWS];
    double *totals[LF_MAX_OUTPUTS]; /* of each output, in logical order */
} query;

static bool is_by_key(int array) {
    return array == LF_ATTEND_K || array == LF_ATTEND_V || array == LF_ATTEND_DK ||
           array == LF_ATTEND_DV;
}

/* Element c of the row of an input that belongs to the query, or to the key j. Null is zero. */
static double element(const query *q, int input, int64_t j, int64_t c) {
    const lf_array *x = q->launch->in[input];
    if (!x)
        return 0;
    int64_t matrix = is_by_key(input) ? q->head / q->n.sharers : q->head;
    int64_t row = (is_by_key(input) ? j : q->i) % x->shape[x->rank - 2];
    return lf_get(x, lf_matrix_offset(x, matrix) + row * x->stride[x->rank - 2] +
                         c * x->stride[x->rank - 1]);
}

/* The totals of the same row of an output. Null if that is not made. */
static double *totals_of(const query *q, int output, int64_t j) {
    const lf_array *out = q->launch->out[output];
    if (!out)
        return NULL;
    int64_t rows = out->shape[out->rank - 2];
    int64_t row =
        is_by_key(output) ? q->head / q->n.sharers * rows + j : q->head * rows + q->i % rows;
    return q->totals[output] + row * out->shape[out->rank - 1];
}

static double dot(const query *q, int of_query, int of_key, int64_t j, int64_t length) {
    double sum = 0;
    for (int64_t c = 0; c < length; c++)
        sum += element(q, of_query, j, c) * element(q, of_key, j, c);
    return sum;
}

/* Adds `factor` times an input's row to an output's. */
static void add_row(const query *q, int output, double factor, int input, int64_t j) {
    double *totals = totals_of(q, output, j);
    const lf_array *out = q->launch->out[output];
    for (int64_t c = 0; totals && c < out->shape[out->rank - 1]; c++)
        totals[c] += factor * element(q, input, j, c);
}

static void add_to_mask(const query *q, double term, int64_t j) {
    double *totals = totals_of(q, LF_ATTEND_M, j);
    if (totals)
        totals[j] += term;
}

/* Runs a kernel of softmax.c on rows of the query. */
static void run_on_rows(const query *q, lf_cpu_kernel *kernel, int changed) {
    lf_array p = {q->row[P], LOFT_F64, 1, .shape = {q->n.S}, .stride = {1}}, v = p;
    v.data = q->row[changed];
    kernel(&(lf_launch){.lanes = 1, .in = {&p, &v}, .out = {&v}});
}

static void find_weights(const query *q) {
    const lf_attend_attrs *attrs = &q->launch->attrs->attend;
    for (int64_t j = 0; j < q->n.S; j++) {
        bool is_hidden = element(q, LF_ATTEND_HIDDEN, j, j) != 0 || (attrs->causal && j > q->i);
        double score = q->s * dot(q, LF_ATTEND_Q, LF_ATTEND_K, j, q->n.D);
        q->row[P][j] = is_hidden ? -INFINITY : score + element(q, LF_ATTEND_M, j, j);
        uint64_t index = (uint64_t)((q->head * q->n.L + q->i) * q->n.S + j);
        float draw = lf_uniform_f32(lf_philox(attrs->draws.key, attrs->draws.stream, index).low);
        q->row[W][j] = draw >= (float)attrs->dropout ? 1 / (1 - attrs->dropout) : 0;
    }
    run_on_rows(q, lf_reference_softmax, P);
}

static void find_A(const query *q) {
    for (int64_t j = 0; j < q->n.S; j++)
        q->row[A][j] = q->row[W][j] * dot(q, LF_ATTEND_G, LF_ATTEND_V, j, q->n.E);
    run_on_rows(q, lf_reference_centre, A);
}

static void add_result(const query *q) {
    for (int64_t j = 0; j < q->n.S; j++)
        add_row(q, 0, q->row[P][j] * q->row[W][j], LF_ATTEND_V, j);
}

static void add_grad(const query *q) {
    find_A(q);
    for (int64_t j = 0; j < q->n.S; j++) {
        double R = q->row[P][j] * q->row[A][j];
        add_row(q, LF_ATTEND_Q, q->s * R, LF_ATTEND_K, j);
        add_row(q, LF_ATTEND_K, q->s * R, LF_ATTEND_Q, j);
        add_row(q, LF_ATTEND_V, q->row[P][j] * q->row[W][j], LF_ATTEND_G, j);
        add_to_mask(q, R, j);
    }
}

static void add_grad2(const query *q) {
    double *const *row = q->row;
    find_A(q);
    for (int64_t j = 0; j < q->n.S; j++)
        row[C][j] = q->s * dot(q, LF_ATTEND_DQ, LF_ATTEND_K, j, q->n.D) +
                    q->s * dot(q, LF_ATTEND_Q, LF_ATTEND_DK, j, q->n.D) +
                    element(q, LF_ATTEND_DM, j, j);
    run_on_rows(q, lf_reference_centre, C);
    for (int64_t j = 0; j < q->n.S; j++)
        row[DR][j] =
            row[C][j] * row[A][j] + row[W][j] * dot(q, LF_ATTEND_G, LF_ATTEND_DV, j, q->n.E);
    run_on_rows(q, lf_reference_centre, DR);
    for (int64_t j = 0; j < q->n.S; j++) {
        double R = row[P][j] * row[A][j], dR = row[P][j] * row[DR][j], PW = row[P][j] * row[W][j];
        add_row(q, LF_ATTEND_Q, q->s * dR, LF_ATTEND_K, j);
        add_row(q, LF_ATTEND_Q, q->s * R, LF_ATTEND_DK, j);
        add_row(q, LF_ATTEND_K, q->s * dR, LF_ATTEND_Q, j);
        add_row(q, LF_ATTEND_K, q->s * R, LF_ATTEND_DQ, j);
        add_row(q, LF_ATTEND_V, PW * row[C][j], LF_ATTEND_G, j);
        add_row(q, LF_ATTEND_G, PW * row[C][j], LF_ATTEND_V, j);
        add_row(q, LF_ATTEND_G, PW, LF_ATTEND_DV, j);
        add_to_mask(q, dR, j);
    }
}

static int64_t count_of(const lf_array *array) {
    return array ? lf_array_count(array) : 0;
}

static void store_totals(const lf_array *out, const double *totals) {
    lf_cursor cursor = lf_cursor_over(out);
    for (int64_t i = 0, count = lf_array_count(out); i < count; i++, lf_advance(&cursor))
        lf_set(out, lf_offset(out, &cursor), totals[i]);
}

loft_status lf_reference_attend(const lf_launch *launch) {
    query q = {launch, lf_attend_sizes_of(launch), launch->attrs->attend.scale};
    int64_t count = ROWS * q.n.S;
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        count += count_of(launch->out[i]);
    size_t bytes = (size_t)count * sizeof(double);
    double *room = lf_scratch_take(bytes), *next = room;
    if (!room)
        return LOFT_ERROR_MEMORY;
    memset(room, 0, bytes);
    for (int i = 0; i < ROWS; i++, next += q.n.S)
        q.row[i] = next;
    for (int i = 0; i < LF_MAX_OUTPUTS; next += count_of(launch->out[i++]))
        q.totals[i] = next;
    for (q.head = 0; q.head < q.n.groups * q.n.sharers; q.head++)
        for (q.i = 0; q.i < q.n.L; q.i++) {
            find_weights(&q);
            if (launch->kernel == LF_KERNEL_ATTEND)
                add_result(&q);
            else
                (launch->kernel == LF_KERNEL_ATTEND_GRAD ? add_grad : add_grad2)(&q);
        }
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        if (launch->out[i])
            store_totals(launch->out[i], q.totals[i]);
    lf_scratch_give(room, bytes);
    return LOFT_OK;
}
