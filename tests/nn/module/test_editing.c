/* Changing a model that has been built: replacing a child, and adding LoRA's adapters. */
#include "support/expect.h"

static loft_module two_blocks(void) {
    loft_module block = LOFT_SEQUENTIAL(loft_nn_linear(2, 3, NULL), loft_nn_tanh());
    return seeded(LOFT_SEQUENTIAL(LOFT_SEQUENTIAL(block), loft_nn_linear(3, 2, NULL)), 1);
}

static loft_tensor run_part(loft_module model, const char *path, loft_tensor x) {
    return loft_forward(loft_module_child(model, path), x);
}

START_TEST(a_nested_child_can_be_replaced) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks(), block = loft_module_child(model, "0.0");
    loft_tensor x = randn(1, LOFT_DIMS(4, 2)), hidden = run_part(model, "0.0.0", x);
    loft_module_replace(model, "0.0.1", loft_nn_sigmoid());
    EXPECT_CLOSE(loft_forward(model, x), run_part(model, "1", loft_sigmoid(hidden)), 0);
    EXPECT_CLOSE(loft_forward(block, x), loft_sigmoid(hidden), 0);

    /* A wrapper can hold the child that it replaces, and can be edited in its turn. */
    loft_module_replace(model, "0.0", LOFT_SEQUENTIAL(block, loft_nn_tanh()));
    loft_module_replace(model, "0.0.0.1", loft_nn_relu());
    EXPECT_CLOSE(run_part(model, "0", x), loft_tanh(loft_relu(hidden)), 0);
    ck_assert_str_eq(loft_params_name(loft_module_params(model), 0), "0.0.0.0.weight");
}
END_TEST

START_TEST(a_context_notices_a_replacement) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks();
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 0.1);
    LOFT_INNER(whole, model, sgd);
    LOFT_INNER(part, loft_module_child(model, "0"), sgd);
    loft_module_replace(model, "0.0.0", seeded(loft_nn_linear(2, 3, NULL), 2));
    EXPECT_ERROR(loft_inner_forward(whole, randn(1, LOFT_DIMS(1, 2))), ARGUMENT, "replaced since");
    EXPECT_ERROR(loft_inner_forward(part, randn(1, LOFT_DIMS(1, 2))), ARGUMENT, "replaced since");
}
END_TEST

static loft_tensor replace_activation(loft_tensor input, loft_tensor output, void *model) {
    (void)input, (void)output;
    loft_module_replace(*(loft_module *)model, "0.0.1", loft_nn_relu());
    return LOFT_NONE;
}

START_TEST(a_replacement_that_is_unsafe_is_refused) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks(), relu = loft_nn_relu(), part = loft_module_child(model, "0");
    EXPECT_ERROR(loft_module_replace(model, "0.1", relu), ARGUMENT, "no child \"0.1\"");
    EXPECT_ERROR(loft_module_replace(model, "1.weight", relu), ARGUMENT, "no child");
    EXPECT_ERROR(loft_module_replace(model, "0.0.1", model), ARGUMENT, "its own child");
    EXPECT_ERROR(loft_module_replace(model, "0.0.1", part), ARGUMENT, "its own child");
    EXPECT_ERROR(loft_module_replace(part, "0.1", relu), ARGUMENT, "give the whole model");
    loft_module sharer = LOFT_SEQUENTIAL(part);
    EXPECT_ERROR(loft_module_replace(model, "0.0.1", sharer), ARGUMENT, "in several places");
    loft_release(sharer);
    loft_module deep = relu;
    for (int i = 0; i < 98; i++)
        deep = LOFT_SEQUENTIAL(deep);
    EXPECT_ERROR(loft_module_replace(model, "0.0.1", deep), ARGUMENT, "at most 100 deep");
    loft_on_forward(loft_module_child(model, "0.0.1"), replace_activation, &model);
    EXPECT_ERROR(loft_forward(model, randn(1, LOFT_DIMS(1, 2))), SCOPE, "is running");
    EXPECT_ERROR(loft_forward(part, randn(1, LOFT_DIMS(1, 2))), SCOPE, "is running");
}
END_TEST

