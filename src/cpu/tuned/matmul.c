/* GEMM. x is always read in place, and y too unless its rows are scattered or far apart.
 * matmul_large.c has the products that outgrow the caches. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/matmul_large.h"
#include "cpu/tuned/streams.h"
#include "cpu/tuned/tile.h"

enum {
    BLOCK_ROWS = 96,
    /* A panel of y, BLOCK_DEPTH x TILE_WIDTH, is packed on the stack and stays in the L1 cache. */
    BLOCK_DEPTH = 24576 / (TILE_WIDTH * sizeof(real)),
    FAR_APART = 1024 / sizeof(real),
    CHUNK_WORK = 1 << 18, /* multiplications that are worth handing to another thread */
    SMALL_WORK = 2 * CHUNK_WORK,
    SMALL_ROWS = 256,
    PART_DEPTH = 384, /* the least that is worth a product of its own */
    MOST_PARTS = 8
};

typedef struct gemm {
    const lf_array *x, *y, *addend, *out;
    int64_t M, L, N;
    int64_t x_row, x_step, y_step, y_column, addend_row; /* strides */
    tile_form form;
    bool packs;
    int64_t batch; /* matrices in a lane */
    /* A block is one matrix's `rows` x `columns`, and a chunk is `chunk_blocks` of them. */
    int64_t rows, columns, row_blocks, column_blocks, blocks, chunk_blocks;
    /* The summed axis is cut into parts. The products of those after the first go to `partials`. */
    int64_t parts;
    real *partials;
} gemm;

typedef struct operands {
    const real *x, *y, *addend;
    real *out;
    int64_t depth;
} operands;

/* The stride of an axis counted from the end, from 1; 0 where the array is broadcast. */
INLINE int64_t stride_from_end(const lf_array *array, int place) {
    int axis = array->rank - place;
    return axis >= 0 && array->shape[axis] > 1 ? array->stride[axis] : 0;
}

INLINE real *matrix_of(const gemm *g, const lf_array *array, int64_t lane, int64_t matrix) {
    int64_t offset = lane * array->lane_stride;
    for (int place = 3; matrix > 0; place++) {
        int64_t size = g->out->shape[g->out->rank - place];
        offset += matrix % size * stride_from_end(array, place);
        matrix /= size;
    }
    return (real *)array->data + offset;
}

INLINE operands operands_of(const gemm *g, int64_t lane, int64_t matrix) {
    return (operands){matrix_of(g, g->x, lane, matrix), matrix_of(g, g->y, lane, matrix),
                      g->addend ? matrix_of(g, g->addend, lane, matrix) : NULL,
                      matrix_of(g, g->out, lane, matrix), g->L};
}

static void pack(const gemm *g, real *panel, const real *y, int64_t depth, int64_t width) {
    if (g->y_step == 1) {
        TUNED(transpose)(panel, TILE_WIDTH, y, g->y_column, width, depth);
        return;
    }
    for (int64_t l = 0; l < depth; l++) {
        real *to = panel + l * TILE_WIDTH;
        const real *from = y + l * g->y_step;
        if (g->y_column == 1 && width == TILE_WIDTH)
            memcpy(to, from, TILE_WIDTH * sizeof(real));
        else
            for (int64_t j = 0; j < width; j++)
                to[j] = from[j * g->y_column];
    }
}

/* `height` rows, which `rows` lists, by `width` columns, starting at the operands. */
INLINE void multiply_block(const gemm *g, const operands *at, const tile_row *rows, int64_t height,
                           int64_t width) {
    _Alignas(64) real panel[BLOCK_DEPTH * TILE_WIDTH];
    int64_t depth = g->form == TILE_DOT ? BLOCK_DEPTH * VEC_SIZE : BLOCK_DEPTH;
    for (int64_t j = 0; j < width; j += TILE_WIDTH) {
        tile_run run;
        tile_product p = {.form = g->form,
                          .a = at->x,
                          .b = g->packs ? panel : at->y + j * g->y_column,
                          .addend = at->addend ? at->addend + j : NULL,
                          .out = at->out + j,
                          .a_step = g->x_step,
                          .b_step = g->packs ? TILE_WIDTH : g->y_step,
                          .b_column = g->y_column,
                          .addend_stride = g->addend_row,
                          .out_stride = g->N,
                          .width = smaller(width - j, TILE_WIDTH),
                          .runs = &run,
                          .run_count = 1};
        for (int64_t l = 0; l < at->depth; l += depth) {
            run = (tile_run){l * g->x_step, g->packs ? 0 : l * g->y_step,
                             smaller(at->depth - l, depth)};
            if (g->packs)
                pack(g, panel, at->y + l * g->y_step + j * g->y_column, run.length, p.width);
            TUNED(multiply)(&p, rows, height);
            accumulate(&p);
        }
    }
}

