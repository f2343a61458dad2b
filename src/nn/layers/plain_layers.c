/* Layers without weights. */
#include "core/ops/window.h"
#include "loft/layers.h"
#include "loft/transformer.h"
#include "nn/layers/layer.h"

/* One of the functions is set. */
typedef struct plain {
    loft_tensor (*unary)(loft_tensor x);
    loft_tensor (*with_number)(loft_tensor x, double number);
    loft_tensor (*pool)(loft_tensor x, int kernel, const loft_window_options *options);
    double number;
    int kernel;
    loft_window_options window;
} plain;

static loft_tensor run_plain(loft_call *call, void *user) {
    const plain *layer = user;
    loft_tensor x = loft_call_input(call, 0);
    if (layer->pool)
        return layer->pool(x, layer->kernel, &layer->window);
    return layer->unary ? layer->unary(x) : layer->with_number(x, layer->number);
}

static loft_module new_plain(const char *function, plain layer) {
    LF_ENTER_AS(function);
    return LF_LAYER(function + sizeof "loft_nn_" - 1, run_plain, NULL, layer);
}

loft_module loft_nn_relu(void) {
    return new_plain(__func__, (plain){.unary = loft_relu});
}

loft_module loft_nn_gelu(void) {
    return new_plain(__func__, (plain){.unary = loft_gelu});
}

loft_module loft_nn_gelu_tanh(void) {
    return new_plain(__func__, (plain){.unary = loft_gelu_tanh});
}

loft_module loft_nn_silu(void) {
    return new_plain(__func__, (plain){.unary = loft_silu});
}

loft_module loft_nn_softplus(void) {
    return new_plain(__func__, (plain){.unary = loft_softplus});
}

loft_module loft_nn_sigmoid(void) {
    return new_plain(__func__, (plain){.unary = loft_sigmoid});
}

loft_module loft_nn_tanh(void) {
    return new_plain(__func__, (plain){.unary = loft_tanh});
}

loft_module loft_nn_leaky_relu(double slope) {
    return new_plain(__func__, (plain){.with_number = loft_leaky_relu, .number = slope});
}

loft_module loft_nn_elu(double alpha) {
    return new_plain(__func__, (plain){.with_number = loft_elu, .number = alpha});
}

static loft_tensor flatten_examples(loft_tensor x) {
    return loft_flatten(x, 1);
}

loft_module loft_nn_flatten(void) {
    return new_plain(__func__, (plain){.unary = flatten_examples});
}

static loft_tensor average_pixels(loft_tensor x) {
    LF_ENTER_AS("loft_nn_global_avg_pool");
    const lf_value *value = lf_resolve(x).value;
    return value && lf_check_image(&value->array) ? loft_mean_over(x, LOFT_DIMS(2, 3), false)
                                                  : LOFT_NONE;
}

loft_module loft_nn_global_avg_pool(void) {
    return new_plain(__func__, (plain){.unary = average_pixels});
}

static loft_module new_pool(const char *function, plain layer, const loft_window_options *options) {
    LF_ENTER_AS(function);
    lf_window checked;
    lf_read_window(&checked, layer.kernel, layer.kernel, true, options);
    lf_read_options(&layer.window, sizeof layer.window, options, function);
    layer.window.size = sizeof layer.window;
    return new_plain(function, layer);
}

loft_module loft_nn_max_pool2d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, (plain){.pool = loft_max_pool2d, .kernel = kernel}, options);
}

loft_module loft_nn_avg_pool2d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, (plain){.pool = loft_avg_pool2d, .kernel = kernel}, options);
}

static loft_tensor run_dropout(loft_call *call, void *p) {
    return loft_call_dropout(call, loft_call_input(call, 0), *(double *)p);
}

loft_module loft_nn_dropout(double p) {
    LF_ENTER();
    return lf_check_probability(p) ? LF_LAYER("dropout", run_dropout, NULL, p) : LF_NO_MODULE;
}
