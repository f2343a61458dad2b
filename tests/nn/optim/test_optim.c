#include "support/answers.h"

/* A rule, and then its settings. */
static const struct {
    const char *name;
} specs[] = {{"sgd"},
             {"adam"},
             {"amsgrad"},
             {"adamw"},
             {"adamax"},
             {"nadam"},
             {"radam"},
             {"adagrad"},
             {"adadelta"},
             {"rmsprop"},
             {"asgd"},
             {"rprop"},
             {"sgd maximize=1 momentum=0.5 nesterov=1"},
             {"adam maximize=1 weight_decay=0.2"},
             {"nadam weight_decay=0.2 decoupled_weight_decay=1"},
             {"radam weight_decay=0.2 decoupled_weight_decay=1"},
             {"adagrad initial_accumulator_value=2"},
             {"rmsprop momentum=0.5 centered=1"},
             {"asgd t0=3"},
             {"rprop step_min=0.05 step_max=0.11"}};

static loft_optim from_spec(const char *spec, loft_params params) {
    char text[96], *rest;
    snprintf(text, sizeof text, "%s", spec);
    loft_optim optim = loft_optim_new(strtok_r(text, " ", &rest), params, 0.1);
    for (char *name; (name = strtok_r(NULL, "=", &rest));)
        loft_optim_set(optim, NULL, name, strtod(strtok_r(NULL, " ", &rest), NULL));
    return optim;
}

static loft_tensor wavy_loss(loft_params params) {
    loft_tensor w = loft_params_at(params, 0);
    return loft_sum(loft_add(loft_sin(loft_mul_scalar(w, 3)), loft_square(w)));
}

static void expect_answers(loft_params answers, loft_params got) {
    ck_assert_int_gt(loft_params_count(answers), 0);
    for (int i = 0; i < loft_params_count(answers); i++)
        EXPECT_CLOSE(loft_params_get(got, loft_params_name(answers, i)), loft_params_at(answers, i),
                     1e-11);
}

ROW_TEST(ordinary_and_differentiable_steps_are_pytorchs, specs) {
    LOFT_SCOPE(scope);
    loft_params params = table_of_one("w", loft_parameter(VECTOR(0.5, -1, 2, 0)));
    loft_params answers = answers_for("optimizer", row->name);
    loft_optim optim = from_spec(row->name, params);
    for (loft_inner_mode mode = LOFT_SECOND_ORDER; mode <= LOFT_ADAPT_ONLY; mode++) {
        LOFT_INNER_WITH(inner, params, optim, .mode = mode);
        for (int step = 0; step < 12; step++)
            loft_inner_step(inner, wavy_loss(loft_inner_params(inner)));
        expect_answers(answers,
                       loft_params_merge(loft_inner_params(inner), loft_inner_state(inner)));
    }
    for (int step = 0; step < 12; step++) {
        loft_backward(wavy_loss(params));
        loft_optim_step(optim);
    }
    expect_answers(answers, loft_params_merge(params, loft_optim_state(optim)));
}
END_TEST

typedef struct learned_setting {
    const char *name, *rule, *setting;
    double value;
} learned_setting;

/* Those that no oracle case learns. */
static const learned_setting learned[] = {
    {"adam eps_root", "adam", "eps_root", 0.01},
    {"adamax eps", "adamax", "eps", 0.01},
    {"adagrad initial_accumulator_value", "adagrad", "initial_accumulator_value", 0.5},
    {"adadelta eps", "adadelta", "eps", 0.01},
    {"rmsprop weight_decay", "rmsprop", "weight_decay", 0},
    {"rmsprop momentum", "rmsprop", "momentum", 0},
    {"asgd alpha", "asgd", "alpha", 0.75},
    {"rprop eta_plus", "rprop", "eta_plus", 1.2},
    {"rprop eta_minus", "rprop", "eta_minus", 0.5},
    {"rprop step_max", "rprop", "step_max", 0.11},
    {"adamw weight_decay", "adamw", "weight_decay", 0}};

