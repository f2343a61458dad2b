/* The register tiles under every GEMM and convolution.
 *
 * They compute rows of a matrix product whose operands are read where they lie. A row is an
 * offset into `a`, and the summed axis is a list of runs, each with an offset into both operands:
 *
 *   out[row.index out_stride + j] = addend[row.index addend_stride + j] + the sum over the runs,
 *       and i < run.length, of a[row.a + run.a + i a_step] b[run.b + i b_step + j b_column]
 *
 * for each j < width. In a convolution, rows are pixels and runs are taps, or the reverse. */
#ifndef LF_TILE_H
#define LF_TILE_H

#include "cpu/tuned/kernels.h"

/* A tile is at most this many vectors wide. Callers split rows and columns at these multiples. */
#define TILE_VECTORS (VEC_REGISTERS / 8)
enum {
    TILE_WIDTH = TILE_VECTORS * VEC_SIZE,
    TILE_HEIGHT = 6
};

typedef struct tile_row {
    int64_t a, index;
} tile_row;

typedef struct tile_run {
    int64_t a, b, length; /* length > 0 */
} tile_run;

typedef enum tile_form {
    TILE_OUTER,    /* b_column is 1; vectors lie along j */
    TILE_DOT,      /* a_step and b_step are 1; vectors lie along i, for a narrow output */
    TILE_DEPTHWISE /* as TILE_OUTER, but j is added to the offset into `a` too */
} tile_form;

typedef struct tile_product {
    tile_form form;
    const real *a, *b;
    const real *addend; /* can be null, or `out` itself */
    real *out;
    int64_t a_step, b_step, b_column, addend_stride, out_stride;
    int64_t width;
    const tile_run *runs;
    int64_t run_count;
} tile_product;

void TUNED(multiply)(const tile_product *product, const tile_row *rows, int64_t count);

/* to[j to_stride + i] = from[i from_stride + j] for i < rows and j < columns. */
void TUNED(transpose)(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns);

/* Makes further products add to what is in the output. */
INLINE void accumulate(tile_product *product) {
    product->addend = product->out;
    product->addend_stride = product->out_stride;
}

/* Whether a product wastes less as TILE_DOT, given the length of its runs. */
INLINE bool suits_dots(int64_t width, int64_t length) {
    return width * 2 <= VEC_SIZE && length >= width * 8;
}

INLINE void list_rows(tile_row *rows, int64_t count, int64_t a_stride) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = (tile_row){i * a_stride, i};
}

#endif
