/* Making, reading and rearranging tables, and the parameters in them. */
#include "loft/params.h"
#include "core/base/strings.h"
#include "core/graph/pattern.h"
#include "core/graph/scope.h"
#include "core/graph/transaction.h"
#include "core/graph/variable.h"
#include "core/ops/keep.h"
#include "core/ops/ops.h"

#include "loft/scope.h"
#include <string.h>

loft_params loft_params_from(const char *const *names, const loft_tensor *tensors, int count) {
    LF_ENTER();
    if (count < 0 || (count > 0 && (!names || !tensors))) {
        LF_FAIL(ARGUMENT, "it needs arrays of %d names and tensors", count);
        return LOFT_NO_PARAMS;
    }
    lf_table *table = lf_table_new();
    for (int i = 0; i < count; i++) {
        const lf_ref *ref = lf_find_ref(tensors[i]);
        lf_table_add(table, names[i], ref ? *ref : (lf_ref){0});
    }
    return lf_table_wrap(table);
}

int loft_params_count(loft_params table) {
    LF_ENTER();
    const lf_table *found = lf_find_table(table);
    return found ? found->count : 0;
}

static const lf_entry *entry_at(loft_params table, int index) {
    const lf_table *found = lf_find_table(table);
    if (found && index >= 0 && index < found->count)
        return &found->entries[index];
    if (found)
        LF_FAIL(INDEX, "the index %d is outside [0, %d)", index, found->count);
    return NULL;
}

const char *loft_params_name(loft_params table, int index) {
    LF_ENTER();
    const lf_entry *entry = entry_at(table, index);
    if (!entry)
        return "";
    const lf_table *own = lf_slot_find_own(table.id, &lf_table_type)->object; /* it lasts longest */
    return own->entries[index].name;
}

int loft_params_find(loft_params table, const char *name) {
    LF_ENTER();
    const lf_table *found = lf_find_table(table);
    return found ? lf_table_find(found, name) : -1;
}

loft_tensor loft_params_at(loft_params table, int index) {
    LF_ENTER();
    const lf_entry *entry = entry_at(table, index);
    return entry ? lf_share(entry->ref) : LOFT_NONE;
}

loft_tensor loft_params_get(loft_params table, const char *name) {
    LF_ENTER();
    const lf_table *found = lf_find_table(table);
    int place = found ? lf_table_require(found, name, "the table's names") : -1;
    return place < 0 ? LOFT_NONE : lf_share(found->entries[place].ref);
}

loft_params loft_params_select(loft_params table, const char *pattern) {
    LF_ENTER();
    const lf_table *all = lf_use_table(table);
    lf_table *some = all && lf_check_pattern(all, pattern) ? lf_table_new() : NULL;
    if (some)
        LF_FOR_MATCHES(i, all, pattern)
            lf_table_add(some, all->entries[i].name, all->entries[i].ref);
    return lf_table_wrap(some);
}

loft_params loft_params_merge(loft_params table, loft_params more) {
    LF_ENTER();
    const lf_table *old = lf_find_table(table), *new = lf_find_table(more);
    lf_table *both = old && new ? lf_table_new() : NULL;
    for (int i = 0; both && i < old->count; i++) {
        int place = lf_table_find(new, old->entries[i].name);
        lf_table_add(both, old->entries[i].name,
                     place < 0 ? old->entries[i].ref : new->entries[place].ref);
    }
    for (int i = 0; both && i < new->count; i++)
        if (lf_table_find(old, new->entries[i].name) < 0)
            lf_table_add(both, new->entries[i].name, new->entries[i].ref);
    return lf_table_wrap(both);
}

loft_params loft_params_rename(loft_params table, const char *from, const char *to) {
    LF_ENTER();
    if (!from || !to) {
        LF_FAIL(ARGUMENT, "a prefix is null");
        return LOFT_NO_PARAMS;
    }
    const lf_table *old = lf_find_table(table);
    lf_table *renamed = old ? lf_table_new() : NULL;
    for (int i = 0; renamed && i < old->count; i++) {
        const char *name = old->entries[i].name;
        bool has_prefix = !strncmp(name, from, strlen(from));
        char *new_name =
            lf_string_concat(has_prefix ? to : "", "", has_prefix ? name + strlen(from) : name);
        lf_table_add(renamed, new_name, old->entries[i].ref);
        lf_string_free(new_name);
    }
    return lf_table_wrap(renamed);
}

static loft_params stand_ins_for(const lf_table *source) {
    lf_table *table = lf_table_new();
    for (int i = 0; i < source->count && !lf_status(); i++)
        lf_table_take(table, source->entries[i].name, lf_stand_in_for(source->entries[i].ref));
    return lf_table_wrap(table);
}

