/* A large product goes through y a block at a time. The threads pack the block into panels, which
 * stay in their L2 caches, and then share out the rows of x. While a tile multiplies, it asks for
 * its own output and for the next rows of x, so that it never waits for memory. */
#include "cpu/tuned/matmul_large.h"

#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/streams.h"

#include <stdatomic.h>

enum {
    LINE = 64 / sizeof(real),
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = (VEC_BYTES == 64 ? 2048 : 1024) / sizeof(real),
    PACKED_ROWS = 176 * TILE_HEIGHT, /* of x at a time, if its rows are scattered */
    PACKED_CHUNK = 16 * TILE_HEIGHT,
    PACKED_STEPS = 32, /* of a chunk of y */
    FEW_ROWS = 512,
    BAND_COLUMNS = 128, /* that are worth a thread of their own */
    BURST = 8           /* steps that go to one panel together, while the next ones are fetched */
};

/* The product of x [rows, depth] and y [depth, columns], which are parts of the whole. */
typedef struct block {
    large_product part;
    real *panels;   /* of y: [panel, depth, TILE_WIDTH] */
    real *packed_x; /* [tile, depth, TILE_HEIGHT], or null if x is read where it lies */
    int64_t chunk_rows;
} block;

/* Cuts `from` [steps, width] into panels [depth, panel_width], from their step that `to` is at. */
INLINE void pack(real *to, int64_t depth, int64_t panel_width, const real *from, int64_t step,
                 int64_t column, int64_t steps, int64_t width) {
    int64_t whole = column == 1 ? width - width % panel_width : 0;
    for (int64_t first = 0; first < steps; first += BURST)
        for (int64_t j = 0; j < whole; j += panel_width)
            for (int64_t l = first; l < smaller(steps, first + BURST); l++) {
                for (int64_t line = 0; line < panel_width; line += LINE)
                    fetch_ahead(from + l * step + j + line, BURST * step);
                memcpy(to + j * depth + l * panel_width, from + l * step + j,
                       (size_t)panel_width * sizeof(real));
            }
    for (int64_t j = whole; j < width; j++) {
        real *place = to + (j - j % panel_width) * depth + j % panel_width;
        for (int64_t l = 0; l < steps; l++)
            place[l * panel_width] = from[l * step + j * column];
    }
}

static void pack_rows_of_y(void *context, int64_t chunk) {
    const block *b = context;
    const large_product *p = &b->part;
    int64_t l = chunk * PACKED_STEPS;
    pack(b->panels + l * TILE_WIDTH, p->L, TILE_WIDTH, p->y + l * p->y_step, p->y_step, p->y_column,
         smaller(PACKED_STEPS, p->L - l), p->N);
}

/* For a y whose columns are adjacent elements. */
static void pack_columns_of_y(void *context, int64_t chunk) {
    const block *b = context;
    const large_product *p = &b->part;
    real *panel = b->panels + chunk * TILE_WIDTH * p->L;
    for (int64_t j = chunk * TILE_WIDTH; j < smaller(p->N, (chunk + 1) * TILE_WIDTH); j += LINE) {
        const real *columns = p->y + j * p->y_column;
        int64_t count = smaller(smaller(LINE, TILE_WIDTH), p->N - j);
        TUNED(transpose)(panel + j % TILE_WIDTH, TILE_WIDTH, columns, p->y_column, count, p->L);
    }
}

static void pack_x(void *context, int64_t chunk) {
    const block *b = context;
    const large_product *p = &b->part;
    int64_t i = chunk * PACKED_CHUNK;
    pack(b->packed_x + i * p->L, p->L, TILE_HEIGHT, p->x + i * p->x_row, p->x_step, p->x_row, p->L,
         smaller(PACKED_CHUNK, p->M - i));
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

/* As tile.c's, for a tile of full size. It fetches four rows of x, from the offset `later` on and
 * `later_row` apart. */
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
            fetch_for_later(p->out,
                            turn / ROW_LINES * p->out_stride + (int64_t)(turn % ROW_LINES) * LINE);
        int64_t next = later + turn % 2 * later_row + (int64_t)(turn / 2) * LINE;
        fetch_for_later(p->a, next);
        fetch_for_later(p->a, next + 2 * later_row);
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

/* The tiles of TILE_HEIGHT rows from row i on. The first two fetch the next such rows. */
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
        int64_t fetched = j == 0 ? TILE_HEIGHT : 2 * TILE_HEIGHT - 4;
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
        if (p->y_step == 1)
            lf_parallel_for(divide_up(p->N, TILE_WIDTH), pack_columns_of_y, b);
        else
            lf_parallel_for(divide_up(p->L, PACKED_STEPS), pack_rows_of_y, b);
        lf_parallel_for(divide_up(p->M, b->chunk_rows), multiply_chunk, b);
    }
}

/* False if there is no memory. */
static bool multiply_in_blocks(const large_product *product) {
    bool packs_x = product->x_step != 1;
    int64_t rows = packs_x ? smaller(PACKED_ROWS, product->M) : product->M;
    int64_t depth = divide_up(product->L, divide_up(product->L, BLOCK_DEPTH));
    int64_t y_size = depth * smaller(BLOCK_COLUMNS, divide_up(product->N, TILE_WIDTH) * TILE_WIDTH);
    int64_t x_size = packs_x ? depth * divide_up(rows, TILE_HEIGHT) * TILE_HEIGHT : 0;
    size_t bytes = (size_t)(y_size + x_size) * sizeof(real);
    block b = {*product, lf_scratch_take(bytes)};
    if (!b.panels)
        return false;
    b.packed_x = packs_x ? b.panels + y_size : NULL;
    b.chunk_rows = (int64_t)(rows > FEW_ROWS ? 4 : 2) * TILE_HEIGHT;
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
    return true;
}

/* The product cut into bands of `columns`, each with blocks of its own. */
typedef struct bands {
    const large_product *whole;
    int64_t columns;
    atomic_bool lacks_memory;
} bands;

static void multiply_band(void *context, int64_t band) {
    bands *b = context;
    large_product p = *b->whole;
    int64_t j = band * b->columns;
    p.N = smaller(b->columns, p.N - j);
    p.y += j * p.y_column;
    p.addend = p.addend ? p.addend + j : NULL;
    p.out += j;
    if (!multiply_in_blocks(&p))
        b->lacks_memory = true;
}

/* A few rows do not pay for taking panels from another core's cache, so each thread gets a band.
 * The sums are the same for any bands. */
loft_status TUNED(multiply_large)(const large_product *product) {
    int64_t fewest =
        product->x_step == 1 ? BAND_COLUMNS : 2 * BAND_COLUMNS; /* each packs x again */
    int64_t most = product->M > FEW_ROWS ? 1 : larger(1, product->N / fewest);
    int64_t count = smaller(lf_thread_count(), most);
    bands b = {product, divide_up(product->N, count * TILE_WIDTH) * TILE_WIDTH};
    lf_parallel_for(divide_up(product->N, b.columns), multiply_band, &b);
    return b.lacks_memory ? LOFT_ERROR_MEMORY : LOFT_OK;
}
