/* Points that the sweep's draws do not meet: exact zeros, masked rows, the ends of the range and
 * long runs. The right values come from arithmetic. */
#include "support/expect.h"

#define FLOATS(...) loft_cast(VECTOR(__VA_ARGS__), LOFT_F32)
#define ROWS_OF(count, x) loft_reshape(x, LOFT_DIMS(count, -1))

/* Each element, over the one that it should be, must be 1. */
#define EXPECT_RATIOS(got, tolerance, ...)                                                         \
    EXPECT_CLOSE(loft_div(loft_cast(loft_flatten(got, 0), LOFT_F64), VECTOR(__VA_ARGS__)),         \
                 loft_full_like(VECTOR(__VA_ARGS__), 1), tolerance)

static loft_tensor fast(loft_inner inner) {
    return loft_params_at(loft_inner_params(inner), 0);
}

static loft_tensor miss(loft_tensor x, double target) {
    return loft_sum(loft_square(loft_add_scalar(x, -target)));
}

/* The Hessian of a scalar, times v. */
static loft_tensor bend(loft_tensor y, loft_tensor x, loft_tensor v) {
    return loft_grad(loft_sum(loft_mul(grad_of(y, x), v)), x);
}

static loft_params in_two_parts(loft_tensor x) {
    loft_tensor parts[] = {loft_select(x, 0, 0), loft_slice(x, 0, 1, INT64_MAX, 1)};
    return loft_params_from((const char *[]){"first", "rest"}, parts, 2);
}

static loft_tensor by_square(loft_tensor x) {
    return loft_square(loft_norm(x));
}

static loft_tensor by_power(loft_tensor x) {
    return loft_pow_scalar(loft_mul_scalar(loft_norm(x), 3), 2);
}

static loft_tensor by_table(loft_tensor x) {
    loft_tensor norm = loft_params_norm(in_two_parts(x));
    return loft_mul(loft_mul_scalar(norm, 0.25), norm);
}

static loft_tensor by_mse(loft_tensor x) {
    return loft_mse(loft_norm_over(ROWS_OF(2, x), LOFT_DIMS(1), false), VECTOR(0, 0));
}

static loft_tensor by_kernel(loft_tensor x) {
    return loft_sum(
        loft_exp(loft_neg(loft_square(loft_cdist(ROWS_OF(1, x), ROWS_OF(1, VECTOR(0, 0)))))));
}

static loft_tensor by_norm_of_norms(loft_tensor x) {
    return by_square(loft_norm_over(ROWS_OF(2, x), LOFT_DIMS(1), false));
}

static loft_tensor by_cube(loft_tensor x) {
    return loft_pow_scalar(loft_norm(x), 3);
}

static loft_tensor by_offset_square(loft_tensor x) {
    return miss(loft_norm(x), 1);
}

/* Near 0, each is `curvature` |x|^2 / 2 and a constant, or has a kink. */
static const struct {
    const char *name;
    loft_tensor (*loss)(loft_tensor x);
    double curvature;
} bowls[] = {{"square", by_square, 2},
             {"power of a multiple", by_power, 18},
             {"a table's, times itself", by_table, 0.5},
             {"mse", by_mse, 1},
             {"a Gaussian of a distance", by_kernel, -2},
             {"a norm of norms", by_norm_of_norms, 2},
             {"cube", by_cube, 0},
             {"the kink of a norm", loft_norm, 0},
             {"the kink of a square", by_offset_square, 0}};

ROW_TEST(a_function_of_a_norm_has_its_curvature_at_zero, bowls) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(VECTOR(0, 0)), loss = row->loss(x);
    EXPECT_VALUES(grad_of(loss, x), 0, 0, 0);
    EXPECT_VALUES(bend(loss, x, VECTOR(1, -3)), 1e-15, row->curvature, -3 * row->curvature);
}
END_TEST

