/* Giving a context's optimizer another state. */
#include "core/base/strings.h"
#include "core/graph/variable.h"
#include "meta/context/fast_weights.h"

#include "loft/tensor.h"

#define MOST_STEPS (INT64_C(1) << 62) /* so that counting on cannot overflow */

/* Empty if the table has none. `found` counts the others. */
static lf_ref find_entry(const lf_table *given, const char *weight, const char *name, int *found) {
    char *full_name = lf_string_concat(weight, ".", name);
    int place = full_name ? lf_table_find(given, full_name) : -1;
    lf_string_free(full_name);
    *found += place >= 0;
    return place < 0 ? (lf_ref){0} : lf_current(given->entries[place].ref);
}

/* loft's own rules hold a number as such, and list it as a float64 scalar. */
static lf_number_or_tensor slot_for(const lf_context *context, int place, const char *name,
                                    lf_ref entry) {
    const lf_array *own = &context->now[place].value->array, *given = &entry.value->array;
    lf_number_or_tensor slot = {.is_set = true, .ref = entry};
    if (!context->optimizer->rule.update)
        return slot;
    if (given->dtype == LOFT_F64 && given->rank == 0 && own->rank > 0 && !entry.node)
        return (lf_number_or_tensor){true, loft_item(lf_share(entry))};
    if (!lf_is_float_type(given->dtype) || !lf_broadcasts_to(lf_shape_of(given), lf_shape_of(own)))
        LF_FAIL(SHAPE, "\"%s\" is %s %s, but its %s is %s %s",
                context->weights->entries[place].name, lf_dtype_name(own->dtype),
                LF_SHAPE_TEXT(own), name, lf_dtype_name(given->dtype), LF_SHAPE_TEXT(given));
    return slot;
}

/* Returns how many of the table's entries are the weight's. */
static int read_state(lf_rule_state *state, const lf_context *context, int place,
                      const lf_table *given) {
    const lf_rule *rule = &context->optimizer->rule;
    const char *weight = context->weights->entries[place].name;
    int found = 0;
    lf_ref step = find_entry(given, weight, "step", &found);
    if (step.value && step.value->array.dtype == LOFT_I64 && step.value->array.rank == 0)
        loft_read(lf_share(step), LOFT_I64, &state->step, 1);
    for (int i = 0; i < LOFT_MAX_STATE && rule->state[i] && !lf_status(); i++) {
        lf_ref entry = find_entry(given, weight, rule->state[i], &found);
        if (entry.value)
            lf_number_or_tensor_store(&state->slots[i],
                                      slot_for(context, place, rule->state[i], entry));
        else if (step.value && i < rule->always)
            LF_FAIL(ARGUMENT, "the state has no \"%s.%s\", which %s needs", weight, rule->state[i],
                    rule->name);
    }
    if (found > 0 && (state->step < 1 || state->step > MOST_STEPS))
        LF_FAIL(ARGUMENT, "\"%s.step\" is not an int64 above 0, and at most 2^62", weight);
    return found;
}

loft_status loft_inner_load_state(loft_inner inner, loft_params state) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_context *context = lf_own_context(inner);
    const lf_table *given = lf_use_table(state);
    lf_rule_state *states =
        context && given ? LF_SCOPED_ARRAY(lf_rule_state, context->weights->count) : NULL;
    if (!states)
        return lf_status();
    int found = 0;
    for (int i = 0; i < context->weights->count && !lf_status(); i++)
        if (context->weight_states[i].adapts)
            found += read_state(&states[i], context, i, given);
    if (found != given->count)
        LF_FAIL(ARGUMENT, "%d of the entries are not the state of %s for an adapted weight",
                given->count - found, context->optimizer->rule.name);
    for (int i = 0; i < given->count && !lf_status(); i++)
        lf_note_source(context, given->entries[i].ref.node);
    for (int i = 0; i < context->weights->count; i++) {
        if (!lf_status())
            lf_rule_state_store(&context->weight_states[i].state, &states[i]);
        lf_rule_state_store(&states[i], NULL);
    }
    return lf_status();
}
