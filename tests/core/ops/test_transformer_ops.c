/* The fused ops of transformer.h, but for attention, against their composites. The op table
 * compares those with PyTorch. */
#include "core/composite.h"

static loft_tensor layer_norm(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return loft_layer_norm(in[0], in[1], in[2], 1e-3);
}

/* The sum gives the norm's derivatives an addend. */
static loft_tensor residual_rms_norm(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return loft_add(in[0], loft_rms_norm(in[0], in[1], 1e-3));
}

static loft_tensor both_gelus(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return loft_add(loft_gelu(in[0]), loft_gelu_tanh(loft_mul_scalar(in[1], 3)));
}

static loft_tensor rotary(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    return loft_rotary(loft_transpose(in[0], 0, 1), in[1], in[2]);
}

/* Every third label is ignored. */
static loft_tensor labels_for(loft_tensor x, int64_t classes) {
    int64_t labels[400], count = loft_size(x, 0);
    for (int64_t i = 0; i < count; i++)
        labels[i] = i % 3 == 2 ? -100 : i * 37 % classes;
    return loft_from_data(LOFT_I64, LOFT_DIMS(count), labels);
}

static loft_tensor head(const loft_tensor *in, int count, void *user) {
    (void)user;
    return loft_linear_cross_entropy_each(in[0], in[1], count > 2 ? in[2] : LOFT_NONE,
                                          labels_for(in[0], loft_size(in[1], 0)), -100);
}

static loft_tensor column_major_head(const loft_tensor *in, int count, void *user) {
    (void)count;
    return head((loft_tensor[]){in[0], loft_transpose(in[1], 0, 1)}, 2, user);
}

static const struct problem {
    const char *name;
    loft_op_fn *f;
    loft_dims shapes[3];
    bool is_large;
} problems[] = {
    {"layer norm", layer_norm, {{3, {5, 9, 21}}, {1, {21}}, {1, {21}}}},
    {"layer norm of one row", layer_norm, {{1, {300}}, {1, {300}}, {1, {300}}}},
    {"RMS norm", residual_rms_norm, {{2, {40, 19}}, {1, {19}}}},
    {"GELUs", both_gelus, {{1, {50}}, {1, {50}}}},
    {"rotary", rotary, {{3, {5, 2, 6}}, {2, {5, 3}}, {3, {2, 1, 3}}}},
    {"head", head, {{2, {7, 3}}, {2, {5, 3}}, {1, {5}}}},
    {"head without a bias", column_major_head, {{2, {7, 3}}, {2, {3, 5}}}},
    {"head in slices", head, {{2, {130, 2}}, {2, {4100, 2}}, {1, {4100}}}, true},
};

static trial trial_of(const struct problem *p) {
    trial t = {p->f};
    for (; t.count < 3 && p->shapes[t.count].count > 0; t.count++)
        t.in[t.count] = randn((uint64_t)t.count, p->shapes[t.count]);
    return t;
}

ROW_TEST(three_derivatives_are_the_composites_for_any_inputs, problems) {
    LOFT_SCOPE(scope);
    trial t = trial_of(row);
    for (; t.fixed < (1U << t.count) - 1; t.fixed++)
        for (int orders = 2; orders <= 3; orders++)
            expect_as_composite(t, orders, 1e-8);
}
END_TEST

ROW_TEST(two_derivatives_are_the_composites, problems) {
    LOFT_SCOPE(scope);
    expect_as_composite(trial_of(row), 2, 1e-10);
}
END_TEST

START_TEST(the_head_never_holds_all_the_logits) {
    LOFT_SCOPE(scope);
    enum {
        ROWS = 400,
        CLASSES = 4096
    };
    loft_tensor x = loft_cast(randn(1, LOFT_DIMS(ROWS, 2)), LOFT_F32);
    trial t = {head, NULL, 2, {x, loft_cast(randn(2, LOFT_DIMS(CLASSES, 2)), LOFT_F32)}};
    int64_t whole = peak_of(t), bytes_of_more_logits = (int64_t)sizeof(float) * ROWS / 2 * CLASSES;
    t.in[0] = loft_slice(x, 0, 0, ROWS / 2, 1);
    ck_assert_int_lt(whole - peak_of(t), bytes_of_more_logits / 20);
}
END_TEST

/* What the graph of a gradient saves, in sizes of the input. */
static const struct {
    const char *name;
    loft_op_fn *f;
    loft_dims shapes[3];
    int saved;
} savers[] = {
    {"layer norm", layer_norm, {{2, {400, 8}}, {1, {8}}, {1, {8}}}, 2},
    {"RMS norm", residual_rms_norm, {{2, {400, 8}}, {1, {8}}}, 2},
    {"GELUs", both_gelus, {{2, {400, 8}}, {2, {400, 8}}}, 3},
    {"head", head, {{2, {400, 32}}, {2, {50, 32}}}, 1},
};

