/* Listing a run's parts, and saving them. An error may be pending during a save. */
#include "data/checkpoint.h"

#include "data/safetensors.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

loft_checkpoint *loft_checkpoint_new(void) {
    return loft_error_status()
               ? NULL
               : lf_data_allocate((lf_source){__func__}, 1, sizeof(loft_checkpoint));
}

static void free_part(const lf_part *part) {
    free(part->name);
    free(part->prefix);
    free(part->text);
}

void loft_checkpoint_free(loft_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (int i = 0; i < checkpoint->count; i++)
        free_part(&checkpoint->parts[i]);
    free(checkpoint->parts);
    free(checkpoint);
}

/* For free(); or null. */
static char *joined(lf_source source, const char *first, const char *second) {
    size_t size = strlen(first) + strlen(second) + 1;
    char *text = lf_data_allocate(source, size, 1);
    if (text)
        snprintf(text, size, "%s%s", first, second);
    return text;
}

static bool check_name(lf_source source, const loft_checkpoint *checkpoint, const char *name) {
    if (!checkpoint || !name || !*name || strchr(name, '/'))
        return LF_REFUSE(source, ARGUMENT, "it needs a checkpoint, and a name without \"/\"");
    for (int i = 0; i < checkpoint->count; i++)
        if (!strcmp(checkpoint->parts[i].name, name))
            return LF_REFUSE(source, ARGUMENT, "it has a part \"%s\" already", name);
    return true;
}

static loft_status add(const char *function, loft_checkpoint *checkpoint, const char *name,
                       lf_part part, const char *text) {
    lf_source source = {function};
    if (part.kind < LF_VALUES_PART && !loft_is_valid_id(part.handle))
        LF_REFUSE(source, HANDLE, "the handle is null or stale");
    if (loft_error_status() || !check_name(source, checkpoint, name))
        return loft_error_status();
    lf_part *parts = reallocarray(checkpoint->parts, (size_t)checkpoint->count + 1, sizeof part);
    if (!parts)
        return loft_fail(LOFT_ERROR_MEMORY, function, "out of memory for another part");
    checkpoint->parts = parts;
    part.name = joined(source, name, "");
    part.prefix = text ? joined(source, "setting/", name) : joined(source, name, "/");
    part.text = text ? joined(source, text, "") : NULL;
    if (loft_error_status())
        free_part(&part);
    else
        parts[checkpoint->count++] = part;
    return loft_error_status();
}

loft_status loft_checkpoint_add_module(loft_checkpoint *checkpoint, const char *name,
                                       loft_module module) {
    return add(__func__, checkpoint, name, (lf_part){LF_MODULE_PART, module.id}, NULL);
}

loft_status loft_checkpoint_add_optim(loft_checkpoint *checkpoint, const char *name,
                                      loft_optim optim) {
    return add(__func__, checkpoint, name, (lf_part){LF_OPTIM_PART, optim.id}, NULL);
}

loft_status loft_checkpoint_add_params(loft_checkpoint *checkpoint, const char *name,
                                       loft_params params) {
    if (loft_is_valid(params)) /* what cannot be assigned to would only fail when it is loaded */
        loft_params_assign(params, params);
    return add(__func__, checkpoint, name, (lf_part){LF_PARAMS_PART, params.id}, NULL);
}

loft_status loft_checkpoint_add_key(loft_checkpoint *checkpoint, const char *name, loft_key *key) {
    if (!key)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "the key is null");
    return add(__func__, checkpoint, name, (lf_part){LF_VALUES_PART, 0, LOFT_I64, key, 2}, NULL);
}

loft_status loft_checkpoint_add_values(loft_checkpoint *checkpoint, const char *name,
                                       loft_dtype dtype, void *values, int64_t count) {
    if ((unsigned)dtype > LOFT_BOOL || !values || count < 1 || count > INT64_C(1) << 40)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a type and 1 to 2^40 values");
    return add(__func__, checkpoint, name, (lf_part){LF_VALUES_PART, 0, dtype, values, count},
               NULL);
}

loft_status loft_checkpoint_add_setting(loft_checkpoint *checkpoint, const char *name,
                                        const char *text) {
    if (!text || strlen(text) > LF_LONGEST_SETTING)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a text of up to %d bytes",
                         LF_LONGEST_SETTING);
    return add(__func__, checkpoint, name, (lf_part){LF_SETTING_PART}, text);
}

