/* Layers with a weight matrix or filter, and the container. */
#include "loft/layers.h"
#include "core/ops/window.h"
#include "loft/init.h"
#include "loft/scope.h"
#include "loft/tensor.h"
#include "nn/layers/layer.h"
#include "nn/layers/linear.h"
#include "nn/module/forward.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

bool lf_check_size(const char *name, int64_t size) {
    if (size >= 1 && size <= INT32_MAX)
        return true;
    return LF_REFUSE(ARGUMENT, "`%s` is %" PRId64 ", outside 1 to 2^31 - 1", name, size);
}

bool lf_check_probability(double p) {
    if (p >= 0 && p <= 1)
        return true;
    return LF_REFUSE(ARGUMENT, "the probability %g is outside 0 to 1", p);
}

loft_tensor lf_init_within_bound(const char *name, loft_tensor present, loft_key key,
                                 void *settings) {
    (void)name;
    double bound = *(const double *)settings;
    return loft_uniform(key, loft_dtype_of(present), loft_shape(present), -bound, bound);
}

/* Each result is released once it has been used, so only what the graph saves stays. */
static loft_tensor run_in_turn(loft_call *call, void *user) {
    (void)user;
    loft_tensor input = loft_call_input(call, 0), x = input;
    for (size_t i = 0; i < call->module->members.count; i++) {
        const lf_member *member = &call->module->members.items[i];
        if (!member->child)
            continue;
        loft_tensor next = lf_call_member(call, member, &x, 1);
        if (x.id != input.id)
            loft_release(x);
        x = next;
    }
    return x;
}

loft_module loft_nn_sequential(const loft_module *layers, int count) {
    LF_FRAME_OR_RETURN(frame, LF_NO_MODULE);
    if (count < 0 || (count > 0 && !layers)) {
        LF_FAIL(ARGUMENT, "it needs an array of %d layers", count);
        return LF_NO_MODULE;
    }
    loft_module chain = lf_layer_new(
        LOFT_OPTIONS(loft_module_def, .kind = "sequential", .forward = run_in_turn), 1);
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        loft_module_add_child(chain, name, layers[i]);
    }
    return LF_MODULE_RESULT(frame, chain);
}

loft_tensor lf_run_linear(loft_call *call, void *settings) {
    loft_tensor weight = loft_call_get(call, "weight");
    if (((const lf_linear *)settings)->is_transposed)
        weight = loft_transpose(weight, 0, 1);
    return loft_linear(loft_call_input(call, 0), weight, lf_call_get_optional(call, "bias"));
}

loft_module lf_bare_linear(lf_linear settings, lf_init_fn *init) {
    return LF_LAYER("linear", lf_run_linear, init, settings);
}

bool lf_is_linear(const lf_module *module) {
    const lf_member *weight = lf_module_find(module, "weight");
    return module->def.forward == lf_run_linear && weight && weight->variable &&
           lf_output_desc(weight->variable, 0)->shape.count == 2;
}

static loft_tensor init_with_zero_bias(const char *name, loft_tensor present, loft_key key,
                                       void *bound) {
    return strcmp(name, "bias") ? lf_init_within_bound(name, present, key, bound)
                                : loft_full_like(present, 0);
}

/* The weight is column-major, so that the forward product reads it along its outputs. */
static loft_module new_linear(int64_t in, int64_t out, bool no_bias, bool zero_bias) {
    if (!lf_check_size("in", in) || !lf_check_size("out", out))
        return LF_NO_MODULE;
    loft_module layer = lf_bare_linear((lf_linear){1 / sqrt((double)in)},
                                       zero_bias ? init_with_zero_bias : lf_init_within_bound);
    lf_module_add_weight(layer, "weight", LF_COLUMN_MAJOR, LOFT_DIMS(out, in));
    if (!no_bias)
        lf_module_add_weight(layer, "bias", LF_DENSE, LOFT_DIMS(out));
    return layer;
}

loft_module lf_linear_with_zero_bias(int64_t in, int64_t out, bool no_bias) {
    return new_linear(in, out, no_bias, true);
}