loft_params loft_params_keep(loft_params table) {
    LF_ENTER();
    const lf_table *source = lf_use_table(table);
    lf_table *kept = source ? lf_table_new() : NULL;
    if (!kept)
        return LOFT_NO_PARAMS;
    kept->kept = true;
    for (int i = 0; i < source->count && !kept->broken; i++) {
        lf_value *value = lf_value_to_keep(lf_value_of(source->entries[i].ref));
        lf_table_add(kept, source->entries[i].name, (lf_ref){.value = value});
        lf_value_release(value);
    }
    if (kept->broken)
        return lf_table_wrap(kept);
    uint64_t id = lf_keep_object(kept, &lf_table_type);
    lf_scope *caller = lf_stand_in_scope();
    return (loft_params){caller ? lf_set_stand_in(id, stand_ins_for(source).id, caller) : id};
}

static bool check_switch(loft_grad_switch gradients) {
    if ((unsigned)gradients <= LOFT_WITHOUT_GRAD)
        return true;
    return LF_REFUSE(ARGUMENT, "%d is not a loft_grad_switch", (int)gradients);
}

loft_params loft_params_copy(loft_params table, loft_grad_switch gradients) {
    LF_ENTER();
    const lf_table *source = check_switch(gradients) ? lf_use_table(table) : NULL;
    lf_table *copy = source ? lf_table_new() : NULL;
    for (int i = 0; copy && i < source->count; i++) {
        lf_value *value = lf_value_of(source->entries[i].ref);
        lf_tensor_desc desc = lf_desc_of(&value->array);
        bool trainable = gradients == LOFT_WITH_GRAD && lf_is_float_type(desc.dtype);
        lf_node *variable = lf_variable_new(value, &desc, LOFT_MEMORY_PARAMETERS, trainable);
        lf_table_add(copy, source->entries[i].name, (lf_ref){.node = variable});
        lf_node_release(variable);
    }
    return lf_table_wrap(copy);
}

/* The table, if all of it is parameters that this thread or task can change. */
static const lf_table *own_parameters(loft_params table) {
    const lf_table *found = lf_use_table(table);
    for (int i = 0; found && i < found->count; i++)
        if (!lf_check_parameter(found->entries[i].ref, found->entries[i].name) ||
            !lf_may_change(found->entries[i].ref.node->origin, "a parameter"))
            return NULL;
    return found;
}

loft_status loft_params_set_grad(loft_params table, loft_grad_switch gradients) {
    LF_ENTER();
    const lf_table *found = check_switch(gradients) ? own_parameters(table) : NULL;
    lf_transaction writes = {0};
    for (int i = 0; found && i < found->count; i++)
        LF_STAGE(&writes, found->entries[i].ref.node->variable.trainable,
                 gradients == LOFT_WITH_GRAD);
    return lf_commit(&writes);
}

loft_status loft_params_clear_grads(loft_params table) {
    LF_ENTER();
    const lf_table *found = own_parameters(table);
    lf_transaction writes = {0};
    for (int i = 0; found && i < found->count; i++)
        lf_stage_no_grad(&writes, found->entries[i].ref.node);
    return lf_commit(&writes);
}

loft_params loft_params_stored_grads(loft_params table) {
    LF_ENTER();
    const lf_table *found = own_parameters(table);
    lf_table *grads = found ? lf_table_new() : NULL;
    for (int i = 0; grads && i < found->count; i++) {
        lf_value *grad = found->entries[i].ref.node->variable.grad;
        if (grad)
            lf_table_add(grads, found->entries[i].name, (lf_ref){.value = grad});
    }
    return lf_table_wrap(grads);
}

static void check_agree(const lf_entry *first, const lf_entry *second) {
    lf_value *x = lf_value_of(first->ref), *y = lf_value_of(second->ref);
    if (x != y && !lf_have_same_elements(lf_share_value(x), lf_share_value(y)))
        LF_FAIL(ARGUMENT, "\"%s\" and \"%s\" are tied, but their new values differ", first->name,
                second->name);
}

loft_status loft_params_assign(loft_params targets, loft_params values) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    const lf_table *to = lf_use_table(targets), *from = lf_use_table(values);
    lf_transaction writes = {0};
    lf_dict sources = {0}; /* for each target, its first entry in `from` */
    for (int i = 0; to && from && i < from->count && !lf_status(); i++) {
        const lf_entry *entry = &from->entries[i];
        int place = lf_table_require(to, entry->name, "the targets");
        if (place < 0 || !lf_stage_variable(&writes, to->entries[place].ref,
                                            lf_value_of(entry->ref), entry->name))
            break;
        uintptr_t target = (uintptr_t)to->entries[place].ref.node;
        int64_t earlier = lf_dict_get(&sources, target);
        if (earlier < 0)
            lf_dict_put(&sources, target, i);
        else
            check_agree(&from->entries[earlier], entry);
    }
    lf_dict_free(&sources);
    return lf_commit(&writes);
}
