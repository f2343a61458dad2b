/* Tensors from inside a forward: taps, extra outputs, and the attempt to keep one. The expected
 * values come from the same arithmetic written without modules. */
#include "support/expect.h"

#define TAP(pattern, table) LOFT_OPTIONS(loft_forward_options, .tap = (pattern), .taps = (table))

/* y = w x, which also hands out the penalty sum(y^2). */
static loft_tensor run_scaler(loft_call *call, void *user) {
    (void)user;
    loft_tensor y = loft_mul(loft_call_input(call, 0), loft_call_get(call, "w"));
    loft_call_output(call, "penalty", loft_sum(loft_square(y)));
    return y;
}

static loft_module scaler(double w) {
    loft_module layer = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = run_scaler));
    loft_module_add_param(layer, "w", scalar(w));
    return layer;
}

/* x -> 3 tanh(x / 2). */
static loft_module nested(void) {
    return LOFT_SEQUENTIAL(LOFT_SEQUENTIAL(scaler(0.5), loft_nn_tanh()), scaler(3));
}

static const char *names_of(loft_params table) {
    static char text[200];
    int length = 0;
    for (int i = 0; i < loft_params_count(table); i++)
        length += snprintf(text + length, sizeof text - (size_t)length, i ? " %s" : "%s",
                           loft_params_name(table, i));
    return text;
}

static const struct {
    const char *name, *pattern, *found;
} patterns[] = {{"all", NULL, "0.0.penalty 0.0 0.1 0 1.penalty 1"},
                {"one child", "0.1", "0.1"},
                {"extra outputs", "*.penalty", "0.0.penalty 1.penalty"},
                {"alternatives", "1|0.0", "0.0 1"},
                {"all but", "!0*", "1.penalty 1"}};

ROW_TEST(a_tap_takes_what_its_pattern_names, patterns) {
    LOFT_SCOPE(scope);
    loft_tensor x = VECTOR(2);
    loft_params taps;
    EXPECT_VALUES(loft_forward_with(nested(), &x, 1, TAP(row->pattern, &taps)), 1e-15, 3 * tanh(1));
    ck_assert_str_eq(names_of(taps), row->found);
}
END_TEST

START_TEST(a_tap_that_finds_nothing_fails) {
    LOFT_SCOPE(scope);
    loft_module model = nested();
    loft_tensor x = VECTOR(2);
    loft_params taps = loft_module_params(model);
    EXPECT_ERROR(loft_forward_with(model, &x, 1, TAP("1|0.pennalty", &taps)), ARGUMENT,
                 "\"0.pennalty\" matches none of: 0.0.penalty, 0.0, 0.1");
    ck_assert(!taps.id);
    EXPECT_ERROR(loft_forward_with(model, &x, 1, TAP("1", NULL)), ARGUMENT, "set `taps`");
    taps = loft_module_params(model);
    EXPECT_ERROR(loft_inner_forward_with((loft_inner){0}, &x, 1, TAP("1", &taps)), HANDLE, "null");
    ck_assert(!taps.id);
}
END_TEST

static loft_tensor loss_by_taps(loft_inner inner, loft_tensor x) {
    loft_params taps;
    loft_tensor y = loft_inner_forward_with(inner, &x, 1, TAP("0.0.penalty|0.1", &taps));
    loft_tensor features = loft_params_get(taps, "0.1");
    return loft_add(loft_sum(loft_mul(y, features)), loft_params_get(taps, "0.0.penalty"));
}

static loft_tensor loss_by_hand(loft_inner inner, loft_tensor x) {
    loft_params weights = loft_inner_params(inner);
    loft_tensor first = loft_mul(x, loft_params_get(weights, "0.0.w")), features = loft_tanh(first);
    loft_tensor y = loft_mul(features, loft_params_get(weights, "1.w"));
    return loft_add(loft_sum(loft_mul(y, features)), loft_sum(loft_square(first)));
}

