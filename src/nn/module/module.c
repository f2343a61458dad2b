/* Building a module's tree, and finding things in it. */
#include "nn/module/module.h"

#include "core/base/options.h"
#include "core/base/strings.h"
#include "core/device/device.h"
#include "core/graph/transaction.h"
#include "core/graph/variable.h"
#include "core/ops/random.h"

#include <string.h>

enum {
    DEEPEST = 100 /* trees are walked recursively */
};

const lf_type lf_module_type = {"module"};

static void clear_member(const lf_member *member) {
    lf_node_release(member->variable);
    if (member->child)
        member->child->parents--;
    lf_object_release(member->child);
}

static void destroy_module(void *object) {
    lf_module *module = object;
    for (size_t i = 0; i < module->members.count; i++) {
        lf_string_free(module->members.items[i].name);
        clear_member(&module->members.items[i]);
    }
    LF_LIST_FREE(module->members);
    lf_dict_free(&module->places);
    lf_string_free((char *)module->def.kind);
    if (module->def.user_size)
        lf_pool_give(module->def.user, module->def.user_size);
    lf_pool_give(module, sizeof *module);
}

lf_module *lf_module_new(const loft_module_def *def) {
    lf_module *module = lf_status() ? NULL : lf_object_new(sizeof *module, destroy_module);
    if (!module)
        return NULL;
    module->origin = lf_origin_new();
    module->training = true;
    module->def = *def;
    module->def.kind = lf_string_copy(def->kind ? def->kind : "module");
    if (def->user && def->user_size)
        module->def.user = lf_new_copy(def->user, def->user_size);
    if (!lf_status())
        return module;
    destroy_module(module);
    return NULL;
}

loft_module loft_module_new(const loft_module_def *def) {
    LF_ENTER();
    loft_module_def given;
    if (lf_read_options(&given, sizeof given, def, __func__) && given.user_size && !given.user)
        LF_FAIL(ARGUMENT, "`user` is null, but has a size");
    lf_module *module = lf_module_new(&given);
    if (module)
        module->seed = lf_fresh_key();
    return (loft_module){lf_wrap_object(module, &lf_module_type)};
}

loft_module lf_layer_new(const loft_module_def *def, int most_inputs) {
    loft_module layer = loft_module_new(def);
    if (layer.id)
        lf_use_module(layer)->most_inputs = most_inputs;
    return layer;
}

loft_module loft_module_keep(loft_module module) {
    LF_ENTER();
    return (loft_module){lf_keep_shared(module.id, &lf_module_type, "a module")};
}

static lf_member *find_own(const lf_module *module, lf_name name, uint64_t *key) {
    int64_t place = LF_FIND_NAME(&module->places, module->members, name, key);
    return place < 0 ? NULL : &module->members.items[place];
}

const lf_member *lf_module_find(const lf_module *module, const char *path) {
    while (module && path) {
        size_t length = strcspn(path, ".");
        const lf_member *member = find_own(module, (lf_name){path, length}, NULL);
        if (!member || path[length] == '\0')
            return member;
        module = member->child;
        path += length + 1;
    }
    return NULL;
}

loft_module loft_module_child(loft_module module, const char *path) {
    LF_ENTER();
    const lf_module *parent = lf_use_module(module);
    const lf_member *member = lf_module_find(parent, path);
    if (member && member->child)
        return (loft_module){lf_wrap_object(lf_object_retain(member->child), &lf_module_type)};
    if (parent)
        LF_FAIL(ARGUMENT, "the %s has no child \"%s\"", parent->def.kind, path ? path : "");
    return LF_NO_MODULE;
}

/* With a name, but nothing in it; null with the error recorded. */
static lf_member *append_member(lf_module *module, const char *name, uint64_t key) {
    size_t place = module->members.count;
    if (!LF_RESERVE(module->members, place + 1) || !lf_dict_reserve(&module->places, place + 1))
        return NULL;
    char *copy = lf_string_copy(name);
    if (!copy)
        return NULL;
    lf_dict_put(&module->places, key, (int64_t)place);
    LF_APPEND(module->members, (lf_member){copy});
    return &LF_LAST(module->members);
}

bool lf_module_put(lf_module *module, lf_member added) {
    uint64_t key;
    lf_member *member = find_own(module, lf_name_of(added.name), &key);
    if (!member)
        member = append_member(module, added.name, key);
    if (!member)
        return false;
    lf_member old = *member;
    lf_module *child = added.child;
    *member = (lf_member){old.name, lf_node_retain(added.variable), lf_object_retain(child),
                          added.is_given};
    module->edits++;
    if (child)
        child->parents++;
    clear_member(&old);
    if (child && !child->sealed) /* other threads can be reading a sealed one */
        child->sealed = true;
    if (child && child->depth >= module->depth)
        module->depth = child->depth + 1;
    return true;
}

