/* Making optimizers, and their ordinary step. */
#include "nn/optim/optim.h"

#include "core/graph/journal.h"
#include "core/graph/variable.h"

#include <string.h>

static size_t state_bytes(const lf_optimizer *optimizer) {
    return optimizer->params ? (size_t)optimizer->params->count * sizeof(lf_rule_state) : 0;
}

static void destroy_optimizer(void *object) {
    lf_optimizer *optimizer = object;
    for (int i = 0; optimizer->states && i < optimizer->params->count; i++)
        lf_state_store_live(&optimizer->states[i], NULL);
    lf_pool_give(optimizer->states, state_bytes(optimizer));
    lf_free_groups(&optimizer->groups);
    lf_dict_free(&optimizer->places);
    lf_object_release(optimizer->params);
    lf_pool_give(optimizer, sizeof *optimizer);
}

static void take_params(lf_optimizer *optimizer, lf_table *params) {
    optimizer->params = lf_object_retain(params);
    if (!params || !(optimizer->states = lf_new(state_bytes(optimizer))))
        return;
    if (params->count == 0)
        LF_FAIL(ARGUMENT, "the table of parameters is empty");
    for (int i = 0; i < params->count && !lf_status(); i++) {
        const lf_entry *entry = &params->entries[i];
        int64_t twin = lf_dict_get(&optimizer->places, (uintptr_t)entry->ref.node);
        if (twin >= 0)
            LF_FAIL(ARGUMENT, "\"%s\" and \"%s\" are one parameter: list it once",
                    params->entries[twin].name, entry->name);
        else if (lf_check_parameter(entry->ref, entry->name))
            lf_dict_put(&optimizer->places, (uintptr_t)entry->ref.node, i);
    }
}

static loft_optim new_optimizer(const lf_rule *rule, const loft_rule *custom, loft_params params,
                                double lr) {
    LF_FRAME_OR_RETURN(frame, (loft_optim){0});
    lf_optimizer *optimizer = lf_object_new(sizeof *optimizer, destroy_optimizer);
    loft_optim optim = {lf_wrap_object(optimizer, LF_OPTIMIZER)};
    if (!optim.id)
        return optim;
    optimizer->realm = lf_realm_here()->id;
    optimizer->seq = ++lf_thread.seq;
    optimizer->rule = *rule;
    optimizer->custom = custom ? *custom : (loft_rule){0};
    if (params.id)
        take_params(optimizer, lf_find_table(params));
    loft_optim_set(optim, NULL, "lr", lr);
    return (loft_optim){lf_hand_out(&frame, optim.id)};
}

loft_optim loft_optim_new(const char *rule, loft_params params, double lr) {
    LF_ENTER();
    const lf_rule *found = lf_find_rule(rule);
    return found ? new_optimizer(found, NULL, params, lr) : (loft_optim){0};
}

loft_optim loft_sgd(loft_params params, double lr) {
    LF_ENTER();
    return loft_optim_new("sgd", params, lr);
}

loft_optim loft_adam(loft_params params, double lr) {
    LF_ENTER();
    return loft_optim_new("adam", params, lr);
}

loft_optim loft_optim_custom(const loft_rule *rule, loft_params params, double lr) {
    LF_ENTER();
    loft_rule given;
    if (lf_read_options(&given, sizeof given, rule, __func__) && !given.update)
        LF_FAIL(ARGUMENT, "a rule needs an update function");
    lf_rule own = {.name = given.name ? given.name : "the rule"};
    for (int i = 0; i < LOFT_MAX_SETTINGS && given.settings[i].name; i++) {
        own.settings[i] =
            (lf_setting){given.settings[i].name, given.settings[i].initial, LF_ANY_NUMBER};
        if (lf_find_setting(&own, own.settings[i].name) != LF_COMMON_SETTINGS + i)
            LF_FAIL(ARGUMENT, "the rule already has a setting \"%s\"", own.settings[i].name);
    }
    for (int i = 0; i < LOFT_MAX_STATE && given.state[i]; i++) {
        own.state[i] = given.state[i];
        if (!strcmp(given.state[i], "step"))
            LF_FAIL(ARGUMENT, "the state \"step\" is loft's own: see loft_update_step");
    }
    return new_optimizer(&own, &given, params, lr);
}

loft_optim loft_optim_keep(loft_optim optim) {
    LF_ENTER();
    lf_optimizer *optimizer = lf_use_optimizer(optim);
    if (optimizer && lf_realm_here()->lanes > 1)
        LF_FAIL(SCOPE, "an optimizer cannot be kept from lanes");
    return (loft_optim){lf_status() ? 0
                                    : lf_keep_object(lf_object_retain(optimizer), LF_OPTIMIZER)};
}