typedef struct problem {
    loft_module model;
    loft_optim sgd;
    loft_tensor (*loss)(loft_inner inner, loft_tensor x);
    int64_t states;
    loft_tensor x;
} problem;

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    (void)index;
    const problem *p = user;
    loft_inner_step(inner, p->loss(inner, p->x));
    return LOFT_NONE;
}

static loft_tensor adapt(loft_task *task, void *user) {
    problem p = *(const problem *)user;
    p.x = loft_task_input(task, 0);
    LOFT_INNER(inner, p.model, p.sgd);
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, take_step, &p, 3, p.states));
    loft_backward(p.loss(inner, p.x));
    return LOFT_NONE;
}

static const struct {
    const char *name;
    int lanes;
    int64_t states;
} batches[] = {{"tasks", 0, 0}, {"lanes", 2, 0}, {"under a budget", 0, 2}};

ROW_TEST(taps_carry_meta_gradients, batches) {
    LOFT_SCOPE(scope);
    loft_tensor xs = randn(1, LOFT_DIMS(3, 2));
    loft_params grads[2];
    for (int i = 0; i < 2; i++) {
        problem p = {nested(), loft_sgd(LOFT_NO_PARAMS, 0.05), i ? loss_by_hand : loss_by_taps,
                     i ? 0 : row->states};
        loft_run_tasks(LOFT_OPTIONS(loft_batch, adapt, &p, .inputs = &xs, .input_count = 1,
                                    .lanes = i ? 0 : row->lanes));
        grads[i] = loft_params_stored_grads(loft_module_params(p.model));
    }
    EXPECT_TABLES(grads[0], grads[1], 1e-12);
}
END_TEST

/* Runs its child twice, and returns the sum of the child's penalties. */
static loft_tensor run_twice(loft_call *call, void *user) {
    (void)user;
    loft_tensor x = loft_call_input(call, 0), total = scalar(0);
    for (int i = 0; i < 2; i++) {
        loft_params taps;
        x = loft_call_child_tap(call, "cell", &x, 1, "penalty", &taps);
        total = loft_add(total, loft_params_get(taps, "penalty"));
    }
    return total;
}

START_TEST(a_parent_and_its_caller_can_both_tap) {
    LOFT_SCOPE(scope);
    loft_module parent = loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = run_twice));
    loft_module_add_child(parent, "cell", scaler(2));
    loft_tensor x = VECTOR(1), w = loft_params_at(loft_module_params(parent), 0);
    loft_params taps;
    loft_tensor total = loft_forward_with(parent, &x, 1, TAP("*", &taps));
    ck_assert_str_eq(names_of(taps), "cell.penalty cell cell.penalty#1 cell#1");
    EXPECT_VALUES(loft_params_flatten(taps), 0, 4, 2, 16, 4);
    EXPECT_VALUES(loft_grad(total, w), 0, 2 * 2 + 4 * 8); /* of w^2 + w^4 */
    EXPECT_VALUES(loft_forward(parent, x), 0, 20);
}
END_TEST

START_TEST(a_tapped_tensor_is_not_fused_away) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(LOFT_SEQUENTIAL(loft_nn_batch_norm(2, NULL), loft_nn_relu()), 1);
    loft_tensor x = randn(1, LOFT_DIMS(3, 2, 2, 2));
    loft_params taps;
    loft_tensor y = loft_forward_with(model, &x, 1, TAP("0", &taps));
    loft_tensor normed = loft_params_at(taps, 0);
    EXPECT_CLOSE(normed, loft_batch_norm(x, LOFT_NONE, LOFT_NONE, 1e-5), 1e-14);
    EXPECT_CLOSE(loft_grad(loft_sum(y), normed), loft_sign(y), 0);
}
END_TEST

static loft_tensor hand_out_as(loft_call *call, void *name) {
    loft_call_output(call, *(const char **)name, loft_call_input(call, 0));
    return loft_call_input(call, 0);
}

