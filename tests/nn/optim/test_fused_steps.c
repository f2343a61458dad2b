/* A rule's one pass against its composite form, whose derivatives are those of ordinary ops. */
#include "support/expect.h"

enum {
    STEPS = 3
};

typedef struct rule_row {
    const char *name, *rule;
    const char *learned; /* a setting that is given as a tensor, besides lr */
    double value;
    const char *turned_on;
    int states; /* tensors that the rule remembers */
} rule_row;

static const rule_row rules[] = {{"sgd", "sgd", "momentum", 0.9, .states = 1},
                                 {"nesterov", "sgd", "momentum", 0.9, "nesterov", 1},
                                 {"adam", "adam", "eps", 0.01, .states = 2},
                                 {"adam in float64", "adam", "beta2", 0.9, .states = 2},
                                 {"amsgrad", "amsgrad", "eps", 0.01, .states = 3},
                                 {"adamw", "adamw", "weight_decay", 0.1, .states = 2},
                                 {"adamax", "adamax", "eps", 0.01, .states = 2},
                                 {"nadam", "nadam", "momentum_decay", 0.1, .states = 2},
                                 {"radam", "radam", "beta2", 0.9, .states = 2},
                                 {"adagrad", "adagrad", "lr_decay", 0.1, .states = 1},
                                 {"adadelta", "adadelta", "weight_decay", 0.1, .states = 2},
                                 {"rmsprop", "rmsprop", "momentum", 0.5, .states = 2},
                                 {"centered rmsprop", "rmsprop", "momentum", 0.5, "centered", 4},
                                 {"asgd", "asgd", "lambd", 0.1, .states = 1},
                                 {"rprop", "rprop", "eta_plus", 1.2, .states = 2}};

static loft_optim optimizer_of(const rule_row *row) {
    loft_optim optim = loft_optim_new(row->rule, LOFT_NO_PARAMS, 0.1);
    if (strcmp(row->rule, "rprop") != 0)
        loft_optim_set(optim, NULL, "weight_decay", 0.05);
    if (row->turned_on)
        loft_optim_set(optim, NULL, row->turned_on, 1);
    loft_optim_set(optim, NULL, row->learned, row->value);
    return optim;
}

static loft_tensor weight_of(loft_inner inner) {
    return loft_params_at(loft_inner_params(inner), 0);
}

static loft_tensor loss_of(loft_tensor w, loft_tensor x) {
    return loft_sum(loft_sin(loft_mul(w, x)));
}

enum {
    START,
    RATE,
    SETTING,
    DATA,
    INPUTS
};

/* A number that depends on the last weights, and on all of the state. */
static loft_tensor adapt(const rule_row *row, const loft_tensor *in) {
    LOFT_INNER(inner, table_of_one("w", in[START]), optimizer_of(row));
    loft_inner_set_tensor(inner, NULL, "lr", in[RATE]);
    loft_inner_set_tensor(inner, NULL, row->learned, in[SETTING]);
    for (int step = 0; step < STEPS; step++)
        loft_inner_step(inner, loss_of(weight_of(inner), in[DATA]));
    loft_tensor sum = loft_mean(loft_square(weight_of(inner)));
    loft_params state = loft_inner_state(inner);
    for (int i = 1; i < loft_params_count(state); i++)
        sum = loft_add(sum, loft_mean(loft_cast(loft_params_at(state, i), loft_dtype_of(sum))));
    return loft_yield(sum);
}

static void make_inputs(const rule_row *row, loft_dims shape, loft_dims rates, loft_tensor *in) {
    in[START] = loft_parameter(randn(1, shape));
    in[RATE] = loft_parameter(loft_add_scalar(loft_mul_scalar(randn(2, rates), 0.001), 0.01));
    in[SETTING] = loft_parameter(scalar(row->value));
    in[DATA] = randn(3, shape);
}

static loft_tensor flat_grads(loft_tensor y, const loft_tensor *in, bool create_graph) {
    loft_tensor grads[DATA];
    loft_grad_with(y, in, DATA, grads,
                   LOFT_OPTIONS(loft_grad_options, .create_graph = create_graph));
    for (int i = 0; i < DATA; i++)
        grads[i] = loft_reshape(grads[i], LOFT_DIMS(-1));
    return loft_concat(grads, DATA, 0);
}

