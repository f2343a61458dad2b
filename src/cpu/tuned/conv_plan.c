/* The geometry of a convolution, and how its work is divided. Only shapes decide. */
#include "core/backend/scratch.h"
#include "core/base/threads.h"
#include "cpu/tuned/conv.h"

#include <stdatomic.h>

enum {
    PIECE_PIXELS = 384,   /* enough to fill tiles along the borders */
    PIECE_WORK = 1 << 19, /* multiplications that make a piece's bookkeeping small */
    MOST_PARTS = 16,
    PARTS_BYTES = 1 << 20
};

/* Whether an addend has the strides of `out`; with `bias`, those of a vector of channels. */
static bool lies_like(const lf_array *addend, const lf_array *out, bool bias) {
    for (int axis = 0; axis < 4; axis++) {
        int own = axis + addend->rank - 4;
        int64_t stride = own >= 0 && addend->shape[own] > 1 ? addend->stride[own] : 0;
        if (out->shape[axis] > 1 && stride != (bias ? axis == 1 : out->stride[axis]))
            return false;
    }
    return true;
}

loft_status TUNED(describe_conv)(convolution *conv, const lf_launch *launch) {
    const lf_array *first = launch->in[0], *second = launch->in[1], *addend = launch->in[2];
    const lf_array *out = launch->out[0];
    if (lf_array_count(first) == 0 || lf_array_count(second) == 0)
        return LF_DECLINED;
    bool of_input = launch->kernel == LF_KERNEL_CONV_INPUT;
    bool of_weight = launch->kernel == LF_KERNEL_CONV_WEIGHT;
    const int64_t *x = (of_input ? out : first)->shape, *w = (of_weight ? out : second)->shape;
    const int64_t *y = (of_input ? first : of_weight ? second : out)->shape;
    *conv = (convolution){.window = launch->attrs->window,
                          .N = x[0],
                          .C = x[1],
                          .K = y[1],
                          .H = x[2],
                          .W = x[3],
                          .P = y[2],
                          .Q = y[3],
                          .R = w[2],
                          .S = w[3],
                          .group_c = w[1],
                          .group_k = w[0] / launch->attrs->window.groups,
                          .first = first->data,
                          .second = second->data,
                          .addend = addend ? addend->data : NULL,
                          .addend_stride = of_input ? x[1] : y[1],
                          .out = out->data};
    if (!addend || lies_like(addend, out, false))
        return LOFT_OK;
    if (!of_weight && lies_like(addend, out, true)) {
        conv->addend_stride = 0;
        return LOFT_OK;
    }
    conv->addend = conv->out;
    return TUNED(copy)(launch->in[2], launch->out[0], launch->lanes);
}

/* Completes a span of one pixel, given where its first tap would read in an endless image. */
static span keep_taps_inside(span pixel, const axis_spans *axis, int64_t size, int64_t extent) {
    int64_t source = pixel.source;
    for (int64_t tap = pixel.first_tap; tap < size; tap += axis->tap_step) {
        if (source >= 0 && source < extent && pixel.taps++ == 0) {
            pixel.first_tap = tap;
            pixel.source = source;
        }
        source += axis->source_tap_step;
    }
    if (pixel.taps == 0) {
        pixel.first_tap = 0;
        pixel.source = 0;
    }
    return pixel;
}

/* Adds the pixels from `pixel` on, one step apart, that lie in [0, pixels). */
static void add_spans(axis_spans *axis, span pixel, int64_t pixels, int64_t size, int64_t extent) {
    span *last = NULL;
    for (; pixel.first < pixels; pixel.first += axis->step, pixel.source += axis->source_step) {
        span next = keep_taps_inside(pixel, axis, size, extent);
        if (last && last->first_tap == next.first_tap && last->taps == next.taps) {
            last->count++;
        } else {
            last = &axis->spans[axis->count++];
            *last = next;
        }
    }
}

static axis_spans find_spans(span *memory, const convolution *conv, int axis, bool of_input) {
    int64_t size = axis ? conv->S : conv->R, pad = conv->window.pad[axis];
    int64_t stride = conv->window.stride[axis], dilation = conv->window.dilation[axis];
    int64_t inputs = axis ? conv->W : conv->H, outputs = axis ? conv->Q : conv->P;
    if (!of_input) {
        axis_spans found = {memory, 0, 1, stride, 1, dilation};
        add_spans(&found, (span){.count = 1, .source = -pad}, outputs, size, inputs);
        return found;
    }
    /* Input pixels one stride apart are read by the same taps: every `period`th. */
    int64_t period = 1;
    while (period < size && period * dilation % stride != 0)
        period++;
    axis_spans found = {memory, 0, stride, 1, period, -period * dilation / stride};
    for (int64_t phase = 0; phase < smaller(stride, inputs); phase++) {
        int64_t tap = 0;
        while (tap < size && (phase + pad - tap * dilation) % stride != 0)
            tap++;
        span pixel = {phase, 1, (phase + pad - tap * dilation) / stride, tap, 0};
        add_spans(&found, pixel, inputs, size, outputs);
    }
    return found;
}

