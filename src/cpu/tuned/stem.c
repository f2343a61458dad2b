/* A stem's convolution, and its gradient for the weights. Both go line by line through y, and hold
 * the convolution's own pixels only in registers or in the first-level cache. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/patches.h"
#include "cpu/tuned/streams.h"
#include "cpu/tuned/tile.h"

#if LF_REAL_BITS == 32

enum {
    QUAD = 4, /* the pixels that are convolved at once: a pool's window, or else neighbours */
    MOST_PARTS = 16,
    PIECE_WORK = 1 << 19, /* multiplications that are worth handing to another thread */
    STRIP = 96            /* pixels of the convolution whose gradients are spread out at once */
};

typedef struct stem {
    lf_patches patches;
    int64_t K, height, width; /* of y */
    int side;                 /* of the pool */
    int64_t lines, parts;     /* a line is a row of y, counted through all images */
    bool picks, relu;
    const real *centred, *weights;
    real *y;
    uint8_t *winners;
    double *totals; /* of the weights' gradient: [parts][D + 1][K] */
} stem;

static stem stem_of(const lf_launch *launch, const lf_array *y, const lf_array *winners) {
    const lf_stem_attrs *attrs = &launch->attrs->stem;
    stem s = {lf_patches_of(launch->in[0], &attrs->window),
              y->shape[1],
              y->shape[2],
              y->shape[3],
              attrs->pools ? 2 : 1,
              .lines = y->shape[0] * y->shape[2],
              .relu = attrs->relu,
              .centred = launch->in[0]->data,
              .y = y->data,
              .winners = winners ? winners->data : NULL};
    int64_t work = lf_array_count(y) * s.side * s.side * s.patches.D;
    s.parts = larger(1, smaller(smaller(MOST_PARTS, s.lines), work / PIECE_WORK));
    return s;
}

INLINE const real *patch_of(const stem *s, int64_t line, int64_t column) {
    return s->centred +
           lf_patch_at(&s->patches, line / s->height, line % s->height * s->side, column * s->side);
}

INLINE vec_mask winner_at(const stem *s, int64_t out, int count) {
    return s->winners ? load_bytes(s->winners + out, count) : (vec_mask){0};
}

/* Writes one vector of y from the pixels of its window. */
INLINE void pool_window(const stem *s, const vec *pixels, int area, int64_t out, int count) {
    vec result = pixels[0];
    vec_mask winner = {0};
    if (s->picks) {
        winner = winner_at(s, out, count);
        result = vec_only(winner == 0, result);
        UNROLLED for (int i = 1; i < area; i++) result = vec_select(winner == i, pixels[i], result);
    } else {
        UNROLLED for (int i = 1; i < area; i++) keep_best(&result, &winner, pixels[i], i);
        vec_mask cut = s->relu ? result <= 0 : (vec_mask){0};
        result = vec_only(~cut, result);
        if (s->winners)
            store_bytes(s->winners + out, winner | (cut & LF_NO_WINNER), count);
    }
    store_some(s->y + out, result, count);
}

/* `vectors` of channels from `k` on, with `count` in each. */
INLINE void convolve_quad(const stem *s, const real *const *patches, int64_t k, int vectors,
                          int count, vec sum[][QUAD]) {
    const real *weights = s->weights + k, *bias = weights + s->patches.D * s->K;
    UNROLLED for (int64_t v = 0; v < vectors; v++) {
        UNROLLED for (int i = 0; i < QUAD; i++) sum[v][i] = load_some(bias + v * VEC_SIZE, count);
    }
    for (const int64_t *tap = s->patches.taps; weights < bias; tap++, weights += s->K) {
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            vec weight = load_some(weights + v * VEC_SIZE, count);
            UNROLLED for (int i = 0; i < QUAD; i++) sum[v][i] =
                vec_fma(vec_splat(patches[i][*tap]), weight, sum[v][i]);
        }
    }
}

/* Without a pool, the last quad of a line repeats its last pixel. */
INLINE void convolve_line(const stem *s, int64_t line, int64_t k, int vectors, int count) {
    const real *first = patch_of(s, line, 0);
    int64_t across = s->patches.across, down = s->patches.down, out = line * s->width * s->K + k;
    vec sum[TILE_VECTORS][QUAD];
    for (int64_t column = 0; s->side == 2 && column < s->width; column++) {
        const real *corner = first + 2 * column * across;
        convolve_quad(
            s, (const real *[]){corner, corner + across, corner + down, corner + down + across}, k,
            vectors, count, sum);
        UNROLLED for (int64_t v = 0; v < vectors; v++)
            pool_window(s, sum[v], QUAD, out + column * s->K + v * VEC_SIZE, count);
    }
    for (int64_t column = 0; s->side == 1 && column < s->width; column += QUAD) {
        int64_t columns[QUAD];
        const real *patches[QUAD];
        UNROLLED for (int i = 0; i < QUAD; i++) {
            columns[i] = smaller(column + i, s->width - 1);
            patches[i] = first + columns[i] * across;
        }
        convolve_quad(s, patches, k, vectors, count, sum);
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            UNROLLED for (int i = 0; i < QUAD; i++)
                pool_window(s, &sum[v][i], 1, out + columns[i] * s->K + v * VEC_SIZE, count);
        }
    }
}

