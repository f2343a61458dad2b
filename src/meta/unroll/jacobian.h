/* The gradients of several results of an unroll, for a leaf that each step makes.
 *
 * Each result is a row, with an adjoint of its own. A step is run again once, and the rows then
 * pass through its one graph, on as many threads as there are. */
#ifndef LF_JACOBIAN_H
#define LF_JACOBIAN_H

#include "core/graph/node.h"
#include "loft/unroll.h"

typedef struct lf_jacobian {
    loft_unroll
        unroll; /* with a budget and at least one step; its `user` serves all the functions */
    const lf_ref *leaf; /* where the latest step has left its own */
    int64_t first, end; /* the rows */
    /* A row's result, from the context after the last step. */
    loft_tensor (*result)(loft_inner inner, int64_t row, void *user);
    /* Gets a row's gradient for the latest step's leaf. Rows can come on several threads at once.
     */
    void (*take)(int64_t row, loft_tensor grad, void *user);
    void (*progress)(double share, void *user);
} lf_jacobian;

/* The context is left in no particular state, and nothing that the steps write is committed. */
void lf_run_jacobian(loft_inner inner, const lf_jacobian *jacobian);

#endif
