/* Putting an optimizer and a module back where a stopped run left them. */
#include "core/base/strings.h"
#include "core/graph/variable.h"
#include "nn/module/module.h"
#include "nn/optim/optim.h"

#include "loft/tensor.h"

#include <inttypes.h>
#include <string.h>

int64_t loft_module_draws(loft_module module) {
    LF_ENTER();
    const lf_module *found = lf_find_object(module.id, &lf_module_type);
    return found ? (int64_t)found->keys_drawn : -1;
}

/* So that counting on cannot overflow. */
#define MOST_COUNTED (INT64_C(1) << 62)

static bool check_count(int64_t count) {
    if (count >= 0 && count <= MOST_COUNTED)
        return true;
    return LF_REFUSE(ARGUMENT, "the count %" PRId64 " is negative or over 2^62", count);
}

loft_status loft_module_set_draws(loft_module module, int64_t count) {
    LF_ENTER();
    lf_module *found = lf_use_module(module);
    lf_transaction writes = {0};
    if (found && lf_may_change(found->origin, "a module") && check_count(count))
        lf_stage_word(&writes, &found->keys_drawn, (uint64_t)count);
    return lf_commit(&writes);
}

int64_t loft_optim_steps(loft_optim optim) {
    LF_ENTER();
    const lf_optimizer *optimizer = lf_find_object(optim.id, &lf_optimizer_type);
    return optimizer ? optimizer->steps : -1;
}

static lf_value *find_entry(const lf_table *given, const char *weight, const char *name) {
    char *full_name = lf_string_concat(weight, ".", name);
    int place = full_name ? lf_table_find(given, full_name) : -1;
    lf_string_free(full_name);
    return place < 0 ? NULL : lf_value_of(given->entries[place].ref);
}

static double number_in(lf_value *value) {
    return loft_item(lf_share_value(value));
}

/* loft's own rules hold a number as such, and list it as a float64 scalar. A user's rule can hold
 * any tensor. */
static void read_slot(lf_number_or_tensor *slot, const lf_optimizer *optimizer,
                      const lf_entry *weight, const char *name, lf_value *value) {
    lf_tensor_desc own = weight->ref.node->outputs[0].desc, desc = lf_desc_of(&value->array);
    bool is_stock = optimizer->rule.update;
    bool is_alike = lf_dims_equal(own.shape, desc.shape) && own.dtype == desc.dtype;
    desc.device = own.device;
    if (is_stock && !is_alike && desc.dtype == LOFT_F64 && desc.shape.count == 0) {
        lf_number_or_tensor_store(slot, (lf_number_or_tensor){true, number_in(value)});
    } else if (is_stock &&
               (!lf_is_float_type(desc.dtype) || !lf_broadcasts_to(desc.shape, own.shape))) {
        LF_FAIL(SHAPE, "\"%s\" is %s %s, but its %s is %s %s", weight->name,
                lf_dtype_name(own.dtype), lf_dims_text(own.shape).text, name,
                lf_dtype_name(desc.dtype), lf_dims_text(desc.shape).text);
    } else {
        lf_value *placed = lf_value_compact(value, is_alike ? &own : &desc);
        lf_number_or_tensor_store(slot, (lf_number_or_tensor){true, 0, {.value = placed}});
        lf_value_release(placed);
    }
}

static void read_state(lf_rule_state *state, const lf_optimizer *optimizer, const lf_entry *weight,
                       const lf_table *given) {
    LF_FRAME_OR_RETURN(frame, );
    lf_value *step = find_entry(given, weight->name, "step");
    if (step && step->array.dtype == LOFT_I64 && step->array.rank == 0)
        loft_read(lf_share_value(step), LOFT_I64, &state->step, 1);
    bool has_any = step;
    for (int i = 0; i < LOFT_MAX_STATE && optimizer->rule.state[i] && !lf_status(); i++) {
        lf_value *value = find_entry(given, weight->name, optimizer->rule.state[i]);
        if (value)
            read_slot(&state->slots[i], optimizer, weight, optimizer->rule.state[i], value);
        else if (step && i < optimizer->rule.always)
            LF_FAIL(ARGUMENT, "the state has no \"%s.%s\", which %s needs", weight->name,
                    optimizer->rule.state[i], optimizer->rule.name);
        has_any |= value != NULL;
    }
    if (has_any && (state->step < 1 || state->step > MOST_COUNTED))
        LF_FAIL(ARGUMENT, "\"%s.step\" is not an int64 above 0, and at most 2^62", weight->name);
}

static bool is_known(const lf_optimizer *optimizer, const char *entry) {
    for (int i = -1; i < LOFT_MAX_STATE && (i < 0 || optimizer->rule.state[i]); i++) {
        const char *name = i < 0 ? "step" : optimizer->rule.state[i];
        ptrdiff_t dot = (ptrdiff_t)strlen(entry) - (ptrdiff_t)strlen(name) - 1;
        if (!optimizer->params || dot < 0 || entry[dot] != '.' ||
            strcmp(entry + dot + 1, name) != 0)
            continue;
        if (lf_table_find_name(optimizer->params, (lf_name){entry, (size_t)dot}) >= 0)
            return true;
    }
    return false;
}

loft_status loft_optim_load(loft_optim optim, loft_params state, int64_t steps) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_optimizer *optimizer = lf_own_optimizer(optim);
    const lf_table *given = lf_use_table(state);
    if (!optimizer || !given || !check_count(steps))
        return lf_status();
    for (int i = 0; i < given->count; i++)
        if (!is_known(optimizer, given->entries[i].name))
            return LF_FAIL(ARGUMENT, "\"%s\" is not among the state of this %s",
                           given->entries[i].name, optimizer->rule.name);
    lf_transaction writes = {0};
    for (int i = 0; optimizer->params && i < optimizer->params->count && !lf_status(); i++) {
        lf_rule_state next = {0};
        read_state(&next, optimizer, &optimizer->params->entries[i], given);
        lf_stage_rule_state(&writes, &optimizer->states[i], &next);
        lf_rule_state_store(&next, NULL);
    }
    LF_STAGE(&writes, optimizer->steps, steps);
    return lf_commit(&writes);
}
