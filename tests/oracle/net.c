/* The layers of make_cases.py. */
#include "oracle/oracle.h"

#include <string.h>

#define NUMBER(key) spec_whole(s, key)

static loft_tensor run_time_mean(loft_call *call, void *user) {
    (void)user;
    return loft_mean_over(loft_call_input(call, 0), LOFT_DIMS(1), false);
}

static loft_module make_time_mean(void) {
    return loft_module_new(
        LOFT_OPTIONS(loft_module_def, .kind = "time mean", .forward = run_time_mean));
}

static loft_module make_leaky_relu(void) {
    return loft_nn_leaky_relu(0.01);
}

static loft_module make_elu(void) {
    return loft_nn_elu(1);
}

static const struct {
    const char *kind;
    loft_module (*make)(void);
} plain_layers[] = {{"global_avgpool", loft_nn_global_avg_pool},
                    {"time_mean", make_time_mean},
                    {"flatten", loft_nn_flatten},
                    {"relu", loft_nn_relu},
                    {"leaky_relu", make_leaky_relu},
                    {"elu", make_elu},
                    {"gelu", loft_nn_gelu},
                    {"silu", loft_nn_silu},
                    {"softplus", loft_nn_softplus},
                    {"tanh", loft_nn_tanh},
                    {"sigmoid", loft_nn_sigmoid}};

static bool is(const spec *s, const char *kind) {
    return !strcmp(s->kind, kind);
}

static loft_module make_image_layer(const spec *s) {
    if (is(s, "conv"))
        return loft_nn_conv2d(NUMBER("in"), NUMBER("out"), NUMBER("kernel"),
                              LOFT_OPTIONS(loft_conv_options, .stride = NUMBER("stride"),
                                           .pad = NUMBER("pad"), .dilation = NUMBER("dilation"),
                                           .groups = NUMBER("groups"), .no_bias = !NUMBER("bias")));
    if (is(s, "maxpool") || is(s, "avgpool"))
        return (is(s, "maxpool") ? loft_nn_max_pool2d : loft_nn_avg_pool2d)(
            NUMBER("kernel"),
            LOFT_OPTIONS(loft_window_options, .stride = NUMBER("stride"), .pad = NUMBER("pad")));
    if (is(s, "residual"))
        return loft_model_basic_block(NUMBER("in"), NUMBER("out"), NUMBER("stride"), NULL);
    if (is(s, "groupnorm"))
        return loft_nn_group_norm(NUMBER("groups"), NUMBER("channels"), NULL);
    if (!is(s, "batchnorm"))
        REFUSE_CASE("\"%s\" is not a kind of layer", s->kind);
    loft_module norm = loft_nn_batch_norm(NUMBER("channels"), NULL);
    loft_module_set_training(norm, !NUMBER("eval"));
    return norm;
}

/* The cases run a cell over time, and so have a cell's names. The layer that does that is a child
 * whose weights are tied to entries with those names, which come first. */
static loft_tensor run_child(loft_call *call, void *user) {
    (void)user;
    return loft_call_child(call, "over_time", loft_call_input(call, 0));
}

static loft_module with_cell_names(loft_module layer) {
    loft_module cell =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .kind = "cell", .forward = run_child));
    const char *names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    for (int i = 0; i < 4; i++)
        loft_module_add_param(cell, names[i], loft_params_at(loft_module_params(layer), i));
    loft_module_add_child(cell, "over_time", layer);
    return cell;
}

static loft_module make_layer(const spec *s) {
    for (size_t i = 0; i < sizeof plain_layers / sizeof *plain_layers; i++)
        if (is(s, plain_layers[i].kind))
            return plain_layers[i].make();
    if (is(s, "linear"))
        return loft_nn_linear(NUMBER("in"), NUMBER("out"),
                              LOFT_OPTIONS(loft_linear_options, .no_bias = !NUMBER("bias")));
    if (is(s, "layernorm"))
        return loft_nn_layer_norm(NUMBER("features"), NULL);
    if (is(s, "embedding"))
        return loft_nn_embedding(NUMBER("count"), NUMBER("features"));
    if (is(s, "lstm") || is(s, "gru"))
        return with_cell_names(
            (is(s, "lstm") ? loft_nn_lstm : loft_nn_gru)(NUMBER("in"), NUMBER("hidden"), NULL));
    if (is(s, "transformer"))
        return loft_nn_transformer_layer(NUMBER("features"), NUMBER("heads"), NUMBER("hidden"), 0,
                                         LOFT_OPTIONS(loft_transformer_options, .gelu = true));
    return make_image_layer(s);
}

loft_module make_net(char *text) {
    loft_module net = loft_nn_sequential(NULL, 0);
    char *rest, *part = strtok_r(text, ";", &rest), name[16];
    for (int i = 0; part; i++, part = strtok_r(NULL, ";", &rest)) {
        spec layer = read_spec(part);
        snprintf(name, sizeof name, "%d", i);
        loft_module_add_child(net, name, make_layer(&layer));
    }
    return net;
}
