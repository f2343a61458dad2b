/* The direct weight gradient. A tile's rows are (tap, input channel), and its runs are lines of
 * pixels. */
#include "core/base/threads.h"
#include "cpu/tuned/conv.h"
#include "cpu/tuned/winograd.h"

enum {
    MOST_ROWS = 96,
    MOST_RUNS = 64,
    /* With fewer channels in a group, one tap cannot fill tiles, so taps share them. */
    FEW_CHANNELS = 2 * TILE_HEIGHT
};

typedef struct weight_sum {
    const convolution *conv;
    const pixel_plan *plan;
    const real *addend;
    real *out;
    int64_t piece; /* that is being added */
} weight_sum;

/* Multiplies the runs in `p` for each of a region's taps and each channel of one group. */
static void multiply_taps(const convolution *conv, const tile_product *p, const region *pixels) {
    tile_row rows[MOST_ROWS];
    int64_t count = 0;
    for (int64_t i = 0; i < pixels->down.taps; i++)
        for (int64_t j = 0; j < pixels->across.taps; j++) {
            int64_t from = i * conv->window.dilation[0] * conv->W + j * conv->window.dilation[1];
            int64_t tap = (pixels->down.first_tap + i) * conv->S + pixels->across.first_tap + j;
            for (int64_t c = 0; c < conv->group_c; c++) {
                rows[count++] = (tile_row){from * conv->C + c, tap * conv->group_c + c};
                if (count == MOST_ROWS) {
                    TUNED(multiply)(p, rows, count);
                    count = 0;
                }
            }
        }
    if (count > 0)
        TUNED(multiply)(p, rows, count);
}

static void multiply_groups(const weight_sum *sum, tile_product p, const region *pixels) {
    const convolution *conv = sum->conv;
    for (int64_t k = 0, c = 0; k < conv->K; k += p.width, c += conv->group_c) {
        p.a = conv->first + c;
        p.b = conv->second + k;
        p.addend = sum->addend ? sum->addend + k : NULL;
        p.out = sum->out + k;
        multiply_taps(conv, &p, pixels);
    }
}

/* Sets the weights of a region's taps to their addend plus its gradient. It can have no pixels. */
static void sum_region(const void *context, const region *pixels) {
    weight_sum sum = *(const weight_sum *)context;
    const convolution *conv = sum.conv;
    /* Steps in x and gy, and counts. Runs go across, unless the region is a thin border. */
    tile_run down = {conv->window.stride[0] * conv->W * conv->C, conv->Q * conv->K,
                     pixels->down.count};
    tile_run across = {conv->window.stride[1] * conv->C, conv->K, pixels->across.count};
    bool thin = across.length <= 2 && down.length > across.length;
    tile_run along = thin ? down : across, lines = thin ? across : down;

    tile_run runs[MOST_RUNS];
    tile_product p = {.form = is_depthwise(conv) ? TILE_DEPTHWISE : TILE_OUTER,
                      .a_step = along.a,
                      .b_step = along.b,
                      .addend_stride = conv->K,
                      .out_stride = conv->K,
                      .width = is_depthwise(conv) ? conv->K : conv->group_k,
                      .runs = runs};
    for (int64_t n = pixels->images.first; n < pixels->images.end && along.length > 0; n++) {
        int64_t x = (n * conv->H + pixels->down.source) * conv->W + pixels->across.source;
        int64_t y = (n * conv->P + pixels->down.first) * conv->Q + pixels->across.first;
        for (int64_t i = 0; i < lines.length; i++) {
            if (p.run_count == MOST_RUNS) {
                multiply_groups(&sum, p, pixels);
                sum.addend = sum.out;
                p.run_count = 0;
            }
            runs[p.run_count++] =
                (tile_run){x * conv->C + i * lines.a, y * conv->K + i * lines.b, along.length};
        }
    }
    multiply_groups(&sum, p, pixels);
}

/* The output pixels in a range whose one tap reads the image, not its padding. */
static span span_of_tap(const convolution *conv, int axis, int64_t tap, range pixels) {
    int64_t stride = conv->window.stride[axis], extent = axis ? conv->W : conv->H;
    int64_t offset = tap * conv->window.dilation[axis] - conv->window.pad[axis];
    int64_t first = larger(pixels.first, divide_up(larger(0, -offset), stride));
    int64_t end = smaller(pixels.end, divide_up(larger(0, extent - offset), stride));
    return (span){first, larger(0, end - first), first * stride + offset, tap, 1};
}

static void sum_tap(void *context, int64_t tap) {
    const weight_sum *sum = context;
    const convolution *conv = sum->conv;
    region pixels = {images_of(sum->plan, sum->piece),
                     span_of_tap(conv, 0, tap / conv->S, band_of(sum->plan, sum->piece)),
                     span_of_tap(conv, 1, tap % conv->S, (range){0, conv->Q})};
    sum_region(sum, &pixels);
}

/* Writes each weight once, which matters when there are more weights than pixels. */
static void sum_by_taps(weight_sum *sum) {
    int64_t taps = sum->conv->R * sum->conv->S;
    if (sum->plan->is_shared_within) {
        lf_parallel_for(taps, sum_tap, sum);
        return;
    }
    for (int64_t tap = 0; tap < taps; tap++)
        sum_tap(sum, tap);
}

static loft_status sum_pieces(const void *context, range pieces, const real *addend, real *out) {
    weight_sum sum = *(const weight_sum *)context;
    bool by_taps = sum.conv->group_c >= FEW_CHANNELS;
    size_t bytes = (size_t)filter_size(sum.conv) * sizeof(real);
    sum.out = out;
    sum.addend = by_taps ? addend : out;
    if (!by_taps && !addend)
        memset(out, 0, bytes);
    else if (!by_taps && addend != out)
        memcpy(out, addend, bytes);
    for (sum.piece = pieces.first; sum.piece < pieces.end; sum.piece++, sum.addend = out) {
        if (by_taps)
            sum_by_taps(&sum);
        else
            TUNED(for_each_region)(sum.plan, sum.piece, sum_region, &sum);
    }
    return LOFT_OK;
}

loft_status TUNED(conv_weight)(const lf_launch *launch) {
    convolution conv;
    loft_status status = TUNED(describe_conv)(&conv, launch);
    if (status != LOFT_OK)
        return status;
    status = TUNED(winograd)(&conv, launch->kernel);
    if (status != LF_DECLINED)
        return status;
    pixel_plan plan;
    status = TUNED(plan_pixels)(&plan, &conv, false);
    if (status != LOFT_OK)
        return status;
    weight_sum sum = {&conv, &plan};
    status = TUNED(sum_in_parts)(&conv, plan.pieces, plan.pieces, sum_pieces, &sum);
    TUNED(drop_plan)(&plan);
    return status;
}
