/* Keeping a tensor. */
#include "core/ops/keep.h"

#include "core/graph/variable.h"
#include "core/ops/apply.h"

#include "loft/scope.h"

lf_scope *lf_stand_in_scope(void) {
    lf_scope *outermost_call = NULL;
    for (lf_scope *scope = lf_thread.now.scope; scope; scope = lf_parent_of(scope))
        if (scope->runs_module)
            outermost_call = scope;
    lf_scope *caller = outermost_call ? lf_parent_of(outermost_call) : NULL;
    while (caller && !caller->is_for_user)
        caller = lf_parent_of(caller);
    return lf_is_recording() ? caller : NULL;
}

static loft_tensor refuse_gradient(lf_vjp *vjp, int input) {
    (void)vjp, (void)input;
    LF_FAIL(GRADIENT, "the loss uses a tensor that was kept in a module's forward or hook, which "
                      "cut its graph: tap it (see loft_call_output), or keep loft_detach of it if "
                      "it is meant as a constant");
    return LOFT_NONE;
}

static const lf_op cut_op = {.name = "kept in a forward", .vjp = refuse_gradient};

loft_tensor lf_stand_in_for(lf_ref source) {
    source = lf_current(source);
    if (!source.node)
        return lf_share(source);
    lf_ref edge = lf_edge_to(source);
    return lf_attach((lf_node_spec){&cut_op, .input_count = 1, .inputs = &edge}, source.value,
                     false);
}

uint64_t lf_set_stand_in(uint64_t kept, uint64_t stand_in, lf_scope *scope) {
    if (lf_status()) {
        loft_release_id(kept);
        return 0;
    }
    lf_slot *slot = lf_slot_find(stand_in, LF_ANY_TYPE);
    slot->is_stand_in = true;
    lf_slot_move(slot, scope);
    lf_slot_find(kept, LF_ANY_TYPE)->stand_in = stand_in;
    return kept;
}

loft_tensor loft_keep(loft_tensor x) {
    LF_ENTER();
    const lf_ref *source = lf_status() ? NULL : lf_find_ref(x);
    lf_value *value = source ? lf_value_to_keep(lf_value_of(*source)) : NULL;
    lf_slot *slot = value ? lf_slot_new(&lf_tensor_type, NULL, LF_KEPT) : NULL;
    if (slot) {
        slot->ref.value = lf_value_hold(value, LOFT_MEMORY_KEPT);
        slot->holds_as_kept = true;
    }
    lf_value_release(value);
    if (!slot)
        return LOFT_NONE;
    lf_scope *caller = source->node ? lf_stand_in_scope() : NULL;
    if (!caller)
        return (loft_tensor){lf_slot_id(slot)};
    return (loft_tensor){lf_set_stand_in(lf_slot_id(slot), lf_stand_in_for(*source).id, caller)};
}
