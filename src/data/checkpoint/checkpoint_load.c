/* Loading a checkpoint: everything is checked before anything is changed. The file is read once,
 * and each of its entries is visited a fixed number of times, however many parts there are. */
#include "data/checkpoint/checkpoint.h"

#include "data/tensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

static bool check_version(const lf_safetensors *file) {
    const char *version = lf_safetensors_text(file, LF_VERSION_KEY);
    if (!*version)
        return LF_REFUSE(file->source, FORMAT, "it holds tensors, but is not a checkpoint");
    if (strcmp(version, LF_VERSION) != 0)
        return LF_REFUSE(
            file->source, FORMAT,
            "it is a checkpoint of format %.20s, newer than this loft's format " LF_VERSION,
            version);
    return true;
}

static bool check_settings(const lf_safetensors *file, const loft_checkpoint *checkpoint) {
    char list[sizeof(loft_error){0}.message] = "";
    for (int i = 0; i < checkpoint->count; i++) {
        const lf_part *part = &checkpoint->parts[i];
        if (part->kind != LF_SETTING_PART)
            continue;
        const char *stored = lf_safetensors_text(file, part->prefix);
        if (!strcmp(stored, part->text))
            continue;
        size_t length = strlen(list);
        snprintf(list + length, sizeof list - length, "%s%s was %.*s and is now %s",
                 length ? "; " : "", part->name, LF_LONGEST_SETTING, *stored ? stored : "not set",
                 *part->text ? part->text : "not set");
    }
    if (*list)
        loft_fail(LOFT_ERROR_ARGUMENT, file->source.function, "%.200s is of another run: %s",
                  file->source.path, list);
    return !*list;
}

/* The makings of a table. The names are borrowed. */
typedef struct entry_list {
    const char **names;
    loft_tensor *tensors;
    int count;
} entry_list;

static void add_entry(lf_source source, entry_list *list, const char *name, loft_tensor x) {
    const char **names = lf_data_grow(source, list->names, list->count, sizeof *names);
    if (!names)
        return;
    list->names = names;
    loft_tensor *tensors = lf_data_grow(source, list->tensors, list->count, sizeof *tensors);
    if (!tensors)
        return;
    list->tensors = tensors;
    names[list->count] = name;
    tensors[list->count] = x;
    list->count++;
}

/* Frees the list. */
static loft_params table_of(entry_list list) {
    loft_params table = loft_params_from(list.names, list.tensors, list.count);
    free(list.names);
    free(list.tensors);
    return table;
}

typedef struct loading {
    lf_source source;
    const loft_checkpoint *checkpoint;
    loft_params file;
    loft_params *stored; /* for each part, the file's "NAME/ENTRY" under the name "ENTRY" */
} loading;

/* Sets `stored`. Entries of parts that the run does not have are passed over. */
static void sort_into_parts(const loading *l) {
    entry_list *lists = lf_data_allocate(l->source, (size_t)l->checkpoint->count, sizeof *lists);
    if (!lists)
        return;
    for (int i = 0; !loft_error_status() && i < loft_params_count(l->file); i++) {
        const char *name = loft_params_name(l->file, i), *slash = strchr(name, '/');
        if (!slash)
            continue;
        int part = lf_find_part(l->source, l->checkpoint, name, (size_t)(slash - name));
        if (part >= 0)
            add_entry(l->source, &lists[part], slash + 1, loft_params_at(l->file, i));
    }
    for (int part = 0; part < l->checkpoint->count; part++)
        l->stored[part] = table_of(lists[part]);
    free(lists);
}

static bool check_entry(lf_source source, loft_params table, const char *prefix, const char *name,
                        loft_dtype dtype, loft_dims shape) {
    int index = loft_params_find(table, name);
    if (index < 0)
        return LF_REFUSE(source, FORMAT, "it has no \"%s%s\"", prefix, name);
    loft_tensor x = loft_params_at(table, index);
    loft_dims stored = loft_shape(x);
    if (loft_dtype_of(x) != dtype || stored.count != shape.count ||
        memcmp(stored.at, shape.at, (size_t)shape.count * sizeof *shape.at) != 0)
        return LF_REFUSE(source, SHAPE, "its \"%s%s\" has another shape or type than the run's",
                         prefix, name);
    return true;
}

static int64_t stored_count(const loading *l, const lf_part *part) {
    int64_t count = 0;
    loft_read(loft_params_get(l->file, part->name), LOFT_I64, &count, 1);
    return count;
}

