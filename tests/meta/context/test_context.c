#include "meta/cases.h"

START_TEST(inner_gradients_stop_at_the_fast_weights) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    loft_inner_step(inner, loft_add(miss(fast(inner), 1), miss(b.w, 1)));
    EXPECT_VALUES(fast(inner), 1e-15, 0.2);
    EXPECT_ERROR(loft_inner_step(inner, miss(b.w, 1)), GRADIENT, "no adapted weight");
}
END_TEST

START_TEST(past_weights_are_held_on_request) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER_WITH(inner, b.params, b.optim, .keep_past = true);
    loft_tensor loss = take_steps(inner, 3);
    EXPECT_VALUES(loft_params_flatten(loft_inner_params_at(inner, 2)), 1e-15, 0.36);
    EXPECT_VALUES(loft_params_flatten(loft_params_grad(loss, loft_inner_params_at(inner, 1))),
                  1e-14, 2 * (0.488 - 2) * 0.64);
    EXPECT_ERROR(loft_inner_params_at(inner, 4), INDEX, "step 4");
    LOFT_INNER(lean, b.params, b.optim);
    take_steps(lean, 3);
    EXPECT_ERROR(loft_inner_params_at(lean, 1), INDEX, "keep_past");
}
END_TEST

static loft_params triple(loft_params grads, void *user) {
    (void)user;
    return loft_params_scale(grads, scalar(3));
}

START_TEST(gradients_are_edited_and_then_clipped) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(VECTOR(0, 0.5));
    LOFT_INNER_WITH(inner, table_of_one("w", w), loft_sgd(LOFT_NO_PARAMS, 0.1),
                    .edit_grads = triple, .clip_value = 4);
    take_steps(inner, 1);
    EXPECT_VALUES(fast(inner), 1e-15, 0.4, 0.8);
    EXPECT_VALUES(loft_grad(loft_sum(fast(inner)), w), 1e-15, 1, 0.4);
}
END_TEST

START_TEST(a_projection_is_differentiated) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(inner, b.params, b.optim);
    take_steps(inner, 1);
    loft_inner_replace(inner, table_of_one("w", loft_square(fast(inner))));
    take_steps(inner, 1);
    EXPECT_VALUES(fast(inner), 1e-15, 0.232);
    EXPECT_VALUES(loft_grad(fast(inner), b.w), 1e-15, 0.8 * 0.4 * 0.8);
    EXPECT_ERROR(loft_inner_replace(inner, table_of_one("w", VECTOR(1))), SHAPE, "[1]");
}
END_TEST

/* The nested step takes w to 0.8 w + 0.2, and the outer one descends (0.8 w - 1.8)^2 from there. */
START_TEST(a_context_nests_in_another) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    LOFT_INNER(outer, b.params, b.optim);
    {
        LOFT_INNER(nested, outer, b.optim);
        loft_inner_step(outer, take_steps(nested, 1));
    }
    EXPECT_VALUES(fast(outer), 1e-15, 0.288);
    EXPECT_VALUES(loft_grad(fast(outer), b.w), 1e-15, 1 - 0.1 * 2 * 0.64);
}
END_TEST

/* An energy model: its output takes two steps down (y - w x)^2 from 0, and so is 0.36 w x. */
static loft_tensor minimise_energy(loft_call *call, void *user) {
    (void)user;
    loft_tensor target = loft_mul(loft_call_get(call, "w"), loft_call_input(call, 0));
    LOFT_INNER(inner, table_of_one("y", loft_full_like(target, 0)), loft_sgd(LOFT_NO_PARAMS, 0.1));
    for (int step = 0; step < 2; step++)
        loft_inner_step(inner, miss(loft_sub(fast(inner), target), 0));
    return loft_yield(fast(inner));
}