START_TEST(an_entry_of_zeros_has_the_curvature_of_its_tables_norm) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(VECTOR(0, 4));
    EXPECT_VALUES(bend(loft_params_norm(in_two_parts(x)), x, VECTOR(1, 1)), 1e-15, 0.25, 0);
}
END_TEST

/* w1 = w0 - 0.2 (w0 - 1) - 0.2 (w0 - anchor), whose slope in w0 is 0.6 wherever the anchor is. */
static loft_tensor proximal_task(loft_task *task, void *start) {
    loft_tensor w = loft_add(*(loft_tensor *)start, loft_mul_scalar(loft_task_input(task, 0), 0));
    LOFT_INNER(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_tensor pull = by_square(loft_sub(fast(inner), loft_task_input(task, 0)));
    loft_inner_step(inner, loft_add(miss(fast(inner), 1), pull));
    return loft_yield(loft_grad(loft_sum(fast(inner)), w));
}

START_TEST(a_proximal_step_from_its_anchor_is_right_in_any_lane) {
    for (int lanes = 1; lanes <= 3; lanes += 2) {
        LOFT_SCOPE(scope);
        loft_tensor start = loft_parameter(VECTOR(0)), anchors = COLUMN(2, 0, -1);
        EXPECT_VALUES(
            loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = proximal_task, .user = &start,
                                        .inputs = &anchors, .input_count = 1, .lanes = lanes)),
            1e-15, 0.6, 0.6, 0.6);
    }
}
END_TEST

START_TEST(a_state_that_no_path_reaches_takes_no_gradient) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_watch(VECTOR(1, 0)),
                moves = ROWS_OF(2, VECTOR(0, 0, -INFINITY, -INFINITY));
    loft_tensor states = loft_logsumexp_over(loft_add(moves, w), LOFT_DIMS(1), false);
    loft_tensor total = loft_logsumexp_over(states, LOFT_ALL_AXES, false);
    double p = 1 / (1 + exp(-1));
    EXPECT_VALUES(states, 1e-15, log1p(M_E), -INFINITY);
    EXPECT_VALUES(grad_of(total, w), 1e-15, p, 1 - p);
    EXPECT_VALUES(bend(total, w, VECTOR(1, 0)), 1e-15, p * (1 - p), -p * (1 - p));
}
END_TEST

START_TEST(a_masked_row_has_a_softmax_of_zeros) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(ROWS_OF(2, VECTOR(-INFINITY, -INFINITY, 0, 0)));
    EXPECT_VALUES(loft_softmax(x, 1), 0, 0, 0, 0.5, 0.5);
    EXPECT_VALUES(loft_log_softmax(x, 1), 1e-15, -INFINITY, -INFINITY, -M_LN2, -M_LN2);
    EXPECT_VALUES(loft_grad(loft_sum(loft_mul(loft_softmax(x, 1), VECTOR(1, 0))), x), 0, 0, 0, 0.25,
                  -0.25);
    loft_tensor loss = loft_cross_entropy_with(
        x, LABELS(0, 1), LOFT_OPTIONS(loft_cross_entropy_options, .class_weights = VECTOR(0, 1)));
    EXPECT_VALUES(loss, 1e-15, M_LN2);
    EXPECT_VALUES(loft_grad(loss, x), 1e-15, 0, 0, 0.5, -0.5);
    loft_tensor nothing = loft_full(LOFT_F64, LOFT_DIMS(2, 0), 0);
    EXPECT_VALUES(loft_logsumexp_over(nothing, LOFT_DIMS(1), false), 0, -INFINITY, -INFINITY);
}
END_TEST

START_TEST(a_nan_among_the_logits_is_not_hidden) {
    LOFT_SCOPE(scope);
    loft_tensor x = ROWS_OF(3, FLOATS(NAN, 0, -INFINITY, NAN, INFINITY, NAN));
    EXPECT_VALUES(loft_cast(loft_isfinite(loft_softmax(x, 1)), LOFT_F64), 0, 0, 0, 0, 0, 0, 0);
    loft_tensor loss = loft_cross_entropy_each(x, ROWS_OF(3, FLOATS(0, 1, 0, 0, 1, 0)));
    EXPECT_VALUES(loft_cast(loft_equal(loss, loss), LOFT_F64), 0, 0, 0, 0);
}
END_TEST