static size_t span_bytes(const pixel_plan *plan) {
    return (size_t)(plan->height + plan->width) * sizeof(span);
}

loft_status TUNED(plan_pixels)(pixel_plan *plan, const convolution *conv, bool of_input) {
    plan->images = conv->N;
    plan->height = of_input ? conv->H : conv->P;
    plan->width = of_input ? conv->W : conv->Q;
    span *memory = lf_scratch_take(span_bytes(plan));
    if (!memory)
        return LOFT_ERROR_MEMORY;
    plan->down = find_spans(memory, conv, 0, of_input);
    plan->across = find_spans(memory + plan->height, conv, 1, of_input);

    int64_t wanted = larger(PIECE_PIXELS, PIECE_WORK / filter_size(conv)), area = conv->P * conv->Q;
    plan->bands = larger(1, smaller(area / wanted, plan->height));
    plan->pieces = area >= wanted ? conv->N * plan->bands : larger(1, conv->N * area / wanted);
    plan->is_shared_within =
        plan->pieces == 1 && conv->N * area * filter_size(conv) / 2 >= PIECE_WORK;
    return LOFT_OK;
}

void TUNED(drop_plan)(const pixel_plan *plan) {
    lf_scratch_give(plan->down.spans, span_bytes(plan));
}

static span clip(span whole, const axis_spans *axis, range pixels) {
    int64_t skipped = divide_up(larger(0, pixels.first - whole.first), axis->step);
    int64_t reached = divide_up(larger(0, pixels.end - whole.first), axis->step);
    whole.count = smaller(whole.count, reached) - skipped;
    whole.first += skipped * axis->step;
    whole.source += skipped * axis->source_step;
    return whole;
}

void TUNED(for_each_region)(const pixel_plan *plan, int64_t piece, region_fn *visit,
                            const void *context) {
    range band = band_of(plan, piece);
    region pixels = {images_of(plan, piece)};
    for (int64_t i = 0; i < plan->down.count; i++) {
        pixels.down = clip(plan->down.spans[i], &plan->down, band);
        for (int64_t j = 0; j < plan->across.count && pixels.down.count > 0; j++) {
            pixels.across = plan->across.spans[j];
            visit(context, &pixels);
        }
    }
}

typedef struct split_sum {
    const convolution *conv;
    partial_sum_fn *sum;
    const void *context;
    int64_t pieces, parts;
    int64_t stride; /* of `partials`, in whole cache lines */
    real *partials; /* of each part but the first, which goes to the output */
    atomic_bool failed;
} split_sum;

static void sum_part(void *context, int64_t part) {
    split_sum *split = context;
    real *out = part ? split->partials + (part - 1) * split->stride : split->conv->out;
    if (split->sum(split->context, part_of(split->pieces, part, split->parts),
                   part ? NULL : split->conv->addend, out) != LOFT_OK)
        split->failed = true;
}

static void add_to(real *restrict sum, const real *restrict terms, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sum[i] += terms[i];
}

loft_status TUNED(sum_in_parts)(const convolution *conv, int64_t pieces, int64_t most,
                                partial_sum_fn *sum, const void *context) {
    int64_t size = filter_size(conv);
    split_sum split = {conv, sum, context, pieces, 1, divide_up(size, 16) * 16};
    int64_t affordable = larger(2, PARTS_BYTES / (int64_t)sizeof(real) / split.stride);
    while (split.parts * 2 <= smaller(smaller(most, MOST_PARTS), affordable))
        split.parts *= 2;
    if (split.parts == 1)
        return sum(context, (range){0, pieces}, conv->addend, conv->out);
    size_t bytes = (size_t)((split.parts - 1) * split.stride) * sizeof(real);
    split.partials = lf_scratch_take(bytes);
    if (!split.partials)
        return LOFT_ERROR_MEMORY;
    lf_parallel_for(split.parts, sum_part, &split);
    for (int64_t part = 1; part < split.parts && !split.failed; part++)
        add_to(conv->out, split.partials + (part - 1) * split.stride, size);
    lf_scratch_give(split.partials, bytes);
    return split.failed ? LOFT_ERROR_MEMORY : LOFT_OK;
}
