/* The three passes by Winograd's method. Each takes a block of tiles at a time to their points,
 * multiplies at each point, and takes the products back, all within the second-level cache. */
#include "cpu/tuned/winograd.h"

#include "core/backend/scratch.h"
#include "core/base/switches.h"
#include "core/base/threads.h"

#include <stdatomic.h>

#if LF_REAL_BITS == 32

enum {
    FEWEST_CHANNELS = 8,
    FEWEST_TILES = 24, /* in a block */
    MOST_TILES = 96
};

typedef struct winograd {
    const convolution *conv;
    int m, point_count;
    tiling x, y;
    int64_t tile_rows; /* in all images */
    int64_t block;     /* the most tiles in one */
    int64_t pieces;    /* of whole rows of tiles, which threads share */

    /* For the two passes whose result is an image. */
    const tiling *from, *to;
    const real *weights; /* [3, 3, from's channels, to's] */
    real *filter;        /* its points, in panels of TILE_WIDTH columns */
    int64_t first_piece, piece_step;
    atomic_bool failed;
} winograd;

static points lay_out_tiles(const winograd *w, real *at, int64_t channels) {
    return (points){at, whole_vectors(channels), tile_size(w->point_count, channels)};
}

static int64_t size_of_tiles(const winograd *w, int64_t channels) {
    return w->block * lay_out_tiles(w, NULL, channels).row_step;
}

/* A filter's points are whole matrices, for each panel of columns in turn. */
static points lay_out_panel(real *at, int64_t rows, int64_t columns) {
    int64_t width = whole_vectors(smaller(columns, TILE_WIDTH));
    return (points){at, rows * width + CACHE_LINE, width};
}

static int64_t size_of_panel(const winograd *w, int64_t rows, int64_t columns) {
    return w->point_count * lay_out_panel(NULL, rows, columns).point_step;
}

static points panel_of(const winograd *w, real *filter, int64_t rows, int64_t columns,
                       int64_t panel) {
    return lay_out_panel(filter + panel * size_of_panel(w, rows, columns), rows, columns);
}

static size_t filter_bytes(const winograd *w, int64_t rows, int64_t columns) {
    return (size_t)(divide_up(columns, TILE_WIDTH) * size_of_panel(w, rows, columns)) *
           sizeof(real);
}

static range columns_of(int64_t columns, int64_t panel) {
    return (range){panel * TILE_WIDTH, smaller(columns, (panel + 1) * TILE_WIDTH)};
}

static filter_part part_of_filter(const winograd *w, int64_t rows, int64_t columns, int64_t panel) {
    range own = columns_of(columns, panel);
    return (filter_part){w->m, rows, own.end - own.first, columns, rows * columns};
}

static range tiles_of(const winograd *w, range pieces) {
    return (range){part_of(w->tile_rows, pieces.first, w->pieces).first * w->y.across,
                   part_of(w->tile_rows, pieces.end - 1, w->pieces).end * w->y.across};
}

/* The first block of some tiles. The last two blocks are about equal, since a small one is slow. */
static range first_block(const winograd *w, range tiles) {
    int64_t count = tiles.end - tiles.first;
    if (count > w->block)
        count = smaller(w->block, divide_up(count, (int64_t)2 * TILE_HEIGHT) * TILE_HEIGHT);
    return (range){tiles.first, tiles.first + count};
}

/* The first line of an image, counted through all images, that a row of tiles lies on. With
 * `is_shared`, the first that the row above does not. */
static int64_t first_line(const tiling *t, int64_t row_number, bool is_shared) {
    int64_t image = row_number / t->down, row = row_number % t->down;
    int64_t line = row == 0 ? 0 : row * t->m - t->pad[0] + (is_shared && t->overlaps ? 2 : 0);
    return image * t->height + smaller(larger(line, 0), t->height);
}

/* The lines that some tiles lie on and no earlier tile does. */
static stretch new_lines(const winograd *w, const tiling *t, const real *image, range tiles) {
    int64_t rows = w->tile_rows, line = t->width * t->channels;
    int64_t first = first_line(t, smaller(rows, divide_up(tiles.first, t->across)), true);
    int64_t end = first_line(t, smaller(rows, divide_up(tiles.end, t->across)), true);
    return (stretch){image + first * line, (end - first) * line};
}

static range next_block(const winograd *w, range block) {
    return (range){block.end, block.end + w->block};
}

static void transform_panel(void *context, int64_t panel) {
    const winograd *w = context;
    int64_t rows = w->from->channels, columns = w->to->channels;
    filter_part part = part_of_filter(w, rows, columns, panel);
    TUNED(filter_to_points)
    (&part, w->weights + panel * TILE_WIDTH, panel_of(w, w->filter, rows, columns, panel));
}

/* Tiles overlap on x, so they add to it, and it must start as the addend. Pieces overlap too. The
 * even ones run first, and start the lines that they share. */
