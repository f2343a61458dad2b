#include "core/graph/table.h"

#include "core/base/strings.h"
#include "core/graph/variable.h"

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
    LF_LIST_FREE(table->list);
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

int lf_table_find_name(const lf_table *table, lf_name name) {
    return (int)LF_FIND_NAME(&table->places, table->list, name, NULL);
}

int lf_table_find(const lf_table *table, const char *name) {
    return name ? lf_table_find_name(table, lf_name_of(name)) : -1;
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
    if (LF_FIND_NAME(&table->places, table->list, lf_name_of(name), &key) >= 0)
        return LF_REFUSE(ARGUMENT, "the name \"%s\" comes twice", name);
    size_t count = (size_t)table->count + 1;
    if (!lf_dict_reserve(&table->places, count) || !LF_RESERVE(table->list, count))
        return false;
    table->entries = table->list.items;
    char *copy = lf_string_copy(name);
    if (!copy)
        return false;
    ref = table->kept ? (lf_ref){.value = lf_value_hold(ref.value, LOFT_MEMORY_KEPT)}
                      : lf_ref_retain(ref);
    LF_APPEND(table->list, (lf_entry){copy, ref});
    lf_dict_put(&table->places, key, table->count);
    table->count++;
    return true;
}

bool lf_table_add(lf_table *table, const char *name, lf_ref ref) {
    if (!table || table->broken)
        return false;
    bool is_failure = !ref.value && !ref.node;
    if (is_failure || !append(table, name, ref))
        table->broken = true;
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
        return (loft_params){lf_wrap_object(table, &lf_table_type)};
    lf_object_release(table);
    return LOFT_NO_PARAMS;
}

loft_dims lf_entry_shape(const lf_entry *entry) {
    return lf_shape_of(&lf_value_of(entry->ref)->array);
}

bool lf_check_alike(const lf_table *x, const lf_table *y) {
    for (int i = 0; x && y && i < y->count; i++)
        if (lf_table_require(x, y->entries[i].name, "the first table's names") < 0)
            return false;
    for (int i = 0; x && y && i < x->count; i++) {
        int place = lf_table_require(y, x->entries[i].name, "the second table's names");
        if (place < 0)
            return false;
        loft_dims first = lf_entry_shape(&x->entries[i]),
                  second = lf_entry_shape(&y->entries[place]);
        if (!lf_dims_equal(first, second))
            return LF_REFUSE(SHAPE, "\"%s\" has the shapes %s and %s", x->entries[i].name,
                             lf_dims_text(first).text, lf_dims_text(second).text);
    }
    return x && y;
}
