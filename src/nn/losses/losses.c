#include "loft/losses.h"
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

static void check_same_shape(loft_tensor prediction, loft_tensor target) {
    if (!lf_dims_equal(loft_shape(prediction), loft_shape(target)))
        LF_FAIL(SHAPE, "the prediction has the shape %s, but the target has %s",
                lf_dims_text(loft_shape(prediction)).text, lf_dims_text(loft_shape(target)).text);
}

/* `scale` times the sum of x, or of x y, over each example; with `mean`, over its size too. */
static loft_tensor per_example(double scale, loft_tensor x, loft_tensor y, bool mean) {
    loft_dims shape = loft_shape(x);
    if (shape.count == 0)
        return lf_sum_axes(scale, x, y, 0, false);
    scale /= mean ? (double)lf_dims_count(lf_dims_without(shape, 0)) : 1;
    return lf_sum_axes(scale, x, y, (1 << shape.count) - 2, false);
}

static loft_tensor log_probabilities(loft_tensor logits) {
    if (loft_shape(logits).count != 2)
        LF_FAIL(SHAPE, "the logits %s are not [N, C]", lf_dims_text(loft_shape(logits)).text);
    return loft_log_softmax(logits, 1);
}

static loft_tensor weigh_classes(loft_tensor x, loft_tensor weights) {
    if (weights.id && !lf_dims_equal(loft_shape(weights), LOFT_DIMS(loft_size(x, 1))))
        LF_FAIL(SHAPE, "class weights %s do not fit logits %s",
                lf_dims_text(loft_shape(weights)).text, lf_dims_text(loft_shape(x)).text);
    return weights.id ? lf_weigh(1, x, weights) : x;
}

loft_tensor loft_cross_entropy_with(loft_tensor logits, loft_tensor target,
                                    const loft_cross_entropy_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_cross_entropy_options given;
    if (!lf_read_options(&given, sizeof given, options, __func__))
        return LOFT_NONE;
    double smoothing = given.label_smoothing;
    if (!(smoothing >= 0 && smoothing <= 1))
        LF_FAIL(ARGUMENT, "the label smoothing %g is outside 0 to 1", smoothing);
    bool is_soft = lf_is_float_type(loft_dtype_of(target)), is_weighted = given.class_weights.id;
    loft_tensor each, shares = LOFT_NONE, logs = LOFT_NONE;
    if (is_soft || is_weighted || smoothing > 0)
        logs = weigh_classes(log_probabilities(logits), given.class_weights);
    if (is_soft) {
        check_same_shape(logits, target);
        each = per_example(-1, lf_weigh(1, logs, target), LOFT_NONE, false);
    } else {
        each = lf_cross_entropy_rows(logits, target);
        shares = is_weighted ? loft_index_select(given.class_weights, 0, target) : shares;
        each = is_weighted ? lf_weigh(1, each, shares) : each;
    }
    if (smoothing > 0)
        each = lf_add(each, 1 - smoothing, per_example(-1, logs, LOFT_NONE, true), smoothing);
    if (given.each)
        return LF_RESULT(frame, each);
    return LF_RESULT(frame,
                     shares.id ? loft_div(loft_sum(each), loft_sum(shares)) : loft_mean(each));
}

loft_tensor loft_cross_entropy_each(loft_tensor logits, loft_tensor target) {
    LF_ENTER();
    return loft_cross_entropy_with(logits, target,
                                   LOFT_OPTIONS(loft_cross_entropy_options, .each = true));
}

loft_tensor loft_cross_entropy(loft_tensor logits, loft_tensor target) {
    LF_ENTER();
    return loft_cross_entropy_with(logits, target, NULL);
}

static loft_tensor difference(loft_tensor prediction, loft_tensor target) {
    check_same_shape(prediction, target);
    return loft_sub(prediction, target);
}

loft_tensor loft_mse_each(loft_tensor prediction, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor error = difference(prediction, target);
    return LF_RESULT(frame, per_example(1, error, error, true));
}

loft_tensor loft_mse(loft_tensor prediction, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor error = difference(prediction, target);
    return LF_RESULT(frame,
                     lf_sum_product_to(1 / (double)loft_numel(error), error, error, LOFT_SCALAR));
}

loft_tensor loft_l1_each(loft_tensor prediction, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame,
                     per_example(1, loft_abs(difference(prediction, target)), LOFT_NONE, true));
}

/* With c the error e clamped to delta, the loss is c (e - c / 2). */
loft_tensor loft_huber_each(loft_tensor prediction, loft_tensor target, double delta) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!(delta > 0))
        LF_FAIL(ARGUMENT, "delta is %g, not above 0", delta);
    loft_tensor error = difference(prediction, target), clamped = loft_clamp(error, -delta, delta);
    return LF_RESULT(frame, per_example(1, clamped, lf_add(error, 1, clamped, -0.5), true));
}

/* With s = 1 where x >= 0 and else 0, the loss is softplus(-|x|) + x (s - t). Neither term is
 * negative, and neither grows with a logit that is right. */
loft_tensor loft_bce_with_logits_each(loft_tensor logits, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    check_same_shape(logits, target);
    loft_tensor says_one = loft_greater_equal(logits, lf_scalar_like(logits, 0));
    loft_tensor s = loft_cast(says_one, loft_dtype_of(logits));
    loft_tensor doubt = loft_softplus(loft_mul(logits, lf_affine(s, -2, 1)));
    loft_tensor terms = loft_add(doubt, lf_weigh(1, logits, loft_sub(s, target)));
    return LF_RESULT(frame, per_example(1, terms, LOFT_NONE, true));
}

/* Where p is 0, p log p is 0, and so is p log q even if q is 0. */
loft_tensor loft_kl_div_each(loft_tensor log_q, loft_tensor p) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    check_same_shape(log_q, p);
    loft_tensor zero = lf_scalar_like(p, 0), is_zero = loft_equal(p, zero);
    loft_tensor log_p = loft_log(loft_where(is_zero, lf_scalar_like(p, 1), p));
    loft_tensor is_void = loft_minimum(is_zero, loft_equal(log_q, lf_scalar_like(p, -INFINITY)));
    return LF_RESULT(frame,
                     per_example(1, p, loft_sub(log_p, loft_where(is_void, zero, log_q)), false));
}

loft_tensor loft_l1(loft_tensor prediction, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_mean(loft_l1_each(prediction, target)));
}

loft_tensor loft_huber(loft_tensor prediction, loft_tensor target, double delta) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_mean(loft_huber_each(prediction, target, delta)));
}

loft_tensor loft_bce_with_logits(loft_tensor logits, loft_tensor target) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_mean(loft_bce_with_logits_each(logits, target)));
}

loft_tensor loft_kl_div(loft_tensor log_q, loft_tensor p) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_mean(loft_kl_div_each(log_q, p)));
}
