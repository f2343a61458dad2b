/* Runs the C block of docs/attribution.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 1, "each block of the page needs a test");

typedef struct problem {
    loft_module model;
    loft_optim sgd;
    loft_tensor x, y, x_test, y_test;
} problem;

#include "attribution_1.inc"

/* The tests are the first two examples, so each of those has helped its own. */
START_TEST(examples_are_scored_and_checked) {
    LOFT_SCOPE(scope);
    problem p = {seeded(loft_nn_linear(5, 3, NULL), 1), loft_sgd(LOFT_NO_PARAMS, 0.05),
                 randn(1, LOFT_DIMS(30, 5)), loft_argmax(randn(2, LOFT_DIMS(30, 3)), 1)};
    p.x_test = loft_slice(p.x, 0, 0, 2, 1);
    p.y_test = loft_slice(p.y, 0, 0, 2, 1);
    double lds;
    loft_tensor scores = score_examples(&p, &lds);
    EXPECT_VALUES(loft_sign(loft_gather(scores, 1, loft_unsqueeze(LABELS(0, 1), 1))), 0, -1, -1);
    ck_assert_double_gt(lds, 0.98);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, examples_are_scored_and_checked);
}
