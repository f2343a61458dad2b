/* Recomputed blocks against the same code with its graph stored. */
#include "support/expect.h"

enum {
    STEPS = 3
};

static loft_tensor clip_grad(loft_tensor grad, void *user) {
    (void)user;
    return loft_tanh(loft_mul_scalar(grad, 3));
}

static loft_tensor clip_input_grad(loft_tensor grad_input, loft_tensor grad_output, void *user) {
    (void)grad_output;
    return grad_input.id ? clip_grad(grad_input, user) : LOFT_NONE;
}

static loft_tensor scale_output(loft_tensor input, loft_tensor output, void *factor) {
    (void)input;
    return loft_mul(output, *(const loft_tensor *)factor);
}

/* Its dropout layer runs twice. */
static loft_tensor run_block(loft_call *call, void *hooks_itself) {
    loft_tensor x = loft_call_input(call, 0);
    loft_tensor h = loft_call_child(call, "drop", loft_call_child(call, "linear", x));
    h = loft_tanh(loft_call_child(call, "norm", h));
    if (hooks_itself && loft_requires_grad(h))
        loft_attach_grad_hook(h, clip_grad, NULL, NULL);
    loft_call_output(call, "spread", loft_mean(loft_square(h)));
    return loft_add(x, loft_call_child(call, "drop", h));
}

static loft_module new_block(loft_tensor weight, bool hooks_itself) {
    loft_module block =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .kind = "block", .forward = run_block,
                                     .user = hooks_itself ? "yes" : NULL));
    loft_module linear = loft_nn_linear(4, 4, NULL);
    if (weight.id)
        loft_module_add_param(linear, "weight", weight);
    loft_module_add_child(block, "linear", linear);
    loft_module_add_child(block, "norm", loft_nn_batch_norm(4, NULL));
    loft_module_add_child(block, "drop", loft_nn_dropout(0.25));
    return block;
}

static loft_tensor run_twice(loft_call *call, void *user) {
    (void)user;
    return loft_call_child(call, "block", loft_call_child(call, "block", loft_call_input(call, 0)));
}

/* Blocks 1 and 2 share a weight, and 3.block runs twice in a pass. */
static loft_module new_model(bool hooks_itself) {
    loft_tensor tied = loft_parameter(loft_cast(randn(9, LOFT_DIMS(4, 4)), LOFT_F32));
    loft_module twice = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = run_twice));
    loft_module_add_child(twice, "block", new_block(LOFT_NONE, false));
    return seeded(LOFT_SEQUENTIAL(loft_nn_linear(3, 4, NULL), new_block(tied, hooks_itself),
                                  new_block(tied, false), twice, loft_nn_linear(4, 2, NULL)),
                  1);
}

typedef struct use {
    const char *name;
    loft_inner_mode mode;
    int64_t states;
    int tasks, lanes;
    bool hooks_itself, has_backward_hook, has_forward_hook, has_taps, has_support, is_nested;
} use;

static const use uses[] = {
    {"second order"},
    {"first order", LOFT_FIRST_ORDER},
    {"under a budget", .states = 2},
    {"tasks", .tasks = 3},
    {"lanes", .tasks = 3, .lanes = 3},
    {"lanes under a budget", .states = 2, .tasks = 3, .lanes = 2},
    {"a gradient hook that is not linear", .hooks_itself = true},
    {"a backward hook that is not linear", .has_backward_hook = true},
    {"a forward hook that reads a parameter", .has_forward_hook = true},
    {"taps", .has_taps = true},
    {"statistics of the support set", .has_support = true},
    {"blocks within blocks", .is_nested = true},
    {"blocks within blocks under a budget", .states = 2, .is_nested = true, .has_taps = true},
};

typedef struct problem {
    const use *use;
    loft_module model;
    loft_optim adam;
    loft_tensor x, factor;
} problem;

