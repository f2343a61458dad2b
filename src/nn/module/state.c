/* Changing or copying all of a model at once: each does all of its change or none. */
#include "core/base/options.h"
#include "core/device/device.h"
#include "core/graph/pattern.h"
#include "core/graph/transaction.h"
#include "core/graph/variable.h"
#include "core/ops/ops.h"
#include "nn/module/module.h"

/* For changes that no journal takes. */
static lf_module *changeable_module(loft_module handle) {
    lf_module *module = lf_use_module(handle);
    return module && lf_may_change(module->origin, "a module") ? module : NULL;
}

/* A task's own module can have children from outside. */
static bool check_tree_inside(const lf_module *module) {
    bool is_inside = lf_check_inside(module->origin, "a module");
    for (size_t i = 0; is_inside && lf_in_task() && i < module->members.count; i++)
        is_inside =
            !module->members.items[i].child || check_tree_inside(module->members.items[i].child);
    return is_inside;
}

static loft_key child_key(loft_key key, const lf_member *member) {
    return loft_key_fold(key, lf_hash_text(0, member->name));
}

/* A tied weight is drawn by the first module that has it. */
static void draw_all(const lf_module *module, loft_key key, lf_transaction *writes, lf_dict *seen) {
    for (size_t i = 0; i < module->members.count && !lf_status(); i++) {
        const lf_member *member = &module->members.items[i];
        if (member->child) {
            draw_all(member->child, child_key(key, member), writes, seen);
        } else if (lf_dict_get(seen, (uintptr_t)member->variable) < 0) {
            loft_tensor drawn = lf_module_draw(module, member, key);
            if (drawn.id && lf_dict_put(seen, (uintptr_t)member->variable, 0))
                lf_stage_variable(writes, (lf_ref){.node = member->variable},
                                  lf_resolve(drawn).value, member->name);
        }
    }
}

static void stage_seeds(lf_transaction *writes, lf_module *module, loft_key key) {
    LF_STAGE(writes, module->seed, key);
    lf_stage_word(writes, &module->keys_drawn, 0);
    for (size_t i = 0; i < module->members.count; i++) {
        const lf_member *member = &module->members.items[i];
        if (member->child)
            stage_seeds(writes, member->child, child_key(key, member));
    }
}

loft_status loft_module_init(loft_module module, loft_key key) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_module *found = changeable_module(module);
    if (!found || !check_tree_inside(found))
        return lf_status();
    LF_PIN_MODULE(found);
    lf_transaction writes = {0};
    lf_dict seen = {0};
    draw_all(found, key, &writes, &seen);
    lf_dict_free(&seen);
    stage_seeds(&writes, found, loft_key_fold(key, 0));
    return lf_commit(&writes);
}

static void stage_training(lf_transaction *writes, lf_module *module, bool training) {
    lf_stage_word(writes, lf_module_word(module, &module->training), training);
    for (size_t i = 0; i < module->members.count; i++)
        if (module->members.items[i].child)
            stage_training(writes, module->members.items[i].child, training);
}

loft_status loft_module_set_training(loft_module module, bool training) {
    LF_ENTER();
    lf_module *found = lf_use_module(module);
    lf_transaction writes = {0};
    if (found && check_tree_inside(found))
        stage_training(&writes, found, training);
    return lf_commit(&writes);
}

static void stage_conversion(lf_transaction *writes, lf_node *node, const lf_tensor_desc *desc) {
    lf_value *value = lf_value_as(node->variable.value, desc);
    lf_stage_unguarded(writes, &node->variable.value, value, node->variable.kind);
    lf_value_release(value);
    lf_stage_no_grad(writes, node);
    LF_STAGE(writes, node->outputs[0].desc.dtype, desc->dtype);
    LF_STAGE(writes, node->outputs[0].desc.device, desc->device);
}

