/* Losses. Each is the mean of its `_each` form, and is differentiable in a float target too. */
#ifndef LOFT_LOSSES_H
#define LOFT_LOSSES_H

#include "loft/base.h"

LOFT_BEGIN_API

/* logits [N,C], and int64 labels [N] or probabilities [N,C] -> [N]. Fails for a label outside
 * [0, C). */
loft_tensor loft_cross_entropy_each(loft_tensor logits, loft_tensor target);
loft_tensor loft_cross_entropy(loft_tensor logits, loft_tensor target);

/* Two tensors of one shape [N, ...] -> [N]: the mean over each example's elements. */
loft_tensor loft_mse_each(loft_tensor prediction, loft_tensor target);
loft_tensor loft_mse(loft_tensor prediction, loft_tensor target);

LOFT_END_API

#endif
