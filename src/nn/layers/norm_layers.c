/* Batch, group, instance, layer and RMS norm. */
#include "core/graph/transaction.h"
#include "core/ops/ops.h"
#include "nn/layers/layer.h"
#include "nn/module/forward.h"

#include "loft/layers.h"
#include "loft/tensor.h"
#include "loft/transformer.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct norm {
    int64_t channels, groups;
    double eps, momentum;
} norm;

static loft_tensor init_norm(const char *name, loft_tensor present, loft_key key, void *user) {
    (void)key, (void)user;
    return loft_full_like(present, !strcmp(name, "weight") || !strcmp(name, "running_var"));
}

static loft_module new_norm(const char *kind, loft_tensor (*forward)(loft_call *, void *),
                            norm settings, bool affine) {
    settings.eps = settings.eps != 0 ? settings.eps : 1e-5;
    if (!(settings.eps > 0))
        LF_FAIL(ARGUMENT, "eps is %g, not above 0", settings.eps);
    lf_check_size("channels", settings.channels);
    loft_module layer = LF_LAYER(kind, forward, init_norm, settings);
    if (affine) {
        lf_module_add_weight(layer, "weight", LF_DENSE, LOFT_DIMS(settings.channels));
        lf_module_add_weight(layer, "bias", LF_DENSE, LOFT_DIMS(settings.channels));
    }
    return layer;
}

static bool check_channels(const loft_call *call, loft_dims shape, int axis, const norm *settings) {
    if (axis >= 0 && axis < shape.count && shape.at[axis] == settings->channels)
        return true;
    return LF_REFUSE(SHAPE, "a %s of %" PRId64 " channels got an input %s", call->module->def.kind,
                     settings->channels, lf_dims_text(shape).text);
}

static loft_tensor normalise_with(loft_call *call, loft_tensor x, loft_tensor mean,
                                  loft_tensor deviation) {
    int rank = loft_shape(x).count;
    loft_tensor weight = lf_call_get_optional(call, "weight");
    loft_tensor scale = loft_div(weight.id ? weight : lf_scalar_like(deviation, 1), deviation);
    loft_tensor centred = loft_sub(x, lf_per_channel(mean, rank));
    loft_tensor bias = lf_call_get_optional(call, "bias");
    if (!bias.id)
        return loft_mul(centred, lf_per_channel(scale, rank));
    return lf_add_product(1, lf_per_channel(bias, rank), 1, centred, lf_per_channel(scale, rank));
}

static void write_buffer(lf_transaction *writes, loft_tensor buffer, loft_tensor value) {
    const lf_ref *target = lf_status() ? NULL : lf_find_ref(buffer);
    if (target && lf_is_variable(*target)) /* a forward can be given constants in their place */
        lf_stage_variable(writes, *target, lf_resolve(value).value, NULL);
}

/* The running variance is the unbiased one, as in PyTorch. */
static loft_status update_running(loft_call *call, loft_tensor stats, double count,
                                  double momentum) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_set_recording(false);
    loft_tensor mean = loft_call_get(call, "running_mean"),
                var = loft_call_get(call, "running_var");
    loft_tensor batches = loft_call_get(call, "num_batches_tracked");
    loft_tensor deviation = loft_select(stats, 0, LF_STAT_DEVIATION);
    lf_transaction writes = {0};
    write_buffer(&writes, mean,
                 lf_add(mean, 1 - momentum, loft_select(stats, 0, LF_STAT_MEAN), momentum));
    write_buffer(
        &writes, var,
        lf_add_product(1 - momentum, var, momentum * count / (count - 1), deviation, deviation));
    write_buffer(&writes, batches, loft_add_scalar(batches, 1));
    return lf_commit(&writes);
}

static lf_text name_of_call(loft_call *call) {
    lf_text name;
    snprintf(name.text, sizeof name.text, "%" PRIx64, lf_call_id(call));
    return name;
}

/* The rows are the mean, and the deviation with eps in it. */
static void remember_statistics(loft_call *call, loft_tensor x, double eps) {
    loft_dims axes = lf_dims_without((loft_dims){loft_shape(x).count, {0, 1, 2, 3}}, 1);
    loft_tensor deviation;
    lf_standardise(x, axes, eps, &deviation);
    loft_tensor rows[] = {loft_mean_over(x, axes, false), loft_flatten(deviation, 0)};
    if (!call->forward->found)
        call->forward->found = lf_table_new();
    lf_table_take(call->forward->found, name_of_call(call).text, loft_stack(rows, 2, 0));
}

static loft_tensor normalise_as_support(loft_call *call, loft_tensor x) {
    const lf_table *frozen = call->forward->frozen;
    int place = frozen ? lf_table_find(frozen, name_of_call(call).text) : -1;
    if (place < 0) {
        LF_FAIL(ARGUMENT, "LOFT_NORM_FROZEN needs an earlier pass with LOFT_NORM_SUPPORT");
        return LOFT_NONE;
    }
    loft_tensor stats = lf_share(frozen->entries[place].ref);
    return normalise_with(call, x, loft_select(stats, 0, 0), loft_select(stats, 0, 1));
}

