/* Errors say where in the user's model they arose, and what to do. */
#include "support/expect.h"

static loft_tensor call_body(loft_call *call, void *user) {
    (void)user;
    return loft_call_child(call, "body", loft_call_input(call, 0));
}

static loft_module around(loft_module body) {
    loft_module module = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = call_body));
    loft_module_add_child(module, "body", body);
    return module;
}

static loft_module misfit(void) {
    return LOFT_SEQUENTIAL(loft_nn_linear(2, 3, NULL),
                           around(LOFT_SEQUENTIAL(loft_nn_relu(), loft_nn_linear(4, 1, NULL))));
}

static loft_tensor inputs(void) {
    return loft_full(LOFT_F32, LOFT_DIMS(1, 2), 1);
}

START_TEST(an_error_names_the_module) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_forward(misfit(), inputs()), SHAPE, "in \"1.body.1\": an input [1, 3]");
    loft_add(VECTOR(1, 2), VECTOR(1, 2, 3));
    ck_assert_ptr_null(strstr(pending_message(), "body"));
    loft_clear_error();
}
END_TEST

static loft_tensor call_another_model(loft_call *call, void *model) {
    return loft_forward(*(loft_module *)model, loft_call_input(call, 0));
}

START_TEST(a_model_within_a_forward_has_a_path_of_its_own) {
    LOFT_SCOPE(scope);
    loft_module other = misfit();
    loft_module caller = loft_module_new(
        LOFT_OPTIONS(loft_module_def, .forward = call_another_model, .user = &other));
    EXPECT_ERROR(loft_forward(around(caller), inputs()), SHAPE, "in \"body > 1.body.1\": ");
}
END_TEST

START_TEST(a_very_deep_path_leaves_room_for_the_cause) {
    LOFT_SCOPE(scope);
    loft_module model = misfit();
    for (int depth = 0; depth < 90; depth++)
        model = around(model);
    EXPECT_ERROR(loft_forward(model, inputs()), SHAPE,
                 "body.1.body.1\": an input [1, 3] does not fit");
}
END_TEST

static loft_tensor forgets_to_yield(void) {
    LOFT_SCOPE(local);
    return scalar(1);
}

START_TEST(a_stale_handle_suggests_yielding) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_neg(forgets_to_yield()), HANDLE, "loft_yield");
}
END_TEST

static loft_tensor same(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return in[0];
}

static void zero_over_zero(const loft_tensor *in, int count, loft_tensor out, loft_tensor grad,
                           const bool *wanted, loft_tensor *grads, void *user) {
    (void)count, (void)grad, (void)wanted, (void)user;
    grads[0] = loft_div(in[0], out);
}

START_TEST(the_nan_check_names_the_op_whose_derivative_made_it) {
    LOFT_SCOPE(scope);
    loft_set_switch(LOFT_SWITCH_CHECK_NAN, true);
    loft_tensor x = loft_parameter(scalar(0));
    EXPECT_ERROR(loft_backward(loft_square(loft_sqrt(x))), NONFINITE,
                 "in the derivative of loft_sqrt");
    loft_tensor slope = grad_of(loft_sqrt(x), x);
    EXPECT_ERROR(loft_backward(loft_relu(loft_neg(slope))), NONFINITE,
                 "in the derivative of loft_sqrt");
    static const loft_op own = {sizeof own, "my ratio", same, zero_over_zero};
    EXPECT_ERROR(loft_backward(loft_apply(&own, &x, 1, NULL)), NONFINITE,
                 "in the derivative of my ratio");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_error_names_the_module);
    tcase_add_test(tests, a_model_within_a_forward_has_a_path_of_its_own);
    tcase_add_test(tests, a_very_deep_path_leaves_room_for_the_cause);
    tcase_add_test(tests, a_stale_handle_suggests_yielding);
    tcase_add_test(tests, the_nan_check_names_the_op_whose_derivative_made_it);
}
