/* Listing a run's parts, and saving them. An error may be pending during a save. */
#include "data/checkpoint/checkpoint.h"

#include "data/io/replace.h"
#include "data/tensors/safetensors.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

loft_checkpoint *loft_checkpoint_new(void) {
    lf_source source = {__func__};
    if (loft_error_status())
        return NULL;
    loft_checkpoint *checkpoint = lf_data_allocate(source, 1, sizeof *checkpoint);
    if (!checkpoint)
        return NULL;
    checkpoint->numbers = json_object();
    if (!checkpoint->numbers) {
        LF_REFUSE(source, MEMORY, "out of memory for a checkpoint");
        free(checkpoint);
        return NULL;
    }
    return checkpoint;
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
    json_decref(checkpoint->numbers);
    free(checkpoint);
}

int lf_find_part(lf_source source, const loft_checkpoint *checkpoint, const char *name,
                 size_t length) {
    char *key = lf_data_text(source, "%.*s", (int)length, name);
    const json_t *number = key ? json_object_get(checkpoint->numbers, key) : NULL;
    free(key);
    return number ? (int)json_integer_value(number) : -1;
}

static bool check_name(lf_source source, const loft_checkpoint *checkpoint, const char *name) {
    if (!checkpoint || !name || !*name || strchr(name, '/'))
        return LF_REFUSE(source, ARGUMENT, "it needs a checkpoint, and a name without \"/\"");
    if (json_object_get(checkpoint->numbers, name))
        return LF_REFUSE(source, ARGUMENT, "it has a part \"%s\" already", name);
    return true;
}

static bool append(lf_source source, loft_checkpoint *checkpoint, lf_part part) {
    lf_part *parts = lf_data_grow(source, checkpoint->parts, checkpoint->count, sizeof part);
    if (!parts)
        return false;
    checkpoint->parts = parts;
    json_t *number = json_integer(checkpoint->count);
    if (json_object_set_new_nocheck(checkpoint->numbers, part.name, number) != 0)
        return LF_REFUSE(source, MEMORY, "out of memory for another part");
    parts[checkpoint->count++] = part;
    return true;
}

/* `text` is a setting's, and else null. */
static loft_status add(const char *function, loft_checkpoint *checkpoint, const char *name,
                       lf_part part, const char *text) {
    lf_source source = {function};
    assert((part.kind == LF_SETTING_PART) == (text != NULL));
    if (lf_has_handle(&part) && !loft_is_valid_id(part.handle))
        LF_REFUSE(source, HANDLE, "the handle is null or stale");
    if (loft_error_status() || !check_name(source, checkpoint, name))
        return loft_error_status();
    part.name = lf_data_text(source, "%s", name);
    part.prefix = lf_data_text(source, text ? "setting/%s" : "%s/", name);
    part.text = text ? lf_data_text(source, "%s", text) : NULL;
    if (loft_error_status() || !append(source, checkpoint, part))
        free_part(&part);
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
    case LF_PARAMS_PART:
        return (loft_params){part->handle};
    case LF_VALUES_PART:
    case LF_SETTING_PART:
        break;
    }
    return LOFT_NO_PARAMS;
}

/* A part as it is at this moment. */
typedef struct snapshot {
    loft_params tensors;
    int64_t count;
} snapshot;

static bool take_snapshot(lf_source source, const lf_part *part, snapshot *shot) {
    if (!lf_has_handle(part))
        return true;
    if (!loft_is_valid_id(part->handle))
        return LF_REFUSE(source, HANDLE, "the handle of \"%s\" is stale", part->name);
    if (part->kind == LF_MODULE_PART)
        shot->count = loft_module_draws((loft_module){part->handle});
    if (part->kind == LF_OPTIM_PART)
        shot->count = loft_optim_steps((loft_optim){part->handle});
    shot->tensors = lf_part_tensors(part);
    return shot->tensors.id != 0;
}

/* The contents of the file. It owns the names of the entries that have a tensor. */
typedef struct contents {
    lf_stored *entries;
    int count;
    const char **metadata; /* as in loft_save_options */
    size_t words;
} contents;

static void list_metadata(contents *c, const char *key, const char *text) {
    c->metadata[c->words++] = key;
    c->metadata[c->words++] = text;
}

static bool list_part(lf_source source, contents *c, const lf_part *part, const snapshot *shot) {
    if (part->kind == LF_SETTING_PART) {
        list_metadata(c, part->prefix, part->text);
    } else if (part->kind == LF_VALUES_PART) {
        c->entries[c->count++] =
            (lf_stored){part->name, part->dtype, LOFT_DIMS(part->count), .data = part->values};
    } else if (lf_is_counted(part)) {
        c->entries[c->count++] = (lf_stored){part->name, LOFT_I64, .data = &shot->count};
    }
    for (int i = 0; shot->tensors.id && i < loft_params_count(shot->tensors); i++) {
        lf_stored entry = lf_stored_entry(shot->tensors, i);
        if (!entry.tensor.id)
            return false;
        entry.name = lf_data_text(source, "%s%s", part->prefix, entry.name);
        if (!entry.name)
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
    contents c = {0};
    c.entries = lf_data_allocate(source, most, sizeof *c.entries);
    c.metadata = lf_data_allocate(source, 2 * (parts + 1) + 1, sizeof *c.metadata);
    bool fine = c.entries && c.metadata;
    if (fine)
        list_metadata(&c, LF_VERSION_KEY, LF_VERSION);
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

loft_status loft_checkpoint_save(const loft_checkpoint *checkpoint, const char *path) {
    lf_source source = {__func__, path};
    if (!checkpoint || !path)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a checkpoint and a path");
    lf_remove_drafts(path);
    loft_scope scope = loft_scope_open(NULL);
    snapshot *shots = lf_data_allocate(source, (size_t)checkpoint->count, sizeof *shots);
    bool saved = scope.id && shots && write_parts(source, checkpoint, shots);
    free(shots);
    loft_scope_cleanup(&scope);
    return saved ? LOFT_OK : loft_error_status();
}
