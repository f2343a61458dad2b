/* Solving (H + damping I) x = b with products by H alone. Vectors are tables, and every decision
 * is a mask, so that lanes stop one by one and a GPU need not be waited for. */
#ifndef LF_SOLVER_H
#define LF_SOLVER_H

#include "loft/implicit.h"

/* `slopes` is a gradient with a graph, for the nodes in `problem->weights`; H is its Jacobian. All
 * the tables have one order. The results belong to the innermost scope. */
loft_params lf_solve(const loft_implicit *problem, loft_params slopes, loft_params b,
                     loft_solver_report *report);

#endif
