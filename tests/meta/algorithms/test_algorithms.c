/* The MAML family against PyTorch: see oracle/make_algorithms.py. */
#include "support/answers.h"

static const struct {
    const char *name;
    loft_query_norm norm_in_lanes;
} algorithms[] = {{"maml", LOFT_QUERY_NORM_BATCH},   {"fomaml", LOFT_QUERY_NORM_SUPPORT},
                  {"anil", LOFT_QUERY_NORM_BATCH},   {"meta-sgd", LOFT_QUERY_NORM_SUPPORT},
                  {"maml++", LOFT_QUERY_NORM_BATCH}, {"reptile", LOFT_QUERY_NORM_SUPPORT},
                  {"imaml", LOFT_QUERY_NORM_BATCH}};

enum {
    STEPS = 3,
    TEST_STEPS = 4
};

typedef struct trial {
    loft_module model;
    loft_meta meta;
    loft_tensor xs, ys, xq, yq;
    loft_params want;
} trial;

static loft_module make_model(void) {
    return seeded(
        LOFT_SEQUENTIAL(loft_nn_conv2d(1, 2, 3, LOFT_OPTIONS(loft_conv_options, .no_bias = true)),
                        loft_nn_batch_norm(2, NULL), loft_nn_tanh(), loft_nn_flatten(),
                        loft_nn_linear(8, 3, NULL)),
        1);
}

/* `name` runs from the starting point of `like`, and should have its answers. */
static trial set_up_as(const char *name, const char *like, loft_meta_options options) {
    loft_params file = loft_safetensors_load(SOURCE_DIR "/tests/oracle/algorithms.safetensors");
    loft_params own = entries_under(entries_under(file, like), "/");
    options.size = sizeof options;
    options.proximity = 4;
    options.solver_iterations = 60;
    trial t = {make_model(),
               .xs = loft_params_get(file, "support_x"),
               .ys = loft_params_get(file, "support_y"),
               .xq = loft_params_get(file, "query_x"),
               .yq = loft_params_get(file, "query_y"),
               .want = entries_under(own, options.norm == LOFT_QUERY_NORM_SUPPORT ? "support/"
                                                                                  : "batch/")};
    t.meta = loft_meta_new(name, t.model, STEPS, 0.1, &options);
    loft_params_assign(loft_meta_state(t.meta), entries_under(own, "learned/"));
    loft_meta_set_progress(t.meta, 0.025);
    EXPECT_OK();
    return t;
}

static trial set_up(const char *name, loft_query_norm norm) {
    return set_up_as(name, name, (loft_meta_options){.norm = norm});
}

static loft_params stored(const trial *t) {
    return loft_params_stored_grads(loft_meta_params(t->meta));
}

static void expect_answers(const trial *t) {
    loft_meta_result result = loft_meta_train(t->meta, t->xs, t->ys, t->xq, t->yq);
    EXPECT_CLOSE(result.loss, loft_params_get(t->want, "loss"), 1e-10);
    EXPECT_CLOSE(result.prediction, loft_params_get(t->want, "trained"), 1e-10);
    ck_assert(!loft_requires_grad(result.loss) && loft_graph_nodes() == 0);
    loft_params grads = entries_under(t->want, "grad/");
    ck_assert_int_eq(loft_params_count(loft_meta_params(t->meta)), loft_params_count(grads));
    EXPECT_VALUES(loft_params_norm(loft_params_add_scaled(stored(t), -1, grads)), 1e-10, 0);
    EXPECT_CLOSE(loft_meta_predict(t->meta, t->xs, t->ys, t->xq, TEST_STEPS),
                 loft_params_get(t->want, "tested"), 1e-10);
}

ROW_TEST(each_matches_pytorch_with_the_queries_statistics, algorithms) {
    LOFT_SCOPE(scope);
    trial t = set_up(row->name, LOFT_QUERY_NORM_BATCH);
    expect_answers(&t);
}
END_TEST

ROW_TEST(each_matches_pytorch_with_the_support_sets_statistics, algorithms) {
    LOFT_SCOPE(scope);
    trial t = set_up(row->name, LOFT_QUERY_NORM_SUPPORT);
    expect_answers(&t);
}
END_TEST

