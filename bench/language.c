/* The gradient of a small GPT-2's loss, after some steps of Adam, for the weight of each sequence
 * that it was trained on. */
#include "bench.h"

#include <stdlib.h>

enum {
    WIDTH = 256,
    HEADS = 4
};

/* Zipf's law, with odds of 1 / rank, gives the steps something to learn. */
static int64_t draw_token(loft_key key, int64_t vocabulary) {
    for (uint64_t attempt = 0;; attempt++) {
        loft_key trial = loft_key_fold(key, attempt);
        int64_t token = loft_key_below(trial, vocabulary);
        if (loft_key_uniform(loft_key_fold(trial, 0)) * (double)(token + 1) < 1)
            return token;
    }
}

/* Sets the tokens [sets, rows, context], and after them their successors. */
static void draw_text(loft_tensor *set, const job *j, int64_t sets, int64_t rows, loft_key key) {
    int64_t count = sets * rows * (j->context + 1);
    int64_t *tokens = malloc((size_t)count * sizeof *tokens);
    for (int64_t i = 0; tokens && i < count; i++)
        tokens[i] = draw_token(loft_key_fold(key, (uint64_t)i), j->workload->outputs);
    if (!tokens)
        loft_fail(LOFT_ERROR_MEMORY, "loft-bench", "out of memory for the tokens");
    loft_tensor text = loft_from_data(LOFT_I64, LOFT_DIMS(sets, rows, j->context + 1), tokens);
    free(tokens);
    set[0] = loft_slice(text, 2, 0, j->context, 1);
    set[1] = loft_slice(text, 2, 1, j->context + 1, 1);
}

static void draw_matrices(loft_module model, loft_key key) {
    loft_params params = loft_module_params(model);
    for (int i = 0; i < loft_params_count(params); i++) {
        LOFT_SCOPE(draw);
        loft_tensor weight = loft_params_at(params, i);
        if (loft_shape(weight).count == 2)
            loft_assign(weight, loft_normal(loft_key_fold(key, (uint64_t)i), LOFT_F32,
                                            loft_shape(weight), 0, 0.02));
    }
}

void prepare_language(job *j, loft_dtype dtype) {
    const workload *w = j->workload;
    j->model = loft_model_gpt2(
        LOFT_OPTIONS(loft_language_options, .vocabulary = w->outputs, .context = j->context,
                     .width = WIDTH, .layers = j->layers, .heads = HEADS, .exact_gelu = true));
    draw_matrices(j->model, loft_key_from(0));
    loft_module_cast(j->model, dtype);
    if (j->recomputes)
        loft_module_set_recompute(j->model, "transformer.h.*", true);
    j->optim = loft_adam(loft_module_params(j->model), w->lr);
    loft_optim_set(j->optim, NULL, "eps_root", 1e-8);
    draw_text(&j->inputs[XS], j, j->steps, w->support, loft_key_from(2));
    draw_text(&j->inputs[XQ], j, 1, w->query, loft_key_from(3));
}

/* The mean loss of each sequence in a set. */
static loft_tensor losses(loft_inner inner, const loft_tensor *text, int64_t set) {
    loft_tensor inputs[] = {loft_select(text[0], 0, set), LOFT_NONE, loft_select(text[1], 0, set)};
    return loft_mean_over(loft_inner_forward_with(inner, inputs, 3, NULL), LOFT_DIMS(1), false);
}

loft_params run_language(const job *j) {
    loft_dtype dtype = loft_dtype_of(j->lr);
    loft_tensor weights =
        loft_watch(loft_full(dtype, LOFT_DIMS(j->steps, j->workload->support), 1));
    LOFT_INNER_WITH(inner, j->model, j->optim, .start = LOFT_START_DETACHED);
    for (int64_t step = 0; step < j->steps; step++)
        loft_inner_step(inner, loft_mean(loft_mul(loft_select(weights, 0, step),
                                                  losses(inner, &j->inputs[XS], step))));
    loft_tensor loss = loft_mean(losses(inner, &j->inputs[XQ], 0)), grad;
    loft_grad_with(loss, &weights, 1, &grad, LOFT_OPTIONS(loft_grad_options, .consume = true));
    return loft_params_yield(loft_params_from((const char *[]){"weights"}, &grad, 1));
}
