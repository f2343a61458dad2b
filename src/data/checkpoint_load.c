/* Loading a checkpoint: everything is checked before anything is changed. */
#include "data/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void check_version(lf_source source) {
    char version[LF_LONGEST_SETTING + 1];
    if (loft_safetensors_metadata(source.path, LF_VERSION_KEY, version, sizeof version))
        return;
    if (!*version)
        LF_REFUSE(source, FORMAT, "it holds tensors, but is not a checkpoint");
    else if (strcmp(version, LF_VERSION) != 0)
        LF_REFUSE(source, FORMAT,
                  "it is a checkpoint of format %.20s, newer than this loft's format " LF_VERSION,
                  version);
}

static void check_settings(lf_source source, const loft_checkpoint *checkpoint) {
    char list[sizeof(loft_error){0}.message] = "", stored[LF_LONGEST_SETTING + 1];
    for (int place = 0; place < checkpoint->count; place++) {
        const lf_part *p = &checkpoint->parts[place];
        size_t length = strlen(list);
        if (p->kind == LF_SETTING_PART &&
            loft_safetensors_metadata(source.path, p->prefix, stored, sizeof stored) == LOFT_OK &&
            strcmp(stored, p->text) != 0)
            snprintf(list + length, sizeof list - length, "%s%s was %s and is now %s",
                     length ? "; " : "", p->name, *stored ? stored : "not set",
                     *p->text ? p->text : "not set");
    }
    if (*list)
        loft_fail(LOFT_ERROR_ARGUMENT, source.function, "%.200s is of another run: %s", source.path,
                  list);
}

/* The file's entries for a part's tensors, under the names that the part has for them. */
static loft_params stored_tensors(lf_source source, loft_params file, const lf_part *part) {
    size_t most = (size_t)loft_params_count(file), length = strlen(part->prefix);
    const char **names = lf_data_allocate(source, most, sizeof *names);
    loft_tensor *tensors = lf_data_allocate(source, most, sizeof *tensors);
    int count = 0;
    for (int i = 0; names && tensors && i < (int)most; i++) {
        if (strncmp(loft_params_name(file, i), part->prefix, length) != 0)
            continue;
        names[count] = loft_params_name(file, i) + length;
        tensors[count++] = loft_params_at(file, i);
    }
    loft_params table = loft_params_from(names, tensors, count);
    free(names);
    free(tensors);
    return table;
}

static bool check_entry(lf_source source, loft_params file, const char *prefix, const char *name,
                        loft_dtype dtype, loft_dims shape) {
    if (loft_params_find(file, name) < 0)
        return LF_REFUSE(source, FORMAT, "it has no \"%s%s\"", prefix, name);
    loft_tensor x = loft_params_get(file, name);
    loft_dims stored = loft_shape(x);
    return (loft_dtype_of(x) == dtype && stored.count == shape.count &&
            memcmp(stored.at, shape.at, (size_t)shape.count * sizeof *shape.at) == 0) ||
           LF_REFUSE(source, SHAPE, "its \"%s%s\" has another shape or type than the run's", prefix,
                     name);
}

static int64_t stored_count(loft_params file, const lf_part *part) {
    int64_t count = 0;
    loft_read(loft_params_get(file, part->name), LOFT_I64, &count, 1);
    return count;
}

static void check_tensors(lf_source source, loft_params stored, const lf_part *part) {
    loft_params own = lf_part_tensors(part);
    for (int i = 0; i < loft_params_count(own) && !loft_error_status(); i++) {
        loft_tensor x = loft_params_at(own, i);
        check_entry(source, stored, part->prefix, loft_params_name(own, i), loft_dtype_of(x),
                    loft_shape(x));
    }
    for (int i = 0; i < loft_params_count(stored) && !loft_error_status(); i++)
        if (loft_params_find(own, loft_params_name(stored, i)) < 0)
            LF_REFUSE(source, FORMAT, "the run has no place for its \"%s%s\"", part->prefix,
                      loft_params_name(stored, i));
}

static void check_part(lf_source source, loft_params file, const lf_part *part) {
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    if (part->kind == LF_VALUES_PART)
        check_entry(source, file, "", part->name, part->dtype, LOFT_DIMS(part->count));
    if (lf_is_counted(part) && check_entry(source, file, "", part->name, LOFT_I64, LOFT_SCALAR) &&
        (uint64_t)stored_count(file, part) > UINT64_C(1) << 62)
        LF_REFUSE(source, FORMAT, "the count of \"%s\" is negative or over 2^62", part->name);
    if (part->kind == LF_MODULE_PART || part->kind == LF_PARAMS_PART)
        check_tensors(source, stored_tensors(source, file, part), part);
    if (part->kind == LF_OPTIM_PART) { /* only the optimizer knows what fits it */
        loft_optim optim = {part->handle};
        loft_params present = loft_optim_state(optim);
        int64_t steps = loft_optim_steps(optim);
        loft_optim_load(optim, stored_tensors(source, file, part), 0);
        loft_optim_load(optim, present, steps);
    }
}

/* In one assignment, which is all or none. */
static void assign_tensors(lf_source source, const loft_checkpoint *checkpoint, loft_params file) {
    loft_params targets = loft_params_from(NULL, NULL, 0), values = targets;
    for (int place = 0; place < checkpoint->count; place++) {
        const lf_part *p = &checkpoint->parts[place];
        if (p->kind != LF_MODULE_PART && p->kind != LF_PARAMS_PART)
            continue;
        targets = loft_params_merge(targets, loft_params_rename(lf_part_tensors(p), "", p->prefix));
        values = loft_params_merge(
            values, loft_params_rename(stored_tensors(source, file, p), "", p->prefix));
    }
    loft_params_assign(targets, values);
}

static void restore_the_rest(lf_source source, loft_params file, const lf_part *part) {
    if (part->kind == LF_MODULE_PART)
        loft_module_set_draws((loft_module){part->handle}, stored_count(file, part));
    else if (part->kind == LF_OPTIM_PART)
        loft_optim_load((loft_optim){part->handle}, stored_tensors(source, file, part),
                        stored_count(file, part));
    else if (part->kind == LF_VALUES_PART)
        loft_read(loft_params_get(file, part->name), part->dtype, part->values, part->count);
}

loft_status loft_checkpoint_load(const loft_checkpoint *checkpoint, const char *path) {
    lf_source source = {__func__, path};
    if (!checkpoint || !path)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a checkpoint and a path");
    LOFT_GUARD(loft_scope, scope) = loft_scope_open(NULL);
    check_version(source);
    check_settings(source, checkpoint);
    loft_params file = loft_safetensors_load(path);
    for (int i = 0; i < checkpoint->count && !loft_error_status(); i++)
        check_part(source, file, &checkpoint->parts[i]);
    assign_tensors(source, checkpoint, file);
    for (int i = 0; i < checkpoint->count && !loft_error_status(); i++)
        restore_the_rest(source, file, &checkpoint->parts[i]);
    return loft_error_status();
}