static void start_lines(const winograd *w, int64_t piece) {
    const convolution *conv = w->conv;
    range rows = part_of(w->tile_rows, piece, w->pieces);
    bool is_odd = piece % 2;
    int64_t first = first_line(&w->x, rows.first, is_odd) * conv->W,
            end = first_line(&w->x, rows.end, !is_odd) * conv->W;
    size_t pixel_bytes = (size_t)conv->C * sizeof(real);
    if (!conv->addend && end > first)
        memset(conv->out + first * conv->C, 0, (size_t)(end - first) * pixel_bytes);
    for (int64_t pixel = first; conv->addend && conv->addend != conv->out && pixel < end; pixel++)
        memcpy(conv->out + pixel * conv->C, conv->addend + pixel * conv->addend_stride,
               pixel_bytes);
}

/* With one panel, a register tile has read all of its rows before it writes them, so the products
 * can take their place. That halves what a block needs of the cache. */
static bool is_in_place(const winograd *w) {
    return w->to->channels <= smaller(TILE_WIDTH, whole_vectors(w->from->channels));
}

static void convolve_block(const winograd *w, range tiles, real *memory) {
    const convolution *conv = w->conv;
    int64_t depth = w->from->channels, width = w->to->channels;
    point_product p = {lay_out_tiles(w, memory, depth), .a_step = 1,
                       .count = tiles.end - tiles.first, .depth = depth};
    p.out = is_in_place(w)
                ? p.a
                : lay_out_tiles(w, memory + size_of_tiles(w, depth), smaller(width, TILE_WIDTH));
    p.a_row = p.a.row_step;
    p.soon[0] = new_lines(w, w->from, conv->first, next_block(w, tiles));
    p.soon[1] = new_lines(w, w->to, conv->out, tiles);
    TUNED(tiles_to_points)(w->from, conv->first, tiles, p.a);
    for (int64_t panel = 0; panel * TILE_WIDTH < width; panel++) {
        tile_target target = {conv->out, conv->addend, conv->addend_stride,
                              columns_of(width, panel)};
        p.b = panel_of(w, w->filter, depth, width, panel);
        p.width = target.channels.end - target.channels.first;
        TUNED(multiply_points)(&p, w->point_count);
        memset(p.soon, 0, sizeof p.soon);
        TUNED(points_to_tiles)(w->to, p.out, tiles, &target);
    }
}

static void convolve_piece(void *context, int64_t number) {
    winograd *w = context;
    int64_t piece = w->first_piece + number * w->piece_step;
    size_t bytes = (size_t)(size_of_tiles(w, w->from->channels) +
                            size_of_tiles(w, smaller(w->to->channels, TILE_WIDTH))) *
                   sizeof(real);
    real *memory = lf_scratch_take(bytes);
    if (!memory) {
        w->failed = true;
        return;
    }
    if (w->to->overlaps)
        start_lines(w, piece);
    for (range left = tiles_of(w, (range){piece, piece + 1}); left.first < left.end;) {
        range block = first_block(w, left);
        convolve_block(w, block, memory);
        left.first = block.end;
    }
    lf_scratch_give(memory, bytes);
}

static loft_status convolve(winograd *w, const tiling *from, const tiling *to,
                            const real *weights) {
    size_t bytes = filter_bytes(w, from->channels, to->channels);
    w->from = from;
    w->to = to;
    w->weights = weights;
    w->filter = lf_scratch_take(bytes);
    if (!w->filter)
        return LOFT_ERROR_MEMORY;
    lf_parallel_for(divide_up(to->channels, TILE_WIDTH), transform_panel, w);
    w->piece_step = to->overlaps ? 2 : 1;
    for (w->first_piece = 0; w->first_piece < w->piece_step && !w->failed; w->first_piece++)
        lf_parallel_for(divide_up(w->pieces - w->first_piece, w->piece_step), convolve_piece, w);
    lf_scratch_give(w->filter, bytes);
    return w->failed ? LOFT_ERROR_MEMORY : LOFT_OK;
}

static loft_status convolve_back(winograd *w) {
    size_t bytes = (size_t)filter_size(w->conv) * sizeof(real);
    real *weights = lf_scratch_take(bytes);
    if (!weights)
        return LOFT_ERROR_MEMORY;
    TUNED(transpose_taps)(weights, w->conv);
    loft_status status = convolve(w, &w->y, &w->x, weights);
    lf_scratch_give(weights, bytes);
    return status;
}

static void correlate_block(const winograd *w, range tiles, real *memory, real *sums,
                            bool accumulates) {
    int64_t C = w->conv->C, K = w->conv->K;
    points x = lay_out_tiles(w, memory, C), y = lay_out_tiles(w, memory + size_of_tiles(w, C), K);
    TUNED(tiles_to_points)(&w->x, w->conv->first, tiles, x);
    TUNED(tiles_to_points)(&w->y, w->conv->second, tiles, y);
    for (int64_t panel = 0; panel * TILE_WIDTH < K; panel++) {
        range columns = columns_of(K, panel);
        point_product p = {x,
                           y,
                           panel_of(w, sums, C, K, panel),
                           .a_row = 1,
                           .a_step = x.row_step,
                           .count = C,
                           .depth = tiles.end - tiles.first,
                           .width = columns.end - columns.first,
                           .accumulates = accumulates};
        p.b.at += columns.first;
        if (panel == 0) {
            p.soon[0] = new_lines(w, &w->x, w->conv->first, next_block(w, tiles));
            p.soon[1] = new_lines(w, &w->y, w->conv->second, next_block(w, tiles));
        }
        TUNED(multiply_points)(&p, w->point_count);
    }
}

