#include "core/graph/variable.h"

#include "core/graph/journal.h"
#include "loft/grad.h"

_Thread_local uint64_t lf_recording_since;

lf_node *lf_variable_new(lf_value *value, const lf_tensor_desc *desc, loft_memory_kind kind,
                         bool trainable) {
    lf_value *compact = lf_value_compact(value, desc);
    lf_node *node = compact ? lf_node_new(NULL, 0, 1) : NULL;
    if (node) {
        node->variable = (lf_variable){lf_value_hold(compact, kind), NULL, kind, trainable};
        node->outputs[0].desc = *desc;
    }
    lf_value_release(compact);
    return node;
}

static lf_ref *private_copy(const lf_realm *realm, const lf_node *variable) {
    lf_ref *copies = realm->private_buffers.items;
    for (size_t i = 0; i < realm->private_buffers.count; i++)
        if (copies[i].node == variable)
            return &copies[i];
    return NULL;
}

/* As a realm sees it: through its journal, its private copy, and then as its launcher does. */
static lf_value *value_in(const lf_realm *realm, lf_node *variable) {
    const lf_ref *copy =
        variable->variable.kind == LOFT_MEMORY_BUFFERS ? private_copy(realm, variable) : NULL;
    bool is_inherited = !copy && realm->launcher && realm->id != variable->realm;
    lf_value *value = is_inherited ? value_in(realm->launcher, variable)
                      : copy       ? copy->value
                                   : variable->variable.value;
    if (!lf_is_journaled(realm, variable->realm, variable->seq))
        return value;
    const lf_note *note = lf_note_variable(realm->journal, variable, value);
    return note ? note->value : value;
}

lf_value *lf_variable_value(const lf_node *variable) {
    return value_in(lf_realm_here(), (lf_node *)variable);
}

/* Null unless a write goes to this realm's journal. */
static lf_note *note_of(lf_node *variable) {
    const lf_realm *realm = lf_realm_here();
    return lf_is_journaled(realm, variable->realm, variable->seq)
               ? lf_note_variable(realm->journal, variable, lf_variable_value(variable))
               : NULL;
}

/* Gives this task its own copy of a buffer from outside, so that a later write cannot fail. */
static bool make_private(lf_node *variable) {
    if (private_copy(lf_thread.realm, variable))
        return true;
    lf_value *value = lf_variable_value(variable);
    lf_ref *copy = lf_list_push(&lf_thread.realm->private_buffers, sizeof *copy);
    if (copy)
        *copy = (lf_ref){lf_value_hold(value, LOFT_MEMORY_BUFFERS), lf_node_retain(variable), 0};
    return copy;
}

void lf_drop_private_buffers(lf_list *buffers) {
    for (size_t i = 0; i < buffers->count; i++) {
        const lf_ref *copy = (lf_ref *)buffers->items + i;
        lf_value_unhold(copy->value, LOFT_MEMORY_BUFFERS);
        lf_node_release(copy->node);
    }
    lf_list_free(buffers);
}

bool lf_check_parameter(lf_ref ref, const char *name) {
    if (lf_is_variable(ref) && ref.node->variable.kind == LOFT_MEMORY_PARAMETERS &&
        lf_is_float_type(ref.node->outputs[0].desc.dtype))
        return true;
    return LF_REFUSE(ARGUMENT, "\"%s\" is not a parameter", name);
}

bool lf_check_new_value(const lf_tensor_desc *desc, const lf_value *value, const char *name) {
    if (!lf_dims_equal(desc->shape, lf_shape_of(&value->array)))
        return LF_REFUSE(SHAPE, "%s has the shape %s, but its new value has %s", name,
                         lf_dims_text(desc->shape).text, LF_SHAPE_TEXT(&value->array));
    if (desc->dtype == value->array.dtype)
        return true;
    return LF_REFUSE(DTYPE, "%s is %s, but its new value is %s", name, lf_dtype_name(desc->dtype),
                     lf_dtype_name(value->array.dtype));
}

