/* Rearranges the operands that a tile cannot read where they lie. */
#include "cpu/tuned/tile.h"

#if defined(__AVX2__) && LF_REAL_BITS == 32
enum {
    SIDE = 8
};

/* Two 4 x 4 blocks at once, one in each half of a register. */
INLINE void transpose_square(real *to, int64_t to_stride, const real *from, int64_t from_stride) {
    UNROLLED for (int64_t j = 0; j < SIDE; j += 4) {
        __m256 r[4];
        UNROLLED for (int64_t i = 0; i < 4; i++) {
            __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(from + i * from_stride + j));
            r[i] = _mm256_insertf128_ps(low, _mm_loadu_ps(from + (i + 4) * from_stride + j), 1);
        }
        __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), low23 = _mm256_unpacklo_ps(r[2], r[3]);
        __m256 high01 = _mm256_unpackhi_ps(r[0], r[1]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
        _mm256_storeu_ps(to + j * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + (j + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
        _mm256_storeu_ps(to + (j + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + (j + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
    }
}
#else
enum {
    SIDE = 4
};

INLINE void transpose_square(real *to, int64_t to_stride, const real *from, int64_t from_stride) {
    real square[SIDE][SIDE];
    UNROLLED for (int i = 0; i < SIDE; i++)
        memcpy(square[i], from + i * from_stride, sizeof square[i]);
    UNROLLED for (int j = 0; j < SIDE; j++) {
        real column[SIDE] = {square[0][j], square[1][j], square[2][j], square[3][j]};
        memcpy(to + j * to_stride, column, sizeof column);
    }
}
#endif

void TUNED(transpose)(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    if (rows < SIDE || columns < SIDE) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++)
                to[j * to_stride + i] = from[i * from_stride + j];
        return;
    }
    /* The last square of a row or column overlaps its neighbour. */
    for (int64_t next_j = 0; next_j < columns; next_j += SIDE)
        for (int64_t next_i = 0; next_i < rows; next_i += SIDE) {
            int64_t i = smaller(next_i, rows - SIDE), j = smaller(next_j, columns - SIDE);
            transpose_square(to + j * to_stride + i, to_stride, from + i * from_stride + j,
                             from_stride);
        }
}
