#include "cpu/tuned/tile.h"

/* Where masks are cheap, any tile's last vector can be partial. Elsewhere the odd columns get a
 * tile of their own. */
#if VEC_BYTES == 64
#define CHEAP_MASKS true
#else
#define CHEAP_MASKS false
#endif

enum {
    TALLEST = 8,
    DOT_HEIGHT = 4
};

/* Columns [first, first + (vectors - 1) VEC_SIZE + last) of a product. */
typedef struct panel {
    int64_t first;
    int vectors, last;
    bool masked;
} panel;

INLINE vec load_column(const real *row, panel columns, int v) {
    const real *from = row + (int64_t)v * VEC_SIZE;
    return columns.masked && v == columns.vectors - 1 ? vec_load_first(from, columns.last)
                                                      : vec_load(from);
}

INLINE void store_column(real *row, panel columns, int v, vec value) {
    real *to = row + (int64_t)v * VEC_SIZE;
    if (columns.masked && v == columns.vectors - 1)
        vec_store_first(to, value, columns.last);
    else
        vec_store(to, value);
}

INLINE void store_tile(const tile_product *p, const tile_row *rows, int height, panel columns,
                       vec sum[][TILE_VECTORS]) {
    if (p->addend) {
        UNROLLED for (int m = 0; m < height; m++) {
            const real *addend = p->addend + columns.first + rows[m].index * p->addend_stride;
            UNROLLED for (int v = 0; v < columns.vectors; v++) sum[m][v] +=
                load_column(addend, columns, v);
        }
    }
    real *out = p->out + columns.first;
    int64_t stride = p->out_stride;
    UNROLLED for (int m = 0; m < height; m++) {
        real *row = out + rows[m].index * stride;
        UNROLLED for (int v = 0; v < columns.vectors; v++) store_column(row, columns, v, sum[m][v]);
    }
}

/* All but the pointers and the panel's `first` and `last` are constants, so `sum` is registers. */
INLINE void tile(const tile_product *p, const tile_row *rows, int height, panel columns,
                 bool depthwise) {
    vec sum[TALLEST][TILE_VECTORS];
    const real *a[TALLEST];
    UNROLLED for (int m = 0; m < height; m++) {
        a[m] = p->a + rows[m].a + (depthwise ? columns.first : 0);
        UNROLLED for (int v = 0; v < columns.vectors; v++) sum[m][v] = (vec){0};
    }
    for (const tile_run *run = p->runs, *end = run + p->run_count; run < end; run++) {
        int64_t in_a = run->a, in_b = run->b + columns.first, left = run->length;
        do {
            vec b[TILE_VECTORS];
            UNROLLED for (int v = 0; v < columns.vectors; v++) b[v] =
                load_column(p->b + in_b, columns, v);
            UNROLLED for (int m = 0; m < height; m++) {
                vec x = depthwise ? load_column(a[m] + in_a, columns, 0) : vec_splat(a[m][in_a]);
                UNROLLED for (int v = 0; v < columns.vectors; v++) sum[m][v] =
                    vec_fma(x, b[v], sum[m][v]);
            }
            in_a += p->a_step;
            in_b += p->b_step;
        } while (--left);
    }
    store_tile(p, rows, height, columns, sum);
}

/* Takes tiles of full height, but shares the last two's rows evenly: a low tile is slow. */
INLINE void outer_panel(const tile_product *p, const tile_row *rows, int64_t count, panel columns) {
    int tallest = columns.vectors * 2 <= TILE_VECTORS ? TALLEST : TILE_HEIGHT;
    for (int64_t height = 0; count > 0; rows += height, count -= height) {
        height = count <= tallest ? count : smaller(tallest, (count + 1) / 2);
        if (height == tallest)
            tile(p, rows, tallest, columns, false);
        else if (tallest > 7 && height == 7)
            tile(p, rows, 7, columns, false);
        else if (tallest > 6 && height == 6)
            tile(p, rows, 6, columns, false);
        else if (height == 5)
            tile(p, rows, 5, columns, false);
        else if (height == 4)
            tile(p, rows, 4, columns, false);
        else if (height == 3)
            tile(p, rows, 3, columns, false);
        else if (height == 2)
            tile(p, rows, 2, columns, false);
        else
            tile(p, rows, 1, columns, false);
    }
}

typedef void panel_fn(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                      int last);

static void partial_vector(const tile_product *p, const tile_row *rows, int64_t count,
                           int64_t first, int last) {
    outer_panel(p, rows, count, (panel){first, 1, last, true});
}

static void one_vector(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                       int last) {
    if (last < VEC_SIZE)
        partial_vector(p, rows, count, first, last);
    else
        outer_panel(p, rows, count, (panel){first, 1, last, false});
}

