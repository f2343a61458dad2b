/* The start of an unroll, which its node and a Jacobian share. */
#ifndef LF_UNROLL_H
#define LF_UNROLL_H

#include "meta/unroll/sweep.h"

/* An lf_object; or null with the error recorded. */
lf_unroll *lf_unroll_new(loft_inner inner, const loft_unroll *unroll);

/* Stores the first state, and enters the steps. False with the error recorded. */
bool lf_start_steps(lf_unroll *unroll);

/* The first sweep's watcher: it notes what a step reads, and fits the budget to it. */
void lf_watch_step(lf_unroll *unroll, const lf_step_run *run);

#endif
