#include "nn/module/forward.h"

#include "core/base/options.h"
#include "core/graph/variable.h"
#include "core/ops/ops.h"
#include "core/ops/random.h"
#include "nn/module/hooks.h"
#include "nn/module/recomputed.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/scope.h"
#include "loft/tensor.h"

static loft_tensor call_forward(loft_call *call) {
    const loft_module_def *def = &call->module->def;
    if (!def->forward)
        LF_FAIL(ARGUMENT, "the %s has no forward function", def->kind);
    if (!def->forward || lf_status())
        return LOFT_NONE;
    LF_MODULE_CALLBACK(frame);
    lf_set_deferring(true);
    loft_tensor output = def->forward(call, def->user);
    if (!output.id)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft_forward", "the %s returned nothing", def->kind);
    return LF_RESULT(frame, output);
}

static loft_tensor call_as_marked(loft_call *call) {
    bool recomputes = lf_is_recording() && *lf_module_word(call->module, &call->module->recomputes);
    return recomputes ? lf_call_recomputed(call, call_forward) : call_forward(call);
}

static bool check_inputs(const lf_module *module, const loft_tensor *inputs, int count) {
    if (count < 0 || (count > 0 && !inputs))
        return LF_REFUSE(ARGUMENT, "it needs an array of %d inputs", count);
    for (int i = 0; i < count; i++) {
        if ((i == 0 || inputs[i].id) && !lf_slot_find(inputs[i].id, &lf_tensor_type))
            return false;
        if (inputs[i].id && module->most_inputs > 0 && i >= module->most_inputs)
            return LF_REFUSE(ARGUMENT, "the %s got %d inputs, and takes at most %d",
                             module->def.kind, i + 1, module->most_inputs);
    }
    return true;
}

/* A journal has the marks as a step's first run saw them. */
static bool check_same_hooks(const lf_module *module) {
    if (*lf_module_word(module, &module->hook_marks) == module->hook_marks)
        return true;
    return LF_REFUSE(
        SCOPE,
        "the hooks of the %s have changed since %s ran it: keep them until the last backward pass",
        module->def.kind, lf_thread.now.block ? "a recomputed block" : "an unroll under a budget");
}

static loft_tensor run_call(loft_call call) {
    LF_ENTER_AS("loft_forward");
    if (lf_status() || !check_inputs(call.module, call.inputs, call.input_count) ||
        !check_same_hooks(call.module))
        return LOFT_NONE;
    call.block = lf_thread.now.block;
    bool hooked = call.module->forward_hooks || call.module->backward_hooks;
    loft_tensor output = hooked ? lf_call_hooked(&call, call_as_marked) : call_as_marked(&call);
    if (call.taps)
        lf_offer(call.taps, &call.forward->tapped, NULL, output);
    return output;
}

/* With one more tap, unless `taps` is null. */
static loft_tensor run_tapped(loft_call call, const char *pattern, loft_params *taps) {
    if (pattern && !taps)
        LF_FAIL(ARGUMENT, "the tap \"%s\" needs a place for its table: set `taps`", pattern);
    if (!taps)
        return run_call(call);
    call.taps = lf_tap_open(pattern, call.taps);
    loft_tensor output = run_call(call);
    *taps = lf_tap_close(call.taps, &call.forward->tapped);
    return lf_status() ? LOFT_NONE : output;
}

bool lf_check_modes(loft_norm_mode norm, loft_dropout_mode dropout) {
    if ((unsigned)norm > LOFT_NORM_UNTRACKED)
        return LF_REFUSE(ARGUMENT, "%d is not a loft_norm_mode", (int)norm);
    if ((unsigned)dropout <= LOFT_DROPOUT_OFF)
        return true;
    return LF_REFUSE(ARGUMENT, "%d is not a loft_dropout_mode", (int)dropout);
}

/* Equal values are not enough if either has a graph, since only one would get a gradient. */
static void check_tie(const lf_entry *first, const lf_entry *second) {
    lf_ref x = first->ref, y = second->ref;
    bool is_same = x.node == y.node && x.output == y.output && x.value == y.value;
    if (!is_same && (x.node || y.node || !lf_have_same_elements(lf_share(x), lf_share(y))))
        LF_FAIL(ARGUMENT, "\"%s\" and \"%s\" are tied in the model, but not in the table: give one",
                first->name, second->name);
}