static loft_tensor loss_of(const problem *p, loft_inner inner, loft_norm_mode norm) {
    loft_params taps = LOFT_NO_PARAMS;
    bool has_taps = p->use->has_taps;
    loft_tensor y = loft_inner_forward_with(
        inner, &p->x, 1,
        LOFT_OPTIONS(loft_forward_options, .norm = p->use->has_support ? norm : LOFT_NORM_DEFAULT,
                     .tap = has_taps ? "*.spread|1.linear" : NULL,
                     .taps = has_taps ? &taps : NULL));
    loft_tensor loss = loft_mean(loft_square(loft_sin(y)));
    for (int i = 0; has_taps && i < loft_params_count(taps); i++)
        loss = loft_add(loss, loft_mean(loft_cos(loft_params_at(taps, i))));
    return loss;
}

static loft_tensor take_step(loft_inner inner, int64_t index, void *p) {
    (void)index;
    loft_inner_step(inner, loss_of(p, inner, LOFT_NORM_SUPPORT));
    return LOFT_NONE;
}

/* Returns the running variances that the task has left. */
static loft_tensor adapt(loft_task *task, void *user) {
    (void)task;
    const problem *p = user;
    LOFT_INNER_WITH(inner, p->model, p->adam, .mode = p->use->mode);
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = user,
                                          .steps = STEPS, .states = p->use->states));
    loft_backward(loss_of(p, inner, LOFT_NORM_FROZEN));
    return loft_yield(
        loft_watch(loft_params_get(loft_inner_buffers(inner), "3.block.norm.running_var")));
}

static loft_params meta_gradient(const use *how, bool recomputes, int64_t *peak) {
    LOFT_SCOPE(scope);
    problem p = {how, new_model(how->hooks_itself), .x = randn(2, LOFT_DIMS(64, 3)),
                 .factor = loft_parameter(scalar(1.5))};
    p.adam = loft_adam(loft_module_params(p.model), 0.01);
    loft_optim_set(p.adam, NULL, "eps",
                   1e-3); /* a bias before a norm has a gradient of rounding errors */
    if (recomputes)
        loft_module_set_recompute(p.model, "1|2|3.block", true);
    if (recomputes && how->is_nested)
        loft_module_set_recompute(p.model, NULL, true);
    if (how->has_backward_hook)
        loft_on_backward(loft_module_child(p.model, "2.norm"), clip_input_grad, NULL);
    if (how->has_forward_hook)
        loft_on_forward(loft_module_child(p.model, "2.linear"), scale_output, &p.factor);
    loft_memory_reset_peak();
    loft_tensor variances =
        how->tasks
            ? loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = adapt, .user = &p, .count = how->tasks,
                                          .lanes = how->lanes, .key = loft_key_from(3)))
            : adapt(NULL, &p);
    *peak = loft_memory_snapshot().live.peak_bytes;
    loft_params all = loft_params_merge(loft_params_stored_grads(loft_module_params(p.model)),
                                        table_of_one("variances", variances));
    if (how->has_forward_hook)
        all = loft_params_merge(all, table_of_one("factor", loft_stored_grad(p.factor)));
    return loft_params_yield(all);
}

ROW_TEST(marks_change_no_meta_gradient, uses) {
    LOFT_SCOPE(scope);
    loft_set_threads(1); /* for the peaks */
    int64_t stored, recomputed;
    loft_params want = meta_gradient(row, false, &stored);
    EXPECT_TABLES(meta_gradient(row, true, &recomputed), want, 1e-10);
    if (row->mode == LOFT_SECOND_ORDER && !row->is_nested && !row->has_support)
        ck_assert_int_lt(recomputed, stored);
}
END_TEST

START_TEST(running_statistics_move_once) {
    LOFT_SCOPE(scope);
    loft_module plain = new_model(false), marked = new_model(false);
    loft_module_set_recompute(marked, "*", true);
    loft_tensor x = randn(2, LOFT_DIMS(8, 3));
    loft_backward(loft_sum(loft_square(loft_forward(plain, x))));
    loft_tensor loss = loft_sum(loft_square(loft_forward(marked, x)));
    loft_params before = loft_params_keep(loft_module_state(marked));
    EXPECT_TABLES(before, loft_module_state(plain), 0);

    /* The pass sees the model as it was. */
    loft_module_set_training(marked, false);
    loft_tensor weight = loft_params_get(loft_module_params(marked), "1.linear.weight");
    loft_assign(weight, loft_neg(weight));
    loft_backward(loss);
    loft_assign(weight, loft_neg(weight));
    EXPECT_TABLES(loft_module_state(marked), before, 0);
    EXPECT_TABLES(loft_params_stored_grads(loft_module_params(marked)),
                  loft_params_stored_grads(loft_module_params(plain)), 1e-12);
    loft_release(before);
}
END_TEST

