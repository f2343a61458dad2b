/* The base case of the scenarios: one weight w, the inner loss (w - 1)^2, the outer loss (w - 2)^2,
 * and SGD at a rate of 0.1 that is itself a parameter. */
#ifndef TESTS_META_CASES_H
#define TESTS_META_CASES_H

#include "support/expect.h"

typedef struct base {
    loft_tensor w, lr;
    loft_params params;
    loft_optim optim;
} base;

static inline base make_base(const char *rule, double w0) {
    base b = {loft_parameter(scalar(w0)), loft_parameter(scalar(0.1))};
    b.params = table_of_one("w", b.w);
    b.optim = loft_optim_new(rule, b.params, 0.1);
    loft_optim_set_tensor(b.optim, NULL, "lr", b.lr);
    return b;
}

static inline loft_tensor miss(loft_tensor y, double target) {
    return loft_sum(loft_square(loft_add_scalar(y, -target)));
}

static inline loft_tensor fast(loft_inner inner) {
    return loft_params_at(loft_inner_params(inner), 0);
}

/* Returns the outer loss. */
static inline loft_tensor take_steps(loft_inner inner, int steps) {
    for (int step = 0; step < steps; step++)
        loft_inner_step(inner, miss(fast(inner), 1));
    return miss(fast(inner), 2);
}

static inline loft_module small_convnet(void) {
    return seeded(LOFT_SEQUENTIAL(loft_nn_conv2d(1, 2, 3, NULL), loft_nn_batch_norm(2, NULL),
                                  loft_nn_relu(), loft_nn_max_pool2d(2, NULL), loft_nn_flatten(),
                                  loft_nn_dropout(0.2), loft_nn_linear(8, 3, NULL)),
                  1);
}

#define SMALL_IMAGES(seed) randn(seed, LOFT_DIMS(3, 1, 6, 6))

#endif