static loft_status correlate(const void *context, range pieces, const real *addend, real *out) {
    const winograd *w = context;
    int64_t C = w->conv->C, K = w->conv->K, tiles = size_of_tiles(w, C) + size_of_tiles(w, K);
    size_t bytes = (size_t)tiles * sizeof(real) + filter_bytes(w, C, K);
    real *memory = lf_scratch_take(bytes);
    if (!memory)
        return LOFT_ERROR_MEMORY;
    real *sums = memory + tiles;
    range all = tiles_of(w, pieces);
    for (range left = all; left.first < left.end;) {
        range block = first_block(w, left);
        correlate_block(w, block, memory, sums, block.first > all.first);
        left.first = block.end;
    }
    for (int64_t panel = 0, first = 0; first < K; panel++, first += TILE_WIDTH) {
        filter_part part = part_of_filter(w, C, K, panel);
        TUNED(points_to_filter)
        (&part, panel_of(w, sums, C, K, panel), addend ? addend + first : NULL, out + first);
    }
    lf_scratch_give(memory, bytes);
    return LOFT_OK;
}

static bool is_suited(const convolution *conv) {
    const lf_window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return window->groups == 1 && conv->C >= FEWEST_CHANNELS && conv->K >= FEWEST_CHANNELS;
}

/* Times, in multiply-adds of vectors. The direct method multiplies no padding. */
static double direct_cost(const convolution *conv) {
    int64_t down = 3 * conv->P - 2 * smaller(1, conv->window.pad[0]),
            across = 3 * conv->Q - 2 * smaller(1, conv->window.pad[1]);
    return (double)(conv->N * down * across) * (double)(conv->C * divide_up(conv->K, VEC_SIZE));
}

static double winograd_cost(const convolution *conv, int m) {
    const double of_a_tile = 10, of_the_filter = 16; /* to transform one vector at one point */
    double tiles = (double)(conv->N * divide_up(conv->P, m) * divide_up(conv->Q, m));
    double x = (double)divide_up(conv->C, VEC_SIZE), y = (double)divide_up(conv->K, VEC_SIZE);
    return (m + 2) * (m + 2) *
           ((tiles + of_the_filter) * (double)conv->C * y + tiles * of_a_tile * (x + y));
}

/* A filter that outgrows the cache is read anew for each block, which must then be larger. */
static int64_t block_for(const convolution *conv) {
    int64_t tiles = divide_up(smaller(conv->C, conv->K) / 5, TILE_HEIGHT) * TILE_HEIGHT;
    return smaller(larger(tiles, FEWEST_TILES), MOST_TILES);
}

static winograd plan(const convolution *conv, int m, int64_t block) {
    winograd w = {conv, m, (m + 2) * (m + 2)};
    w.y = (tiling){m, divide_up(conv->P, m), divide_up(conv->Q, m), conv->P, conv->Q, conv->K};
    w.x = (tiling){m,
                   w.y.down,
                   w.y.across,
                   conv->H,
                   conv->W,
                   conv->C,
                   {conv->window.pad[0], conv->window.pad[1]},
                   true};
    w.tile_rows = conv->N * w.y.down;
    w.block = block;
    w.pieces = larger(1, smaller(w.tile_rows, w.tile_rows * w.y.across / (2 * w.block)));
    return w;
}

loft_status TUNED(winograd)(const convolution *conv, lf_kernel pass) {
    if (!is_suited(conv) || lf_is_on(LOFT_SWITCH_NO_WINOGRAD))
        return LF_DECLINED;
    int m = winograd_cost(conv, 4) < winograd_cost(conv, 2) ? 4 : 2;
    if (winograd_cost(conv, m) > 0.9 * direct_cost(conv))
        return LF_DECLINED;

    winograd w = plan(conv, m, pass == LF_KERNEL_CONV_WEIGHT ? FEWEST_TILES : block_for(conv));
    if (pass == LF_KERNEL_CONV)
        return convolve(&w, &w.x, &w.y, conv->second);
    if (pass == LF_KERNEL_CONV_INPUT)
        return convolve_back(&w);
    return TUNED(sum_in_parts)(conv, w.pieces, w.pieces / 2, correlate, &w);
}

#else

/* float64 is for checking, where every digit counts. */
loft_status TUNED(winograd)(const convolution *conv, lf_kernel pass) {
    (void)conv, (void)pass;
    return LF_DECLINED;
}

#endif
