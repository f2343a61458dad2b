/* A large product goes through y a block at a time. The threads pack the block into panels, which
 * stay in their L2 caches, and then share out the rows of x. While a tile multiplies, it asks for its
 * own output and for the next rows of x, so that it never waits for memory. */
#include "cpu/tuned/matmul_large.h"

#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

enum {
    LINE = 64 / sizeof(real),
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = (VEC_BYTES == 64 ? 2048 : 1024) / sizeof(real),
    PACKED_ROWS = 176 * TILE_HEIGHT, /* of x at a time, if its rows are scattered */
    PACKED_CHUNK = 16 * TILE_HEIGHT,
    AHEAD = 12 /* steps from what is being packed to what is being fetched */
};

/* The product of x [rows, depth] and y [depth, columns], which are parts of the whole. */
typedef struct block {
    large_product part;
    real *panels;   /* of y: [panel, depth, TILE_WIDTH] */
    real *packed_x; /* [tile, depth, TILE_HEIGHT], or null if x is read where it lies */
    int64_t chunk_rows;
} block;

/* Cuts `from` [depth, width] into panels [depth, panel_width]. */
INLINE void pack(real *to, int64_t panel_width, const real *from, int64_t step, int64_t column,
                 int64_t depth, int64_t width) {
    for (int64_t l = 0; l < depth; l++, from += step, to += panel_width) {
        int64_t j = 0;
        for (int64_t ahead = 0; column == 1 && ahead < width; ahead += LINE)
            fetch_ahead(from + ahead, AHEAD * step);
        for (; column == 1 && j + panel_width <= width; j += panel_width)
            memcpy(to + j * depth, from + j, (size_t)panel_width * sizeof(real));
        for (; j < width; j++)
            to[j / panel_width * panel_width * depth + j % panel_width] = from[j * column];
    }
}

static void pack_y(void *context, int64_t chunk) {
    const block *b = context;
    int64_t first = chunk * TILE_WIDTH;
    const large_product *p = &b->part;
    const real *y = p->y + first * p->y_column;
    real *panel = b->panels + first * p->L;
    int64_t width = smaller(TILE_WIDTH, p->N - first);
    if (p->y_step != 1) {
        pack(panel, TILE_WIDTH, y, p->y_step, p->y_column, p->L, width);
        return;
    }
    for (int64_t j = 0; j < width; j += LINE)
        TUNED(transpose)(panel + j, TILE_WIDTH, y + j * p->y_column, p->y_column,
                         smaller(LINE, width - j), p->L);
}

static void pack_x(void *context, int64_t chunk) {
    const block *b = context;
    int64_t first = chunk * PACKED_CHUNK;
    const large_product *p = &b->part;
    pack(b->packed_x + first * p->L, TILE_HEIGHT, p->x + first * p->x_row, p->x_step, p->x_row, p->L,
         smaller(PACKED_CHUNK, p->M - first));
}

INLINE void fetch_for_later(const real *at, int64_t elements) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)elements * sizeof(real)), 0, 2);
}

INLINE void multiply_step(vec sum[][TILE_VECTORS], const real *a, int64_t a_row, const real *b) {
    vec y[TILE_VECTORS];
    UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) y[v] = vec_load(b + v * VEC_SIZE);
    UNROLLED for (int m = 0; m < TILE_HEIGHT; m++) {
        vec x = vec_splat(a[m * a_row]);
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sum[m][v] = vec_fma(x, y[v], sum[m][v]);
    }
}

/* As tile.c's, for a tile of full size. It fetches two rows of x, from the offset `later` on and
 * `later_row` apart: a line for each half line of its own depth. */
static void multiply_tile(const tile_product *p, int64_t a_row, int64_t later, int64_t later_row) {
    enum {
        ROW_LINES = (TILE_WIDTH + LINE - 1) / LINE
    };
    vec sum[TILE_HEIGHT][TILE_VECTORS];
    UNROLLED for (int m = 0; m < TILE_HEIGHT; m++) {
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sum[m][v] = (vec){0};
    }
    const real *a = p->a, *b = p->b;
    int64_t a_step = p->a_step, left = p->runs->length;
    for (uint32_t turn = 0; left >= LINE / 2; turn++, left -= LINE / 2) {
        if (turn < TILE_HEIGHT * ROW_LINES)
            fetch_for_later(p->out, turn / ROW_LINES * p->out_stride + (int64_t)(turn % ROW_LINES) * LINE);
        fetch_for_later(p->a, later + turn % 2 * later_row + (int64_t)(turn / 2) * LINE);
        _Pragma("GCC unroll 2") for (int i = 0; i < LINE / 2; i++, a += a_step, b += TILE_WIDTH)
            multiply_step(sum, a, a_row, b);
    }
    for (; left > 0; left--, a += a_step, b += TILE_WIDTH)
        multiply_step(sum, a, a_row, b);
    const real *addend = p->addend;
    real *out = p->out;
    int64_t addend_row = p->addend_stride, out_row = p->out_stride;
    UNROLLED for (int m = 0; m < TILE_HEIGHT; m++) {
        UNROLLED for (int64_t v = 0; v < TILE_VECTORS; v++) {
            if (addend)
                sum[m][v] += vec_load(addend + m * addend_row + v * VEC_SIZE);
            vec_store(out + m * out_row + v * VEC_SIZE, sum[m][v]);
        }
    }
}

