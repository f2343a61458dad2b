/* One weight's step, and what a rule sees of it. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "nn/optim/optim.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"
#include <math.h>
#include <string.h>

void lf_rule_state_store(lf_rule_state *to, const lf_rule_state *from) {
    to->step = from ? from->step : 0;
    for (int i = 0; i < LOFT_MAX_STATE; i++)
        if (to->slots[i].is_set || (from && from->slots[i].is_set))
            lf_number_or_tensor_store(&to->slots[i],
                                      from ? from->slots[i] : (lf_number_or_tensor){0});
}

void lf_stage_rule_state(lf_transaction *writes, lf_rule_state *live, const lf_rule_state *next) {
    LF_STAGE(writes, live->step, next->step);
    for (int i = 0; i < LOFT_MAX_STATE; i++) {
        lf_number_or_tensor *slot = &live->slots[i];
        if (!slot->is_set && !next->slots[i].is_set)
            continue;
        LF_STAGE(writes, slot->is_set, next->slots[i].is_set);
        LF_STAGE(writes, slot->is_root, next->slots[i].is_root);
        LF_STAGE(writes, slot->number, next->slots[i].number);
        lf_stage_value(writes, &slot->ref.value, next->slots[i].ref.value,
                       LOFT_MEMORY_OPTIMIZER_STATE);
    }
}

static loft_tensor in_working_type(const loft_update *update, loft_tensor x) {
    loft_dtype dtype = update->is_wide ? LOFT_F64 : loft_dtype_of(update->weight);
    return loft_dtype_of(x) == dtype ? x : loft_cast(x, dtype);
}

static bool holds_tensor(lf_number_or_tensor held) {
    return held.ref.value || held.ref.node;
}

/* What is computed from settings alone stays out of the formula, since it is mostly scalars. */
static lf_symbol symbol_of(const loft_update *update, loft_tensor x, bool is_state) {
    bool joins =
        is_state && update->formula && lf_dims_equal(loft_shape(x), update->formula->desc.shape);
    return lf_input(joins ? update->formula : NULL, in_working_type(update, x));
}

static lf_term term_of(const loft_update *update, lf_number_or_tensor held, bool is_state) {
    if (!holds_tensor(held))
        return number(held.number);
    lf_symbol x = symbol_of(update, lf_share(held.ref), is_state);
    if (!held.is_root)
        return tensor(x);
    return update->is_wide ? lf_times(tensor(x), tensor(x)) : rooted(x);
}

lf_term lf_setting_of(const loft_update *update, const char *name) {
    int setting = lf_find_setting(&update->optimizer->rule, name);
    if (setting < 0)
        return number(0);
    lf_term value = term_of(update, update->settings[setting], false);
    return setting == LF_LR ? lf_times(number(update->lr_factor), value) : value;
}

static lf_number_or_tensor *find_slot(const loft_update *update, const char *name) {
    const lf_rule *rule = &update->optimizer->rule;
    for (int i = 0; name && i < LOFT_MAX_STATE && rule->state[i]; i++)
        if (!strcmp(rule->state[i], name))
            return &update->state->slots[i];
    lf_text names = {""};
    for (int i = 0; i < LOFT_MAX_STATE && rule->state[i]; i++)
        lf_text_append(&names, rule->state[i]);
    LF_FAIL(ARGUMENT, "\"%s\" is not among the state of %s: %s", name ? name : "", rule->name,
            names.text);
    return NULL;
}

bool lf_remembers(const loft_update *update, const char *name) {
    const lf_number_or_tensor *slot = find_slot(update, name);
    return slot && slot->is_set;
}

lf_term lf_recall(const loft_update *update, const char *name, lf_term initial) {
    const lf_number_or_tensor *slot = find_slot(update, name);
    return slot && slot->is_set ? term_of(update, *slot, true) : initial;
}

lf_term lf_recall_square(const loft_update *update, const char *name, lf_term initial) {
    const lf_number_or_tensor *slot = find_slot(update, name);
    if (slot && holds_tensor(*slot) && !slot->is_root && !update->is_wide)
        return rooted(symbol_of(update, lf_safe_sqrt(lf_share(slot->ref)), true));
    return lf_recall(update, name, initial);
}

static void store_tensor(lf_number_or_tensor *slot, loft_tensor x) {
    lf_ref ref = lf_resolve(x);
    ref.node = lf_is_recording() ? ref.node : NULL;
    lf_ref_store(&slot->ref, ref);
}

lf_term lf_remember(loft_update *update, const char *name, lf_term value) {
    lf_number_or_tensor *slot = find_slot(update, name);
    if (!slot)
        return value;
    bool is_root = !is_number(value) && value.form != LF_PLAIN;
    lf_number_or_tensor_store(slot, (lf_number_or_tensor){true, value.scale, .is_root = is_root});
    if (is_number(value))
        return value;
    lf_symbol x = lf_symbol_of(is_root ? lf_root(value) : value, value.x);
    if (x.formula)
        update->remembered[slot - update->state->slots] = x;
    else
        store_tensor(slot, x.tensor);
    return is_root ? rooted(x) : tensor(x);
}

void lf_forget(loft_update *update, const char *name) {
    lf_number_or_tensor *slot = find_slot(update, name);
    if (slot)
        lf_number_or_tensor_store(slot, (lf_number_or_tensor){0});
}

static bool check_update(const loft_update *update) {
    if (update)
        return true;
    return LF_REFUSE(ARGUMENT, "the update is null");
}

