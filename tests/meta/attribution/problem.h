/* A small regression to attribute, in float64. Each example has two losses, which serve as tokens.
 */
#ifndef TESTS_ATTRIBUTION_PROBLEM_H
#define TESTS_ATTRIBUTION_PROBLEM_H

#include "support/expect.h"

enum {
    EXAMPLES = 23,
    QUERIES = 3
};

typedef struct problem {
    loft_module model;
    loft_optim optim;
    loft_tensor x, y, query_x, query_y;
    double lr;
    bool is_noisy; /* its inputs are, by a default key */
} problem;

static inline problem make_problem(const char *rule, double lr) {
    loft_module model = seeded(LOFT_SEQUENTIAL(loft_nn_linear(4, 6, NULL), loft_nn_gelu(),
                                               loft_nn_dropout(0.2), loft_nn_linear(6, 2, NULL)),
                               1);
    loft_optim optim = loft_optim_new(rule, loft_module_params(model), lr);
    loft_optim_set(optim, NULL, strcmp(rule, "sgd") ? "eps_root" : "momentum",
                   strcmp(rule, "sgd") ? 1e-6 : 0.9);
    return (problem){model,
                     optim,
                     randn(2, LOFT_DIMS(EXAMPLES, 4)),
                     randn(3, LOFT_DIMS(EXAMPLES, 2)),
                     randn(4, LOFT_DIMS(QUERIES, 4)),
                     randn(5, LOFT_DIMS(QUERIES, 2)),
                     lr};
}

static inline loft_tensor squared_errors(loft_inner inner, loft_tensor x, loft_tensor y) {
    return loft_square(loft_sub(loft_inner_forward(inner, x), y));
}

static inline loft_tensor training_losses(loft_inner inner, int64_t step, loft_tensor rows,
                                          void *user) {
    const problem *p = user;
    loft_inner_set(inner, NULL, "lr", p->lr / (1 + 0.1 * (double)step));
    loft_tensor x = loft_index_select(p->x, 0, rows);
    if (p->is_noisy) /* a layer draws its weights by a default key */
        x = loft_add(x, loft_cast(loft_params_at(loft_module_params(loft_nn_linear(4, 1, NULL)), 0),
                                  LOFT_F64));
    return squared_errors(inner, x, loft_index_select(p->y, 0, rows));
}

static inline loft_tensor query_loss(loft_inner inner, int64_t index, void *user) {
    const problem *p = user;
    return loft_mean(squared_errors(inner, loft_slice(p->query_x, 0, index, index + 1, 1),
                                    loft_select(p->query_y, 0, index)));
}

static inline loft_attribution run_of(problem *p) {
    return (loft_attribution){sizeof(loft_attribution),
                              p->model,
                              .optim = p->optim,
                              .losses = training_losses,
                              .measure = query_loss,
                              .user = p,
                              .examples = EXAMPLES,
                              .measurements = QUERIES,
                              .steps = 12,
                              .batch = 7};
}

#endif
