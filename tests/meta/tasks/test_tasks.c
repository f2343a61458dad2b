#include "core/graph/realm.h"
#include "meta/cases.h"

typedef struct learner {
    loft_module model;
    loft_optim optim;
} learner;

static loft_tensor maml_task(loft_task *task, void *user) {
    const learner *l = user;
    loft_tensor x = loft_normal(loft_task_key(task), LOFT_F64, LOFT_DIMS(3, 1, 6, 6), 0, 1);
    loft_forward(l->model, x); /* which updates this task's own running statistics */
    LOFT_INNER(inner, l->model, l->optim);
    for (int step = 0; step < 2; step++)
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), loft_arange(3)));
    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, loft_neg(x)), loft_arange(3));
    loft_backward(loss);
    return loft_yield(loss);
}

/* The losses, and then the gradient. */
static loft_tensor run_maml(int threads, int lanes) {
    loft_set_threads(threads);
    learner l = {small_convnet(), loft_sgd(LOFT_NO_PARAMS, 0.1)};
    loft_tensor losses =
        loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = maml_task, .user = &l, .count = 23,
                                    .lanes = lanes, .key = loft_key_from(1)));
    EXPECT_VALUES(loft_params_get(loft_module_buffers(l.model), "1.running_var"), 0, 1, 1);
    return loft_concat((loft_tensor[]){losses, loft_params_flatten(loft_params_stored_grads(
                                                   loft_module_params(l.model)))},
                       2, 0);
}

START_TEST(threads_change_no_bit_and_lanes_only_the_rounding) {
    LOFT_SCOPE(scope);
    loft_tensor alone = run_maml(1, 1), in_lanes = run_maml(1, 11);
    EXPECT_APART(loft_select(alone, 0, 0), loft_select(alone, 0, 1), 0);
    EXPECT_CLOSE(run_maml(2, 1), alone, 0);
    EXPECT_CLOSE(run_maml(7, 1), alone, 0);
    EXPECT_CLOSE(in_lanes, alone, 1e-12);
    EXPECT_CLOSE(run_maml(3, 11), in_lanes, 0);
}
END_TEST

static loft_tensor scale_input(loft_task *task, void *shared) {
    loft_backward(loft_mul(loft_task_input(task, 0), *(loft_tensor *)shared));
    return LOFT_NONE;
}

static loft_tensor count_call(loft_tensor grad, void *calls) {
    ++*(int *)calls;
    return grad;
}

static const struct {
    const char *name;
    int lanes;
} lane_counts[] = {{"no lanes", 1}, {"2 lanes", 2}};

ROW_TEST(the_launcher_carries_the_backward_pass_on_once, lane_counts) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3)), shared = loft_square(w),
                x = loft_parameter(VECTOR(1, 2, 4));
    int calls = 0;
    loft_on_grad(shared, count_call, &calls);
    loft_tensor doubled = loft_mul_scalar(x, 2);
    ck_assert(
        !loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = scale_input, .user = &shared,
                                     .inputs = &doubled, .input_count = 1, .lanes = row->lanes))
             .id);
    EXPECT_VALUES(loft_stored_grad(w), 0, 84);
    EXPECT_VALUES(loft_stored_grad(x), 0, 18, 18, 18);
    ck_assert_int_eq(calls, 1);
}
END_TEST

static loft_tensor launch_row(loft_task *task, void *shared) {
    loft_tensor row = loft_task_input(task, 0);
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = scale_input, .user = shared,
                                       .inputs = &row, .input_count = 1));
}

START_TEST(a_task_can_launch_a_batch) {
    LOFT_SCOPE(scope);
    loft_set_threads(3);
    loft_tensor w = loft_parameter(scalar(3)),
                x = loft_parameter(loft_reshape(VECTOR(1, 2, 4, 8), LOFT_DIMS(2, 2)));
    loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = launch_row, .user = &w, .inputs = &x, .input_count = 1));
    EXPECT_VALUES(loft_stored_grad(w), 0, 15);
    EXPECT_VALUES(loft_stored_grad(x), 0, 3, 3, 3, 3);
}
END_TEST

