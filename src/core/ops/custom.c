/* The user's own ops. */
#include "loft/custom.h"
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/apply.h"

#include "loft/ops.h"
#include "loft/tensor.h"

typedef struct custom_attrs {
    const loft_op *op;
    void *user;
} custom_attrs;

static const char *name_of(const lf_node *node) {
    const custom_attrs *custom = node->attrs.bytes;
    return custom->op->name;
}

static void custom_vjp(lf_vjp *vjp);

static const lf_op custom_op = {.name = "custom", .vjp_all = custom_vjp, .name_of = name_of};

static void refuse_second_order(lf_vjp *vjp) {
    LF_FAIL(GRADIENT,
            "the op \"%s\" has no second derivative: its first one reads tensors out, "
            "where it could use ops",
            lf_node_name(vjp->node));
}

static const lf_op host_derivative_op = {
    .name = "custom", .vjp_all = refuse_second_order, .name_of = name_of};

/* Puts `result` under a node for these inputs, if any of them has a graph. */
static loft_tensor attach(const lf_op *op, lf_op_attrs attrs, loft_tensor result,
                          const loft_tensor *inputs, int count) {
    lf_value *value = lf_status() ? NULL : lf_resolve(result).value;
    bool is_tracked = false, saves = op == &custom_op;
    lf_ref edges[LOFT_MAX_OP_INPUTS + 1];
    for (int i = 0; i < count; i++) {
        lf_ref input = lf_resolve(inputs[i]);
        edges[i] = saves ? input : lf_edge_to(input);
        is_tracked |= input.node != NULL;
    }
    if (!value || lf_status())
        return LOFT_NONE;
    if (!is_tracked || !lf_is_recording() || !lf_is_float_type(value->array.dtype))
        return loft_detach(result);
    return lf_attach((lf_node_spec){op, attrs, .input_count = count, .inputs = edges}, value,
                     saves);
}

static void call_derivative(lf_vjp *vjp, const custom_attrs *custom, const loft_tensor *inputs) {
    LF_CALLBACK(frame);
    lf_thread.now.differentiating = custom->op->name;
    int count = vjp->node->input_count;
    bool wanted[LOFT_MAX_OP_INPUTS] = {0};
    loft_tensor grads[LOFT_MAX_OP_INPUTS] = {{0}};
    for (int i = 0; i < count; i++)
        wanted[i] = lf_wants(vjp, i);
    custom->op->derivative(inputs, count, lf_saved_output(vjp, 0), lf_share(lf_resolve(vjp->g)),
                           wanted, grads, custom->user);
    for (int i = 0; i < count; i++)
        if (wanted[i])
            vjp->grad_in[i] = LF_RESULT(frame, grads[i]);
}

static void check_derivative(const lf_vjp *vjp, int input) {
    const lf_tensor_desc *desc = lf_input_desc(vjp, input);
    loft_tensor grad = vjp->grad_in[input];
    if (!grad.id)
        LF_FAIL(GRADIENT, "the op \"%s\" has no derivative for its input %d",
                lf_node_name(vjp->node), input);
    else if (!lf_dims_equal(loft_shape(grad), desc->shape) || loft_dtype_of(grad) != desc->dtype)
        LF_FAIL(SHAPE, "input %d of the op \"%s\" is %s %s, but its gradient is %s %s", input,
                lf_node_name(vjp->node), lf_dtype_name(desc->dtype), lf_dims_text(desc->shape).text,
                lf_dtype_name(loft_dtype_of(grad)), lf_dims_text(loft_shape(grad)).text);
}

static void custom_vjp(lf_vjp *vjp) {
    const custom_attrs *custom = vjp->attrs;
    int count = vjp->node->input_count;
    loft_tensor sources[LOFT_MAX_OP_INPUTS + 1];
    for (int i = 0; i < count; i++)
        sources[i] = lf_saved_input(vjp, i);
    sources[count] = vjp->g;
    uint64_t read_outs = lf_thread.read_outs;
    if (custom->op->derivative && !lf_status())
        call_derivative(vjp, custom, sources);
    for (int i = 0; i < count; i++) {
        if (!lf_wants(vjp, i))
            continue;
        check_derivative(vjp, i);
        if (read_outs != lf_thread.read_outs)
            vjp->grad_in[i] =
                attach(&host_derivative_op, vjp->node->attrs, vjp->grad_in[i], sources, count + 1);
    }
}

/* What a forward function reads out is no fault of a derivative that applies it. */
static loft_tensor call_forward(const loft_op *op, const loft_tensor *inputs, int count,
                                void *user) {
    LF_CALLBACK(frame);
    lf_set_recording(false);
    uint64_t read_outs = lf_thread.read_outs;
    loft_tensor result = op->forward(inputs, count, user);
    lf_thread.read_outs = read_outs;
    if (!result.id)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft_apply", "the op \"%s\" returned nothing", op->name);
    return LF_RESULT(frame, result);
}

loft_tensor loft_apply(const loft_op *op, const loft_tensor *inputs, int count, void *user) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_op given;
    if (!lf_read_options(&given, sizeof given, op, __func__))
        return LOFT_NONE;
    if (!op || given.size < offsetof(loft_op, derivative) + sizeof given.derivative ||
        !given.name || !given.forward)
        LF_FAIL(ARGUMENT, "an op needs its size, a name and a forward function");
    else if (count < 0 || count > LOFT_MAX_OP_INPUTS || (count > 0 && !inputs))
        LF_FAIL(ARGUMENT, "an op takes an array of 0 to %d inputs", LOFT_MAX_OP_INPUTS);
    if (!op || (count > 0 && !inputs) || count > LOFT_MAX_OP_INPUTS || lf_status())
        return LOFT_NONE;
    loft_tensor before[LOFT_MAX_OP_INPUTS]; /* the forward can assign to an input */
    for (int i = 0; i < count; i++)
        before[i] = lf_share(lf_resolve(inputs[i]));
    if (lf_status())
        return LOFT_NONE;
    loft_tensor result = call_forward(op, inputs, count, user);
    return LF_RESULT(frame,
                     attach(&custom_op, LF_ATTRS(custom_attrs, op, user), result, before, count));
}
