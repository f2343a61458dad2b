/* Costs grow no faster than the job. These tests count bytes and comparisons, never time. */

#include "meta/cases.h"
#include "support/comparisons.h"

static int64_t bytes_of(loft_tensor x) {
    return loft_numel(x) * (int64_t)sizeof(double);
}

static const struct {
    const char *name;
    loft_dims x, y;
} products[] = {{"a matrix on the right", {3, {64, 1, 32}}, {2, {32, 32}}},
                {"a batch of one on the right", {3, {64, 1, 32}}, {3, {1, 32, 32}}},
                {"a matrix on the left", {2, {32, 32}}, {3, {64, 32, 1}}},
                {"one for each head", {4, {64, 2, 1, 32}}, {3, {2, 32, 32}}},
                {"one for each group", {4, {2, 64, 1, 32}}, {4, {2, 1, 32, 32}}},
                {"each shared by the other", {4, {8, 1, 2, 256}}, {4, {1, 8, 256, 2}}}};

static loft_tensor gradient_penalty(loft_tensor z, loft_tensor x, loft_tensor y) {
    loft_tensor loss = miss(loft_mul_scalar(z, 0.1), 1);
    return loft_add(miss(grad_of(loss, x), 0), miss(grad_of(loss, y), 0));
}

ROW_TEST(a_shared_factor_gets_one_gradient, products) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_parameter(randn(1, row->x)), y = loft_parameter(randn(2, row->y));
    loft_memory_reset_peak();
    loft_backward(miss(loft_matmul(x, y), 1));
    ck_assert_int_le(loft_memory_snapshot().live.peak_bytes, 8 * (bytes_of(x) + bytes_of(y)));

    loft_tensor terms = loft_mul(loft_unsqueeze(x, -1), loft_unsqueeze(y, -3));
    loft_tensor by_hand = loft_sum_over(terms, LOFT_DIMS(-2), false);
    EXPECT_CLOSE(loft_stored_grad(x), loft_grad(miss(by_hand, 1), x), 1e-10);
    EXPECT_CLOSE(loft_stored_grad(y), loft_grad(miss(by_hand, 1), y), 1e-10);
    loft_tensor got = gradient_penalty(loft_matmul(x, y), x, y);
    loft_tensor want = gradient_penalty(by_hand, x, y);
    EXPECT_CLOSE(loft_grad(got, x), loft_grad(want, x), 1e-10);
    EXPECT_CLOSE(loft_grad(got, y), loft_grad(want, y), 1e-10);
}
END_TEST

START_TEST(lookups_add_into_one_gradient_of_the_table) {
    LOFT_SCOPE(scope);
    loft_tensor table = loft_parameter(loft_full(LOFT_F64, LOFT_DIMS(5000, 8), 1));
    loft_tensor loss = scalar(0);
    for (int i = 0; i < 32; i++)
        loss = loft_add(loss, loft_sum(loft_index_select(table, 0, LABELS(i, 0))));
    loft_memory_reset_peak();
    loft_tensor grad = loft_grad(loss, table);
    ck_assert_int_le(loft_memory_snapshot().live.peak_bytes, 5 * bytes_of(table) / 2);
    EXPECT_VALUES(loft_slice(loft_select(grad, 1, 3), 0, 0, 33, 16), 0, 33, 1, 0);
}
END_TEST

static loft_tensor sum_all(loft_call *call, void *user) {
    (void)user;
    loft_tensor sum = loft_call_input(call, 0);
    for (int i = 0; i < MANY; i++)
        sum = loft_add(sum, loft_call_get(call, numbered(i).text));
    return sum;
}

static loft_module many_zeros(void) {
    loft_module module = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = sum_all));
    loft_tensor zero = scalar(0);
    for (int i = 0; i < MANY; i++)
        loft_module_add_param(module, numbered(i).text, zero);
    return module;
}

/* Each gradient is 1, so a step at the rate i takes weight i to -i. */
static const double sum_after_a_step = -(double)MANY * (MANY - 1) / 2;

START_TEST(a_model_of_very_many_tensors_trains_and_resumes) {

    LOFT_SCOPE(scope);
    loft_module model = many_zeros(), copy = loft_module_clone(model);
    loft_optim sgd = loft_sgd(loft_module_params(model), 0);
    loft_optim_set(sgd, NULL, "momentum", 0.5);
    for (int i = 0; i < MANY; i++)
        loft_optim_set(sgd, numbered(i).text, "lr", i);
    loft_backward(loft_forward(model, scalar(0)));
    loft_optim_step(sgd);
    loft_optim resumed = loft_sgd(loft_module_params(copy), 0);
    loft_optim_load(resumed, loft_optim_state(sgd), 1);
    loft_module_load(copy, loft_module_state(model), NULL, NULL);
    EXPECT_VALUES(loft_forward(copy, scalar(0)), 0, sum_after_a_step);
    ck_assert_int_eq(loft_params_count(loft_optim_state(resumed)), (int64_t)2 * MANY);
    expect_linear_work();
}
END_TEST

START_TEST(a_context_of_very_many_tensors_has_a_rate_for_each) {
    LOFT_SCOPE(scope);
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0);
    for (int i = 0; i < MANY; i += 2)
        loft_optim_set(sgd, numbered(i).text, "lr", i);
    LOFT_INNER(inner, many_zeros(), sgd);
    for (int i = 1; i < MANY; i += 2)
        loft_inner_set(inner, numbered(i).text, "lr", i);
    loft_inner_step(inner, loft_inner_forward(inner, scalar(0)));
    EXPECT_VALUES(loft_inner_forward(inner, scalar(0)), 0, sum_after_a_step);
    expect_linear_work();
}
END_TEST

START_TEST(the_latest_setting_holds_whether_by_name_or_by_pattern) {
    LOFT_SCOPE(scope);
    loft_tensor w[] = {loft_parameter(scalar(0)), loft_parameter(scalar(0)),
                       loft_parameter(scalar(0))};
    loft_optim sgd = loft_sgd(loft_params_from((const char *[]){"a", "ab", "b"}, w, 3), 1);
    loft_optim_set(sgd, "a", "lr", 2);
    loft_optim_set(sgd, "b", "lr", 3);
    loft_optim_set(sgd, "a*", "lr", 4);
    loft_optim_set(sgd, "ab", "lr", 5);
    loft_backward(loft_sum(loft_stack(w, 3, 0)));
    loft_optim_step(sgd);
    EXPECT_VALUES(loft_stack(w, 3, 0), 0, -4, -5, -3);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_shared_factor_gets_one_gradient);
    tcase_add_test(tests, lookups_add_into_one_gradient_of_the_table);
    tcase_add_test(tests, a_model_of_very_many_tensors_trains_and_resumes);
    tcase_add_test(tests, a_context_of_very_many_tensors_has_a_rate_for_each);
    tcase_add_test(tests, the_latest_setting_holds_whether_by_name_or_by_pattern);
}
