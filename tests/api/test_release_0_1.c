/* A program as it was written for release 0.1, with something from each header, and a checkpoint
 * that this release wrote. Neither may be changed to suit a later one. */
#include "loft/checkpoint.h"
#include "loft/data.h"
#include "loft/ranks.h"
#include "support/files.h"

/* y = 0.5 x, in float64. */
static loft_module line(void) {
    loft_module model = loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true));
    loft_module_cast(model, LOFT_F64);
    loft_assign(loft_params_get(loft_module_params(model), "weight"), COLUMN(0.5));
    return model;
}

static loft_tensor step_to_one(loft_inner inner, int64_t index, void *user) {
    (void)index, (void)user;
    loft_inner_step(inner, loft_mse(loft_inner_forward(inner, COLUMN(1)), COLUMN(1)));
    return LOFT_NONE;
}

static loft_tensor unroll_twice(loft_task *task, void *model) {
    LOFT_INNER(inner, *(loft_module *)model, loft_sgd(LOFT_NO_PARAMS, 0.25));
    loft_inner_unroll(inner,
                      LOFT_OPTIONS(loft_unroll, .step = step_to_one, .steps = 2, .states = 1));
    loft_tensor y = loft_inner_forward(inner, loft_task_input(task, 0));
    loft_backward(y);
    return loft_yield(y);
}

/* Each step halves the distance from 1. */
START_TEST(contexts_unrolls_and_tasks) {
    LOFT_SCOPE(scope);
    loft_set_threads(2);
    loft_set_switch(LOFT_SWITCH_CHECK_NAN, true);
    loft_set_default_device(loft_device_open("cpu"));
    ck_assert_int_eq(loft_ranks_open().count, 1);
    loft_module model = line();
    loft_tensor inputs = loft_unsqueeze(COLUMN(1, 3), 1);
    EXPECT_VALUES(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = unroll_twice, .user = &model,
                                              .inputs = &inputs, .input_count = 1)),
                  1e-15, 0.875, 2.625);
    EXPECT_VALUES(loft_params_at(loft_params_stored_grads(loft_module_params(model)), 0), 1e-15, 1);
    ck_assert_int_eq(loft_graph_nodes(), 0);
    loft_ranks_close();
}
END_TEST

static loft_tensor distance_from(loft_params weights, void *centre) {
    return loft_sum(loft_square(loft_sub(loft_params_at(weights, 0), *(loft_tensor *)centre)));
}

static loft_tensor cube(loft_params weights, void *user) {
    (void)user;
    return loft_sum(loft_pow_scalar(loft_params_at(weights, 0), 3));
}

static loft_tensor sine(const loft_tensor *inputs, int count, void *user) {
    (void)count, (void)user;
    return loft_sin(inputs[0]);
}

START_TEST(other_gradients) {
    LOFT_SCOPE(scope);
    loft_tensor centre = loft_parameter(VECTOR(2));
    loft_tensor outer = loft_implicit_loss(
        LOFT_OPTIONS(loft_implicit, .weights = table_of_one("w", VECTOR(2)),
                     .inner_loss = distance_from, .outer_loss = cube, .user = &centre),
        NULL);
    EXPECT_VALUES(loft_grad(outer, centre), 1e-12, 12);
    EXPECT_VALUES(loft_reweight_examples(LOFT_OPTIONS(
                      loft_reweighting, .model = line(), .optim = loft_sgd(LOFT_NO_PARAMS, 0.1),
                      .x = COLUMN(1, 1), .y = COLUMN(1, -1), .x_clean = COLUMN(1),
                      .y_clean = COLUMN(1), .loss_each = loft_mse_each)),
                  1e-12, 1, 0);
    loft_meta maml =
        loft_meta_new("maml", line(), 1, 0.25, LOFT_OPTIONS(loft_meta_options, .loss = loft_mse));
    EXPECT_VALUES(loft_meta_predict(maml, COLUMN(1), COLUMN(1), COLUMN(2), 1), 1e-15, 1.5);
    ck_assert_int_eq(loft_check_grad(sine, &centre, 1, NULL, NULL), LOFT_OK);
    loft_sqrt(LOFT_NONE);
    ck_assert_int_eq(loft_clear_error(), LOFT_ERROR_HANDLE);
}
END_TEST

START_TEST(models_and_files) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_module model = loft_model_mlp((int64_t[]){2, 3, 1}, 3, loft_nn_tanh);
    loft_tensor weight = loft_params_get(loft_module_params(model), "2.weight");
    loft_assign(weight, loft_init_xavier(loft_key_from(1), weight, NULL));
    loft_safetensors_save("model", loft_module_state(model), NULL);
    EXPECT_CLOSE(loft_params_get(loft_safetensors_load("model"), "2.weight"), weight, 0);
}
END_TEST

/* The sample is line() after one step of Adam at 0.125, on a gradient of 2. */
START_TEST(a_checkpoint_of_format_1_opens_whole) {
    LOFT_SCOPE(scope);
    loft_module model = line();
    loft_optim adam = loft_adam(loft_module_params(model), 0.125);
    loft_params rates = table_of_one("lr", loft_parameter(VECTOR(0, 0)));
    loft_key key = {0}, wanted_key = loft_key_from(7);
    int64_t iteration = 0;
    loft_checkpoint *parts = loft_checkpoint_new();
    loft_checkpoint_add_module(parts, "model", model);
    loft_checkpoint_add_optim(parts, "adam", adam);
    loft_checkpoint_add_params(parts, "rates", rates);
    loft_checkpoint_add_key(parts, "key", &key);
    loft_checkpoint_add_values(parts, "iteration", LOFT_I64, &iteration, 1);
    loft_checkpoint_add_setting(parts, "preset", "sample");
    loft_checkpoint_load(parts, SOURCE_DIR "/tests/api/checkpoint-1.safetensors");
    loft_checkpoint_free(parts);
    EXPECT_VALUES(loft_params_at(loft_module_params(model), 0), 1e-8, 0.375);
    EXPECT_VALUES(loft_params_get(loft_optim_state(adam), "weight.exp_avg"), 1e-15, 0.2);
    EXPECT_VALUES(loft_params_get(loft_optim_state(adam), "weight.exp_avg_sq"), 1e-15, 0.004);
    EXPECT_VALUES(loft_params_at(rates, 0), 0, 0.25, 0.5);
    ck_assert(loft_optim_steps(adam) == 1 && iteration == 41 && loft_module_draws(model) == 3);
    ck_assert(loft_key_bits(key) == loft_key_bits(wanted_key));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, contexts_unrolls_and_tasks);
    tcase_add_test(tests, other_gradients);
    tcase_add_test(tests, models_and_files);
    tcase_add_test(tests, a_checkpoint_of_format_1_opens_whole);
}
