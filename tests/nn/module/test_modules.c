#include "support/expect.h"

static loft_module two_layers(uint64_t seed) {
    return seeded(loft_model_mlp((int64_t[]){2, 3, 1}, 3, loft_nn_tanh), seed);
}

START_TEST(a_forward_can_use_given_weights) {
    LOFT_SCOPE(scope);
    loft_module model = two_layers(1), other = two_layers(2);
    loft_tensor x = randn(1, LOFT_DIMS(4, 2));
    loft_forward_options options = {sizeof options, loft_module_params(other)};
    EXPECT_CLOSE(loft_forward_with(model, &x, 1, &options), loft_forward(other, x), 0);
    EXPECT_APART(loft_forward(model, x), loft_forward(other, x), 0.01);
    EXPECT_CLOSE(loft_forward(two_layers(1), x), loft_forward(model, x), 0);
    options.params = table_of_one("0.wieght", x);
    EXPECT_ERROR(loft_forward_with(model, &x, 1, &options), ARGUMENT, "0.wieght");
    options.params = table_of_one("0.weight", x);
    EXPECT_ERROR(loft_forward_with(model, &x, 1, &options), SHAPE,
                 "[3, 2] in the model, but [4, 2]");
}
END_TEST

START_TEST(loading_reports_what_does_not_fit) {
    LOFT_SCOPE(scope);
    loft_module model = two_layers(1);
    loft_params before = loft_params_detach(loft_module_params(model)),
                source = loft_module_state(two_layers(2));
    loft_params state =
        loft_params_merge(loft_params_select(source, "!0.bias"), table_of_one("extra", scalar(1)));
    EXPECT_ERROR(loft_module_load(model, state, NULL, NULL), ARGUMENT,
                 "missing: 0.bias; extra: extra");
    state = loft_params_merge(state, table_of_one("2.bias", VECTOR(1, 2)));
    EXPECT_ERROR(loft_module_load(model, state, NULL, NULL), SHAPE,
                 "\"2.bias\" is float64 [1] in the model, but float64 [2]");
    EXPECT_TABLES(loft_module_params(model), before, 0);

    loft_load_report report;
    loft_module_load(model, state, LOFT_OPTIONS(loft_load_options, .partial = true), &report);
    EXPECT_TABLES(loft_module_params(model),
                  loft_params_merge(before, loft_params_select(source, "*.weight")), 0);
    loft_params lists[] = {report.missing, report.extra, report.misshapen};
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(loft_params_count(lists[i]), 1);
        ck_assert_str_eq(loft_params_name(lists[i], 0),
                         ((const char *[]){"0.bias", "extra", "2.bias"}[i]));
    }
}
END_TEST

START_TEST(a_tree_cannot_contain_itself) {
    LOFT_SCOPE(scope);
    loft_module child = loft_nn_sequential(NULL, 0), parent = LOFT_SEQUENTIAL(child);
    EXPECT_ERROR(loft_module_add_child(child, "loop", parent), ARGUMENT, "another module's child");
    EXPECT_ERROR(loft_module_add_child(parent, "loop", parent), ARGUMENT, "its own child");
    EXPECT_ERROR(loft_module_add_param(parent, "a.b", scalar(1)), ARGUMENT, "dot");
    EXPECT_ERROR(loft_module_child(parent, "0.1"), ARGUMENT, "0.1");
}
END_TEST

typedef struct seen {
    double first, second;
} seen;

static loft_tensor note_and_double(loft_tensor first, loft_tensor second, void *user) {
    *(seen *)user = (seen){first.id ? loft_item(first) : -1, loft_item(second)};
    return first.id ? loft_mul_scalar(first, 2) : LOFT_NONE;
}

static loft_module times_three(void) {
    loft_module layer =
        seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    loft_module_load(layer, table_of_one("weight", COLUMN(3)), NULL, NULL);
    return layer;
}

