/* Runs each C block of docs/long-unrolls.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 2, "each block of the page needs a test");

typedef struct problem {
    loft_module model;
    loft_optim sgd;
    loft_tensor rates, decay, x, y, x_val, y_val;
} problem;

static problem make_problem(void) {
    return (problem){seeded(loft_nn_linear(3, 2, NULL), 1),
                     loft_sgd(LOFT_NO_PARAMS, 0.5),
                     loft_parameter(loft_full(LOFT_F64, LOFT_DIMS(1000), 0.01)),
                     loft_parameter(scalar(0.2)),
                     randn(1, LOFT_DIMS(4, 3)),
                     LABELS(0, 1, 1, 0),
                     randn(2, LOFT_DIMS(2, 3)),
                     LABELS(1, 0)};
}

#include "long_unrolls_1.inc"

START_TEST(an_unroll_under_a_budget) {
    LOFT_SCOPE(scope);
    problem stored = make_problem(), budgeted = make_problem();
    store_gradients(&stored, 0);
    store_gradients(&budgeted, 44);
    EXPECT_CLOSE(loft_stored_grad(budgeted.rates), loft_stored_grad(stored.rates), 1e-12);
}
END_TEST

#include "long_unrolls_2.inc"

/* At a minimum, it is the gradient through the steps. */
START_TEST(an_implicit_gradient) {
    LOFT_SCOPE(scope);
    problem p = make_problem();
    LOFT_INNER(inner, p.model, p.sgd);
    for (int i = 0; i < 150; i++)
        loft_inner_step(inner, training_loss(loft_inner_params(inner), &p));
    ck_assert_double_lt(store_gradient_of_decay(&p, loft_inner_params(inner)), 1e-12);
    EXPECT_CLOSE(loft_stored_grad(p.decay),
                 loft_grad(validation_loss(loft_inner_params(inner), &p), p.decay), 1e-10);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_unroll_under_a_budget);
    tcase_add_test(tests, an_implicit_gradient);
}