static loft_tensor chain(const loft_tensor *inputs, int count, void *outside) {
    loft_tensor y = loft_mul(inputs[0], inputs[count - 1]);
    for (int i = 0; i < 4; i++)
        y = loft_sin(outside ? loft_mul(y, *(const loft_tensor *)outside) : y);
    return y;
}

/* The block gets x twice, and reads a function of x from outside. */
static loft_tensor recomputed_chain(const loft_tensor *x, int count, void *outside) {
    (void)count;
    *(loft_tensor *)outside = loft_cos(*x);
    return loft_recompute(chain, (loft_tensor[]){*x, LOFT_NONE, *x}, 3, outside);
}

START_TEST(every_order_is_the_plain_one) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(randn(1, LOFT_DIMS(5))), outside;
    loft_tensor got = recomputed_chain(&x, 1, &outside), want = chain(&x, 1, &outside);
    for (int order = 1; order <= 4; order++) {
        got = grad_of(loft_sum(loft_sin(got)), x);
        want = grad_of(loft_sum(loft_sin(want)), x);
        EXPECT_CLOSE(got, want, 1e-10);
    }
}
END_TEST

static int64_t saved_bytes(void) {
    return loft_memory_snapshot().kinds[LOFT_MEMORY_SAVED].bytes;
}

START_TEST(only_inputs_are_saved) {
    LOFT_SCOPE(scope);
    const int64_t bytes = 1000 * sizeof(double);
    loft_tensor x = loft_watch(randn(1, LOFT_DIMS(1000))),
                seed = loft_watch(randn(2, LOFT_DIMS(1000))), grad;
    loft_tensor y = loft_recompute(chain, &x, 1, NULL);
    ck_assert_int_eq(saved_bytes(), bytes);
    loft_grad_with(y, &x, 1, &grad,
                   LOFT_OPTIONS(loft_grad_options, .create_graph = true, .seed = seed));
    ck_assert_int_eq(saved_bytes(), 2 * bytes);
    loft_grad_with(grad, &x, 1, &grad,
                   LOFT_OPTIONS(loft_grad_options, .seed = seed, .consume = true));
    EXPECT_OK();
    ck_assert_int_eq(saved_bytes(), bytes);
}
END_TEST

static void several(const loft_tensor *inputs, int count, loft_tensor *outputs, void *user) {
    (void)count, (void)user;
    outputs[0] = loft_sin(inputs[0]);
    outputs[1] = loft_exp(outputs[0]);
    outputs[2] = outputs[1];
    outputs[3] = inputs[0];
    outputs[4] = loft_argmax(inputs[0], 0);
}

static void count_release(void *count) {
    *(int *)count += 1;
}

START_TEST(outputs_can_be_of_any_kind) {
    int releases = 0;
    {
        LOFT_SCOPE(scope);
        loft_tensor in[] = {loft_watch(VECTOR(0, 1)), loft_watch(scalar(1))}, out[6];
        loft_recompute_with(LOFT_OPTIONS(loft_block, .run = several, .outputs = 6,
                                         .user = &releases, .release = count_release),
                            in, 2, out);
        loft_tensor loss = loft_sum(loft_add(loft_add(out[0], out[1]), loft_add(out[2], out[3])));
        EXPECT_VALUES(loft_grad(loss, in[0]), 1e-14, 4, 1 + cos(1) * (1 + 2 * exp(sin(1))));
        EXPECT_VALUES(loft_grad(loss, out[1]), 0, 2, 2);
        ck_assert_double_eq(loft_item(out[4]), 1);
        ck_assert(!out[5].id);
        EXPECT_ERROR(loft_grad(loss, in[1]), GRADIENT, "does not depend on input 0");
        EXPECT_ERROR(loft_grad(loss, out[0]), GRADIENT, "is recomputed with");
        ck_assert_int_eq(releases, 0);
    }
    ck_assert_int_eq(releases, 1);
    loft_tensor out;
    EXPECT_ERROR(
        loft_recompute_with(LOFT_OPTIONS(loft_block, .user = &releases, .release = count_release),
                            NULL, 0, &out),
        ARGUMENT, "function is null");
    ck_assert_int_eq(releases, 2);
}
END_TEST

