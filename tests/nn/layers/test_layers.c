#include "support/answers.h"

static loft_module make_lstm(void) {
    return loft_nn_lstm(3, 2,
                        LOFT_OPTIONS(loft_recurrent_options, .layers = 2, .bidirectional = true));
}

static loft_module make_gru(void) {
    return loft_nn_gru(
        3, 2,
        LOFT_OPTIONS(loft_recurrent_options, .no_bias = true, .layers = 2, .bidirectional = true));
}

static loft_module make_lstm_cell(void) {
    return loft_nn_lstm_cell(3, 2, NULL);
}

static loft_module make_gru_cell(void) {
    return loft_nn_gru_cell(3, 2, NULL);
}

static loft_module make_attention(void) {
    return loft_nn_multihead_attention(4, 2, NULL);
}

static loft_module make_transformer(void) {
    return loft_nn_transformer_layer(
        4, 2, 5, 0, LOFT_OPTIONS(loft_transformer_options, .norm_first = true, .causal = true));
}

static loft_module make_instance_norm(void) {
    return loft_nn_instance_norm(3, LOFT_OPTIONS(loft_instance_norm_options, .affine = true));
}

static loft_module make_group_norm(void) {
    return loft_nn_group_norm(2, 4,
                              LOFT_OPTIONS(loft_norm_options, .eps = 1e-3, .no_affine = true));
}

static loft_module make_batch_norm(void) {
    return loft_nn_batch_norm(3, LOFT_OPTIONS(loft_batch_norm_options, .momentum = 0.3));
}

static loft_module make_conv(void) {
    return loft_nn_conv2d(2, 3, 3,
                          LOFT_OPTIONS(loft_conv_options, .pad = 1, .kernel_w = 1, .stride_w = 2,
                                       .pad_w = LOFT_NO_PAD));
}

static loft_tensor run_module(const loft_tensor *inputs, int count, void *module) {
    return loft_forward_with(*(loft_module *)module, inputs, count, NULL);
}

static const struct {
    const char *name;
    loft_module (*make)(void);
} layers[] = {{"lstm", make_lstm},
              {"gru", make_gru},
              {"lstm_cell", make_lstm_cell},
              {"gru_cell", make_gru_cell},
              {"attention", make_attention},
              {"transformer", make_transformer},
              {"instance_norm", make_instance_norm},
              {"group_norm", make_group_norm},
              {"batch_norm", make_batch_norm},
              {"conv", make_conv}};

ROW_TEST(layers_match_pytorch_and_have_second_derivatives, layers) {
    LOFT_SCOPE(scope);
    loft_params answers = answers_for("layer", row->name);
    loft_module layer = seeded(row->make(), 1);
    loft_params state = loft_module_state(layer);
    bool has_state = loft_params_count(state) > 0;
    if (has_state)
        loft_module_load(layer, entries_under(answers, "before/"), NULL, NULL);
    loft_tensor inputs[4];
    int count = read_inputs(answers, inputs);
    EXPECT_CLOSE(run_module(inputs, count, &layer), loft_params_get(answers, "out"), 1e-12);
    for (int i = 0; i < loft_params_count(state); i++)
        EXPECT_CLOSE(loft_params_at(state, i),
                     loft_params_get(entries_under(answers, "after/"), loft_params_name(state, i)),
                     1e-12);
    loft_check_grad(run_module, inputs, count, &layer, NULL);
    EXPECT_OK();
    EXPECT_ERROR(loft_forward(layer, randn(1, LOFT_DIMS(2, 7, 7))), SHAPE, "[2, 7, 7]");
}
END_TEST

static int64_t size_of(loft_module model) {
    return loft_numel(loft_params_flatten(loft_module_params(model)));
}

