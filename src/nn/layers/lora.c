/* Low-rank adapters. An adapted layer is a new module with the old one's parameters, under their
 * old names, and two linear layers of its own. */
#include "core/base/strings.h"
#include "core/graph/pattern.h"
#include "core/ops/ops.h"
#include "core/ops/random.h"
#include "nn/layers/layer.h"
#include "nn/layers/linear.h"
#include "nn/module/replace.h"

#include "loft/device.h"
#include "loft/layers.h"
#include "loft/recompute.h"

#include <math.h>

#define ADAPTER_WEIGHTS "*.lora_A.weight|*.lora_B.weight"

typedef struct adapter {
    lf_linear base; /* first, for the layer's `init` */
    double scale, dropout;
} adapter;

static loft_tensor run_adapted(loft_call *call, void *user) {
    LF_ENTER_AS("loft_forward");
    adapter *a = user;
    loft_tensor x = loft_call_dropout(call, loft_call_input(call, 0), a->dropout);
    loft_tensor change = loft_call_child(call, "lora_B", loft_call_child(call, "lora_A", x));
    return lf_add(lf_dying(lf_run_linear(call, &a->base)), 1, lf_dying(change), a->scale);
}

/* A factor [out, in] within the bound, of the type and on the device of `like`. */
static loft_module new_factor(int64_t in, int64_t out, double bound, const lf_tensor_desc *like) {
    loft_module factor = lf_bare_linear((lf_linear){bound}, lf_init_within_bound);
    lf_module_add_weight(factor, "weight", LF_COLUMN_MAJOR, LOFT_DIMS(out, in));
    loft_module_cast(factor, like->dtype);
    loft_module_to(factor, (loft_device){like->device});
    return factor;
}

/* Null with the error recorded. The innermost scope owns it. */
static lf_module *new_adapted(const lf_module *base, int64_t rank, adapter settings, loft_key key) {
    settings.base = *(const lf_linear *)base->def.user;
    const lf_tensor_desc *weight = lf_output_desc(lf_module_find(base, "weight")->variable, 0);
    int64_t in = weight->shape.at[settings.base.is_transposed ? 0 : 1];
    int64_t out = weight->shape.at[settings.base.is_transposed ? 1 : 0];
    loft_module layer = LF_LAYER("LoRA layer", run_adapted, base->def.init, settings);
    loft_module_add_child(layer, "lora_A", new_factor(in, rank, 1 / sqrt((double)in), weight));
    loft_module_add_child(layer, "lora_B", new_factor(rank, out, 0, weight));
    loft_module_init(layer, key); /* before it has the old weights */
    loft_module_set_training(layer, lf_is_training(base));
    loft_module_set_recompute(layer, NULL, base->recomputes);
    lf_module *adapted = lf_use_module(layer);
    for (size_t i = 0; adapted && i < base->members.count; i++)
        lf_module_put(adapted, base->members.items[i]);
    return lf_status() ? NULL : adapted;
}

/* Adds the weight of each linear layer below `module`, under the layer's path. */
static void list_linears(lf_table *linears, const lf_module *module, const char *prefix) {
    for (size_t i = 0; i < module->members.count && !lf_status(); i++) {
        const lf_member *member = &module->members.items[i];
        char *path =
            member->child ? lf_string_concat(prefix, *prefix ? "." : "", member->name) : NULL;
        if (path && lf_is_linear(member->child))
            lf_table_add(linears, path,
                         (lf_ref){.node = lf_module_find(member->child, "weight")->variable});
        else if (path && member->child->def.forward != run_adapted)
            list_linears(linears, member->child, path);
        lf_string_free(path);
    }
}

static void list_factors(lf_table *factors, const char *path, const lf_module *adapted) {
    const char *names[] = {"lora_A.weight", "lora_B.weight"};
    for (int i = 0; i < 2 && !lf_status(); i++) {
        char *name = lf_string_concat(path, ".", names[i]);
        lf_table_add(factors, name, (lf_ref){.node = lf_module_find(adapted, names[i])->variable});
        lf_string_free(name);
    }
}

static bool check_unhooked(const lf_module *layer, const char *path) {
    if (!layer->forward_hooks && !layer->backward_hooks)
        return true;
    return LF_REFUSE(ARGUMENT, "\"%s\" has a hook, which it would lose: add that afterwards", path);
}

static loft_status freeze_all_but_adapters(loft_module model) {
    const lf_table *all = lf_use_table(loft_module_params(model));
    lf_table *others = all ? lf_table_new() : NULL;
    if (others)
        LF_FOR_MATCHES(i, all, "!" ADAPTER_WEIGHTS)
            lf_table_add(others, all->entries[i].name, all->entries[i].ref);
    return loft_params_set_grad(lf_table_wrap(others), LOFT_WITHOUT_GRAD);
}

loft_params loft_lora(loft_module model, const char *pattern, int64_t rank,
                      const loft_lora_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NO_PARAMS);
    loft_lora_options given;
    lf_module *top = lf_use_module(model);
    if (!top || !lf_check_scope(lf_parent_of(&frame)) ||
        !lf_read_options(&given, sizeof given, options, __func__) || !lf_check_size("rank", rank) ||
        !lf_check_probability(given.dropout))
        return LOFT_NO_PARAMS;
    if (!isfinite(given.alpha))
        LF_FAIL(ARGUMENT, "`alpha` is %g", given.alpha);
    adapter settings = {.scale = given.alpha != 0 ? given.alpha / (double)rank : 1, given.dropout};
    loft_key key = lf_is_default_key(given.key) ? lf_fresh_key() : given.key;

    lf_table *all = lf_table_new();
    lf_table_wrap(all);
    if (!lf_status())
        list_linears(all, top, "");
    if (lf_status() || !lf_check_pattern(all, pattern ? pattern : "*"))
        return LOFT_NO_PARAMS;

    /* All that can fail comes before the first change. */
    lf_module **adapted = LF_SCOPED_ARRAY(lf_module *, all->count);
    lf_table *factors = lf_table_new();
    loft_params result = lf_table_wrap(factors);
    LF_FOR_MATCHES(i, all, pattern) {
        const char *path = all->entries[i].name;
        const lf_module *base = lf_module_find(top, path)->child;
        if (lf_status() || !check_unhooked(base, path))
            return LOFT_NO_PARAMS;
        adapted[i] = new_adapted(base, rank, settings, loft_key_fold(key, lf_hash_text(0, path)));
        if (adapted[i] && lf_check_replacement(top, path, adapted[i]))
            list_factors(factors, path, adapted[i]);
    }
    if (freeze_all_but_adapters(model) != LOFT_OK)
        return LOFT_NO_PARAMS;
    LF_FOR_MATCHES(i, all, pattern)
        lf_replace(top, all->entries[i].name, adapted[i]);
    return LF_TABLE_RESULT(frame, result);
}
