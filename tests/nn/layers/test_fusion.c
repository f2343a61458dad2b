/* Fused batch norm against the ops that it is made of, and the number of passes. */
#include "support/expect.h"

typedef struct block {
    bool add, pool_first, pool, relu, reuse;
} block;

/* The inputs are an image, a filter, and batch norm's weight and bias. */
static loft_tensor run_block(loft_call *call, void *user) {
    const block *b = user;
    loft_tensor conv =
        loft_conv2d(loft_call_input(call, 0), loft_call_input(call, 1), LOFT_NONE, NULL);
    loft_tensor norm =
        loft_batch_norm(conv, loft_call_input(call, 2), loft_call_input(call, 3), 1e-2);
    loft_tensor y = b->add ? loft_add(loft_sin(conv), norm) : norm;
    y = b->pool && b->pool_first ? loft_max_pool2d(y, 2, NULL) : y;
    y = b->relu ? loft_relu(y) : y;
    y = b->pool && !b->pool_first ? loft_max_pool2d(y, 2, NULL) : y;
    return loft_sin(b->reuse ? loft_mul(y, loft_mean(loft_square(norm))) : y);
}

static loft_tensor forward_block(const loft_tensor *inputs, int count, void *b) {
    loft_module module =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = run_block, .user = b));
    return loft_forward_with(module, inputs, count, NULL);
}

static loft_params block_inputs(loft_tensor *in) {
    const loft_dims shapes[] = {{4, {2, 2, 4, 6}}, {4, {3, 2, 2, 2}}, {1, {3}}, {1, {3}}};
    for (int i = 0; i < 4; i++)
        in[i] = loft_watch(randn((uint64_t)i, shapes[i]));
    return loft_params_from((const char *[]){"x", "w", "gamma", "beta"}, in, 4);
}

START_TEST(fusion_changes_no_value_or_derivative) {
    LOFT_SCOPE(scope);
    block b = {_i & 1, _i & 2, _i & 4, _i & 8, _i & 16};
    loft_tensor in[4], outputs[2];
    loft_params inputs = block_inputs(in), products[2];
    for (int unfused = 0; unfused < 2; unfused++) {
        loft_set_switch(LOFT_SWITCH_NO_FUSION, unfused);
        outputs[unfused] = forward_block(in, 4, &b);
        products[unfused] = loft_params_hvp(loft_sum(outputs[unfused]), inputs, inputs, false);
    }
    EXPECT_CLOSE(outputs[0], outputs[1], 1e-12);
    EXPECT_TABLES(products[0], products[1], 1e-10);
}
END_TEST

START_TEST(a_third_derivative_passes_through_convolution_norm_and_pool) {
    LOFT_SCOPE(scope);
    loft_tensor in[4];
    block_inputs(in);
    loft_check_grad(forward_block, in, 4, &(block){.add = _i, .pool = true, .relu = true},
                    LOFT_OPTIONS(loft_check_options, .order = 3));
    EXPECT_OK();
}
END_TEST

static loft_tensor ask_about_fused(loft_call *call, void *watch) {
    loft_tensor norm = loft_batch_norm(loft_call_input(call, 0), LOFT_NONE, LOFT_NONE, 0);
    norm = *(bool *)watch ? loft_watch(norm) : norm;
    return loft_grad(loft_sum(loft_add(loft_relu(norm), norm)), norm);
}

START_TEST(a_tensor_that_was_fused_away_has_no_silent_gradient) {
    LOFT_SCOPE(scope);
    bool watch = true;
    loft_module module =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = ask_about_fused, .user = &watch));
    loft_tensor x = loft_watch(loft_reshape(VECTOR(1, 3), LOFT_DIMS(2, 1, 1, 1)));
    EXPECT_VALUES(loft_forward(module, x), 0, 1, 2);
    watch = false;
    EXPECT_ERROR(loft_forward(module, x), GRADIENT, "fused");
}
END_TEST

static long calls_of(const char *profile, const char *op) {
    char start[32];
    snprintf(start, sizeof start, "\n%s ", op);
    const char *row = strstr(profile, start);
    return row ? strtol(row + strlen(start), NULL, 10) : 0;
}

/* An inner step costs 4 passes for the first layer and 9 for each other, and the query 2 and 3. */
START_TEST(maml_takes_the_fewest_passes) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(
        loft_model_conv4(LOFT_DIMS(1, 16, 16), 3, LOFT_OPTIONS(loft_model_options, .width = 4)), 1);
    loft_tensor x = randn(1, LOFT_DIMS(3, 1, 16, 16)), y = loft_arange(3);
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    for (int step = 0; step < _i; step++)
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), y));
    loft_backward(loft_cross_entropy(loft_inner_forward(inner, x), y));
    loft_set_switch(LOFT_SWITCH_PROFILE, false);
    FILE *stream = tmpfile();
    loft_profile_print(stream);
    const char *profile = text_of(stream);
    ck_assert_int_eq(calls_of(profile, "conv") + calls_of(profile, "conv_input") +
                         calls_of(profile, "conv_weight"),
                     _i * (4 + 3 * 9) + 2 + 3 * 3);
    ck_assert_int_eq(calls_of(profile, "matmul"), _i * 9 + 3);
    ck_assert_int_eq(calls_of(profile, "norm") + calls_of(profile, "norm_grad") +
                         calls_of(profile, "norm_grad2"),
                     _i * 16 + 8);
    ck_assert_int_eq(calls_of(profile, "relu") + calls_of(profile, "max_pool"), 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, fusion_changes_no_value_or_derivative, 0, 32);
    tcase_add_loop_test(tests, a_third_derivative_passes_through_convolution_norm_and_pool, 0, 2);
    tcase_add_test(tests, a_tensor_that_was_fused_away_has_no_silent_gradient);
    tcase_add_loop_test(tests, maml_takes_the_fewest_passes, 0, 4);
}