START_TEST(hooks_see_and_replace_on_the_model_and_its_copy) {
    LOFT_SCOPE(scope);
    loft_module layer = times_three();
    LOFT_INNER(inner, layer, loft_sgd(LOFT_NO_PARAMS, 0.1));
    loft_tensor x = loft_watch(COLUMN(5));
    seen s;
    loft_hook hook = loft_on_forward(layer, note_and_double, &s);
    EXPECT_VALUES(loft_inner_forward(inner, x), 0, 10);
    ck_assert(s.first == 5 && s.second == 15);
    loft_release(hook);

    loft_on_backward(layer, note_and_double, &s);
    loft_tensor slope = grad_of(loft_mul_scalar(loft_inner_forward(inner, x), 7), x);
    ck_assert(s.first == 21 && s.second == 7);
    EXPECT_VALUES(slope, 0, 42);
    EXPECT_VALUES(loft_grad(slope, loft_params_at(loft_module_params(layer), 0)), 0, 14);
    loft_backward(loft_mul_scalar(loft_forward(layer, COLUMN(5)), 4));
    ck_assert(s.first == -1 && s.second == 4);
}
END_TEST

START_TEST(a_stock_layer_keeps_what_it_is_given) {
    LOFT_SCOPE(scope);
    loft_module embedding = loft_nn_embedding(2, 1), norm = loft_nn_batch_norm(1, NULL);
    loft_module_add_param(embedding, "weight", COLUMN(3, 4));
    loft_module_add_buffer(norm, "mask", VECTOR(5));
    loft_module model = LOFT_SEQUENTIAL(embedding, norm), copy = loft_module_clone(model);
    for (int round = 0; round < 3; round++) {
        loft_params state = loft_module_state(round == 2 ? copy : model);
        EXPECT_VALUES(loft_params_flatten(loft_params_select(state, "0.weight|1.mask")), 0, 3, 4,
                      5);
        loft_module_init(round == 0 ? model : copy, loft_key_from(1));
    }
}
END_TEST

START_TEST(a_stock_layer_refuses_an_input_that_it_would_ignore) {
    LOFT_SCOPE(scope);
    loft_module layer = seeded(loft_nn_transformer_layer(2, 1, 2, 0, NULL), 1);
    loft_tensor x = randn(1, LOFT_DIMS(1, 3, 2)), mask = VECTOR(0, 0, -INFINITY);
    loft_module takes_one[] = {LOFT_SEQUENTIAL(layer), loft_module_clone(two_layers(1)),
                               loft_nn_relu(), loft_nn_embedding(2, 2),
                               loft_model_basic_block(1, 1, 1, NULL)};
    for (int i = 0; i < COUNT(takes_one); i++)
        EXPECT_ERROR(loft_forward_with(takes_one[i], (loft_tensor[]){x, mask}, 2, NULL), ARGUMENT,
                     "got 2 inputs, and takes at most 1");
    EXPECT_ERROR(loft_forward_with(layer, (loft_tensor[]){x, mask, mask}, 3, NULL), ARGUMENT,
                 "at most 2");
    EXPECT_ERROR(
        loft_forward_with(loft_nn_lstm_cell(2, 2, NULL), (loft_tensor[]){x, x, x}, 3, NULL),
        ARGUMENT, "at most 2");
    EXPECT_CLOSE(loft_forward_with(takes_one[0], (loft_tensor[]){x, LOFT_NONE}, 2, NULL),
                 loft_forward(layer, x), 0);
}
END_TEST

START_TEST(given_weights_cannot_break_a_tie) {
    LOFT_SCOPE(scope);
    loft_module layer =
        seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    loft_module model = LOFT_SEQUENTIAL(layer, layer);
    const char *names[] = {"0.weight", "1.weight"};
    loft_tensor x = COLUMN(1), w = loft_watch(COLUMN(2));
    loft_tensor pairs[][2] = {
        {w, w}, {COLUMN(2), COLUMN(2)}, {COLUMN(2), COLUMN(5)}, {w, loft_watch(COLUMN(2))}};
    for (int i = 0; i < COUNT(pairs); i++) {
        loft_tensor y = loft_forward_with(
            model, &x, 1,
            LOFT_OPTIONS(loft_forward_options, .params = loft_params_from(names, pairs[i], 2)));
        if (i < 2)
            EXPECT_VALUES(y, 0, 4);
        else
            EXPECT_ERROR(y, ARGUMENT, "\"0.weight\" and \"1.weight\" are tied");
    }
    loft_params state = loft_module_state(model);
    loft_params_assign(state, loft_params_from(names, pairs[1], 2));
    EXPECT_ERROR(loft_params_assign(state, loft_params_from(names, pairs[2], 2)), ARGUMENT,
                 "their new values differ");
    EXPECT_VALUES(loft_forward(model, x), 0, 4);
}
END_TEST

