/* Making optimizers, and their ordinary step. */
#include "nn/optim/optim.h"

#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/graph/variable.h"
#include "nn/optim/groups.h"

#include <string.h>

static size_t state_bytes(const lf_optimizer *optimizer) {
    return optimizer->params ? (size_t)optimizer->params->count * sizeof(lf_rule_state) : 0;
}

static void destroy_optimizer(void *object) {
    lf_optimizer *optimizer = object;
    for (int i = 0; optimizer->states && i < optimizer->params->count; i++)
        for (int slot = 0; slot < LOFT_MAX_STATE; slot++)
            lf_value_unhold(optimizer->states[i].slots[slot].ref.value,
                            LOFT_MEMORY_OPTIMIZER_STATE);
    lf_pool_give(optimizer->states, state_bytes(optimizer));
    lf_free_groups(&optimizer->groups);
    lf_dict_free(&optimizer->places);
    lf_object_release(optimizer->params);
    lf_pool_give(optimizer, sizeof *optimizer);
}

static void take_params(lf_optimizer *optimizer, lf_table *params) {
    optimizer->params = lf_object_retain(params);
    optimizer->states = params ? lf_new(state_bytes(optimizer)) : NULL;
    if (!optimizer->states)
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
    loft_optim optim = {lf_wrap_object(optimizer, &lf_optimizer_type)};
    if (!optim.id)
        return optim;
    optimizer->origin = lf_origin_new();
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
    return (loft_optim){lf_keep_shared(optim.id, &lf_optimizer_type, "an optimizer")};
}

static void stage_update(lf_transaction *writes, lf_optimizer *optimizer, int place,
                         lf_value *grad) {
    LF_FRAME_OR_RETURN(frame, );
    lf_set_recording(false);
    const lf_entry *param = &optimizer->params->entries[place];
    lf_number_or_tensor settings[LF_MAX_SETTINGS];
    lf_resolve_settings(optimizer, param->name, settings);
    for (int i = 0; i < LF_MAX_SETTINGS; i++)
        lf_pin(settings[i].ref);
    lf_rule_state state = {0};
    lf_rule_state_store(&state, &optimizer->states[place]);
    loft_update update = {.optimizer = optimizer,
                          .name = param->name,
                          .settings = settings,
                          .lr_factor = lf_schedule_factor(&optimizer->schedule, optimizer->steps),
                          .state = &state,
                          .weight = lf_share_value(lf_variable_value(param->ref.node))};
    loft_tensor next = lf_update_weight(&update, lf_share_value(grad));
    lf_stage_rule_state(writes, &optimizer->states[place], &state);
    lf_stage_variable(writes, param->ref, lf_resolve(next).value, param->name);
    lf_rule_state_store(&state, NULL);
}

static loft_status step(lf_optimizer *optimizer, const lf_table *grads) {
    const lf_table *params = optimizer->params;
    lf_transaction writes = {0};
    bool any = false;
    for (int i = 0; i < grads->count && !lf_status(); i++) {
        int place = lf_table_require(params, grads->entries[i].name, "the optimizer's parameters");
        if (place < 0 || !params->entries[place].ref.node->variable.trainable)
            continue;
        stage_update(&writes, optimizer, place, lf_value_of(grads->entries[i].ref));
        any = true;
    }
    if (!any)
        LF_FAIL(GRADIENT, "no parameter of the optimizer has a gradient: call loft_backward first");
    for (int i = 0; i < params->count; i++)
        lf_stage_no_grad(&writes, params->entries[i].ref.node);
    LF_STAGE(&writes, optimizer->steps, optimizer->steps + 1);
    return lf_commit(&writes);
}

/* Holds the optimizer in the innermost scope, since a rule of the user's can release anything. */
static lf_optimizer *stepping_optimizer(loft_optim optim) {
    lf_optimizer *optimizer = lf_own_optimizer(optim);
    if (optimizer && !optimizer->params)
        LF_FAIL(ARGUMENT, "an optimizer without parameters can only step in a context");
    for (int i = 0; optimizer && optimizer->params && i < optimizer->params->count; i++)
        lf_check_inside(optimizer->params->entries[i].ref.node->origin, "a parameter");
    lf_pin_object(optimizer);
    return lf_status() ? NULL : optimizer;
}

loft_status loft_optim_step_from(loft_optim optim, loft_params grads) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_optimizer *optimizer = stepping_optimizer(optim);
    lf_table *table = lf_use_table(grads);
    if (!optimizer || !table || !lf_pin_object(table))
        return lf_status();
    return step(optimizer, table);
}

loft_status loft_optim_step(loft_optim optim) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_optimizer *optimizer = stepping_optimizer(optim);
    if (!optimizer)
        return lf_status();
    loft_params params = lf_table_share(optimizer->params);
    return loft_optim_step_from(optim, loft_params_stored_grads(params));
}

loft_params loft_optim_state(loft_optim optim) {
    LF_ENTER();
    const lf_optimizer *optimizer = lf_find_object(optim.id, &lf_optimizer_type);
    lf_table *table = optimizer ? lf_table_new() : NULL;
    for (int i = 0; table && optimizer->params && i < optimizer->params->count; i++)
        lf_list_state(table, &optimizer->rule, optimizer->params->entries[i].name,
                      &optimizer->states[i]);
    return lf_table_wrap(table);
}
