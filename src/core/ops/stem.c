#include "core/ops/stem.h"

#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "core/ops/window.h"

#include "loft/tensor.h"

#include <math.h>

enum {
    /* Below this many elements of the convolution's result, the folding costs more than it saves.
     */
    FEWEST_ELEMENTS = 1 << 15
};

/* The inputs of the three ops. The second is the weights, or their transpose's gy. */
enum {
    CENTRED,
    FACTOR,
    WINNERS
};

static const lf_stem_attrs *stem_of(const void *attrs) {
    return &lf_kernel_attrs(attrs)->stem;
}

static int64_t taps_of(const lf_op_call *call) {
    const lf_window *window = &stem_of(call->attrs)->window;
    return call->in[0]->shape[1] * window->size[0] * window->size[1];
}

static bool moments_shape(lf_op_call *call) {
    loft_dims padded = lf_shape_of(call->in[0]);
    for (int axis = 0; axis < 2; axis++)
        padded.at[2 + axis] += 2 * (int64_t)stem_of(call->attrs)->window.pad[axis];
    call->out[0] = lf_desc_in(LF_DENSE, LOFT_F32, padded);
    call->out[1] = lf_desc_in(LF_DENSE, LOFT_F64, LOFT_DIMS(2, taps_of(call)));
    call->out[2] = lf_desc_in(LF_DENSE, LOFT_F64, LOFT_DIMS(taps_of(call), taps_of(call)));
    return true;
}

static const lf_op moments_op = {"patch_moments", 1, 3, .shape = moments_shape,
                                 .kernel = LF_KERNEL_PATCH_MOMENTS};

static bool pick_shape(lf_op_call *call) {
    lf_window window = stem_of(call->attrs)->window;
    window.pad[0] = 0;
    window.pad[1] = 0;
    if (!lf_window_desc(&call->out[0], call->in[CENTRED], call->in[FACTOR]->shape[1], &window))
        return false;
    for (int axis = 2; axis < 4 && stem_of(call->attrs)->pools; axis++)
        call->out[0].shape.at[axis] /= 2;
    return true;
}

static bool stem_shape(lf_op_call *call) {
    if (!pick_shape(call))
        return false;
    call->out[1] = call->out[0];
    call->out[1].dtype = LOFT_BOOL;
    call->skipped = stem_of(call->attrs)->relu || stem_of(call->attrs)->pools ? 0 : OUT(1);
    return true;
}

static bool weight_shape(lf_op_call *call) {
    call->out[0] =
        lf_desc_in(LF_DENSE, LOFT_F32, LOFT_DIMS(taps_of(call) + 1, call->in[FACTOR]->shape[1]));
    return true;
}

static loft_tensor transpose_vjp(lf_vjp *vjp, int input);

/* Given the winners, these two are linear, and each is the other's derivative. */
static const lf_op pick_op = {"stem_pick",
                              3,
                              .optional = IN(WINNERS),
                              .constant = IN(CENTRED) | IN(WINNERS),
                              .layout = {[FACTOR] = LF_DENSE},
                              .shape = pick_shape,
                              .kernel = LF_KERNEL_STEM_PICK,
                              .vjp = transpose_vjp,
                              .needs = {[FACTOR] = IN(CENTRED) | IN(WINNERS)}};
static const lf_op weight_op = {"stem_weight",
                                3,
                                .optional = IN(WINNERS),
                                .constant = IN(CENTRED) | IN(WINNERS),
                                .layout = {[FACTOR] = LF_IMAGE},
                                .shape = weight_shape,
                                .kernel = LF_KERNEL_STEM_WEIGHT,
                                .vjp = transpose_vjp,
                                .needs = {[FACTOR] = IN(CENTRED) | IN(WINNERS)}};

static loft_tensor transpose_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return LF_APPLY(vjp->node->op == &pick_op ? &weight_op : &pick_op, vjp->node->attrs,
                    lf_saved_input(vjp, CENTRED), vjp->g, lf_saved_input(vjp, WINNERS));
}

static loft_tensor stem_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return LF_APPLY(&weight_op, vjp->node->attrs, lf_saved_input(vjp, CENTRED), vjp->g,
                    lf_saved_output(vjp, 1));
}

static const lf_op stem_op = {"stem",
                              2,
                              2,
                              .constant = IN(CENTRED),
                              .layout = {[FACTOR] = LF_DENSE},
                              .shape = stem_shape,
                              .kernel = LF_KERNEL_STEM,
                              .vjp = stem_vjp,
                              .needs = {[FACTOR] = IN(CENTRED) | OUT(1)}};