START_TEST(a_state_can_lack_the_count_of_batches) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(LOFT_SEQUENTIAL(loft_nn_batch_norm(1, NULL)), 1),
                source = seeded(LOFT_SEQUENTIAL(loft_nn_batch_norm(1, NULL)), 1);
    loft_assign(loft_params_get(loft_module_state(source), "0.running_mean"), VECTOR(7));
    loft_module_load(model, loft_params_select(loft_module_state(source), "!*tracked"), NULL, NULL);
    EXPECT_VALUES(loft_params_get(loft_module_state(model), "0.running_mean"), 0, 7);
}
END_TEST

static loft_tensor unchanged(loft_tensor grad, void *user) {
    (void)user;
    return grad;
}

static loft_tensor square_and_let_go(loft_call *call, void *hooks) {
    loft_tensor x = loft_call_input(call, 0), y = loft_square(x);
    loft_release(x);
    if (*(bool *)hooks)
        loft_on_grad(y, unchanged, NULL);
    return y;
}

START_TEST(a_forward_owns_its_inputs_handle_and_no_hook) {
    LOFT_SCOPE(scope);
    bool hooks = false;
    loft_module own = loft_module_new(
        LOFT_OPTIONS(loft_module_def, .forward = square_and_let_go, .user = &hooks));
    loft_tensor x = loft_parameter(scalar(3));
    EXPECT_VALUES(loft_grad(loft_forward(LOFT_SEQUENTIAL(own, own), x), x), 0, 4 * 27);
    hooks = true;
    EXPECT_ERROR(loft_forward(own, x), SCOPE, "would end with this forward");
}
END_TEST

typedef struct meddler {
    loft_module target; /* null while it behaves */
    bool releases;
} meddler;

static void meddle(meddler *m) {
    loft_module target = m->target;
    m->target.id = 0;
    if (target.id && m->releases)
        loft_release(target);
    else if (target.id)
        loft_module_add_child(target, "0", loft_nn_relu());
}

static loft_tensor meddle_in_init(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)name, (void)key;
    meddle(user);
    return present;
}

static loft_tensor meddle_in_forward(loft_call *call, void *user) {
    meddle(user);
    return loft_call_input(call, 0);
}

static const struct {
    const char *name;
    bool releases;
    enum {
        ADDING,
        INIT,
        FORWARD
    } during;
} meddlings[] = {{"changes while a parameter is added", false, ADDING},
                 {"changes in init", false, INIT},
                 {"changes in forward", false, FORWARD},
                 {"releases while a parameter is added", true, ADDING},
                 {"releases in init", true, INIT},
                 {"releases in forward", true, FORWARD}};

ROW_TEST(a_callback_can_release_its_module_but_not_change_its_members, meddlings) {
    LOFT_SCOPE(scope);
    meddler m = {.releases = row->releases};
    loft_module own = loft_module_new(
        LOFT_OPTIONS(loft_module_def, "meddler", meddle_in_forward, meddle_in_init, &m));
    loft_module_add_param(own, "a", scalar(1));
    m.target = own;
    if (row->during == ADDING)
        loft_module_add_param(own, "b", scalar(1));
    else if (row->during == INIT)
        loft_module_init(own, loft_key_from(1));
    else
        loft_forward(own, scalar(1));
    if (m.releases)
        ck_assert(loft_error_status() == LOFT_OK && !loft_is_valid(own));
    else
        EXPECT_ERROR(0, SCOPE, "is running or being initialised");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_forward_can_use_given_weights);
    tcase_add_test(tests, loading_reports_what_does_not_fit);
    tcase_add_test(tests, a_tree_cannot_contain_itself);
    tcase_add_test(tests, hooks_see_and_replace_on_the_model_and_its_copy);
    tcase_add_test(tests, a_stock_layer_keeps_what_it_is_given);
    tcase_add_test(tests, a_stock_layer_refuses_an_input_that_it_would_ignore);
    tcase_add_test(tests, given_weights_cannot_break_a_tie);
    tcase_add_test(tests, a_state_can_lack_the_count_of_batches);
    tcase_add_test(tests, a_forward_owns_its_inputs_handle_and_no_hook);
    ADD_ROWS(tests, a_callback_can_release_its_module_but_not_change_its_members);
}
