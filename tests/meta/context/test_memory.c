/* The scenarios of docs/memory.md, with exact byte counts. */
#include "meta/cases.h"
#include "support/answers.h"

/* An encoder weighs the examples on which a model takes one step. */
typedef struct problem {
    loft_module model, encoder;
    loft_tensor in[5]; /* x, y, x_val, y_val, the coefficients */
    loft_params answers, coefficients_grad, encoder_grad;
    loft_inner escaped_context;
    loft_tensor escaped_tensor;
} problem;

static loft_module small_resnet(loft_params answers, bool is_model) {
    loft_module layers[] = {loft_nn_conv2d(2, 3, 3, LOFT_OPTIONS(loft_conv_options, .pad = 1)),
                            loft_nn_relu(), loft_model_basic_block(3, 4, 2, NULL),
                            loft_nn_global_avg_pool(), loft_nn_linear(4, 3, NULL)};
    loft_module net = seeded(loft_nn_sequential(layers, is_model ? 5 : 4), 1);
    loft_module_load(net, entries_under(answers, is_model ? "model/" : "encoder/"), NULL, NULL);
    return net;
}

static problem load_problem(void) {
    problem p = {.answers = answers_for("reweighting", "m1")};
    p.model = small_resnet(p.answers, true);
    p.encoder = small_resnet(p.answers, false);
    read_inputs(p.answers, p.in);
    p.in[4] = loft_parameter(p.in[4]);
    loft_release(
        loft_forward(p.encoder, p.in[0])); /* so that its buffers stop sharing the file's */
    return p;
}

static loft_tensor example_weights(loft_tensor x, loft_tensor each, void *user) {
    (void)each;
    const problem *p = user;
    return loft_sigmoid(loft_matmul(loft_forward(p->encoder, x), p->in[4]));
}

static void weigh_and_step(problem *p, bool differentiate) {
    LOFT_SCOPE(call);
    LOFT_INNER_WITH(inner, p->model, loft_sgd(LOFT_NO_PARAMS, 0.5), .start = LOFT_START_DETACHED);
    loft_tensor each = loft_cross_entropy_each(loft_inner_forward(inner, p->in[0]), p->in[1]);
    loft_inner_step(inner, loft_mean(loft_mul(example_weights(p->in[0], each, p), each)));
    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, p->in[2]), p->in[3]);
    p->escaped_context = inner;
    p->escaped_tensor = each;
    if (!differentiate)
        return;
    p->coefficients_grad = loft_params_keep(loft_params_grad(loss, table_of_one("c", p->in[4])));
    p->encoder_grad = loft_params_keep(loft_params_grad(loss, loft_module_params(p->encoder)));
}

static void expect_highers_gradient(const problem *p, loft_params got) {
    EXPECT_TABLES(got, loft_params_merge(got, entries_under(p->answers, "encoder_grad/")), 1e-12);
    ck_assert_int_eq(loft_params_count(got),
                     loft_params_count(entries_under(p->answers, "encoder_grad/")));
}

START_TEST(returning_from_a_context_leaves_only_the_gradients) {
    LOFT_SCOPE(scope);
    problem p = load_problem();
    int64_t before = loft_live_bytes();
    weigh_and_step(&p, true);
    const int64_t encoder_size = (54 + 3) + (108 + 8 + 144 + 8 + 12 + 8);
    ck_assert_int_eq(loft_live_bytes() - before, 8 * (4 + encoder_size));
    ck_assert_int_eq(loft_graph_nodes(), 0);
    EXPECT_ERROR(loft_inner_forward(p.escaped_context, p.in[0]), HANDLE, "stale");
    EXPECT_ERROR(loft_sum(p.escaped_tensor), HANDLE, "stale");
    EXPECT_CLOSE(loft_params_at(p.coefficients_grad, 0),
                 loft_params_get(p.answers, "coefficients_grad"), 1e-12);
    expect_highers_gradient(&p, p.encoder_grad);
    loft_release(p.coefficients_grad);
    loft_release(p.encoder_grad);
    expect_highers_gradient(
        &p, loft_reweight_grads(&(loft_reweighting){sizeof(loft_reweighting), p.model,
                                                    loft_sgd(LOFT_NO_PARAMS, 0.5), p.in[0], p.in[1],
                                                    p.in[2], p.in[3]},
                                example_weights, &p, loft_module_params(p.encoder)));
}
END_TEST

START_TEST(an_error_or_no_backward_pass_leaves_nothing) {
    LOFT_SCOPE(scope);
    problem p = load_problem();
    p.in[3] = LABELS(0, 1, 2, 0, 1);
    loft_tensor bad_labels = LABELS(0, 1, 2, 3, 0);
    int64_t before = loft_live_bytes();
    weigh_and_step(&p, false);
    p.in[3] = bad_labels;
    EXPECT_ERROR(weigh_and_step(&p, true), INDEX, "the label 3");
    if (tested_device().id) { /* it learns of the label only after they are kept */
        loft_release(p.coefficients_grad);
        loft_release(p.encoder_grad);
    }
    ck_assert_int_eq(loft_live_bytes(), before);
    ck_assert_int_eq(loft_graph_nodes(), 0);
}
END_TEST

