/* Reading safetensors: a little-endian 64-bit length, a JSON header of that length, and data. */
#include "data/support.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as they lie");

enum {
    LONGEST_HEADER = 100 * 1000 * 1000 /* the format's own limit */
};

typedef struct stored_type {
    const char *name;
    int bytes;
    loft_dtype becomes;
} stored_type;

static const stored_type types[] = {
    {"F64", 8, LOFT_F64}, {"F32", 4, LOFT_F32}, {"F16", 2, LOFT_F32}, {"BF16", 2, LOFT_F32},
    {"I64", 8, LOFT_I64}, {"I32", 4, LOFT_I64}, {"I16", 2, LOFT_I64}, {"I8", 1, LOFT_I64},
    {"U32", 4, LOFT_I64}, {"U16", 2, LOFT_I64}, {"U8", 1, LOFT_I64},  {"BOOL", 1, LOFT_BOOL}};

typedef struct reader {
    lf_source source;
    FILE *file;
    json_t *header;
    int64_t data_start, data_bytes;
} reader;

static bool open_reader(reader *r) {
    struct stat status;
    uint64_t length;
    if (!r->source.path)
        return LF_REFUSE(r->source, ARGUMENT, "the path is null");
    if (!(r->file = fopen(r->source.path, "rbe")) || fstat(fileno(r->file), &status) != 0)
        return lf_refuse_errno(r->source);
    if (!S_ISREG(status.st_mode))
        return LF_REFUSE(r->source, IO, "it is not a file");
    if (fread(&length, sizeof length, 1, r->file) != 1 || length > LONGEST_HEADER)
        return LF_REFUSE(r->source, FORMAT, "it is not a safetensors file");
    r->data_start = (int64_t)(sizeof length + length);
    r->data_bytes = status.st_size - r->data_start;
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

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                : ldexpf((float)(exponent ? fraction + 1024 : fraction),
                                         (exponent ? exponent : 1) - 25);
    return bits >> 15 ? -size : size;
}

/* In place, from the last element to the first. */
static void widen(char *data, int64_t count, const stored_type *type) {
    for (int64_t i = count - 1; i >= 0; i--) {
        uint64_t bits = 0, sign = UINT64_C(1) << (8 * type->bytes - 1);
        memcpy(&bits, data + i * type->bytes, (size_t)type->bytes);
        if (type->becomes == LOFT_I64)
            memcpy(data + 8 * i, &(uint64_t){type->name[0] == 'I' ? (bits ^ sign) - sign : bits},
                   8);
        else if (type->name[0] == 'B')
            memcpy(data + 4 * i, &(uint32_t){(uint32_t)bits << 16}, 4);
        else
            memcpy(data + 4 * i, &(float){from_half((uint16_t)bits)}, 4);
    }
}

typedef struct entry {
    const stored_type *type;
    loft_dims shape;
    int64_t count;
    json_int_t first, end;
} entry;

static bool read_shape(entry *e, const json_t *sizes) {
    *e = (entry){e->type, {(int)json_array_size(sizes)}, 1, e->first, e->end};
    if (!json_is_array(sizes) || json_array_size(sizes) > LOFT_MAX_RANK)
        return false;
    for (int axis = 0; axis < e->shape.count; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        e->shape.at[axis] = json_integer_value(size);
        if (!json_is_integer(size) || e->shape.at[axis] < 0 ||
            __builtin_mul_overflow(e->count, e->shape.at[axis], &e->count))
            return false;
    }
    return true;
}

static bool describe(const reader *r, const char *name, json_t *fields, entry *e) {
    const char *type;
    json_t *sizes;
    if (json_unpack(fields, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes, "data_offsets",
                    &e->first, &e->end) != 0)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" lacks a dtype, a shape or data_offsets", name);
    e->type = NULL;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        e->type = strcmp(types[i].name, type) ? e->type : &types[i];
    if (!e->type)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" has the type %s, which loft does not read",
                         name, type);
    if (!read_shape(e, sizes))
        return LF_REFUSE(r->source, FORMAT, "the shape of \"%s\" is not up to %d sizes", name,
                         LOFT_MAX_RANK);
    if (e->first < 0 || e->end < e->first || (e->end - e->first) % e->type->bytes != 0 ||
        (e->end - e->first) / e->type->bytes != e->count)
        return LF_REFUSE(r->source, FORMAT, "the offsets of \"%s\" do not fit its shape", name);
    return e->end <= r->data_bytes ||
           LF_REFUSE(r->source, FORMAT, "it is cut short within \"%s\"", name);
}

static loft_tensor read_tensor(const reader *r, const entry *e) {
    size_t size = e->type->becomes == LOFT_BOOL ? 1 : e->type->becomes == LOFT_F32 ? 4 : 8;
    char *data = lf_data_allocate(r->source, (size_t)e->count, size);
    if (!data)
        return LOFT_NONE;
    if (fseeko(r->file, r->data_start + e->first, SEEK_SET) != 0 ||
        fread(data, (size_t)e->type->bytes, (size_t)e->count, r->file) != (size_t)e->count)
        LF_REFUSE(r->source, IO, "its data cannot be read");
    if (size != (size_t)e->type->bytes)
        widen(data, e->count, e->type);
    loft_tensor tensor = loft_from_data(e->type->becomes, e->shape, data);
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