/* Binds each entry of `given` to the variable of that name. `refs` has room for them all. */
static void bind_by_name(lf_dict *places, lf_ref *refs, const lf_module *module,
                         const lf_table *given) {
    for (int i = 0; i < given->count && !lf_status(); i++) {
        const lf_entry *entry = &given->entries[i];
        const lf_member *member = lf_module_find(module, entry->name);
        if (!member || !member->variable) {
            LF_FAIL(ARGUMENT, "the model has no parameter or buffer \"%s\"", entry->name);
            return;
        }
        loft_dims own = member->variable->outputs[0].desc.shape;
        const lf_array *array = &lf_value_of(entry->ref)->array;
        if (!lf_dims_equal(own, lf_shape_of(array)))
            LF_FAIL(SHAPE, "\"%s\" has the shape %s in the model, but %s in the table", entry->name,
                    lf_dims_text(own).text, LF_SHAPE_TEXT(array));
        refs[i] = entry->ref;
        int64_t twin = lf_dict_get(places, (uintptr_t)member->variable);
        if (twin >= 0)
            check_tie(&given->entries[twin], entry);
        else
            lf_dict_put(places, (uintptr_t)member->variable, i);
    }
}

loft_tensor lf_run_forward(lf_forward *forward, lf_module *module, const loft_tensor *inputs,
                           int count, const loft_forward_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_forward_options given;
    if (!lf_check_scope(lf_parent_of(&frame)) ||
        !lf_read_options(&given, sizeof given, options, __func__) ||
        !lf_check_modes(given.norm, given.dropout))
        return LOFT_NONE;
    forward->norm = given.norm ? given.norm : forward->norm;
    forward->dropout = given.dropout ? given.dropout : forward->dropout;
    bool needs_context = forward->norm == LOFT_NORM_SUPPORT || forward->norm == LOFT_NORM_FROZEN;
    if (needs_context && !forward->in_context)
        LF_FAIL(ARGUMENT, "only a context has statistics of a support set");

    LF_PIN_MODULE(module);
    lf_table *table = given.params.id ? lf_find_table(given.params) : NULL;
    lf_pin_object(table);
    lf_ref *refs = table ? LF_SCOPED_ARRAY(lf_ref, table->count) : NULL;
    lf_dict places = {0};
    lf_binding by_name = {&places, refs, forward->binding};
    if (refs) {
        bind_by_name(&places, refs, module, table);
        forward->binding = &by_name;
    }
    if (count > 0 && inputs && loft_is_valid(inputs[0]))
        lf_set_device(loft_device_of(inputs[0]).id);
    loft_tensor output =
        run_tapped((loft_call){forward, module, 0, inputs, count}, given.tap, given.taps);
    if (output.id)
        lf_find_ref(output); /* no deferred op leaves a pass */
    forward->binding = by_name.next;
    lf_dict_free(&places);
    lf_dict_free(&forward->counts);
    lf_tapped_free(&forward->tapped);
    if (given.taps)
        *given.taps = LF_TABLE_RESULT(frame, *given.taps);
    return LF_RESULT(frame, output);
}

loft_params *lf_clear_taps(const loft_forward_options *options) {
    bool has_taps = options && options->size > offsetof(loft_forward_options, taps);
    if (!has_taps || !options->taps)
        return NULL;
    *options->taps = LOFT_NO_PARAMS;
    return options->taps;
}

loft_tensor loft_forward_with(loft_module module, const loft_tensor *inputs, int count,
                              const loft_forward_options *options) {
    LF_ENTER();
    lf_clear_taps(options);
    lf_module *found = lf_use_module(module);
    if (!found)
        return LOFT_NONE;
    return lf_run_forward(&(lf_forward){.key = lf_module_key(found)}, found, inputs, count,
                          options);
}

loft_tensor loft_forward(loft_module module, loft_tensor x) {
    LF_ENTER();
    return loft_forward_with(module, &x, 1, NULL);
}

static bool check_call(const loft_call *call) {
    if (!call)
        return LF_REFUSE(ARGUMENT, "the call is null");
    if (call->block == lf_thread.now.block)
        return true;
    return LF_REFUSE(SCOPE,
                     "a recomputed block cannot use the call around it, which will have ended when "
                     "it runs again: mark a module with loft_module_set_recompute");
}

loft_tensor loft_call_input(loft_call *call, int index) {
    LF_ENTER();
    if (!check_call(call) || index < 0 || index >= call->input_count || !call->inputs[index].id)
        return LOFT_NONE;
    if (call->module->most_inputs > 0) /* stock layers never release it */
        return call->inputs[index];
    const lf_slot *slot = lf_slot_find(call->inputs[index].id, &lf_tensor_type);
    return (loft_tensor){slot ? lf_slot_copy(slot, lf_thread.now.scope) : 0};
}

