/* A small second-order meta-step, on the default device, with every task in one set of lanes. */
#ifndef TESTS_CUDA_META_STEP_H
#define TESTS_CUDA_META_STEP_H

#include "cuda/sim/counts.h"
#include "support/expect.h"

typedef struct learner {
    loft_module model;
    loft_optim sgd, adam;
} learner;

/* Opens "cuda" and makes it the default. */
loft_device use_gpu(void);
sim_counts counts_now(void);

learner make_learner(void);

/* x [tasks,3,1,6,6] and y [tasks,3]. */
loft_params draw_tasks(int64_t tasks, uint64_t seed);

/* Stores the gradient and returns it. `data` has x and y. */
loft_params meta_gradient(loft_params data, void *of_learner);

#endif
