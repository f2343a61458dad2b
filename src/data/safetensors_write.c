/* Writing safetensors. An error may be pending, so each step reports its own failure. */
#include "data/safetensors.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const type_names[] = {"F32", "F64", "I64", "BOOL"};
static const size_t type_bytes[] = {4, 8, 8, 1};

/* Wider types come first, so that every tensor is aligned. */
static const loft_dtype types_in_order[] = {LOFT_F64, LOFT_I64, LOFT_F32, LOFT_BOOL};

static bool add_metadata(lf_source source, json_t *header, const char *const *pairs) {
    json_t *metadata = json_object();
    bool added = json_object_set_new(header, "__metadata__", metadata) == 0;
    for (; added && pairs[0]; pairs += 2)
        added = pairs[1] && json_object_set_new(metadata, pairs[0], json_string(pairs[1])) == 0;
    return added || LF_REFUSE(source, ARGUMENT, "the metadata is not pairs of UTF-8 texts");
}

static json_int_t bytes_of(const lf_stored *x) {
    json_int_t bytes = (json_int_t)type_bytes[x->dtype];
    for (int axis = 0; axis < x->shape.count; axis++)
        bytes *= x->shape.at[axis];
    return bytes;
}

static bool add_entry(lf_source source, json_t *header, const lf_stored *x, json_int_t first) {
    json_t *sizes = json_array();
    bool listed = true;
    for (int axis = 0; axis < x->shape.count; axis++)
        listed &= json_array_append_new(sizes, json_integer(x->shape.at[axis])) == 0;
    json_t *fields = json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[x->dtype], "shape", sizes,
                               "data_offsets", first, first + bytes_of(x));
    return (json_object_set_new(header, x->name, fields) == 0 && listed &&
            strcmp(x->name, "__metadata__") != 0) ||
           LF_REFUSE(source, ARGUMENT, "the name \"%s\" is reserved, or not UTF-8", x->name);
}

/* For free(); or null. */
static char *header_text(lf_source source, const lf_stored *tensors, int count,
                         const char *const *metadata) {
    json_t *header = json_object();
    bool fine = !metadata || add_metadata(source, header, metadata);
    json_int_t next[LOFT_BOOL + 1], end = 0;
    for (int type = 0; type <= LOFT_BOOL; type++) {
        loft_dtype dtype = types_in_order[type];
        next[dtype] = end;
        for (int i = 0; i < count; i++)
            end += tensors[i].dtype == dtype ? bytes_of(&tensors[i]) : 0;
    }
    for (int i = 0; fine && i < count; i++) {
        fine = add_entry(source, header, &tensors[i], next[tensors[i].dtype]);
        next[tensors[i].dtype] += bytes_of(&tensors[i]);
    }
    char *text = fine ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (fine && !text)
        LF_REFUSE(source, MEMORY, "out of memory for the header");
    return text;
}

static bool write_tensor(lf_source source, FILE *file, const lf_stored *x) {
    size_t size = type_bytes[x->dtype], count = (size_t)bytes_of(x) / size;
    void *copy = x->data ? NULL : lf_data_allocate(source, count, size);
    bool written =
        (x->data || (copy && loft_read(x->tensor, x->dtype, copy, (int64_t)count) == LOFT_OK)) &&
        (fwrite(copy ? copy : x->data, size, count, file) == count || lf_refuse_errno(source));
    free(copy);
    return written;
}

static bool write_contents(lf_source source, FILE *file, const char *header,
                           const lf_stored *tensors, int count) {
    uint64_t length = (strlen(header) + 7) / 8 * 8;
    if (fwrite(&length, sizeof length, 1, file) != 1 ||
        fprintf(file, "%-*s", (int)length, header) < 0)
        return lf_refuse_errno(source);
    for (int type = 0; type <= LOFT_BOOL; type++)
        for (int i = 0; i < count; i++)
            if (tensors[i].dtype == types_in_order[type] &&
                !write_tensor(source, file, &tensors[i]))
                return false;
    return (fflush(file) == 0 && fsync(fileno(file)) == 0) || lf_refuse_errno(source);
}

/* Writes beside the file, and renames when all is on the disk. A link is followed, not replaced. */
static bool replace_file(lf_source source, const char *header, const lf_stored *tensors,
                         int count) {
    static atomic_uint serial;
    struct stat old;
    bool exists = stat(source.path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return LF_REFUSE(source, IO, "it is not a file");
    char *resolved = realpath(source.path, NULL), *draft = NULL;
    const char *path = resolved ? resolved : source.path;
    if (asprintf(&draft, "%s.%ld-%u.part", path, (long)getpid(), serial++) < 0)
        draft = NULL;
    FILE *file = draft ? fopen(draft, "wbe") : NULL;
    bool saved = file || lf_refuse_errno(source);
    if (file) {
        if (exists)
            fchmod(fileno(file), old.st_mode & 0777);
        saved = write_contents(source, file, header, tensors, count);
        saved = (fclose(file) == 0 || lf_refuse_errno(source)) && saved;
        saved = saved && (rename(draft, path) == 0 || lf_refuse_errno(source));
        if (!saved)
            unlink(draft);
    }
    free(resolved);
    free(draft);
    return saved;
}

bool lf_safetensors_write(lf_source source, const lf_stored *tensors, int count,
                          const char *const *metadata) {
    char *header = header_text(source, tensors, count, metadata);
    bool saved = header && replace_file(source, header, tensors, count);
    free(header);
    return saved;
}

lf_stored lf_stored_entry(loft_params table, int index) {
    loft_tensor x = loft_params_at(table, index);
    return (lf_stored){loft_params_name(table, index), loft_dtype_of(x), loft_shape(x), x};
}

loft_status loft_safetensors_save(const char *path, loft_params tensors,
                                  const loft_save_options *options) {
    lf_source source = {__func__, path};
    loft_save_options given;
    if (!path || !loft_is_valid(tensors))
        return loft_fail(path ? LOFT_ERROR_HANDLE : LOFT_ERROR_ARGUMENT, __func__,
                         "it needs a path and a live table");
    loft_scope scope = loft_scope_open(NULL);
    int count = loft_params_count(tensors);
    lf_stored *each = lf_data_allocate(source, (size_t)count, sizeof *each);
    bool saved = scope.id && each && lf_data_options(source, &given, sizeof given, options) &&
                 (count > 0 || loft_params_merge(tensors, tensors).id); /* it could be no table */
    for (int i = 0; saved && i < count; i++)
        saved = (each[i] = lf_stored_entry(tensors, i)).tensor.id;
    saved = saved && lf_safetensors_write(source, each, count, given.metadata);
    free(each);
    loft_scope_cleanup(&scope);
    return saved ? LOFT_OK : loft_error_status();
}
