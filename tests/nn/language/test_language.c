/* The stock language models. data/pretrained compares their numbers with PyTorch's. */
#include "support/expect.h"

#define TINY(...)                                                                                  \
    LOFT_OPTIONS(loft_language_options, .vocabulary = 7, .context = 6, .width = 8, .layers = 2,    \
                 .heads = 2, __VA_ARGS__)
#define ROW(...) loft_unsqueeze(LABELS(__VA_ARGS__), 0)

typedef loft_module constructor(const loft_language_options *options);

static const struct {
    const char *name;
    constructor *build;
} architectures[] = {{"GPT-2", loft_model_gpt2}, {"Llama", loft_model_llama}};

static loft_tensor run(loft_module model, loft_tensor tokens, loft_tensor mask,
                       loft_tensor targets) {
    return loft_forward_with(model, (loft_tensor[]){tokens, mask, targets}, 3, NULL);
}

START_TEST(the_next_tokens_leave_out_padding) {
    LOFT_SCOPE(scope);
    EXPECT_CLOSE(loft_cast(loft_next_tokens(ROW(1, 2, 3), LOFT_NONE), LOFT_F64),
                 loft_unsqueeze(VECTOR(2, 3, -100), 0), 0);
    EXPECT_VALUES(loft_cast(loft_next_tokens(ROW(9, 1, 2, 3, 9), ROW(0, 1, 1, 1, 0)), LOFT_F64), 0,
                  -100, 2, 3, -100, -100);
}
END_TEST

ROW_TEST(a_token_sees_neither_padding_nor_what_follows, architectures) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(row->build(TINY(.eps = 0)), 1);
    loft_tensor alone = loft_forward(model, ROW(1, 2, 3));
    loft_tensor padded = run(model, ROW(5, 6, 1, 2, 3, 4), ROW(0, 0, 1, 1, 1, 0), LOFT_NONE);
    EXPECT_CLOSE(loft_slice(padded, 1, 2, 5, 1), alone, 1e-14);
    EXPECT_CLOSE(loft_slice(loft_forward(model, ROW(1, 2, 3, 4)), 1, 0, 3, 1), alone, 1e-14);
    EXPECT_APART(loft_select(loft_forward(model, ROW(2, 1, 3)), 1, 2), loft_select(alone, 1, 2),
                 1e-7);

    loft_tensor nothing = ROW(0, 0);
    loft_tensor losses = run(model, nothing, nothing, loft_next_tokens(nothing, nothing));
    EXPECT_VALUES(loft_params_norm(loft_params_grad(loft_sum(losses), loft_module_params(model))),
                  0, 0);
}
END_TEST

static loft_tensor double_output(loft_tensor input, loft_tensor output, void *user) {
    (void)input, (void)user;
    return loft_mul_scalar(output, 2);
}

static const struct {
    const char *name;
    bool is_adapted, is_replaced, is_hooked;
} heads[] = {
    {"stock"}, {"adapted", true}, {"replaced", false, true}, {"hooked", .is_hooked = true}};

ROW_TEST(the_losses_are_those_of_the_logits_with_any_head, heads) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(loft_model_gpt2(TINY(.exact_gelu = true)), 1);
    if (row->is_adapted)
        loft_assign(loft_params_at(loft_lora(model, "lm_head", 2, NULL), 1),
                    randn(1, LOFT_DIMS(7, 2)));
    if (row->is_replaced)
        loft_module_replace(model, "lm_head", seeded(loft_nn_linear(8, 7, NULL), 2));
    if (row->is_hooked)
        loft_on_forward(loft_module_child(model, "lm_head"), double_output, NULL);
    loft_tensor tokens = ROW(1, 2, 3), logits = loft_squeeze(loft_forward(model, tokens), 0);
    loft_tensor want = loft_mul(loft_cross_entropy_each(logits, LABELS(6, 0, 4)), VECTOR(1, 0, 1));
    EXPECT_CLOSE(loft_squeeze(run(model, tokens, LOFT_NONE, ROW(6, -100, 4)), 0), want, 1e-14);
}
END_TEST

ROW_TEST(bad_inputs_are_refused_by_name, architectures) {
    LOFT_SCOPE(scope);
    loft_module model = row->build(TINY(.eps = 0));
    loft_tensor two = ROW(1, 2);
    EXPECT_ERROR(loft_forward(model, ROW(1, 7)), INDEX, "token 7 is outside [0, 7)");
    EXPECT_ERROR(loft_forward(model, ROW(-1)), INDEX, "token -1 is outside");
    EXPECT_ERROR(run(model, two, LOFT_NONE, ROW(1, 9)), INDEX, "9 is outside [0, 7)");
    EXPECT_ERROR(loft_forward(model, ROW(1, 1, 1, 1, 1, 1, 1)), SHAPE,
                 "7 tokens is beyond the context of 6");
    EXPECT_ERROR(loft_forward(model, LABELS(1, 2)), SHAPE, "must be [B, T], not [2]");
    EXPECT_ERROR(loft_forward(model, COLUMN(1, 2)), DTYPE, "tokens must be int64");
    EXPECT_ERROR(run(model, two, loft_cast(two, LOFT_BOOL), LOFT_NONE), DTYPE,
                 "mask must be int64");
    EXPECT_ERROR(run(model, two, LOFT_NONE, ROW(1)), SHAPE, "targets must have the tokens' shape");
}
END_TEST

static loft_tensor give_nothing(const char *name, void *user) {
    (void)name, (void)user;
    return LOFT_NONE;
}