START_TEST(options_turn_maml_into_its_relatives) {
    LOFT_SCOPE(scope);
    trial first_order = set_up_as("maml", "fomaml", (loft_meta_options){.first_order = true});
    expect_answers(&first_order);
    trial head = set_up_as("maml", "anil", (loft_meta_options){.adapt = "4.*"});
    expect_answers(&head);
    trial whole = set_up_as("anil", "maml", (loft_meta_options){.adapt = "*"});
    expect_answers(&whole);
}
END_TEST

START_TEST(maml_has_the_bits_of_a_loop_written_by_hand) {
    LOFT_SCOPE(scope);
    loft_module model = loft_model_conv4(
        LOFT_DIMS(1, 20, 20), 3, LOFT_OPTIONS(loft_model_options, .width = 4, .strided = true));
    loft_params params = loft_module_params(model);
    loft_tensor x = loft_cast(randn(1, LOFT_DIMS(3, 1, 20, 20)), LOFT_F32), y = loft_arange(3);
    loft_meta meta = loft_meta_new("maml", model, 1, 0.4, NULL);
    loft_meta_train(meta, x, y, loft_sin(x), y);
    loft_params grads = loft_params_stored_grads(params);
    loft_params_clear_grads(params);
    LOFT_INNER(inner, model, loft_sgd(params, 0.4));
    loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), y));
    loft_tensor logits = loft_inner_forward(inner, loft_sin(x));
    loft_backward(loft_cross_entropy(logits, y));
    EXPECT_TABLES(grads, loft_params_stored_grads(params), 0);
    EXPECT_CLOSE(loft_meta_predict(meta, x, y, loft_sin(x), 1), logits, 0);
}
END_TEST

static loft_tensor train_task(loft_task *task, void *user) {
    const trial *t = user;
    loft_tensor xs = loft_task_input(task, 0);
    loft_meta_train(t->meta, xs, t->ys, t->xq, t->yq);
    return loft_meta_predict(t->meta, xs, t->ys, t->xq, 2);
}

ROW_TEST(a_batch_in_lanes_equals_its_tasks_in_turn, algorithms) {
    LOFT_SCOPE(scope);
    trial t = set_up(row->name, row->norm_in_lanes);
    loft_tensor stacked = randn(1, LOFT_DIMS(3, 6, 1, 4, 4)), rows[3];
    for (int i = 0; i < 3; i++) {
        loft_meta_train(t.meta, loft_select(stacked, 0, i), t.ys, t.xq, t.yq);
        rows[i] = loft_meta_predict(t.meta, loft_select(stacked, 0, i), t.ys, t.xq, 2);
    }
    loft_params in_turn = stored(&t);
    loft_params_clear_grads(loft_meta_params(t.meta));
    EXPECT_CLOSE(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = train_task, .user = &t,
                                             .inputs = &stacked, .input_count = 1, .lanes = 2)),
                 loft_stack(rows, 3, 0), 1e-10);
    EXPECT_TABLES(stored(&t), in_turn, 1e-10);
}
END_TEST

static const struct {
    const char *name;
    loft_query_norm norm;
} query_norms[] = {{"batch", LOFT_QUERY_NORM_BATCH},
                   {"support", LOFT_QUERY_NORM_SUPPORT},
                   {"running", LOFT_QUERY_NORM_RUNNING}};

ROW_TEST(only_batch_statistics_let_queries_see_each_other, query_norms) {
    LOFT_SCOPE(scope);
    trial t = set_up("maml++", row->norm);
    loft_tensor all = loft_meta_predict(t.meta, t.xs, t.ys, t.xq, 2);
    loft_tensor two = loft_meta_predict(t.meta, t.xs, t.ys, loft_slice(t.xq, 0, 0, 2, 1), 2);
    double change = distance(two, loft_slice(all, 0, 0, 2, 1));
    ck_assert(row->norm == LOFT_QUERY_NORM_BATCH ? isfinite(change) && change > 1e-3
                                                 : change < 1e-12);
}
END_TEST

/* They reach the queries' own, but for the factor n / (n - 1) in the variance. */
START_TEST(calibrating_sets_the_running_statistics) {
    LOFT_SCOPE(scope);
    trial t = set_up("anil", LOFT_QUERY_NORM_RUNNING);
    loft_meta_train(t.meta, t.xs, t.ys, t.xq, t.yq);
    loft_params state = loft_meta_state(t.meta);
    EXPECT_VALUES(loft_params_get(state, "1.running_mean"), 0, 0, 0);
    for (int i = 0; i < 200; i++)
        loft_meta_calibrate(t.meta, t.xs, t.ys, t.xq, 1);
    loft_tensor h = loft_conv2d(t.xq, loft_params_get(state, "0.weight"), LOFT_NONE, NULL);
    EXPECT_CLOSE(loft_params_get(state, "1.running_mean"),
                 loft_mean_over(h, LOFT_DIMS(0, 2, 3), false), 1e-8);
    loft_tensor variance = loft_params_get(state, "1.running_var");
    loft_assign(variance, loft_mul_scalar(variance, 19.0 / 20));
    EXPECT_CLOSE(loft_meta_predict(t.meta, t.xs, t.ys, t.xq, TEST_STEPS),
                 loft_params_get(t.want, "tested"), 1e-7);
}
END_TEST

