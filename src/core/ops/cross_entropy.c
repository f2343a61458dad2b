/* Softmax and cross-entropy in one op. It also gives the probabilities p, and miss = p less the
 * one-hot labels, as differentiable outputs: its derivatives of all orders are made of those. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

enum {
    LOSS,
    PROBABILITIES,
    MISS
};

static bool cross_entropy_shape(lf_op_call *call) {
    const lf_array *logits = call->in[0], *labels = call->in[1];
    if (logits->rank != 2 || labels->rank != 1 || labels->shape[0] != logits->shape[0] ||
        logits->shape[1] == 0)
        return LF_REFUSE(SHAPE, "logits %s and labels %s are not [N, C] and [N]",
                         LF_SHAPE_TEXT(logits), LF_SHAPE_TEXT(labels));
    call->out[LOSS] = lf_desc_in(LF_DENSE, logits->dtype, lf_shape_of(labels));
    call->out[PROBABILITIES] = lf_desc_in(LF_DENSE, logits->dtype, lf_shape_of(logits));
    call->out[MISS] = call->out[PROBABILITIES];
    return lf_check_indices(labels, "labels");
}

static loft_tensor cross_entropy_vjp(lf_vjp *vjp, int input) {
    (void)input;
    loft_tensor for_p = vjp->grad_out[PROBABILITIES], for_miss = vjp->grad_out[MISS];
    loft_tensor v = for_p.id ? for_p : for_miss; /* the two have one Jacobian */
    if (for_p.id && for_miss.id)
        v = loft_add(for_p, for_miss);
    loft_tensor grad = v.id ? lf_softmax_slope(lf_saved_output(vjp, PROBABILITIES), v) : LOFT_NONE;
    if (!vjp->g.id)
        return grad;
    loft_tensor miss = lf_saved_output(vjp, MISS), g = loft_unsqueeze(vjp->g, 1);
    return grad.id ? lf_add_product(1, lf_dying(grad), 1, miss, g) : loft_mul(miss, g);
}

static void compose_cross_entropy(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    loft_tensor picked = loft_gather(loft_log_softmax(in[0], 1), 1, loft_unsqueeze(in[1], 1));
    out[LOSS] = loft_neg(loft_squeeze(picked, 1));
    out[PROBABILITIES] = loft_softmax(in[0], 1);
    loft_tensor hot = loft_one_hot(in[1], call->in[0]->shape[1], call->in[0]->dtype);
    out[MISS] = loft_sub(out[PROBABILITIES], hot);
}

static const lf_op cross_entropy_op = {"cross_entropy",
                                       2,
                                       3,
                                       .constant = IN(1),
                                       .layout = {LF_DENSE, LF_DENSE},
                                       .shape = cross_entropy_shape,
                                       .kernel = LF_KERNEL_CROSS_ENTROPY,
                                       .vjp = cross_entropy_vjp,
                                       .needs = {OUT(PROBABILITIES) | OUT(MISS)},
                                       .composite = compose_cross_entropy};

lf_class_scores lf_score_classes(loft_tensor logits, loft_tensor labels) {
    loft_tensor out[3];
    lf_apply_all(__func__, &cross_entropy_op, LF_NO_ATTRS, (loft_tensor[]){logits, labels}, 0, out);
    return (lf_class_scores){out[LOSS], out[PROBABILITIES], out[MISS]};
}

loft_tensor lf_cross_entropy_rows(loft_tensor logits, loft_tensor labels) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, LF_APPLY(&cross_entropy_op, LF_NO_ATTRS, logits, labels));
}
