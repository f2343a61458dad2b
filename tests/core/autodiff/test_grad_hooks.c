/* How long gradient hooks live. */
#include "support/expect.h"

static loft_tensor negate(loft_tensor grad, void *user) {
    (void)user;
    return loft_neg(grad);
}

static void count_release(void *count) {
    *(int *)count += 1;
}

static void hook_in_a_scope(loft_tensor x) {
    LOFT_SCOPE(local);
    loft_on_grad(x, negate, NULL);
}

START_TEST(a_hook_that_ends_before_it_has_run_fails_later_passes) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(1)), y = loft_exp(w);
    hook_in_a_scope(y);
    EXPECT_ERROR(loft_grad(y, w), SCOPE, "a gradient hook on the result of loft_exp ended");
    EXPECT_ERROR(loft_backward(loft_neg(y)), SCOPE, "loft_attach_grad_hook");
    ck_assert(!loft_stored_grad(w).id);
    EXPECT_VALUES(loft_grad(loft_square(w), w), 0, 2);
}
END_TEST

START_TEST(a_parameter_reports_a_lost_hook_once) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(1));
    loft_tensor v = loft_parameter(scalar(2));
    hook_in_a_scope(w);
    hook_in_a_scope(v);
    EXPECT_ERROR(loft_backward(loft_mul(v, w)), SCOPE, "a gradient hook on a parameter ended");
    EXPECT_VALUES(loft_grad(loft_mul(v, w), w), 0, 2);
}
END_TEST

START_TEST(a_hook_that_has_run_or_was_released_ends_quietly) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(1)), y = loft_square(w);
    {
        LOFT_SCOPE(local);
        loft_on_grad(y, negate, NULL);
        EXPECT_VALUES(loft_grad(y, w), 0, -2);
        loft_release(loft_on_grad(y, negate, NULL));
    }
    EXPECT_VALUES(loft_grad(y, w), 0, 2);
}
END_TEST

static loft_tensor reversed(loft_tensor x, int *releases) {
    LOFT_SCOPE(local);
    loft_tensor y = loft_watch(x);
    loft_attach_grad_hook(y, negate, releases, count_release);
    return loft_yield(y);
}

START_TEST(an_attached_hook_lives_as_long_as_its_graph) {
    LOFT_SCOPE(scope);
    int releases = 0;
    loft_tensor w = loft_parameter(scalar(3)), y = reversed(w, &releases), loss = loft_square(y);
    loft_release(y);
    EXPECT_VALUES(loft_grad(loss, w), 0, -6);
    EXPECT_VALUES(loft_grad(loss, w), 0, -6);
    ck_assert_int_eq(releases, 0);
    loft_release(loss);
    ck_assert_int_eq(releases, 1);
}
END_TEST

START_TEST(a_hook_that_cannot_be_attached_is_released) {
    LOFT_SCOPE(scope);
    int releases = 0;
    EXPECT_ERROR(loft_attach_grad_hook(scalar(1), negate, &releases, count_release), GRADIENT,
                 "in no graph");
    EXPECT_ERROR(loft_attach_grad_hook(loft_watch(scalar(1)), NULL, &releases, count_release),
                 ARGUMENT, "is null");
    ck_assert_int_eq(releases, 2);
}
END_TEST

static loft_tensor reverse_input(loft_call *call, void *releases) {
    return reversed(loft_call_input(call, 0), releases);
}

START_TEST(a_forward_can_attach_a_hook) {
    int releases = 0;
    {
        LOFT_SCOPE(scope);
        loft_module layer = loft_module_new(
            LOFT_OPTIONS(loft_module_def, .forward = reverse_input, .user = &releases));
        loft_tensor w = loft_parameter(scalar(3));
        EXPECT_VALUES(loft_grad(loft_square(loft_forward(layer, w)), w), 0, -6);
    }
    ck_assert_int_eq(releases, 1);
}
END_TEST

static loft_tensor climb(loft_inner inner, int64_t index, void *releases) {
    (void)index;
    loft_inner_step(inner,
                    loft_square(reversed(loft_params_at(loft_inner_params(inner), 0), releases)));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    int64_t states;
} budgets[] = {{"no budget", 0}, {"2 states", 2}};

/* A step is w + 0.2 y, and the hook turns the slope through y around: 1 - 0.2. */
ROW_TEST(a_step_can_attach_a_hook, budgets) {
    LOFT_SCOPE(scope);
    static int releases;
    loft_tensor w = loft_parameter(scalar(1));
    LOFT_INNER(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, climb, &releases, 4, row->states));
    loft_tensor last = loft_params_at(loft_inner_params(inner), 0);
    EXPECT_VALUES(last, 1e-12, pow(1.2, 4));
    EXPECT_VALUES(loft_grad(last, w), 1e-12, pow(0.8, 4));
}
END_TEST

static loft_tensor count_and_scale(loft_tensor grad, void *counter) {
    loft_tensor count = *(loft_tensor *)counter;
    loft_assign(count, loft_add_scalar(count, 1));
    return loft_mul(grad, count);
}

static loft_tensor hook_the_loss(loft_inner inner, int64_t index, void *counter) {
    (void)index;
    loft_tensor loss = loft_watch(loft_params_at(loft_inner_params(inner), 0));
    loft_attach_grad_hook(loss, count_and_scale, counter, NULL);
    loft_inner_replace(inner, loft_inner_params(inner));
    return loss;
}

/* Five losses are w itself, and their gradients are scaled by 1 to 5. */
ROW_TEST(the_hooks_of_steps_change_the_present, budgets) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(1)), count = loft_parameter(scalar(0));
    LOFT_INNER(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_tensor sum =
        loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, hook_the_loss, &count, 5, row->states));
    EXPECT_VALUES(loft_grad(sum, w), 0, 15);
    EXPECT_VALUES(count, 0, 5);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, the_hooks_of_steps_change_the_present);
    tcase_add_test(tests, a_hook_that_ends_before_it_has_run_fails_later_passes);
    tcase_add_test(tests, a_parameter_reports_a_lost_hook_once);
    tcase_add_test(tests, a_hook_that_has_run_or_was_released_ends_quietly);
    tcase_add_test(tests, an_attached_hook_lives_as_long_as_its_graph);
    tcase_add_test(tests, a_hook_that_cannot_be_attached_is_released);
    tcase_add_test(tests, a_forward_can_attach_a_hook);
    ADD_ROWS(tests, a_step_can_attach_a_hook);
}