START_TEST(bad_settings_are_refused_by_name) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_model_gpt2(NULL), ARGUMENT, "`vocabulary` is 0");
    EXPECT_ERROR(loft_model_gpt2(LOFT_OPTIONS(loft_language_options, 7, 6, 8, 1, 3)), ARGUMENT,
                 "3 heads do not divide the width 8");
    EXPECT_ERROR(loft_model_gpt2(TINY(.key_heads = 1)), ARGUMENT, "for Llama alone");
    EXPECT_ERROR(loft_model_gpt2(TINY(.residual_dropout = 2)), ARGUMENT, "probability 2");
    EXPECT_ERROR(loft_model_gpt2(TINY(.padding_token = 1)), ARGUMENT, "`has_padding_token`");
    EXPECT_ERROR(loft_model_gpt2(TINY(.weight = give_nothing)), ARGUMENT,
                 "nothing for \"transformer.wte.weight\"");
    EXPECT_ERROR(loft_model_llama(TINY(.exact_gelu = true)), ARGUMENT, "for GPT-2 alone");
    EXPECT_ERROR(loft_model_llama(TINY(.key_heads = 3)), ARGUMENT, "3 key heads do not divide 2");
    EXPECT_ERROR(loft_model_llama(TINY(.head_width = 3)), ARGUMENT, "turn pairs");
    EXPECT_ERROR(loft_model_llama(TINY(.rope_base = -1)), ARGUMENT, "rotary base -1");
    EXPECT_ERROR(loft_model_llama(TINY(.rope_context = 4)), ARGUMENT, "low < high");
}
END_TEST

static const struct {
    const char *name;
    double embedding, attention, residual;
} dropouts[] = {{"embedding", 0.5}, {"attention", 0, 0.5}, {"residual", 0, 0, 0.5}};

ROW_TEST(each_dropout_acts_in_training_alone, dropouts) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(loft_model_gpt2(TINY(.embedding_dropout = row->embedding,
                                                    .attention_dropout = row->attention,
                                                    .residual_dropout = row->residual)),
                               1);
    loft_tensor tokens = ROW(1, 2, 3);
    loft_tensor plain = loft_forward(seeded(loft_model_gpt2(TINY(.eps = 0)), 1), tokens);
    EXPECT_APART(loft_forward(model, tokens), plain, 1e-5);
    loft_module_set_training(model, false);
    EXPECT_CLOSE(loft_forward(model, tokens), plain, 0);
}
END_TEST

static double spread_of(loft_module model, const char *name) {
    return sqrt(
        loft_item(loft_mean(loft_square(loft_params_get(loft_module_params(model), name)))));
}

START_TEST(first_weights_have_gpt2s_spread) {
    LOFT_SCOPE(scope);
    loft_module model =
        seeded(loft_model_gpt2(LOFT_OPTIONS(loft_language_options, 64, 4, 64, 2, 2)), 1);
    ck_assert_double_eq_tol(spread_of(model, "transformer.wte.weight"), 0.02, 1e-3);
    ck_assert_double_eq_tol(spread_of(model, "transformer.h.1.mlp.c_fc.weight"), 0.02, 1e-3);
    ck_assert_double_eq_tol(spread_of(model, "transformer.h.1.mlp.c_proj.weight"), 0.01, 1e-3);
    ck_assert_double_eq(spread_of(model, "transformer.h.1.mlp.c_proj.bias"), 0);
}
END_TEST

typedef struct learner {
    loft_module model;
    loft_optim sgd;
} learner;

/* Its loss has a term on every block's features. */
static loft_tensor adapt(loft_task *task, void *user) {
    const learner *l = user;
    loft_tensor tokens = loft_task_input(task, 0), mask = loft_task_input(task, 1);
    loft_tensor inputs[] = {tokens, mask, loft_next_tokens(tokens, mask)};
    LOFT_INNER(inner, l->model, l->sgd);
    loft_params taps;
    loft_tensor each = loft_inner_forward_with(
        inner, inputs, 3, LOFT_OPTIONS(loft_forward_options, .tap = "*.mlp", .taps = &taps));
    loft_inner_step(inner, loft_add(loft_mean(each), loft_params_dot(taps, taps)));
    loft_backward(loft_mean(loft_inner_forward_with(inner, inputs, 3, NULL)));
    return LOFT_NONE;
}

ROW_TEST(lanes_give_the_meta_gradient_of_tasks, architectures) {
    LOFT_SCOPE(scope);
    loft_tensor inputs[] = {loft_reshape(LABELS(1, 2, 3, 4, 5, 6), LOFT_DIMS(2, 1, 3)),
                            loft_reshape(LABELS(0, 1, 1, 1, 1, 1), LOFT_DIMS(2, 1, 3))};
    loft_params grads[2];
    for (int lanes = 1; lanes <= 2; lanes++) {
        learner l = {seeded(row->build(TINY(.eps = 0)), 1), loft_sgd(LOFT_NO_PARAMS, 0.01)};
        loft_run_tasks(LOFT_OPTIONS(loft_batch, adapt, &l, .inputs = inputs, .input_count = 2,
                                    .lanes = lanes));
        grads[lanes - 1] = loft_params_stored_grads(loft_module_params(l.model));
    }
    EXPECT_TABLES(grads[1], grads[0], 1e-11);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_next_tokens_leave_out_padding);
    ADD_ROWS(tests, a_token_sees_neither_padding_nor_what_follows);
    ADD_ROWS(tests, the_losses_are_those_of_the_logits_with_any_head);
    ADD_ROWS(tests, bad_inputs_are_refused_by_name);
    tcase_add_test(tests, bad_settings_are_refused_by_name);
    ADD_ROWS(tests, each_dropout_acts_in_training_alone);
    tcase_add_test(tests, first_weights_have_gpt2s_spread);
    ADD_ROWS(tests, lanes_give_the_meta_gradient_of_tasks);
}