INLINE void narrow_to_part(const gemm *g, operands *at, int64_t part) {
    int64_t first = g->L * part / g->parts;
    at->depth = g->L * (part + 1) / g->parts - first;
    at->x += first * g->x_step;
    at->y += first * g->y_step;
    if (part > 0) {
        at->addend = NULL;
        at->out = g->partials + (part - 1) * g->M * g->N;
    }
}

static void run_chunk(void *context, int64_t chunk) {
    const gemm *g = context;
    tile_row rows[BLOCK_ROWS];
    list_rows(rows, g->rows, g->x_row);
    int64_t chunks = divide_up(g->blocks, g->chunk_blocks), part = chunk / chunks;
    chunk %= chunks;
    int64_t end = smaller((chunk + 1) * g->chunk_blocks, g->blocks);
    for (int64_t block = chunk * g->chunk_blocks; block < end; block++) {
        int64_t band = block / g->column_blocks, matrix = band / g->row_blocks;
        int64_t i = band % g->row_blocks * g->rows, j = block % g->column_blocks * g->columns;
        operands at = operands_of(g, matrix / g->batch, matrix % g->batch);
        narrow_to_part(g, &at, part);
        at.x += i * g->x_row;
        at.y += j * g->y_column;
        at.out += i * g->N + j;
        if (at.addend)
            at.addend += i * g->addend_row + j;
        multiply_block(g, &at, rows, smaller(g->M - i, g->rows), smaller(g->N - j, g->columns));
    }
}

/* A few rows times a deep y, as in a layer with a small batch, are cut along the summed axis. Each
 * thread then reads its own rows of y, which are the ones that it wrote if y is a fast weight. */
static int64_t count_parts(const gemm *g, int lanes) {
    bool has_few_blocks = lanes * g->batch == 1 && g->M <= BLOCK_ROWS && g->N <= g->L / 2;
    if (!has_few_blocks || g->form != TILE_OUTER || g->y_column != 1)
        return 1;
    int64_t parts = 1;
    while (2 * parts <= MOST_PARTS && 2 * parts * PART_DEPTH <= g->L)
        parts *= 2;
    return parts;
}

static void add_partials(const gemm *g) {
    real *out = g->out->data;
    int64_t count = g->M * g->N;
    for (int64_t part = 1; part < g->parts; part++) {
        patch sum = {{out, out, g->partials + (part - 1) * count}, .rows = 1, .columns = count};
        TUNED(map_patch)(&(lf_map_attrs){LF_MAP_ADD, 1, 1}, &sum);
    }
}

static loft_status run_in_chunks(gemm *g, int lanes) {
    g->parts = count_parts(g, lanes);
    size_t bytes = (size_t)((g->parts - 1) * g->M * g->N) * sizeof(real);
    g->partials = bytes > 0 ? lf_scratch_take(bytes) : NULL;
    if (bytes > 0 && !g->partials)
        return LOFT_ERROR_MEMORY;
    g->rows = smaller(BLOCK_ROWS, g->M);
    g->row_blocks = divide_up(g->M, g->rows);
    g->columns = smaller(g->N, TILE_WIDTH * divide_up(CHUNK_WORK, g->rows * g->L * TILE_WIDTH));
    g->column_blocks = divide_up(g->N, g->columns);
    g->blocks = lanes * g->batch * g->row_blocks * g->column_blocks;
    g->chunk_blocks = divide_up(CHUNK_WORK, g->rows * g->L * g->columns);
    lf_parallel_for(g->parts * divide_up(g->blocks, g->chunk_blocks), run_chunk, g);
    add_partials(g);
    lf_scratch_give(g->partials, bytes);
    return LOFT_OK;
}