bool lf_check_unedited(const lf_module *module, uint64_t edits, const char *user) {
    if (module->edits == edits)
        return true;
    return LF_REFUSE(ARGUMENT, "an entry of the %s has been added or replaced since %s was made",
                     module->def.kind, user);
}

lf_module *lf_module_pin(lf_module *module) {
    atomic_fetch_add_explicit(&module->pins, 1, memory_order_relaxed);
    return lf_object_retain(module);
}

void lf_module_unpin(lf_module *const *module) {
    atomic_fetch_sub_explicit(&(*module)->pins, 1, memory_order_relaxed);
    lf_object_release(*module);
}

bool lf_check_member_name(const char *name) {
    if (name && *name && !strchr(name, '.'))
        return true;
    return LF_REFUSE(ARGUMENT, "the name \"%s\" is empty or has a dot", name ? name : "");
}

static lf_module *open_for(loft_module handle, const char *name) {
    lf_module *module = lf_use_module(handle);
    if (!module || !lf_may_change(module->origin, "a module") || !lf_check_member_name(name))
        return NULL;
    if (module->sealed)
        LF_FAIL(ARGUMENT, "the %s is another module's child: add \"%s\" before that",
                module->def.kind, name);
    else if (module->pins > 0)
        LF_FAIL(SCOPE, "the %s is running or being initialised: add \"%s\" before that",
                module->def.kind, name);
    else
        return module;
    return NULL;
}

loft_tensor lf_module_draw(const lf_module *module, const lf_member *member, loft_key key) {
    if (!module->def.init || member->is_given || lf_status())
        return LOFT_NONE;
    LF_CALLBACK(frame);
    lf_set_recording(false);
    lf_set_device(member->variable->outputs[0].desc.device);
    loft_tensor present = lf_share_value(lf_variable_value(member->variable));
    return LF_RESULT(frame, module->def.init(member->name, present,
                                             loft_key_fold(key, lf_hash_text(0, member->name)),
                                             module->def.user));
}

/* `member` has no variable yet. */
static void add_variable(lf_module *module, lf_member member, lf_value *value,
                         const lf_tensor_desc *desc, loft_memory_kind kind) {
    member.variable = lf_variable_new(value, desc, kind, kind == LOFT_MEMORY_PARAMETERS);
    loft_tensor drawn = lf_module_draw(module, &member, module->seed);
    lf_transaction writes = {0};
    if (drawn.id)
        lf_stage_variable(&writes, (lf_ref){.node = member.variable}, lf_resolve(drawn).value,
                          member.name);
    if (lf_commit(&writes) == LOFT_OK)
        lf_module_put(module, member);
    lf_node_release(member.variable);
}

static loft_status add_tensor(loft_module handle, const char *name, loft_tensor value,
                              loft_memory_kind kind) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_module *module = open_for(handle, name);
    const lf_ref *ref = module ? lf_find_ref(value) : NULL;
    if (!ref)
        return lf_status();
    lf_value *present = lf_value_of(*ref);
    lf_tensor_desc desc = lf_desc_of(&present->array);
    LF_PIN_MODULE(module);
    bool is_given = module->most_inputs > 0;
    if (kind == LOFT_MEMORY_PARAMETERS && !lf_is_float_type(desc.dtype))
        LF_FAIL(DTYPE, "the parameter \"%s\" is %s, not a float", name, lf_dtype_name(desc.dtype));
    else if (!lf_is_variable(*ref))
        add_variable(module, (lf_member){(char *)name, .is_given = is_given}, present, &desc, kind);
    else if (ref->node->variable.kind == kind)
        lf_module_put(module, (lf_member){(char *)name, ref->node, .is_given = is_given});
    else
        LF_FAIL(ARGUMENT, "\"%s\" cannot tie a parameter to a buffer", name);
    return lf_status();
}

loft_status loft_module_add_param(loft_module module, const char *name, loft_tensor value) {
    LF_ENTER();
    return add_tensor(module, name, value, LOFT_MEMORY_PARAMETERS);
}

loft_status loft_module_add_buffer(loft_module module, const char *name, loft_tensor value) {
    LF_ENTER();
    return add_tensor(module, name, value, LOFT_MEMORY_BUFFERS);
}

static void add_drawn(loft_module module, const char *name, lf_tensor_desc desc,
                      loft_memory_kind kind) {
    lf_module *found = open_for(module, name);
    if (!found)
        return;
    desc.device = lf_device_here();
    lf_value *zeros = lf_value_full(&desc, 0);
    add_variable(found, (lf_member){(char *)name}, zeros, &desc, kind);
    lf_value_release(zeros);
}

void lf_module_add_weight(loft_module module, const char *name, lf_layout layout, loft_dims shape) {
    if (!lf_status())
        add_drawn(module, name, lf_desc_in(layout, LOFT_F32, shape), LOFT_MEMORY_PARAMETERS);
}