static loft_tensor adapt_with_setting(const loft_tensor *in, int count, void *user) {
    (void)count;
    const learned_setting *s = user;
    LOFT_INNER(inner, table_of_one("w", in[0]), loft_optim_new(s->rule, LOFT_NO_PARAMS, 0.1));
    loft_inner_set_tensor(inner, NULL, s->setting, in[1]);
    for (int step = 0; step < 4; step++)
        loft_inner_step(inner, wavy_loss(loft_inner_params(inner)));
    return loft_yield(loft_params_at(loft_inner_params(inner), 0));
}

ROW_TEST(any_setting_can_be_learned, learned) {
    LOFT_SCOPE(scope);
    loft_tensor in[] = {VECTOR(0.7, -0.55, 2), scalar(row->value)};
    loft_check_grad(adapt_with_setting, in, 2, (void *)row, NULL);
    EXPECT_OK();
}
END_TEST

/* With a gradient of -1, each step adds the rate. */
static loft_tensor rates_of(const loft_schedule *schedule) {
    loft_params params = table_of_one("w", loft_parameter(scalar(0))),
                down = table_of_one("w", scalar(-1));
    loft_optim sgd = loft_sgd(params, 2);
    loft_optim_set_schedule(sgd, schedule);
    loft_tensor path[7] = {scalar(0)};
    for (int step = 1; step <= 3; step++) {
        loft_optim_step_from(sgd, down);
        path[step] = loft_detach(loft_params_at(params, 0));
    }
    LOFT_INNER(inner, params, sgd);
    for (int step = 4; step <= 6; step++) {
        loft_inner_step_from(inner, down);
        path[step] = loft_params_at(loft_inner_params(inner), 0);
    }
    return loft_yield(loft_sub(loft_stack(path + 1, 6, 0), loft_stack(path, 6, 0)));
}

START_TEST(schedules_carry_on_into_a_context) {
    LOFT_SCOPE(scope);
    EXPECT_VALUES(
        rates_of(LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_STEP, .period = 2, .factor = 0.5)),
        1e-14, 2, 2, 1, 1, 0.5, 0.5);
    EXPECT_VALUES(rates_of(LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE, .period = 3)),
                  1e-14, 2, 1.5, 0.5, 0, 0, 0);
    EXPECT_VALUES(rates_of(LOFT_OPTIONS(loft_schedule, .warmup_steps = 4)), 1e-14, 0.5, 1, 1.5, 2,
                  2, 2);
}
END_TEST

START_TEST(a_refused_step_changes_nothing) {
    LOFT_SCOPE(scope);
    const char *names[] = {"a", "b"};
    loft_params params = loft_params_copy(
        loft_params_from(names, (loft_tensor[]){scalar(1), scalar(2)}, 2), LOFT_WITH_GRAD);
    loft_params bad = loft_params_from(names, (loft_tensor[]){scalar(1), scalar(INFINITY)}, 2);
    loft_optim adam = loft_adam(params, 0.1);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    EXPECT_ERROR(loft_optim_step_from(adam, bad), NONFINITE, "\"b\"");
    EXPECT_ERROR(loft_optim_step(adam), GRADIENT, "loft_backward");
    LOFT_INNER(inner, params, adam);
    EXPECT_ERROR(loft_inner_step_from(inner, bad), NONFINITE, "\"b\"");
    EXPECT_VALUES(loft_params_flatten(params), 0, 1, 2);
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), 0, 1, 2);
    ck_assert_int_eq(
        loft_params_count(loft_optim_state(adam)) + loft_params_count(loft_inner_state(inner)), 0);
    ck_assert_int_eq(loft_inner_steps(inner), 0);
}
END_TEST

START_TEST(an_unknown_name_lists_the_valid_ones) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(VECTOR(1, 2));
    loft_optim adam = loft_adam(table_of_one("w", w), 0.1);
    EXPECT_ERROR(loft_optim_new("adamm", LOFT_NO_PARAMS, 1), ARGUMENT, "sgd, adam, amsgrad");
    EXPECT_ERROR(loft_optim_set(adam, NULL, "betas", 1), ARGUMENT,
                 "lr, maximize, refuse_nonfinite, beta1, beta2");
    EXPECT_ERROR(loft_optim_set(adam, NULL, "beta1", 1), ARGUMENT, "in [0, 1)");
    EXPECT_ERROR(loft_optim_set(adam, "head.*", "lr", 1), ARGUMENT, "matches none of: w");
    EXPECT_ERROR(loft_optim_set_tensor(adam, NULL, "lr", VECTOR(1, 2, 3)), SHAPE, "[3]");
    EXPECT_ERROR(loft_optim_set_tensor(adam, NULL, "lr", loft_exp(w)), ARGUMENT, "graph");
    EXPECT_ERROR(loft_sgd(table_of_one("x", scalar(1)), 1), ARGUMENT, "\"x\" is not a parameter");
    EXPECT_ERROR(loft_sgd(LOFT_NO_PARAMS, -1), ARGUMENT, "lr is -1");
}
END_TEST