static bool absorb(lf_waiting *longer, const lf_op_call *next, loft_tensor other) {
    (void)other;
    lf_stem_attrs *stem = &longer->attrs.stem;
    if (next->op->map == LF_MAP_RELU) {
        stem->relu = true;
        return true;
    }
    if (stem->pools || !lf_is_tiling_pool(next, LF_KERNEL_MAX_POOL))
        return false;
    lf_op_call unpooled = {
        .attrs = &longer->attrs,
        .in = {&longer->in[CENTRED].value->array, &longer->in[FACTOR].value->array}};
    pick_shape(&unpooled);
    for (int axis = 0; axis < 2; axis++)
        if (lf_window_of(next->attrs)->size[axis] != 2 || unpooled.out[0].shape.at[2 + axis] < 2)
            return false;
    stem->pools = true;
    return true;
}

static bool is_float32_on_cpu(loft_tensor x) {
    lf_tensor_desc desc;
    return lf_describe(x, &desc) && desc.dtype == LOFT_F32 && desc.device == 0;
}

/* The moments need a wider type than the model's, and have no derivative. */
bool lf_could_be_stem(const loft_tensor *in, const lf_window *window) {
    if (!lf_can_defer() || window->groups != 1)
        return false;
    loft_dims x = loft_shape(in[0]), filter = loft_shape(in[1]);
    if (x.count != 4 || x.at[1] == 0 || lf_dims_count(lf_dims_without(filter, 0)) > LF_MOST_TAPS)
        return false;
    int64_t pixels = lf_dims_count(lf_dims_without(x, 1)) / window->stride[0] / window->stride[1];
    if ((double)pixels * (double)filter.at[0] < FEWEST_ELEMENTS)
        return false;
    for (int i = 0; i < 3; i++)
        if (in[i].id && !is_float32_on_cpu(in[i]))
            return false;
    return !lf_resolve(in[0]).node || !lf_is_recording();
}

static loft_tensor wide_row(loft_tensor vector) {
    return loft_cast(loft_reshape(vector, LOFT_DIMS(1, -1)), LOFT_F64);
}

/* The rows of lf_stat, from the float64 mean and variance. */
static loft_tensor stats_of(loft_tensor mean, loft_tensor variance) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_set_recording(false);
    loft_tensor rounded = loft_cast(loft_cast(mean, LOFT_F32), LOFT_F64);
    loft_tensor rows[] = {[LF_STAT_MEAN] = mean,
                          [LF_STAT_REMAINDER] = loft_sub(mean, rounded),
                          [LF_STAT_DEVIATION] = loft_sqrt(variance)};
    return LF_RESULT(frame, loft_cast(loft_concat(rows, LF_STAT_COUNT, 0), LOFT_F32));
}

/* For the filter w [D, K], the result's mean is mean(patches) w + bias, and its variance is the
 * diagonal of w' covariance(patches) w. The folding is ordinary ops, so it has every derivative. */
loft_tensor lf_stem(const lf_waiting *conv, loft_tensor gamma, loft_tensor beta, double eps,
                    loft_tensor *stats) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_waiting stem = {&stem_op, {.stem = {conv->attrs.window}}, .absorb = absorb};
    loft_tensor moments[LF_MAX_OUTPUTS];
    lf_apply_all(__func__, &moments_op, LF_ATTRS_OF(stem.attrs),
                 (loft_tensor[]){lf_share(conv->in[0])}, 0, moments);
    loft_tensor filter = loft_permute(lf_share(conv->in[1]), LOFT_DIMS(2, 3, 1, 0));
    loft_tensor w = loft_cast(loft_reshape(filter, LOFT_DIMS(-1, loft_size(filter, 3))), LOFT_F64);
    loft_tensor means = loft_matmul(moments[1], w);
    loft_tensor variance = lf_sum_axes(1, w, loft_matmul(moments[2], w), 1 << 0, true);
    variance = loft_clamp(variance, 0, INFINITY); /* rounding can take it below 0 */
    loft_tensor scale = loft_div(wide_row(gamma), loft_sqrt(loft_add_scalar(variance, eps)));
    loft_tensor shift = lf_add_product(1, wide_row(beta), -1, lf_take(means, 0, 0, 1, 1), scale);
    loft_tensor mean = lf_take(means, 0, 1, 1, 1);
    if (conv->in[2]
            .value) { /* the norm cancels the bias, whose gradient is then 0 and not missing */
        loft_tensor bias = wide_row(lf_share(conv->in[2]));
        shift = lf_add(shift, 1, bias, 0);
        mean = loft_add(mean, bias);
    }
    *stats = LF_RESULT(frame, stats_of(mean, variance));
    loft_tensor weights = loft_concat((loft_tensor[]){loft_mul(w, scale), shift}, 2, 0);
    const loft_tensor in[LF_MAX_INPUTS] = {moments[0], loft_cast(weights, LOFT_F32)};
    return LF_RESULT(frame, lf_defer(stem, in));
}
