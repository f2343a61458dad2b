/* Winograd's convolution, for float32, 3 x 3 taps and a stride of 1.
 *
 * The output is cut into tiles of m x m pixels, each of which reads m + 2 x m + 2 of the input.
 * With winograd_points.h's matrices, a tile's points are X = B' x B and Y = A y A', and the
 * filter's are U = S G w G' S. At each point, the three passes are the three matrix products of one
 * form:
 *
 *     <y, conv(x, w)> = the sum over tiles, points, c and k of X[c] U[c, k] Y[k] */
#ifndef LF_TUNED_WINOGRAD_H
#define LF_TUNED_WINOGRAD_H

#include "cpu/tuned/conv.h"

/* Runs any of the three passes, or declines one that the direct method would do sooner. Only shapes
 * decide, and LOFT_SWITCH_NO_WINOGRAD. */
loft_status TUNED(winograd)(const convolution *conv, lf_kernel pass);

/* The rest is what the method's own files share. */

/* How the tiles lie on x or on y. They are numbered by image, then row, then column. */
typedef struct tiling {
    int m;
    int64_t down, across; /* tiles in an image */
    int64_t height, width, channels;
    int64_t pad[2];
    bool overlaps; /* they lie on x, and have m + 2 pixels to a side */
} tiling;

/* A matrix for each point: element (i, j) of point p is at `at[p point_step + i row_step + j]`.
 * Rows have room for whole vectors. */
typedef struct points {
    real *at;
    int64_t point_step, row_step;
} points;

/* Row i gets the points of the i-th of `tiles`. */
void TUNED(tiles_to_points)(const tiling *t, const real *image, range tiles, points to);

/* The transpose, for some channels: it writes those tiles' pixels plus the addend's, whose pixels
 * are `addend_stride` apart. Tiles that overlap need the image itself as their addend. */
typedef struct tile_target {
    real *image;
    const real *addend; /* can be null */
    int64_t addend_stride;
    range channels; /* the first is in column 0 */
} tile_target;

void TUNED(points_to_tiles)(const tiling *t, points from, range tiles, const tile_target *to);

/* Between `rows` x `columns` weights of each tap, and their points. */
typedef struct filter_part {
    int m;
    int64_t rows, columns, row_step, tap_step;
} filter_part;

void TUNED(filter_to_points)(const filter_part *part, const real *filter, points to);
void TUNED(points_to_filter)(const filter_part *part, points from, const real *addend,
                             real *filter);

/* Elements that will soon be needed. */
typedef struct stretch {
    const real *at;
    int64_t count;
} stretch;

/* At each point, `out` = `a` `b`: `count` rows that are `a_row` apart, by `depth` terms that are
 * `a_step` apart. The transforms would wait for memory, so the products fetch it for them. */
typedef struct point_product {
    points a, b, out;
    int64_t a_row, a_step, count, depth, width;
    bool accumulates;
    stretch soon[2];
} point_product;

void TUNED(multiply_points)(const point_product *product, int point_count);

enum {
    CACHE_LINE = 64 / sizeof(real)
};

INLINE int64_t whole_vectors(int64_t count) {
    return divide_up(count, VEC_SIZE) * VEC_SIZE;
}

/* The points of one tile lie together. A line between tiles keeps a column out of one cache set. */
INLINE int64_t tile_size(int point_count, int64_t channels) {
    return point_count * whole_vectors(channels) + CACHE_LINE;
}

#endif
