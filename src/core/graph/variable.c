#include "core/graph/variable.h"

#include "core/graph/realm.h"

lf_node *lf_variable_new(lf_value *value, const lf_tensor_desc *desc, loft_memory_kind kind,
                         bool trainable) {
    lf_value *compact = lf_value_compact(value, desc);
    lf_node_spec spec = {.output_count = 1, .outputs = &(lf_output){*desc}};
    lf_node *node = compact ? lf_record(&spec) : NULL;
    if (node)
        node->variable = (lf_variable){lf_value_hold(compact, kind), NULL, kind, trainable};
    lf_value_release(compact);
    return node;
}

static lf_value *value_in(const lf_realm *realm, lf_node *variable);

/* A variable as a realm would see it without its journals: a task's private copy if it has one, and
 * otherwise what its launcher sees. */
static lf_value *value_behind_journal(const lf_realm *realm, lf_node *variable) {
    if (!realm->launcher || realm->id == variable->origin.realm)
        return variable->variable.value;
    const lf_note *copy = lf_overlay_find(realm->private_buffers, variable);
    return copy ? copy->value : value_in(realm->launcher, variable);
}

/* The same through `journal`, which can be null, and those around it. */
static lf_value *value_through(const lf_realm *realm, lf_overlay *journal, lf_node *variable) {
    if (!journal || lf_is_after(variable->origin, journal->start))
        return value_behind_journal(realm, variable);
    lf_value *value = value_through(realm, journal->outer, variable);
    const lf_note *note = lf_note_variable(journal, variable, value);
    return note ? note->value : value;
}

static lf_value *value_in(const lf_realm *realm, lf_node *variable) {
    return value_through(realm, realm->journal, variable);
}

lf_value *lf_variable_value(const lf_node *variable) {
    return value_in(lf_realm_here(), (lf_node *)variable);
}

lf_value **lf_variable_place(lf_node *variable, loft_memory_kind *kind) {
    const lf_realm *realm = lf_realm_here();
    lf_overlay *overlay = NULL;
    if (lf_is_journaled(realm, variable->origin))
        overlay = realm->journal;
    else if (lf_is_outside(variable->origin))
        overlay = realm->private_buffers;
    *kind = overlay ? overlay->kind : variable->variable.kind;
    if (!overlay)
        return &variable->variable.value;
    lf_note *note = lf_note_variable(overlay, variable, lf_variable_value(variable));
    return note ? &note->value : NULL;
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
