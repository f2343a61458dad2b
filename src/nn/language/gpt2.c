/* GPT-2: learned positions, layer norms, and one product for queries, keys and values. */
#include "core/ops/ops.h"
#include "nn/language/decoder.h"
#include "nn/layers/layer.h"

#include "loft/transformer.h"

#include <math.h>

static const lf_architecture gpt2;

static loft_tensor run_trunk(loft_call *call, void *options) {
    loft_tensor positions = lf_positions(call, options);
    loft_tensor tokens = loft_call_child(call, "wte", loft_call_input(call, LF_TOKENS));
    loft_tensor inputs[LF_BLOCK_INPUTS] = {
        loft_add(lf_dying(tokens), lf_dying(loft_call_child(call, "wpe", positions)))};
    return lf_run_blocks(call, &gpt2, options, inputs);
}

static loft_tensor run_attention(loft_call *call, void *options) {
    const loft_language_options *o = options;
    loft_tensor all = loft_call_child(call, "c_attn", loft_call_input(call, LF_STATES));
    loft_tensor parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] =
            lf_split_heads(loft_slice(all, -1, i * o->width, (i + 1) * o->width, 1), o->head_width);
    return loft_call_child(call, "c_proj",
                           lf_attend_causally(call, o, parts[0], parts[1], parts[2]));
}

static loft_tensor run_mlp(loft_call *call, void *options) {
    const loft_language_options *o = options;
    loft_tensor hidden = loft_call_child(call, "c_fc", loft_call_input(call, 0));
    return loft_call_child(call, "c_proj", (o->exact_gelu ? loft_gelu : loft_gelu_tanh)(hidden));
}

static void add_expansion(const lf_site *site, const char *name, int64_t out) {
    lf_add_linear(site, name, site->options->width, out, true,
                  (lf_linear){LF_WEIGHT_SPREAD, .is_transposed = true});
}

/* Two branches of each layer add up in the residual stream, so their last weights start smaller. */
static void add_projection(const lf_site *site, int64_t in) {
    double spread = LF_WEIGHT_SPREAD / sqrt(2 * (double)site->options->layers);
    lf_add_linear(site, "c_proj", in, site->options->width, true,
                  (lf_linear){spread, .is_transposed = true});
}

static void fill_attention(const lf_site *site) {
    add_expansion(site, "c_attn", 3 * site->options->width);
    add_projection(site, site->options->width);
}

static void fill_mlp(const lf_site *site) {
    add_expansion(site, "c_fc", site->options->hidden);
    add_projection(site, site->options->hidden);
}

static const lf_architecture gpt2 = {.kind = "GPT-2",
                                     .trunk = "transformer",
                                     .tokens = "wte",
                                     .positions = "wpe",
                                     .stack = "h",
                                     .last_norm = "ln_f",
                                     .attention_norm = "ln_1",
                                     .attention = "attn",
                                     .mlp_norm = "ln_2",
                                     .new_norm = loft_nn_layer_norm,
                                     .run_trunk = run_trunk,
                                     .run_attention = run_attention,
                                     .run_mlp = run_mlp,
                                     .fill_attention = fill_attention,
                                     .fill_mlp = fill_mlp};

static bool check_none_of_llamas(const loft_language_options *o) {
    bool has_rope = o->rope_base != 0 || o->rope_factor != 0 || o->rope_context ||
                    o->rope_low != 0 || o->rope_high != 0;
    if (!has_rope && !o->key_heads && !o->head_width && !o->attention_bias && !o->mlp_bias)
        return true;
    return LF_REFUSE(ARGUMENT, "`key_heads`, `head_width`, the biases and the rotary settings are "
                               "for Llama alone");
}

loft_module loft_model_gpt2(const loft_language_options *options) {
    LF_LAYER_FRAME(loft_language_options);
    if (!check_none_of_llamas(&given) || !lf_settle_options(&given))
        return LF_NO_MODULE;
    return LF_MODULE_RESULT(frame, lf_new_decoder(&gpt2, &given));
}