/* The copy tells the compiler that no store changes it. */
static void convolve_part(void *context, int64_t part) {
    const stem s = *(const stem *)context;
    for (int64_t line = s.lines * part / s.parts; line < s.lines * (part + 1) / s.parts; line++) {
        int64_t k = 0;
        for (; k + TILE_WIDTH <= s.K; k += TILE_WIDTH)
            convolve_line(&s, line, k, TILE_VECTORS, VEC_SIZE);
        for (; TILE_VECTORS > 2 && k + (int64_t)2 * VEC_SIZE <= s.K; k += (int64_t)2 * VEC_SIZE)
            convolve_line(&s, line, k, 2, VEC_SIZE);
        for (; k < s.K; k += VEC_SIZE)
            convolve_line(&s, line, k, 1, (int)smaller(VEC_SIZE, s.K - k));
    }
}

loft_status TUNED(stem)(const lf_launch *launch) {
    bool picks = launch->kernel == LF_KERNEL_STEM_PICK;
    stem s = stem_of(launch, launch->out[0], picks ? launch->in[2] : launch->out[1]);
    s.picks = picks;
    s.weights = launch->in[1]->data;
    lf_parallel_for(s.parts, convolve_part, &s);
    return LOFT_OK;
}

/* The gradient for up to TILE_WIDTH channels. `sums` has a row for each tap, and then the bias's.
 */
typedef struct weight_sum {
    int64_t k, width;
    _Alignas(64) real
        spread[STRIP][TILE_WIDTH]; /* unpool(gy), with its rows as close together as they fit */
    real sums[LF_MOST_TAPS + 1][TILE_WIDTH];
    tile_row taps[LF_MOST_TAPS];
} weight_sum;

INLINE void spread_strip(const stem *s, weight_sum *w, int64_t side, int64_t out, int64_t windows) {
    int64_t step = divide_up(w->width, VEC_SIZE) * VEC_SIZE;
    for (int64_t k = 0; k < w->width; k += VEC_SIZE) {
        int count = (int)smaller(VEC_SIZE, w->width - k);
        vec bias = {0};
        for (int64_t window = 0; window < windows; window++) {
            int64_t at = out + window * s->K + k;
            __builtin_prefetch(s->y + at + s->width * s->K);
            vec g = load_some(s->y + at, count);
            vec_mask winner = winner_at(s, at, count);
            bias += vec_only(winner != LF_NO_WINNER, g);
            UNROLLED for (int i = 0; i < side * side; i++) vec_store(
                (real *)w->spread + ((i / side * windows + window) * side + i % side) * step + k,
                vec_only(winner == i, g));
        }
        vec_store(w->sums[s->patches.D] + k, vec_load(w->sums[s->patches.D] + k) + bias);
    }
}

static void add_strip(const stem *s, weight_sum *w, int64_t line, int64_t column, int64_t windows) {
    int64_t out = (line * s->width + column) * s->K + w->k,
            step = divide_up(w->width, VEC_SIZE) * VEC_SIZE;
    if (s->side == 2)
        spread_strip(s, w, 2, out, windows);
    else
        spread_strip(s, w, 1, out, windows);
    int64_t pixels = windows * s->side;
    tile_run runs[] = {{0, 0, pixels}, {s->patches.down, pixels * step, pixels}};
    tile_product product = {TILE_OUTER,
                            patch_of(s, line, column),
                            (real *)w->spread,
                            .out = (real *)w->sums,
                            .a_step = s->patches.across,
                            .b_step = step,
                            .out_stride = TILE_WIDTH,
                            .width = step,
                            .runs = runs,
                            .run_count = s->side};
    accumulate(&product);
    TUNED(multiply)(&product, w->taps, s->patches.D);
}

static void move_sums(const stem *s, weight_sum *w, double *totals) {
    for (int64_t d = 0; d <= s->patches.D; d++) {
        for (int64_t k = 0; k < w->width; k++)
            totals[d * s->K + w->k + k] += w->sums[d][k];
        memset(w->sums[d], 0, sizeof w->sums[d]);
    }
}

/* The norm's part in the gradient cancels much of these sums, so they go on in double after a few
 * lines. */
static void sum_part(void *context, int64_t part) {
    enum {
        LINES_IN_FLOAT = 16
    };
    const stem s = *(const stem *)context;
    double *totals = s.totals + part * (s.patches.D + 1) * s.K;
    weight_sum w;
    memset(w.sums, 0, sizeof w.sums);
    for (int64_t d = 0; d < s.patches.D; d++)
        w.taps[d] = (tile_row){s.patches.taps[d], d};
    int64_t end = s.lines * (part + 1) / s.parts, most = STRIP / (s.side * s.side);
    for (w.k = 0; w.k < s.K; w.k += TILE_WIDTH) {
        w.width = smaller(TILE_WIDTH, s.K - w.k);
        for (int64_t line = s.lines * part / s.parts; line < end; line++) {
            for (int64_t column = 0; column < s.width; column += most)
                add_strip(&s, &w, line, column, smaller(most, s.width - column));
            if (line + 1 == end || line % LINES_IN_FLOAT == 0)
                move_sums(&s, &w, totals);
        }
    }
}

loft_status TUNED(stem_weight)(const lf_launch *launch) {
    stem s = stem_of(launch, launch->in[1], launch->in[2]);
    int64_t size = (s.patches.D + 1) * s.K;
    size_t bytes = (size_t)(s.parts * size) * sizeof(double);
    s.totals = lf_scratch_take(bytes);
    if (!s.totals)
        return LOFT_ERROR_MEMORY;
    memset(s.totals, 0, bytes);
    lf_parallel_for(s.parts, sum_part, &s);
    for (int64_t part = 1; part < s.parts; part++)
        for (int64_t i = 0; i < size; i++)
            s.totals[i] += s.totals[part * size + i];
    for (int64_t i = 0; i < size; i++)
        ((real *)launch->out[0]->data)[i] = (real)s.totals[i];
    lf_scratch_give(s.totals, bytes);
    return LOFT_OK;
}

#endif