/* The tiles of TILE_HEIGHT rows from row i on. The first three fetch the next such rows. */
static void multiply_rows(const block *b, int64_t i) {
    const large_product *p = &b->part;
    int64_t a_row = b->packed_x ? 1 : p->x_row, later_row = b->packed_x ? p->L : p->x_row;
    int64_t height = smaller(TILE_HEIGHT, p->M - i);
    tile_row rows[TILE_HEIGHT];
    list_rows(rows, TILE_HEIGHT, a_row);
    tile_product tile = {TILE_OUTER,
                         .a = (b->packed_x ? b->packed_x : p->x) + i * later_row,
                         .a_step = b->packed_x ? TILE_HEIGHT : p->x_step,
                         .b_step = TILE_WIDTH,
                         .addend_stride = p->addend_row,
                         .out_stride = p->out_row,
                         .runs = &(tile_run){.length = p->L},
                         .run_count = 1};
    for (int64_t j = 0; j < p->N; j += TILE_WIDTH) {
        tile.b = b->panels + j * p->L;
        tile.addend = p->addend ? p->addend + i * p->addend_row + j : NULL;
        tile.out = p->out + i * p->out_row + j;
        tile.width = smaller(TILE_WIDTH, p->N - j);
        int64_t fetched = TILE_HEIGHT + smaller(j / TILE_WIDTH * 2, TILE_HEIGHT - 2);
        if (height == TILE_HEIGHT && tile.width == TILE_WIDTH)
            multiply_tile(&tile, a_row, fetched * later_row, later_row);
        else
            TUNED(multiply)(&tile, rows, height);
    }
}

static void multiply_chunk(void *context, int64_t chunk) {
    const block *b = context;
    int64_t end = smaller(b->part.M, (chunk + 1) * b->chunk_rows);
    for (int64_t i = chunk * b->chunk_rows; i < end; i += TILE_HEIGHT)
        multiply_rows(b, i);
}

/* `b` has the rows of x from i on, and their elements from l on. */
static void multiply_blocks(const large_product *whole, block *b, int64_t i, int64_t l) {
    large_product *p = &b->part;
    for (int64_t j = 0; j < whole->N; j += BLOCK_COLUMNS) {
        p->N = smaller(BLOCK_COLUMNS, whole->N - j);
        p->y = whole->y + l * whole->y_step + j * whole->y_column;
        p->out = whole->out + i * whole->out_row + j;
        p->addend_row = l > 0 ? whole->out_row : whole->addend_row;
        p->addend = l > 0 ? p->out : whole->addend ? whole->addend + i * p->addend_row + j : NULL;
        lf_parallel_for(divide_up(p->N, TILE_WIDTH), pack_y, b);
        lf_parallel_for(divide_up(p->M, b->chunk_rows), multiply_chunk, b);
    }
}

loft_status TUNED(multiply_large)(const large_product *product) {
    bool packs_x = product->x_step != 1;
    int64_t rows = packs_x ? smaller(PACKED_ROWS, product->M) : product->M;
    int64_t depth = divide_up(product->L, divide_up(product->L, BLOCK_DEPTH));
    int64_t y_size = depth * smaller(BLOCK_COLUMNS, divide_up(product->N, TILE_WIDTH) * TILE_WIDTH);
    int64_t x_size = packs_x ? depth * divide_up(rows, TILE_HEIGHT) * TILE_HEIGHT : 0;
    size_t bytes = (size_t)(y_size + x_size) * sizeof(real);
    block b = {*product, lf_scratch_take(bytes)};
    if (!b.panels)
        return LOFT_ERROR_MEMORY;
    b.packed_x = packs_x ? b.panels + y_size : NULL;
    b.chunk_rows = (int64_t)(rows > 512 ? 4 : 2) * TILE_HEIGHT;
    for (int64_t i = 0; i < product->M; i += rows)
        for (int64_t l = 0; l < product->L; l += depth) {
            b.part.M = smaller(rows, product->M - i);
            b.part.L = smaller(depth, product->L - l);
            b.part.x = product->x + i * product->x_row + l * product->x_step;
            if (packs_x)
                lf_parallel_for(divide_up(b.part.M, PACKED_CHUNK), pack_x, &b);
            multiply_blocks(product, &b, i, l);
        }
    lf_scratch_give(b.panels, bytes);
    return LOFT_OK;
}