START_TEST(lora_adds_a_scaled_product_to_the_weight) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks(), merged = loft_module_clone(model);
    loft_params before = loft_module_params(model);
    loft_params added = loft_lora(model, "0.*", 2, LOFT_OPTIONS(loft_lora_options, .alpha = 6));
    loft_tensor x = randn(1, LOFT_DIMS(4, 2));
    EXPECT_CLOSE(loft_forward(model, x), loft_forward(merged, x), 0);
    EXPECT_TABLES(loft_params_select(loft_module_params(model), "!*lora*"), before, 0);
    EXPECT_TABLES(loft_params_select(loft_module_params(model), "*lora*"), added, 0);

    loft_tensor a = loft_params_get(added, "0.0.0.lora_A.weight");
    loft_tensor b = loft_params_get(added, "0.0.0.lora_B.weight");
    loft_assign(b, randn(2, LOFT_DIMS(3, 2)));
    loft_tensor weight = loft_add(loft_params_at(before, 0), loft_mul_scalar(loft_matmul(b, a), 3));
    loft_tensor want = loft_forward_with(
        merged, &x, 1,
        LOFT_OPTIONS(loft_forward_options, .params = table_of_one("0.0.0.weight", weight)));
    loft_tensor got = loft_forward(model, x);
    EXPECT_CLOSE(got, want, 1e-14);
    EXPECT_APART(got, loft_forward(merged, x), 0.01);
    EXPECT_CLOSE(loft_forward(loft_module_clone(model), x), got, 0);
    loft_backward(loft_sum(got));
    EXPECT_TABLES(loft_params_stored_grads(loft_module_params(model)),
                  loft_params_grad(loft_sum(want), added), 1e-14);
}
END_TEST

START_TEST(lora_can_be_added_in_turns_and_seeded) {
    LOFT_SCOPE(scope);
    const loft_lora_options *seed = LOFT_OPTIONS(loft_lora_options, .key = loft_key_from(1));
    loft_module model = two_blocks();
    loft_params first = loft_lora(model, "0.0.0", 1, seed), rest = loft_lora(model, NULL, 1, seed);
    EXPECT_TABLES(loft_params_merge(first, rest), loft_lora(two_blocks(), NULL, 1, seed), 0);
    ck_assert(loft_requires_grad(loft_params_at(first, 0)));
    EXPECT_APART(loft_params_at(first, 0),
                 loft_params_at(loft_lora(two_blocks(), NULL, 1, NULL), 0), 1e-3);
}
END_TEST

START_TEST(loras_dropout_spares_the_old_weights) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks();
    loft_tensor x = randn(1, LOFT_DIMS(4, 2)), before = loft_forward(model, x);
    loft_params added = loft_lora(model, "1", 2, LOFT_OPTIONS(loft_lora_options, .dropout = 1));
    loft_assign(loft_params_at(added, 1), randn(2, LOFT_DIMS(2, 2)));
    EXPECT_CLOSE(loft_forward(model, x), before, 0);
    loft_module_set_training(model, false);
    EXPECT_APART(loft_forward(model, x), before, 1e-3);
}
END_TEST

START_TEST(a_refused_lora_changes_nothing) {
    LOFT_SCOPE(scope);
    loft_module model = two_blocks();
    loft_params before = loft_module_params(model);
    EXPECT_ERROR(loft_lora(model, "0.0.1", 2, NULL), ARGUMENT, "matches none of: 0.0.0, 1");
    EXPECT_ERROR(loft_lora(loft_nn_relu(), NULL, 2, NULL), ARGUMENT, "matches none");
    EXPECT_ERROR(loft_lora(model, NULL, 0, NULL), ARGUMENT, "`rank` is 0");
    EXPECT_ERROR(loft_lora(model, NULL, 1, LOFT_OPTIONS(loft_lora_options, .alpha = NAN)), ARGUMENT,
                 "`alpha`");
    loft_on_forward(loft_module_child(model, "1"), replace_activation, &model);
    EXPECT_ERROR(loft_lora(model, NULL, 2, NULL), ARGUMENT, "\"1\" has a hook");
    EXPECT_TABLES(loft_module_params(model), before, 0);
    ck_assert(loft_requires_grad(loft_params_at(before, 0)));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_nested_child_can_be_replaced);
    tcase_add_test(tests, a_context_notices_a_replacement);
    tcase_add_test(tests, a_replacement_that_is_unsafe_is_refused);
    tcase_add_test(tests, lora_adds_a_scaled_product_to_the_weight);
    tcase_add_test(tests, lora_can_be_added_in_turns_and_seeded);
    tcase_add_test(tests, loras_dropout_spares_the_old_weights);
    tcase_add_test(tests, a_refused_lora_changes_nothing);
}
