#include "support/expect.h"

enum {
    GRAPH_SIZE = 9
};

/* Each value is [3,3], and is made of two earlier ones. All the steps are smooth and bounded. */
static loft_tensor random_graph(const loft_tensor *in, int count, void *user) {
    loft_tensor values[GRAPH_SIZE + 3] = {in[0], in[1], loft_expand(in[2], LOFT_DIMS(3, 3))};
    for (int made = count; made < GRAPH_SIZE + 3; made++) {
        loft_key key = loft_key_fold(*(loft_key *)user, (uint64_t)made);
        loft_tensor x = values[made - 1], y = values[loft_key_below(loft_key_fold(key, 1), made)];
        int axis = (int)loft_key_below(loft_key_fold(key, 2), 2);
        loft_tensor choices[] = {
            loft_add(x, y),
            loft_sub(y, loft_mean_over(x, LOFT_DIMS(axis), true)),
            loft_mul(x, loft_tanh(y)),
            loft_div(x, loft_add_scalar(loft_square(y), 1)),
            loft_sin(loft_matmul(x, y)),
            loft_sigmoid(loft_linear(x, y, in[2])),
            loft_add(loft_transpose(x, 0, 1), y),
            loft_mul(loft_softmax(x, axis), y),
            loft_mul(loft_flip(x, axis), loft_cos(loft_select(y, axis, 1))),
            loft_slice(loft_concat((loft_tensor[]){x, y}, 2, axis), axis, 0, 6, 2),
            loft_batch_norm(x, loft_select(y, axis, 0), in[2], 0.5),
            loft_add(loft_cross_entropy_each(x, LABELS(2, 0, 1)), y),
            loft_gelu(loft_cumsum(x, axis))};
        values[made] = choices[loft_key_below(key, COUNT(choices))];
    }
    return values[GRAPH_SIZE + 2];
}

START_TEST(random_graphs_match_finite_differences) {
    LOFT_SCOPE(scope);
    loft_key key = loft_key_from((uint64_t)_i);
    loft_tensor in[] = {randn(key.state, LOFT_DIMS(3, 3)), randn(key.state + 1, LOFT_DIMS(3, 3)),
                        randn(key.state + 2, LOFT_DIMS(3))};
    loft_check_grad(random_graph, in, 3, &key, NULL);
    EXPECT_OK();
}
END_TEST

START_TEST(a_million_nodes_need_no_stack) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(0)), x = loft_watch(w);
    for (int i = 1; i < 1000000; i++) {
        loft_tensor next = loft_mul_scalar(x, 1.000001);
        loft_release(x);
        x = next;
    }
    ck_assert_int_eq(loft_graph_nodes(), 1000000);
    loft_backward(x);
    EXPECT_VALUES(loft_stored_grad(w), 1e-9, pow(1.000001, 999999));
    loft_release(x);
    ck_assert_int_eq(loft_graph_nodes(), 0);
}
END_TEST

START_TEST(derivatives_go_to_any_order) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(scalar(2)), y = loft_pow_scalar(x, 5);
    const double expected[] = {80, 160, 240, 240, 120};
    for (int order = 0; order < 5; order++) {
        y = grad_of(y, x);
        EXPECT_VALUES(y, 1e-12, expected[order]);
    }
}
END_TEST

START_TEST(grad_consumes_nothing_and_backward_only_its_own_scope) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3)), square = loft_square(w), loss = loft_mul(square, w);
    EXPECT_VALUES(loft_grad(loss, w), 0, 27);
    EXPECT_VALUES(loft_grad(loss, square), 0, 3);
    for (int i = 0; i < 2; i++) {
        LOFT_SCOPE(pass);
        loft_backward(loss);
    }
    loft_backward(loss);
    EXPECT_ERROR(loft_backward(loss), CONSUMED, "mul");
    EXPECT_ERROR(loft_grad(loss, w), CONSUMED, "mul");
    EXPECT_VALUES(loft_stored_grad(w), 0, 81);
}
END_TEST

START_TEST(a_missing_path_is_an_error_unless_allowed) {
    LOFT_SCOPE(scope);
    loft_tensor used = loft_parameter(scalar(3)), unused = loft_parameter(VECTOR(1, 2)), grads[2];
    loft_tensor loss = loft_square(used), both[] = {used, unused};
    EXPECT_ERROR(loft_grad_with(loss, both, 2, grads, NULL), GRADIENT,
                 "does not depend on input 1");
    ck_assert(!grads[0].id);
    loft_grad_with(loss, both, 2, grads, LOFT_OPTIONS(loft_grad_options, .allow_unused = true));
    EXPECT_VALUES(grads[1], 0, 0, 0);
    EXPECT_ERROR(loft_grad(loss, scalar(1)), GRADIENT, "loft_watch");
    EXPECT_ERROR(loft_backward(loft_square(loft_watch(scalar(1)))), GRADIENT, "no parameter");
    EXPECT_ERROR(loft_backward(loft_square(unused)), SHAPE, "[2]");
    LOFT_NO_GRAD(frozen);
    EXPECT_ERROR(loft_backward(loft_square(used)), GRADIENT, "no-gradient scope");
}
END_TEST

