/* Layers of one axis, transposes and resizing; lengths, padding rows and untracked statistics. */
#include "support/answers.h"

#define CONV(...) LOFT_OPTIONS(loft_conv_options, __VA_ARGS__)
#define DEEP(...)                                                                                  \
    LOFT_OPTIONS(loft_recurrent_options, .layers = 2, .bidirectional = true, __VA_ARGS__)

static loft_module make_conv1d(void) {
    return loft_nn_conv1d(2, 3, 3, CONV(.stride = 2, .pad = 2, .reflect = true));
}

static loft_module make_transpose1d(void) {
    return loft_nn_conv_transpose1d(2, 3, 3, CONV(.stride = 2, .pad = 1, .output_pad = 1));
}

static loft_module make_transpose2d(void) {
    return loft_nn_conv_transpose2d(4, 2, 2, CONV(.stride = 2, .groups = 2));
}

static loft_module make_sequence_pools(void) {
    return LOFT_SEQUENTIAL(
        loft_nn_max_pool1d(2, LOFT_OPTIONS(loft_window_options, .ceil_mode = true)),
        loft_nn_avg_pool1d(2, LOFT_OPTIONS(loft_window_options, .stride = 1)),
        loft_nn_adaptive_max_pool(LOFT_DIMS(2)));
}

static loft_module make_resizing(void) {
    return LOFT_SEQUENTIAL(loft_nn_reflection_pad(1),
                           loft_nn_upsample(2, LOFT_OPTIONS(loft_resize_options, .bilinear = true)),
                           loft_nn_adaptive_avg_pool(LOFT_DIMS(3, 2)));
}

static loft_module make_lstm(void) {
    return loft_nn_lstm(3, 2, DEEP(.no_bias = false));
}

static loft_module make_gru(void) {
    return loft_nn_gru(3, 2, DEEP(.no_bias = true));
}

static loft_tensor run_plainly(const loft_tensor *inputs, int count, void *module) {
    return loft_forward_with(*(loft_module *)module, inputs, count, NULL);
}

/* The outputs, the final h and an LSTM's final c, in one vector. */
static loft_tensor run_with_states(const loft_tensor *inputs, int count, void *module) {
    loft_params last;
    loft_tensor out = loft_forward_with(
        *(loft_module *)module, inputs, count,
        LOFT_OPTIONS(loft_forward_options, .tap = count == 4 ? "h|c" : "h", .taps = &last));
    return loft_concat((loft_tensor[]){loft_flatten(out, 0), loft_params_flatten(last)}, 2, 0);
}

static const struct {
    const char *name;
    loft_module (*make)(void);
    loft_op_fn *run;
} layers[] = {{"conv1d", make_conv1d, run_plainly},
              {"conv_transpose1d", make_transpose1d, run_plainly},
              {"conv_transpose2d", make_transpose2d, run_plainly},
              {"sequence_pools", make_sequence_pools, run_plainly},
              {"resizing", make_resizing, run_plainly},
              {"lstm_lengths", make_lstm, run_with_states},
              {"gru_lengths", make_gru, run_with_states}};

ROW_TEST(layers_match_pytorch_and_finite_differences, layers) {
    LOFT_SCOPE(scope);
    loft_params answers = answers_for("layer", row->name);
    loft_module layer = seeded(row->make(), 1);
    if (loft_params_count(loft_module_state(layer)) > 0)
        loft_module_load(layer, entries_under(answers, "before/"), NULL, NULL);
    loft_tensor inputs[4];
    int count = read_inputs(answers, inputs);
    EXPECT_CLOSE(row->run(inputs, count, &layer), loft_params_get(answers, "out"), 1e-12);
    loft_check_grad(row->run, inputs, count, &layer, NULL);
    EXPECT_OK();
}
END_TEST

static loft_tensor loss_of_lengths(loft_module gru, loft_tensor x, loft_tensor lengths) {
    loft_tensor inputs[] = {x, LOFT_NONE, lengths};
    return loft_sum(loft_sin(run_with_states(inputs, COUNT(inputs), &gru)));
}

START_TEST(what_lies_beyond_a_length_reaches_no_gradient) {
    LOFT_SCOPE(scope);
    loft_module gru = seeded(make_gru(), 1);
    loft_params weights = loft_module_params(gru);
    loft_tensor x = randn(1, LOFT_DIMS(1, 2, 3));
    loft_tensor padded = loft_pad(loft_pad(x, 1, 0, 2, NAN), 0, 0, 1, NAN);
    EXPECT_TABLES(loft_params_grad(loss_of_lengths(gru, padded, LABELS(2, 0)), weights),
                  loft_params_grad(loss_of_lengths(gru, x, LOFT_NONE), weights), 1e-13);
    EXPECT_ERROR(loft_item(loss_of_lengths(gru, x, LABELS(3))), INDEX,
                 tested_device().id ? "3 is outside [0, 3)" : "the length 3 is outside [0, 3)");
    EXPECT_ERROR(loss_of_lengths(gru, x, LABELS(1, 1)), SHAPE, "the lengths [2] do not fit");
    EXPECT_ERROR(loss_of_lengths(gru, x, VECTOR(1)), DTYPE, "the lengths are float64");
}
END_TEST

static loft_tensor run_own_length(loft_task *task, void *gru) {
    return loss_of_lengths(*(loft_module *)gru, loft_task_input(task, 0), loft_task_input(task, 1));
}