/* Either argument can be null, for no change. */
static loft_status convert(loft_module module, const loft_dtype *dtype, const loft_device *device) {
    lf_table *state = lf_module_table(changeable_module(module), LF_LIST_STATE);
    lf_transaction writes = {0};
    for (int i = 0; state && i < state->count && !lf_status(); i++) {
        lf_node *variable = state->entries[i].ref.node;
        lf_tensor_desc desc = variable->outputs[0].desc;
        if (dtype && lf_is_float_type(desc.dtype))
            desc.dtype = *dtype;
        if (device)
            desc.device = device->id;
        if (lf_may_change(variable->origin, "a model"))
            stage_conversion(&writes, variable, &desc);
    }
    lf_object_release(state);
    return lf_commit(&writes);
}

loft_status loft_module_cast(loft_module module, loft_dtype dtype) {
    LF_ENTER();
    if (!lf_is_float_type(dtype))
        return LF_FAIL(DTYPE, "a model is float32 or float64, not %s", lf_dtype_name(dtype));
    return convert(module, &dtype, NULL);
}

loft_status loft_module_to(loft_module module, loft_device device) {
    LF_ENTER();
    return lf_check_device(device) ? convert(module, NULL, &device) : lf_status();
}

typedef struct cloning {
    const lf_binding *binding;
    loft_key key;
    lf_dict copies; /* the address of each variable's and module's copy, to keep ties */
} cloning;

