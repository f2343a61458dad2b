/* A task batch over several ranks. Each runs its share of the tasks, and then all get every output
 * and the sum of the gradients. */
#ifndef LF_SPREAD_H
#define LF_SPREAD_H

#include "loft/random.h"
#include "meta/tasks/join.h"

/* Sets the join's share of the tasks, and lists in its totals the tensors that gradients may reach:
 * in one order, which is how the ranks tell which is which. */
void lf_spread_start(lf_join *join, loft_params spread);

/* Completes the join with the other ranks' results, also with an error pending. If any rank has
 * one, the lowest rank's becomes the pending error here, without a call to the handler. */
void lf_spread_finish(lf_join *join, loft_key key);

#endif