START_TEST(a_graph_keeps_the_value_that_it_used) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3)), loss = loft_square(w);
    loft_assign(w, scalar(10));
    EXPECT_VALUES(loft_grad(loss, w), 0, 6);
    EXPECT_VALUES(w, 0, 10);
    EXPECT_ERROR(loft_assign(w, VECTOR(1, 2)), SHAPE, "[2]");
    EXPECT_ERROR(loft_assign(loss, scalar(1)), ARGUMENT, "not a parameter");
}
END_TEST

START_TEST(a_gradient_crosses_a_cast) {
    LOFT_SCOPE(scope);
    loft_tensor x = loft_watch(scalar(3)), slope = grad_of(loft_square(loft_cast(x, LOFT_F32)), x);
    ck_assert_int_eq(loft_dtype_of(slope), LOFT_F64);
    EXPECT_VALUES(slope, 0, 6);
    EXPECT_VALUES(loft_grad(slope, x), 0, 2);
}
END_TEST

static loft_tensor cube_on_host(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return scalar(pow(loft_item(in[0]), 3));
}

static void slope_with_ops(const loft_tensor *in, int count, loft_tensor out, loft_tensor g,
                           const bool *wanted, loft_tensor *grads, void *factor) {
    (void)count, (void)out, (void)wanted;
    grads[0] = loft_mul(g, loft_mul_scalar(loft_square(in[0]), *(double *)factor));
}

static void slope_on_host(const loft_tensor *in, int count, loft_tensor out, loft_tensor g,
                          const bool *wanted, loft_tensor *grads, void *user) {
    (void)count, (void)wanted, (void)user;
    grads[0] = scalar(3 * loft_item(g) * loft_item(out) / loft_item(in[0]));
}

static const loft_op cube = {sizeof cube, "cube", cube_on_host, slope_with_ops};

static loft_tensor apply_cube(const loft_tensor *in, int count, void *factor) {
    return loft_apply(&cube, in, count, factor);
}

START_TEST(the_checker_tells_a_right_custom_op_from_a_wrong_one) {
    LOFT_SCOPE(scope);
    loft_tensor x = scalar(2);
    loft_check_grad(apply_cube, &x, 1, &(double){3}, LOFT_OPTIONS(loft_check_options, .order = 3));
    EXPECT_OK();
    EXPECT_ERROR(loft_check_grad(apply_cube, &x, 1, &(double){3.01}, NULL), GRADIENT,
                 "derivative 1");
}
END_TEST

START_TEST(a_derivative_that_a_custom_op_lacks_is_an_error) {
    LOFT_SCOPE(scope);
    const loft_op none = {sizeof none, "opaque", cube_on_host},
                  first = {sizeof first, "once", cube_on_host, slope_on_host};
    loft_tensor x = loft_watch(scalar(2)), slope = grad_of(loft_apply(&first, &x, 1, NULL), x);
    EXPECT_VALUES(slope, 0, 12);
    EXPECT_ERROR(loft_grad(loft_mul(slope, x), x), GRADIENT, "\"once\" has no second derivative");
    EXPECT_ERROR(loft_grad(loft_apply(&none, &x, 1, NULL), x), GRADIENT,
                 "\"opaque\" has no derivative");
}
END_TEST

static loft_tensor times_tensor(loft_tensor grad, void *factor) {
    return loft_mul(grad, *(loft_tensor *)factor);
}

START_TEST(a_hook_replaces_a_gradient_differentiably) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(scalar(3)), factor = loft_watch(scalar(5)),
                square = loft_square(w);
    loft_tensor loss = loft_add(square, square);
    loft_hook hook = loft_on_grad(square, times_tensor, &factor);
    loft_tensor slope = grad_of(loss, w);
    EXPECT_VALUES(slope, 0, 60);
    EXPECT_VALUES(loft_grad(slope, factor), 0, 12);
    factor = VECTOR(1, 2);
    EXPECT_ERROR(loft_grad(loss, w), SHAPE, "a hook replaced");
    loft_release(hook);
    EXPECT_VALUES(loft_grad(loss, w), 0, 12);
}
END_TEST

