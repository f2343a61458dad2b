/* Cases that users of other libraries have reported, with answers from arithmetic. */
#include "loft/data.h"
#include "meta/cases.h"

#include <unistd.h>

#define EXACT 1e-12

static const struct {
    const char *name;
    int steps;
    double fast, for_w, for_lr;
} base_cases[] = {{"1 step", 1, 0.2, -2.88, -7.2}, {"2 steps", 2, 0.36, -2.0992, -10.496}};

ROW_TEST(the_base_case, base_cases) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    loft_backward(take_steps(inner, row->steps));
    EXPECT_VALUES(fast(inner), EXACT, row->fast);
    EXPECT_VALUES(loft_stored_grad(b.w), EXACT, row->for_w);
    EXPECT_VALUES(loft_stored_grad(b.lr), EXACT, row->for_lr);
}
END_TEST

START_TEST(first_order_trains_and_adapt_only_refuses) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER_WITH(first, b.params, b.optim, .mode = LOFT_FIRST_ORDER);
    loft_backward(take_steps(first, 1));
    LOFT_INNER_WITH(only, b.params, b.optim, .mode = LOFT_ADAPT_ONLY);
    loft_tensor loss = loft_add(take_steps(only, 1), b.w);
    EXPECT_VALUES(fast(only), EXACT, 0.2);
    EXPECT_ERROR(loft_backward(loss), GRADIENT, "adapt-only");
    EXPECT_ERROR(loft_grad(loss, b.w), GRADIENT, "adapt-only");
    EXPECT_VALUES(loft_stored_grad(b.w), EXACT, -3.6);
    EXPECT_VALUES(loft_stored_grad(b.lr), EXACT, -7.2);
}
END_TEST

START_TEST(a_detached_start) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER_WITH(inner, b.params, b.optim, .start = LOFT_START_DETACHED);
    loft_tensor loss = take_steps(inner, 1);
    EXPECT_VALUES(loft_params_flatten(loft_params_grad(loss, loft_inner_params_at(inner, 0))),
                  EXACT, -2.88);
    EXPECT_ERROR(loft_params_grad(loss, b.params), GRADIENT, "does not depend on \"w\"");
    EXPECT_VALUES(b.w, 0, 0);
}
END_TEST

static const struct {
    const char *name;
    const char *rule;
    double eps;
    const char *setting; /* a further one, or null */
    double value;
} dividing_rules[] = {
    {"adam", "adam", 0.5},       {"adam with eps_root alone", "adam", 0, "eps_root", 0.25},
    {"rmsprop", "rmsprop", 0.5}, {"centered rmsprop", "rmsprop", 0.5, "centered", 1},
    {"adagrad", "adagrad", 0.5}, {"adamax", "adamax", 0.5}};

ROW_TEST(a_zero_inner_gradient, dividing_rules) {
    LOFT_SCOPE(scope);
    base b = make_base(row->rule, 1);
    loft_set_switch(LOFT_SWITCH_CHECK_NAN, true);
    loft_optim_set(b.optim, NULL, "eps", row->eps);
    if (row->setting)
        loft_optim_set(b.optim, NULL, row->setting, row->value);
    LOFT_INNER(inner, b.params, b.optim);
    EXPECT_VALUES(loft_grad(take_steps(inner, 1), b.w), EXACT, -1.2);
}
END_TEST

static const struct {
    const char *name;
    double gradient;
} zero_settings[] = {{"momentum", -0.264}, {"weight_decay", 0.264}};

ROW_TEST(settings_at_zero_have_gradients, zero_settings) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0.5);
    LOFT_INNER(inner, b.params, b.optim);
    loft_tensor setting = loft_watch(scalar(0));
    loft_inner_set_tensor(inner, NULL, row->name, setting);
    EXPECT_VALUES(loft_grad(take_steps(inner, 2), setting), EXACT, row->gradient);
}
END_TEST

START_TEST(the_gradient_of_beta2) {
    LOFT_SCOPE(scope);
    base b = make_base("adam", 0.5);
    loft_tensor beta2 = loft_parameter(scalar(0.9));
    loft_optim_set_tensor(b.optim, NULL, "beta2", beta2);
    LOFT_INNER(inner, b.params, b.optim);
    EXPECT_VALUES(loft_grad(take_steps(inner, 2), beta2), 5e-7, 0.015903);
}
END_TEST

START_TEST(a_rate_for_each_step) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_tensor rates = loft_parameter(VECTOR(0.1, 0.05));
    LOFT_INNER(inner, b.params, b.optim);
    for (int step = 0; step < 2; step++) {
        loft_inner_set_each(inner, "lr", table_of_one("w", loft_select(rates, 0, step)));
        take_steps(inner, 1);
    }
    loft_backward(take_steps(inner, 0));
    EXPECT_VALUES(fast(inner), EXACT, 0.28);
    EXPECT_VALUES(loft_stored_grad(b.w), EXACT, -2.4768);
    EXPECT_VALUES(loft_stored_grad(rates), EXACT, -6.192, -5.504);
}
END_TEST

