#include "nn/optim/groups.h"

#include "core/base/strings.h"
#include "core/graph/pattern.h"

#include <string.h>

/* One setting, for the weights that match a pattern. */
typedef struct lf_group {
    char *pattern; /* null for all */
    int setting;
    lf_number_or_tensor value;
} lf_group;

/* The settings that were given for one name. A later group that matches it unsets them. */
typedef struct lf_own_settings {
    char *name;
    lf_number_or_tensor values[LF_MAX_SETTINGS];
} lf_own_settings;

static void free_group(const lf_group *old) {
    lf_string_free(old->pattern);
    lf_ref_release(old->value.ref);
}

static bool hides(const lf_group *newer, const lf_group *older) {
    bool covers = !newer->pattern || (older->pattern && !strcmp(older->pattern, newer->pattern));
    return newer->setting == older->setting && covers;
}

/* So that setting lr at every step takes no memory. */
static void drop_hidden(lf_groups *groups, const lf_group *newer) {
    size_t count = groups->patterns.count;
    groups->patterns.count = 0;
    for (size_t i = 0; i < count; i++) {
        lf_group older = groups->patterns.items[i];
        if (hides(newer, &older))
            free_group(&older);
        else
            LF_APPEND(groups->patterns, older);
    }
    for (size_t i = 0; i < groups->named.count; i++) {
        lf_own_settings *own = &groups->named.items[i];
        if (lf_matches(newer->pattern, own->name))
            lf_number_or_tensor_store(&own->values[newer->setting], (lf_number_or_tensor){0});
    }
}

/* Null with the error recorded. */
static lf_own_settings *own_settings(lf_groups *groups, const char *name) {
    uint64_t key;
    int64_t place = LF_FIND_NAME(&groups->places, groups->named, lf_name_of(name), &key);
    if (place >= 0)
        return &groups->named.items[place];
    size_t count = groups->named.count;
    if (!LF_RESERVE(groups->named, count + 1) || !lf_dict_reserve(&groups->places, count + 1))
        return NULL;
    char *copy = lf_string_copy(name);
    if (!copy)
        return NULL;
    lf_dict_put(&groups->places, key, (int64_t)count);
    LF_APPEND(groups->named, (lf_own_settings){copy});
    return &LF_LAST(groups->named);
}

void lf_add_group(lf_groups *groups, const char *pattern, int setting, lf_number_or_tensor value) {
    if (lf_is_plain_name(pattern)) {
        lf_own_settings *own = own_settings(groups, pattern);
        if (own)
            lf_number_or_tensor_store(&own->values[setting], value);
        return;
    }
    if (!LF_RESERVE(groups->patterns, groups->patterns.count + 1))
        return;
    lf_group added = {pattern ? lf_string_copy(pattern) : NULL, setting};
    if (pattern && !added.pattern)
        return;
    lf_number_or_tensor_store(&added.value, value);
    drop_hidden(groups, &added);
    LF_APPEND(groups->patterns, added);
}

void lf_apply_groups(const lf_groups *groups, const char *weight, lf_number_or_tensor *settings) {
    for (size_t i = 0; i < groups->patterns.count; i++) {
        const lf_group *group = &groups->patterns.items[i];
        if (lf_matches(group->pattern, weight))
            settings[group->setting] = group->value;
    }
    if (groups->named.count == 0)
        return;
    int64_t place = LF_FIND_NAME(&groups->places, groups->named, lf_name_of(weight), NULL);
    for (int i = 0; place >= 0 && i < LF_MAX_SETTINGS; i++)
        if (groups->named.items[place].values[i].is_set)
            settings[i] = groups->named.items[place].values[i];
}

static bool sets_any(const lf_own_settings *own) {
    for (int i = 0; i < LF_MAX_SETTINGS; i++)
        if (own->values[i].is_set)
            return true;
    return false;
}

bool lf_check_groups(const lf_groups *groups, const lf_table *weights) {
    for (size_t i = 0; i < groups->patterns.count; i++)
        if (!lf_check_pattern(weights, groups->patterns.items[i].pattern))
            return false;
    for (size_t i = 0; i < groups->named.count; i++) {
        const lf_own_settings *own = &groups->named.items[i];
        if (sets_any(own) && !lf_check_pattern(weights, own->name))
            return false;
    }
    return true;
}

void lf_free_groups(lf_groups *groups) {
    for (size_t i = 0; i < groups->patterns.count; i++)
        free_group(&groups->patterns.items[i]);
    for (size_t i = 0; i < groups->named.count; i++) {
        lf_string_free(groups->named.items[i].name);
        for (int setting = 0; setting < LF_MAX_SETTINGS; setting++)
            lf_ref_release(groups->named.items[i].values[setting].ref);
    }
    LF_LIST_FREE(groups->patterns);
    LF_LIST_FREE(groups->named);
    lf_dict_free(&groups->places);
}