START_TEST(the_first_op_that_makes_a_nan_is_named) {
    LOFT_SCOPE(scope);
    loft_set_switch(LOFT_SWITCH_CHECK_NAN, true);
    loft_exp(scalar(NAN));
    EXPECT_OK();
    EXPECT_ERROR(loft_exp(loft_log(VECTOR(1, -1))), NONFINITE, "log made a NaN");
    loft_tensor x = loft_watch(scalar(0));
    EXPECT_ERROR(loft_grad(loft_mul(x, loft_sqrt(x)), x), NONFINITE, "loft_grad: div");
}
END_TEST

static loft_tensor scale_by_input(loft_task *task, void *weight) {
    loft_backward(loft_mul(*(loft_tensor *)weight, loft_task_input(task, 0)));
    return LOFT_NONE;
}

START_TEST(a_nan_that_the_join_makes_is_named) {
    LOFT_SCOPE(scope);
    loft_tensor weight = loft_parameter(scalar(1)), x = VECTOR(INFINITY, -INFINITY);
    loft_set_switch(LOFT_SWITCH_CHECK_NAN, true);
    EXPECT_ERROR(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = scale_by_input, .user = &weight,
                                             .inputs = &x, .input_count = 1)),
                 NONFINITE, "accumulate made a NaN");
}
END_TEST

START_TEST(a_graph_prints_with_shapes_and_saved_bytes) {
    LOFT_SCOPE(scope);
    const loft_op quoted = {sizeof quoted, "a\"b", cube_on_host};
    loft_tensor total = loft_sum(loft_exp(loft_parameter(randn(1, LOFT_DIMS(2, 3)))));
    FILE *stream = tmpfile();
    loft_graph_print(loft_apply(&quoted, &total, 1, NULL), stream);
    const char *text = text_of(stream);
    EXPECT_TEXT(text, "n2 [label=\"exp\\nfloat64 [2, 3]\\nsaved 48 bytes\"]");
    EXPECT_TEXT(text, "n3 -> n2;");
    EXPECT_TEXT(text, "label=\"a\\\"b\\n");
}
END_TEST

static loft_tensor scale_and_move_on(const loft_tensor *inputs, int count, void *user) {
    (void)count, (void)user;
    loft_tensor y = loft_mul(inputs[0], inputs[1]);
    loft_assign(inputs[1], scalar(20));
    return y;
}

static void derive_scaling(const loft_tensor *inputs, int count, loft_tensor output,
                           loft_tensor grad_output, const bool *wanted, loft_tensor *grads,
                           void *user) {
    (void)count, (void)output, (void)wanted, (void)user;
    grads[0] = loft_mul(grad_output, inputs[1]);
}

START_TEST(an_op_that_assigns_to_its_input_is_derived_at_the_old_value) {
    LOFT_SCOPE(scope);
    static const loft_op op = {sizeof op, "scaling", scale_and_move_on, derive_scaling};
    loft_tensor inputs[] = {loft_watch(scalar(3)), loft_parameter(scalar(2))};
    EXPECT_VALUES(loft_grad(loft_apply(&op, inputs, 2, NULL), inputs[0]), 0, 2);
}
END_TEST

void add_tests(TCase *tests) {
    for (int seed = 0; seed < 40; seed++) {
        char name[24];
        snprintf(name, sizeof name, "seed %d", seed);
        add_row(tests, random_graphs_match_finite_differences, seed, name);
    }
    tcase_add_test(tests, a_million_nodes_need_no_stack);
    tcase_add_test(tests, derivatives_go_to_any_order);
    tcase_add_test(tests, grad_consumes_nothing_and_backward_only_its_own_scope);
    tcase_add_test(tests, a_missing_path_is_an_error_unless_allowed);
    tcase_add_test(tests, a_graph_keeps_the_value_that_it_used);
    tcase_add_test(tests, a_gradient_crosses_a_cast);
    tcase_add_test(tests, the_checker_tells_a_right_custom_op_from_a_wrong_one);
    tcase_add_test(tests, a_derivative_that_a_custom_op_lacks_is_an_error);
    tcase_add_test(tests, a_hook_replaces_a_gradient_differentiably);
    tcase_add_test(tests, the_first_op_that_makes_a_nan_is_named);
    tcase_add_test(tests, a_graph_prints_with_shapes_and_saved_bytes);
    tcase_add_test(tests, an_op_that_assigns_to_its_input_is_derived_at_the_old_value);
    tcase_add_test(tests, a_nan_that_the_join_makes_is_named);
}