static loft_tensor norm_of(const loft_tensor *inputs, int count, void *user) {
    (void)count, (void)user;
    return loft_norm(inputs[0]);
}

START_TEST(a_squared_norm_keeps_its_curvature_at_zero) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(VECTOR(0, 0));
    loft_tensor slope = grad_of(loft_square(loft_recompute(norm_of, &x, 1, NULL)), x);
    EXPECT_VALUES(loft_grad(loft_sum(slope), x), 0, 2, 2);
}
END_TEST

static loft_tensor weigh(loft_tensor x, loft_tensor each, void *weights) {
    (void)x;
    return loft_mul(*(const loft_tensor *)weights, loft_sigmoid(each));
}

START_TEST(a_resnet_is_reweighted_in_less_memory) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(4, 1, 8, 8)), y = LABELS(0, 1, 2, 1),
                weights = loft_parameter(VECTOR(1, 2, 3, 4));
    loft_params grads[2];
    int64_t peaks[2];
    loft_module model =
        seeded(loft_model_cifar_resnet(20, 1, 3, LOFT_OPTIONS(loft_model_options, .width = 2)), 1);
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        loft_module_set_recompute(model, "layer*.*", recomputes);
        loft_memory_reset_peak();
        grads[recomputes] =
            loft_reweight_grads(LOFT_OPTIONS(loft_reweighting, .model = model,
                                             .optim = loft_sgd(loft_module_params(model), 0.1),
                                             .x = x, .y = y, .x_clean = x, .y_clean = y),
                                weigh, &weights, table_of_one("weights", weights));
        peaks[recomputes] = loft_memory_snapshot().live.peak_bytes;
    }
    EXPECT_TABLES(grads[1], grads[0], 1e-10);
    ck_assert_int_lt(peaks[1], peaks[0]);
}
END_TEST

/* One element changes, beside an infinite one. */
static loft_tensor drift(const loft_tensor *inputs, int count, void *runs) {
    (void)count;
    *(int *)runs += 1;
    return loft_add(inputs[0], VECTOR(-INFINITY, 1e30, *(int *)runs));
}

static loft_tensor run_drift(loft_call *call, void *runs) {
    loft_tensor x = loft_call_input(call, 0);
    return drift(&x, 1, runs);
}

static loft_tensor read_outside(const loft_tensor *inputs, int count, void *outside) {
    (void)count;
    return loft_mul(inputs[0], *(const loft_tensor *)outside);
}

START_TEST(a_block_must_repeat_itself) {
    LOFT_SCOPE(scope);
    int runs = 0;
    loft_tensor x = loft_watch(VECTOR(1, 2, 3)), outside = loft_watch(scalar(2));
    EXPECT_ERROR(loft_grad(loft_sum(loft_recompute(drift, &x, 1, &runs)), x), GRADIENT,
                 "a function did not repeat itself");
    loft_module model = LOFT_SEQUENTIAL(loft_module_new(
        LOFT_OPTIONS(loft_module_def, .kind = "drifter", .forward = run_drift, .user = &runs)));
    loft_module_set_recompute(model, "0", true);
    EXPECT_ERROR(loft_grad(loft_sum(loft_forward(loft_module_clone(model), x)), x), GRADIENT,
                 "the drifter \"0\" did not repeat itself");
    loft_tensor loss = loft_sum(loft_recompute(read_outside, &x, 1, &outside));
    outside = loft_watch(scalar(2));
    EXPECT_ERROR(loft_grad(loss, x), GRADIENT, "did not repeat itself");
    loft_release(outside);
    EXPECT_ERROR(loft_grad(loss, x), HANDLE, "stale");
}
END_TEST

static loft_tensor use_context(const loft_tensor *inputs, int count, void *inner) {
    (void)count;
    return loft_inner_forward(*(const loft_inner *)inner, inputs[0]);
}

