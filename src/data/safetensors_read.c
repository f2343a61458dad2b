/* Reading safetensors: a little-endian 64-bit length, a JSON header of that length, and data. */
#include "data/elements.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_HEADER = 100 * 1000 * 1000, /* the format's own limit */
    ZIP_SIGNATURE = 0x04034B50          /* read as a length, the least of other formats' starts */
};

static const struct {
    const char *name;
    lf_element_type type;
} types[] = {{"F64", {LF_FLOAT, 8}},    {"F32", {LF_FLOAT, 4}},    {"F16", {LF_FLOAT, 2}},
             {"BF16", {LF_BFLOAT, 2}},  {"I64", {LF_SIGNED, 8}},   {"I32", {LF_SIGNED, 4}},
             {"I16", {LF_SIGNED, 2}},   {"I8", {LF_SIGNED, 1}},    {"U64", {LF_UNSIGNED, 8}},
             {"U32", {LF_UNSIGNED, 4}}, {"U16", {LF_UNSIGNED, 2}}, {"U8", {LF_UNSIGNED, 1}},
             {"BOOL", {LF_BOOLEAN, 1}}};

typedef struct reader {
    lf_source source;
    FILE *file;
    json_t *header;
    int64_t data_start, data_bytes;
} reader;

static bool open_reader(reader *r) {
    int64_t size;
    uint64_t length;
    if (!(r->file = lf_open_file(r->source, &size)))
        return false;
    if (fread(&length, sizeof length, 1, r->file) != 1 ||
        (ungetc(fgetc(r->file), r->file) != '{' && length >= ZIP_SIGNATURE))
        return lf_refuse_format(r->source, r->file, "a safetensors file");
    if (length > LONGEST_HEADER)
        return LF_REFUSE(r->source, FORMAT, "its header is over the limit of 100 MB");
    r->data_start = (int64_t)(sizeof length + length);
    r->data_bytes = size - r->data_start;
    if (r->data_bytes < 0)
        return LF_REFUSE(r->source, FORMAT, "it is cut short within its header");
    char *text = lf_data_allocate(r->source, length, 1);
    json_error_t error = {.text = "it cannot be read"};
    if (text && fread(text, 1, length, r->file) == length)
        r->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    free(text);
    return json_is_object(r->header) ||
           LF_REFUSE(r->source, FORMAT, "its header is not a JSON object: %s", error.text);
}

static void close_reader(const reader *r) {
    json_decref(r->header);
    if (r->file)
        fclose(r->file);
}

typedef struct entry {
    const lf_element_type *type;
    loft_dims shape;
    int64_t count;
    json_int_t first, end;
} entry;

static bool read_shape(entry *e, const json_t *sizes) {
    e->shape = (loft_dims){(int)json_array_size(sizes)};
    if (!json_is_array(sizes) || json_array_size(sizes) > LOFT_MAX_RANK)
        return false;
    for (int axis = 0; axis < e->shape.count; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        e->shape.at[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return (e->count = lf_count_elements(e->shape)) >= 0;
}

static bool describe(const reader *r, const char *name, json_t *fields, entry *e) {
    const char *type;
    json_t *sizes;
    if (json_unpack(fields, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes, "data_offsets",
                    &e->first, &e->end) != 0)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" lacks a dtype, a shape or data_offsets", name);
    e->type = NULL;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        e->type = strcmp(types[i].name, type) ? e->type : &types[i].type;
    if (!e->type)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" has the type %s, which loft does not read",
                         name, type);
    if (!read_shape(e, sizes))
        return LF_REFUSE(r->source, FORMAT, "the shape of \"%s\" is not " LF_SHAPE_LIMITS, name);
    if (e->first < 0 || e->end < e->first || (e->end - e->first) % e->type->bytes != 0 ||
        (e->end - e->first) / e->type->bytes != e->count)
        return LF_REFUSE(r->source, FORMAT, "the offsets of \"%s\" do not fit its shape", name);
    return e->end <= r->data_bytes ||
           LF_REFUSE(r->source, FORMAT, "it is cut short within \"%s\"", name);
}

static loft_tensor read_tensor(const reader *r, const entry *e) {
    char *data = lf_room_for_elements(r->source, *e->type, e->count);
    if (!data)
        return LOFT_NONE;
    if (fseeko(r->file, r->data_start + e->first, SEEK_SET) != 0 ||
        fread(data, (size_t)e->type->bytes, (size_t)e->count, r->file) != (size_t)e->count)
        LF_REFUSE(r->source, IO, "its data cannot be read");
    loft_tensor tensor = lf_tensor_of_elements(r->source, *e->type, e->shape, e->count, data);
    free(data);
    return tensor;
}

static loft_params read_all(const reader *r) {
    json_object_del(r->header, "__metadata__");
    const char **names = lf_data_allocate(r->source, json_object_size(r->header), sizeof *names);
    loft_tensor *tensors =
        lf_data_allocate(r->source, json_object_size(r->header), sizeof *tensors);
    int count = 0;
    int64_t total = 0;
    for (void *at = json_object_iter(r->header); at && names && tensors && !loft_error_status();
         at = json_object_iter_next(r->header, at)) {
        entry e;
        names[count] = json_object_iter_key(at);
        if (!describe(r, names[count], json_object_iter_value(at), &e))
            break;
        /* So a small file cannot ask for much memory. */
        if ((total += e.end - e.first) > r->data_bytes)
            LF_REFUSE(r->source, FORMAT, "its tensors overlap");
        else
            tensors[count++] = read_tensor(r, &e);
    }
    loft_params table =
        loft_error_status() ? LOFT_NO_PARAMS : loft_params_from(names, tensors, count);
    while (count > 0)
        loft_release(tensors[--count]);
    free(names);
    free(tensors);
    return table;
}

loft_params loft_safetensors_load(const char *path) {
    reader r = {{__func__, path}};
    loft_params table = !loft_error_status() && open_reader(&r) ? read_all(&r) : LOFT_NO_PARAMS;
    close_reader(&r);
    return table;
}

loft_status loft_safetensors_metadata(const char *path, const char *key, char *text, size_t size) {
    reader r = {{__func__, path}};
    if (!key || !text || size == 0)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a key and room for its text");
    *text = '\0';
    if (!loft_error_status() && open_reader(&r)) {
        const char *found =
            json_string_value(json_object_get(json_object_get(r.header, "__metadata__"), key));
        if (found && strlen(found) >= size)
            LF_REFUSE(r.source, ARGUMENT, "the text of \"%s\" needs %zu bytes", key,
                      strlen(found) + 1);
        else if (found)
            memcpy(text, found, strlen(found) + 1);
    }
    close_reader(&r);
    return loft_error_status();
}
