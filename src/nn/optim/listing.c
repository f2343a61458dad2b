/* Listing a rule's state under PyTorch's names. */
#include "core/base/strings.h"
#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "nn/optim/optim.h"

#include "loft/ops.h"

/* A new reference. While an error is pending no op runs, so the square then has no graph. */
static lf_ref square_of(lf_ref root) {
    if (root.node && !lf_status()) {
        LF_FRAME_OR_RETURN(frame, (lf_ref){0});
        lf_set_recording(true);
        return lf_ref_retain(lf_resolve(loft_square(lf_share(root))));
    }
    const lf_array *x = &root.value->array;
    lf_tensor_desc desc = lf_desc_of(x);
    lf_value *square = lf_value_new(&desc, root.value->lanes);
    if (square &&
        lf_run_map("mul", (lf_map_attrs){LF_MAP_MUL, 1}, x, x, &square->array, square->lanes))
        return (lf_ref){.value = square};
    lf_value_release(square);
    return (lf_ref){0};
}

/* What a slot stands for, as a new reference. */
static lf_ref listed(lf_number_or_tensor held, loft_dtype number_type) {
    if (held.ref.value)
        return held.is_root ? square_of(held.ref) : lf_ref_retain(held.ref);
    lf_tensor_desc scalar = lf_desc_in(LF_DENSE, number_type, LOFT_SCALAR);
    scalar.device = lf_device_here();
    return (lf_ref){.value = lf_value_full(&scalar, held.number)};
}

static void list_entry(lf_table *table, const char *weight, const char *name,
                       lf_number_or_tensor held, loft_dtype number_type) {
    lf_ref entry = listed(held, number_type);
    char *full_name = lf_string_concat(weight, ".", name);
    lf_table_add(table, full_name, entry);
    lf_string_free(full_name);
    lf_ref_release(entry);
}

void lf_list_state(lf_table *table, const lf_rule *rule, const char *name,
                   const lf_rule_state *state) {
    if (state->step > 0)
        list_entry(table, name, "step", (lf_number_or_tensor){true, (double)state->step}, LOFT_I64);
    for (int i = 0; i < LOFT_MAX_STATE; i++)
        if (state->slots[i].is_set)
            list_entry(table, name, rule->state[i], state->slots[i], LOFT_F64);
}

static loft_tensor root_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return lf_div_or_zero(lf_affine(vjp->g, 0.5, 0), lf_saved_output(vjp, 0));
}

/* A square root whose value is known already, and so keeps every bit. */
static const lf_op root_op = {"root", .vjp = root_vjp};

void lf_follow_listing(lf_rule_state *state, const lf_table *table, const lf_rule *rule,
                       const char *weight) {
    LF_FRAME_OR_RETURN(frame, );
    for (int i = 0; i < LOFT_MAX_STATE && !lf_status(); i++) {
        lf_number_or_tensor *slot = &state->slots[i];
        if (!slot->is_root || !slot->ref.node)
            continue;
        char *name = lf_string_concat(weight, ".", rule->state[i]);
        int place = lf_table_find(table, name);
        lf_string_free(name);
        if (place < 0 || !table->entries[place].ref.node)
            continue;
        lf_ref square = lf_edge_to(table->entries[place].ref);
        loft_tensor root = lf_attach((lf_node_spec){&root_op, .input_count = 1, .inputs = &square},
                                     slot->ref.value, true);
        if (root.id)
            lf_ref_store(&slot->ref, lf_resolve(root));
    }
}