static loft_tensor fail_from_five(loft_task *task, void *w) {
    loft_backward(loft_square(*(loft_tensor *)w));
    return loft_select(VECTOR(0, 1, 2, 3, 4), 0, loft_task_index(task));
}

START_TEST(the_lowest_failure_is_reported_and_nothing_is_stored) {
    LOFT_SCOPE(scope);
    loft_set_threads(4);
    loft_tensor w = loft_parameter(scalar(3));
    for (int attempt = 0; attempt < 50; attempt++)
        EXPECT_ERROR(loft_run_tasks(
                         LOFT_OPTIONS(loft_batch, .run = fail_from_five, .user = &w, .count = 40)),
                     INDEX, "loft_select: task 5: the index 5");
    ck_assert(!loft_stored_grad(w).id);
}
END_TEST

typedef enum deed {
    ASSIGNS,
    RELEASES,
    STEPS,
    READS_A_LANE,
    DRAWS_ON_THE_HOST,
    KEEPS_A_LANE
} deed;

typedef struct misdeed {
    deed which;
    base b;
} misdeed;

static loft_tensor misbehave(loft_task *task, void *user) {
    const misdeed *m = user;
    if (m->which == ASSIGNS)
        loft_assign(m->b.w, scalar(1));
    else if (m->which == RELEASES)
        loft_release(m->b.w);
    else if (m->which == STEPS)
        loft_optim_step(m->b.optim);
    else if (m->which == READS_A_LANE)
        loft_item(loft_task_input(task, 0));
    else if (m->which == DRAWS_ON_THE_HOST)
        loft_key_uniform(loft_task_key(task));
    else
        loft_keep(loft_task_input(task, 0));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    deed deed;
    const char *message;
} misdeeds[] = {{"assigning", ASSIGNS, "from outside"},
                {"releasing", RELEASES, "from outside"},
                {"stepping an optimizer", STEPS, "from outside"},
                {"reading a lane", READS_A_LANE, "between lanes"},
                {"drawing on the host", DRAWS_ON_THE_HOST, "between lanes"},
                {"keeping a lane", KEEPS_A_LANE, "between lanes"}};

ROW_TEST(a_task_changes_nothing_outside_and_reads_no_lane, misdeeds) {
    LOFT_SCOPE(scope);
    misdeed m = {row->deed, make_base("sgd", 0)};
    loft_tensor x = VECTOR(1, 2);
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = misbehave, .user = &m, .inputs = &x,
                                             .input_count = 1, .lanes = 2)),
                 SCOPE, row->message);
    EXPECT_VALUES(m.b.w, 0, 0);
}
END_TEST

START_TEST(memory_does_not_grow_with_the_number_of_tasks) {
    LOFT_SCOPE(scope);
    loft_set_threads(1);
    learner l = {small_convnet(), loft_sgd(LOFT_NO_PARAMS, 0.1)};
    int64_t peaks[2];
    for (int i = 0; i < 2; i++) {
        LOFT_SCOPE(batch);
        loft_params_clear_grads(loft_module_params(l.model));
        loft_memory_reset_peak();
        loft_run_tasks(
            LOFT_OPTIONS(loft_batch, .run = maml_task, .user = &l, .count = i ? 100 : 10));
        peaks[i] = loft_memory_snapshot().live.peak_bytes;
    }
    ck_assert_int_eq(peaks[1] - peaks[0], 90 * sizeof(double)); /* the outputs */
}
END_TEST

static loft_tensor draw_a_class(loft_task *task, void *user) {
    (void)user;
    return loft_categorical(loft_task_key(task), loft_task_input(task, 0));
}

static const struct {
    const char *name;
    double logit;
} last_logits[] = {
    {"finite", 0}, {"NaN", NAN}, {"infinity", INFINITY}, {"all minus infinity", -INFINITY}};