/* The loss is that of the two classes that are left. */
START_TEST(a_class_that_teacher_and_student_mask_drops_out) {
    LOFT_SCOPE(scope);
    loft_tensor student = loft_watch(ROWS_OF(1, VECTOR(1, 0, -INFINITY)));
    loft_tensor teacher = loft_watch(ROWS_OF(1, VECTOR(log(3), 0, -INFINITY)));
    loft_tensor loss = loft_cross_entropy(student, loft_softmax(teacher, 1));
    double p = 1 / (1 + exp(-1)), spread = 0.75 * 0.25;
    EXPECT_VALUES(loss, 1e-15, log1p(exp(-1)) + 0.25);
    EXPECT_VALUES(grad_of(loss, student), 1e-15, p - 0.75, 0.75 - p, 0);
    EXPECT_VALUES(grad_of(loss, teacher), 1e-15, -spread, spread, 0);
    EXPECT_VALUES(bend(loss, teacher, VECTOR(1, 0, 0)), 1e-15, spread / 2, -spread / 2, 0);
}
END_TEST

START_TEST(a_confident_prediction_still_takes_its_adam_step) {
    LOFT_SCOPE(scope);
    LOFT_INNER(inner, table_of_one("w", loft_watch(ROWS_OF(1, FLOATS(0, -17)))),
               loft_adam(LOFT_NO_PARAMS, 0.1));
    loft_inner_step(inner, loft_cross_entropy(fast(inner), LABELS(0)));
    double q = 1 / (1 + exp(17)), step = 0.1 * q / (q + 1e-8);
    EXPECT_RATIOS(fast(inner), 1e-6, step, -17 - step);
}
END_TEST

START_TEST(a_shut_update_gate_passes_a_small_state_on) {
    LOFT_SCOPE(scope);
    loft_module cell =
        loft_nn_gru_cell(1, 1, LOFT_OPTIONS(loft_recurrent_options, .no_bias = true));
    loft_assign(loft_params_get(loft_module_params(cell), "weight_ih"),
                ROWS_OF(3, FLOATS(0, 30, 1)));
    loft_assign(loft_params_get(loft_module_params(cell), "weight_hh"),
                ROWS_OF(3, FLOATS(0, 0, 0)));
    loft_tensor inputs[] = {ROWS_OF(1, FLOATS(1)), ROWS_OF(1, FLOATS(0x1p-40))};
    EXPECT_RATIOS(loft_forward_with(cell, inputs, 2, NULL), 1e-6, 0x1p-40 + exp(-30) * tanh(1));
}
END_TEST

START_TEST(sums_overflow_only_with_their_results) {
    LOFT_SCOPE(scope);
    loft_tensor huge = loft_full(LOFT_F32, LOFT_DIMS(300, 2), 3e38);
    EXPECT_RATIOS(loft_mean(huge), 1e-6, 3e38);
    EXPECT_RATIOS(loft_mean_over(huge, LOFT_DIMS(0), false), 1e-6, 3e38, 3e38);
    loft_tensor outlier = loft_pad(FLOATS(1e20), 0, 0, 99, 0);
    EXPECT_RATIOS(loft_mse(outlier, loft_full_like(outlier, 0)), 1e-6, 1e38);
    EXPECT_RATIOS(loft_var_over(outlier, LOFT_ALL_AXES, 1, false), 1e-6, 1e38);
    EXPECT_RATIOS(loft_norm(VECTOR(3e200, 4e200)), 1e-15, 5e200);
    EXPECT_RATIOS(loft_norm(VECTOR(3e-200, 4e-200)), 1e-15, 5e-200);
}
END_TEST