START_TEST(a_context_runs_inside_a_forward) {
    LOFT_SCOPE(scope);
    loft_module model = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = minimise_energy));
    loft_module_add_param(model, "w", scalar(2));
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_inner_step(inner, miss(loft_inner_forward(inner, scalar(5)), 0));
    EXPECT_VALUES(fast(inner), 1e-14, 2 * 0.352);
    EXPECT_VALUES(loft_params_flatten(loft_params_grad(fast(inner), loft_module_params(model))),
                  1e-14, 0.352);
    LOFT_NO_GRAD(testing);
    EXPECT_VALUES(loft_forward(model, scalar(5)), 1e-14, 3.6);
}
END_TEST

START_TEST(a_snapshot_outlives_its_context) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet(), snapshot;
    loft_module_set_training(model, false);
    loft_tensor x = SMALL_IMAGES(1), before = loft_detach(loft_forward(model, x)), adapted;
    {
        LOFT_INNER_WITH(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.5), .norm = LOFT_NORM_BATCH);
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), loft_arange(3)));
        adapted = loft_yield(loft_inner_forward_with(
            inner, &x, 1, LOFT_OPTIONS(loft_forward_options, .norm = LOFT_NORM_RUNNING)));
        snapshot = loft_module_keep(loft_inner_snapshot(inner));
    }
    EXPECT_CLOSE(loft_forward(snapshot, x), adapted, 0);
    EXPECT_APART(adapted, before, 0.01);
    loft_module_init(snapshot, loft_key_from(9));
    EXPECT_CLOSE(loft_forward(model, x), before, 0);
    loft_release(snapshot);
}
END_TEST

START_TEST(a_key_replays_dropout_and_nothing_else_does) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet();
    loft_tensor x = SMALL_IMAGES(1), y[4];
    for (int i = 0; i < 4; i++) {
        LOFT_INNER_WITH(inner, model, loft_sgd(LOFT_NO_PARAMS, 0),
                        .key = i < 2 ? loft_key_from(5) : (loft_key){0});
        y[i] = loft_yield(loft_inner_forward(inner, x));
        loft_inner_step(inner, loft_sum(y[i]));
        EXPECT_APART(loft_inner_forward(inner, x), y[i], 0);
    }
    EXPECT_CLOSE(y[0], y[1], 0);
    EXPECT_APART(y[2], y[3], 0);
}
END_TEST

START_TEST(a_context_that_would_do_nothing_is_refused) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet();
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    EXPECT_ERROR(loft_inner_open(model, sgd, LOFT_OPTIONS(loft_inner_options, .adapt = "head.*")),
                 ARGUMENT, "0.weight");
    EXPECT_ERROR(loft_inner_open(model, loft_sgd(loft_module_params(small_convnet()), 1), NULL),
                 ARGUMENT, "no weight would adapt");
    loft_optim_set(sgd, "*.bais", "lr", 1);
    EXPECT_ERROR(loft_inner_open(model, sgd, NULL), ARGUMENT, "*.bais");
}
END_TEST

/* "c" has the name of the optimizer's third parameter, but that is in the table too, as "d". */
START_TEST(each_weight_of_a_table_matches_by_identity_or_by_name) {
    LOFT_SCOPE(scope);
    const char *names[] = {"a", "b", "c", "frozen", "d"};
    loft_tensor own[4], given[5];
    for (int i = 0; i < 4; i++) {
        own[i] = loft_parameter(scalar(1));
        given[i] = i == 0 ? own[i] : loft_watch(scalar(1));
    }
    given[4] = own[2];
    loft_params params = loft_params_from(names, own, 4);
    loft_params_set_grad(loft_params_select(params, "frozen"), LOFT_WITHOUT_GRAD);
    LOFT_INNER(inner, loft_params_from(names, given, 5), loft_sgd(params, 0.25));
    loft_inner_step(inner, loft_sum(loft_params_flatten(loft_inner_params(inner))));
    EXPECT_VALUES(loft_params_flatten(loft_inner_params(inner)), 0, 0.75, 0.75, 1, 1, 0.75);
}
END_TEST