lf_optimizer *lf_own_optimizer(loft_optim optim) {
    lf_optimizer *optimizer = lf_use_optimizer(optim);
    return optimizer && lf_check_can_change(optimizer->realm, optimizer->seq, "an optimizer")
               ? optimizer
               : NULL;
}

/* Prepares one parameter's step in `writes` and `state`; false if it is frozen. */
static bool prepare(const lf_optimizer *optimizer, int place, lf_value *grad, lf_rule_state *state,
                    lf_writes *writes) {
    const lf_entry *param = &optimizer->params->entries[place];
    if (!param->ref.node->variable.trainable)
        return false;
    LF_FRAME_OR_RETURN(frame, false);
    frame.records = false;
    lf_number_or_tensor settings[LF_MAX_SETTINGS];
    lf_resolve_settings(optimizer, param->name, settings);
    for (int i = 0; i < LF_MAX_SETTINGS; i++) /* the frame holds them, whatever the rule sets */
        if (settings[i].ref.value || settings[i].ref.node)
            lf_share(settings[i].ref);
    loft_update update = {
        optimizer, param->name,
        settings,  lf_schedule_factor(&optimizer->schedule, optimizer->steps),
        state,     lf_share((lf_ref){.value = lf_variable_value(param->ref.node)})};
    loft_tensor next = lf_update_weight(&update, lf_share((lf_ref){.value = grad}));
    lf_state_guard(state, &optimizer->states[place]);
    return lf_writes_add(writes, param->ref, lf_resolve(next).value, param->name);
}

static loft_status step(lf_optimizer *optimizer, const lf_table *grads) {
    const lf_table *params = optimizer->params;
    lf_rule_state *next = lf_new(state_bytes(optimizer));
    if (!next)
        return lf_status();
    for (int i = 0; i < params->count; i++)
        lf_rule_state_store(&next[i], &optimizer->states[i]);
    lf_writes writes = {0};
    bool any = false;
    for (int i = 0; i < grads->count && !lf_status(); i++) {
        int place = lf_table_require(params, grads->entries[i].name, "the optimizer's parameters");
        if (place >= 0)
            any |= prepare(optimizer, place, lf_value_of(grads->entries[i].ref), &next[place],
                           &writes);
    }
    if (!any)
        LF_FAIL(GRADIENT, "no parameter of the optimizer has a gradient: call loft_backward first");
    bool done = lf_writes_finish(&writes) == LOFT_OK;
    for (int i = 0; i < params->count; i++) {
        if (done) {
            lf_state_store_live(&optimizer->states[i], &next[i]);
            lf_value_store(&params->entries[i].ref.node->variable.grad, NULL,
                           LOFT_MEMORY_GRADIENTS);
        }
        lf_rule_state_store(&next[i], NULL);
    }
    optimizer->steps += done;
    lf_pool_give(next, state_bytes(optimizer));
    return lf_status();
}

/* Holds the optimizer in the innermost scope, since a rule of the user's can release anything. */
static lf_optimizer *stepping_optimizer(loft_optim optim) {
    lf_optimizer *optimizer = lf_own_optimizer(optim);
    if (optimizer && !optimizer->params)
        LF_FAIL(ARGUMENT, "an optimizer without parameters can only step in a context");
    for (int i = 0; optimizer && optimizer->params && i < optimizer->params->count; i++)
        lf_check_inside(optimizer->params->entries[i].ref.node->realm, "a parameter");
    return !lf_status() && lf_wrap_object(lf_object_retain(optimizer), LF_OPTIMIZER) ? optimizer
                                                                                     : NULL;
}

loft_status loft_optim_step_from(loft_optim optim, loft_params grads) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_optimizer *optimizer = stepping_optimizer(optim);
    lf_table *table = lf_use_table(grads);
    return optimizer && lf_table_wrap(lf_object_retain(table)).id ? step(optimizer, table)
                                                                  : lf_status();
}

loft_status loft_optim_step(loft_optim optim) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_optimizer *optimizer = stepping_optimizer(optim);
    if (!optimizer)
        return lf_status();
    loft_params params = lf_table_wrap(lf_object_retain(optimizer->params));
    return loft_optim_step_from(optim, loft_params_stored_grads(params));
}

loft_params loft_optim_state(loft_optim optim) {
    LF_ENTER();
    const lf_optimizer *optimizer = lf_find_object(optim.id, LF_OPTIMIZER);
    lf_table *table = optimizer ? lf_table_new() : NULL;
    for (int i = 0; table && optimizer->params && i < optimizer->params->count; i++)
        lf_list_state(table, &optimizer->rule, optimizer->params->entries[i].name,
                      &optimizer->states[i]);
    return lf_table_wrap(table);
}
