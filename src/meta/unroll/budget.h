/* Turning a budget in bytes into a number of states. */
#ifndef LF_BUDGET_H
#define LF_BUDGET_H

#include "meta/unroll/sweep.h"

/* Measures a step of the first sweep. If it or its state is the largest so far, the unroll gets
 * fewer states, or fails because there is no room for even one. */
void lf_fit_budget(lf_unroll *unroll, const lf_step_run *run);

#endif