START_TEST(each_lane_has_lengths_of_its_own) {
    LOFT_SCOPE(scope);
    loft_module gru = seeded(make_gru(), 1);
    loft_tensor inputs[] = {randn(1, LOFT_DIMS(3, 1, 3, 3)), loft_unsqueeze(LABELS(1, 3, 2), 1)};
    loft_tensor losses[2];
    for (int run = 0; run < 2; run++)
        losses[run] =
            loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = run_own_length, .user = &gru,
                                        .inputs = inputs, .input_count = 2, .lanes = 1 + 2 * run));
    EXPECT_CLOSE(losses[1], losses[0], 1e-13);
}
END_TEST

static loft_module padded_embedding(bool has_row, int64_t row) {
    return loft_nn_embedding_with(
        3, 1, LOFT_OPTIONS(loft_embedding_options, .has_padding_row = has_row, .padding_row = row));
}

/* The sum of squares has the slope 2 w for each use of a row, and the curvature 2. */
START_TEST(a_padding_row_starts_at_zero_and_never_learns) {
    LOFT_SCOPE(scope);
    loft_module layer = seeded(padded_embedding(true, -2), 1);
    EXPECT_VALUES(loft_forward(layer, LABELS(1)), 0, 0);
    loft_tensor weight = loft_params_at(loft_module_params(layer), 0);
    loft_assign(weight, COLUMN(3, 5, 7));
    loft_tensor rows = loft_forward(layer, LABELS(0, 1, 0, 2));
    EXPECT_VALUES(rows, 0, 3, 5, 3, 7);
    loft_tensor slope = grad_of(loft_sum(loft_square(rows)), weight);
    EXPECT_VALUES(slope, 0, 12, 0, 14);
    EXPECT_VALUES(loft_grad(loft_sum(slope), weight), 0, 4, 0, 2);
    EXPECT_ERROR(padded_embedding(true, 3), ARGUMENT, "the padding row 3");
    EXPECT_ERROR(padded_embedding(false, 1), ARGUMENT, "`has_padding_row`");
}
END_TEST

/* The running statistics start at 0 and 1, and would leave the input as it is. */
START_TEST(untracked_statistics_are_the_batchs_and_change_nothing) {
    LOFT_SCOPE(scope);
    loft_module norm = seeded(loft_nn_batch_norm(1, NULL), 1);
    loft_params before = loft_params_detach(loft_module_buffers(norm));
    loft_tensor x = COLUMN(2, 6);
    const loft_forward_options *untracked =
        LOFT_OPTIONS(loft_forward_options, .norm = LOFT_NORM_UNTRACKED);
    EXPECT_VALUES(loft_forward_with(norm, &x, 1, untracked), 1e-5, -1, 1);
    EXPECT_TABLES(loft_module_buffers(norm), before, 0);
    loft_module_set_training(norm, false);
    LOFT_INNER_WITH(inner, norm, loft_sgd(LOFT_NO_PARAMS, 0.1), .norm = LOFT_NORM_UNTRACKED);
    EXPECT_VALUES(loft_inner_forward(inner, x), 1e-5, -1, 1);
    EXPECT_TABLES(loft_inner_buffers(inner), before, 0);
}
END_TEST

/* A norm absorbs a pool whose windows tile the image, and these do not. */
START_TEST(a_norm_leaves_uneven_pools_unfused) {
    LOFT_SCOPE(scope);
    loft_module pool =
        _i ? loft_nn_adaptive_max_pool(LOFT_DIMS(2, 2))
           : loft_nn_max_pool2d(2, LOFT_OPTIONS(loft_window_options, .ceil_mode = true));
    loft_module norm = seeded(loft_nn_batch_norm(2, NULL), 1);
    loft_tensor x = randn(1, LOFT_DIMS(2, 2, 5, 5));
    loft_tensor apart = loft_forward(pool, loft_forward(norm, x));
    EXPECT_CLOSE(loft_forward(LOFT_SEQUENTIAL(norm, pool), x), apart, 1e-13);
}
END_TEST

START_TEST(a_layer_refuses_bad_settings_when_it_is_made) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_nn_conv1d(1, 1, 3, CONV(.kernel_w = 1)), ARGUMENT, "`_w`");
    EXPECT_ERROR(loft_nn_conv_transpose2d(1, 1, 3, CONV(.reflect = true)), ARGUMENT, "reflect");
    EXPECT_ERROR(loft_nn_adaptive_avg_pool(LOFT_DIMS(1, 1, 1)), ARGUMENT, "3 numbers");
    EXPECT_ERROR(loft_nn_upsample(0, NULL), ARGUMENT, "the factor 0");
    EXPECT_ERROR(loft_nn_reflection_pad(-1), ARGUMENT, "-1 is negative");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, layers_match_pytorch_and_finite_differences);
    tcase_add_test(tests, what_lies_beyond_a_length_reaches_no_gradient);
    tcase_add_test(tests, each_lane_has_lengths_of_its_own);
    tcase_add_test(tests, a_padding_row_starts_at_zero_and_never_learns);
    tcase_add_test(tests, untracked_statistics_are_the_batchs_and_change_nothing);
    tcase_add_loop_test(tests, a_norm_leaves_uneven_pools_unfused, 0, 2);
    tcase_add_test(tests, a_layer_refuses_bad_settings_when_it_is_made);
}