START_TEST(write_back) {
    LOFT_SCOPE(scope);
    base b = make_base("adam", 0);
    loft_backward(miss(b.w, 1));
    loft_optim_step(b.optim);
    loft_params before = loft_params_select(loft_optim_state(b.optim), "!*step");
    loft_tensor w_before = loft_detach(b.w);
    LOFT_INNER(inner, b.params, b.optim);
    take_steps(inner, 1);
    EXPECT_TABLES(loft_params_select(loft_optim_state(b.optim), "!*step"), before, 0);
    loft_inner_write_back(inner, LOFT_WRITE_STATE);
    EXPECT_CLOSE(b.w, w_before, 0);
    loft_inner_write_back(inner, LOFT_WRITE_WEIGHTS);
    loft_backward(miss(b.w, 1));
    loft_optim_step(b.optim);
    EXPECT_VALUES(b.w, 5e-12, 0.29841372705);
    EXPECT_VALUES(loft_params_get(loft_optim_state(b.optim), "w.step"), 0, 3);
}
END_TEST

START_TEST(truncation) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    take_steps(inner, 1);
    loft_inner_truncate(inner);
    EXPECT_VALUES(loft_grad(take_steps(inner, 1), b.lr), EXACT, -5.248);
    EXPECT_VALUES(fast(inner), EXACT, 0.36);
    EXPECT_ERROR(loft_inner_params_at(inner, 0), INDEX, "step 0");
}
END_TEST

static loft_tensor statistics(loft_params buffers) {
    return loft_params_flatten(loft_params_select(buffers, "running_*"));
}

START_TEST(running_statistics) {
    LOFT_SCOPE(scope);
    loft_module norm = seeded(loft_nn_batch_norm(1, NULL), 1);
    LOFT_INNER(inner, norm, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_inner_forward(inner, COLUMN(1, 3));
    EXPECT_VALUES(statistics(loft_inner_buffers(inner)), EXACT, 0.2, 1.1);
    loft_inner_write_back(inner, LOFT_WRITE_WEIGHTS);
    EXPECT_VALUES(statistics(loft_module_buffers(norm)), 0, 0, 1);
    loft_inner_write_back(inner, LOFT_WRITE_BUFFERS);
    EXPECT_VALUES(statistics(loft_module_buffers(norm)), EXACT, 0.2, 1.1);
}
END_TEST

static loft_tensor first_output(loft_inner inner, loft_tensor x, loft_norm_mode norm) {
    return loft_select(
        loft_inner_forward_with(inner, &x, 1, LOFT_OPTIONS(loft_forward_options, .norm = norm)), 0,
        0);
}

START_TEST(query_leakage_through_batch_norm) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(LOFT_SEQUENTIAL(loft_nn_batch_norm(1, NULL), loft_nn_dropout(0.9)), 1);
    LOFT_INNER_WITH(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1), .dropout = LOFT_DROPOUT_OFF);
    EXPECT_VALUES(first_output(inner, COLUMN(1, 3), LOFT_NORM_RUNNING), 1e-9, 0.999995);
    EXPECT_VALUES(first_output(inner, COLUMN(1, 3), LOFT_NORM_BATCH), 1e-9, -0.999995);
    EXPECT_VALUES(first_output(inner, COLUMN(1, -1), LOFT_NORM_BATCH), 1e-9, 0.999995);
    EXPECT_ERROR(first_output(inner, COLUMN(1, 3), LOFT_NORM_FROZEN), ARGUMENT,
                 "LOFT_NORM_SUPPORT");
    loft_tensor support = loft_watch(COLUMN(1, 3));
    first_output(inner, support, LOFT_NORM_SUPPORT);
    EXPECT_VALUES(first_output(inner, COLUMN(1, 3), LOFT_NORM_FROZEN), 1e-9, -0.999995);
    loft_tensor frozen = first_output(inner, COLUMN(1, -1), LOFT_NORM_FROZEN);
    EXPECT_VALUES(frozen, 1e-9, -0.999995);
    EXPECT_VALUES(loft_grad(frozen, support), 2e-5, -1, 0); /* the statistics keep their graph */
}
END_TEST

