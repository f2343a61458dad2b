/* Attention: one op for the result, and one for each of two derivatives. Each saves only its
 * inputs, from which the next makes the weights again. */
#include "core/ops/attention.h"

#include "core/graph/realm.h"

#include "loft/tensor.h"

enum {
    OPERANDS = LF_ATTEND_M + 1, /* the inputs that the result has a gradient for */
    GRAD_INPUTS = LF_ATTEND_HIDDEN + 1,
    ALL_GRAD_INPUTS = (1 << GRAD_INPUTS) - 1,
    MASKS = IN(LF_ATTEND_M) | IN(LF_ATTEND_HIDDEN)
};

/* Heads that were cut from the rows of a layer's output go back into such rows without a copy. */
static lf_tensor_desc in_order_of(const lf_array *array) {
    lf_tensor_desc desc = lf_desc_of(array);
    if (desc.order[array->rank - 1] == array->rank - 1)
        return desc;
    return lf_desc_in(LF_DENSE, array->dtype, desc.shape);
}

/* A key that differs between lanes makes the outputs differ, even if no input does. */
static void count_lanes(lf_op_call *call) {
    if (lf_kernel_attrs(call->attrs)->attend.draws.per_lane)
        call->lanes = lf_realm_here()->lanes;
}

static bool grad_shape(lf_op_call *call) {
    count_lanes(call);
    for (int i = 0; i < call->op->outputs; i++)
        if (call->in[i])
            call->out[i] = in_order_of(call->in[i]);
    return true;
}

static const lf_op grad2_op = {"attend_grad2",
                               LF_ATTEND_INPUTS,
                               OPERANDS + 1,
                               .optional = MASKS | ~(unsigned)ALL_GRAD_INPUTS,
                               .constant = IN(LF_ATTEND_HIDDEN),
                               .shape = grad_shape,
                               .kernel = LF_KERNEL_ATTEND_GRAD2,
                               .composite = lf_compose_attend_grad2};

static void grad_vjp(lf_vjp *vjp) {
    loft_tensor in[LF_ATTEND_INPUTS];
    for (int i = 0; i < GRAD_INPUTS; i++)
        in[i] = lf_saved_input(vjp, i);
    for (int i = 0; i < OPERANDS; i++)
        in[LF_ATTEND_DQ + i] = vjp->grad_out[i];
    lf_apply_all(__func__, &grad2_op, vjp->node->attrs, in, lf_unwanted(vjp, grad2_op.outputs),
                 vjp->grad_in);
}

#define EACH_NEEDS(inputs)                                                                         \
    { inputs, inputs, inputs, inputs, inputs }

static const lf_op grad_op = {"attend_grad",
                              GRAD_INPUTS,
                              OPERANDS,
                              .optional = MASKS,
                              .constant = IN(LF_ATTEND_HIDDEN),
                              .shape = grad_shape,
                              .kernel = LF_KERNEL_ATTEND_GRAD,
                              .vjp_all = grad_vjp,
                              .needs = EACH_NEEDS(ALL_GRAD_INPUTS)};

static bool attend_shape(lf_op_call *call) {
    count_lanes(call);
    int last = call->in[LF_ATTEND_Q]->rank - 1;
    call->out[0] = in_order_of(call->in[LF_ATTEND_Q]);
    call->out[0].shape.at[last] = call->in[LF_ATTEND_V]->shape[last];
    return true;
}

static void attend_vjp(lf_vjp *vjp) {
    loft_tensor in[GRAD_INPUTS];
    for (int i = 0; i < GRAD_INPUTS; i++)
        in[i] = i == LF_ATTEND_G ? vjp->g : lf_saved_input(vjp, i);
    lf_apply_all(__func__, &grad_op, vjp->node->attrs, in, lf_unwanted(vjp, OPERANDS),
                 vjp->grad_in);
}

static const lf_op attend_op = {"attend",
                                GRAD_INPUTS,
                                .optional = MASKS | IN(LF_ATTEND_G),
                                .constant = IN(LF_ATTEND_HIDDEN),
                                .shape = attend_shape,
                                .kernel = LF_KERNEL_ATTEND,
                                .vjp_all = attend_vjp,
                                .needs = EACH_NEEDS(ALL_GRAD_INPUTS),
                                .composite = lf_compose_attend};

loft_tensor lf_attend(const loft_tensor *in, const lf_attrs *attrs) {
    if (loft_numel(in[LF_ATTEND_Q]) > 0 && loft_numel(in[LF_ATTEND_V]) > 0)
        return lf_apply(__func__, &attend_op, LF_ATTRS_OF(*attrs), in);
    loft_tensor out = LOFT_NONE;
    if (!lf_status())
        lf_compose_attend(in, &(lf_op_call){&attend_op, attrs}, &out);
    return out;
}