START_TEST(a_product_of_whole_numbers_is_not_summed_as_one_factor) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_mse_each(LABELS(3, 5), LABELS(1, 1)), DTYPE, "int64");
    EXPECT_ERROR(loft_mse(LABELS(3), LABELS(1)), DTYPE, "int64");
}
END_TEST

START_TEST(a_constant_of_any_size_is_normalised_to_zero) {
    LOFT_SCOPE(scope);
    loft_tensor level = loft_full(LOFT_F32, LOFT_DIMS(7, 7), 1e30),
                zeros = loft_full_like(level, 0);
    EXPECT_CLOSE(loft_forward(loft_nn_layer_norm(7, NULL), level), zeros, 0);
    EXPECT_CLOSE(loft_batch_norm(level, LOFT_NONE, LOFT_NONE, 1e-5), zeros, 0);
    EXPECT_VALUES(loft_var_over(level, LOFT_ALL_AXES, 1, false), 0, 0);
}
END_TEST

START_TEST(a_huge_gradient_is_clipped_to_the_limit) {
    LOFT_SCOPE(scope);
    LOFT_INNER_WITH(inner, table_of_one("w", loft_watch(FLOATS(0, 0))),
                    loft_sgd(LOFT_NO_PARAMS, 0.1), .clip_norm = 1);
    loft_inner_step(inner, loft_sum(loft_mul(fast(inner), FLOATS(3e30, 4e30))));
    EXPECT_RATIOS(fast(inner), 1e-6, -0.06, -0.08);
}
END_TEST

/* The answer is from the same steps in float64 in PyTorch. */
START_TEST(a_learned_beta2_near_one_has_its_gradient) {
    LOFT_SCOPE(scope);
    loft_tensor beta2 = loft_parameter(scalar(0.9999));
    LOFT_INNER(inner, table_of_one("w", loft_watch(FLOATS(0))), loft_adam(LOFT_NO_PARAMS, 0.1));
    loft_inner_set_tensor(inner, NULL, "beta2", beta2);
    for (int step = 0; step < 5; step++)
        loft_inner_step(inner, miss(fast(inner), 1));
    EXPECT_RATIOS(loft_grad(miss(fast(inner), 2), beta2), 1e-6, 0.1400565167373);
}
END_TEST

static loft_optim centered_rmsprop(loft_params params) {
    loft_optim optim = loft_optim_new("rmsprop", params, 1);
    loft_optim_set(optim, NULL, "centered", 1);
    loft_optim_set(optim, NULL, "alpha", 0.95);
    loft_optim_set(optim, NULL, "eps", 0.1);
    return optim;
}

/* After t steps on a constant g, the variance is g^2 alpha^t (1 - alpha^t). */
START_TEST(a_steady_gradient_keeps_its_variance) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(64), 0));
    loft_tensor g = loft_uniform(loft_key_from(1), LOFT_F32, LOFT_DIMS(64), 0.1, 1);
    loft_tensor exact = loft_cast(g, LOFT_F64);
    loft_optim optim = centered_rmsprop(table_of_one("w", w));
    for (int t = 1; t <= 500; t++) {
        LOFT_SCOPE(step);
        loft_assign(w, loft_full_like(w, 0));
        loft_optim_step_from(optim, table_of_one("w", g));
        loft_tensor deviation = loft_mul_scalar(exact, sqrt(pow(0.95, t) * (1 - pow(0.95, t))));
        EXPECT_CLOSE(loft_neg(w), loft_div(exact, loft_add_scalar(deviation, 0.1)), 2e-5);
    }
}
END_TEST

