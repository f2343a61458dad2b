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

/* Losses over classes take them as the columns of a matrix. */
static loft_tensor as_rows(loft_tensor x) {
    loft_dims shape = loft_shape(x);
    int last = shape.count - 1;
    return loft_reshape(x, LOFT_DIMS(lf_dims_count(lf_dims_without(shape, last)), shape.at[last]));
}

static void check_classes(loft_tensor logits, loft_tensor target, loft_tensor weights) {
    loft_dims shape = loft_shape(logits), labels = loft_shape(target);
    int last = shape.count - 1;
    if (last < 0)
        LF_FAIL(SHAPE, "the logits are a scalar, not [..., C]");
    else if (lf_is_float_type(loft_dtype_of(target)))
        check_same_shape(logits, target);
    else if (shape.at[last] == 0 || !lf_dims_equal(lf_dims_without(shape, last), labels))
        LF_FAIL(SHAPE, "logits %s and labels %s are not [..., C] and [...]",
                lf_dims_text(shape).text, lf_dims_text(labels).text);
    if (last >= 0 && weights.id && !lf_dims_equal(loft_shape(weights), LOFT_DIMS(shape.at[last])))
        LF_FAIL(SHAPE, "class weights %s do not fit logits %s",
                lf_dims_text(loft_shape(weights)).text, lf_dims_text(shape).text);
}

static void check_class_options(const loft_cross_entropy_options *given, loft_tensor target) {
    if (!(given->label_smoothing >= 0 && given->label_smoothing <= 1))
        LF_FAIL(ARGUMENT, "the label smoothing %g is outside 0 to 1", given->label_smoothing);
    if (given->ignored_label != 0 && !given->has_ignored_label)
        LF_FAIL(ARGUMENT, "`ignored_label` needs `has_ignored_label`");
    if (given->has_ignored_label && loft_dtype_of(target) != LOFT_I64)
        LF_FAIL(DTYPE, "only int64 labels can be ignored, and the target is %s",
                lf_dtype_name(loft_dtype_of(target)));
}

/* Vectors with an element for each row. The mean divides by the shares' sum, if there are any. */
typedef struct row_losses {
    loft_tensor each, shares;
} row_losses;

static row_losses losses_of_rows(loft_tensor logits, loft_tensor target,
                                 const loft_cross_entropy_options *given) {
    double smoothing = given->label_smoothing;
    loft_tensor weights = given->class_weights, logs = LOFT_NONE;
    bool is_soft = lf_is_float_type(loft_dtype_of(target));
    if (is_soft || smoothing > 0) {
        logs = loft_log_softmax(logits, 1);
        logs = weights.id ? lf_weigh(1, logs, weights) : logs;
    }
    row_losses rows = {is_soft ? per_example(-1, lf_weigh(1, logs, target), LOFT_NONE, false)
                               : lf_cross_entropy_rows(logits, target)};
    if (!is_soft && weights.id) {
        rows.shares = loft_index_select(weights, 0, target);
        rows.each = lf_weigh(1, rows.each, rows.shares);
    }
    if (smoothing > 0)
        rows.each =
            lf_add(rows.each, 1 - smoothing, per_example(-1, logs, LOFT_NONE, true), smoothing);
    return rows;
}

/* An ignored row is computed for the first class, and then dropped. */
static row_losses losses_of_kept_rows(loft_tensor logits, loft_tensor labels,
                                      const loft_cross_entropy_options *given) {
    loft_tensor kept = loft_not_equal(labels, lf_scalar_like(labels, (double)given->ignored_label));
    row_losses rows =
        losses_of_rows(logits, loft_where(kept, labels, lf_scalar_like(labels, 0)), given);
    loft_tensor zero = lf_scalar_like(logits, 0);
    loft_tensor shares = rows.shares.id ? rows.shares : lf_scalar_like(logits, 1);
    return (row_losses){loft_where(kept, rows.each, zero), loft_where(kept, shares, zero)};
}

loft_tensor loft_cross_entropy_with(loft_tensor logits, loft_tensor target,
                                    const loft_cross_entropy_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_cross_entropy_options given;
    if (!lf_read_options(&given, sizeof given, options, __func__))
        return LOFT_NONE;
    check_class_options(&given, target);
    check_classes(logits, target, given.class_weights);
    if (lf_status())
        return LOFT_NONE;
    loft_dims shape = loft_shape(logits);
    if (shape.count != 2) {
        logits = as_rows(logits);
        target =
            lf_is_float_type(loft_dtype_of(target)) ? as_rows(target) : loft_flatten(target, 0);
    }
    row_losses rows = given.has_ignored_label ? losses_of_kept_rows(logits, target, &given)
                                              : losses_of_rows(logits, target, &given);
    if (!given.each)
        return LF_RESULT(frame, rows.shares.id
                                    ? loft_div(loft_sum(rows.each), loft_sum(rows.shares))
                                    : loft_mean(rows.each));
    shape.count--;
    return LF_RESULT(frame, shape.count == 1 ? rows.each : loft_reshape(rows.each, shape));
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
