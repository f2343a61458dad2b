/* Settings that go into a context, and results that are written back out of it. */
#include "core/graph/variable.h"
#include "meta/context/context.h"

static lf_entry fast_entry(const lf_context *context, int place) {
    return (lf_entry){context->weights->entries[place].name, context->now[place]};
}

static loft_status set(loft_inner inner, const char *pattern, const char *name,
                       lf_number_or_tensor value) {
    lf_context *context = lf_own_context(inner);
    int setting = context ? lf_check_setting(&context->optimizer->rule, name, value) : -1;
    if (setting < 0 || !lf_check_pattern(context->weights, pattern))
        return lf_status();
    bool any = false;
    for (int writing = 0; writing < 2; writing++) {
        for (int i = 0; i < context->weights->count && !lf_status(); i++) {
            lf_entry weight = fast_entry(context, i);
            if (!context->weight_states[i].adapts || !lf_matches(pattern, weight.name))
                continue;
            any = true;
            if (writing)
                lf_number_or_tensor_store(&context->weight_states[i].settings[setting], value);
            else
                lf_check_setting_fits(name, value, &weight);
        }
    }
    return any ? lf_status() : LF_FAIL(ARGUMENT, "no weight that matches \"%s\" adapts", pattern);
}

loft_status loft_inner_set(loft_inner inner, const char *pattern, const char *name, double value) {
    LF_ENTER();
    return set(inner, pattern, name, (lf_number_or_tensor){true, value});
}

loft_status loft_inner_set_tensor(loft_inner inner, const char *pattern, const char *name,
                                  loft_tensor value) {
    LF_ENTER();
    const lf_ref *ref = lf_find_ref(value);
    return ref ? set(inner, pattern, name, (lf_number_or_tensor){.is_set = true, .ref = *ref})
               : lf_status();
}

loft_status loft_inner_set_each(loft_inner inner, const char *name, loft_params values) {
    LF_ENTER();
    lf_context *context = lf_own_context(inner);
    const lf_table *table = lf_use_table(values);
    for (int writing = 0; context && table && writing < 2; writing++) {
        for (int i = 0; i < table->count; i++) {
            lf_number_or_tensor value = {.is_set = true, .ref = table->entries[i].ref};
            int place =
                lf_table_require(context->weights, table->entries[i].name, "the context's weights");
            int setting = lf_check_setting(&context->optimizer->rule, name, value);
            if (place < 0 || setting < 0)
                return lf_status();
            lf_entry weight = fast_entry(context, place);
            if (!lf_check_setting_fits(name, value, &weight))
                return lf_status();
            if (writing)
                lf_number_or_tensor_store(&context->weight_states[place].settings[setting], value);
        }
    }
    return lf_status();
}

static void write_weights(const lf_context *context, lf_writes *writes) {
    if (context->outer)
        LF_FAIL(ARGUMENT, "a nested context's weights did not start as parameters: give them to "
                          "loft_inner_replace");
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        const lf_entry *target = &context->weights->entries[i];
        /* A weight that is as it started must not undo a change of the model since then. */
        if (context->weight_states[i].adapts || context->weight_states[i].has_changed)
            lf_writes_add(writes, target->ref, context->now[i].value, target->name);
    }
}

static void write_buffers(const lf_context *context, lf_writes *writes) {
    for (int i = 0; context->buffers && i < context->buffers->count && !lf_status(); i++) {
        int place = context->weights->count + i;
        const lf_entry *own = &context->buffers->entries[i];
        lf_writes_add(writes, context->outer ? context->outer->now[place] : own->ref,
                      lf_variable_value(context->now[place].node), own->name);
    }
}

/* Writes the optimizer's state together with the rest. */
static loft_status finish_with_state(const lf_context *context, lf_writes *writes) {
    size_t bytes = (size_t)context->weights->count * sizeof(lf_rule_state);
    lf_rule_state *live = context->optimizer->states, *next = lf_status() ? NULL : lf_new(bytes);
    for (int i = 0; next && i < context->weights->count; i++) {
        lf_rule_state_store(&next[i], &context->weight_states[i].state);
        if (context->weight_states[i].adapts)
            lf_state_guard(&next[i], &live[context->weight_states[i].in_optimizer]);
    }
    bool done = lf_writes_finish(writes) == LOFT_OK;
    for (int i = 0; next && i < context->weights->count; i++) {
        if (done && context->weight_states[i].adapts)
            lf_state_store_live(&live[context->weight_states[i].in_optimizer], &next[i]);
        lf_rule_state_store(&next[i], NULL);
    }
    if (done)
        context->optimizer->steps = context->optimizer_steps;
    lf_pool_give(next, bytes);
    return lf_status();
}

loft_status loft_inner_write_back(loft_inner inner, unsigned parts) {
    LF_ENTER();
    const lf_context *context = lf_use_context(inner);
    if (!context)
        return lf_status();
    if (parts == 0 || parts > (LOFT_WRITE_WEIGHTS | LOFT_WRITE_BUFFERS | LOFT_WRITE_STATE))
        return LF_FAIL(ARGUMENT, "%u is not a set of loft_write_back's parts", parts);
    if (parts & LOFT_WRITE_STATE &&
        lf_check_can_change(context->optimizer->realm, context->optimizer->seq, "an optimizer") &&
        !context->optimizer->params)
        LF_FAIL(ARGUMENT, "an optimizer without parameters has no state to write to");
    lf_writes writes = {0};
    if (parts & LOFT_WRITE_WEIGHTS)
        write_weights(context, &writes);
    if (parts & LOFT_WRITE_BUFFERS)
        write_buffers(context, &writes);
    return parts & LOFT_WRITE_STATE ? finish_with_state(context, &writes)
                                    : lf_writes_finish(&writes);
}
