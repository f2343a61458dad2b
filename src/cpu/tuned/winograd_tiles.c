/* Moves tiles of images, and filters, to Winograd's points and back. */
#include "cpu/tuned/winograd.h"
#include "cpu/tuned/winograd_points.h"

#if LF_REAL_BITS == 32

/* Unrolled twice over, a transform has more addresses than there are registers. */
#define ROLLED _Pragma("GCC unroll 1")

/* A square of vectors in memory. Only its elements within `rows` and `columns` exist: the others
 * read as zero, and are not written. Offsets can lie before `at` where nothing exists. */
typedef struct square {
    real *at;
    int64_t offset, down, across;
    range rows, columns;
    int count; /* of a vector's elements */
} square;

INLINE square whole_square(const real *at, int64_t down, int64_t across, int count) {
    return (square){(real *)at, 0, down, across, {0, MOST_POINTS}, {0, MOST_POINTS}, count};
}

INLINE square square_of_points(points p, int m, int64_t row, int64_t column) {
    return whole_square(p.at + row * p.row_step + column, (m + 2) * p.point_step, p.point_step,
                        VEC_SIZE);
}

INLINE bool has_column(const square *s, int j) {
    return j >= s->columns.first && j < s->columns.end;
}

INLINE real *element_of(const square *s, int64_t i, int j) {
    return s->at + (s->offset + i * s->down + j * s->across);
}

/* Transforms the rows of `from`, and then the columns. A filter's points are also scaled by S. */
INLINE void transform_to_points(transform kind, int m, int size, square from, square to) {
    vec half[MOST_POINTS][MOST_POINTS], in[MOST_POINTS], out[MOST_POINTS];
    ROLLED for (int i = 0; i < size; i++) {
        if (i < from.rows.first || i >= from.rows.end) {
            UNROLLED for (int j = 0; j < m + 2; j++) half[j][i] = (vec){0};
            continue;
        }
        UNROLLED for (int j = 0; j < size; j++) in[j] =
            has_column(&from, j) ? load_some(element_of(&from, i, j), from.count) : (vec){0};
        transform_line(kind, m, size, in, out);
        UNROLLED for (int j = 0; j < m + 2; j++) half[j][i] =
            size == TAPS ? (real)scale_at(m, j) * out[j] : out[j];
    }
    ROLLED for (int j = 0; j < m + 2; j++) {
        transform_line(kind, m, size, half[j], out);
        UNROLLED for (int i = 0; i < m + 2; i++)
            vec_store(element_of(&to, i, j), size == TAPS ? (real)scale_at(m, i) * out[i] : out[i]);
    }
}

/* Its transpose. `addend` lies like `to`. */
INLINE void transform_from_points(transform kind, int m, int size, square from, square to,
                                  square addend) {
    vec half[MOST_POINTS][MOST_POINTS], in[MOST_POINTS], out[MOST_POINTS];
    ROLLED for (int j = 0; j < m + 2; j++) {
        UNROLLED for (int i = 0; i < m + 2; i++) in[i] =
            (size == TAPS ? (real)scale_at(m, i) : 1) * vec_load(element_of(&from, i, j));
        transform_line(kind, m, size, in, out);
        UNROLLED for (int i = 0; i < size; i++) half[i][j] = out[i];
    }
    ROLLED for (int64_t i = larger(0, to.rows.first); i < smaller(size, to.rows.end); i++) {
        UNROLLED for (int j = 0; j < m + 2; j++) in[j] =
            (size == TAPS ? (real)scale_at(m, j) : 1) * half[i][j];
        transform_line(kind, m, size, in, out);
        UNROLLED for (int j = 0; j < size; j++) if (has_column(&to, j))
            store_some(element_of(&to, i, j),
                       out[j] + load_some(element_of(&addend, i, j), to.count), to.count);
    }
}
/* A tile's place. */
typedef struct cursor {
    int64_t image, row, column;
} cursor;

INLINE cursor cursor_at(const tiling *t, int64_t tile) {
    return (cursor){tile / t->across / t->down, tile / t->across % t->down, tile % t->across};
}

INLINE cursor next_tile(const tiling *t, cursor at) {
    if (at.column + 1 < t->across)
        return (cursor){at.image, at.row, at.column + 1};
    return at.row + 1 < t->down ? (cursor){at.image, at.row + 1, 0} : (cursor){at.image + 1, 0, 0};
}

/* A tile's pixels in an image whose pixels are `stride` apart. */
INLINE square square_of_tile(const tiling *t, cursor at, const real *image, int64_t stride) {
    int64_t top = at.row * t->m - t->pad[0], left = at.column * t->m - t->pad[1];
    return (square){
        (real *)image,           ((at.image * t->height + top) * t->width + left) * stride,
        t->width * stride,       stride,
        {-top, t->height - top}, {-left, t->width - left}};
}

/* One vector of its channels. */
INLINE square channels_of(square s, int64_t first, int count) {
    s.offset += first;
    s.count = count;
    return s;
}

