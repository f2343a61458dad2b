/* Stems and group norms in models, against the same models in float64 with no fusion. */
#include "support/profile.h"

/* The output, the gradient, and the Hessian's product with the weights, for all parameters. */
static loft_params differentiate(loft_module model, loft_tensor x) {
    loft_params params = loft_module_params(model);
    loft_tensor y = loft_forward(model, x), loss = loft_mean(loft_sin(y));
    loft_params first = loft_params_rename(loft_params_grad(loss, params), "", "first.");
    loft_params second =
        loft_params_rename(loft_params_hvp(loss, params, params, false), "", "second.");
    loft_params all =
        loft_params_merge(loft_params_merge(first, second), loft_module_buffers(model));
    return loft_params_merge(all, table_of_one("y", y));
}

/* Returns the profile of the fused run. */
static const char *expect_as_unfused(loft_module model, loft_tensor x, double tolerance) {
    loft_module wide = loft_module_clone(model);
    loft_module_cast(wide, LOFT_F64);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    loft_params want = differentiate(wide, loft_cast(x, LOFT_F64));
    loft_set_switch(LOFT_SWITCH_NO_FUSION, false);
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    loft_params got = differentiate(model, x);
    const char *profile = finish_profile();
    EXPECT_TABLES(got, want, tolerance);
    return profile;
}

static loft_module nothing(void) {
    return loft_nn_dropout(0);
}

static loft_module max_pool(void) {
    return loft_nn_max_pool2d(2, NULL);
}

static loft_module wide_pool(void) {
    return loft_nn_max_pool2d(3, NULL);
}

static loft_module average_pool(void) {
    return loft_nn_avg_pool2d(2, NULL);
}

/* A norm's weight and bias start as 1 and 0, which would hide mistakes. */
static loft_module with_drawn_norm(loft_module model, loft_dtype dtype) {
    loft_module_init(model, loft_key_from(1));
    loft_module_cast(model, dtype);
    loft_params norm = loft_module_params(loft_module_child(model, "1"));
    for (int i = 0; i < loft_params_count(norm); i++)
        loft_assign(loft_params_at(norm, i),
                    loft_cast(randn((uint64_t)i, loft_shape(loft_params_at(norm, i))), dtype));
    return model;
}

static const struct {
    const char *name;
    int64_t channels;
    int kernel, stride, pad;
    double mean;
    loft_module (*first)(void), (*second)(void);
} stems[] = {{"relu, pool", 1, 3, 1, 0, 0, loft_nn_relu, max_pool},
             {"pool, relu, in colour and padded", 3, 3, 1, 1, 0.5, max_pool, loft_nn_relu},
             {"strided", 3, 3, 2, 1, 0, loft_nn_relu, nothing},
             {"5 x 5, with a pool that it cannot absorb", 1, 5, 1, 2, 0, loft_nn_relu, wide_pool},
             {"a mean far above the deviation", 3, 3, 1, 0, 1e4, loft_nn_tanh, nothing}};

static loft_tensor photos(int64_t channels, int side, double mean) {
    return loft_normal(loft_key_from(2), LOFT_F32, LOFT_DIMS(4, channels, side, side + 1), mean, 1);
}

ROW_TEST(a_stem_changes_no_value_or_derivative, stems) {
    LOFT_SCOPE(scope);
    loft_module conv =
        loft_nn_conv2d(row->channels, 34, row->kernel,
                       LOFT_OPTIONS(loft_conv_options, .stride = row->stride, .pad = row->pad));
    loft_module model = with_drawn_norm(
        LOFT_SEQUENTIAL(conv, loft_nn_batch_norm(34, NULL), row->first(), row->second()), LOFT_F32);
    const char *profile =
        expect_as_unfused(model, photos(row->channels, 32 * row->stride, row->mean), 2e-5);
    ck_assert_int_eq(calls_of(profile, "stem"), 1);
    ck_assert_int_eq(
        calls_of(profile, "conv") + calls_of(profile, "norm") + calls_of(profile, "relu"), 0);
}
END_TEST

static loft_module first_block(void) {
    return with_drawn_norm(LOFT_SEQUENTIAL(loft_nn_conv2d(1, 64, 3, NULL),
                                           loft_nn_batch_norm(64, NULL), loft_nn_relu(),
                                           max_pool()),
                           LOFT_F32);
}

START_TEST(a_stem_never_holds_the_convolution) {
    LOFT_SCOPE(scope);
    loft_module model = first_block();
    loft_tensor x = photos(1, 64, 0);
    loft_memory_reset_peak();
    loft_backward(loft_sum(loft_forward(model, x)));
    ck_assert_int_lt(loft_memory_snapshot().live.peak_bytes,
                     (int64_t)4 * 64 * 62 * 63 * sizeof(float));
}
END_TEST

START_TEST(images_with_a_gradient_take_the_plain_path) {
    LOFT_SCOPE(scope);
    loft_module model = first_block(), wide = loft_module_clone(model);
    loft_module_cast(wide, LOFT_F64);
    loft_tensor x = loft_watch(photos(1, 32, 0));
    loft_tensor want = loft_grad(loft_mean(loft_forward(wide, loft_cast(x, LOFT_F64))), x);
    EXPECT_CLOSE(loft_mul_scalar(loft_grad(loft_mean(loft_forward(model, x)), x), 1e3),
                 loft_mul_scalar(want, 1e3), 1e-4);
}
END_TEST

