/* Fused batch norm against the ops that it is made of, and the number of passes. */
#include "support/profile.h"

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

static const struct {
    const char *name;
    block block;
} blocks[] = {
    {"norm", {0}},
    {"norm, relu", {.relu = true}},
    {"norm, pool", {.pool = true}},
    {"norm, relu, pool", {.relu = true, .pool = true}},
    {"norm, pool, relu", {.relu = true, .pool = true, .pool_first = true}},
    {"norm, add", {.add = true}},
    {"norm, add, relu", {.add = true, .relu = true}},
    {"norm, add, pool", {.add = true, .pool = true}},
    {"norm, add, relu, pool", {.add = true, .relu = true, .pool = true}},
    {"norm, add, pool, relu", {.add = true, .relu = true, .pool = true, .pool_first = true}},
    {"norm, norm reused", {.reuse = true}},
    {"norm, relu, norm reused", {.relu = true, .reuse = true}},
    {"norm, pool, norm reused", {.pool = true, .reuse = true}},
    {"norm, relu, pool, norm reused", {.relu = true, .pool = true, .reuse = true}},
    {"norm, pool, relu, norm reused",
     {.relu = true, .pool = true, .pool_first = true, .reuse = true}},
    {"norm, add, norm reused", {.add = true, .reuse = true}},
    {"norm, add, relu, norm reused", {.add = true, .relu = true, .reuse = true}},
    {"norm, add, pool, norm reused", {.add = true, .pool = true, .reuse = true}},
    {"norm, add, relu, pool, norm reused",
     {.add = true, .relu = true, .pool = true, .reuse = true}},
    {"norm, add, pool, relu, norm reused",
     {.add = true, .relu = true, .pool = true, .pool_first = true, .reuse = true}}};

ROW_TEST(fusion_changes_no_value_or_derivative, blocks) {
    LOFT_SCOPE(scope);
    block b = row->block;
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

static const struct {
    const char *name;
    bool add;
} residuals[] = {{"plain", false}, {"with a residual", true}};

ROW_TEST(a_third_derivative_passes_through_convolution_norm_and_pool, residuals) {
    LOFT_SCOPE(scope);
    loft_tensor in[4];
    block_inputs(in);
    loft_check_grad(forward_block, in, 4, &(block){.add = row->add, .pool = true, .relu = true},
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

static const struct {
    const char *name;
    int steps;
} step_counts[] = {{"no step", 0}, {"1 step", 1}, {"2 steps", 2}, {"3 steps", 3}};

/* An inner step costs 4 passes for the first layer and 9 for each other, and the query 2 and 3. */
ROW_TEST(maml_takes_the_fewest_passes, step_counts) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(
        loft_model_conv4(LOFT_DIMS(1, 16, 16), 3, LOFT_OPTIONS(loft_model_options, .width = 4)), 1);
    loft_tensor x = randn(1, LOFT_DIMS(3, 1, 16, 16)), y = loft_arange(3);
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    for (int step = 0; step < row->steps; step++)
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), y));
    loft_backward(loft_cross_entropy(loft_inner_forward(inner, x), y));
    const char *profile = finish_profile();
    ck_assert_int_eq(calls_of(profile, "conv") + calls_of(profile, "conv_input") +
                         calls_of(profile, "conv_weight"),
                     row->steps * (4 + 3 * 9) + 2 + 3 * 3);
    ck_assert_int_eq(calls_of(profile, "matmul"), row->steps * 9 + 3);
    ck_assert_int_eq(calls_of(profile, "norm") + calls_of(profile, "norm_grad") +
                         calls_of(profile, "norm_grad2"),
                     row->steps * 16 + 8);
    ck_assert_int_eq(calls_of(profile, "relu") + calls_of(profile, "max_pool"), 0);
}
END_TEST

/* Or the last check above would pass for any names. */
START_TEST(the_profile_counts_relu_and_pooling_that_are_not_fused) {
    LOFT_SCOPE(scope);
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    loft_max_pool2d(loft_relu(randn(1, LOFT_DIMS(1, 1, 4, 4))), 2, NULL);
    const char *profile = finish_profile();
    ck_assert_int_eq(calls_of(profile, "relu"), 1);
    ck_assert_int_eq(calls_of(profile, "max_pool"), 1);
}
END_TEST

static loft_tensor normalise_then_rectify(loft_call *call, void *user) {
    (void)user;
    loft_tensor normal = loft_batch_norm(loft_call_input(call, 0), LOFT_NONE, LOFT_NONE, 1e-5);
    ck_assert_int_eq(loft_size(normal, 1), 3);
    return loft_relu(normal);
}

START_TEST(reading_a_shape_does_not_stop_fusion) {
    LOFT_SCOPE(scope);
    loft_module module = loft_module_new(
        LOFT_OPTIONS(loft_module_def, .kind = "block", .forward = normalise_then_rectify));
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    loft_forward(module, randn(1, LOFT_DIMS(2, 3, 4, 4)));
    const char *profile = finish_profile();
    ck_assert_int_eq(calls_of(profile, "norm"), 1);
    ck_assert_int_eq(calls_of(profile, "relu"), 0);
}
END_TEST

static loft_tensor square_task(loft_task *task, void *user) {
    (void)user;
    return loft_square(loft_task_input(task, 0));
}

START_TEST(the_profile_counts_launches_that_no_op_makes) {
    LOFT_SCOPE(scope);
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    loft_tensor x = loft_uniform(loft_key_from(1), LOFT_F64, LOFT_DIMS(3, 2), 0, 1);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = square_task, .inputs = &x, .input_count = 1));
    loft_item(loft_sum(loft_reshape(loft_transpose(x, 0, 1), LOFT_DIMS(6))));
    VECTOR(1, 2);
    const char *profile = finish_profile();
    ck_assert_int_eq(calls_of(profile, "random"), 1);
    ck_assert_int_eq(calls_of(profile, "join"), 3);
    ck_assert_int_eq(calls_of(profile, "copy"), 1);
    ck_assert_int_eq(calls_of(profile, "read"), 1);
    ck_assert_int_eq(calls_of(profile, "from_data"), 1);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, fusion_changes_no_value_or_derivative);
    ADD_ROWS(tests, a_third_derivative_passes_through_convolution_norm_and_pool);
    tcase_add_test(tests, a_tensor_that_was_fused_away_has_no_silent_gradient);
    ADD_ROWS(tests, maml_takes_the_fewest_passes);
    tcase_add_test(tests, the_profile_counts_relu_and_pooling_that_are_not_fused);
    tcase_add_test(tests, reading_a_shape_does_not_stop_fusion);
    tcase_add_test(tests, the_profile_counts_launches_that_no_op_makes);
}
