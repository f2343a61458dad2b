#include "loft/reweight.h"
#include "core/autodiff/walk.h"
#include "core/base/options.h"
#include "core/ops/ops.h"
#include "meta/context/context.h"

#include "loft/inner.h"
#include "loft/losses.h"
#include "loft/ops.h"
#include "loft/tensor.h"
static bool read_problem(loft_reweighting *given, const loft_reweighting *problem) {
    if (!lf_read_options(given, sizeof *given, problem, __func__))
        return false;
    given->loss_each = given->loss_each ? given->loss_each : loft_cross_entropy_each;
    return true;
}

static loft_inner open_copy(const loft_reweighting *problem) {
    return loft_inner_open(
        problem->model, problem->optim,
        LOFT_OPTIONS(loft_inner_options, .name = "reweighting", .start = LOFT_START_DETACHED));
}

static loft_tensor losses(loft_inner copy, const loft_reweighting *problem, loft_tensor x,
                          loft_tensor y) {
    loft_tensor prediction = loft_inner_forward(copy, x);
    loft_tensor each = lf_status() ? LOFT_NONE : problem->loss_each(prediction, y);
    if (!lf_dims_equal(loft_shape(each), LOFT_DIMS(loft_size(x, 0))))
        LF_FAIL(SHAPE, "`loss_each` gave the shape %s for examples %s, not a loss for each",
                lf_dims_text(loft_shape(each)).text, lf_dims_text(loft_shape(x)).text);
    return each;
}

static loft_tensor clean_loss(loft_inner copy, const loft_reweighting *problem) {
    return loft_mean(losses(copy, problem, problem->x_clean, problem->y_clean));
}

loft_tensor loft_reweight_examples(const loft_reweighting *problem) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_reweighting given;
    if (!read_problem(&given, problem))
        return LOFT_NONE;
    loft_inner copy = open_copy(&given);
    loft_tensor each = losses(copy, &given, given.x, given.y);
    loft_tensor weights = loft_watch(loft_full_like(each, 0));
    lf_inner_step_weighted(copy, each, weights);
    loft_tensor slopes;
    loft_grad_with(clean_loss(copy, &given), &weights, 1, &slopes,
                   LOFT_OPTIONS(loft_grad_options, .consume = true));
    loft_tensor gains = loft_relu(loft_neg(slopes));
    return LF_RESULT(frame, lf_div_or_zero(gains, loft_sum(gains)));
}

static loft_tensor call_weigher(loft_weigh_fn *weigh, loft_tensor x, loft_tensor each, void *user) {
    LF_CALLBACK(frame);
    return lf_status() ? LOFT_NONE : LF_RESULT(frame, weigh(x, loft_detach(each), user));
}

/* They do if the examples were made with them, as by a learned augmentation. */
static bool losses_depend_on(loft_tensor each, loft_params params) {
    const lf_table *table = lf_use_table(params);
    lf_ref root = lf_resolve(each);
    lf_walk walk = {0};
    bool depends = !table || !lf_walk_behind(&walk, &root, 1);
    for (int i = 0; !depends && i < table->count; i++)
        depends = lf_walk_place(&walk, table->entries[i].ref.node) >= 0;
    lf_walk_free(&walk);
    return depends;
}

loft_params loft_reweight_grads(const loft_reweighting *problem, loft_weigh_fn *weigh, void *user,
                                loft_params params) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    loft_reweighting given;
    if (!weigh)
        LF_FAIL(ARGUMENT, "the weighing function is null");
    if (!weigh || !read_problem(&given, problem))
        return LOFT_NO_PARAMS;
    loft_inner copy = open_copy(&given);
    loft_tensor each = losses(copy, &given, given.x, given.y);
    loft_tensor weights = call_weigher(weigh, given.x, each, user);
    if (!lf_dims_equal(loft_shape(weights), loft_shape(each)))
        LF_FAIL(SHAPE, "the weights have the shape %s, but the losses have %s",
                lf_dims_text(loft_shape(weights)).text, lf_dims_text(loft_shape(each)).text);
    else if (loft_dtype_of(weights) != loft_dtype_of(each))
        LF_FAIL(DTYPE, "the weights are %s, but the losses are %s",
                lf_dtype_name(loft_dtype_of(weights)), lf_dtype_name(loft_dtype_of(each)));
    if (losses_depend_on(each, params))
        loft_inner_step(copy, loft_mean(loft_mul(weights, each)));
    else
        lf_inner_step_weighted(copy, each, loft_mul_scalar(weights, 1 / (double)loft_numel(each)));
    return LF_TABLE_RESULT(frame,
                           loft_params_grad_with(clean_loss(copy, &given), params,
                                                 LOFT_OPTIONS(loft_grad_options, .consume = true)));
}