/* ResNet-18's count is torchvision's, and the others are sums over their layers. */
START_TEST(stock_models_have_their_sizes) {
    LOFT_SCOPE(scope);
    loft_module resnet = loft_model_resnet18(3, 1000, NULL),
                few_shot = loft_model_resnet12(3, 0, NULL);
    ck_assert_int_eq(size_of(resnet), 11689512);
    ck_assert_int_eq(loft_params_count(loft_module_state(resnet)), 122);
    ck_assert_int_eq(
        loft_size(loft_params_get(loft_module_state(resnet), "layer4.0.downsample.1.running_var"),
                  0),
        512);
    ck_assert_int_eq(size_of(few_shot), 12424320);
    ck_assert_int_eq(size_of(loft_model_cifar_resnet(20, 3, 10, NULL)), 272474);
    ck_assert_int_eq(size_of(loft_model_conv4(LOFT_DIMS(1, 28, 28), 5, NULL)),
                     640 + 3 * 36928 + 4 * 128 + 325);
    loft_tensor images = loft_cast(randn(1, LOFT_DIMS(2, 3, 16, 16)), LOFT_F32);
    ck_assert_int_eq(loft_size(loft_forward(resnet, images), 1), 1000);
    ck_assert_int_eq(loft_size(loft_forward(few_shot, images), 1), 640);
    EXPECT_ERROR(loft_model_cifar_resnet(21, 3, 10, NULL), ARGUMENT, "21");
    EXPECT_ERROR(loft_nn_linear(0, 1, NULL), ARGUMENT, "`in` is 0");
    EXPECT_ERROR(loft_nn_conv2d(4, 6, 3, LOFT_OPTIONS(loft_conv_options, .groups = 4)), ARGUMENT,
                 "4 groups");
}
END_TEST

static void expect_deviation(loft_tensor x, double want) {
    ck_assert_double_eq_tol(sqrt(loft_item(loft_mean(loft_square(x)))) / want, 1, 0.02);
}

START_TEST(initial_weights_have_pytorchs_spread) {
    LOFT_SCOPE(scope);
    loft_tensor linear = loft_params_at(loft_module_params(loft_nn_linear(400, 100, NULL)), 0);
    loft_tensor conv = loft_params_at(loft_module_params(loft_nn_conv2d(50, 100, 3, NULL)), 0);
    expect_deviation(linear, 1 / sqrt(3 * 400));
    expect_deviation(conv, 1 / sqrt(3 * 450));
    ck_assert_double_le(loft_item(loft_max(loft_abs(linear))), 0.050001);
    loft_key key = loft_key_from(1);
    expect_deviation(loft_init_kaiming(key, conv, NULL), sqrt(2.0 / 450));
    expect_deviation(
        loft_init_kaiming(key, conv,
                          LOFT_OPTIONS(loft_init_options, .normal = true, .fan_out = true)),
        sqrt(2.0 / 900));
    expect_deviation(loft_init_xavier(key, linear, LOFT_OPTIONS(loft_init_options, .gain = 3)),
                     3 * sqrt(2.0 / 500));
}
END_TEST

START_TEST(dropout_scales_what_it_keeps_and_never_repeats_a_mask) {
    LOFT_SCOPE(scope);
    loft_module dropout = loft_nn_dropout(0.25), twice = LOFT_SEQUENTIAL(dropout, dropout);
    loft_tensor ones = loft_full(LOFT_F64, LOFT_DIMS(40000), 1),
                first = loft_forward(dropout, ones);
    EXPECT_VALUES(loft_mean(first), 0.015, 1);
    EXPECT_VALUES(loft_max(first), 1e-15, 4.0 / 3);
    EXPECT_VALUES(loft_mean(loft_mul(first, loft_forward(dropout, ones))), 0.025, 1);
    EXPECT_VALUES(loft_mean(loft_forward(twice, ones)), 0.025, 1);
    loft_module_set_training(twice, false);
    EXPECT_CLOSE(loft_forward(twice, ones), ones, 0);
}
END_TEST

START_TEST(each_copy_of_a_model_has_masks_of_its_own) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(LOFT_SEQUENTIAL(loft_nn_linear(1, 200, NULL), loft_nn_dropout(0.5)), 1);
    loft_module models[5] = {model, loft_module_clone(model), loft_module_clone(model)};
    for (int i = 3; i < COUNT(models); i++) {
        LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0.1));
        models[i] = loft_module_keep(loft_inner_snapshot(inner));
    }
    loft_tensor outputs[COUNT(models)];
    for (int i = 0; i < COUNT(models); i++) {
        outputs[i] = loft_forward(models[i], COLUMN(1));
        for (int earlier = 0; earlier < i; earlier++)
            EXPECT_APART(outputs[i], outputs[earlier], 0.5);
    }
    loft_module_set_draws(models[2], loft_module_draws(models[1])); /* as a checkpoint does */
    EXPECT_CLOSE(loft_forward(models[2], COLUMN(1)), loft_forward(models[1], COLUMN(1)), 0);
    loft_release(models[3]);
    loft_release(models[4]);
}
END_TEST

