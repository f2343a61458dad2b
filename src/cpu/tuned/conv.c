/* Direct convolution and its input gradient. Both gather: a tile's rows are pixels of the output,
 * and its runs are the taps that reach them. */
#include "cpu/tuned/conv.h"
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/winograd.h"

enum {
    MOST_ROWS = 96,
    MOST_RUNS = 64
};

typedef struct gather {
    pixel_plan plan;
    tile_product product; /* of the first group, without runs */
    int64_t source_height, source_width, source_channels;
    int64_t S, tap_size; /* a tap's weights are `tap_size` after those of the tap before */
    int64_t depth;       /* source channels that one output element sums */
    int64_t groups, group_weights;
} gather;

static void multiply_groups(const gather *g, tile_product p, const tile_row *rows, int64_t count) {
    for (int64_t group = 0; group < g->groups; group++) {
        if (group > 0) {
            p.a += g->depth;
            p.b += g->group_weights;
            p.out += p.width;
            p.addend = p.addend ? p.addend + p.width : NULL;
        }
        TUNED(multiply)(&p, rows, count);
    }
}

static void multiply_pixels(const gather *g, const tile_product *p, const region *pixels) {
    const pixel_plan *plan = &g->plan;
    tile_row rows[MOST_ROWS];
    int64_t count = 0, channels = g->source_channels;
    tile_row step = {plan->across.source_step * channels, plan->across.step};
    for (int64_t n = pixels->images.first; n < pixels->images.end; n++)
        for (int64_t i = 0; i < pixels->down.count; i++) {
            int64_t from = n * g->source_height + pixels->down.source + i * plan->down.source_step;
            int64_t to = n * plan->height + pixels->down.first + i * plan->down.step;
            tile_row row = {(from * g->source_width + pixels->across.source) * channels,
                            to * plan->width + pixels->across.first};
            for (int64_t left = pixels->across.count; left > 0; left--) {
                rows[count++] = row;
                row = (tile_row){row.a + step.a, row.index + step.index};
                if (count == MOST_ROWS) {
                    multiply_groups(g, *p, rows, count);
                    count = 0;
                }
            }
        }
    if (count > 0)
        multiply_groups(g, *p, rows, count);
}

/* Neighbouring taps become one run where both operands go on without a gap. */
static bool continues(const tile_product *p, const tile_run *run, tile_run next) {
    return next.a == run->a + run->length * p->a_step && next.b == run->b + run->length * p->b_step;
}

static void gather_region(const void *context, const region *pixels) {
    const gather *g = context;
    const axis_spans *down = &g->plan.down, *across = &g->plan.across;
    tile_run runs[MOST_RUNS];
    tile_product p = g->product;
    p.runs = runs;
    for (int64_t i = 0; i < pixels->down.taps; i++)
        for (int64_t j = 0; j < pixels->across.taps; j++) {
            int64_t r = pixels->down.first_tap + i * down->tap_step;
            int64_t s = pixels->across.first_tap + j * across->tap_step;
            int64_t from =
                i * down->source_tap_step * g->source_width + j * across->source_tap_step;
            tile_run run = {from * g->source_channels, (r * g->S + s) * g->tap_size, g->depth};
            if (p.run_count > 0 && continues(&p, &runs[p.run_count - 1], run)) {
                runs[p.run_count - 1].length += run.length;
                continue;
            }
            if (p.run_count == MOST_RUNS) {
                multiply_pixels(g, &p, pixels);
                accumulate(&p);
                p.run_count = 0;
            }
            runs[p.run_count++] = run;
        }
    multiply_pixels(g, &p, pixels);
}

static void gather_piece(void *context, int64_t piece) {
    const gather *g = context;
    TUNED(for_each_region)(&g->plan, piece, gather_region, g);
}

