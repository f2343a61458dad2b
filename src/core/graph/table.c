#include "core/graph/table.h"

#include "loft/scope.h"

#include <string.h>

static void destroy_table(void *object) {
    lf_table *table = object;
    for (int i = 0; i < table->count; i++) {
        lf_string_free(table->entries[i].name);
        if (table->kept)
            lf_value_unhold(table->entries[i].ref.value, LOFT_MEMORY_KEPT);
        else
            lf_ref_release(table->entries[i].ref);
    }
    lf_list_free(&table->list);
    lf_dict_free(&table->places);
    lf_pool_give(table, sizeof *table);
}

lf_table *lf_table_new(void) {
    static lf_entry none[1];
    lf_table *table = lf_object_new(sizeof *table, destroy_table);
    if (table)
        table->entries = none;
    return table;
}

/* Leaves in `key` the name's key: its hash, or the next free one if another name has that. */
static int find_with_key(const lf_table *table, const char *name, uint64_t *key) {
    for (*key = lf_hash_text(0, name);; ++*key) {
        int place = (int)lf_dict_get(&table->places, *key);
        if (place < 0 || !strcmp(table->entries[place].name, name))
            return place;
    }
}

int lf_table_find(const lf_table *table, const char *name) {
    uint64_t key;
    return name ? find_with_key(table, name, &key) : -1;
}

lf_text lf_table_names(const lf_table *table) {
    lf_text names = {""};
    if (table->count == 0)
        return (lf_text){"none"};
    for (int i = 0; i < table->count; i++)
        lf_text_append(&names, table->entries[i].name);
    return names;
}

int lf_table_require(const lf_table *table, const char *name, const char *what) {
    int place = lf_table_find(table, name);
    if (place < 0)
        LF_FAIL(ARGUMENT, "\"%s\" is not among %s: %s", name ? name : "", what,
                lf_table_names(table).text);
    return place;
}

static bool append(lf_table *table, const char *name, lf_ref ref) {
    uint64_t key;
    if (!name)
        return LF_REFUSE(ARGUMENT, "a name is null");
    if (find_with_key(table, name, &key) >= 0)
        return LF_REFUSE(ARGUMENT, "the name \"%s\" comes twice", name);
    size_t count = (size_t)table->count + 1;
    bool has_room = lf_dict_reserve(&table->places, count) &&
                    lf_list_reserve(&table->list, count, sizeof(lf_entry));
    table->entries = table->list.items;
    char *copy = has_room ? lf_string_copy(name) : NULL;
    if (!copy)
        return false;
    ref = table->kept ? (lf_ref){.value = lf_value_hold(ref.value, LOFT_MEMORY_KEPT)}
                      : lf_ref_retain(ref);
    table->entries[table->list.count++] = (lf_entry){copy, ref};
    return lf_dict_put(&table->places, key, table->count++);
}

bool lf_table_add(lf_table *table, const char *name, lf_ref ref) {
    if (!table)
        return false;
    table->broken = table->broken || (!ref.value && !ref.node) || !append(table, name, ref);
    return !table->broken;
}

bool lf_table_take(lf_table *table, const char *name, loft_tensor x) {
    const lf_ref *ref = lf_find_ref(x);
    bool added = lf_table_add(table, name, ref ? *ref : (lf_ref){0});
    if (ref)
        loft_release(x);
    return added;
}

loft_params lf_table_wrap(lf_table *table) {
    if (table && !table->broken)
        return (loft_params){lf_wrap_object(table, LF_TABLE)};
    lf_object_release(table);
    return LOFT_NO_PARAMS;
}

/* Matches one alternative. On a mismatch, the last `*` takes one more character. */
static bool matches_glob(const char *glob, const char *name) {
    const char *after_star = NULL, *resume = NULL;
    while (*name) {
        if (*glob == '*') {
            after_star = ++glob;
            resume = name;
        } else if (*glob == *name && *glob != '|') {
            glob++;
            name++;
        } else if (after_star) {
            glob = after_star;
            name = ++resume;
        } else {
            return false;
        }
    }
    glob += strspn(glob, "*");
    return *glob == '\0' || *glob == '|';
}

bool lf_matches(const char *pattern, const char *name) {
    if (!pattern)
        return true;
    bool negated = *pattern == '!';
    for (const char *glob = pattern + negated; !matches_glob(glob, name); glob++)
        if (!(glob = strchr(glob, '|')))
            return negated;
    return !negated;
}

static bool check_alternative(const lf_table *table, const char *glob) {
    for (int i = 0; i < table->count; i++)
        if (matches_glob(glob, table->entries[i].name))
            return true;
    return LF_REFUSE(ARGUMENT, "the pattern \"%.*s\" matches none of: %s", (int)strcspn(glob, "|"),
                     glob, lf_table_names(table).text);
}

bool lf_check_pattern(const lf_table *table, const char *pattern) {
    for (const char *glob = pattern ? pattern + (*pattern == '!') : NULL; glob;) {
        if (!check_alternative(table, glob))
            return false;
        const char *bar = strchr(glob, '|');
        glob = bar ? bar + 1 : NULL;
    }
    for (int i = 0; pattern && i < table->count; i++)
        if (lf_matches(pattern, table->entries[i].name))
            return true;
    if (!pattern)
        return true;
    return LF_REFUSE(ARGUMENT, "the pattern \"%s\" matches none of: %s", pattern,
                     lf_table_names(table).text);
}

char *lf_string_concat(const char *first, const char *separator, const char *second) {
    char *name = lf_new(strlen(first) + strlen(separator) + strlen(second) + 1);
    if (name)
        stpcpy(stpcpy(stpcpy(name, first), separator), second);
    return name;
}
