#ifndef LF_REVERSE_H
#define LF_REVERSE_H

#include "core/ops/apply.h"
#include "meta/unroll/sweep.h"

/* A gradient for each cut tensor of a state, or null for none. It owns them. */
typedef LF_LIST(lf_value *) lf_adjoint;

/* With a count of 0, this frees it. */
void lf_adjoint_set(lf_adjoint *adjoint, const loft_tensor *grads, size_t count);

/* Lists the step's results that have a gradient in the adjoint after it, and counts them. */
size_t lf_adjoint_roots(const lf_adjoint *adjoint, const lf_step_run *run, lf_cotangent *roots);

/* Gets a step's graph, in a frame of its own. */
typedef void lf_step_reverser(const lf_step_run *run, void *user);

/* Runs each step before the state `last` again, from the latest to the first. Fails if one does not
 * repeat itself. */
void lf_reverse_steps(lf_unroll *unroll, lf_snapshot *last, lf_step_reverser *reverse, void *user);

/* The op of an unroll's node, whose object is an lf_unroll. */
extern const lf_op lf_unroll_op;

#endif