static void *copy_made(const cloning *c, const void *original) {
    int64_t address = lf_dict_get(&c->copies, (uintptr_t)original);
    return address < 0 ? NULL : (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static lf_node *clone_variable(cloning *c, lf_node *original) {
    lf_node *copy = lf_node_retain(copy_made(c, original));
    if (!copy)
        copy =
            lf_variable_new(lf_value_of(lf_bound(c->binding, original)), &original->outputs[0].desc,
                            original->variable.kind, original->variable.trainable);
    if (copy)
        lf_dict_put(&c->copies, (uintptr_t)original, (int64_t)(uintptr_t)copy);
    return copy;
}

static lf_module *clone_tree(cloning *c, const lf_module *original) {
    lf_module *copy = lf_object_retain(copy_made(c, original));
    if (copy)
        return copy;
    copy = lf_module_new(&original->def);
    if (!copy)
        return NULL;
    copy->training = lf_is_training(original);
    copy->recomputes = *lf_module_word(original, &original->recomputes);
    copy->most_inputs = original->most_inputs;
    copy->seed = original->seed;
    c->key = loft_key_fold(c->key, 0);
    uint64_t clone_tag = c->key.state >> (64 - LF_CLONE_TAG_BITS);
    copy->keys_drawn = clone_tag << LF_DRAW_BITS;
    lf_dict_put(&c->copies, (uintptr_t)original, (int64_t)(uintptr_t)copy);
    for (size_t i = 0; i < original->members.count && !lf_status(); i++) {
        const lf_member *member = &original->members.items[i];
        lf_node *variable = member->variable ? clone_variable(c, member->variable) : NULL;
        lf_module *child = member->child ? clone_tree(c, member->child) : NULL;
        if (!lf_status())
            lf_module_put(copy, (lf_member){member->name, variable, child, member->is_given});
        lf_node_release(variable);
        lf_object_release(child);
    }
    return copy;
}

loft_module lf_module_clone(const lf_module *module, const lf_binding *binding, loft_key key) {
    LF_FRAME_OR_RETURN(frame, LF_NO_MODULE);
    cloning c = {binding, key};
    lf_module *copy = clone_tree(&c, module);
    lf_dict_free(&c.copies);
    return LF_MODULE_RESULT(frame, (loft_module){lf_wrap_object(copy, &lf_module_type)});
}

loft_module loft_module_clone(loft_module module) {
    LF_ENTER();
    lf_module *found = lf_use_module(module);
    return found ? lf_module_clone(found, NULL, lf_module_key(found)) : LF_NO_MODULE;
}

typedef struct loading {
    const lf_table *own, *given;
    lf_table *missing, *extra, *misshapen;
    lf_dict sources; /* for each variable, its first entry in `given` */
    lf_transaction writes;
} loading;

static void load_entry(loading *l, int index) {
    const lf_entry *entry = &l->given->entries[index];
    int place = lf_table_find(l->own, entry->name);
    if (place < 0) {
        lf_table_add(l->extra, entry->name, entry->ref);
        return;
    }
    lf_ref target = l->own->entries[place].ref;
    const lf_tensor_desc *desc = &target.node->outputs[0].desc;
    lf_value *value = lf_value_of(entry->ref);
    loft_dtype dtype = value->array.dtype;
    int64_t earlier = lf_dict_get(&l->sources, (uintptr_t)target.node);
    if (!lf_dims_equal(lf_shape_of(&value->array), desc->shape) ||
        (dtype != desc->dtype && !(lf_is_float_type(dtype) && lf_is_float_type(desc->dtype)))) {
        lf_table_add(l->misshapen, entry->name, entry->ref);
    } else if (earlier < 0) {
        lf_value *converted = lf_value_as(value, desc);
        if (lf_stage_variable(&l->writes, target, converted, entry->name))
            lf_dict_put(&l->sources, (uintptr_t)target.node, index);
        lf_value_release(converted);
    } else if (!lf_have_same_elements(lf_share(l->given->entries[earlier].ref),
                                      lf_share(entry->ref))) {
        LF_FAIL(ARGUMENT, "\"%s\" and \"%s\" are tied in the model, but differ in the state",
                l->given->entries[earlier].name, entry->name);
    }
}

/* Older PyTorch files lack it, and nothing is computed from it. */
static bool is_optional(const char *name) {
    return lf_matches("num_batches_tracked|*.num_batches_tracked", name);
}

static void refuse_misfit(const loading *l) {
    if (l->misshapen->count > 0) {
        const lf_entry *first = &l->misshapen->entries[0];
        const lf_array *given = &lf_value_of(first->ref)->array;
        const lf_tensor_desc *own =
            &l->own->entries[lf_table_find(l->own, first->name)].ref.node->outputs[0].desc;
        LF_FAIL(SHAPE, "\"%s\" is %s %s in the model, but %s %s in the state; misshapen: %s",
                first->name, lf_dtype_name(own->dtype), lf_dims_text(own->shape).text,
                lf_dtype_name(given->dtype), LF_SHAPE_TEXT(given),
                lf_table_names(l->misshapen).text);
    } else if (l->missing->count > 0 || l->extra->count > 0) {
        LF_FAIL(ARGUMENT, "the state does not fit the model; missing: %s; extra: %s",
                lf_table_names(l->missing).text, lf_table_names(l->extra).text);
    }
}

loft_status loft_module_load(loft_module module, loft_params state,
                             const loft_load_options *options, loft_load_report *report) {
    if (report)
        *report = (loft_load_report){0};
    LF_FRAME_OR_RETURN(frame, lf_status());
    loft_load_options given;
    lf_read_options(&given, sizeof given, options, __func__);
    lf_table *own = lf_module_table(lf_use_module(module), LF_LIST_STATE);
    loading l = {own, lf_use_table(state), lf_table_new(), lf_table_new(), lf_table_new()};
    lf_table_wrap(own);
    loft_load_report left = {lf_table_wrap(l.missing), lf_table_wrap(l.extra),
                             lf_table_wrap(l.misshapen)};
    if (lf_status() || !own || !l.given)
        return lf_status();
    for (int i = 0; i < l.given->count && !lf_status(); i++)
        load_entry(&l, i);
    for (const lf_entry *entry = own->entries; entry < own->entries + own->count; entry++)
        if (lf_dict_get(&l.sources, (uintptr_t)entry->ref.node) < 0 &&
            lf_table_find(l.misshapen, entry->name) < 0 && !is_optional(entry->name))
            lf_table_add(l.missing, entry->name, entry->ref);
    if (!given.partial)
        refuse_misfit(&l);
    if (report)
        *report = (loft_load_report){LF_TABLE_RESULT(frame, left.missing),
                                     LF_TABLE_RESULT(frame, left.extra),
                                     LF_TABLE_RESULT(frame, left.misshapen)};
    lf_dict_free(&l.sources);
    return lf_commit(&l.writes);
}
