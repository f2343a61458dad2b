/* The linear layer, the container, and what all layers share. */
#include "loft/layers.h"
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
