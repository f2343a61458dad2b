/* Attention: sharing out the strips, and moving their operands to and from a workspace.
 *
 * A chunk has one group of heads, so the gradients of the keys and values have one writer and a
 * fixed order. Where groups are few, each is dealt out to several parts, whose sums are added
 * afterwards. */
#include "cpu/tuned/attention.h"

#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

#include <stdatomic.h>

enum {
    ENOUGH_CHUNKS = 8,
    LINE = 64 / sizeof(real)
};

typedef struct attention {
    const lf_launch *launch;
    lf_attend_sizes n;
    int order; /* of the derivative */
    int64_t head_strips, parts;
    int64_t sums_size; /* of a chunk's gradients for K and V */
    real *sums;        /* those of all chunks, if there are several parts */
    atomic_bool lacks_memory;
} attention;

/* The inputs that the workspace has copies of, with the lowest order that reads each. */
static const struct operand {
    int input, order;
    bool is_by_key, is_value;
} operands[] = {{LF_ATTEND_Q, 0},
                {LF_ATTEND_K, 0, true},
                {LF_ATTEND_V, 0, true, true},
                {LF_ATTEND_G, 1, false, true},
                {LF_ATTEND_DQ, 2},
                {LF_ATTEND_DK, 2, true},
                {LF_ATTEND_DV, 2, true, true}};

/* True from the first operand up to the last that this order reads. */
static bool is_read(const attention *a, const struct operand *x) {
    return x < operands + sizeof operands / sizeof *operands && x->order <= a->order;
}

static int64_t width_of(const attention *a, const struct operand *x) {
    return x->is_value ? a->n.E : a->n.D;
}

void TUNED(move_matrix)(matrix to, matrix from, int64_t rows, int64_t columns, real scale,
                        bool adds) {
    bool is_adjacent = to.column == 1 && from.column == 1;
    for (int64_t i = 0; i < rows; i++, to.at += to.row, from.at += from.row) {
        for (int64_t j = 0; is_adjacent && j < columns; j += VEC_SIZE) {
            int count = (int)smaller(VEC_SIZE, columns - j);
            vec x = load_some(from.at + j, count) * scale;
            fetch_ahead(from.at + j, 8 * from.row);
            fetch_ahead(to.at + j, 8 * to.row);
            store_some(to.at + j, adds ? load_some(to.at + j, count) + x : x, count);
        }
        for (int64_t j = 0; !is_adjacent && j < columns; j++) {
            real *place = to.at + j * to.column, x = from.at[j * from.column] * scale;
            *place = adds ? *place + x : x;
        }
    }
}

/* Hands out matrices of a workspace. With no memory it only counts. */
typedef struct layout {
    real *memory;
    int64_t size;
} layout;

/* A long row is an odd number of cache lines, so that a column spreads over the cache's sets. */
static matrix next_matrix(layout *l, int64_t rows, int64_t columns) {
    int64_t lines = divide_up(columns, LINE);
    matrix m = {l->memory ? l->memory + l->size : NULL, (lines > 4 ? lines | 1 : lines) * LINE, 1};
    l->size += rows * m.row;
    return m;
}

static void lay_out_sums(const attention *a, layout *l, matrix *out) {
    if (a->launch->out[LF_ATTEND_K])
        out[LF_ATTEND_K] = next_matrix(l, a->n.S, a->n.D);
    if (a->launch->out[LF_ATTEND_V])
        out[LF_ATTEND_V] = next_matrix(l, a->n.S, a->n.E);
}

/* The output 0 is the result itself, or Q's gradient. */
static int64_t width_of_output(const attention *a, int output) {
    return a->order > 0 && output <= LF_ATTEND_K ? a->n.D : a->n.E;
}

static void lay_out(const attention *a, layout *l, strip *s) {
    int64_t rows = smaller(a->n.L, STRIP_ROWS);
    for (const struct operand *x = operands; is_read(a, x); x++) {
        s->in[x->input] = next_matrix(l, x->is_by_key ? a->n.S : rows, width_of(a, x));
        if (x->is_by_key && (!x->is_value || a->order > 0))
            s->turned[x->input] = next_matrix(l, width_of(a, x), a->n.S);
    }
    for (int output = 0; output <= LF_ATTEND_G; output += LF_ATTEND_G)
        if (a->launch->out[output])
            s->out[output] = next_matrix(l, rows, width_of_output(a, output));
    static const int scores_by_order[] = {2, 3, SCORE_MATRICES};
    for (int i = 0; i < scores_by_order[a->order]; i++)
        if (i != 1 || a->launch->attrs->attend.dropout > 0)
            s->scores[i] = next_matrix(l, rows, a->n.S);
    if (a->parts == 1)
        lay_out_sums(a, l, s->out);
}