/* The variance that is missing is 5 - 2^2. In the second element it has rounded below 0. */
START_TEST(a_state_without_a_variance_carries_on) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(VECTOR(0, 0));
    loft_optim optim = centered_rmsprop(table_of_one("w", w));
    loft_tensor state[] = {loft_scalar(LOFT_I64, 9), VECTOR(5, 3.999), VECTOR(2, 2)};
    loft_optim_load(
        optim, loft_params_from((const char *[]){"w.step", "w.square_avg", "w.grad_avg"}, state, 3),
        9);
    loft_optim_step_from(optim, table_of_one("w", VECTOR(2, 2)));
    EXPECT_VALUES(w, 1e-14, -2 / (sqrt(0.95) + 0.1), -2 / 0.1);
}
END_TEST

static const struct {
    const char *name;
} rules_of_squares[] = {{"adam"},    {"amsgrad"},  {"nadam"},  {"radam"},
                        {"adagrad"}, {"adadelta"}, {"rmsprop"}};

/* The state is listed as squares, and held as their roots. */
ROW_TEST(a_listed_state_resumes_bit_for_bit, rules_of_squares) {
    LOFT_SCOPE(scope);
    loft_params steady = table_of_one("w", loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(99), 0)));
    loft_params resumed = loft_params_copy(steady, LOFT_WITH_GRAD);
    loft_optim one = loft_optim_new(row->name, steady, 0.1),
               other = loft_optim_new(row->name, resumed, 0.1);
    for (int step = 0; step < 8; step++) {
        loft_params g =
            table_of_one("w", loft_cast(randn((uint64_t)step, LOFT_DIMS(99)), LOFT_F32));
        loft_optim_step_from(one, g);
        loft_optim_step_from(other, g);
        loft_optim_load(other, loft_optim_state(other), step + 1);
    }
    EXPECT_TABLES(resumed, steady, 0);
    EXPECT_TABLES(loft_optim_state(other), loft_optim_state(one), 0);
}
END_TEST

START_TEST(a_contexts_mean_square_is_listed_with_its_graph) {
    LOFT_SCOPE(scope);
    loft_tensor g = loft_watch(VECTOR(3));
    LOFT_INNER(inner, table_of_one("w", loft_watch(VECTOR(0))), loft_adam(LOFT_NO_PARAMS, 0.1));
    loft_inner_step_from(inner, table_of_one("w", g));
    loft_tensor square = loft_params_get(loft_inner_state(inner), "w.exp_avg_sq");
    EXPECT_RATIOS(square, 1e-14, 0.009);
    EXPECT_RATIOS(loft_grad(square, g), 1e-14, 0.006);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_function_of_a_norm_has_its_curvature_at_zero);
    ADD_ROWS(tests, a_listed_state_resumes_bit_for_bit);
    tcase_add_test(tests, an_entry_of_zeros_has_the_curvature_of_its_tables_norm);
    tcase_add_test(tests, a_proximal_step_from_its_anchor_is_right_in_any_lane);
    tcase_add_test(tests, a_state_that_no_path_reaches_takes_no_gradient);
    tcase_add_test(tests, a_masked_row_has_a_softmax_of_zeros);
    tcase_add_test(tests, a_nan_among_the_logits_is_not_hidden);
    tcase_add_test(tests, a_class_that_teacher_and_student_mask_drops_out);
    tcase_add_test(tests, a_confident_prediction_still_takes_its_adam_step);
    tcase_add_test(tests, a_shut_update_gate_passes_a_small_state_on);
    tcase_add_test(tests, sums_overflow_only_with_their_results);
    tcase_add_test(tests, a_product_of_whole_numbers_is_not_summed_as_one_factor);
    tcase_add_test(tests, a_constant_of_any_size_is_normalised_to_zero);
    tcase_add_test(tests, a_huge_gradient_is_clipped_to_the_limit);
    tcase_add_test(tests, a_learned_beta2_near_one_has_its_gradient);
    tcase_add_test(tests, a_steady_gradient_keeps_its_variance);
    tcase_add_test(tests, a_state_without_a_variance_carries_on);
    tcase_add_test(tests, a_contexts_mean_square_is_listed_with_its_graph);
}
