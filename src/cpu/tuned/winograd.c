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

    const tiling *from; /* of the first operand */

    /* For the two passes whose result is an image. */
    const tiling *to;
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

static range next_block(const winograd *w, range tiles) {
    return (range){tiles.end, tiles.end + w->block};
}

static void transform_panel(void *context, int64_t panel) {
    const winograd *w = context;
    int64_t rows = w->from->channels, columns = w->to->channels;
    filter_part part = part_of_filter(w, rows, columns, panel);
    points to = panel_of(w, w->filter, rows, columns, panel);
    TUNED(filter_to_points)(&part, w->weights + panel * TILE_WIDTH, to);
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

/* A block of tiles on its way through a pass. A wide layer can have too few pieces for the threads,
 * so they share a block's work too, by panels, and each keeps its own part of the filter in its
 * cache.
 */
typedef struct block {
    winograd *w;
    range tiles;
    int64_t panels;
    points first, second; /* of the convolution's operands that are images */
    real *sums;           /* the weight gradient's points */
    bool accumulates;
} block;

static void read_part(const block *b, int64_t part, const tiling *t, const real *image, points to) {
    range rows = part_of(b->tiles.end - b->tiles.first, part, b->panels);
    to.at += rows.first * to.row_step;
    range tiles = {b->tiles.first + rows.first, b->tiles.first + rows.end};
    TUNED(tiles_to_points)(t, image, tiles, to);
}

static void read_operands(void *context, int64_t part) {
    const block *b = context;
    read_part(b, part, b->w->from, b->w->conv->first, b->first);
    if (b->second.at)
        read_part(b, part, &b->w->y, b->w->conv->second, b->second);
}

static void run_blocks(block *b, range tiles, lf_chunk_fn *multiply_panel) {
    for (; tiles.first < tiles.end; tiles.first = b->tiles.end) {
        b->tiles = first_block(b->w, tiles);
        lf_parallel_for(b->panels, read_operands, b);
        lf_parallel_for(b->panels, multiply_panel, b);
        b->accumulates = true;
    }
}

/* With one panel, a register tile has read all of its rows before it writes them, so the products
 * can take their place. That halves what a block needs of the cache. */
static void convolve_panel(void *context, int64_t panel) {
    const block *b = context;
    winograd *w = b->w;
    const convolution *conv = w->conv;
    int64_t depth = w->from->channels;
    tile_target target = {conv->out, conv->addend, conv->addend_stride,
                          columns_of(w->to->channels, panel)};
    point_product p = {b->first,       panel_of(w, w->filter, depth, w->to->channels, panel),
                       b->first,       .a_row = b->first.row_step,
                       .a_step = 1,    .count = b->tiles.end - b->tiles.first,
                       .depth = depth, .width = target.channels.end - target.channels.first};
    bool is_in_place = b->panels == 1 && p.width <= whole_vectors(depth);
    size_t bytes = (size_t)size_of_tiles(w, p.width) * sizeof(real);
    if (!is_in_place)
        p.out = lay_out_tiles(w, lf_scratch_take(bytes), p.width);
    if (!p.out.at) {
        w->failed = true;
        return;
    }
    if (panel == 0) {
        p.soon[0] = new_lines(w, w->from, conv->first, next_block(w, b->tiles));
        p.soon[1] = new_lines(w, w->to, conv->out, b->tiles);
    }
    TUNED(multiply_points)(&p, w->point_count);
    TUNED(points_to_tiles)(w->to, p.out, b->tiles, &target);
    if (!is_in_place)
        lf_scratch_give(p.out.at, bytes);
}

static void convolve_piece(void *context, int64_t number) {
    winograd *w = context;
    int64_t piece = w->first_piece + number * w->piece_step;
    size_t bytes = (size_t)size_of_tiles(w, w->from->channels) * sizeof(real);
    block b = {w, .panels = divide_up(w->to->channels, TILE_WIDTH),
               .first = lay_out_tiles(w, lf_scratch_take(bytes), w->from->channels)};
    if (!b.first.at) {
        w->failed = true;
        return;
    }
    if (w->to->overlaps)
        start_lines(w, piece);
    run_blocks(&b, tiles_of(w, (range){piece, piece + 1}), convolve_panel);
    lf_scratch_give(b.first.at, bytes);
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

static void correlate_panel(void *context, int64_t panel) {
    const block *b = context;
    const winograd *w = b->w;
    range columns = columns_of(w->conv->K, panel);
    point_product p = {b->first,
                       b->second,
                       panel_of(w, b->sums, w->conv->C, w->conv->K, panel),
                       .a_row = 1,
                       .a_step = b->first.row_step,
                       .count = w->conv->C,
                       .depth = b->tiles.end - b->tiles.first,
                       .width = columns.end - columns.first,
                       .accumulates = b->accumulates};
    p.b.at += columns.first;
    if (panel == 0) {
        p.soon[0] = new_lines(w, &w->x, w->conv->first, next_block(w, b->tiles));
        p.soon[1] = new_lines(w, &w->y, w->conv->second, next_block(w, b->tiles));
    }
    TUNED(multiply_points)(&p, w->point_count);
}

typedef struct gradient {
    const winograd *w;
    real *sums, *out;
    const real *addend;
} gradient;

static void finish_panel(void *context, int64_t panel) {
    const gradient *g = context;
    int64_t C = g->w->conv->C, K = g->w->conv->K, first = panel * TILE_WIDTH;
    filter_part part = part_of_filter(g->w, C, K, panel);
    const real *addend = g->addend ? g->addend + first : NULL;
    TUNED(points_to_filter)(&part, panel_of(g->w, g->sums, C, K, panel), addend, g->out + first);
}

static loft_status correlate(const void *context, range pieces, const real *addend, real *out) {
    winograd *w = (winograd *)context;
    int64_t C = w->conv->C, K = w->conv->K, of_x = size_of_tiles(w, C), of_y = size_of_tiles(w, K);
    size_t bytes = (size_t)(of_x + of_y) * sizeof(real) + filter_bytes(w, C, K);
    real *memory = lf_scratch_take(bytes);
    if (!memory)
        return LOFT_ERROR_MEMORY;
    block b = {w, .panels = divide_up(K, TILE_WIDTH), .first = lay_out_tiles(w, memory, C),
               .second = lay_out_tiles(w, memory + of_x, K), .sums = memory + of_x + of_y};
    run_blocks(&b, tiles_of(w, pieces), correlate_panel);
    lf_parallel_for(b.panels, finish_panel, &(gradient){w, b.sums, out, addend});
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

static winograd plan(const convolution *conv, int m, int64_t most_tiles) {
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
    w.block = most_tiles;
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
    w.from = &w.x;
    return TUNED(sum_in_parts)(conv, w.pieces, w.pieces / 2, correlate, &w);
}

#else

/* float64 is for checking, where every digit counts. */
loft_status TUNED(winograd)(const convolution *conv, lf_kernel pass) {
    (void)conv, (void)pass;
    return LF_DECLINED;
}

#endif
