/* Convolution and its two gradients. Each is bilinear, and its derivatives are the other two. The
 * third input of each is an addend. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "core/ops/window.h"
#include "loft/tensor.h"

static bool conv_shape(lf_op_call *call) {
    const lf_array *x = call->in[0], *w = call->in[1];
    int groups = call->attrs.window.groups;
    if (!lf_check_image(x))
        return false;
    if (x->shape[1] != w->shape[1] * groups || w->shape[0] % groups != 0)
        return LF_REFUSE(SHAPE, "an input %s does not fit a weight %s in %d group%s",
                         LF_SHAPE_TEXT(x), LF_SHAPE_TEXT(w), groups, groups == 1 ? "" : "s");
    return lf_window_desc(&call->out[0], x, w->shape[0], &call->attrs.window);
}

static bool conv_input_shape(lf_op_call *call) {
    call->out[0] = lf_back_desc(call, call->in[1]->shape[1] * call->attrs.window.groups);
    return true;
}

static bool conv_weight_shape(lf_op_call *call) {
    const lf_window *window = &call->attrs.window;
    call->out[0] =
        lf_desc_in(LF_FILTER, call->in[0]->dtype,
                   LOFT_DIMS(call->in[1]->shape[1], call->in[0]->shape[1] / window->groups,
                             window->size[0], window->size[1]));
    return true;
}

static loft_tensor pass_vjp(lf_vjp *vjp, int input);

#define PASS(name, rule, pass, second_layout)                                                      \
    {                                                                                              \
        name, 3, .optional = IN(2), .reusable = IN(2), .layout = {LF_IMAGE, second_layout},        \
                 .shape = (rule), .kernel = (pass), .vjp = pass_vjp, .needs = {                    \
                     IN(1),                                                                        \
                     IN(0)                                                                         \
                 }                                                                                 \
    }

static const lf_op conv_op = PASS("conv", conv_shape, LF_KERNEL_CONV, LF_FILTER);
static const lf_op conv_input_op =
    PASS("conv_input", conv_input_shape, LF_KERNEL_CONV_INPUT, LF_FILTER);
static const lf_op conv_weight_op =
    PASS("conv_weight", conv_weight_shape, LF_KERNEL_CONV_WEIGHT, LF_IMAGE);

/* All three are slopes of one form <y, conv(x, w)>, with g in the place of their own result. */
static loft_tensor pass_vjp(lf_vjp *vjp, int input) {
    enum {
        X,
        W,
        Y
    };
    if (input == 2)
        return vjp->g;
    const lf_op *op = vjp->node->op;
    int result = op == &conv_op ? Y : op == &conv_input_op ? X : W;
    int first = result == X ? Y : X, second = result == W ? Y : W;
    int wanted = input == 0 ? first : second;
    loft_tensor at[3] = {{0}}, addend = lf_take_addend(vjp, input);
    at[result] = vjp->g;
    at[input == 0 ? second : first] = lf_saved_input(vjp, 1 - input);
    lf_attrs attrs = lf_back_to(&vjp->attrs->window, lf_input_desc(vjp, input)->shape);
    if (wanted == X)
        return LF_APPLY(&conv_input_op, &attrs, at[Y], at[W], addend);
    if (wanted == W)
        return LF_APPLY(&conv_weight_op, &attrs, at[X], at[Y], addend);
    return LF_APPLY(&conv_op, &attrs, at[X], at[W], addend);
}

loft_tensor loft_conv2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims filter = loft_shape(weight);
    lf_attrs attrs = {0};
    if (filter.count != 4)
        LF_FAIL(SHAPE, "the weight %s is not [K, C, R, S]", lf_dims_text(filter).text);
    else if (bias.id && !lf_dims_equal(loft_shape(bias), LOFT_DIMS(filter.at[0])))
        LF_FAIL(SHAPE, "a bias %s does not fit a weight %s", lf_dims_text(loft_shape(bias)).text,
                lf_dims_text(filter).text);
    else
        lf_read_window(&attrs.window, filter.at[2], filter.at[3], false, options);
    return LF_RESULT(
        frame, LF_APPLY(&conv_op, &attrs, x, weight, bias.id ? lf_per_channel(bias, 4) : bias));
}