void lf_module_add_statistic(loft_module module, const char *name, loft_dtype dtype,
                             loft_dims shape) {
    if (!lf_status())
        add_drawn(module, name, lf_desc_in(LF_DENSE, dtype, shape), LOFT_MEMORY_BUFFERS);
}

bool lf_check_depth(int depth) {
    if (depth < DEEPEST)
        return true;
    return LF_REFUSE(ARGUMENT, "modules nest at most %d deep", DEEPEST);
}

loft_status loft_module_add_child(loft_module module, const char *name, loft_module child) {
    LF_ENTER();
    lf_module *parent = open_for(module, name), *added = lf_use_module(child);
    if (!parent || !added)
        return lf_status();
    if (parent == added)
        return LF_FAIL(ARGUMENT, "a module cannot be its own child");
    if (!lf_check_depth(added->depth))
        return lf_status();
    if (added->sealed || lf_check_inside(added->origin, "the parent of a module"))
        lf_module_put(parent, (lf_member){(char *)name, .child = added});
    return lf_status();
}

typedef struct listing {
    lf_listing kind;
    lf_table *table;
    lf_dict seen;
} listing;

static void list_variable(listing *list, const char *prefix, const lf_member *member) {
    uintptr_t address = (uintptr_t)member->variable;
    if (list->kind != LF_LIST_STATE && lf_dict_get(&list->seen, address) >= 0)
        return;
    char *name = lf_string_concat(prefix, "", member->name);
    if (!name || !lf_dict_put(&list->seen, address, 0))
        list->table->broken = true;
    lf_table_add(list->table, name, (lf_ref){.node = member->variable});
    lf_string_free(name);
}

/* In PyTorch's order: a module's parameters, its buffers, its children. */
static void list_module(listing *list, const lf_module *module, const char *prefix) {
    const lf_member *members = module->members.items;
    for (loft_memory_kind kind = LOFT_MEMORY_PARAMETERS; kind <= LOFT_MEMORY_BUFFERS; kind++) {
        if (list->kind == (kind == LOFT_MEMORY_BUFFERS ? LF_LIST_PARAMETERS : LF_LIST_BUFFERS))
            continue;
        for (size_t i = 0; i < module->members.count; i++)
            if (members[i].variable && members[i].variable->variable.kind == kind)
                list_variable(list, prefix, &members[i]);
    }
    for (size_t i = 0; i < module->members.count && !list->table->broken; i++) {
        if (!members[i].child || members[i].child->members.count == 0)
            continue;
        char *longer = lf_string_concat(prefix, members[i].name, ".");
        list->table->broken = !longer;
        if (longer)
            list_module(list, members[i].child, longer);
        lf_string_free(longer);
    }
}

lf_table *lf_module_table(const lf_module *module, lf_listing kind) {
    listing list = {kind, module ? lf_table_new() : NULL};
    if (!list.table)
        return NULL;
    list_module(&list, module, "");
    lf_dict_free(&list.seen);
    if (!list.table->broken)
        return list.table;
    lf_object_release(list.table);
    return NULL;
}

loft_params loft_module_params(loft_module module) {
    LF_ENTER();
    return lf_table_wrap(
        lf_module_table(lf_find_object(module.id, &lf_module_type), LF_LIST_PARAMETERS));
}

loft_params loft_module_buffers(loft_module module) {
    LF_ENTER();
    return lf_table_wrap(
        lf_module_table(lf_find_object(module.id, &lf_module_type), LF_LIST_BUFFERS));
}

loft_params loft_module_state(loft_module module) {
    LF_ENTER();
    return lf_table_wrap(
        lf_module_table(lf_find_object(module.id, &lf_module_type), LF_LIST_STATE));
}

lf_ref lf_bound(const lf_binding *binding, lf_node *variable) {
    for (; binding; binding = binding->next) {
        int64_t place = lf_dict_get(binding->places, (uintptr_t)variable);
        if (place >= 0)
            return binding->refs[place];
    }
    return (lf_ref){.node = variable};
}

loft_key lf_module_key(lf_module *module) {
    lf_word *drawn = lf_module_word(module, &module->keys_drawn);
    if (!lf_in_task())
        return loft_key_fold(module->seed, atomic_fetch_add(drawn, 1));
    /* Tasks run in any order, so they count their own draws, and mix in what tells this module from
     * others: its seed, the task that made it and its clone tag. The seed's stream is that task,
     * which for the present task's own module can be several lanes, and is left out. */
    uint64_t maker = lf_is_outside(module->origin) ? module->seed.stream : 0;
    uint64_t clone_tag = *drawn >> LF_DRAW_BITS;
    uint64_t identity = module->seed.state + (maker << (LF_CLONE_TAG_BITS + 1)) + clone_tag;
    return loft_key_fold(lf_fresh_key(), identity);
}