/* The value, and derivatives of the orders 1 to `orders`, each along the one before. */
static loft_tensor derivatives(const rule_row *row, const loft_tensor *in, int orders, bool fuses) {
    loft_set_switch(LOFT_SWITCH_NO_FUSION, !fuses);
    loft_tensor y = adapt(row, in), all[4] = {loft_reshape(y, LOFT_DIMS(1))};
    for (int order = 1; order <= orders; order++) {
        all[order] = flat_grads(y, in, false);
        y = loft_mean(loft_tanh(flat_grads(y, in, true)));
    }
    loft_set_switch(LOFT_SWITCH_NO_FUSION, false);
    return loft_concat(all, orders + 1, 0);
}

ROW_TEST(every_order_equals_the_composite, rules) {
    const loft_dims rates[] = {LOFT_SCALAR, LOFT_DIMS(1, 1), LOFT_DIMS(5, 1), LOFT_DIMS(5, 7)};
    for (int i = 0; i < COUNT(rates); i++) {
        LOFT_SCOPE(scope);
        loft_tensor in[INPUTS];
        make_inputs(row, LOFT_DIMS(5, 7), rates[i], in);
        EXPECT_CLOSE(derivatives(row, in, 3, true), derivatives(row, in, 3, false), 1e-8);
    }
}
END_TEST

/* The gradient of this weight lies in the other order. */
ROW_TEST(a_large_weight_has_the_same_bits_on_any_threads, rules) {
    LOFT_SCOPE(scope);
    loft_tensor in[INPUTS];
    make_inputs(row, LOFT_DIMS(151, 149), LOFT_SCALAR, in);
    in[DATA] = loft_transpose(randn(3, LOFT_DIMS(149, 151)), 0, 1);
    int threads = loft_threads();
    loft_set_threads(1);
    loft_tensor alone = flat_grads(adapt(row, in), in, false);
    loft_set_threads(3);
    EXPECT_CLOSE(flat_grads(adapt(row, in), in, false), alone, 0);
    loft_set_threads(threads);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    EXPECT_CLOSE(alone, flat_grads(adapt(row, in), in, false), 1e-9);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, false);
}
END_TEST

typedef struct lane_job {
    const rule_row *row;
    const loft_tensor *in;
} lane_job;

static loft_tensor adapt_to_task(loft_task *task, void *user) {
    const lane_job *job = user;
    const loft_tensor *in = job->in;
    loft_tensor own[] = {in[START], in[RATE], in[SETTING], loft_task_input(task, 0)};
    loft_backward(adapt(job->row, own));
    return LOFT_NONE;
}

ROW_TEST(lanes_add_up_to_their_tasks, rules) {
    enum {
        TASKS = 9
    };
    LOFT_SCOPE(scope);
    loft_tensor in[INPUTS], data = randn(4, LOFT_DIMS(TASKS, 5, 13)), sum = scalar(0);
    make_inputs(row, LOFT_DIMS(5, 13), LOFT_SCALAR, in);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = adapt_to_task, .user = &(lane_job){row, in},
                                .inputs = &data, .input_count = 1, .lanes = TASKS));
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    for (int task = 0; task < TASKS; task++) {
        in[DATA] = loft_select(data, 0, task);
        sum = loft_add(sum, adapt(row, in));
    }
    for (int i = 0; i < DATA; i++)
        EXPECT_CLOSE(loft_stored_grad(in[i]), loft_grad(sum, in[i]), 1e-10);
    loft_set_switch(LOFT_SWITCH_NO_FUSION, false);
}
END_TEST

/* The launches since the last call, by the profiler's table. */
static int count_launches(void) {
    FILE *stream = tmpfile();
    loft_profile_print(stream);
    int total = 0;
    const char *line = strchr(text_of(stream), '\n');
    for (; line && line[1]; line = strchr(line + 1, '\n'))
        total += (int)strtol(strchr(line, ' '), NULL, 10);
    return total;
}

ROW_TEST(a_step_and_its_derivative_are_one_launch_each, rules) {
    LOFT_SCOPE(scope);
    const loft_dims shape = LOFT_DIMS(100);
    loft_tensor w = loft_watch(randn(1, shape)), grad = loft_watch(randn(2, shape));
    LOFT_INNER(inner, table_of_one("w", w), optimizer_of(row));
    loft_inner_step_from(inner, table_of_one("w", randn(3, shape)));
    loft_tensor in[] = {weight_of(inner), loft_watch(grad)}, grads[2];
    const loft_grad_options *seeded = LOFT_OPTIONS(loft_grad_options, .seed = randn(4, shape));
    loft_set_switch(LOFT_SWITCH_PROFILE, true);
    loft_inner_step_from(inner, table_of_one("w", in[1]));
    ck_assert_int_eq(count_launches(), 1);
    loft_grad_with(weight_of(inner), in, 2, grads, seeded);
    ck_assert_int_le(count_launches(), 1); /* Rprop has nothing to compute */
    loft_set_switch(LOFT_SWITCH_PROFILE, false);
    EXPECT_OK();
}
END_TEST