static void clear(matrix m, int64_t rows, int64_t columns) {
    for (int64_t i = 0; m.at && i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            m.at[i * m.row + j * m.column] = 0;
}

/* Copies in the operands of the strip's group, or else its own. */
static void load_operands(const attention *a, const strip *s, bool by_key, int64_t index) {
    for (const struct operand *x = operands; is_read(a, x); x++) {
        if (x->is_by_key != by_key)
            continue;
        const lf_array *array = a->launch->in[x->input];
        matrix copy = s->in[x->input], turned = s->turned[x->input];
        int64_t rows = by_key ? a->n.S : s->rows, width = width_of(a, x);
        real scale = by_key || x->is_value ? 1 : (real)a->launch->attrs->attend.scale;
        int64_t first = by_key ? 0 : s->first;
        if (array)
            TUNED(move_matrix)(copy, matrix_of(array, index, first), rows, width, scale, false);
        else
            clear(copy, rows, width);
        if (turned.at)
            TUNED(transpose)(turned.at, turned.row, copy.at, copy.row, rows, width);
    }
}

static void run_strip(const attention *a, strip *s, int64_t head, int64_t first) {
    const lf_attend_attrs *attrs = &a->launch->attrs->attend;
    const lf_array *const *out = a->launch->out, *for_mask = out[LF_ATTEND_M];
    s->head = head;
    s->first = first;
    s->rows = smaller(STRIP_ROWS, a->n.L - first);
    s->keys = attrs->causal ? smaller(a->n.S, first + s->rows) : a->n.S;
    if (for_mask && first < for_mask->shape[for_mask->rank - 2])
        clear(matrix_of(for_mask, head, first), s->rows, a->n.S);
    load_operands(a, s, false, head);
    TUNED(attend_strip)(s);
    for (int output = 0; output <= LF_ATTEND_G; output += LF_ATTEND_G) {
        if (!out[output])
            continue;
        real scale = output == LF_ATTEND_Q && a->order > 0 ? (real)attrs->scale : 1;
        matrix place = matrix_of(out[output], head, first);
        int64_t width = width_of_output(a, output);
        TUNED(move_matrix)(place, s->out[output], s->rows, width, scale, false);
    }
}

static void store_sums(const attention *a, const matrix *sums, int64_t group, bool adds) {
    for (int output = LF_ATTEND_K; output <= LF_ATTEND_V; output++) {
        if (!sums[output].at)
            continue;
        matrix place = matrix_of(a->launch->out[output], group, 0);
        TUNED(move_matrix)(place, sums[output], a->n.S, width_of_output(a, output), 1, adds);
    }
}

static void run_chunk(void *context, int64_t chunk) {
    attention *a = context;
    strip s = {a->launch, a->n};
    layout l = {0};
    lay_out(a, &l, &s);
    size_t bytes = (size_t)l.size * sizeof(real);
    l = (layout){lf_scratch_take(bytes)};
    if (!l.memory) {
        a->lacks_memory = true;
        return;
    }
    lay_out(a, &l, &s);
    if (a->sums)
        lay_out_sums(a, &(layout){a->sums, chunk * a->sums_size}, s.out);
    for (int output = LF_ATTEND_K; output <= LF_ATTEND_V; output++)
        if (s.out[output].at)
            memset(s.out[output].at, 0, (size_t)(a->n.S * s.out[output].row) * sizeof(real));
    int64_t group = chunk / a->parts, part = chunk % a->parts;
    int64_t strips = a->n.sharers * a->head_strips;
    if (part < strips)
        load_operands(a, &s, true, group);
    for (int64_t i = part; i < strips; i += a->parts)
        run_strip(a, &s, group * a->n.sharers + i / a->head_strips,
                  i % a->head_strips * STRIP_ROWS);
    if (a->parts == 1)
        store_sums(a, s.out, group, false);
    lf_scratch_give(l.memory, bytes);
}

static void add_parts(void *context, int64_t group) {
    const attention *a = context;
    for (int64_t part = 0; part < a->parts; part++) {
        matrix sums[LF_MAX_OUTPUTS] = {{0}};
        lay_out_sums(a, &(layout){a->sums, (group * a->parts + part) * a->sums_size}, sums);
        store_sums(a, sums, group, part > 0);
    }
}

/* It is the same for any context, so the workspace stays linear in that. A mask's gradient that is
 * a sum over a head's rows needs one writer too. */
static int64_t count_parts(const attention *a) {
    const lf_array *for_mask = a->launch->out[LF_ATTEND_M];
    if (for_mask && for_mask->shape[for_mask->rank - 2] < a->n.L)
        return 1;
    return divide_up(ENOUGH_CHUNKS, a->n.groups);
}

loft_status TUNED(attend)(const lf_launch *launch) {
    attention a = {launch, lf_attend_sizes_of(launch), (int)(launch->kernel - LF_KERNEL_ATTEND)};
    a.head_strips = divide_up(a.n.L, STRIP_ROWS);
    a.parts = count_parts(&a);
    layout sums = {0};
    lay_out_sums(&a, &sums, (matrix[LF_MAX_OUTPUTS]){{0}});
    a.sums_size = sums.size;
    size_t bytes = a.parts > 1 ? (size_t)(a.n.groups * a.parts * sums.size) * sizeof(real) : 0;
    a.sums = bytes > 0 ? lf_scratch_take(bytes) : NULL;
    if (bytes > 0 && !a.sums)
        return LOFT_ERROR_MEMORY;
    lf_parallel_for(a.n.groups * a.parts, run_chunk, &a);
    if (a.sums && !a.lacks_memory)
        lf_parallel_for(a.n.groups, add_parts, &a);
    lf_scratch_give(a.sums, bytes);
    return a.lacks_memory ? LOFT_ERROR_MEMORY : LOFT_OK;
}
