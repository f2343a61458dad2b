/* Convolution and its two gradients. Each is bilinear, and its derivatives are the other two. The
 * third input of each is an addend. A transposed convolution is the gradient for the input. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "core/ops/stem.h"
#include "core/ops/window.h"

#include "loft/tensor.h"

/* `channels` is how many the weight takes. */
static bool check_channels(loft_dims x, loft_dims weight, int64_t channels, int groups) {
    if (x.at[1] == channels && weight.at[0] % groups == 0)
        return true;
    return LF_REFUSE(SHAPE, "an input %s does not fit a weight %s in %d group%s",
                     lf_dims_text(x).text, lf_dims_text(weight).text, groups,
                     groups == 1 ? "" : "s");
}

static bool conv_shape(lf_op_call *call) {
    const lf_array *x = call->in[0], *w = call->in[1];
    int groups = lf_window_of(call->attrs)->groups;
    if (!lf_check_image(x) ||
        !check_channels(lf_shape_of(x), lf_shape_of(w), w->shape[1] * groups, groups))
        return false;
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

/* Checks the weight and the bias of a convolution over one or two axes, and reads its options. */
static bool read_sliding(lf_sliding *sliding, lf_window_use use, int axes, loft_tensor weight,
                         loft_tensor bias, const loft_window_options *options) {
    loft_dims filter = loft_shape(weight);
    if (filter.count != 2 + axes)
        return LF_REFUSE(SHAPE, "the weight %s is not [%s, %s]", lf_dims_text(filter).text,
                         use == LF_CONVOLVES ? "K, C" : "C, K", axes == 2 ? "R, S" : "S");
    if (!lf_read_window(sliding, use, (loft_dims){axes, {filter.at[2], filter.at[3]}}, options))
        return false;
    int64_t K = use == LF_CONVOLVES ? filter.at[0] : filter.at[1] * sliding->window.groups;
    if (bias.id && !lf_dims_equal(loft_shape(bias), LOFT_DIMS(K)))
        return LF_REFUSE(SHAPE, "a bias %s does not fit a weight %s",
                         lf_dims_text(loft_shape(bias)).text, lf_dims_text(filter).text);
    return true;
}

/* `in` has the image, the filter and the addend. */
static loft_tensor convolve(const loft_tensor *in, const lf_window *window) {
    if (lf_could_be_stem(in, window))
        return lf_defer((lf_waiting){lf_conv_op, {.window = *window}}, in);
    return lf_apply(__func__, lf_conv_op, LF_WINDOW_ATTRS(*window), in);
}

static loft_tensor convolve_back(const loft_tensor *in, const lf_sliding *sliding) {
    const lf_window *window = &sliding->window;
    loft_tensor x = in[0];
    loft_dims shape = loft_shape(x), filter = loft_shape(in[1]), result = shape;
    if (!lf_check_image_shape(shape) ||
        !check_channels(shape, filter, filter.at[0], window->groups))
        return LOFT_NONE;
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (int64_t)window->dilation[axis] * (window->size[axis] - 1) + 1;
        result.at[2 + axis] = (shape.at[2 + axis] - 1) * window->stride[axis] + reach +
                              sliding->output_pad[axis] - 2 * (int64_t)window->pad[axis];
        if (result.at[2 + axis] < 1)
            LF_FAIL(SHAPE, "the padding %d leaves nothing of the result for an input %s",
                    window->pad[axis], lf_dims_text(shape).text);
        /* x must have the pixels that convolving the result would give. */
        int64_t missing = sliding->output_pad[axis] / window->stride[axis];
        x = missing > 0 ? loft_pad(x, 2 + axis, 0, missing, 0) : x;
    }
    return LF_APPLY(&op_for[X], LF_BACK_ATTRS(*window, result), x, in[1], in[ADDEND]);
}

static loft_tensor slide(const char *function, lf_window_use use, int axes, loft_tensor x,
                         loft_tensor weight, loft_tensor bias, const loft_window_options *options) {
    LF_ENTER_AS(function);
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_sliding sliding;
    if (!read_sliding(&sliding, use, axes, weight, bias, options))
        return LOFT_NONE;
    loft_tensor in[LF_MAX_INPUTS] = {lf_as_image(x, axes)};
    in[1] = lf_as_image(weight, axes);
    in[ADDEND] = bias.id ? lf_per_channel(bias, 4) : LOFT_NONE;
    loft_tensor y =
        use == LF_CONVOLVES ? convolve(in, &sliding.window) : convolve_back(in, &sliding);
    return LF_RESULT(frame, lf_from_image(y, axes));
}

loft_tensor loft_conv1d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options) {
    return slide(__func__, LF_CONVOLVES, 1, x, weight, bias, options);
}

loft_tensor loft_conv2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options) {
    return slide(__func__, LF_CONVOLVES, 2, x, weight, bias, options);
}

loft_tensor loft_conv_transpose1d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                  const loft_window_options *options) {
    return slide(__func__, LF_CONVOLVES_BACK, 1, x, weight, bias, options);
}

loft_tensor loft_conv_transpose2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                  const loft_window_options *options) {
    return slide(__func__, LF_CONVOLVES_BACK, 2, x, weight, bias, options);
}
