/* Convolution and its two gradients. Each is bilinear, and its derivatives are the other two. The
 * third input of each is an addend. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "core/ops/stem.h"
#include "core/ops/window.h"

#include "loft/tensor.h"
static bool conv_shape(lf_op_call *call) {
    const lf_array *x = call->in[0], *w = call->in[1];
    int groups = lf_window_of(call->attrs)->groups;
    if (!lf_check_image(x))
        return false;
    if (x->shape[1] != w->shape[1] * groups || w->shape[0] % groups != 0)
        return LF_REFUSE(SHAPE, "an input %s does not fit a weight %s in %d group%s",
                         LF_SHAPE_TEXT(x), LF_SHAPE_TEXT(w), groups, groups == 1 ? "" : "s");
    return lf_window_desc(&call->out[0], x, w->shape[0], lf_window_of(call->attrs));
}

static bool conv_input_shape(lf_op_call *call) {
    call->out[0] = lf_back_desc(call, call->in[1]->shape[1] * lf_window_of(call->attrs)->groups);
    return true;
}

static bool conv_weight_shape(lf_op_call *call) {
    const lf_window *window = lf_window_of(call->attrs);
    call->out[0] =
        lf_desc_in(LF_FILTER, call->in[0]->dtype,
                   LOFT_DIMS(call->in[1]->shape[1], call->in[0]->shape[1] / window->groups,
                             window->size[0], window->size[1]));
    return true;
}

static loft_tensor conv_vjp(lf_vjp *vjp, int input);

/* The three tensors of the form <y, conv(x, w)>. Each op is that form's gradient for one of them,
 * and takes the other two. */
typedef enum role {
    X,
    W,
    Y,
    ROLES
} role;

enum {
    ADDEND = 2
};

static const role operands_of[ROLES][2] = {[X] = {Y, W}, [W] = {X, Y}, [Y] = {X, W}};

#define CONV_OP(name, its_shape, its_kernel, second_layout)                                        \
    {                                                                                              \
        name, 3, .optional = IN(ADDEND), .reusable = IN(ADDEND),                                   \
                 .layout = {LF_IMAGE, second_layout}, .shape = (its_shape),                        \
                 .kernel = (its_kernel), .vjp = conv_vjp, .needs = {                               \
                     IN(1),                                                                        \
                     IN(0)                                                                         \
                 }                                                                                 \
    }

static const lf_op op_for[ROLES] = {
    [X] = CONV_OP("conv_input", conv_input_shape, LF_KERNEL_CONV_INPUT, LF_FILTER),
    [W] = CONV_OP("conv_weight", conv_weight_shape, LF_KERNEL_CONV_WEIGHT, LF_IMAGE),
    [Y] = CONV_OP("conv", conv_shape, LF_KERNEL_CONV, LF_FILTER)};

const lf_op *const lf_conv_op = &op_for[Y];

/* The same form again, with g in the role of the op's own result. */
static loft_tensor conv_vjp(lf_vjp *vjp, int input) {
    if (input == ADDEND)
        return vjp->g;
    role result = (role)(vjp->node->op - op_for);
    role wanted = operands_of[result][input];
    role other = operands_of[result][1 - input];
    loft_tensor tensors[ROLES] = {{0}};
    tensors[result] = vjp->g;
    tensors[other] = lf_saved_input(vjp, 1 - input);
    loft_dims shape = lf_input_desc(vjp, input)->shape;
    return LF_APPLY(&op_for[wanted], LF_BACK_ATTRS(*lf_window_of(vjp->attrs), shape),
                    tensors[operands_of[wanted][0]], tensors[operands_of[wanted][1]],
                    lf_take_addend(vjp, input));
}

loft_tensor loft_conv2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims filter = loft_shape(weight);
    lf_window window = {0};
    if (filter.count != 4)
        LF_FAIL(SHAPE, "the weight %s is not [K, C, R, S]", lf_dims_text(filter).text);
    else if (bias.id && !lf_dims_equal(loft_shape(bias), LOFT_DIMS(filter.at[0])))
        LF_FAIL(SHAPE, "a bias %s does not fit a weight %s", lf_dims_text(loft_shape(bias)).text,
                lf_dims_text(filter).text);
    else
        lf_read_window(&window, filter.at[2], filter.at[3], false, options);
    loft_tensor addend = bias.id ? lf_per_channel(bias, 4) : LOFT_NONE;
    const loft_tensor in[LF_MAX_INPUTS] = {x, weight, addend};
    if (lf_could_be_stem(in, &window))
        return LF_RESULT(frame, lf_defer((lf_waiting){lf_conv_op, {.window = window}}, in));
    return LF_RESULT(frame, lf_apply(__func__, lf_conv_op, LF_WINDOW_ATTRS(window), in));
}