/* Even a cheap mask takes a port from the multiplications. */
INLINE void wide_panel(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                       int vectors, int last) {
    if (CHEAP_MASKS && last < VEC_SIZE)
        outer_panel(p, rows, count, (panel){first, vectors, last, true});
    else
        outer_panel(p, rows, count, (panel){first, vectors, VEC_SIZE, false});
}

static void two_vectors(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                        int last) {
    wide_panel(p, rows, count, first, 2, last);
}

#if TILE_VECTORS == 4
static void three_vectors(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                          int last) {
    wide_panel(p, rows, count, first, 3, last);
}

static void four_vectors(const tile_product *p, const tile_row *rows, int64_t count, int64_t first,
                         int last) {
    wide_panel(p, rows, count, first, 4, last);
}

static panel_fn *const panel_of[] = {one_vector, two_vectors, three_vectors, four_vectors};
#else
static panel_fn *const panel_of[] = {one_vector, two_vectors};
#endif

static void multiply_outer(const tile_product *p, const tile_row *rows, int64_t count) {
    for (int64_t first = 0, width = 0; first < p->width; first += width) {
        width = smaller(p->width - first, TILE_WIDTH);
        if (!CHEAP_MASKS && width > VEC_SIZE)
            width -= width % VEC_SIZE;
        int64_t whole = (width - 1) / VEC_SIZE;
        panel_of[whole](p, rows, count, first, (int)(width - whole * VEC_SIZE));
    }
}

INLINE void depthwise_panel(const tile_product *p, const tile_row *rows, int64_t count,
                            panel columns) {
    for (; count >= TILE_HEIGHT; rows += TILE_HEIGHT, count -= TILE_HEIGHT)
        tile(p, rows, TILE_HEIGHT, columns, true);
    for (; count >= 3; rows += 3, count -= 3)
        tile(p, rows, 3, columns, true);
    for (; count > 0; rows++, count--)
        tile(p, rows, 1, columns, true);
}

static void multiply_depthwise(const tile_product *p, const tile_row *rows, int64_t count) {
    for (int64_t first = 0; first < p->width; first += VEC_SIZE) {
        int last = (int)smaller(p->width - first, VEC_SIZE);
        if (CHEAP_MASKS || last < VEC_SIZE)
            depthwise_panel(p, rows, count, (panel){first, 1, last, true});
        else
            depthwise_panel(p, rows, count, (panel){first, 1, last, false});
    }
}

INLINE real total(vec v) {
    typedef real quarter __attribute__((vector_size(16)));
    quarter parts[VEC_BYTES / 16];
    memcpy(parts, &v, sizeof v);
    UNROLLED for (int i = 1; i < VEC_BYTES / 16; i++) parts[0] += parts[i];
    return BY_TYPE((parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]),
                   parts[0][0] + parts[0][1]);
}

INLINE void dot_tile(const tile_product *p, const tile_row *rows, int height, int64_t column) {
    vec sum[DOT_HEIGHT] = {0};
    for (const tile_run *run = p->runs, *end = run + p->run_count; run < end; run++) {
        const real *a = p->a + run->a, *b = p->b + run->b + column * p->b_column;
        int64_t i = 0;
        for (; i + VEC_SIZE <= run->length; i += VEC_SIZE) {
            UNROLLED for (int m = 0; m < height; m++) sum[m] =
                vec_fma(vec_load(a + rows[m].a + i), vec_load(b + i), sum[m]);
        }
        int rest = (int)(run->length - i);
        if (rest) {
            vec last = vec_load_first(b + i, rest);
            UNROLLED for (int m = 0; m < height; m++) sum[m] =
                vec_fma(vec_load_first(a + rows[m].a + i, rest), last, sum[m]);
        }
    }
    UNROLLED for (int m = 0; m < height; m++) {
        real addend = p->addend ? p->addend[rows[m].index * p->addend_stride + column] : 0;
        p->out[rows[m].index * p->out_stride + column] = total(sum[m]) + addend;
    }
}

static void multiply_dots(const tile_product *p, const tile_row *rows, int64_t count) {
    for (; count >= DOT_HEIGHT; rows += DOT_HEIGHT, count -= DOT_HEIGHT)
        for (int64_t column = 0; column < p->width; column++)
            dot_tile(p, rows, DOT_HEIGHT, column);
    for (; count > 0; rows++, count--)
        for (int64_t column = 0; column < p->width; column++)
            dot_tile(p, rows, 1, column);
}

void TUNED(multiply)(const tile_product *product, const tile_row *rows, int64_t count) {
    static void (*const by_form[])(const tile_product *, const tile_row *,
                                   int64_t) = {[TILE_OUTER] = multiply_outer,
                                               [TILE_DOT] = multiply_dots,
                                               [TILE_DEPTHWISE] = multiply_depthwise};
    by_form[product->form](product, rows, count);
}
