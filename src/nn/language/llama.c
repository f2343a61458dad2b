/* Llama: rotary positions, RMS norms, grouped queries and a gated MLP. D is the width of a head. */
#include "core/ops/ops.h"
#include "nn/language/decoder.h"
#include "nn/layers/layer.h"

#include "loft/tensor.h"
#include "loft/transformer.h"

#include <inttypes.h>
#include <math.h>

static const lf_architecture llama;

/* float64 [D / 2], in radians for each position. They are made by ops in every pass, so they are no
 * part of the model's state, and a GPU needs no upload. */
static loft_tensor frequencies(const loft_language_options *o) {
    loft_tensor pairs = loft_cast(loft_arange(o->head_width / 2), LOFT_F64);
    loft_tensor plain =
        loft_exp(loft_mul_scalar(pairs, -2 * log(o->rope_base) / (double)o->head_width));
    if (!o->rope_context)
        return loft_div_scalar(plain, o->rope_factor);
    loft_tensor turns = loft_mul_scalar(plain, (double)o->rope_context / (2 * M_PI));
    loft_tensor unslowed = loft_clamp(
        loft_div_scalar(loft_add_scalar(turns, -o->rope_low), o->rope_high - o->rope_low), 0, 1);
    return loft_mul(plain, lf_affine(unslowed, 1 - 1 / o->rope_factor, 1 / o->rope_factor));
}

static loft_tensor run_trunk(loft_call *call, void *options) {
    loft_tensor positions = loft_cast(lf_positions(call, options), LOFT_F64);
    loft_tensor x = loft_call_child(call, "embed_tokens", loft_call_input(call, LF_TOKENS));
    /* [B or 1, 1, T, D / 2], for all heads alike. */
    loft_tensor angles =
        loft_mul(loft_unsqueeze(loft_unsqueeze(positions, 1), 3), frequencies(options));
    loft_tensor inputs[LF_BLOCK_INPUTS] = {
        [LF_STATES] = x,
        [LF_COSINES] = loft_cast(loft_cos(angles), loft_dtype_of(x)),
        [LF_SINES] = loft_cast(loft_sin(angles), loft_dtype_of(x))};
    return lf_run_blocks(call, &llama, options, inputs);
}

static loft_tensor project(loft_call *call, const loft_language_options *o, const char *name) {
    return lf_split_heads(loft_call_child(call, name, loft_call_input(call, LF_STATES)),
                          o->head_width);
}

static loft_tensor rotate(loft_call *call, loft_tensor x) {
    return loft_rotary(x, loft_call_input(call, LF_COSINES), loft_call_input(call, LF_SINES));
}

static loft_tensor run_attention(loft_call *call, void *options) {
    loft_tensor queries = rotate(call, project(call, options, "q_proj"));
    loft_tensor keys = rotate(call, project(call, options, "k_proj"));
    loft_tensor values = project(call, options, "v_proj");
    return loft_call_child(call, "o_proj",
                           lf_attend_causally(call, options, queries, keys, values));
}

static loft_tensor run_mlp(loft_call *call, void *options) {
    (void)options;
    loft_tensor x = loft_call_input(call, 0);
    loft_tensor gate = loft_silu(loft_call_child(call, "gate_proj", x));
    return loft_call_child(call, "down_proj", loft_mul(gate, loft_call_child(call, "up_proj", x)));
}

static void fill_attention(const lf_site *site) {
    const loft_language_options *o = site->options;
    const lf_linear linear = {LF_WEIGHT_SPREAD};
    int64_t queries = o->heads * o->head_width, keys = o->key_heads * o->head_width;
    lf_add_linear(site, "q_proj", o->width, queries, o->attention_bias, linear);
    lf_add_linear(site, "k_proj", o->width, keys, o->attention_bias, linear);
    lf_add_linear(site, "v_proj", o->width, keys, o->attention_bias, linear);
    lf_add_linear(site, "o_proj", queries, o->width, o->attention_bias, linear);
}

static void fill_mlp(const lf_site *site) {
    const loft_language_options *o = site->options;
    const lf_linear linear = {LF_WEIGHT_SPREAD};
    lf_add_linear(site, "gate_proj", o->width, o->hidden, o->mlp_bias, linear);
    lf_add_linear(site, "up_proj", o->width, o->hidden, o->mlp_bias, linear);
    lf_add_linear(site, "down_proj", o->hidden, o->width, o->mlp_bias, linear);
}

static const lf_architecture llama = {.kind = "Llama",
                                      .trunk = "model",
                                      .tokens = "embed_tokens",
                                      .stack = "layers",
                                      .last_norm = "norm",
                                      .attention_norm = "input_layernorm",
                                      .attention = "self_attn",
                                      .mlp_norm = "post_attention_layernorm",
                                      .new_norm = loft_nn_rms_norm,
                                      .run_trunk = run_trunk,
                                      .run_attention = run_attention,
                                      .run_mlp = run_mlp,
                                      .fill_attention = fill_attention,
                                      .fill_mlp = fill_mlp};

static bool settle_heads(loft_language_options *o) {
    o->key_heads = o->key_heads ? o->key_heads : o->heads;
    if (!lf_check_size("key_heads", o->key_heads) ||
        !lf_check_size("heads times head_width", o->heads * o->head_width))
        return false;
    if (o->heads % o->key_heads != 0)
        return LF_REFUSE(ARGUMENT, "%" PRId64 " key heads do not divide %" PRId64 " heads",
                         o->key_heads, o->heads);
    if (o->head_width % 2 == 0)
        return true;
    return LF_REFUSE(ARGUMENT, "rotary positions turn pairs, but a head's width is %" PRId64,
                     o->head_width);
}

static bool settle_rope(loft_language_options *o) {
    o->rope_base = o->rope_base != 0 ? o->rope_base : 10000;
    o->rope_factor = o->rope_factor != 0 ? o->rope_factor : 1;
    if (!(o->rope_base > 0 && o->rope_factor > 0 && isfinite(o->rope_base * o->rope_factor)))
        return LF_REFUSE(ARGUMENT, "the rotary base %g and factor %g must be finite and above 0",
                         o->rope_base, o->rope_factor);
    if (!o->rope_context && o->rope_low == 0 && o->rope_high == 0)
        return true;
    if (o->rope_low >= 0 && o->rope_low < o->rope_high)
        return lf_check_size("rope_context", o->rope_context);
    return LF_REFUSE(ARGUMENT, "the rotary scaling needs 0 <= low < high, and has %g and %g",
                     o->rope_low, o->rope_high);
}

loft_module loft_model_llama(const loft_language_options *options) {
    LF_LAYER_FRAME(loft_language_options);
    if (given.exact_gelu)
        LF_FAIL(ARGUMENT, "`exact_gelu` is for GPT-2 alone");
    if (lf_status() || !lf_settle_options(&given) || !settle_heads(&given) || !settle_rope(&given))
        return LF_NO_MODULE;
    return LF_MODULE_RESULT(frame, lf_new_decoder(&llama, &given));
}