static loft_tensor combine_gradients(loft_tensor grad_input, loft_tensor grad_output, void *calls) {
    ++*(int *)calls;
    return grad_input.id && grad_output.id ? loft_mul(grad_input, loft_mean(grad_output))
                                           : LOFT_NONE;
}

static loft_tensor square_gradient(loft_tensor grad, void *user) {
    (void)user;
    return loft_square(grad);
}

START_TEST(hooks_and_graph_building_gradients_leak_nothing) {
    LOFT_SCOPE(scope);
    loft_module layer = seeded(loft_nn_linear(3, 2, NULL), 1);
    int calls = 0;
    loft_on_backward(layer, combine_gradients, &calls);
    loft_on_grad(loft_params_at(loft_module_params(layer), 0), square_gradient, NULL);
    for (int i = 0; i < 1000; i++) {
        {
            LOFT_SCOPE(iteration);
            loft_tensor x = loft_watch(randn(1, LOFT_DIMS(4, 3)));
            loft_backward(loft_norm(grad_of(miss(loft_forward(layer, x), 1), x)));
        }
        if (i == 0 || i == 999) /* 8 parameters and their gradients */
            ck_assert_int_eq(loft_live_bytes(), 2 * sizeof(double[8]));
    }
    ck_assert_int_eq(calls, 2000);
    ck_assert_int_eq(loft_graph_nodes(), 0);
}
END_TEST

START_TEST(the_report_names_what_grew) {
    loft_memory_set_pooling(true);
    loft_scope setup = loft_scope_open("setup");
    loft_module model =
        seeded(LOFT_SEQUENTIAL(loft_nn_linear(100, 50, NULL), loft_nn_batch_norm(50, NULL)), 1);
    loft_optim adam = loft_adam(loft_module_params(model), 0.1);
    const int64_t weights = sizeof(double[5000 + 50 + 100]), buffers = sizeof(double[100 + 1]);
    loft_memory_report before = loft_memory_snapshot();
    ck_assert_int_eq(before.kinds[LOFT_MEMORY_PARAMETERS].bytes, weights);
    ck_assert_int_eq(before.kinds[LOFT_MEMORY_BUFFERS].bytes, buffers);
    ck_assert_int_eq(before.devices[tested_device().id].bytes, weights + buffers);

    loft_scope epoch = loft_scope_open("epoch");
    loft_backward(miss(loft_forward(model, randn(1, LOFT_DIMS(4, 100))), 1));
    ck_assert_int_eq(loft_memory_snapshot().kinds[LOFT_MEMORY_GRADIENTS].bytes, weights);
    loft_optim_step(adam);
    loft_tensor kept = loft_keep(loft_exp(loft_watch(VECTOR(1, 2, 3))));
    loft_exp(loft_watch(VECTOR(1, 2)));
    ck_assert_int_eq(loft_memory_snapshot().kinds[LOFT_MEMORY_SAVED].bytes, 16);
    loft_scope_close(epoch);

    loft_memory_report after = loft_memory_snapshot(),
                       grown = loft_memory_difference(&before, &after);
    ck_assert_int_eq(grown.live.bytes, 2 * weights + 24);
    ck_assert_int_eq(grown.kinds[LOFT_MEMORY_OPTIMIZER_STATE].bytes, 2 * weights);
    ck_assert_int_eq(grown.kinds[LOFT_MEMORY_OPTIMIZER_STATE].blocks, 8);
    ck_assert_int_eq(grown.kinds[LOFT_MEMORY_KEPT].bytes, 24);
    ck_assert_str_eq(after.owners[after.owner_count - 1].name, "epoch");
    ck_assert_int_eq(after.owners[after.owner_count - 1].bytes, after.live.bytes);
    FILE *stream = tmpfile();
    loft_memory_print(&grown, stream);
    const char *table = text_of(stream);
    EXPECT_TEXT(table, "optimizer state                                   82400");
    ck_assert_int_gt(after.kinds[LOFT_MEMORY_POOLED].bytes, 0);
    loft_memory_trim();
    ck_assert_int_eq(loft_memory_snapshot().kinds[LOFT_MEMORY_POOLED].bytes, 0);
    loft_release(kept);
    loft_scope_close(setup);
}
END_TEST

START_TEST(an_old_handle_holds_no_graph) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(randn(1, LOFT_DIMS(1000))), loss = LOFT_NONE;
    int64_t before = loft_live_bytes();
    for (int i = 1; i <= 100; i++) {
        ck_assert(!loft_is_valid(loss));
        LOFT_SCOPE(iteration);
        loft_memory_reset_peak();
        loss = loft_sum(loft_tanh(loft_sin(w)));
        ck_assert_int_eq(loft_memory_snapshot().live.peak_bytes - before, 2 * 8000 + 8);
    }
}
END_TEST