START_TEST(only_part_adapts) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(0.5)), u = loft_parameter(scalar(1));
    loft_params params = loft_params_from((const char *[]){"w", "u"}, (loft_tensor[]){w, u}, 2);
    LOFT_INNER_WITH(inner, params, loft_sgd(params, 0.1), .adapt = "w");
    loft_tensor fast_u = loft_params_get(loft_inner_params(inner), "u");
    loft_inner_step(inner, miss(loft_mul(fast(inner), fast_u), 1));
    loft_backward(miss(loft_mul(fast(inner), fast_u), 2));
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), EXACT, 0.6, 1);
    EXPECT_VALUES(loft_params_flatten(loft_params_stored_grads(params)), EXACT, -2.24, -1.68);
}
END_TEST

static const struct {
    const char *name;
    loft_inner_mode mode;
} modes[] = {{"second order", LOFT_SECOND_ORDER},
             {"first order", LOFT_FIRST_ORDER},
             {"adapt only", LOFT_ADAPT_ONLY}};

ROW_TEST(unused_and_frozen_weights_stay_put, modes) {
    LOFT_SCOPE(scope);
    loft_params params =
        loft_params_copy(loft_params_from((const char *[]){"w", "frozen", "unused"},
                                          (loft_tensor[]){scalar(0), scalar(2), scalar(3)}, 3),
                         LOFT_WITH_GRAD);
    loft_params_set_grad(loft_params_select(params, "frozen"), LOFT_WITHOUT_GRAD);
    LOFT_INNER_WITH(inner, params, loft_optim_new("adamw", params, 0.1), .mode = row->mode);
    loft_inner_step(inner,
                    miss(loft_add(fast(inner), loft_params_at(loft_inner_params(inner), 1)), 9));
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), 1e-9, 0.1, 2, 3);
}
END_TEST

/* The 1e-6 that is added to the norm moves the answers by less than that. */
START_TEST(clipping_differentiates_the_norm) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(VECTOR(0, 0));
    for (int at_target = 0; at_target < 2; at_target++) {
        LOFT_INNER_WITH(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1), .clip_norm = 1);
        loft_inner_step(inner,
                        miss(loft_sub(fast(inner), at_target ? VECTOR(0, 0) : VECTOR(1.5, 2)), 0));
        EXPECT_VALUES(fast(inner), 1e-7, at_target ? 0 : 0.06, at_target ? 0 : 0.08);
        EXPECT_VALUES(loft_grad(loft_select(fast(inner), 0, 0), w), 1e-7, at_target ? 0.8 : 0.9744,
                      at_target ? 0 : 0.0192);
    }
}
END_TEST

START_TEST(reweighting_from_zero_weights) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    loft_module_load(model, table_of_one("weight", COLUMN(0)), NULL, NULL);
    loft_reweighting problem = {sizeof problem,
                                model,
                                loft_sgd(LOFT_NO_PARAMS, 0.1),
                                COLUMN(1, 1, 1),
                                COLUMN(1, -1, 3),
                                COLUMN(1),
                                COLUMN(2),
                                loft_mse_each};
    LOFT_INNER(inner, model, problem.optim);
    loft_tensor e = loft_watch(VECTOR(0, 0, 0));
    loft_inner_step(inner, loft_sum(loft_mul(
                               e, loft_mse_each(loft_inner_forward(inner, problem.x), problem.y))));
    EXPECT_VALUES(loft_grad(miss(fast(inner), 2), e), EXACT, -0.8, 0.8, -2.4);
    EXPECT_VALUES(loft_reweight_examples(&problem), EXACT, 0.25, 0, 0.75);
    problem.y = COLUMN(-1, -2, -3);
    EXPECT_VALUES(loft_reweight_examples(&problem), 0, 0, 0, 0);
    problem.loss_each = loft_mse;
    EXPECT_ERROR(loft_reweight_examples(&problem), SHAPE, "not a loss for each");
}
END_TEST

static loft_module tied_pair(void) {
    const loft_linear_options *no_bias = LOFT_OPTIONS(loft_linear_options, .no_bias = true);
    loft_module first = loft_nn_linear(1, 1, no_bias), second = loft_nn_linear(1, 1, no_bias);
    loft_module_add_param(second, "weight", loft_params_at(loft_module_params(first), 0));
    return seeded(LOFT_SEQUENTIAL(first, second), 1);
}

START_TEST(tied_weights) {
    LOFT_SCOPE(scope);
    loft_module saved = tied_pair(), model = loft_module_clone(tied_pair());
    loft_module_load(saved, table_of_one("1.weight", COLUMN(0.5)), NULL, NULL);
    char path[] = "/tmp/loft-tied-XXXXXX";
    close(mkstemp(path));
    loft_safetensors_save(path, loft_module_state(saved), NULL);
    loft_params state = loft_safetensors_load(path), params = loft_module_params(model);
    unlink(path);
    EXPECT_ERROR(loft_module_load(model,
                                  loft_params_merge(state, table_of_one("1.weight", COLUMN(9))),
                                  NULL, NULL),
                 ARGUMENT, "tied");
    loft_module_load(model, state, NULL, NULL);
    loft_optim sgd = loft_sgd(params, 0.1);
    loft_optim_set(sgd, NULL, "momentum", 0.9);
    LOFT_INNER(inner, model, sgd);
    loft_inner_step(inner, miss(loft_inner_forward(inner, COLUMN(1)), 1));
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), EXACT, 0.65);
    ck_assert_int_eq(
        loft_params_count(loft_params_select(loft_inner_state(inner), "*momentum_buffer")), 1);
    EXPECT_VALUES(loft_params_flatten(
                      loft_params_grad(miss(loft_inner_forward(inner, COLUMN(1)), 2), params)),
                  EXACT, -4.51165);
}
END_TEST

