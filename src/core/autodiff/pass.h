/* The two kinds of backward pass: one returns gradients, and the other stores them. */
#ifndef LF_PASS_H
#define LF_PASS_H

#include "core/autodiff/tape.h"

/* Sets a gradient for each target, in the innermost scope: LOFT_NONE if no root depends on it. */
bool lf_pass_to_targets(const lf_pass *pass, const lf_ref *targets, int count, loft_tensor *grads);

/* Adds to the stored gradients of all parameters behind the roots, and in a task to its deposits
 * for the tensors from outside: all or none. It sets the boundary itself. */
bool lf_pass_to_leaves(const lf_pass *pass);

#endif