START_TEST(functional_training_stays_flat) {
    LOFT_SCOPE(scope);
    base b = make_base("sgd", 0);
    loft_params w = loft_params_copy(b.params, LOFT_WITH_GRAD),
                fixed = loft_params_copy(b.params, LOFT_WITHOUT_GRAD);
    int64_t before = loft_live_bytes();
    for (int i = 0; i < 10000; i++) {
        LOFT_SCOPE(step);
        loft_params_assign(w, loft_params_add_scaled(
                                  w, -1e-4, loft_params_grad(miss(loft_params_at(w, 0), 1), w)));
    }
    ck_assert_int_eq(loft_live_bytes(), before + 8); /* the copy no longer shares its element */
    ck_assert_int_eq(loft_graph_nodes(), 0);
    EXPECT_VALUES(loft_params_at(w, 0), 1e-12, 1 - pow(1 - 2e-4, 10000));
    EXPECT_ERROR(
        loft_params_grad(miss(loft_params_at(fixed, 0), 1), fixed), GRADIENT,
        "\"w\" has no gradient: it is a buffer, or it was frozen or copied with LOFT_WITHOUT_GRAD");
}
END_TEST

START_TEST(the_limit_names_the_largest_scope) {
    loft_memory_set_limit(10000);
    loft_scope hoard = loft_scope_open("hoard");
    randn(1, LOFT_DIMS(1000));
    LOFT_SCOPE(modest);
    randn(1, LOFT_DIMS(250));
    EXPECT_OK();
    EXPECT_ERROR(scalar(1), MEMORY,
                 "10000 bytes are live under a limit of 10000, and the largest scope is \"hoard\" "
                 "with 8000");
    loft_scope_close(hoard);
}
END_TEST

START_TEST(adapting_at_test_time_does_not_grow) {
    LOFT_SCOPE(scope);
    base b = make_base("adam", 0);
    loft_optim_set(b.optim, NULL, "weight_decay", 0.1);
    int64_t before = loft_live_bytes();
    LOFT_INNER_WITH(inner, b.params, b.optim, .mode = LOFT_ADAPT_ONLY);
    for (int i = 1; i <= 1000; i++) {
        {
            LOFT_SCOPE(step);
            take_steps(inner, 1);
        }
        if (i == 2 || i == 1000) { /* the fast weight and Adam's two averages */
            ck_assert_int_eq(loft_live_bytes() - before, sizeof(double[3]));
            ck_assert_int_eq(loft_graph_nodes(), 1);
        }
    }
    for (int i = 0; i < 1000; i++) {
        loft_backward(miss(b.w, 1));
        loft_optim_step(b.optim);
    }
    EXPECT_CLOSE(fast(inner), b.w, 0);
}
END_TEST

static void leave_somehow(loft_module model, loft_optim optim, int way) {
    LOFT_INNER(inner, model, optim);
    loft_tensor x = SMALL_IMAGES(1);
    loft_inner_step(
        inner, loft_cross_entropy(loft_inner_forward(inner, x), loft_arange(way == 0 ? 2 : 3)));
    if (way == 1)
        return;
    loft_scope_open("forgotten");
    loft_params_grad(loft_sum(loft_inner_forward(inner, x)), loft_module_params(model));
}

START_TEST(ten_thousand_contexts_leave_nothing) {
    LOFT_SCOPE(scope);
    loft_module model = small_convnet();
    loft_optim sgd = loft_sgd(loft_module_params(model), 0.1);
    loft_memory_report before = loft_memory_snapshot();
    int errors = 0;
    for (int i = 0; i < 10000; i++) {
        leave_somehow(model, sgd, i % 4);
        errors += loft_clear_error() == LOFT_ERROR_SHAPE;
    }
    ck_assert_int_eq(errors, 2500);
    ck_assert_int_eq(loft_live_bytes(), before.live.bytes);
    ck_assert_int_eq(loft_memory_snapshot().handles, before.handles);
    ck_assert_int_eq(loft_graph_nodes(), 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, returning_from_a_context_leaves_only_the_gradients);
    tcase_add_test(tests, an_error_or_no_backward_pass_leaves_nothing);
    tcase_add_test(tests, hooks_and_graph_building_gradients_leak_nothing);
    tcase_add_test(tests, the_report_names_what_grew);
    tcase_add_test(tests, an_old_handle_holds_no_graph);
    tcase_add_test(tests, functional_training_stays_flat);
    tcase_add_test(tests, the_limit_names_the_largest_scope);
    tcase_add_test(tests, adapting_at_test_time_does_not_grow);
    tcase_add_test(tests, ten_thousand_contexts_leave_nothing);
}
