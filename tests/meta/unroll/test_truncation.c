/* What truncation lets go of, and what it keeps. */
#include "meta/cases.h"

static const struct {
    const char *name;
    int64_t states;
} budgets[] = {{"no budget", 0}, {"2 states", 2}};

static loft_tensor step_at_a_rate_from_the_loss(loft_inner inner, int64_t index, void *gain) {
    (void)index;
    loft_inner_step(inner, miss(fast(inner), 1));
    loft_tensor rate = loft_mul(*(loft_tensor *)gain, loft_sigmoid(miss(fast(inner), 1)));
    loft_inner_set_tensor(inner, NULL, "lr", rate);
    return LOFT_NONE;
}

ROW_TEST(a_rate_from_the_weights_is_cut, budgets) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    for (int window = 0; window < 20; window++) {
        loft_inner_unroll(
            inner, LOFT_OPTIONS(loft_unroll, step_at_a_rate_from_the_loss, &b.lr, 3, row->states));
        loft_inner_truncate(inner);
        ck_assert_int_eq(loft_graph_nodes(), 1);
    }
}
END_TEST

static loft_tensor step_at_a_rate_given_once(loft_inner inner, int64_t index, void *lr) {
    if (index == 0)
        loft_inner_set_tensor(inner, NULL, "lr", loft_mul_scalar(*(loft_tensor *)lr, 2));
    loft_inner_step(inner, miss(fast(inner), 1));
    return LOFT_NONE;
}

/* At the rate 2 lr = 0.2, 1 - w is 0.6^3 after three steps. The next adds 2 (2 lr) (1 - w). */
ROW_TEST(a_rate_from_a_parameter_goes_on_learning, budgets) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    loft_inner_unroll(inner,
                      LOFT_OPTIONS(loft_unroll, step_at_a_rate_given_once, &b.lr, 3, row->states));
    loft_inner_truncate(inner);
    ck_assert_int_eq(loft_graph_nodes(), 2);
    take_steps(inner, 1);
    EXPECT_VALUES(loft_grad(fast(inner), b.lr), 1e-12, 4 * 0.216);
}
END_TEST

/* Each window's node holds the next older one through its object. */
START_TEST(a_long_chain_of_unrolls_is_freed_without_recursion) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    for (int window = 0; window < 30000; window++)
        loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, step_at_a_rate_given_once, &b.lr, 2, 1));
    EXPECT_VALUES(fast(inner), 1e-12, 1);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_rate_from_the_weights_is_cut);
    ADD_ROWS(tests, a_rate_from_a_parameter_goes_on_learning);
    tcase_add_test(tests, a_long_chain_of_unrolls_is_freed_without_recursion);
}
