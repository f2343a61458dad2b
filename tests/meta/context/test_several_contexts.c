/* Contexts that share a loss, and copies of one context's model. */
#include "meta/cases.h"

static const struct {
    const char *name;
    loft_inner_mode first, second;
} modes[] = {{"second order", LOFT_SECOND_ORDER, LOFT_SECOND_ORDER},
             {"first order", LOFT_FIRST_ORDER, LOFT_FIRST_ORDER},
             {"adapt only", LOFT_ADAPT_ONLY, LOFT_ADAPT_ONLY},
             {"first and second order", LOFT_FIRST_ORDER, LOFT_SECOND_ORDER},
             {"second and first order", LOFT_SECOND_ORDER, LOFT_FIRST_ORDER}};

static loft_params only(double w) {
    return table_of_one("w", loft_parameter(scalar(w)));
}

/* The loss is (a b - 1)^2. */
ROW_TEST(two_contexts_step_on_one_loss, modes) {
    LOFT_SCOPE(scope);
    double a = 0.25, b = 1;
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    loft_params start_a = only(a), start_b = only(b);
    LOFT_INNER_WITH(first, start_a, sgd, .mode = row->first);
    LOFT_INNER_WITH(second, start_b, sgd, .mode = row->second);
    for (int round = 0; round < 4; round++) {
        loft_tensor loss = miss(loft_mul(fast(first), fast(second)), 1);
        loft_inner_step(round % 2 ? second : first, loss);
        loft_inner_step(round % 2 ? first : second, loss);
        double slope = 2 * (a * b - 1), next_a = a - 0.1 * slope * b;
        b -= 0.1 * slope * a;
        a = next_a;
        EXPECT_VALUES(fast(first), 1e-12, a);
        EXPECT_VALUES(fast(second), 1e-12, b);
    }
}
END_TEST

START_TEST(a_loss_of_one_context_alone_is_still_consumed) {
    LOFT_SCOPE(scope);
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    LOFT_INNER_WITH(outer, only(0), sgd, .mode = LOFT_FIRST_ORDER);
    LOFT_INNER_WITH(inner, outer, sgd, .mode = LOFT_FIRST_ORDER);
    loft_tensor w = fast(inner), loss = miss(w, 1);
    loft_inner_step(inner, loss);
    EXPECT_ERROR(loft_grad(loss, w), CONSUMED, "freed");
}
END_TEST

/* a1 = a - 0.2 (a b - 1) b = 0.4 depends on b, with the slope -0.2 (2 a b - 1) = 0.1. */
START_TEST(stepping_in_turn_differentiates_through_the_other_step) {
    LOFT_SCOPE(scope);
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    LOFT_INNER(first, only(0.25), sgd);
    LOFT_INNER(second, only(1), sgd);
    loft_inner_step(first, miss(loft_mul(fast(first), fast(second)), 1));
    loft_tensor b = fast(second);
    EXPECT_VALUES(loft_grad(miss(loft_mul(fast(first), b), 1), b), 1e-12, -1.2 * (0.4 + 0.1));
    loft_inner_replace(second, loft_inner_params(second));
    loft_inner_step(second, miss(loft_mul(fast(first), fast(second)), 1));
    EXPECT_VALUES(fast(second), 1e-12, 1 + 0.1 * 1.2 * 0.4);
}
END_TEST

static loft_tensor mask_of_a_snapshot(loft_inner inner) {
    return loft_forward(loft_inner_snapshot(inner), loft_full(LOFT_F64, LOFT_DIMS(1, 1), 1));
}

static loft_tensor mask_in_a_task(loft_task *task, void *inner) {
    (void)task;
    return loft_add(mask_of_a_snapshot(*(loft_inner *)inner),
                    loft_neg(mask_of_a_snapshot(*(loft_inner *)inner)));
}

START_TEST(each_snapshot_has_masks_of_its_own) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(LOFT_SEQUENTIAL(loft_nn_linear(1, 64, NULL), loft_nn_dropout(0.5)), 1);
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_tensor first = mask_of_a_snapshot(inner);
    EXPECT_APART(first, mask_of_a_snapshot(inner), 0.1);
    loft_tensor gaps = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = mask_in_a_task,
                                                   .user = &(loft_inner){inner.id}, .count = 2));
    EXPECT_APART(loft_select(gaps, 0, 0), loft_full_like(first, 0), 0.1);
    EXPECT_APART(loft_select(gaps, 0, 0), loft_select(gaps, 0, 1), 0.1);
}
END_TEST

/* a1 = a - 0.2 (a b - 1) b has the slope 1 - 0.2 b^2 in a. */
START_TEST(a_first_order_step_leaves_the_graph_of_a_second_order_one) {
    LOFT_SCOPE(scope);
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    loft_params a = only(0.25), b = only(1);
    LOFT_INNER(first, a, sgd);
    LOFT_INNER_WITH(second, b, sgd, .mode = LOFT_FIRST_ORDER);
    loft_tensor loss = miss(loft_mul(fast(first), fast(second)), 1);
    loft_inner_step(first, loss);
    loft_inner_step(second, loss);
    EXPECT_VALUES(loft_grad(fast(first), loft_params_at(a, 0)), 1e-12, 0.8);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_first_order_step_leaves_the_graph_of_a_second_order_one);
    ADD_ROWS(tests, two_contexts_step_on_one_loss);
    tcase_add_test(tests, a_loss_of_one_context_alone_is_still_consumed);
    tcase_add_test(tests, stepping_in_turn_differentiates_through_the_other_step);
    tcase_add_test(tests, each_snapshot_has_masks_of_its_own);
}