static loft_tensor run_batch_norm(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_batch_norm");
    const norm *settings = user;
    loft_tensor x = loft_call_input(call, 0), stats;
    if (!check_channels(call, loft_shape(x), 1, settings))
        return LOFT_NONE;
    loft_norm_mode mode = call->forward->norm;
    mode = mode ? mode : lf_is_training(call->module) ? LOFT_NORM_BATCH : LOFT_NORM_RUNNING;
    bool tracks = loft_call_has(call, "running_mean");
    if (mode == LOFT_NORM_FROZEN)
        return normalise_as_support(call, x);
    if (mode == LOFT_NORM_RUNNING && tracks)
        return normalise_with(
            call, x, loft_call_get(call, "running_mean"),
            loft_sqrt(loft_add_scalar(loft_call_get(call, "running_var"), settings->eps)));
    loft_tensor y = lf_batch_norm(x, lf_call_get_optional(call, "weight"),
                                  lf_call_get_optional(call, "bias"), settings->eps, &stats);
    if (mode == LOFT_NORM_SUPPORT && !lf_status())
        remember_statistics(call, x, settings->eps);
    if (tracks && mode != LOFT_NORM_UNTRACKED)
        update_running(call, stats, (double)loft_numel(x) / (double)settings->channels,
                       settings->momentum);
    return y;
}

loft_module loft_nn_batch_norm(int64_t channels, const loft_batch_norm_options *options) {
    LF_LAYER_FRAME(loft_batch_norm_options);
    if (!(given.momentum >= 0 && given.momentum <= 1))
        LF_FAIL(ARGUMENT, "the momentum %g is outside 0 to 1", given.momentum);
    norm settings = {channels, 0, given.eps, given.momentum != 0 ? given.momentum : 0.1};
    loft_module layer = new_norm("batch norm", run_batch_norm, settings, !given.no_affine);
    if (!given.no_running_stats) {
        lf_module_add_statistic(layer, "running_mean", LOFT_F32, LOFT_DIMS(channels));
        lf_module_add_statistic(layer, "running_var", LOFT_F32, LOFT_DIMS(channels));
        lf_module_add_statistic(layer, "num_batches_tracked", LOFT_I64, LOFT_SCALAR);
    }
    return LF_MODULE_RESULT(frame, layer);
}

static loft_tensor run_group_norm(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_group_norm");
    const norm *settings = user;
    loft_tensor x = loft_call_input(call, 0);
    loft_dims shape = loft_shape(x);
    if (!check_channels(call, shape, 1, settings))
        return LOFT_NONE;
    int64_t pixels = lf_dims_count(lf_dims_without(lf_dims_without(shape, 0), 0));
    if (pixels == 1 && settings->groups == settings->channels)
        LF_FAIL(SHAPE, "a %s needs more than one value in a group, and its input is %s",
                call->module->def.kind, lf_dims_text(shape).text);
    return lf_group_norm(x, settings->groups, lf_call_get_optional(call, "weight"),
                         lf_call_get_optional(call, "bias"), settings->eps);
}

loft_module loft_nn_group_norm(int64_t groups, int64_t channels, const loft_norm_options *options) {
    LF_LAYER_FRAME(loft_norm_options);
    if (lf_check_size("groups", groups) && channels % groups != 0)
        LF_FAIL(ARGUMENT, "%" PRId64 " groups do not divide %" PRId64 " channels", groups,
                channels);
    return LF_MODULE_RESULT(frame, new_norm("group norm", run_group_norm,
                                            (norm){channels, groups, given.eps}, !given.no_affine));
}

loft_module loft_nn_instance_norm(int64_t channels, const loft_instance_norm_options *options) {
    LF_LAYER_FRAME(loft_instance_norm_options);
    return LF_MODULE_RESULT(frame, new_norm("instance norm", run_group_norm,
                                            (norm){channels, channels, given.eps}, given.affine));
}

static loft_tensor run_layer_norm(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_layer_norm");
    const norm *settings = user;
    loft_tensor x = loft_call_input(call, 0);
    if (!check_channels(call, loft_shape(x), loft_shape(x).count - 1, settings))
        return LOFT_NONE;
    return loft_layer_norm(x, lf_call_get_optional(call, "weight"),
                           lf_call_get_optional(call, "bias"), settings->eps);
}

loft_module loft_nn_layer_norm(int64_t features, const loft_norm_options *options) {
    LF_LAYER_FRAME(loft_norm_options);
    return LF_MODULE_RESULT(frame, new_norm("layer norm", run_layer_norm,
                                            (norm){features, 0, given.eps}, !given.no_affine));
}

static loft_tensor run_rms_norm(loft_call *call, void *user) {
    LF_ENTER_AS("loft_nn_rms_norm");
    const norm *settings = user;
    loft_tensor x = loft_call_input(call, 0);
    if (!check_channels(call, loft_shape(x), loft_shape(x).count - 1, settings))
        return LOFT_NONE;
    return loft_rms_norm(x, lf_call_get_optional(call, "weight"), settings->eps);
}

loft_module loft_nn_rms_norm(int64_t features, const loft_norm_options *options) {
    LF_LAYER_FRAME(loft_norm_options);
    loft_module layer = new_norm("RMS norm", run_rms_norm, (norm){features, 0, given.eps}, false);
    if (!given.no_affine)
        lf_module_add_weight(layer, "weight", LF_DENSE, LOFT_DIMS(features));
    return LF_MODULE_RESULT(frame, layer);
}
