/* The arithmetic of one strip of attention. */
#include "cpu/tuned/attention.h"
#include "cpu/tuned/philox.h"
#include "cpu/tuned/softmax.h"

enum {
    PANEL_DEPTH = 24576 / (TILE_WIDTH * sizeof(real)) /* of what stays in the L1 cache */
};

/* out = a b, or with `adds` out += a b, for a [rows, depth] and b [depth, width]. */
static void multiply(matrix out, matrix a, matrix b, int64_t rows, int64_t depth, int64_t width,
                     bool adds) {
    tile_row list[STRIP_ROWS];
    list_rows(list, STRIP_ROWS, a.row);
    for (int64_t i = 0; i < rows; i += STRIP_ROWS) {
        tile_run run;
        tile_product p = {TILE_OUTER,
                          a.at + i * a.row,
                          b.at,
                          .out = out.at + i * out.row,
                          .a_step = a.column,
                          .b_step = b.row,
                          .out_stride = out.row,
                          .width = width,
                          .runs = &run,
                          .run_count = 1};
        for (int64_t l = 0; l < depth; l += PANEL_DEPTH) {
            if (adds || l > 0)
                accumulate(&p);
            run = (tile_run){l * a.column, l * b.row, smaller(depth - l, PANEL_DEPTH)};
            TUNED(multiply)(&p, list, smaller(rows - i, STRIP_ROWS));
        }
    }
}

static int64_t width_of(const strip *s, int input) {
    return input == LF_ATTEND_V || input == LF_ATTEND_DV || input == LF_ATTEND_G ? s->n.E : s->n.D;
}

/* scores = x y', of the strip's input x and the group's y. */
static void score(const strip *s, matrix scores, int x, int y, bool adds) {
    multiply(scores, s->in[x], s->turned[y], s->rows, width_of(s, x), s->keys, adds);
}

/* One of the strip's outputs = scores y. */
static void mix(const strip *s, int output, matrix scores, int y, bool adds) {
    if (s->out[output].at)
        multiply(s->out[output], scores, s->in[y], s->rows, s->keys, width_of(s, y), adds);
}

/* One of the group's outputs += scores' x. */
static void spread(const strip *s, int output, matrix scores, int x) {
    if (s->out[output].at)
        multiply(s->out[output], (matrix){scores.at, 1, scores.row}, s->in[x], s->keys, s->rows,
                 width_of(s, x), true);
}

/* out = x * y, or with z out = z + x * y. */
static void weigh(const strip *s, matrix out, matrix x, matrix y, const matrix *z) {
    patch p = {{out.at, z ? z->at : x.at, z ? x.at : y.at, y.at},
               {out.row, out.row, out.row, out.row},
               .rows = s->rows,
               .columns = s->keys};
    TUNED(map_patch)(&(lf_map_attrs){z ? LF_MAP_ADD_PRODUCT : LF_MAP_MUL, 1, 1}, &p);
}

/* How many keys the strip's query i can see. Past them P is 0, whatever the other matrices hold. */
static int64_t keys_of(const strip *s, int64_t i) {
    return s->launch->attrs->attend.causal ? smaller(s->first + i + 1, s->keys) : s->keys;
}

static void clear_unseen(const strip *s, real *row, int64_t i) {
    memset(row + keys_of(s, i), 0, (size_t)(s->keys - keys_of(s, i)) * sizeof(real));
}

static void centre(const strip *s, matrix v, matrix P) {
    for (int64_t i = 0; i < s->rows; i++) {
        real *row = v.at + i * v.row;
        TUNED(centre_row)(row, P.at + i * P.row, row, keys_of(s, i));
    }
}

static void add_mask(const strip *s, matrix scores, int input) {
    const lf_array *mask = s->launch->in[input];
    if (mask)
        TUNED(move_matrix)(scores, matrix_of(mask, s->head, s->first), s->rows, s->keys, 1, true);
}

static void add_to_mask_grad(const strip *s, matrix terms) {
    const lf_array *grad = s->launch->out[LF_ATTEND_M];
    if (grad)
        TUNED(move_matrix)(matrix_of(grad, s->head, s->first), terms, s->rows, s->keys, 1, true);
}

static void hide(const strip *s, real *restrict scores, int64_t i) {
    const lf_array *hidden = s->launch->in[LF_ATTEND_HIDDEN];
    int64_t step, column = hidden->stride[hidden->rank - 1], keys = keys_of(s, i), j = 0;
    const uint8_t *flags =
        (const uint8_t *)hidden->data + offset_of_rows(hidden, s->head, s->first + i, &step);
    for (; column == 1 && j + VEC_SIZE <= keys; j += VEC_SIZE)
        vec_store(scores + j, vec_select(load_bytes(flags + j, VEC_SIZE) == 0, vec_load(scores + j),
                                         vec_splat(-INFINITY)));
    for (; j < keys; j++)
        scores[j] = flags[j * column] ? -INFINITY : scores[j];
}

