/* Softmax and cross-entropy in one op. It also gives the probabilities p, and miss = p less the
 * one-hot labels, as differentiable outputs: its derivatives of all orders are made of those. */
#include "core/ops/ops.h"

enum {
    LOSS,
    PROBABILITIES,
    MISS
};

static bool cross_entropy_shape(lf_plan *plan) {
    const lf_array *logits = plan->in[0], *labels = plan->in[1];
    if (logits->rank != 2 || labels->rank != 1 || labels->shape[0] != logits->shape[0] ||
        logits->shape[1] == 0)
        return !LF_FAIL(SHAPE, "logits %s and labels %s are not [N, C] and [N]",
                        LF_SHAPE_TEXT(logits), LF_SHAPE_TEXT(labels));
    plan->out[LOSS] = lf_form_in(LF_DENSE, logits->dtype, lf_shape_of(labels));
    plan->out[PROBABILITIES] = plan->out[MISS] =
        lf_form_in(LF_DENSE, logits->dtype, lf_shape_of(logits));
    return lf_check_indices(labels, "labels");
}

static loft_tensor derive_cross_entropy(lf_step *step, int input) {
    (void)input;
    loft_tensor for_p = step->grad_out[PROBABILITIES], for_miss = step->grad_out[MISS];
    loft_tensor v = !for_p.id ? for_miss : for_miss.id ? loft_add(for_p, for_miss) : for_p;
    loft_tensor grad = LOFT_NONE;
    if (v.id) {
        loft_tensor p = lf_saved_output(step, PROBABILITIES);
        grad = loft_mul(p, loft_sub(v, lf_sum_axes(1, p, v, 1 << 1, true)));
    }
    if (!step->g.id)
        return grad;
    loft_tensor miss = lf_saved_output(step, MISS), g = loft_unsqueeze(step->g, 1);
    return grad.id ? lf_add_product(1, lf_dying(grad), 1, miss, g) : loft_mul(miss, g);
}

static void compose_cross_entropy(const loft_tensor *in, const lf_plan *plan, loft_tensor *out) {
    (void)plan;
    loft_tensor picked = loft_gather(loft_log_softmax(in[0], 1), 1, loft_unsqueeze(in[1], 1));
    out[LOSS] = loft_neg(loft_squeeze(picked, 1));
}

static const lf_op cross_entropy_op = {"cross_entropy",
                                       2,
                                       3,
                                       .constant = IN(1),
                                       .layout = {LF_DENSE, LF_DENSE},
                                       .shape = cross_entropy_shape,
                                       .kernel = LF_KERNEL_CROSS_ENTROPY,
                                       .derive = derive_cross_entropy,
                                       .needs = {OUT(PROBABILITIES) | OUT(MISS)},
                                       .composite = compose_cross_entropy};

loft_tensor lf_cross_entropy_rows(loft_tensor logits, loft_tensor labels) {
    LF_FRAME(LOFT_NONE);
    return LF_RESULT(LF_APPLY(&cross_entropy_op, NULL, logits, labels));
}