static const struct {
    const char *name;
    bool is_added;
} masks[] = {{"a mask of booleans", false}, {"a mask that is added", true}};

/* Under a causal mask, the first position of a left-padded sequence sees nothing. */
ROW_TEST(padding_on_the_left_changes_no_gradient, masks) {
    LOFT_SCOPE(scope);
    loft_module layer =
        seeded(loft_nn_transformer_layer(4, 2, 3, 0,
                                         LOFT_OPTIONS(loft_transformer_options, .causal = true)),
               1);
    loft_tensor x = randn(1, LOFT_DIMS(2, 3, 4)), target = randn(2, LOFT_DIMS(2, 2, 4));
    loft_tensor mask =
        row->is_added ? VECTOR(-INFINITY, 0, 0) : loft_cast(VECTOR(1, 0, 0), LOFT_BOOL);
    loft_tensor padded = loft_forward_with(layer, (loft_tensor[]){x, mask}, 2, NULL);
    loft_tensor plain = loft_forward(layer, loft_slice(x, 1, 1, 3, 1));
    loft_params weights = loft_module_params(layer);
    loft_params got = loft_params_grad(loft_mse(loft_slice(padded, 1, 1, 3, 1), target), weights);
    ck_assert(isfinite(loft_item(loft_params_norm(got))));
    EXPECT_TABLES(got, loft_params_grad(loft_mse(plain, target), weights), 1e-13);
}
END_TEST

START_TEST(what_could_only_give_zeros_or_be_ignored_is_refused) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(
        loft_forward(loft_nn_instance_norm(2, NULL), loft_full(LOFT_F32, LOFT_DIMS(3, 2, 1), 1)),
        SHAPE, "more than one value");
    EXPECT_ERROR(loft_model_resnet18(3, 2, LOFT_OPTIONS(loft_model_options, .strided = true)),
                 ARGUMENT, "Conv4 alone");
}
END_TEST

static const struct {
    const char *name;
    double low, high;
} lone_parameters[] = {{"weight", -10, 10}, {"bias", 9, 11}};

/* Both normalise the input to -1 and 1; batch norm's running statistics leave it as it is. */
ROW_TEST(a_norm_can_have_a_weight_or_a_bias_alone, lone_parameters) {
    LOFT_SCOPE(scope);
    loft_module norms[] = {
        loft_nn_batch_norm(2, LOFT_OPTIONS(loft_batch_norm_options, .no_affine = true)),
        loft_nn_layer_norm(2, LOFT_OPTIONS(loft_norm_options, .no_affine = true))};
    for (int i = 0; i < COUNT(norms); i++) {
        loft_module_add_param(seeded(norms[i], 1), row->name, VECTOR(10, 10));
        loft_module_set_training(norms[i], false);
        EXPECT_VALUES(loft_forward(norms[i], loft_unsqueeze(VECTOR(-1, 1), 0)), 1e-5, row->low,
                      row->high);
    }
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, layers_match_pytorch_and_have_second_derivatives);
    tcase_add_test(tests, stock_models_have_their_sizes);
    tcase_add_test(tests, initial_weights_have_pytorchs_spread);
    tcase_add_test(tests, dropout_scales_what_it_keeps_and_never_repeats_a_mask);
    tcase_add_test(tests, each_copy_of_a_model_has_masks_of_its_own);
    ADD_ROWS(tests, padding_on_the_left_changes_no_gradient);
    tcase_add_test(tests, what_could_only_give_zeros_or_be_ignored_is_refused);
    ADD_ROWS(tests, a_norm_can_have_a_weight_or_a_bias_alone);
}
