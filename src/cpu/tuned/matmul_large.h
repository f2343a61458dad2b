/* One matrix product whose operands outgrow the caches. */
#ifndef LF_TUNED_MATMUL_LARGE_H
#define LF_TUNED_MATMUL_LARGE_H

#include "cpu/tuned/tile.h"

/* out [M,N] = x [M,L] y [L,N] + addend. The rows of out and of the addend are adjacent elements. */
typedef struct large_product {
    const real *x, *y;
    const real *addend; /* can be null, or `out` itself */
    real *out;
    int64_t M, L, N;
    int64_t x_row, x_step, y_step, y_column, addend_row, out_row; /* strides */
} large_product;

INLINE bool is_large_product(int64_t M, int64_t L, int64_t N) {
    return M >= 128 && L >= 128 && N >= 128 && (double)(M * L) * (double)N >= 1 << 25;
}

loft_status TUNED(multiply_large)(const large_product *product);

#endif