static const lf_member *require_member(const loft_call *call, const char *name, bool is_child) {
    if (!check_call(call))
        return NULL;
    const lf_member *member = lf_module_find(call->module, name);
    if (member && is_child == (member->child != NULL))
        return member;
    LF_FAIL(ARGUMENT, "the %s has no %s \"%s\"", call->module->def.kind,
            is_child ? "child" : "parameter or buffer", name ? name : "");
    return NULL;
}

loft_tensor loft_call_get(loft_call *call, const char *name) {
    LF_ENTER();
    const lf_member *member = require_member(call, name, false);
    return member ? lf_share(lf_bound(call->forward->binding, member->variable)) : LOFT_NONE;
}

bool loft_call_has(loft_call *call, const char *name) {
    LF_ENTER();
    return check_call(call) && lf_module_find(call->module, name);
}

loft_tensor lf_call_get_optional(loft_call *call, const char *name) {
    return loft_call_has(call, name) ? loft_call_get(call, name) : LOFT_NONE;
}

/* `name` is the child's own, or a path to it. */
static loft_tensor run_child(loft_call *call, const char *name, const lf_member *child,
                             const loft_tensor *inputs, int count, const char *tap,
                             loft_params *taps) {
    lf_module_path path = {child->name, call->path == 0, lf_thread.now.module};
    lf_thread.now.module = &path;
    loft_call below = {call->forward, child->child, lf_hash_text(call->path, child->name),
                       inputs,        count,        lf_taps_below(call->taps, name)};
    loft_tensor output = run_tapped(below, tap, taps);
    lf_object_release(below.taps);
    lf_thread.now.module = path.outer;
    return output;
}

loft_tensor lf_call_member(loft_call *call, const lf_member *child, const loft_tensor *inputs,
                           int count) {
    return run_child(call, child->name, child, inputs, count, NULL, NULL);
}

loft_tensor loft_call_child_tap(loft_call *call, const char *name, const loft_tensor *inputs,
                                int count, const char *tap, loft_params *taps) {
    LF_ENTER();
    if (taps)
        *taps = LOFT_NO_PARAMS;
    const lf_member *member = require_member(call, name, true);
    return member ? run_child(call, name, member, inputs, count, tap, taps) : LOFT_NONE;
}

loft_tensor loft_call_child_with(loft_call *call, const char *name, const loft_tensor *inputs,
                                 int count) {
    LF_ENTER();
    return loft_call_child_tap(call, name, inputs, count, NULL, NULL);
}

loft_tensor loft_call_child(loft_call *call, const char *name, loft_tensor x) {
    LF_ENTER();
    return loft_call_child_with(call, name, &x, 1);
}

loft_status loft_call_output(loft_call *call, const char *name, loft_tensor x) {
    LF_ENTER();
    if (lf_status() || !check_call(call) || !lf_check_member_name(name) ||
        !lf_slot_find(x.id, &lf_tensor_type))
        return lf_status();
    const lf_member *namesake = lf_module_find(call->module, name);
    if (namesake && namesake->child)
        return LF_FAIL(ARGUMENT, "\"%s\" names a child of the %s, and so that child's output", name,
                       call->module->def.kind);
    lf_offer(call->taps, &call->forward->tapped, name, x);
    return lf_status();
}

bool loft_call_is_training(loft_call *call) {
    LF_ENTER();
    return check_call(call) && lf_is_training(call->module);
}

int64_t loft_call_step(loft_call *call) {
    LF_ENTER();
    return check_call(call) ? call->forward->step : 0;
}

uint64_t lf_call_id(loft_call *call) {
    int64_t count = lf_dict_get(&call->forward->counts, call->path) + 1;
    lf_dict_put(&call->forward->counts, call->path, count);
    return loft_key_fold((loft_key){call->path, 0}, (uint64_t)count).state;
}

loft_key loft_call_key(loft_call *call) {
    LF_ENTER();
    return check_call(call) ? loft_key_fold(call->forward->key, lf_call_id(call)) : (loft_key){0};
}

bool lf_call_drops(const loft_call *call, double p) {
    if (!(p >= 0 && p <= 1))
        return LF_REFUSE(ARGUMENT, "the probability %g is outside 0 to 1", p);
    if (!check_call(call))
        return false;
    loft_dropout_mode mode = call->forward->dropout;
    return p > 0 && (mode ? mode == LOFT_DROPOUT_ON : lf_is_training(call->module));
}

loft_tensor loft_call_dropout(loft_call *call, loft_tensor x, double p) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, lf_call_drops(call, p) ? lf_drop(x, p, loft_call_key(call)) : x);
}
