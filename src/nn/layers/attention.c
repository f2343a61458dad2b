/* Multi-head attention and the transformer encoder layer. N is the batch, L and S the lengths of
 * the queries and keys, and E the features. */
#include "core/ops/ops.h"
#include "nn/layers/layer.h"
#include "nn/module/forward.h"

#include "loft/init.h"
#include "loft/layers.h"
#include "loft/tensor.h"
#include "loft/transformer.h"
#include <inttypes.h>
#include <string.h>

loft_tensor loft_call_attend(loft_call *call, loft_tensor queries, loft_tensor keys,
                             loft_tensor values, const loft_attend_options *options) {
    LF_ENTER();
    loft_attend_options given;
    if (lf_status() || !lf_read_options(&given, sizeof given, options, __func__))
        return LOFT_NONE;
    given.size = sizeof given;
    if (lf_call_drops(call, given.dropout))
        given.key = loft_call_key(call);
    else
        given.dropout = 0;
    return loft_attend(queries, keys, values, &given);
}

typedef struct attention {
    int64_t features, heads;
    double dropout;
    bool causal;
} attention;

/* [N,L,E] -> [N,heads,L,E/heads], by the query's (0), key's (1) or value's (2) projection. */
static loft_tensor split_heads(loft_call *call, const attention *a, int which, loft_tensor x) {
    loft_dims shape = loft_shape(x);
    int64_t E = a->features;
    if (shape.count != 3 || shape.at[2] != E)
        LF_FAIL(SHAPE, "attention's input %s is not [N, L, %" PRId64 "]", lf_dims_text(shape).text,
                E);
    loft_tensor weight = lf_take(loft_call_get(call, "in_proj_weight"), 0, which * E, E, 1);
    loft_tensor bias = lf_call_get_optional(call, "in_proj_bias");
    loft_tensor y = loft_linear(x, weight, bias.id ? lf_take(bias, 0, which * E, E, 1) : bias);
    return loft_transpose(
        loft_reshape(y, LOFT_DIMS(shape.at[0], shape.at[1], a->heads, E / a->heads)), 1, 2);
}

static loft_tensor run_attention(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_multihead_attention");
    const attention *a = user;
    loft_tensor parts[3], source = LOFT_NONE, mask = loft_call_input(call, 3);
    for (int i = 0; i < 3; i++) {
        source = loft_call_input(call, i).id ? loft_call_input(call, i) : source;
        parts[i] = split_heads(call, a, i, source);
    }
    loft_tensor mixed = loft_call_attend(call, parts[0], parts[1], parts[2],
                                         LOFT_OPTIONS(loft_attend_options, .mask = mask,
                                                      .causal = a->causal, .dropout = a->dropout));
    return loft_call_child(call, "out_proj", loft_flatten(loft_transpose(mixed, 1, 2), 2));
}

static loft_tensor init_attention(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)user;
    return strcmp(name, "in_proj_bias") ? loft_init_xavier(key, present, NULL)
                                        : loft_full_like(present, 0);
}

loft_module loft_nn_multihead_attention(int64_t features, int64_t heads,
                                        const loft_attention_options *options) {
    LF_LAYER_FRAME(loft_attention_options);
    if (!lf_check_size("features", features) || !lf_check_size("heads", heads) ||
        !lf_check_probability(given.dropout))
        return LF_NO_MODULE;
    if (features % heads != 0)
        LF_FAIL(ARGUMENT, "%" PRId64 " heads do not divide %" PRId64 " features", heads, features);
    attention a = {features, heads, given.dropout, given.causal};
    loft_module layer = LF_LAYER_OF(4, "attention", run_attention, init_attention, a);
    lf_module_add_weight(layer, "in_proj_weight", LF_COLUMN_MAJOR,
                         LOFT_DIMS(3 * features, features));
    if (!given.no_bias)
        lf_module_add_weight(layer, "in_proj_bias", LF_DENSE, LOFT_DIMS(3 * features));
    loft_module_add_child(layer, "out_proj",
                          lf_linear_with_zero_bias(features, features, given.no_bias));
    return LF_MODULE_RESULT(frame, layer);
}

typedef struct encoder {
    double dropout;
    bool gelu, norm_first;
} encoder;

static loft_tensor attend(loft_call *call, const encoder *e, loft_tensor x) {
    (void)e;
    return loft_call_child_with(call, "self_attn",
                                (loft_tensor[]){x, x, x, loft_call_input(call, 1)}, 4);
}

static loft_tensor feed_forward(loft_call *call, const encoder *e, loft_tensor x) {
    loft_tensor hidden = (e->gelu ? loft_gelu : loft_relu)(loft_call_child(call, "linear1", x));
    return loft_call_child(call, "linear2", loft_call_dropout(call, hidden, e->dropout));
}

static loft_tensor add_branch(loft_call *call, const encoder *e, loft_tensor x, const char *norm,
                              loft_tensor (*branch)(loft_call *, const encoder *, loft_tensor)) {
    loft_tensor change = branch(call, e, e->norm_first ? loft_call_child(call, norm, x) : x);
    loft_tensor sum = loft_add(x, loft_call_dropout(call, change, e->dropout));
    return e->norm_first ? sum : loft_call_child(call, norm, sum);
}

static loft_tensor run_encoder(loft_call *call, void *user) {
    loft_tensor attended = add_branch(call, user, loft_call_input(call, 0), "norm1", attend);
    return add_branch(call, user, attended, "norm2", feed_forward);
}

loft_module loft_nn_transformer_layer(int64_t features, int64_t heads, int64_t hidden,
                                      double dropout, const loft_transformer_options *options) {
    LF_LAYER_FRAME(loft_transformer_options);
    encoder e = {dropout, given.gelu, given.norm_first};
    const loft_norm_options *norm = LOFT_OPTIONS(loft_norm_options, .eps = given.eps);
    loft_module layer = LF_LAYER_OF(2, "transformer layer", run_encoder, NULL, e);
    loft_module_add_child(
        layer, "self_attn",
        loft_nn_multihead_attention(
            features, heads,
            LOFT_OPTIONS(loft_attention_options, .dropout = dropout, .causal = given.causal)));
    loft_module_add_child(layer, "linear1", loft_nn_linear(features, hidden, NULL));
    loft_module_add_child(layer, "linear2", loft_nn_linear(hidden, features, NULL));
    loft_module_add_child(layer, "norm1", loft_nn_layer_norm(features, norm));
    loft_module_add_child(layer, "norm2", loft_nn_layer_norm(features, norm));
    return LF_MODULE_RESULT(frame, layer);
}