loft_params lf_part_tensors(const lf_part *part) {
    switch (part->kind) {
    case LF_MODULE_PART:
        return loft_module_state((loft_module){part->handle});
    case LF_OPTIM_PART:
        return loft_optim_state((loft_optim){part->handle});
    default:
        return (loft_params){part->handle};
    }
}

/* A part as it is at this moment. */
typedef struct snapshot {
    loft_params tensors;
    int64_t count;
} snapshot;

static bool take_snapshot(lf_source source, const lf_part *part, snapshot *shot) {
    if (part->kind >= LF_VALUES_PART)
        return true;
    if (!loft_is_valid_id(part->handle))
        return LF_REFUSE(source, HANDLE, "the handle of \"%s\" is stale", part->name);
    if (lf_is_counted(part))
        shot->count = part->kind == LF_MODULE_PART ? loft_module_draws((loft_module){part->handle})
                                                   : loft_optim_steps((loft_optim){part->handle});
    return (shot->tensors = lf_part_tensors(part)).id;
}

/* The contents of the file. It owns the names of the entries that have a tensor. */
typedef struct contents {
    lf_stored *entries;
    int count;
    const char **metadata, **end;
} contents;

static bool list_part(lf_source source, contents *c, const lf_part *part, const snapshot *shot) {
    if (part->kind == LF_SETTING_PART) {
        *c->end++ = part->prefix;
        *c->end++ = part->text;
    } else if (part->kind == LF_VALUES_PART) {
        c->entries[c->count++] =
            (lf_stored){part->name, part->dtype, LOFT_DIMS(part->count), .data = part->values};
    } else if (lf_is_counted(part)) {
        c->entries[c->count++] = (lf_stored){part->name, LOFT_I64, .data = &shot->count};
    }
    for (int i = 0; shot->tensors.id && i < loft_params_count(shot->tensors); i++) {
        lf_stored entry = lf_stored_entry(shot->tensors, i);
        if (!entry.tensor.id || !(entry.name = joined(source, part->prefix, entry.name)))
            return false;
        c->entries[c->count++] = entry;
    }
    return true;
}

static bool write_parts(lf_source source, const loft_checkpoint *checkpoint, snapshot *shots) {
    size_t parts = (size_t)checkpoint->count, most = parts;
    for (size_t i = 0; i < parts; i++) {
        if (!take_snapshot(source, &checkpoint->parts[i], &shots[i]))
            return false;
        most += shots[i].tensors.id ? (size_t)loft_params_count(shots[i].tensors) : 0;
    }
    contents c = {lf_data_allocate(source, most, sizeof *c.entries), 0,
                  lf_data_allocate(source, 2 * parts + 3, sizeof *c.metadata)};
    bool fine = c.entries && c.metadata;
    if (fine) {
        c.end = c.metadata;
        *c.end++ = LF_VERSION_KEY;
        *c.end++ = LF_VERSION;
    }
    for (size_t i = 0; fine && i < parts; i++)
        fine = list_part(source, &c, &checkpoint->parts[i], &shots[i]);
    fine = fine && lf_safetensors_write(source, c.entries, c.count, c.metadata);
    for (int i = 0; i < c.count; i++)
        if (c.entries[i].tensor.id)
            free((char *)c.entries[i].name);
    free(c.entries);
    free(c.metadata);
    return fine;
}

/* A process that is killed while it saves leaves its draft, and those would fill the disk. They
 * are beside the file, links followed. */
static void remove_drafts(const char *path) {
    char place[PATH_MAX];
    if (!realpath(path, place))
        snprintf(place, sizeof place, "%s", path);
    char *slash = strrchr(place, '/');
    const char *name = slash ? slash + 1 : place;
    if (slash)
        *slash = '\0';
    DIR *folder = opendir(!slash ? "." : slash == place ? "/" : place);
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));)
        if (!strncmp(file->d_name, name, strlen(name)) &&
            fnmatch(".[0-9]*-*[0-9].part", file->d_name + strlen(name), 0) == 0)
            unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
}

loft_status loft_checkpoint_save(const loft_checkpoint *checkpoint, const char *path) {
    lf_source source = {__func__, path};
    if (!checkpoint || !path)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a checkpoint and a path");
    remove_drafts(path);
    loft_scope scope = loft_scope_open(NULL);
    snapshot *shots = lf_data_allocate(source, (size_t)checkpoint->count, sizeof *shots);
    bool saved = scope.id && shots && write_parts(source, checkpoint, shots);
    free(shots);
    loft_scope_cleanup(&scope);
    return saved ? LOFT_OK : loft_error_status();
}