static int64_t saved_by_steps(const rule_row *row, loft_optim optim, int steps) {
    LOFT_SCOPE(scope);
    const loft_dims shape = LOFT_DIMS(1000);
    loft_tensor w = loft_watch(randn(1, shape)), rate = loft_watch(scalar(0.1));
    LOFT_INNER(inner, table_of_one("w", w), optim);
    loft_inner_set_tensor(inner, NULL, "lr", rate);
    for (int step = 0; step < steps; step++)
        loft_inner_step_from(inner, table_of_one("w", loft_watch(randn(2 + step, shape))));
    ck_assert_msg(!loft_error_status(), "%s: %s", row->name, pending_message());
    return loft_memory_snapshot().kinds[LOFT_MEMORY_SAVED].bytes / (1000 * (int64_t)sizeof(double));
}

ROW_TEST(a_step_saves_only_weights_state_and_gradient, rules) {
    LOFT_SCOPE(scope);
    loft_optim optim = optimizer_of(row);
    ck_assert_int_le(saved_by_steps(row, optim, 4) - saved_by_steps(row, optim, 3),
                     2 + row->states);
}
END_TEST

START_TEST(momentum_with_a_learned_rate_saves_its_buffer_alone) {
    LOFT_SCOPE(scope);
    loft_optim optim = optimizer_of(&rules[0]);
    ck_assert_int_eq(saved_by_steps(&rules[0], optim, 4), 4);
}
END_TEST

static loft_tensor triple(loft_tensor grad, void *user) {
    (void)user;
    return loft_mul_scalar(grad, 3);
}

/* After the second step, m = 0.9 g + g and w = -0.1 g - 0.1 m. So the sum of w + 2 m has the
 * gradient 2 - 0.1 for m, and -0.1 + 1.9 times that for g. */
START_TEST(the_state_has_the_gradient_that_comes_through_its_own_step) {
    LOFT_SCOPE(scope);
    loft_tensor g = loft_watch(VECTOR(1, 2));
    LOFT_INNER(inner, table_of_one("w", loft_watch(VECTOR(0, 0))), loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_inner_set(inner, NULL, "momentum", 0.9);
    for (int step = 0; step < 2; step++)
        loft_inner_step_from(inner, table_of_one("w", g));
    loft_tensor m = loft_params_get(loft_inner_state(inner), "w.momentum_buffer"), grads[2];
    EXPECT_VALUES(loft_grad(loft_sum(weight_of(inner)), m), 1e-15, -0.1, -0.1);
    loft_tensor loss = loft_sum(loft_add(weight_of(inner), loft_mul_scalar(m, 2)));
    loft_grad_with(loss, (loft_tensor[]){m, g}, 2, grads, NULL);
    EXPECT_VALUES(grads[0], 1e-15, 1.9, 1.9);
    EXPECT_VALUES(grads[1], 1e-15, 3.51, 3.51);
    loft_on_grad(m, triple, NULL);
    EXPECT_VALUES(loft_grad(loss, g), 1e-15, 10.73, 10.73);
}
END_TEST

START_TEST(the_state_has_no_path_to_the_rate_of_its_own_step) {
    LOFT_SCOPE(scope);
    loft_tensor g = loft_watch(VECTOR(1, 2)), rate = loft_watch(scalar(0.1));
    LOFT_INNER(inner, table_of_one("w", loft_watch(VECTOR(0, 0))), loft_adam(LOFT_NO_PARAMS, 0));
    loft_inner_set_tensor(inner, NULL, "lr", rate);
    loft_inner_step_from(inner, table_of_one("w", g));
    loft_tensor mean = loft_sum(loft_params_get(loft_inner_state(inner), "w.exp_avg"));
    EXPECT_VALUES(loft_grad(mean, g), 1e-15, 0.1, 0.1);
    EXPECT_ERROR(loft_grad(mean, rate), GRADIENT, "");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, every_order_equals_the_composite);
    ADD_ROWS(tests, a_large_weight_has_the_same_bits_on_any_threads);
    ADD_ROWS(tests, lanes_add_up_to_their_tasks);
    ADD_ROWS(tests, a_step_and_its_derivative_are_one_launch_each);
    ADD_ROWS(tests, a_step_saves_only_weights_state_and_gradient);
    tcase_add_test(tests, momentum_with_a_learned_rate_saves_its_buffer_alone);
    tcase_add_test(tests, the_state_has_the_gradient_that_comes_through_its_own_step);
    tcase_add_test(tests, the_state_has_no_path_to_the_rate_of_its_own_step);
}
