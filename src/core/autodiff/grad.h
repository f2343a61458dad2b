/* What the rest of loft shares with the public functions of loft/grad.h. */
#ifndef LF_GRAD_H
#define LF_GRAD_H

#include "core/autodiff/cotangent.h"
#include "core/ops/apply.h"
#include "loft/grad.h"

/* `value` under a new node that has no inputs. Null is a failure passed on. */
loft_tensor lf_leaf(lf_value *value);

/* The derivative rule of a node that only passes its one input on. */
loft_tensor lf_identity_vjp(lf_vjp *vjp, int input);

/* A loss as the root of a pass, with a gradient of 1 in the innermost scope. False with the error
 * recorded, which it also is if the loss has no graph and `needs_graph`. */
bool lf_root_of(lf_cotangent *root, loft_tensor loss, bool needs_graph);

/* As loft_grad_with, for tensors as a table holds them. `names` can be null. */
loft_status lf_grad(loft_tensor output, const lf_ref *inputs, const char *const *names, int count,
                    loft_tensor *grads, const loft_grad_options *options);

#endif