START_TEST(what_is_learned_starts_from_the_rate_and_the_model) {
    LOFT_SCOPE(scope);
    loft_params plus = loft_meta_params(loft_meta_new("maml++", make_model(), 2, 0.3, NULL));
    EXPECT_VALUES(loft_params_get(plus, "lr.4.bias"), 0, 0.3, 0.3);
    EXPECT_VALUES(loft_params_get(plus, "per_step.1.weight"), 0, 1, 1, 1, 1);
    loft_params each = loft_meta_params(loft_meta_new("meta-sgd", make_model(), 2, 0.3, NULL));
    EXPECT_VALUES(loft_params_get(each, "lr.4.bias"), 0, 0.3, 0.3, 0.3);
}
END_TEST

START_TEST(late_in_training_maml_plus_has_only_its_last_loss) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(loft_model_mlp((int64_t[]){2, 4, 1}, 3, loft_nn_tanh), 1);
    loft_tensor x = randn(1, LOFT_DIMS(5, 2)), y = randn(2, LOFT_DIMS(5, 1));
    loft_params params = loft_module_params(model), grads[2];
    for (int i = 0; i < 2; i++) {
        loft_meta meta = loft_meta_new(i ? "maml++" : "maml", model, 3, 0.1,
                                       LOFT_OPTIONS(loft_meta_options, .loss = loft_mse));
        loft_meta_set_progress(meta, 0.1);
        loft_meta_train(meta, x, y, loft_neg(x), y);
        grads[i] = loft_params_stored_grads(params);
        loft_params_clear_grads(params);
    }
    EXPECT_TABLES(grads[1], grads[0], 1e-12);
}
END_TEST

START_TEST(imaml_reports_its_solver) {
    LOFT_SCOPE(scope);
    trial t = set_up("imaml", LOFT_QUERY_NORM_BATCH);
    loft_solver_report report = loft_meta_train(t.meta, t.xs, t.ys, t.xq, t.yq).solver;
    ck_assert(loft_item(report.residual) < 1e-12 && loft_item(report.negative_curvature) == 0);
    loft_meta loose =
        loft_meta_new("imaml", t.model, 0, 0.1,
                      LOFT_OPTIONS(loft_meta_options, .proximity = 1e-3, .solver_iterations = 60));
    report = loft_meta_train(loose, t.xs, t.ys, t.xq, t.yq).solver;
    ck_assert(loft_item(report.negative_curvature) == 1);
}
END_TEST

/* With y = w x at w = x = 1 and a target of 0, the gradient and the Hessian are both 2. */
START_TEST(imaml_damps_its_system) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    loft_tensor w = loft_params_at(loft_module_params(model), 0), x = COLUMN(1), y = COLUMN(0);
    loft_assign(w, x);
    loft_meta_options options = {sizeof options, loft_mse, .proximity = 2, .damping = 3};
    loft_meta_train(loft_meta_new("imaml", model, 0, 0.1, &options), x, y, x, y);
    EXPECT_VALUES(loft_stored_grad(w), 1e-12, 2 / (1 + 3 + 2.0 / 2));
    options.damping = -1;
    EXPECT_ERROR(loft_meta_new("imaml", model, 0, 0.1, &options), ARGUMENT, "damping is negative");
}
END_TEST

