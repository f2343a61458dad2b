/* Hypergradients by the implicit function theorem. They need the weights at a minimum of the inner
 * loss, however those were found, and nothing of the way there. */
#ifndef LOFT_IMPLICIT_H
#define LOFT_IMPLICIT_H

#include "loft/params.h"

LOFT_BEGIN_API_

/* Returns a loss with one element. It can read any other tensor: those are the hyperparameters. */
typedef loft_tensor loft_objective_fn(loft_params weights, void *user);

/* How to solve (H + damping I) x = g, for the inner loss's Hessian and the outer loss's gradient.
 * An iteration of either costs one product with H. */
typedef enum loft_solver {
    LOFT_CONJUGATE_GRADIENT,
    LOFT_NEUMANN /* x = rate sum over k < iterations of (I - rate (H + damping I))^k g */
} loft_solver;

typedef struct loft_implicit {
    size_t size;
    loft_params weights; /* floats of one type; only their values are used */
    loft_objective_fn *inner_loss, *outer_loss;
    void *user;
    loft_solver solver;
    int64_t iterations; /* at most; default 10 */
    double tolerance;   /* stop at this residual; default: the type's precision */
    double damping;
    double rate; /* Neumann's alone: above 0, and below 2 over the largest eigenvalue */
    /* Negative curvature and divergence are not errors: the solver stops with the x that it has,
     * or with g if it has none yet, and the report says so. Nothing is then read on the host, which
     * lanes and replays need, so every iteration costs its product. */
    bool lenient;
} loft_implicit;

/* Scalars without a graph, so that each lane has its own. */
typedef struct loft_solver_report {
    loft_tensor residual; /* |g - (H + damping I) x| / |g|, as the solver has carried it */
    loft_tensor negative_curvature; /* bool */
    loft_tensor diverged;           /* bool: the series grows, or a number is not finite */
} loft_solver_report;

/* Returns the outer loss, as a scalar whose gradient is the hypergradient: give it to loft_backward
 * or loft_grad. It has no second derivative. Each objective is called once. Fails with
 * LOFT_ERROR_SOLVER, unless `lenient`, and for a loss that depends on none of the weights. `report`
 * can be null. */
loft_tensor loft_implicit_loss(const loft_implicit *problem, loft_solver_report *report);

LOFT_END_API_

#endif
