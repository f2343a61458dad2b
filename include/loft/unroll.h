/* Unrolls of any length in bounded memory. docs/long-unrolls.md explains the costs.
 *
 * Under a budget, a context stores only a few of the states that it passes through, and a backward
 * pass runs the steps between them again. The gradient is that of the plain loop, for all that the
 * steps read. */
#ifndef LOFT_UNROLL_H
#define LOFT_UNROLL_H

#include "loft/inner.h"

LOFT_BEGIN_API_

/* Takes the step numbered `index`, from 0, in a scope of its own. Returns a loss to add to the
 * unroll's sum, or LOFT_NONE.
 *
 * Under a budget it is called again, out of order, and must do the same for the same index. loft
 * sees to the context, to dropout, and to the parameters, buffers and modes of all models, which a
 * later call sees as the first did. The step fails if it truncates, starts another budget, or
 * changes a parameter, stored gradient, optimizer or other context that it has not made itself. So
 * does one that takes a gradient back through earlier steps, or leaves a hook on the context's
 * tensors. */
typedef loft_tensor loft_unroll_fn(loft_inner inner, int64_t index, void *user);

/* With neither `states` nor `bytes`, every step's graph is stored. With both, both hold. An
 * adapt-only context stores nothing, and ignores them. */
typedef struct loft_unroll {
    size_t size;
    loft_unroll_fn *step;
    void *user;
    int64_t steps;
    /* The most states to store, the first included. A state is the weights, buffers and optimizer
     * state. */
    int64_t states;
    /* Stores as many as fit in this much, beside the room to work on one step. Both are sized from
     * the largest step so far, with loft's bookkeeping. */
    int64_t bytes;
    /* If not 0, the step gets the unroll's own copy of this many bytes at `user`. */
    size_t user_size;
} loft_unroll;

/* Runs the steps, and returns the sum of their losses, or LOFT_NONE if none has one. The context
 * then goes on as after a plain loop.
 *
 * Under a budget, it fails for a context with `keep_past`, and for too few bytes, saying how many
 * it needs; a failure leaves the context as it was. `user`, unless it is copied, and the handles
 * that the step reads must last until the last backward pass. That pass fails once the context has
 * closed, if it is to make a graph of its own, and if a step has not repeated itself or a module's
 * hooks have changed. */
loft_tensor loft_inner_unroll(loft_inner inner, const loft_unroll *unroll);

LOFT_END_API_

#endif