static void find_weights(const strip *s, matrix P) {
    score(s, P, LF_ATTEND_Q, LF_ATTEND_K, false);
    add_mask(s, P, LF_ATTEND_M);
    for (int64_t i = 0; i < s->rows; i++) {
        real *row = P.at + i * P.row;
        if (s->launch->in[LF_ATTEND_HIDDEN])
            hide(s, row, i);
        TUNED(softmax_row)(row, row, keys_of(s, i));
        clear_unseen(s, row, i);
    }
}

/* A float32 draw is the top 24 bits of the word c1, over 2^24. */
static void draw_dropout(const strip *s, matrix W) {
    const lf_attend_attrs *attrs = &s->launch->attrs->attend;
    int32_t least = (int32_t)ceilf((float)attrs->dropout * 0x1p24F);
    real kept = (real)(1 / (1 - attrs->dropout));
    for (int64_t i = 0; i < s->rows; i++) {
        int64_t start = (s->head * s->n.L + s->first + i) * s->n.S;
        for (int64_t j = 0; j < s->keys; j += (int64_t)GROUP * WORDS) {
            counter group[GROUP];
            uint64_t words[GROUP * WORDS];
            real factors[GROUP * WORDS];
            draw_group(group, &attrs->draws, start + j);
            UNROLLED for (int64_t g = 0; g < GROUP; g++)
                memcpy(words + g * WORDS, &group[g].c1, sizeof group[g].c1);
            for (int k = 0; k < GROUP * WORDS; k++)
                factors[k] = (int32_t)((uint32_t)words[k] >> 8) >= least ? kept : 0;
            memcpy(W.at + i * W.row + j, factors,
                   (size_t)smaller((int64_t)GROUP * WORDS, s->keys - j) * sizeof(real));
        }
    }
}

/* x *= W, where W is null without dropout. */
static void drop(const strip *s, matrix x, matrix W) {
    if (W.at)
        weigh(s, x, x, W, NULL);
}

static void find_A(const strip *s, matrix A, matrix P, matrix W) {
    score(s, A, LF_ATTEND_G, LF_ATTEND_V, false);
    drop(s, A, W);
    centre(s, A, P);
}

/* Whether any output needs R, or dR. */
static bool reaches_scores(const strip *s) {
    const lf_array *const *out = s->launch->out;
    return out[LF_ATTEND_Q] || out[LF_ATTEND_K] || out[LF_ATTEND_M];
}

static void write_grad(const strip *s, matrix P, matrix W) {
    if (reaches_scores(s)) {
        matrix R = s->scores[2];
        find_A(s, R, P, W);
        weigh(s, R, P, R, NULL);
        mix(s, LF_ATTEND_Q, R, LF_ATTEND_K, false);
        spread(s, LF_ATTEND_K, R, LF_ATTEND_Q);
        add_to_mask_grad(s, R);
    }
    drop(s, P, W);
    spread(s, LF_ATTEND_V, P, LF_ATTEND_G);
}

static void write_grad2_of_scores(const strip *s, matrix P, matrix W, matrix C) {
    matrix A = s->scores[3], R = A, dR = s->scores[4];
    find_A(s, A, P, W);
    score(s, dR, LF_ATTEND_G, LF_ATTEND_DV, false);
    drop(s, dR, W);
    weigh(s, dR, C, A, &dR);
    centre(s, dR, P);
    weigh(s, dR, P, dR, NULL);
    mix(s, LF_ATTEND_Q, dR, LF_ATTEND_K, false);
    spread(s, LF_ATTEND_K, dR, LF_ATTEND_Q);
    add_to_mask_grad(s, dR);
    weigh(s, R, P, A, NULL);
    mix(s, LF_ATTEND_Q, R, LF_ATTEND_DK, true);
    spread(s, LF_ATTEND_K, R, LF_ATTEND_DQ);
}

static void write_grad2(const strip *s, matrix P, matrix W) {
    matrix C = s->scores[2], PCW = C;
    score(s, C, LF_ATTEND_DQ, LF_ATTEND_K, false);
    score(s, C, LF_ATTEND_Q, LF_ATTEND_DK, true);
    add_mask(s, C, LF_ATTEND_DM);
    centre(s, C, P);
    if (reaches_scores(s))
        write_grad2_of_scores(s, P, W, C);
    drop(s, P, W);
    weigh(s, PCW, P, C, NULL);
    spread(s, LF_ATTEND_V, PCW, LF_ATTEND_G);
    mix(s, LF_ATTEND_G, PCW, LF_ATTEND_V, false);
    mix(s, LF_ATTEND_G, P, LF_ATTEND_DV, true);
}

void TUNED(attend_strip)(const strip *s) {
    matrix P = s->scores[0], W = s->scores[1];
    find_weights(s, P);
    if (W.at)
        draw_dropout(s, W);
    if (s->launch->kernel == LF_KERNEL_ATTEND_GRAD2) {
        write_grad2(s, P, W);
    } else if (s->launch->kernel == LF_KERNEL_ATTEND_GRAD) {
        write_grad(s, P, W);
    } else {
        drop(s, P, W);
        mix(s, 0, P, LF_ATTEND_V, false);
    }
}