/* A GRU cell, shared by all elements, turns each gradient into a step. */
static loft_tensor recurrent_update(loft_update *update, loft_tensor weight, loft_tensor grad,
                                    void *cell) {
    loft_tensor inputs[] = {loft_unsqueeze(grad, 1),
                            loft_unsqueeze(loft_update_state(update, "hidden"), 1)};
    loft_tensor hidden = loft_squeeze(loft_forward_with(*(loft_module *)cell, inputs, 2, NULL), 1);
    loft_update_set_state(update, "hidden", hidden);
    return loft_sub(weight, loft_mul(loft_update_setting(update, "gain"), hidden));
}

START_TEST(a_rule_can_be_a_network_with_state) {
    LOFT_SCOPE(scope);
    loft_module cell = seeded(loft_nn_gru_cell(1, 1, NULL), 1);
    loft_params params = table_of_one("w", loft_parameter(VECTOR(0.5, -1)));
    loft_optim optim = loft_optim_custom(
        LOFT_OPTIONS(loft_rule, .name = "recurrent", .update = recurrent_update, .user = &cell,
                     .settings = {{"gain", 0.3}}, .state = {"hidden"}),
        params, 0);
    loft_tensor by_hand = loft_watch(loft_params_at(params, 0)), hidden = LOFT_NONE;
    LOFT_INNER(inner, params, optim);
    for (int step = 0; step < 3; step++) {
        loft_inner_step(inner, wavy_loss(loft_inner_params(inner)));
        loft_tensor grad = grad_of(wavy_loss(table_of_one("w", by_hand)), by_hand);
        hidden = loft_forward_with(cell, (loft_tensor[]){loft_unsqueeze(grad, 1), hidden}, 2, NULL);
        by_hand = loft_sub(by_hand, loft_mul_scalar(loft_squeeze(hidden, 1), 0.3));
    }
    EXPECT_TABLES(loft_params_grad(wavy_loss(loft_inner_params(inner)), loft_module_params(cell)),
                  loft_params_grad(wavy_loss(table_of_one("w", by_hand)), loft_module_params(cell)),
                  1e-13);
    for (int step = 0; step < 3; step++)
        loft_optim_step_from(optim, loft_params_grad(wavy_loss(params), params));
    EXPECT_CLOSE(loft_params_at(params, 0), by_hand, 1e-14);
}
END_TEST

static loft_tensor changes_its_rate(loft_update *update, loft_tensor weight, loft_tensor grad,
                                    void *optim) {
    loft_optim_set_tensor(*(loft_optim *)optim, NULL, "lr", scalar(0.25));
    return loft_sub(weight, loft_mul(loft_update_setting(update, "lr"), grad));
}

START_TEST(a_rule_can_change_a_setting_for_the_next_step) {
    LOFT_SCOPE(scope);
    loft_params params = table_of_one("w", loft_parameter(scalar(1)));
    loft_optim optim;
    optim = loft_optim_custom(LOFT_OPTIONS(loft_rule, .update = changes_its_rate, .user = &optim),
                              params, 0);
    loft_tensor rate = scalar(0.5);
    loft_optim_set_tensor(optim, NULL, "lr", rate);
    loft_release(rate);
    for (int step = 0; step < 2; step++)
        loft_optim_step_from(optim, table_of_one("w", scalar(1)));
    EXPECT_VALUES(loft_params_flatten(params), 0, 1 - 0.5 - 0.25);
}
END_TEST