START_TEST(soft_labels) {
    LOFT_SCOPE(scope);
    loft_tensor p = loft_watch(loft_unsqueeze(VECTOR(0.75, 0.25), 0));
    LOFT_INNER(inner, table_of_one("logits", loft_full_like(p, 0)), loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_inner_step(inner, loft_kl_div(loft_log_softmax(fast(inner), 1), p));
    EXPECT_VALUES(fast(inner), EXACT, 0.025, -0.025);
    EXPECT_VALUES(loft_grad(loft_cross_entropy(fast(inner), LABELS(0)), p), 5e-6, -0.04875,
                  0.04875);
}
END_TEST

static loft_tensor sigmoid_rate(loft_update *update, loft_tensor weight, loft_tensor grad,
                                void *a) {
    (void)update;
    return loft_sub(weight, loft_mul(loft_sigmoid(*(loft_tensor *)a), grad));
}

START_TEST(a_learned_rule) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_tensor a = loft_parameter(scalar(log(1.0 / 9)));
    loft_optim rule =
        loft_optim_custom(LOFT_OPTIONS(loft_rule, .update = sigmoid_rate, .user = &a), b.params, 0);
    for (int iteration = 0; iteration < 2; iteration++) {
        LOFT_INNER(inner, b.params, rule);
        loft_backward(take_steps(inner, 1));
        EXPECT_VALUES(loft_stored_grad(a), EXACT, -0.648);
        loft_params_clear_grads(table_of_one("a", a));
    }
}
END_TEST

static loft_tensor task_with_targets(loft_task *task, void *user) {
    const base *b = user;
    LOFT_INNER(inner, b->params, b->optim);
    loft_inner_step(inner, miss(loft_sub(fast(inner), loft_task_input(task, 0)), 0));
    loft_backward(miss(loft_sub(fast(inner), loft_task_input(task, 1)), 0));
    return loft_yield(fast(inner));
}

static const struct {
    const char *name;
    int threads, lanes;
} ways_to_run[] = {{"in turn", 1, 0}, {"on threads", 2, 1}, {"in lanes", 1, 2}};

ROW_TEST(two_tasks_average_their_gradients, ways_to_run) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_set_threads(row->threads);
    loft_tensor targets[] = {VECTOR(1, -1), VECTOR(2, 0)};
    EXPECT_VALUES(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = task_with_targets, .user = &b,
                                              .inputs = targets, .input_count = 2, .average = true,
                                              .lanes = row->lanes)),
                  EXACT, 0.2, -0.2);
    EXPECT_VALUES(loft_stored_grad(b.w), EXACT, -1.6);
}
END_TEST

START_TEST(a_long_unroll) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    loft_inner_set(inner, NULL, "lr", 0.01);
    EXPECT_VALUES(loft_grad(take_steps(inner, 100), b.w), 1e-10, -0.3004150050);
    EXPECT_VALUES(fast(inner), 1e-10, 0.8673804441);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, the_base_case);
    tcase_add_test(tests, first_order_trains_and_adapt_only_refuses);
    tcase_add_test(tests, a_detached_start);
    ADD_ROWS(tests, a_zero_inner_gradient);
    ADD_ROWS(tests, settings_at_zero_have_gradients);
    tcase_add_test(tests, the_gradient_of_beta2);
    tcase_add_test(tests, a_rate_for_each_step);
    tcase_add_test(tests, write_back);
    tcase_add_test(tests, truncation);
    tcase_add_test(tests, running_statistics);
    tcase_add_test(tests, query_leakage_through_batch_norm);
    tcase_add_test(tests, only_part_adapts);
    ADD_ROWS(tests, unused_and_frozen_weights_stay_put);
    tcase_add_test(tests, clipping_differentiates_the_norm);
    tcase_add_test(tests, reweighting_from_zero_weights);
    tcase_add_test(tests, tied_weights);
    tcase_add_test(tests, soft_labels);
    tcase_add_test(tests, a_learned_rule);
    ADD_ROWS(tests, two_tasks_average_their_gradients);
    tcase_add_test(tests, a_long_unroll);
}
