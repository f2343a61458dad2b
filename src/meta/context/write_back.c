/* Writing a context's weights, buffers and optimizer state back to where they came from. */
#include "core/graph/variable.h"
#include "meta/context/context.h"

static void stage_weights(lf_transaction *writes, const lf_context *context) {
    if (context->outer)
        LF_FAIL(ARGUMENT, "a nested context's weights did not start as parameters: give them to "
                          "loft_inner_replace");
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        const lf_entry *target = &context->weights->entries[i];
        /* A weight that is as it started must not undo a change of the model since then. */
        if (context->weight_states[i].adapts || context->weight_states[i].has_changed)
            lf_stage_variable(writes, target->ref, context->now[i].value, target->name);
    }
}

static void stage_buffers(lf_transaction *writes, const lf_context *context) {
    for (int i = 0; context->buffers && i < context->buffers->count && !lf_status(); i++) {
        int place = context->weights->count + i;
        const lf_entry *own = &context->buffers->entries[i];
        lf_stage_variable(writes, context->outer ? context->outer->now[place] : own->ref,
                          lf_variable_value(context->now[place].node), own->name);
    }
}

static void stage_state(lf_transaction *writes, const lf_context *context) {
    lf_optimizer *optimizer = context->optimizer;
    if (lf_may_change(optimizer->origin, "an optimizer") && !optimizer->params)
        LF_FAIL(ARGUMENT, "an optimizer without parameters has no state to write to");
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        const lf_weight_state *own = &context->weight_states[i];
        if (own->adapts)
            lf_stage_rule_state(writes, &optimizer->states[own->in_optimizer], &own->state);
    }
    LF_STAGE(writes, optimizer->steps, context->optimizer_steps);
}

loft_status loft_inner_write_back(loft_inner inner, unsigned parts) {
    LF_ENTER();
    const lf_context *context = lf_use_context(inner);
    if (!context)
        return lf_status();
    if (parts == 0 || parts > (LOFT_WRITE_WEIGHTS | LOFT_WRITE_BUFFERS | LOFT_WRITE_STATE))
        return LF_FAIL(ARGUMENT, "%u is not a set of loft_write_back's parts", parts);
    lf_transaction writes = {0};
    if (parts & LOFT_WRITE_STATE)
        stage_state(&writes, context);
    if (parts & LOFT_WRITE_WEIGHTS)
        stage_weights(&writes, context);
    if (parts & LOFT_WRITE_BUFFERS)
        stage_buffers(&writes, context);
    return lf_commit(&writes);
}
