/* Parameters and gradients, to any order. */
#ifndef LOFT_GRAD_H
#define LOFT_GRAD_H

#include "loft/base.h"

LOFT_BEGIN_API_

/* A parameter, starting from x's value: a leaf that loft_backward stores a gradient in, and that
 * loft_assign and optimizers change. Its handles always read its latest value. Floats only. */
loft_tensor loft_parameter(loft_tensor x);

/* x's value under a graph node of its own, so that loft_grad can be asked about it. Gradients
 * flow on into x if x has a graph. Floats only. */
loft_tensor loft_watch(loft_tensor x);

bool loft_requires_grad(loft_tensor x);

/* Gives a parameter or buffer a new value of the same shape and type, without its graph. Graphs
 * that used the old value keep it. In a task, fails for a parameter from outside. */
loft_status loft_assign(loft_tensor target, loft_tensor value);

/* Adds the gradient of the one-element `loss` to every parameter that it depends on: all of them,
 * or none. Frees the values that were saved for it in the innermost scope, so a second pass
 * through those nodes fails with LOFT_ERROR_CONSUMED. Fails if it reaches no parameter, or
 * reaches a weight of an adapt-only context. */
loft_status loft_backward(loft_tensor loss);

/* What loft_backward has stored in a parameter, or LOFT_NONE if nothing. Fails in a task for a
 * parameter from outside, whose gradient is only known at the join. */
loft_tensor loft_stored_grad(loft_tensor parameter);

typedef struct loft_grad_options {
    size_t size;
    bool create_graph; /* the results are themselves differentiable */
    bool allow_unused; /* an input that the output does not depend on gets zeros */
    loft_tensor seed;  /* the output's own gradient; needed unless it has one element */
    bool consume;      /* free saved values as loft_backward does, which lowers the peak */
    /* If not null, the pass calls it at its start and then about 20 times a second. It stops the
     * pass by failing. */
    void (*poll)(void *user);
    void *user;
    bool skip_unused;    /* an input that the output does not depend on gets LOFT_NONE */
    bool stop_at_inputs; /* nothing flows on through an input, so the derivatives are partial */
} loft_grad_options;

/* The gradient of `output` with respect to a parameter or any tensor in its graph. It stores
 * nothing and consumes nothing. Fails for an input with no path to the output, and for one that a
 * module has fused into the next op, which loft_watch prevents. That can be the result of a norm,
 * or of a large first convolution. */
loft_tensor loft_grad(loft_tensor output, loft_tensor input);

/* The same for several inputs in one pass. On failure every result is LOFT_NONE. */
loft_status loft_grad_with(loft_tensor output, const loft_tensor *inputs, int count,
                           loft_tensor *grads, const loft_grad_options *options);

/* Sees a tensor's whole gradient in each pass, and returns a replacement of the same shape and
 * type, or LOFT_NONE. The replacement is differentiable if the pass is. */
typedef loft_tensor loft_grad_hook(loft_tensor grad, void *user);

/* The hook lasts as long as its handle. If its scope ends before it has ever run, a later pass
 * through x fails, where it would silently go without the hook; for a parameter, only the next such
 * pass does. Releasing the handle is the way to take a hook back.
 *
 * It fails in a module's forward or hook, unless you have opened a scope for it there. It also
 * fails if x has no graph, or in a task if x is from outside. */
loft_hook loft_on_grad(loft_tensor x, loft_grad_hook *hook, void *user);

/* The same, but the hook belongs to x's graph and lasts as long as that, so a forward or an
 * unroll's step can attach one. `release`, unless it is null, is called once with `user`: when the
 * hook ends, or at once if this fails.
 *
 * A step under a budget can hook only what it has made itself and does not leave in the context.
 * To hook a weight there, hook loft_watch of it. */
loft_status loft_attach_grad_hook(loft_tensor x, loft_grad_hook *hook, void *user,
                                  void (*release)(void *user));
LOFT_END_API_

#endif