/* Each region of the only piece has two parts, which halve its images if that leaves full tiles. */
static void gather_part(void *context, int64_t part) {
    const gather *g = context;
    const axis_spans *down = &g->plan.down, *across = &g->plan.across;
    region pixels = {.down = down->spans[part / 2 / across->count],
                     .across = across->spans[part / 2 % across->count]};
    int64_t parts = g->plan.images * pixels.down.count * pixels.across.count > MOST_ROWS ? 2 : 1;
    pixels.images = part_of(g->plan.images, part % 2, parts);
    if (part % 2 < parts)
        gather_region(g, &pixels);
}

static gather describe_gather(const convolution *conv, bool of_input) {
    bool depthwise = is_depthwise(conv);
    int64_t width = of_input ? conv->group_c : conv->group_k;
    return (gather){.product = {.form = depthwise ? TILE_DEPTHWISE : TILE_OUTER,
                                .a = conv->first,
                                .b = conv->second,
                                .addend = conv->addend,
                                .out = conv->out,
                                .a_step = depthwise ? conv->C : 1,
                                .b_step = conv->K,
                                .addend_stride = conv->addend_stride,
                                .out_stride = of_input ? conv->C : conv->K,
                                .width = depthwise ? conv->C : width},
                    .source_height = of_input ? conv->P : conv->H,
                    .source_width = of_input ? conv->Q : conv->W,
                    .source_channels = of_input ? conv->K : conv->C,
                    .S = conv->S,
                    .tap_size = conv->group_c * conv->K,
                    .depth = of_input ? conv->group_k : conv->group_c,
                    .groups = depthwise ? 1 : conv->window.groups,
                    .group_weights = conv->group_k};
}

static loft_status run_gather(gather *g, const convolution *conv, bool of_input) {
    loft_status status = TUNED(plan_pixels)(&g->plan, conv, of_input);
    if (status != LOFT_OK)
        return status;
    if (g->plan.is_shared_within)
        lf_parallel_for(2 * g->plan.down.count * g->plan.across.count, gather_part, g);
    else
        lf_parallel_for(g->plan.pieces, gather_piece, g);
    TUNED(drop_plan)(&g->plan);
    return LOFT_OK;
}

loft_status TUNED(conv)(const lf_launch *launch) {
    convolution conv;
    loft_status status = TUNED(describe_conv)(&conv, launch);
    if (status != LOFT_OK)
        return status;
    status = TUNED(winograd)(&conv, launch->kernel);
    if (status != LF_DECLINED)
        return status;
    gather g = describe_gather(&conv, false);
    return run_gather(&g, &conv, false);
}

void TUNED(transpose_taps)(real *to, const convolution *conv) {
    int64_t C = conv->group_c, K = conv->K;
    for (int64_t tap = 0; tap < conv->R * conv->S; tap++)
        TUNED(transpose)(to + tap * C * K, C, conv->second + tap * C * K, K, C, K);
}

/* Vectors lie along C. */
static loft_status gather_transposed(gather *g, const convolution *conv) {
    size_t bytes = (size_t)filter_size(conv) * sizeof(real);
    real *weights = lf_scratch_take(bytes);
    if (!weights)
        return LOFT_ERROR_MEMORY;
    TUNED(transpose_taps)(weights, conv);
    g->product.b = weights;
    g->product.b_step = conv->group_c;
    g->group_weights = conv->group_k * conv->group_c;
    loft_status status = run_gather(g, conv, true);
    lf_scratch_give(weights, bytes);
    return status;
}

loft_status TUNED(conv_input)(const lf_launch *launch) {
    convolution conv;
    loft_status status = TUNED(describe_conv)(&conv, launch);
    if (status != LOFT_OK)
        return status;
    status = TUNED(winograd)(&conv, launch->kernel);
    if (status != LF_DECLINED)
        return status;
    gather g = describe_gather(&conv, true);
    if (is_depthwise(&conv))
        return run_gather(&g, &conv, true);
    if (!suits_dots(conv.group_c, conv.group_k))
        return gather_transposed(&g, &conv);
    g.product.form = TILE_DOT;
    g.product.b_step = 1;
    g.product.b_column = conv.K;
    return run_gather(&g, &conv, true);
}