/* As run_in_chunks with one part, without its divisions. */
INLINE void run_small(const gemm *g, int lanes) {
    tile_row rows[SMALL_ROWS];
    list_rows(rows, g->M, g->x_row);
    for (int lane = 0; lane < lanes; lane++)
        for (int64_t matrix = 0; matrix < g->batch; matrix++) {
            operands at = operands_of(g, lane, matrix);
            multiply_block(g, &at, rows, g->M, g->N);
        }
}

static loft_status run_large(const gemm *g, int lanes) {
    loft_status status = LOFT_OK;
    for (int64_t i = 0; i < lanes * g->batch && status == LOFT_OK; i++) {
        operands at = operands_of(g, i / g->batch, i % g->batch);
        status = TUNED(multiply_large)(&(large_product){at.x, at.y, at.addend, at.out, g->M, g->L,
                                                        g->N, g->x_row, g->x_step, g->y_step,
                                                        g->y_column, g->addend_row, g->N});
    }
    return status;
}

/* One column of output is also one row, y^T x^T, whose vectors lie along the columns of x. */
INLINE void turn_column_into_row(gemm *g) {
    const lf_array *x = g->x;
    int64_t x_step = g->x_step;
    g->x = g->y;
    g->y = x;
    g->x_step = g->y_step;
    g->y_step = x_step;
    g->y_column = g->x_row;
    g->N = g->M;
    g->M = 1;
}

/* Lanes that share y are further rows of one product, if their rows follow on evenly. */
INLINE bool lanes_are_rows(const gemm *g) {
    return g->batch == 1 && g->M > 1 && g->y->lane_stride == 0 &&
           g->x->lane_stride == g->M * g->x_row && g->out->lane_stride == g->M * g->N &&
           (!g->addend || g->addend->lane_stride == g->M * g->addend_row);
}

loft_status TUNED(matmul)(const lf_launch *launch) {
    gemm g;
    g.x = launch->in[0];
    g.y = launch->in[1];
    g.addend = launch->in[2];
    g.out = launch->out[0];
    g.M = g.out->shape[g.out->rank - 2];
    g.N = g.out->shape[g.out->rank - 1];
    g.L = g.x->shape[g.x->rank - 1];
    if (g.L == 0)
        return LF_DECLINED;
    g.batch = 1;
    for (int axis = 0; axis < g.out->rank - 2; axis++)
        g.batch *= g.out->shape[axis];
    g.x_row = stride_from_end(g.x, 2);
    g.x_step = stride_from_end(g.x, 1);
    g.y_step = stride_from_end(g.y, 2);
    g.y_column = stride_from_end(g.y, 1);
    bool turned = g.N == 1 && g.x_row == 1;
    if (turned)
        turn_column_into_row(&g);
    if (g.addend && g.N > 1 && stride_from_end(g.addend, turned ? 2 : 1) != 1) {
        loft_status status = TUNED(copy)(launch->in[2], launch->out[0], launch->lanes);
        if (status != LOFT_OK)
            return status;
        g.addend = g.out;
    }
    g.addend_row = g.addend ? stride_from_end(g.addend, 2) : 0;

    int lanes = launch->lanes;
    if (lanes > 1 && lanes_are_rows(&g)) {
        g.M *= lanes;
        lanes = 1;
    }
    if (is_large_product(g.M, g.L, g.N))
        return run_large(&g, lanes);
    bool dots = g.x_step == 1 && g.y_step == 1 && suits_dots(smaller(g.M, g.N), g.L);
    bool scattered = g.N > 1 && g.y_column != 1;
    g.form = dots ? TILE_DOT : TILE_OUTER;
    g.packs = !dots && (scattered || (g.y_step >= FAR_APART && g.M > (int64_t)4 * TILE_HEIGHT));
    int64_t outputs = lanes * g.batch * g.M * g.N;
    if (g.M > SMALL_ROWS || outputs > SMALL_WORK || outputs * g.L > SMALL_WORK)
        return run_in_chunks(&g, lanes);
    run_small(&g, lanes);
    return LOFT_OK;
}
