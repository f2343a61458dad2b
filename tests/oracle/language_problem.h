/* The problem of language_problem.py, for loft. */
#ifndef TESTS_ORACLE_LANGUAGE_PROBLEM_H
#define TESTS_ORACLE_LANGUAGE_PROBLEM_H

#include "loft/loft.h"

/* With 0 at padding, where they mean nothing. */
static inline loft_tensor logits_of(loft_module model, loft_tensor tokens, loft_tensor mask) {
    loft_tensor logits = loft_forward_with(model, (loft_tensor[]){tokens, mask}, 2, NULL);
    return loft_mul(logits, loft_cast(loft_unsqueeze(mask, 2), loft_dtype_of(logits)));
}

static inline loft_tensor losses_of_rows(loft_inner inner, loft_tensor tokens, loft_tensor mask,
                                         int64_t start, int64_t end) {
    loft_tensor inputs[3] = {loft_slice(tokens, 0, start, end, 1),
                             loft_slice(mask, 0, start, end, 1)};
    inputs[2] = loft_next_tokens(inputs[0], inputs[1]);
    return loft_inner_forward_with(inner, inputs, 3, NULL);
}

/* Adds the adapters, with the first weights of `answers`. The model is float64. */
static inline loft_params lora_meta_gradients(loft_module model, loft_tensor tokens,
                                              loft_tensor mask, loft_params answers) {
    bool is_gpt2 = loft_params_find(loft_module_params(model), "transformer.wte.weight") >= 0;
    loft_params adapters =
        loft_lora(model, is_gpt2 ? "*.c_attn|*.mlp.c_proj" : "*.q_proj|*.v_proj|*.down_proj", 2,
                  LOFT_OPTIONS(loft_lora_options, .alpha = 4));
    loft_params_assign(adapters,
                       loft_params_rename(loft_params_select(answers, "start/*"), "start/", ""));
    loft_optim adamw = loft_optim_new("adamw", adapters, 1e-3);
    loft_optim_set(adamw, NULL, "eps_root", 1e-8);
    loft_optim_set(adamw, NULL, "weight_decay", 0.1);
    int64_t rows = loft_size(tokens, 0) - 1;
    loft_tensor weights =
        loft_parameter(loft_full(LOFT_F64, LOFT_DIMS(rows, loft_size(tokens, 1)), 1));

    LOFT_INNER(inner, model, adamw);
    for (int step = 0; step < 2; step++)
        loft_inner_step(inner,
                        loft_mean(loft_mul(weights, losses_of_rows(inner, tokens, mask, 0, rows))));
    loft_tensor loss = loft_mean(losses_of_rows(inner, tokens, mask, rows, rows + 1));
    loft_params asked =
        loft_params_merge(loft_params_from((const char *[]){"weights"}, &weights, 1), adapters);
    return loft_params_yield(loft_params_rename(loft_params_grad(loss, asked), "", "meta/"));
}

#endif