static loft_params drop_all(loft_params grads, void *user) {
    (void)grads, (void)user;
    return loft_params_from(NULL, NULL, 0);
}

START_TEST(a_setting_or_step_that_reaches_no_weight_is_refused) {
    LOFT_SCOPE(scope);
    LOFT_INNER_WITH(inner, small_convnet(), loft_sgd(LOFT_NO_PARAMS, 0.1), .adapt = "6.*",
                    .edit_grads = drop_all);
    EXPECT_ERROR(loft_inner_set(inner, "0.*", "lr", 1), ARGUMENT, "no weight that matches \"0.*\"");
    EXPECT_ERROR(loft_inner_step(inner, loft_params_norm(loft_inner_params(inner))), GRADIENT,
                 "no adapted weight");
    ck_assert_int_eq(loft_inner_steps(inner), 0);
}
END_TEST

START_TEST(a_model_with_a_new_entry_is_not_the_one_that_was_opened) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet();
    loft_meta meta = loft_meta_new("maml", model, 1, 0.1, NULL);
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_module_add_child(model, "6", seeded(loft_nn_linear(8, 3, NULL), 2));
    loft_tensor x = SMALL_IMAGES(1), y = loft_arange(3);
    EXPECT_ERROR(loft_inner_forward(inner, x), ARGUMENT, "replaced since the context was made");
    EXPECT_ERROR(loft_inner_write_back(inner, LOFT_WRITE_WEIGHTS), ARGUMENT, "since the context");
    EXPECT_ERROR(loft_meta_train(meta, x, y, x, y), ARGUMENT, "since the meta-learner was made");
}
END_TEST

/* RMSprop from w = 0 on (w - 1)^2: w2 = w1 - lr g / sqrt(alpha v + (1 - alpha) g^2), with g = 2 (w1
 * - 1). */
START_TEST(later_steps_have_a_gradient_for_a_listed_mean_of_squares) {
    LOFT_SCOPE(scope);
    base b = make_base("rmsprop", 0);
    loft_optim_set(b.optim, NULL, "alpha", 0.75);
    loft_optim_set(b.optim, NULL, "eps", 0);
    LOFT_INNER(inner, b.params, b.optim);
    take_steps(inner, 1);
    loft_tensor v = loft_params_get(loft_inner_state(inner), "w.square_avg");
    take_steps(inner, 1);
    double g = 2 * (0.2 - 1), next = 0.75 * 1 + 0.25 * g * g;
    EXPECT_VALUES(v, 1e-12, 1);
    EXPECT_VALUES(loft_grad(fast(inner), v), 1e-12, 0.1 * g * 0.75 / 2 * pow(next, -1.5));
    loft_tensor listed = loft_grad(fast(inner), b.w);
    LOFT_INNER(unlisted, b.params, b.optim);
    take_steps(unlisted, 2);
    EXPECT_CLOSE(listed, loft_grad(fast(unlisted), b.w), 1e-12);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, later_steps_have_a_gradient_for_a_listed_mean_of_squares);
    tcase_add_test(tests, inner_gradients_stop_at_the_fast_weights);
    tcase_add_test(tests, past_weights_are_held_on_request);
    tcase_add_test(tests, gradients_are_edited_and_then_clipped);
    tcase_add_test(tests, a_projection_is_differentiated);
    tcase_add_test(tests, a_context_nests_in_another);
    tcase_add_test(tests, a_context_runs_inside_a_forward);
    tcase_add_test(tests, a_snapshot_outlives_its_context);
    tcase_add_test(tests, a_key_replays_dropout_and_nothing_else_does);
    tcase_add_test(tests, a_context_that_would_do_nothing_is_refused);
    tcase_add_test(tests, each_weight_of_a_table_matches_by_identity_or_by_name);
    tcase_add_test(tests, a_setting_or_step_that_reaches_no_weight_is_refused);
    tcase_add_test(tests, a_model_with_a_new_entry_is_not_the_one_that_was_opened);
}