ROW_TEST(bad_input_is_named, algorithms) {
    LOFT_SCOPE(scope);
    trial t = set_up(row->name, LOFT_QUERY_NORM_BATCH);
    loft_module plain = loft_nn_linear(2, 2, NULL);
    EXPECT_ERROR(loft_meta_new("mammal", plain, 1, 0.1, NULL), ARGUMENT, "maml++, reptile, imaml");
    EXPECT_ERROR(loft_meta_new(row->name, plain, -1, 0.1, NULL), ARGUMENT, "negative");
    EXPECT_ERROR(loft_meta_new(row->name, plain, 1, -1, NULL), ARGUMENT, "lr is -1");
    EXPECT_ERROR(loft_meta_new(row->name, loft_nn_relu(), 1, 1, NULL), ARGUMENT, "no parameter");
    EXPECT_ERROR(loft_meta_new("maml++", plain, 0, 0.1, NULL), ARGUMENT, "at least one step");
    EXPECT_ERROR(loft_meta_new(row->name, plain, 1, 0.1,
                               LOFT_OPTIONS(loft_meta_options, .norm = LOFT_QUERY_NORM_RUNNING)),
                 ARGUMENT, "no running statistics");
    EXPECT_ERROR(loft_meta_set_progress(t.meta, NAN), ARGUMENT, "outside 0 to 1");
    EXPECT_ERROR(loft_meta_train(t.meta, t.xs, t.yq, t.xq, t.yq), SHAPE, "[5]");
    EXPECT_ERROR(loft_meta_train(t.meta, t.xs, t.ys, t.xq, t.ys), SHAPE, "[6]");
    EXPECT_ERROR(loft_meta_predict(t.meta, t.xs, t.ys, LOFT_NONE, 1), HANDLE, "null");
    ck_assert_int_eq(loft_params_count(stored(&t)), 0);
    loft_release(t.meta);
    EXPECT_ERROR(loft_meta_train(t.meta, t.xs, t.ys, t.xq, t.yq), HANDLE, "meta-learner");
}
END_TEST

START_TEST(anil_adapts_a_head_that_is_tied_to_the_embedding) {
    LOFT_SCOPE(scope);
    loft_module embedding = loft_nn_embedding(4, 3),
                head = loft_nn_linear(3, 4, LOFT_OPTIONS(loft_linear_options, .no_bias = true));
    loft_module_add_param(head, "weight", loft_params_at(loft_module_params(embedding), 0));
    loft_module model = seeded(LOFT_SEQUENTIAL(embedding, loft_nn_linear(3, 3, NULL), head), 1);
    loft_meta anil = loft_meta_new("anil", model, 1, 0.5, NULL);
    loft_meta named =
        loft_meta_new("maml", model, 1, 0.5, LOFT_OPTIONS(loft_meta_options, .adapt = "0.weight"));
    loft_tensor x = LABELS(0, 1, 2), y = LABELS(1, 2, 3);
    EXPECT_CLOSE(loft_meta_predict(anil, x, y, x, 2), loft_meta_predict(named, x, y, x, 2), 0);
}
END_TEST

START_TEST(predicting_leaves_the_next_dropout_masks_alone) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(3, 2)), y = LABELS(0, 1, 1), losses[2];
    for (int predicts = 0; predicts < 2; predicts++) {
        loft_module model = LOFT_SEQUENTIAL(loft_nn_linear(2, 20, NULL), loft_nn_dropout(0.5),
                                            loft_nn_linear(20, 2, NULL));
        loft_meta meta = loft_meta_new("maml", seeded(model, 1), 1, 0.1, NULL);
        if (predicts)
            loft_meta_predict(meta, x, y, x, 1);
        losses[predicts] = loft_meta_train(meta, x, y, x, y).loss;
    }
    EXPECT_CLOSE(losses[1], losses[0], 0);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, each_matches_pytorch_with_the_queries_statistics);
    ADD_ROWS(tests, each_matches_pytorch_with_the_support_sets_statistics);
    tcase_add_test(tests, options_turn_maml_into_its_relatives);
    tcase_add_test(tests, maml_has_the_bits_of_a_loop_written_by_hand);
    ADD_ROWS(tests, a_batch_in_lanes_equals_its_tasks_in_turn);
    ADD_ROWS(tests, only_batch_statistics_let_queries_see_each_other);
    tcase_add_test(tests, calibrating_sets_the_running_statistics);
    tcase_add_test(tests, what_is_learned_starts_from_the_rate_and_the_model);
    tcase_add_test(tests, late_in_training_maml_plus_has_only_its_last_loss);
    tcase_add_test(tests, imaml_reports_its_solver);
    tcase_add_test(tests, imaml_damps_its_system);
    ADD_ROWS(tests, bad_input_is_named);
    tcase_add_test(tests, anil_adapts_a_head_that_is_tied_to_the_embedding);
    tcase_add_test(tests, predicting_leaves_the_next_dropout_masks_alone);
}