ROW_TEST(logits_without_a_softmax_are_refused_in_any_lane, last_logits) {
    LOFT_SCOPE(scope);
    loft_tensor logits = loft_reshape(VECTOR(0, -INFINITY, -INFINITY, row->logit), LOFT_DIMS(2, 2));
    loft_tensor draws = loft_run_tasks(LOFT_OPTIONS(
        loft_batch, .run = draw_a_class, .inputs = &logits, .input_count = 1, .lanes = 2));
    if (isfinite(row->logit))
        EXPECT_VALUES(draws, 0, 0, 1);
    else if (tested_device().id == 0)
        EXPECT_ERROR(draws, NONFINITE, "a row of the logits");
    else
        EXPECT_ERROR(loft_synchronize(tested_device()), INDEX, "-1");
}
END_TEST

static loft_tensor step_on_input(loft_task *task, void *user) {
    const base *b = user;
    LOFT_INNER(inner, b->params, b->optim);
    loft_inner_step(inner, loft_mul(fast(inner), loft_task_input(task, 0)));
    return LOFT_NONE;
}

START_TEST(a_setting_that_lanes_cannot_have_is_named) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_optim_set(b.optim, NULL, "refuse_nonfinite", 1);
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = step_on_input, .user = &b,
                                             .inputs = (loft_tensor[]){VECTOR(1, 2)},
                                             .input_count = 1, .lanes = 2)),
                 SCOPE, "refuse_nonfinite");
}
END_TEST

START_TEST(an_empty_first_input_does_not_let_the_next_set_the_count) {
    LOFT_SCOPE(scope);
    loft_tensor inputs[] = {randn(1, LOFT_DIMS(0, 2)), randn(2, LOFT_DIMS(4, 2))};
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = draw_a_class, .inputs = inputs,
                                             .input_count = 2)),
                 SHAPE, "input 1 has the shape [4, 2]");
}
END_TEST

static loft_tensor slope_of_product(loft_task *task, void *w) {
    return loft_grad(loft_mul(loft_task_input(task, 0), *(loft_tensor *)w), *(loft_tensor *)w);
}

static loft_tensor slopes_for(loft_tensor stacked, loft_tensor *w) {
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = slope_of_product, .user = w,
                                       .inputs = &stacked, .input_count = 1));
}

static loft_tensor slopes_in_a_nested_batch(loft_task *task, void *w) {
    return slopes_for(loft_unsqueeze(loft_task_input(task, 0), 0), w);
}

START_TEST(a_gradient_cannot_lose_its_path_through_an_input) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3)), other = loft_parameter(scalar(2));
    loft_tensor of_w = loft_mul(VECTOR(1, 2), w);
    EXPECT_VALUES(slopes_for(loft_mul(VECTOR(1, 2), other), &w), 0, 2, 4);
    EXPECT_ERROR(slopes_for(of_w, &w), GRADIENT, "through the task's input 0");
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = slopes_in_a_nested_batch,
                                             .user = &w, .inputs = &of_w, .input_count = 1)),
                 GRADIENT, "through the task's input 0");
}
END_TEST

static loft_tensor reversed(loft_tensor grad, void *user) {
    (void)user;
    return loft_neg(grad);
}

static loft_tensor hook_the_input(loft_task *task, void *user) {
    (void)user;
    loft_tensor x = loft_task_input(task, 0);
    loft_on_grad(x, reversed, NULL);
    loft_backward(loft_square(x));
    return LOFT_NONE;
}

ROW_TEST(a_hook_on_an_input_runs_once, lane_counts) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_parameter(VECTOR(1, 2));
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = hook_the_input, .inputs = &x, .input_count = 1,
                                .lanes = row->lanes));
    EXPECT_VALUES(loft_stored_grad(x), 0, -2, -4);
}
END_TEST

static loft_tensor new_weights(loft_task *task, void *user) {
    (void)task, (void)user;
    return loft_params_flatten(loft_module_params(loft_nn_linear(8, 8, NULL)));
}

START_TEST(a_module_that_each_task_makes_has_other_weights) {
    LOFT_SCOPE(scope);
    loft_tensor all = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = new_weights, .count = 2));
    EXPECT_OK();
    EXPECT_APART(loft_select(all, 0, 0), loft_select(all, 0, 1), 0.1);
    loft_batch batch = {sizeof batch, new_weights, .count = 4, .key = loft_key_from(1)};
    all = loft_run_tasks(&batch);
    batch.lanes = 3;
    EXPECT_CLOSE(loft_run_tasks(&batch), all, 0);
}
END_TEST