static loft_tensor adapt(loft_task *task, void *model) {
    loft_tensor x = loft_task_input(task, 0);
    LOFT_INNER(inner, *(loft_module *)model, loft_sgd(LOFT_NO_PARAMS, 1));
    loft_inner_step(inner, loft_mean(loft_sin(loft_inner_forward(inner, x))));
    return loft_yield(loft_grad(loft_mean(loft_square(loft_inner_forward(inner, x))),
                                loft_params_at(loft_module_params(*(loft_module *)model), 0)));
}

START_TEST(a_stem_runs_in_lanes) {
    LOFT_SCOPE(scope);
    loft_module model = first_block();
    loft_tensor x = loft_stack((loft_tensor[]){photos(1, 24, 0), loft_sin(photos(1, 24, 1))}, 2, 0),
                grads[2];
    for (int i = 0; i < 2; i++)
        grads[i] = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = adapt, .user = &model,
                                               .inputs = &x, .input_count = 1, .lanes = i + 1));
    EXPECT_CLOSE(grads[1], grads[0], 1e-6);
    EXPECT_APART(loft_select(grads[1], 0, 0), loft_select(grads[1], 0, 1), 1e-4);
}
END_TEST

static const struct {
    const char *name;
    int64_t groups;
    loft_module (*first)(void), (*second)(void);
    int launches_after; /* that are not absorbed */
} group_norms[] = {{"instance norm, relu, average", 6, loft_nn_relu, average_pool},
                   {"2 groups, relu, max", 2, loft_nn_relu, max_pool},
                   {"1 group, average, relu", 1, average_pool, loft_nn_relu, 1},
                   {"3 groups", 3, nothing, nothing},
                   {"batch norm, relu, average", 0, loft_nn_relu, average_pool}};

static loft_tensor run_model(const loft_tensor *inputs, int count, void *model) {
    (void)count;
    return loft_sin(loft_forward(*(loft_module *)model, inputs[0]));
}

ROW_TEST(a_fused_group_norm_has_every_derivative, group_norms) {
    LOFT_SCOPE(scope);
    loft_module norm =
        row->groups ? loft_nn_group_norm(row->groups, 6, NULL) : loft_nn_batch_norm(6, NULL);
    loft_module model = with_drawn_norm(
        LOFT_SEQUENTIAL(loft_nn_conv2d(1, 6, 2, NULL), norm, row->first(), row->second()),
        LOFT_F64);
    loft_tensor x = randn(3, LOFT_DIMS(2, 1, 5, 5));
    const char *profile = expect_as_unfused(model, x, 1e-11);
    ck_assert_int_eq(calls_of(profile, "norm_grad2"), 1);
    ck_assert_int_eq(calls_of(profile, "relu") + calls_of(profile, "avg_pool") +
                         calls_of(profile, "max_pool"),
                     row->launches_after);
    loft_check_grad(run_model, &x, 1, &model, LOFT_OPTIONS(loft_check_options, .order = 3));
    EXPECT_OK();
}
END_TEST

static loft_tensor take_slope(loft_tensor input, loft_tensor output, void *slope) {
    *(double *)slope = loft_item(loft_norm(loft_grad(loft_sum(loft_sin(output)), input)));
    return LOFT_NONE;
}

START_TEST(a_hook_can_differentiate_its_module) {
    LOFT_SCOPE(scope);
    loft_module model = first_block();
    double slopes[2];
    for (int unfused = 0; unfused < 2; unfused++) {
        LOFT_SCOPE(hooked);
        loft_set_switch(LOFT_SWITCH_NO_FUSION, unfused);
        loft_on_forward(loft_module_child(model, "1"), take_slope, &slopes[unfused]);
        loft_forward(model, photos(1, 32, 0));
        EXPECT_OK();
    }
    ck_assert_double_eq_tol(slopes[0] / slopes[1], 1, 1e-4);
}
END_TEST

START_TEST(a_pixel_that_no_patch_reads_has_no_effect) {
    LOFT_SCOPE(scope);
    loft_module conv = loft_nn_conv2d(1, 64, 3, LOFT_OPTIONS(loft_conv_options, .stride = 2));
    loft_module model =
        with_drawn_norm(LOFT_SEQUENTIAL(conv, loft_nn_batch_norm(64, NULL)), LOFT_F32);
    loft_tensor x = photos(1, 31, 0), margin = loft_full(LOFT_F32, LOFT_DIMS(4, 1, 1, 32), NAN);
    EXPECT_CLOSE(loft_forward(model, loft_concat((loft_tensor[]){x, margin}, 2, 2)),
                 loft_forward(model, x), 1e-5);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_hook_can_differentiate_its_module);
    tcase_add_test(tests, a_pixel_that_no_patch_reads_has_no_effect);
    ADD_ROWS(tests, a_stem_changes_no_value_or_derivative);
    tcase_add_test(tests, a_stem_never_holds_the_convolution);
    tcase_add_test(tests, images_with_a_gradient_take_the_plain_path);
    tcase_add_test(tests, a_stem_runs_in_lanes);
    ADD_ROWS(tests, a_fused_group_norm_has_every_derivative);
}