START_TEST(a_state_that_lacks_an_entry_is_refused) {
    static const char *const rules[] = {"adam",    "adamw",    "adamax",  "nadam", "radam",
                                        "adagrad", "adadelta", "rmsprop", "asgd",  "rprop"};
    for (int i = 0; i < COUNT(rules); i++) {
        LOFT_SCOPE(scope);
        loft_optim optim =
            loft_optim_new(rules[i], table_of_one("w", loft_parameter(scalar(1))), 0.1);
        loft_optim_step_from(optim, table_of_one("w", scalar(1)));
        loft_params state = loft_optim_state(optim);
        ck_assert_int_eq(loft_optim_load(optim, state, 1), LOFT_OK);
        for (int entry = 0; entry < loft_params_count(state); entry++) {
            char others[64];
            snprintf(others, sizeof others, "!%s", loft_params_name(state, entry));
            EXPECT_ERROR(loft_optim_load(optim, loft_params_select(state, others), 1), ARGUMENT,
                         others + 1);
        }
    }
}
END_TEST

START_TEST(a_schedule_is_checked_and_an_open_context_keeps_its_own) {
    LOFT_SCOPE(scope);
    loft_params params = table_of_one("w", loft_parameter(scalar(1)));
    loft_optim sgd = loft_sgd(params, 0.5);
    EXPECT_ERROR(loft_optim_set_schedule(
                     sgd, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_STEP, .period = 2)),
                 ARGUMENT, "a factor above 0");
    LOFT_INNER(inner, params, sgd);
    loft_optim_set_schedule(sgd, LOFT_OPTIONS(loft_schedule, .warmup_steps = 4));
    loft_inner_step_from(inner, table_of_one("w", scalar(1)));
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), 0, 0.5);
}
END_TEST

START_TEST(a_state_from_before_a_cast_loads) {
    LOFT_SCOPE(scope);
    loft_module model = loft_nn_linear(2, 2, NULL);
    loft_optim adam = loft_adam(loft_module_params(model), 0.1);
    loft_optim_step_from(adam, loft_module_params(model));
    loft_module_cast(model, LOFT_F64);
    loft_params state = loft_optim_state(adam);
    loft_optim_load(adam, state, 1);
    EXPECT_CLOSE(loft_params_get(loft_optim_state(adam), "bias.exp_avg"),
                 loft_params_get(state, "bias.exp_avg"), 0);
}
END_TEST

static loft_tensor casts_at_the_bias(loft_update *update, loft_tensor weight, loft_tensor grad,
                                     void *model) {
    if (!strcmp(loft_update_name(update), "bias")) {
        loft_module_cast(*(loft_module *)model, LOFT_F64);
        weight = loft_sub(weight, grad);
    }
    return weight;
}

START_TEST(a_rule_cannot_cast_the_model_in_mid_step) {
    LOFT_SCOPE(scope);
    loft_module model = loft_nn_linear(2, 2, LOFT_OPTIONS(loft_linear_options, .no_bias = true));
    loft_params params = loft_params_merge(loft_module_params(model),
                                           table_of_one("bias", loft_parameter(scalar(1))));
    loft_optim optim = loft_optim_custom(
        LOFT_OPTIONS(loft_rule, .update = casts_at_the_bias, .user = &model), params, 1);
    EXPECT_ERROR(loft_optim_step_from(optim, params), DTYPE, "a callback has cast");
    EXPECT_VALUES(loft_params_get(params, "bias"), 0, 1);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, ordinary_and_differentiable_steps_are_pytorchs);
    ADD_ROWS(tests, any_setting_can_be_learned);
    tcase_add_test(tests, schedules_carry_on_into_a_context);
    tcase_add_test(tests, a_refused_step_changes_nothing);
    tcase_add_test(tests, an_unknown_name_lists_the_valid_ones);
    tcase_add_test(tests, a_rule_can_be_a_network_with_state);
    tcase_add_test(tests, a_rule_can_change_a_setting_for_the_next_step);
    tcase_add_test(tests, a_state_that_lacks_an_entry_is_refused);
    tcase_add_test(tests, a_schedule_is_checked_and_an_open_context_keeps_its_own);
    tcase_add_test(tests, a_state_from_before_a_cast_loads);
    tcase_add_test(tests, a_rule_cannot_cast_the_model_in_mid_step);
}
