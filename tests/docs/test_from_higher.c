/* Runs each C block of docs/from-higher.md on y = w x from w = 0, with x = 1, a support target of 1
 * and a query target of 2. The answers are those of tests/meta/test_scenarios.c. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 5, "each block of the page needs a test");

static loft_module model;
static loft_optim opt, meta_opt;
static loft_tensor w, xs, ys, xq, yq;
static int steps;

static void set_up(int inner_steps) {
    model = seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    w = loft_params_at(loft_module_params(model), 0);
    loft_assign(w, COLUMN(0));
    opt = loft_sgd(loft_module_params(model), 0.1);
    meta_opt = loft_sgd(loft_module_params(model), 1);
    xs = xq = ys = COLUMN(1);
    yq = COLUMN(2);
    steps = inner_steps;
}

START_TEST(the_inner_loop) {
    LOFT_SCOPE(scope);
    set_up(2);
#include "from_higher_1.inc"
    EXPECT_VALUES(w, 1e-12, 2.0992);
}
END_TEST

START_TEST(a_learned_rate) {
    LOFT_SCOPE(scope);
    set_up(1);
#include "from_higher_2.inc"
    EXPECT_VALUES(lr_grad, 1e-12, -7.2);
}
END_TEST

START_TEST(past_weights_and_given_ones) {
    LOFT_SCOPE(scope);
    set_up(2);
#include "from_higher_3.inc"
    EXPECT_VALUES(loft_params_at(start_grads, 0), 1e-12, -2.0992);
    EXPECT_VALUES(after_one, 1e-12, 0.2);
}
END_TEST

#include "from_higher_4.inc"

START_TEST(a_rule_of_ones_own) {
    LOFT_SCOPE(scope);
    set_up(2);
    opt = make_halving(model);
#include "from_higher_1.inc" /* NOLINT(readability-duplicate-include) */
    EXPECT_VALUES(w, 1e-12, 2.4768);
}
END_TEST

#include "from_higher_5.inc"

START_TEST(tasks_on_threads) {
    LOFT_SCOPE(scope);
    set_up(1);
    loft_tensor ones = loft_full(LOFT_F64, LOFT_DIMS(2, 1, 1), 1);
    meta_step((loft_tensor[]){ones, loft_unsqueeze(COLUMN(1, -1), 2), ones,
                              loft_unsqueeze(COLUMN(2, 0), 2)});
    EXPECT_VALUES(w, 1e-12, 1.6);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_inner_loop);
    tcase_add_test(tests, a_learned_rate);
    tcase_add_test(tests, past_weights_and_given_ones);
    tcase_add_test(tests, a_rule_of_ones_own);
    tcase_add_test(tests, tasks_on_threads);
}
