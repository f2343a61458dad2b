/* Attention's strips and their products. cuBLAS has one stride for a batch, so the operands are
 * copied to a workspace: those of the keys once, and those of the queries for each strip. Strips
 * follow each other on the stream, which fixes the order in which gradients add up. */
#include "cuda/attention.h"

enum {
    FEWEST_ROWS = 64,
    MOST_ROWS = 256,
    ALIGNMENT = 64, /* elements, of each batch */
    ROW_ALIGNMENT = 4
};

/* A batch has a matrix for each lane and group. */
typedef struct attention {
    lf_gpu *gpu;
    int order; /* of the derivative */
    lf_strip strip;
    lf_array in[LF_ATTEND_INPUTS], out[LF_MAX_OUTPUTS]; /* batches, with the scale in Q and dQ */
    char *workspace;
    int64_t used; /* of its elements */
} attention;

/* The inputs that the workspace has copies of, and where those of each order end. */
static const struct operand {
    int input, shaped_like;
} operands[] = {{LF_ATTEND_Q, LF_ATTEND_Q},  {LF_ATTEND_K, LF_ATTEND_K},
                {LF_ATTEND_V, LF_ATTEND_V},  {LF_ATTEND_G, LF_ATTEND_G},
                {LF_ATTEND_DQ, LF_ATTEND_Q}, {LF_ATTEND_DK, LF_ATTEND_K},
                {LF_ATTEND_DV, LF_ATTEND_V}};
static const struct operand *const ends[] = {operands + 3, operands + 4, operands + 7};

static bool is_by_key(int array) {
    return array == LF_ATTEND_K || array == LF_ATTEND_V;
}

static int64_t smaller(int64_t x, int64_t y) {
    return x < y ? x : y;
}

static int64_t round_up(int64_t x, int64_t step) {
    return (x + step - 1) / step * step;
}

lf_array lf_strip_of(const lf_strip *strip, const lf_array *array) {
    int axis = array->rank - 2;
    if (array->shape[axis] == 1)
        return *array;
    lf_array part = lf_moved_by(*array, strip->first * array->stride[axis]);
    part.shape[axis] = strip->rows;
    return part;
}

/* A batch's elements, in lanes and in the shape of `like`. */
static lf_array unfolded(const lf_array *batch, lf_array like) {
    like.data = batch->data;
    like.stride[like.rank - 1] = 1;
    like.lane_stride = batch->stride[1];
    for (int axis = like.rank - 2; axis >= 0; axis--) {
        like.stride[axis] = like.lane_stride;
        like.lane_stride *= like.shape[axis];
    }
    return like;
}

lf_array lf_scores_by_head(const lf_strip *strip, int which) {
    lf_array like = lf_strip_of(strip, strip->launch->in[LF_ATTEND_Q]);
    like.shape[like.rank - 1] = strip->keys;
    return unfolded(&strip->scores[which], like);
}

/* With no workspace it only counts. */
static lf_array next_batch(attention *a, int64_t rows, int64_t columns, int64_t row_stride) {
    const lf_strip *s = &a->strip;
    lf_array batch = {a->workspace, s->launch->in[LF_ATTEND_Q]->dtype, 3,
                      .shape = {s->launch->lanes * s->n.groups, rows, columns},
                      .stride = {rows * row_stride, row_stride, 1}};
    int64_t start = a->used;
    a->used += round_up(batch.shape[0] * batch.stride[0], ALIGNMENT);
    return a->workspace ? lf_moved_by(batch, start) : batch;
}

static void lay_out_operands(attention *a, bool by_key) {
    const lf_strip *s = &a->strip;
    int64_t rows = by_key ? s->n.S : s->n.sharers * s->rows;
    for (const struct operand *x = operands; x < ends[a->order]; x++) {
        const lf_array *like = s->launch->in[x->shaped_like];
        int64_t width = like->shape[like->rank - 1];
        if (is_by_key(x->shaped_like) == by_key)
            a->in[x->input] = next_batch(a, rows, width, width);
    }
    for (int output = 0; output < LF_MAX_OUTPUTS; output++) {
        const lf_array *out = s->launch->out[output];
        int64_t width = out ? out->shape[out->rank - 1] : 0;
        if (out && output != LF_ATTEND_M && is_by_key(output) == by_key)
            a->out[output] = next_batch(a, rows, width, width);
    }
}