static loft_tensor drop_ones(loft_task *task, void *model) {
    (void)task;
    return loft_forward(*(loft_module *)model, loft_full(LOFT_F64, LOFT_DIMS(100), 1));
}

static loft_tensor keep_a_dropout(loft_task *task, void *models) {
    ((loft_module *)models)[loft_task_index(task)] = loft_module_keep(loft_nn_dropout(0.5));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    bool is_made_by_tasks;
} ensembles[] = {{"clones", false}, {"made by tasks", true}};

ROW_TEST(the_members_of_an_ensemble_have_other_masks_on_the_same_tasks, ensembles) {
    LOFT_SCOPE(scope);
    loft_module source = loft_nn_dropout(0.5),
                models[] = {source, loft_module_clone(source), loft_module_clone(source)};
    if (row->is_made_by_tasks)
        loft_run_tasks(LOFT_OPTIONS(loft_batch, keep_a_dropout, models, COUNT(models)));
    loft_tensor masks[COUNT(models)];
    for (int i = 0; i < COUNT(models); i++)
        masks[i] = loft_run_tasks(
            LOFT_OPTIONS(loft_batch, drop_ones, &models[i], 1, .key = loft_key_from(1)));
    EXPECT_OK();
    for (int i = 0; i < COUNT(models); i++) {
        EXPECT_APART(masks[i], masks[(i + 1) % COUNT(models)], nextafter(1, 0));
        loft_release(models[i]);
    }
}
END_TEST

static loft_tensor evaluate_own_model(loft_task *task, void *shared) {
    (void)task;
    loft_module_set_training(LOFT_SEQUENTIAL(loft_module_child(*(loft_module *)shared, "5")),
                             false);
    return LOFT_NONE;
}

START_TEST(a_task_cannot_change_a_mode_through_a_module_of_its_own) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet();
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, evaluate_own_model, &model, 1)), SCOPE,
                 "cannot change a module");
}
END_TEST

static loft_tensor differentiate_input(loft_task *task, void *w) {
    loft_backward(loft_mul(*(loft_tensor *)w, loft_task_input(task, 0)));
    return LOFT_NONE;
}

/* The launcher's id and one task's agree in their low 32 bits, as they would after 2^32 tasks. */
START_TEST(no_task_is_taken_for_its_launcher_however_long_the_run) {
    lf_realm_here()->id += (UINT64_C(1) << 32) + 10;
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(1)), x = loft_full(LOFT_F64, LOFT_DIMS(25), 1);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = differentiate_input, .user = &w, .inputs = &x,
                                .input_count = 1, .average = true));
    EXPECT_VALUES(loft_stored_grad(w), 1e-15, 1);
    ck_assert_uint_eq(sizeof lf_new_realm_id(), sizeof(uint64_t));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, no_task_is_taken_for_its_launcher_however_long_the_run);
    tcase_add_test(tests, threads_change_no_bit_and_lanes_only_the_rounding);
    ADD_ROWS(tests, the_launcher_carries_the_backward_pass_on_once);
    tcase_add_test(tests, a_task_can_launch_a_batch);
    tcase_add_test(tests, the_lowest_failure_is_reported_and_nothing_is_stored);
    ADD_ROWS(tests, a_task_changes_nothing_outside_and_reads_no_lane);
    tcase_add_test(tests, memory_does_not_grow_with_the_number_of_tasks);
    ADD_ROWS(tests, logits_without_a_softmax_are_refused_in_any_lane);
    tcase_add_test(tests, a_setting_that_lanes_cannot_have_is_named);
    tcase_add_test(tests, an_empty_first_input_does_not_let_the_next_set_the_count);
    tcase_add_test(tests, a_gradient_cannot_lose_its_path_through_an_input);
    ADD_ROWS(tests, a_hook_on_an_input_runs_once);
    tcase_add_test(tests, a_module_that_each_task_makes_has_other_weights);
    ADD_ROWS(tests, the_members_of_an_ensemble_have_other_masks_on_the_same_tasks);
    tcase_add_test(tests, a_task_cannot_change_a_mode_through_a_module_of_its_own);
}
