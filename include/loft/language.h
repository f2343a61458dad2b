/* Stock language models, with the names and shapes of Hugging Face's. loft/pretrained.h loads their
 * published weights, and docs/language-models.md is their manual.
 *
 * A model has up to three inputs, all int64 [B,T], of which the last two can be LOFT_NONE:
 *
 *   tokens   Fails for one outside the vocabulary, and for T above the context.
 *   mask     1 at a token and 0 at padding, as a tokeniser gives it. Nothing attends to padding,
 *            and it has no position, so it changes no token's result on whichever side it lies.
 *   targets  The token that each place is to predict, or LOFT_NO_TARGET: see loft_next_tokens.
 *
 * Without targets it returns the logits [B,T,vocabulary]. With them it returns each place's
 * cross-entropy [B,T], and never holds all the logits, unless its lm_head has been replaced,
 * adapted or hooked. */
#ifndef LOFT_LANGUAGE_H
#define LOFT_LANGUAGE_H

#include "loft/module.h"

LOFT_BEGIN_API_

/* A target whose loss is 0. */
#define LOFT_NO_TARGET (-100)

/* The targets for predicting each token from those before it: int64 [B,T] -> [B,T]. The last place
 * has none, and neither has padding or the place before it. `mask` can be LOFT_NONE. */
loft_tensor loft_next_tokens(loft_tensor tokens, loft_tensor mask);

/* Runs in a scope of its own, and returns the float tensor for a parameter's name. */
typedef loft_tensor loft_weight_fn(const char *name, void *user);

typedef struct loft_language_options {
    size_t size;
    int64_t vocabulary, context, width, layers, heads; /* these have no default */
    int64_t hidden;   /* of the feed-forward layers; default 4 width */
    double eps;       /* of the norms; default 1e-5 */
    bool untied_head; /* lm_head has a weight of its own, and not the embedding's */
    double embedding_dropout, attention_dropout, residual_dropout;
    bool has_padding_token; /* whose row gets no gradient through the embedding */
    int64_t padding_token;
    /* If not null, it is asked for each weight in turn, and none is drawn, not even by
     * loft_module_init. So a model is never in memory twice. */
    loft_weight_fn *weight;
    void *user;

    /* GPT-2 alone */
    bool exact_gelu; /* in place of the form with tanh */

    /* Llama alone */
    int64_t key_heads;  /* of keys and values, which groups of heads share; default `heads` */
    int64_t head_width; /* default width / heads */
    bool attention_bias, mlp_bias;
    double rope_base;   /* default 10,000 */
    double rope_factor; /* slows the rotary frequencies down; default 1 */
    /* If not 0, Llama 3's scaling. A frequency that turns more than `rope_high` times in this many
     * tokens is not slowed, one that turns less than `rope_low` times is, and others are in part.
     */
    int64_t rope_context;
    double rope_low, rope_high;
} loft_language_options;

/* transformer.wte, .wpe, .h.N (ln_1, attn.c_attn, attn.c_proj, ln_2, mlp.c_fc, mlp.c_proj) and
 * .ln_f, and lm_head. The matrices in its blocks are [in, out]. */
loft_module loft_model_gpt2(const loft_language_options *options);

/* model.embed_tokens, .layers.N (input_layernorm, self_attn.q_proj, k_proj, v_proj and o_proj,
 * post_attention_layernorm, mlp.gate_proj, up_proj and down_proj) and .norm, and lm_head. */
loft_module loft_model_llama(const loft_language_options *options);

LOFT_END_API_

#endif