/* The keys' batches come first, so they stay in place from strip to strip. */
static void lay_out(attention *a, int64_t first, int64_t rows, int64_t keys) {
    lf_strip *s = &a->strip;
    s->first = first;
    s->rows = rows;
    s->keys = keys;
    a->used = 0;
    lay_out_operands(a, true);
    lay_out_operands(a, false);
    for (int i = 0; i < 1 << a->order; i++)
        s->scores[i] = next_batch(a, s->n.sharers * rows, keys, round_up(keys, ROW_ALIGNMENT));
}

/* to = scale from, where null is zero. */
static void move(const attention *a, const lf_array *from, const lf_array *to, bool scales) {
    const lf_launch *launch = a->strip.launch;
    lf_attrs times = {.map = {LF_MAP_AFFINE, launch->attrs->attend.scale}};
    if (from && scales)
        lf_gpu_map(a->gpu, &(lf_launch){LF_KERNEL_MAP, launch->lanes, &times, {from}, {to}});
    else
        lf_gpu_copy(a->gpu, from, to, launch->lanes);
}

static void load_operands(const attention *a, bool by_key) {
    const lf_array *const *in = a->strip.launch->in;
    for (const struct operand *x = operands; x < ends[a->order]; x++) {
        if (is_by_key(x->shaped_like) != by_key)
            continue;
        const lf_array *whole = in[x->input] ? in[x->input] : in[x->shaped_like];
        lf_array part = by_key ? *whole : lf_strip_of(&a->strip, whole);
        lf_array copy = unfolded(&a->in[x->input], part);
        move(a, in[x->input] ? &part : NULL, &copy, x->shaped_like == LF_ATTEND_Q);
    }
}

/* The output 0 is the result itself, or Q's gradient. */
static void store_outputs(const attention *a, bool by_key) {
    for (int output = 0; output < LF_MAX_OUTPUTS; output++) {
        const lf_array *whole = a->strip.launch->out[output];
        if (!a->out[output].data || is_by_key(output) != by_key)
            continue;
        lf_array part = by_key ? *whole : lf_strip_of(&a->strip, whole);
        lf_array copy = unfolded(&a->out[output], part);
        move(a, &copy, &part, output == LF_ATTEND_Q && a->order > 0);
    }
}

/* Of a batch with a row for each key. */
static lf_array seen(const attention *a, lf_array batch) {
    batch.shape[1] = a->strip.keys;
    return batch;
}

static lf_array transposed(lf_array batch) {
    return (lf_array){batch.data, batch.dtype, 3,
                      .shape = {batch.shape[0], batch.shape[2], batch.shape[1]},
                      .stride = {batch.stride[0], batch.stride[2], batch.stride[1]}};
}

static void multiply(const attention *a, lf_array out, lf_array x, lf_array y, bool adds) {
    if (out.data)
        lf_gpu_gemm(a->gpu, &x, &y, &out, adds, 1);
}

/* scores = x y', of the queries' input x and the keys' y. */
static void score(const attention *a, int scores, int x, int y, bool adds) {
    multiply(a, a->strip.scores[scores], a->in[x], transposed(seen(a, a->in[y])), adds);
}

/* One of the queries' outputs = scores y. */
static void mix(const attention *a, int output, int scores, int y, bool adds) {
    multiply(a, a->out[output], a->strip.scores[scores], seen(a, a->in[y]), adds);
}

/* One of the keys' outputs += scores' x. */
static void spread(const attention *a, int output, int scores, int x) {
    multiply(a, seen(a, a->out[output]), transposed(a->strip.scores[scores]), a->in[x], true);
}

static void add_to_mask_grad(const attention *a, int scores) {
    const lf_strip *s = &a->strip;
    if (!s->launch->out[LF_ATTEND_M])
        return;
    int lanes = s->launch->lanes, kept = a->gpu->workspace_count;
    lf_array terms = lf_scores_by_head(s, scores),
             grad = lf_strip_of(s, s->launch->out[LF_ATTEND_M]);
    grad.shape[grad.rank - 1] = s->keys;
    if (grad.shape[grad.rank - 2] < s->rows) {
        lf_array sums = lf_gpu_scratch(a->gpu, &grad, NULL, lanes);
        lf_gpu_reduce(
            a->gpu, &(lf_launch){LF_KERNEL_SUM, lanes, &(lf_attrs){.sum = {1}}, {&terms}, {&sums}});
        terms = sums;
    }
    lf_attrs add = {.map = {LF_MAP_ADD, 1, 1}};
    lf_gpu_map(a->gpu, &(lf_launch){LF_KERNEL_MAP, lanes, &add, {&grad, &terms}, {&grad}});
    lf_gpu_drop_workspaces(a->gpu, kept);
}