static bool check_write(lf_ref target, const lf_value *value, const char *name) {
    if (!lf_is_variable(target))
        return LF_REFUSE(ARGUMENT, "%s is not a parameter or a buffer", name);
    if (!lf_check_new_value(&target.node->outputs[0].desc, value, name))
        return false;
    if (target.node->seq < lf_recording_since && !lf_is_outside(target.node->realm))
        return LF_REFUSE(SCOPE, "a replay cannot change %s: return the new value or the gradient",
                         name);
    if (target.node->variable.kind == LOFT_MEMORY_PARAMETERS)
        return lf_check_can_change(target.node->realm, target.node->seq, "a parameter");
    if (note_of(target.node) || lf_status())
        return !lf_status();
    return !lf_is_outside(target.node->realm) || make_private(target.node);
}

bool lf_writes_add(lf_writes *writes, lf_ref target, lf_value *value, const char *name) {
    if (!value || !check_write(target, value, name ? name : "the target"))
        return false;
    lf_value *placed = lf_value_compact(value, &target.node->outputs[0].desc);
    lf_value *compact = lf_value_unless_faulted(placed, lf_variable_value(target.node));
    lf_value_release(placed);
    lf_ref *write = compact ? lf_list_push(&writes->list, sizeof *write) : NULL;
    if (write)
        *write = (lf_ref){compact, lf_node_retain(target.node), 0};
    else
        lf_value_release(compact);
    return write;
}

loft_status lf_writes_finish(lf_writes *writes) {
    for (size_t i = 0; i < writes->list.count && !lf_status(); i++) {
        lf_ref write = ((lf_ref *)writes->list.items)[i];
        const lf_tensor_desc *desc = &write.node->outputs[0].desc;
        if (write.value->array.dtype != desc->dtype || write.value->array.device != desc->device)
            LF_FAIL(DTYPE, "a callback has cast or moved a tensor that is being changed");
    }
    for (size_t i = 0; i < writes->list.count; i++) {
        lf_ref write = ((lf_ref *)writes->list.items)[i];
        lf_variable *variable = &write.node->variable;
        lf_ref *copy = private_copy(lf_realm_here(), write.node);
        lf_note *note = note_of(write.node);
        if (note && !lf_status())
            lf_value_store(&note->value, write.value, LOFT_MEMORY_SAVED);
        else if (!lf_status())
            lf_value_store(copy ? &copy->value : &variable->value, write.value, variable->kind);
        lf_ref_release(write);
    }
    lf_list_free(&writes->list);
    return lf_status();
}

loft_status loft_assign(loft_tensor target, loft_tensor value) {
    LF_ENTER();
    const lf_ref *ref = lf_status() ? NULL : lf_find_ref(target);
    lf_writes writes = {0};
    if (ref)
        lf_writes_add(&writes, *ref, lf_resolve(value).value, NULL);
    return lf_writes_finish(&writes);
}

loft_tensor loft_parameter(loft_tensor x) {
    LF_ENTER();
    lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    if (!value)
        return LOFT_NONE;
    if (!lf_is_float_type(value->array.dtype)) {
        LF_FAIL(DTYPE, "a parameter is float32 or float64, not %s",
                lf_dtype_name(value->array.dtype));
        return LOFT_NONE;
    }
    lf_tensor_desc desc = lf_desc_of(&value->array);
    return lf_wrap((lf_ref){.node = lf_variable_new(value, &desc, LOFT_MEMORY_PARAMETERS, true)});
}

loft_tensor loft_stored_grad(loft_tensor parameter) {
    LF_ENTER();
    const lf_ref *ref = lf_find_ref(parameter);
    if (!ref)
        return LOFT_NONE;
    if (!lf_is_variable(*ref))
        LF_FAIL(ARGUMENT, "only a parameter stores a gradient: use loft_grad for other tensors");
    else if (lf_is_outside(ref->node->realm))
        LF_FAIL(SCOPE, "the gradient of a parameter from outside a task is known only at the join");
    else
        return lf_share((lf_ref){.value = ref->node->variable.grad});
    return LOFT_NONE;
}
