/* Layers without weights. */
#include "core/ops/sample.h"
#include "core/ops/window.h"
#include "loft/layers.h"
#include "loft/tensor.h"
#include "loft/transformer.h"
#include "nn/layers/layer.h"

#include <inttypes.h>

typedef loft_tensor pool_fn(loft_tensor x, int kernel, const loft_window_options *options);

/* One of the functions is set. */
typedef struct plain {
    loft_tensor (*unary)(loft_tensor x);
    loft_tensor (*with_number)(loft_tensor x, double number);
    loft_tensor (*to_size)(loft_tensor x, loft_dims size);
    pool_fn *pool;
    double number;
    loft_dims size;
    int kernel;
    loft_window_options window;
} plain;

static loft_tensor run_plain(loft_call *call, void *user) {
    const plain *layer = user;
    loft_tensor x = loft_call_input(call, 0);
    if (layer->pool)
        return layer->pool(x, layer->kernel, &layer->window);
    if (layer->to_size)
        return layer->to_size(x, layer->size);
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

static loft_module new_pool(const char *function, lf_window_use use, loft_dims kernel,
                            pool_fn *pool, const loft_window_options *options) {
    LF_ENTER_AS(function);
    plain layer = {.pool = pool, .kernel = (int)kernel.at[0]};
    lf_sliding checked;
    lf_read_window(&checked, use, kernel, options);
    lf_read_options(&layer.window, sizeof layer.window, options, function);
    layer.window.size = sizeof layer.window;
    return new_plain(function, layer);
}

loft_module loft_nn_max_pool1d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, LF_MAXIMISES, LOFT_DIMS(kernel), loft_max_pool1d, options);
}

loft_module loft_nn_avg_pool1d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, LF_AVERAGES, LOFT_DIMS(kernel), loft_avg_pool1d, options);
}

loft_module loft_nn_max_pool2d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, LF_MAXIMISES, LOFT_DIMS(kernel, kernel), loft_max_pool2d, options);
}

loft_module loft_nn_avg_pool2d(int kernel, const loft_window_options *options) {
    return new_pool(__func__, LF_AVERAGES, LOFT_DIMS(kernel, kernel), loft_avg_pool2d, options);
}

loft_module loft_nn_adaptive_max_pool(loft_dims size) {
    LF_ENTER();
    lf_check_pixels(size);
    return new_plain(__func__, (plain){.to_size = loft_adaptive_max_pool, .size = size});
}

loft_module loft_nn_adaptive_avg_pool(loft_dims size) {
    LF_ENTER();
    lf_check_pixels(size);
    return new_plain(__func__, (plain){.to_size = loft_adaptive_avg_pool, .size = size});
}

typedef struct upsampling {
    double factor;
    loft_resize_options options;
} upsampling;

static loft_tensor run_upsample(loft_call *call, void *user) {
    const upsampling *layer = user;
    return loft_upsample(loft_call_input(call, 0), layer->factor, &layer->options);
}

loft_module loft_nn_upsample(double factor, const loft_resize_options *options) {
    LF_ENTER();
    upsampling layer = {factor};
    if (!lf_check_factor(factor) || !lf_read_resizing(&layer.options, options))
        return LF_NO_MODULE;
    layer.options.size = sizeof layer.options;
    return LF_LAYER("upsample", run_upsample, NULL, layer);
}

static loft_tensor run_reflection_pad(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_reflection_pad");
    int64_t pad = *(const int64_t *)user;
    loft_tensor x = loft_call_input(call, 0);
    loft_dims shape = loft_shape(x);
    if (shape.count < 3)
        LF_FAIL(SHAPE, "the input %s has no axis after [N, C]", lf_dims_text(shape).text);
    for (int axis = 2; axis < shape.count; axis++)
        x = loft_pad_reflect(x, axis, pad, pad);
    return x;
}

loft_module loft_nn_reflection_pad(int64_t pad) {
    LF_ENTER();
    if (pad < 0)
        LF_FAIL(ARGUMENT, "the padding %" PRId64 " is negative", pad);
    return LF_LAYER("reflection_pad", run_reflection_pad, NULL, pad);
}

static loft_tensor run_dropout(loft_call *call, void *p) {
    return loft_call_dropout(call, loft_call_input(call, 0), *(double *)p);
}

loft_module loft_nn_dropout(double p) {
    LF_ENTER();
    return lf_check_probability(p) ? LF_LAYER("dropout", run_dropout, NULL, p) : LF_NO_MODULE;
}