START_TEST(an_extra_output_needs_a_name_of_its_own) {
    LOFT_SCOPE(scope);
    const char *name = "a.b";
    loft_module own =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = hand_out_as, .user = &name));
    loft_module_add_child(own, "relu", loft_nn_relu());
    EXPECT_ERROR(loft_forward(own, scalar(1)), ARGUMENT, "has a dot");
    name = "relu";
    EXPECT_ERROR(loft_forward(own, scalar(1)), ARGUMENT, "names a child");
}
END_TEST

typedef struct keeper {
    bool detaches;
    loft_tensor tensor;
    loft_params table;
} keeper;

static loft_tensor keep_output(loft_tensor input, loft_tensor output, void *user) {
    (void)input;
    keeper *k = user;
    loft_tensor x = k->detaches ? loft_detach(output) : output;
    k->tensor = loft_keep(x);
    k->table = loft_params_keep(table_of_one("features", x));
    return LOFT_NONE;
}

static loft_tensor kept_by(const keeper *k, bool in_table) {
    return in_table ? loft_params_at(k->table, 0) : k->tensor;
}

static const struct {
    const char *name;
    bool in_table, detaches;
} keepings[] = {{"a tensor"}, {"a table", true}, {"a detached tensor", false, true}};

ROW_TEST(a_loss_on_what_a_forward_has_kept_is_refused, keepings) {
    LOFT_SCOPE(scope);
    loft_module model = LOFT_SEQUENTIAL(scaler(2), scaler(3));
    loft_tensor first = loft_params_at(loft_module_params(model), 0);
    loft_tensor second = loft_params_at(loft_module_params(model), 1);
    keeper k = {row->detaches};
    loft_on_forward(loft_module_child(model, "0"), keep_output, &k);
    const char *name;
    {
        LOFT_SCOPE(pass);
        loft_tensor y = loft_forward(model, scalar(5));
        loft_tensor loss = loft_add(y, loft_square(kept_by(&k, row->in_table)));
        name = loft_params_name(k.table, 0);
        EXPECT_VALUES(loss, 0, 130);
        EXPECT_VALUES(loft_grad(loss, second), 0, 10); /* it needs nothing of the lost graph */
        if (row->detaches)
            EXPECT_VALUES(loft_grad(loss, first), 0, 15);
        else
            EXPECT_ERROR(loft_backward(loss), GRADIENT, "kept in a module's forward or hook");
    }
    /* From here on it is a constant, as a state that is carried to the next batch is. */
    ck_assert_int_eq(loft_graph_nodes(), 0);
    ck_assert_str_eq(name, "features");
    EXPECT_VALUES(loft_grad(loft_mul(first, kept_by(&k, row->in_table)), first), 0, 10);
    loft_release(k.tensor);
    loft_release(k.table);
}
END_TEST

static loft_tensor keep_once(loft_call *call, void *kept) {
    loft_tensor x = loft_call_input(call, 0);
    if (!((loft_tensor *)kept)->id)
        *(loft_tensor *)kept = loft_keep(loft_square(x));
    return loft_exp(x);
}

START_TEST(so_is_one_on_what_a_recomputed_forward_has_kept) {
    LOFT_SCOPE(scope);
    loft_tensor kept = LOFT_NONE, x = loft_parameter(scalar(1));
    loft_module own =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .forward = keep_once, .user = &kept));
    loft_module_set_recompute(own, NULL, true);
    loft_tensor y = loft_forward(own, x);
    EXPECT_ERROR(loft_grad(loft_add(y, kept), x), GRADIENT, "kept in a module's forward or hook");
    loft_release(kept);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_tap_takes_what_its_pattern_names);
    tcase_add_test(tests, a_tap_that_finds_nothing_fails);
    ADD_ROWS(tests, taps_carry_meta_gradients);
    tcase_add_test(tests, a_parent_and_its_caller_can_both_tap);
    tcase_add_test(tests, a_tapped_tensor_is_not_fused_away);
    tcase_add_test(tests, an_extra_output_needs_a_name_of_its_own);
    ADD_ROWS(tests, a_loss_on_what_a_forward_has_kept_is_refused);
    tcase_add_test(tests, so_is_one_on_what_a_recomputed_forward_has_kept);
}
