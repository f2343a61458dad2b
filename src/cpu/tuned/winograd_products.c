/* The matrix products at Winograd's points. */
#include "cpu/tuned/winograd.h"

#if LF_REAL_BITS == 32

enum {
    MOST_ROWS = 96,
    TALLEST = 16,
    USUAL_POINTS = 36
};

/* One point's product, from some row on. */
typedef struct operands {
    const real *a, *b;
    real *out;
    int64_t count;
} operands;

/* A product that is only one or two vectors wide needs a tall register tile, and tile.h's would run
 * out of registers for its rows' addresses. Here they are constants. Returns the rows that are
 * left. */
INLINE operands multiply_narrow(const point_product *p, operands x, int64_t a_row, int height,
                                int vectors) {
    int64_t a_step = p->a_step, b_step = p->b.row_step, out_step = p->out.row_step;
    for (; x.count >= height;
         x.count -= height, x.a += height * a_row, x.out += height * out_step) {
        vec sum[TALLEST][2];
        UNROLLED for (int m = 0; m < height; m++) {
            UNROLLED for (int64_t v = 0; v < vectors; v++) sum[m][v] =
                p->accumulates ? vec_load(x.out + m * out_step + v * VEC_SIZE) : (vec){0};
        }
        const real *a = x.a, *b = x.b;
        for (int64_t left = p->depth; left > 0; left--, a += a_step, b += b_step) {
            UNROLLED for (int m = 0; m < height; m++) {
                UNROLLED for (int64_t v = 0; v < vectors; v++) sum[m][v] =
                    vec_fma(vec_splat(a[m * a_row]), vec_load(b + v * VEC_SIZE), sum[m][v]);
            }
        }
        UNROLLED for (int m = 0; m < height; m++) {
            UNROLLED for (int64_t v = 0; v < vectors; v++)
                vec_store(x.out + m * out_step + v * VEC_SIZE, sum[m][v]);
        }
    }
    return x;
}

/* Rows are channels, or else tiles that have as many channels as the product. */
INLINE operands multiply_vectors(const point_product *p, operands x, int vectors) {
    int64_t between_tiles = tile_size(USUAL_POINTS, (int64_t)vectors * VEC_SIZE);
    if (p->a_row == 1)
        return multiply_narrow(p, x, 1, TALLEST / vectors, vectors);
    if (p->a_row == between_tiles)
        return multiply_narrow(p, x, between_tiles, 2 * TILE_HEIGHT, vectors);
    return x;
}

static void multiply_rest(const point_product *p, operands x, const tile_row *rows) {
    tile_run run = {0, 0, p->depth};
    tile_product product = {TILE_OUTER,
                            .b = x.b,
                            .a_step = p->a_step,
                            .b_step = p->b.row_step,
                            .out_stride = p->out.row_step,
                            .width = whole_vectors(p->width),
                            .runs = &run,
                            .run_count = 1};
    for (int64_t first = 0; first < x.count; first += MOST_ROWS) {
        product.a = x.a + first * p->a_row;
        product.out = x.out + first * p->out.row_step;
        if (p->accumulates)
            accumulate(&product);
        TUNED(multiply)(&product, rows, smaller(x.count - first, MOST_ROWS));
    }
}

INLINE void prefetch(stretch soon, int64_t first_line, int64_t lines) {
    int64_t end = smaller(soon.count, (first_line + lines) * CACHE_LINE);
    for (int64_t i = first_line * CACHE_LINE; i < end; i += CACHE_LINE)
        __builtin_prefetch(soon.at + i, 0, 2);
}

void TUNED(multiply_points)(const point_product *product, int point_count) {
    const point_product p = *product;
    int64_t lines =
        divide_up(larger(p.soon[0].count, p.soon[1].count), (int64_t)point_count * CACHE_LINE);
    tile_row rows[MOST_ROWS];
    list_rows(rows, smaller(p.count, MOST_ROWS), p.a_row);
    for (int point = 0; point < point_count; point++) {
        prefetch(p.soon[0], point * lines, lines);
        prefetch(p.soon[1], point * lines, lines);
        operands x = {p.a.at + point * p.a.point_step, p.b.at + point * p.b.point_step,
                      p.out.at + point * p.out.point_step, p.count};
        if (TILE_VECTORS > 2 && p.width <= VEC_SIZE)
            x = multiply_vectors(&p, x, 1);
        else if (TILE_VECTORS > 2 && p.width <= (int64_t)2 * VEC_SIZE)
            x = multiply_vectors(&p, x, 2);
        multiply_rest(&p, x, rows);
    }
}

#endif