loft_tensor loft_update_setting(loft_update *update, const char *name) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!check_update(update))
        return LOFT_NONE;
    lf_symbol setting = lf_symbol_of(lf_setting_of(update, name), lf_plain(update->weight));
    return LF_RESULT(frame, lf_tensor_behind(setting));
}

loft_tensor loft_update_state(loft_update *update, const char *name) {
    LF_ENTER();
    const lf_number_or_tensor *slot =
        check_update(update) && !lf_status() ? find_slot(update, name) : NULL;
    if (!slot)
        return LOFT_NONE;
    return slot->is_set ? lf_share(slot->ref) : loft_full_like(update->weight, 0);
}

loft_status loft_update_set_state(loft_update *update, const char *name, loft_tensor value) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    if (check_update(update) && lf_find_ref(value))
        lf_remember(update, name, tensor(lf_plain(value)));
    return lf_status();
}

const char *loft_update_name(loft_update *update) {
    LF_ENTER();
    return check_update(update) ? update->name : "";
}

int64_t loft_update_step(loft_update *update) {
    LF_ENTER();
    return check_update(update) ? update->state->step : 0;
}

static loft_tensor run_custom(loft_update *update, loft_tensor grad) {
    const loft_rule *rule = &update->optimizer->custom;
    LF_CALLBACK(frame);
    loft_tensor weight = lf_share(lf_resolve(update->weight)),
                own_grad = lf_share(lf_resolve(grad));
    return lf_status() ? LOFT_NONE
                       : LF_RESULT(frame, rule->update(update, weight, own_grad, rule->user));
}

/* The new weight and the new state are the results of one formula. */
static loft_tensor run_formula(loft_update *update, loft_tensor weight, loft_tensor grad) {
    if (lf_status())
        return LOFT_NONE;
    const lf_rule *rule = &update->optimizer->rule;
    lf_tensor_desc desc;
    lf_set_desc(&desc, &lf_resolve(weight).value->array);
    lf_formula room;
    update->formula = lf_formula_start(&room, rule->name, &desc);
    lf_symbol w = lf_input(update->formula, weight), g = lf_spare_input(update->formula, grad);
    lf_symbol results[LOFT_MAX_STATE + 1];
    results[LOFT_MAX_STATE] = lf_symbol_of(rule->update(update, tensor(w), tensor(g)), g);
    memcpy(results, update->remembered, sizeof update->remembered);
    loft_tensor out[LOFT_MAX_STATE + 1];
    lf_formula_finish(update->formula, results, LOFT_MAX_STATE + 1, out);
    update->formula = NULL;
    for (int i = 0; i < LOFT_MAX_STATE; i++)
        if (out[i].id)
            store_tensor(&update->state->slots[i], out[i]);
    return out[LOFT_MAX_STATE];
}

static loft_tensor run_stock(loft_update *update, loft_tensor grad) {
    const lf_rule *rule = &update->optimizer->rule;
    for (int i = 0; i < LOFT_MAX_SETTINGS && rule->settings[i].name; i++)
        update->is_wide |=
            rule->settings[i].widens && holds_tensor(update->settings[LF_COMMON_SETTINGS + i]);
    if (!update->is_wide)
        return run_formula(update, update->weight, grad);
    loft_tensor w = in_working_type(update, update->weight), g = in_working_type(update, grad);
    return loft_cast(run_formula(update, w, g), loft_dtype_of(update->weight));
}

static bool check_like_weight(const loft_update *update, loft_tensor x, const char *what) {
    lf_tensor_desc own, other;
    if (lf_status() || !lf_describe(update->weight, &own) || !lf_describe(x, &other))
        return false;
    if (!lf_dims_equal(own.shape, other.shape))
        LF_FAIL(SHAPE, "\"%s\" has the shape %s, but its %s has %s", update->name,
                lf_dims_text(own.shape).text, what, lf_dims_text(other.shape).text);
    else if (own.dtype != other.dtype)
        LF_FAIL(DTYPE, "\"%s\" is %s, but its %s is %s", update->name, lf_dtype_name(own.dtype),
                what, lf_dtype_name(other.dtype));
    return !lf_status();
}

/* Zero times each element sums to NaN exactly if one of them is not finite. */
static bool check_finite(const loft_update *update, loft_tensor grad) {
    const lf_value *value = lf_resolve(grad).value;
    if (value && value->lanes > 1)
        LF_FAIL(SCOPE, "refuse_nonfinite reads each gradient, so it cannot run in lanes");
    else if (isnan(loft_item(loft_sum(lf_affine(loft_detach(grad), 0, 0)))))
        LF_FAIL(NONFINITE, "the gradient of \"%s\" is not finite", update->name);
    return !lf_status();
}

loft_tensor lf_update_weight(loft_update *update, loft_tensor grad) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_slot *given = lf_slot_find(grad.id, &lf_tensor_type);
    if (given)
        lf_slot_move(given, &frame);
    if (!given || !check_like_weight(update, grad, "gradient") ||
        (update->settings[LF_REFUSE_NONFINITE].number != 0 && !check_finite(update, grad)))
        return LOFT_NONE;
    lf_set_device(loft_device_of(update->weight).id);
    update->state->step++;
    grad = update->settings[LF_MAXIMIZE].number != 0 ? loft_neg(grad) : grad;
    const lf_rule *rule = &update->optimizer->rule;
    loft_tensor next = rule->update ? run_stock(update, grad) : run_custom(update, grad);
    if (!next.id)
        LF_FAIL(ARGUMENT, "the rule %s returned nothing for \"%s\"", rule->name, update->name);
    check_like_weight(update, next, "new value");
    return LF_RESULT(frame, next);
}
