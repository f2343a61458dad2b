/* Losses. Each is the mean of its `_each` form, and is differentiable in a float target too. */
#ifndef LOFT_LOSSES_H
#define LOFT_LOSSES_H

#include "loft/base.h"

LOFT_BEGIN_API_

/* logits [..., C], and int64 labels [...] or probabilities [..., C] -> [...]. The classes are the
 * last axis, as in a language model's [B,T,V], where PyTorch has them second. Fails for a label
 * outside [0, C). A class whose probability or weight is 0 adds nothing, even with a logit of -inf.
 */
loft_tensor loft_cross_entropy_each(loft_tensor logits, loft_tensor target);
loft_tensor loft_cross_entropy(loft_tensor logits, loft_tensor target);

typedef struct loft_cross_entropy_options {
    size_t size;
    bool each;
    double label_smoothing;
    loft_tensor class_weights; /* [C]. With labels, the mean divides by their weights' sum. */
    /* A position with this label, such as PyTorch's -100, has the loss 0 and does not count in the
     * mean. The mean of no positions is NaN, with a gradient of 0. */
    bool has_ignored_label;
    int64_t ignored_label;
} loft_cross_entropy_options;

loft_tensor loft_cross_entropy_with(loft_tensor logits, loft_tensor target,
                                    const loft_cross_entropy_options *options);

/* Two tensors of one shape [N, ...] -> [N]: the mean over each example's elements. */
loft_tensor loft_mse_each(loft_tensor prediction, loft_tensor target);
loft_tensor loft_mse(loft_tensor prediction, loft_tensor target);
loft_tensor loft_l1_each(loft_tensor prediction, loft_tensor target);
loft_tensor loft_l1(loft_tensor prediction, loft_tensor target);
loft_tensor loft_huber_each(loft_tensor prediction, loft_tensor target, double delta);
loft_tensor loft_huber(loft_tensor prediction, loft_tensor target, double delta);
loft_tensor loft_bce_with_logits_each(loft_tensor logits, loft_tensor target);
loft_tensor loft_bce_with_logits(loft_tensor logits, loft_tensor target);

/* Log-probabilities and probabilities [N, ...] -> [N]: each example's sum of p (log p - log_q).
 * The mean is PyTorch's "batchmean". */
loft_tensor loft_kl_div_each(loft_tensor log_q, loft_tensor p);
loft_tensor loft_kl_div(loft_tensor log_q, loft_tensor p);

LOFT_END_API_

#endif