loft_module loft_nn_linear(int64_t in, int64_t out, const loft_linear_options *options) {
    LF_LAYER_FRAME(loft_linear_options);
    return LF_MODULE_RESULT(frame, new_linear(in, out, given.no_bias, false));
}

typedef struct conv_settings {
    double bound;
    loft_window_options window;
} conv_settings;

static loft_tensor run_conv(loft_call *call, void *user) {
    return loft_conv2d(loft_call_input(call, 0), loft_call_get(call, "weight"),
                       lf_call_get_optional(call, "bias"), &((conv_settings *)user)->window);
}

static loft_tensor init_by_fan_out(const char *name, loft_tensor present, loft_key key,
                                   void *user) {
    (void)name, (void)user;
    return loft_init_kaiming(key, present,
                             LOFT_OPTIONS(loft_init_options, .normal = true, .fan_out = true));
}

static loft_module new_conv(int64_t in, int64_t out, int kernel, loft_conv_options given,
                            bool for_resnet) {
    conv_settings settings = {.window = {sizeof settings.window, given.stride, given.pad,
                                         given.dilation, given.groups, given.stride_w,
                                         given.dilation_w, given.pad_w}};
    lf_window window;
    if (!lf_check_size("in", in) || !lf_check_size("out", out) ||
        !lf_read_window(&window, kernel, given.kernel_w ? given.kernel_w : kernel, false,
                        &settings.window))
        return LF_NO_MODULE;
    if (in % window.groups != 0 || out % window.groups != 0)
        LF_FAIL(ARGUMENT, "%d groups do not divide %" PRId64 " and %" PRId64 " channels",
                window.groups, in, out);
    loft_dims shape = LOFT_DIMS(out, in / window.groups, window.size[0], window.size[1]);
    settings.bound = 1 / sqrt((double)shape.at[1] * window.size[0] * window.size[1]);
    loft_module layer =
        LF_LAYER("conv2d", run_conv, for_resnet ? init_by_fan_out : lf_init_within_bound, settings);
    lf_module_add_weight(layer, "weight", LF_FILTER, shape);
    if (!given.no_bias)
        lf_module_add_weight(layer, "bias", LF_DENSE, LOFT_DIMS(out));
    return layer;
}

loft_module lf_resnet_conv(int64_t in, int64_t out, int kernel, int stride) {
    return new_conv(in, out, kernel,
                    (loft_conv_options){.stride = stride, .pad = kernel / 2, .no_bias = true},
                    true);
}

loft_module loft_nn_conv2d(int64_t in, int64_t out, int kernel, const loft_conv_options *options) {
    LF_LAYER_FRAME(loft_conv_options);
    return LF_MODULE_RESULT(frame, new_conv(in, out, kernel, given, false));
}

static loft_tensor run_embedding(loft_call *call, void *user) {
    (void)user;
    loft_tensor indices = loft_call_input(call, 0), weight = loft_call_get(call, "weight");
    loft_dims shape = loft_shape(indices);
    if (!lf_check_rank(shape.count + 1))
        return LOFT_NONE;
    shape.at[shape.count++] = loft_size(weight, 1);
    return loft_reshape(loft_index_select(weight, 0, loft_flatten(indices, 0)), shape);
}

static loft_tensor init_embedding(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)name, (void)user;
    return loft_normal(key, loft_dtype_of(present), loft_shape(present), 0, 1);
}

loft_module loft_nn_embedding(int64_t count, int64_t features) {
    LF_FRAME_OR_RETURN(frame, LF_NO_MODULE);
    if (!lf_check_size("count", count) || !lf_check_size("features", features))
        return LF_NO_MODULE;
    loft_module layer = lf_layer_new(LOFT_OPTIONS(loft_module_def, .kind = "embedding",
                                                  .forward = run_embedding, .init = init_embedding),
                                     1);
    lf_module_add_weight(layer, "weight", LF_DENSE, LOFT_DIMS(count, features));
    return LF_MODULE_RESULT(frame, layer);
}
