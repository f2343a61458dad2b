/* An optimizer's settings and its schedule. */
#include "core/base/options.h"
#include "core/graph/pattern.h"
#include "core/graph/variable.h"
#include "nn/optim/groups.h"

#include <math.h>
#include <string.h>

const lf_type lf_optimizer_type = {"optimizer"};

static const lf_setting *setting_at(const lf_rule *rule, int index) {
    static const lf_setting common[] = {
        {"lr"}, {"maximize", 0, LF_SWITCH}, {"refuse_nonfinite", 0, LF_SWITCH}};
    return index < LF_COMMON_SETTINGS ? &common[index]
                                      : &rule->settings[index - LF_COMMON_SETTINGS];
}

int lf_find_setting(const lf_rule *rule, const char *name) {
    for (int i = 0; name && i < LF_MAX_SETTINGS && setting_at(rule, i)->name; i++)
        if (!strcmp(setting_at(rule, i)->name, name))
            return i;
    lf_text names = {""};
    for (int i = 0; i < LF_MAX_SETTINGS && setting_at(rule, i)->name; i++)
        lf_text_append(&names, setting_at(rule, i)->name);
    LF_FAIL(ARGUMENT, "\"%s\" is not among the settings of %s: %s", name ? name : "", rule->name,
            names.text);
    return -1;
}

static bool check_number(const lf_setting *setting, double x) {
    static const char *const ranges[] = {"0 or more", "in [0, 1)", "in [0, 1]", "0 or 1",
                                         "a number"};
    bool fits[] = {x >= 0, x >= 0 && x < 1, x >= 0 && x <= 1, x == 0 || x == 1, !isnan(x)};
    if (fits[setting->range])
        return true;
    return LF_REFUSE(ARGUMENT, "%s is %g, but must be %s", setting->name, x,
                     ranges[setting->range]);
}

int lf_check_setting(const lf_rule *rule, const char *name, lf_number_or_tensor value) {
    int index = lf_find_setting(rule, name);
    const lf_value *given = lf_current(value.ref).value;
    if (index < 0 || !given)
        return index >= 0 && check_number(setting_at(rule, index), value.number) ? index : -1;
    if (setting_at(rule, index)->range == LF_SWITCH)
        LF_FAIL(ARGUMENT, "%s is a switch, which cannot be a tensor", name);
    else if (!lf_is_float_type(given->array.dtype))
        LF_FAIL(DTYPE, "%s is %s, not a float", name, lf_dtype_name(given->array.dtype));
    return lf_status() ? -1 : index;
}

bool lf_check_setting_fits(const char *setting, lf_number_or_tensor value, const lf_entry *weight) {
    const lf_value *given = lf_current(value.ref).value, *own = lf_value_of(weight->ref);
    if (!given || lf_broadcasts_to(lf_shape_of(&given->array), lf_shape_of(&own->array)))
        return true;
    return LF_REFUSE(SHAPE, "%s has the shape %s, which does not broadcast to \"%s\" %s", setting,
                     LF_SHAPE_TEXT(&given->array), weight->name, LF_SHAPE_TEXT(&own->array));
}

void lf_resolve_settings(const lf_optimizer *optimizer, const char *weight,
                         lf_number_or_tensor *settings) {
    for (int i = 0; i < LF_MAX_SETTINGS; i++)
        settings[i] = (lf_number_or_tensor){true, setting_at(&optimizer->rule, i)->initial};
    lf_apply_groups(&optimizer->groups, weight, settings);
}

static loft_status set(loft_optim optim, const char *pattern, const char *name,
                       lf_number_or_tensor value) {
    lf_optimizer *optimizer = lf_own_optimizer(optim);
    int setting = optimizer ? lf_check_setting(&optimizer->rule, name, value) : -1;
    if (setting < 0)
        return lf_status();
    const lf_table *params = optimizer->params;
    if (params && lf_check_pattern(params, pattern))
        LF_FOR_MATCHES(i, params, pattern)
            lf_check_setting_fits(name, value, &params->entries[i]);
    if (!lf_status())
        lf_add_group(&optimizer->groups, pattern, setting, value);
    return lf_status();
}

loft_status loft_optim_set(loft_optim optim, const char *pattern, const char *name, double value) {
    LF_ENTER();
    return set(optim, pattern, name, (lf_number_or_tensor){true, value});
}

loft_status loft_optim_set_tensor(loft_optim optim, const char *pattern, const char *name,
                                  loft_tensor value) {
    LF_ENTER();
    const lf_ref *ref = lf_find_ref(value);
    if (ref && ref->value && ref->node)
        return LF_FAIL(ARGUMENT, "an optimizer cannot hold a tensor with a graph: give it to "
                                 "loft_inner_set_tensor");
    return ref ? set(optim, pattern, name, (lf_number_or_tensor){.is_set = true, .ref = *ref})
               : lf_status();
}

loft_status loft_optim_set_schedule(loft_optim optim, const loft_schedule *schedule) {
    LF_ENTER();
    lf_optimizer *optimizer = lf_own_optimizer(optim);
    loft_schedule given;
    if (!optimizer || !lf_read_options(&given, sizeof given, schedule, __func__))
        return lf_status();
    if ((unsigned)given.decay > LOFT_DECAY_COSINE)
        return LF_FAIL(ARGUMENT, "%d is not a loft_decay", (int)given.decay);
    if (given.warmup_steps < 0 || !(given.factor >= 0) || (given.decay && given.period < 1))
        return LF_FAIL(ARGUMENT, "a schedule's warm-up and factor are 0 or more, and a decay's "
                                 "period is 1 or more");
    if (given.decay == LOFT_DECAY_STEP && given.factor == 0)
        return LF_FAIL(ARGUMENT, "a step decay needs a factor above 0");
    optimizer->schedule = given;
    return LOFT_OK;
}

double lf_schedule_factor(const loft_schedule *schedule, int64_t steps) {
    if (steps < schedule->warmup_steps)
        return (double)(steps + 1) / (double)schedule->warmup_steps;
    if (schedule->decay == LOFT_DECAY_NONE)
        return 1;
    double periods = (double)(steps - schedule->warmup_steps) / (double)schedule->period;
    if (schedule->decay == LOFT_DECAY_STEP)
        return pow(schedule->factor, floor(periods));
    return schedule->factor + (1 - schedule->factor) * (1 + cos(M_PI * fmin(periods, 1))) / 2;
}