ROW_TEST(a_gradients_graph_saves_only_inputs, savers) {
    LOFT_SCOPE(scope);
    struct problem p = {"", row->f, {row->shapes[0], row->shapes[1], row->shapes[2]}};
    trial t = trial_of(&p);
    loft_tensor grads[3];
    for (int i = 0; i < t.count; i++)
        t.in[i] = loft_watch(t.in[i]);
    loft_tensor out = t.f(t.in, t.count, NULL), seed = loft_watch(randn(9, loft_shape(out)));
    loft_grad_with(out, t.in, t.count, grads,
                   LOFT_OPTIONS(loft_grad_options, .create_graph = true, .seed = seed));
    EXPECT_OK();
    double size = (double)loft_numel(t.in[0]) * sizeof(double);
    ck_assert_double_eq_tol((double)loft_memory_snapshot().kinds[LOFT_MEMORY_SAVED].bytes / size,
                            row->saved, 0.25);
}
END_TEST

START_TEST(norms_take_any_size_of_float64) {
    LOFT_SCOPE(scope);
    for (int exponent = -300; exponent <= 300; exponent += 150) {
        loft_tensor x = loft_mul_scalar(VECTOR(1, 7), pow(10, exponent));
        EXPECT_VALUES(loft_layer_norm(x, LOFT_NONE, LOFT_NONE, 0), 1e-15, -1, 1);
        EXPECT_VALUES(loft_rms_norm(x, LOFT_NONE, 0), 1e-15, 0.2, 1.4);
    }
    loft_tensor constant = loft_full(LOFT_F32, LOFT_DIMS(3), 3e38);
    EXPECT_VALUES(loft_layer_norm(constant, LOFT_NONE, LOFT_NONE, 1e-5), 0, 0, 0, 0);
}
END_TEST

START_TEST(no_rows_give_gradients_of_zero) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(0, 2)), gain = loft_watch(VECTOR(1, 2));
    loft_tensor table = loft_watch(randn(2, LOFT_DIMS(1, 2)));
    EXPECT_VALUES(loft_grad(loft_sum(loft_rms_norm(x, gain, 0)), gain), 0, 0, 0);
    EXPECT_VALUES(loft_grad(loft_sum(head((loft_tensor[]){x, table}, 2, NULL)), table), 0, 0, 0);
}
END_TEST

START_TEST(the_stock_layers_are_the_ops) {
    LOFT_SCOPE(scope);
    loft_tensor x = VECTOR(1, 7);
    loft_module norm = seeded(loft_nn_rms_norm(2, LOFT_OPTIONS(loft_norm_options, .eps = 75)), 0);
    EXPECT_VALUES(loft_forward(norm, x), 1e-15, 0.1, 0.7);
    ck_assert_int_eq(loft_params_count(loft_module_params(norm)), 1);
    EXPECT_CLOSE(loft_forward(loft_nn_gelu_tanh(), x), loft_gelu_tanh(x), 0);
    EXPECT_ERROR(loft_forward(norm, VECTOR(1)), SHAPE, "of 2 channels got an input [1]");
}
END_TEST

START_TEST(bad_operands_are_named) {
    LOFT_SCOPE(scope);
    loft_tensor x = randn(1, LOFT_DIMS(2, 4)), table = randn(2, LOFT_DIMS(3, 4)),
                three = VECTOR(1, 2, 3);
    EXPECT_ERROR(loft_layer_norm(x, three, LOFT_NONE, 0), SHAPE, "a weight or bias [3]");
    EXPECT_ERROR(loft_layer_norm(scalar(1), LOFT_NONE, LOFT_NONE, 0), SHAPE, "a scalar");
    EXPECT_ERROR(loft_rms_norm(x, LOFT_NONE, -1), ARGUMENT, "eps is -1");
    EXPECT_ERROR(loft_rms_norm(LABELS(1, 2), LOFT_NONE, 0), DTYPE, "not int64");
    EXPECT_ERROR(loft_rotary(three, scalar(1), scalar(0)), SHAPE, "with an even D");
    EXPECT_ERROR(loft_rotary(x, scalar(1), x), SHAPE, "[2, 4] does not broadcast to [2, 2]");
    EXPECT_ERROR(loft_linear_cross_entropy_each(x, table, LOFT_NONE, LABELS(0, 3), -100), INDEX,
                 "the label 3 is outside [0, 3)");
    EXPECT_ERROR(loft_linear_cross_entropy_each(x, table, LOFT_NONE, LABELS(-100, 0), 0), INDEX,
                 "the label -100 is outside [0, 3)");
    EXPECT_ERROR(loft_linear_cross_entropy_each(x, table, LOFT_NONE, LABELS(0), -100), SHAPE,
                 "labels [1]");
    EXPECT_ERROR(loft_linear_cross_entropy_each(x, table, VECTOR(1), LABELS(0, 1), -100), SHAPE,
                 "a bias [1]");
    EXPECT_ERROR(loft_linear_cross_entropy_each(x, table, three, VECTOR(0, 1), -100), DTYPE,
                 "the labels are float64");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS_WHERE(tests, three_derivatives_are_the_composites_for_any_inputs, !row->is_large);
    ADD_ROWS_WHERE(tests, two_derivatives_are_the_composites, row->is_large);
    if (!getenv("LOFT_TEST_DEVICE")) /* a GPU's slice is larger than all of these logits */
        tcase_add_test(tests, the_head_never_holds_all_the_logits);
    ADD_ROWS(tests, a_gradients_graph_saves_only_inputs);
    tcase_add_test(tests, norms_take_any_size_of_float64);
    tcase_add_test(tests, no_rows_give_gradients_of_zero);
    tcase_add_test(tests, the_stock_layers_are_the_ops);
    tcase_add_test(tests, bad_operands_are_named);
}