static void write_result(const attention *a) {
    score(a, LF_SCORES_P, LF_ATTEND_Q, LF_ATTEND_K, false);
    lf_weigh_scores(a->gpu, &a->strip, 0);
    mix(a, 0, LF_SCORES_P, LF_ATTEND_V, false);
}

static void write_grad(const attention *a) {
    score(a, LF_SCORES_P, LF_ATTEND_Q, LF_ATTEND_K, false);
    score(a, LF_SCORES_A, LF_ATTEND_G, LF_ATTEND_V, false);
    lf_weigh_scores(a->gpu, &a->strip, 1);
    const int PW = LF_SCORES_P, R = LF_SCORES_A;
    mix(a, LF_ATTEND_Q, R, LF_ATTEND_K, false);
    spread(a, LF_ATTEND_K, R, LF_ATTEND_Q);
    spread(a, LF_ATTEND_V, PW, LF_ATTEND_G);
    add_to_mask_grad(a, R);
}

static void write_grad2(const attention *a) {
    score(a, LF_SCORES_P, LF_ATTEND_Q, LF_ATTEND_K, false);
    score(a, LF_SCORES_A, LF_ATTEND_G, LF_ATTEND_V, false);
    score(a, LF_SCORES_C, LF_ATTEND_DQ, LF_ATTEND_K, false);
    score(a, LF_SCORES_C, LF_ATTEND_Q, LF_ATTEND_DK, true);
    score(a, LF_SCORES_B, LF_ATTEND_G, LF_ATTEND_DV, false);
    lf_weigh_scores(a->gpu, &a->strip, 2);
    const int PW = LF_SCORES_P, R = LF_SCORES_A, PCW = LF_SCORES_C, dR = LF_SCORES_B;
    mix(a, LF_ATTEND_Q, dR, LF_ATTEND_K, false);
    mix(a, LF_ATTEND_Q, R, LF_ATTEND_DK, true);
    spread(a, LF_ATTEND_K, dR, LF_ATTEND_Q);
    spread(a, LF_ATTEND_K, R, LF_ATTEND_DQ);
    spread(a, LF_ATTEND_V, PCW, LF_ATTEND_G);
    add_to_mask_grad(a, dR);
    mix(a, LF_ATTEND_G, PCW, LF_ATTEND_V, false);
    mix(a, LF_ATTEND_G, PW, LF_ATTEND_DV, true);
}

/* The outputs that every strip adds to. */
static void clear_sums(const attention *a) {
    const lf_launch *launch = a->strip.launch;
    for (int output = LF_ATTEND_K; output <= LF_ATTEND_V; output++)
        if (launch->out[output])
            lf_gpu_copy(a->gpu, NULL, &a->out[output], 1);
    if (launch->out[LF_ATTEND_M])
        lf_gpu_copy(a->gpu, NULL, launch->out[LF_ATTEND_M], launch->lanes);
}

/* Taller strips make better products. With this many rows, a head's scores are about 4 times the
 * size of its keys, whatever the context. */
static int64_t count_rows(const lf_attend_sizes *n) {
    int64_t rows = round_up(4 * n->D, FEWEST_ROWS);
    return smaller(n->L, smaller(rows, MOST_ROWS));
}

void lf_gpu_attend(lf_gpu *gpu, const lf_launch *launch) {
    static void (*const write[])(const attention *) = {write_result, write_grad, write_grad2};
    const lf_attend_sizes n = lf_attend_sizes_of(launch);
    attention a = {gpu, (int)(launch->kernel - LF_KERNEL_ATTEND), {launch, n}};
    int64_t most_rows = count_rows(&n);
    lay_out(&a, 0, most_rows, n.S);
    a.workspace = lf_gpu_workspace(gpu, (size_t)(a.used * lf_dtype_size(a.in[0].dtype)));
    if (!a.workspace)
        return;
    lay_out(&a, 0, most_rows, n.S);
    load_operands(&a, true);
    clear_sums(&a);
    for (int64_t first = 0; first < n.L && gpu->status == LOFT_OK; first += most_rows) {
        int64_t rows = smaller(most_rows, n.L - first);
        lay_out(&a, first, rows, launch->attrs->attend.causal ? smaller(n.S, first + rows) : n.S);
        load_operands(&a, false);
        write[a.order](&a);
        store_outputs(&a, false);
    }
    store_outputs(&a, true);
}