INLINE void read_tiles(tiling t, int m, bool overlaps, const real *image, range tiles, points to) {
    transform kind = overlaps ? TO_POINTS : EVALUATE;
    int side = overlaps ? m + 2 : m;
    cursor at = cursor_at(&t, tiles.first);
    for (int64_t row = 0; row < tiles.end - tiles.first; row++, at = next_tile(&t, at)) {
        square tile = square_of_tile(&t, at, image, t.channels);
        int64_t c = 0;
        for (; c + VEC_SIZE <= t.channels; c += VEC_SIZE)
            transform_to_points(kind, m, side, channels_of(tile, c, VEC_SIZE),
                                square_of_points(to, m, row, c));
        if (c < t.channels)
            transform_to_points(kind, m, side, channels_of(tile, c, (int)(t.channels % VEC_SIZE)),
                                square_of_points(to, m, row, c));
    }
}

void TUNED(tiles_to_points)(const tiling *t, const real *image, range tiles, points to) {
    if (t->m == 4 && t->overlaps)
        read_tiles(*t, 4, true, image, tiles, to);
    else if (t->m == 4)
        read_tiles(*t, 4, false, image, tiles, to);
    else if (t->overlaps)
        read_tiles(*t, 2, true, image, tiles, to);
    else
        read_tiles(*t, 2, false, image, tiles, to);
}

INLINE void write_channels(int m, bool overlaps, square from, square tile, square addend,
                           int64_t first, int count) {
    square to = channels_of(tile, first, count);
    if (overlaps)
        transform_from_points(FROM_POINTS, m, m + 2, from, to, to);
    else
        transform_from_points(COLLECT, m, m, from, to, channels_of(addend, first, count));
}

INLINE void write_tiles(tiling t, int m, bool overlaps, points from, range tiles, tile_target to) {
    static const real zeros[TILE_WIDTH];
    int64_t width = to.channels.end - to.channels.first;
    const real *addends = to.addend ? to.addend + to.channels.first : zeros;
    cursor at = cursor_at(&t, tiles.first);
    for (int64_t row = 0; row < tiles.end - tiles.first; row++, at = next_tile(&t, at)) {
        square tile = square_of_tile(&t, at, to.image + to.channels.first, t.channels);
        square addend = square_of_tile(&t, at, addends, to.addend ? to.addend_stride : 0);
        int64_t c = 0;
        for (; c + VEC_SIZE <= width; c += VEC_SIZE)
            write_channels(m, overlaps, square_of_points(from, m, row, c), tile, addend, c,
                           VEC_SIZE);
        if (c < width)
            write_channels(m, overlaps, square_of_points(from, m, row, c), tile, addend, c,
                           (int)(width % VEC_SIZE));
    }
}

void TUNED(points_to_tiles)(const tiling *t, points from, range tiles, const tile_target *to) {
    if (t->m == 4 && t->overlaps)
        write_tiles(*t, 4, true, from, tiles, *to);
    else if (t->m == 4)
        write_tiles(*t, 4, false, from, tiles, *to);
    else if (t->overlaps)
        write_tiles(*t, 2, true, from, tiles, *to);
    else
        write_tiles(*t, 2, false, from, tiles, *to);
}

INLINE square square_of_taps(const filter_part *part, const real *filter, int64_t row,
                             int64_t column) {
    return whole_square(filter + row * part->row_step + column, TAPS * part->tap_step,
                        part->tap_step, (int)smaller(VEC_SIZE, part->columns - column));
}

INLINE void read_filter(filter_part part, int m, const real *filter, points to) {
    for (int64_t row = 0; row < part.rows; row++)
        for (int64_t column = 0; column < part.columns; column += VEC_SIZE)
            transform_to_points(EVALUATE, m, TAPS, square_of_taps(&part, filter, row, column),
                                square_of_points(to, m, row, column));
}

void TUNED(filter_to_points)(const filter_part *part, const real *filter, points to) {
    if (part->m == 4)
        read_filter(*part, 4, filter, to);
    else
        read_filter(*part, 2, filter, to);
}

INLINE void write_filter(filter_part part, int m, points from, const real *addend, real *filter) {
    static const real zeros[VEC_SIZE];
    for (int64_t row = 0; row < part.rows; row++) {
        for (int64_t column = 0; column < part.columns; column += VEC_SIZE) {
            square plus = addend ? square_of_taps(&part, addend, row, column)
                                 : whole_square(zeros, 0, 0, VEC_SIZE);
            transform_from_points(COLLECT, m, TAPS, square_of_points(from, m, row, column),
                                  square_of_taps(&part, filter, row, column), plus);
        }
    }
}

void TUNED(points_to_filter)(const filter_part *part, points from, const real *addend,
                             real *filter) {
    if (part->m == 4)
        write_filter(*part, 4, from, addend, filter);
    else
        write_filter(*part, 2, from, addend, filter);
}

#endif
