/* Learning how much each training example should count, from a small clean set.
 *
 * Each function takes one virtual step on a functional copy of the model, and looks at the loss of
 * the clean set after it. It changes neither the model nor the optimizer. */
#ifndef LOFT_REWEIGHT_H
#define LOFT_REWEIGHT_H

#include "loft/module.h"
#include "loft/optim.h"

LOFT_BEGIN_API_

typedef struct loft_reweighting {
    size_t size;
    loft_module model;
    loft_optim optim; /* of the virtual step */
    loft_tensor x, y; /* the training batch: N examples */
    loft_tensor x_clean, y_clean;
    /* Returns each example's loss. Default: loft_cross_entropy_each. */
    loft_tensor (*loss_each)(loft_tensor prediction, loft_tensor target);
} loft_reweighting;

/* Ren et al. (2018): [N] weights, in proportion to how fast each would lower the clean loss as it
 * rises from 0. They are never negative, and sum to 1 unless all are 0. */
loft_tensor loft_reweight_examples(const loft_reweighting *problem);

/* Returns [N] weights for the examples `x`, whose losses `each` have no graph. */
typedef loft_tensor loft_weigh_fn(loft_tensor x, loft_tensor each, void *user);

/* For a weigher with parameters, such as Meta-Weight-Net or an encoder: steps on the mean of the
 * weighted losses, and returns the clean loss's gradient for the weigher's `params`. */
loft_params loft_reweight_grads(const loft_reweighting *problem, loft_weigh_fn *weigh, void *user,
                                loft_params params);

LOFT_END_API_

#endif