static loft_tensor use_call(const loft_tensor *inputs, int count, void *call) {
    (void)count;
    return loft_call_dropout(call, inputs[0], 0.5);
}

static loft_tensor run_use_call(loft_call *call, void *user) {
    (void)user;
    loft_tensor x = loft_call_input(call, 0);
    return loft_recompute(use_call, &x, 1, call);
}

static loft_tensor change_parameter(const loft_tensor *inputs, int count, void *parameter) {
    (void)count;
    loft_assign(*(const loft_tensor *)parameter, inputs[0]);
    return inputs[0];
}

START_TEST(what_could_not_be_repeated_is_refused_at_once) {
    LOFT_SCOPE(scope);
    loft_module model = new_model(false);
    loft_tensor x = loft_parameter(randn(2, LOFT_DIMS(8, 3)));
    EXPECT_ERROR(loft_module_set_recompute(model, "1|blocks.*", true), ARGUMENT,
                 "\"blocks.*\" matches none");
    EXPECT_ERROR(loft_recompute(change_parameter, &x, 1, &x), SCOPE,
                 "a recomputed block cannot change a parameter");
    EXPECT_ERROR(
        loft_forward(loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = run_use_call)), x),
        SCOPE, "cannot use the call around it");
    LOFT_INNER(inner, model, loft_sgd(loft_module_params(model), 0.1));
    EXPECT_ERROR(loft_recompute(use_context, &x, 1, (void *)&inner), SCOPE, "cannot use a context");
}
END_TEST

static loft_tensor run_model(const loft_tensor *inputs, int count, void *model) {
    (void)count;
    return loft_forward(*(const loft_module *)model, inputs[0]);
}

typedef struct shared_graph {
    loft_tensor x, loss;
} shared_graph;

static loft_tensor differentiate_outside(loft_task *task, void *user) {
    (void)task;
    const shared_graph *graph = user;
    return loft_grad(graph->loss, graph->x);
}

START_TEST(tasks_pass_through_one_block_at_once) {
    LOFT_SCOPE(scope);
    loft_module plain = new_model(false), marked = new_model(false);
    loft_module_set_recompute(marked, "*", true);
    loft_tensor x = loft_watch(randn(2, LOFT_DIMS(8, 3)));
    loft_tensor want = loft_grad(loft_sum(loft_sin(loft_forward(plain, x))), x);
    shared_graph graph = {x, loft_sum(loft_sin(loft_forward(marked, x)))};
    loft_tensor got = loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = differentiate_outside, .user = &graph, .count = 4));
    EXPECT_CLOSE(got, loft_expand(want, LOFT_DIMS(4, 8, 3)), 1e-12);
}
END_TEST

START_TEST(a_function_repeats_the_dropout_of_a_model) {
    LOFT_SCOPE(scope);
    loft_module plain = new_model(false), wrapped = new_model(false);
    loft_tensor x = loft_watch(randn(2, LOFT_DIMS(8, 3)));
    for (int pass = 0; pass < 2; pass++) {
        loft_tensor want = loft_grad(loft_sum(loft_sin(loft_forward(plain, x))), x);
        EXPECT_CLOSE(loft_grad(loft_sum(loft_sin(loft_recompute(run_model, &x, 1, &wrapped))), x),
                     want, 1e-12);
    }
    ck_assert_int_eq(loft_module_draws(wrapped), 2);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, marks_change_no_meta_gradient);
    tcase_add_test(tests, running_statistics_move_once);
    tcase_add_test(tests, every_order_is_the_plain_one);
    tcase_add_test(tests, only_inputs_are_saved);
    tcase_add_test(tests, outputs_can_be_of_any_kind);
    tcase_add_test(tests, a_squared_norm_keeps_its_curvature_at_zero);
    tcase_add_test(tests, a_resnet_is_reweighted_in_less_memory);
    tcase_add_test(tests, a_block_must_repeat_itself);
    tcase_add_test(tests, what_could_not_be_repeated_is_refused_at_once);
    tcase_add_test(tests, tasks_pass_through_one_block_at_once);
    tcase_add_test(tests, a_function_repeats_the_dropout_of_a_model);
}