static void check_count(const loading *l, const lf_part *part) {
    if (!check_entry(l->source, l->file, "", part->name, LOFT_I64, LOFT_SCALAR))
        return;
    int64_t count = stored_count(l, part);
    if (count < 0 || count > INT64_C(1) << 62)
        LF_REFUSE(l->source, FORMAT, "the count of \"%s\" is negative or over 2^62", part->name);
}

static void check_tensors(lf_source source, const lf_part *part, loft_params stored) {
    loft_params own = lf_part_tensors(part);
    for (int i = 0; !loft_error_status() && i < loft_params_count(own); i++) {
        loft_tensor x = loft_params_at(own, i);
        check_entry(source, stored, part->prefix, loft_params_name(own, i), loft_dtype_of(x),
                    loft_shape(x));
    }
    for (int i = 0; !loft_error_status() && i < loft_params_count(stored); i++)
        if (loft_params_find(own, loft_params_name(stored, i)) < 0)
            LF_REFUSE(source, FORMAT, "the run has no place for its \"%s%s\"", part->prefix,
                      loft_params_name(stored, i));
}

/* Only the optimizer knows what fits it, so it loads the state and then gets its own back. */
static void check_optimizer_state(const lf_part *part, loft_params stored) {
    loft_optim optim = {part->handle};
    loft_params present = loft_optim_state(optim);
    int64_t steps = loft_optim_steps(optim);
    loft_optim_load(optim, stored, 0);
    loft_optim_load(optim, present, steps);
}

static bool is_assigned(const lf_part *part) {
    return part->kind == LF_MODULE_PART || part->kind == LF_PARAMS_PART;
}

static void check_part(const loading *l, const lf_part *part, loft_params stored) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    if (part->kind == LF_VALUES_PART)
        check_entry(l->source, l->file, "", part->name, part->dtype, LOFT_DIMS(part->count));
    if (lf_is_counted(part))
        check_count(l, part);
    if (is_assigned(part))
        check_tensors(l->source, part, stored);
    if (part->kind == LF_OPTIM_PART)
        check_optimizer_state(part, stored);
}

/* Adds a table's entries under the names that they have in the file. */
static void add_under_prefix(lf_source source, entry_list *list, const char *prefix,
                             loft_params table) {
    loft_params renamed = loft_params_rename(table, "", prefix);
    for (int i = 0; !loft_error_status() && i < loft_params_count(renamed); i++)
        add_entry(source, list, loft_params_name(renamed, i), loft_params_at(renamed, i));
}

/* In one assignment, which is all or none. */
static void assign_tensors(const loading *l) {
    entry_list targets = {0}, values = {0};
    for (int i = 0; i < l->checkpoint->count && !loft_error_status(); i++) {
        const lf_part *part = &l->checkpoint->parts[i];
        if (is_assigned(part)) {
            add_under_prefix(l->source, &targets, part->prefix, lf_part_tensors(part));
            add_under_prefix(l->source, &values, part->prefix, l->stored[i]);
        }
    }
    loft_params_assign(table_of(targets), table_of(values));
}

static void restore_the_rest(const loading *l, const lf_part *part, loft_params stored) {
    if (part->kind == LF_MODULE_PART)
        loft_module_set_draws((loft_module){part->handle}, stored_count(l, part));
    else if (part->kind == LF_OPTIM_PART)
        loft_optim_load((loft_optim){part->handle}, stored, stored_count(l, part));
    else if (part->kind == LF_VALUES_PART)
        loft_read(loft_params_get(l->file, part->name), part->dtype, part->values, part->count);
}

static void load_parts(lf_source source, const loft_checkpoint *checkpoint, loft_params file) {
    loading l = {source, checkpoint, file};
    l.stored = lf_data_allocate(source, (size_t)checkpoint->count, sizeof *l.stored);
    if (!l.stored)
        return;
    sort_into_parts(&l);
    for (int i = 0; i < checkpoint->count && !loft_error_status(); i++)
        check_part(&l, &checkpoint->parts[i], l.stored[i]);
    assign_tensors(&l);
    for (int i = 0; i < checkpoint->count && !loft_error_status(); i++)
        restore_the_rest(&l, &checkpoint->parts[i], l.stored[i]);
    free(l.stored);
}

loft_status loft_checkpoint_load(const loft_checkpoint *checkpoint, const char *path) {
    lf_source source = {__func__, path};
    if (!checkpoint || !path)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a checkpoint and a path");
    if (loft_error_status())
        return loft_error_status();
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    lf_safetensors file;
    if (lf_safetensors_open(source, &file) && check_version(&file) &&
        check_settings(&file, checkpoint))
        load_parts(source, checkpoint, lf_safetensors_read(&file));
    lf_safetensors_close(&file);
    return loft_error_status();
}
