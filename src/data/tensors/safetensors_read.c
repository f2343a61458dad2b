/* Reading safetensors. */
#include "data/tensors/safetensors.h"

#include "data/tensors/checksum.h"

#include <stdlib.h>
#include <string.h>

enum {
    ZIP_SIGNATURE = 0x04034B50 /* read as a length, the least of other formats' starts */
};

static const struct {
    const char *name;
    lf_element_type type;
} types[] = {{"F64", {LF_FLOAT, 8}},    {"F32", {LF_FLOAT, 4}},    {"F16", {LF_FLOAT, 2}},
             {"BF16", {LF_BFLOAT, 2}},  {"I64", {LF_SIGNED, 8}},   {"I32", {LF_SIGNED, 4}},
             {"I16", {LF_SIGNED, 2}},   {"I8", {LF_SIGNED, 1}},    {"U64", {LF_UNSIGNED, 8}},
             {"U32", {LF_UNSIGNED, 4}}, {"U16", {LF_UNSIGNED, 2}}, {"U8", {LF_UNSIGNED, 1}},
             {"BOOL", {LF_BOOLEAN, 1}}};

static bool parse_header(lf_safetensors *r, const char *text, size_t length) {
    r->has_checksum = lf_has_checksum(text, length);
    if (r->has_checksum && !lf_verify_header(r->source, text, length, &r->data_crc))
        return false;
    json_error_t error;
    r->header = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!json_is_object(r->header))
        return LF_REFUSE(r->source, FORMAT, "its header is not a JSON object: %s", error.text);
    if (!r->has_checksum && *lf_safetensors_text(r, LF_CHECKSUM_KEY)) /* it has been moved */
        return lf_refuse_mismatch(r->source, "header");
    return true;
}

static bool read_header(lf_safetensors *r, size_t length) {
    char *text = lf_data_allocate(r->source, length, 1);
    if (!text)
        return false;
    bool fine = fread(text, 1, length, r->file) == length
                    ? parse_header(r, text, length)
                    : LF_REFUSE(r->source, IO, "its header cannot be read");
    free(text);
    return fine;
}

bool lf_safetensors_open(lf_source source, lf_safetensors *reader) {
    int64_t size;
    *reader = (lf_safetensors){source};
    reader->file = lf_open_file(source, &size);
    if (!reader->file)
        return false;
    uint64_t length;
    bool has_length = fread(&length, sizeof length, 1, reader->file) == 1;
    if (!has_length || (lf_peek_byte(reader->file) != '{' && length >= ZIP_SIGNATURE))
        return lf_refuse_format(source, reader->file, "a safetensors file");
    if (length > LF_LONGEST_HEADER)
        return LF_REFUSE(source, FORMAT, "its header is over the limit of 100 MB");
    reader->data_start = (int64_t)(sizeof length + length);
    reader->data_bytes = size - reader->data_start;
    if (reader->data_bytes < 0)
        return LF_REFUSE(source, FORMAT, "it is cut short within its header");
    return read_header(reader, length);
}

void lf_safetensors_close(const lf_safetensors *reader) {
    json_decref(reader->header);
    if (reader->file)
        fclose(reader->file);
}

const char *lf_safetensors_text(const lf_safetensors *reader, const char *key) {
    const json_t *metadata = json_object_get(reader->header, LF_METADATA_KEY);
    const char *text = json_string_value(json_object_get(metadata, key));
    return text ? text : "";
}

typedef struct entry {
    const char *name;
    int number; /* in the header */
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
    e->count = lf_count_elements(e->shape);
    return e->count >= 0;
}

/* Null for one that loft does not read. */
static const lf_element_type *type_named(const char *name) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (!strcmp(types[i].name, name))
            return &types[i].type;
    return NULL;
}

static bool describe(const lf_safetensors *r, const char *name, json_t *fields, entry *e) {
    const char *type;
    json_t *sizes;
    if (json_unpack(fields, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes, "data_offsets",
                    &e->first, &e->end) != 0)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" lacks a dtype, a shape or data_offsets", name);
    e->type = type_named(type);
    if (!e->type)
        return LF_REFUSE(r->source, FORMAT, "\"%s\" has the type %s, which loft does not read",
                         name, type);
    if (!read_shape(e, sizes))
        return LF_REFUSE(r->source, FORMAT, "the shape of \"%s\" is not " LF_SHAPE_LIMITS, name);
    if (e->first < 0 || e->end < e->first || (e->end - e->first) % e->type->bytes != 0 ||
        (e->end - e->first) / e->type->bytes != e->count)
        return LF_REFUSE(r->source, FORMAT, "the offsets of \"%s\" do not fit its shape", name);
    if (e->end > r->data_bytes)
        return LF_REFUSE(r->source, FORMAT, "it is cut short within \"%s\"", name);
    return true;
}

static bool read_data(const lf_safetensors *r, int64_t offset, char *data, size_t size) {
    if (fseeko(r->file, r->data_start + offset, SEEK_SET) == 0 &&
        fread(data, 1, size, r->file) == size)
        return true;
    return LF_REFUSE(r->source, IO, "its data cannot be read");
}

static loft_tensor read_tensor(const lf_safetensors *r, const entry *e) {
    char *data = lf_room_for_elements(r->source, *e->type, e->count);
    if (!data)
        return LOFT_NONE;
    read_data(r, e->first, data, (size_t)(e->end - e->first));
    loft_tensor tensor = lf_tensor_of_elements(r->source, *e->type, e->shape, e->count, data);
    free(data);
    return tensor;
}

static int by_offsets(const void *x, const void *y) {
    const entry *a = x, *b = y;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* Sorts the entries. Overlaps would also let a small file ask for much memory. */
static bool check_overlaps(const lf_safetensors *r, entry *entries, int count) {
    qsort(entries, (size_t)count, sizeof *entries, by_offsets);
    json_int_t end = 0;
    for (const entry *e = entries; e < entries + count; e++) {
        if (e->count > 0 && e->first < end)
            return LF_REFUSE(r->source, FORMAT, "its tensors overlap, at \"%s\"", e->name);
        end = e->count > 0 ? e->end : end;
    }
    return true;
}

/* All the entries, in the order of their data, for free(); or null. */
static entry *list_entries(const lf_safetensors *r, int *count) {
    entry *entries = lf_data_allocate(r->source, json_object_size(r->header), sizeof *entries);
    bool fine = entries != NULL;
    *count = 0;
    for (void *at = json_object_iter(r->header); at && fine;
         at = json_object_iter_next(r->header, at)) {
        const char *name = json_object_iter_key(at);
        if (!strcmp(name, LF_METADATA_KEY))
            continue;
        entries[*count] = (entry){name, *count};
        fine = describe(r, name, json_object_iter_value(at), &entries[*count]);
        *count += 1;
    }
    if (fine && check_overlaps(r, entries, *count))
        return entries;
    free(entries);
    *count = 0;
    return NULL;
}

/* This comes last, so that a file that is cut short is named as such. */
static bool verify_data(const lf_safetensors *r) {
    return !loft_error_status() &&
           (!r->has_checksum || lf_verify_data(r->source, r->file, r->data_start, r->data_crc));
}

/* Returns how many there are, or 0. They are in the header's order, and null after an error. */
static int read_tensors(const lf_safetensors *r, const char **names, loft_tensor *tensors) {
    int count;
    entry *entries = list_entries(r, &count);
    for (int i = 0; i < count && !loft_error_status(); i++) {
        names[entries[i].number] = entries[i].name;
        tensors[entries[i].number] = read_tensor(r, &entries[i]);
    }
    free(entries);
    return count;
}

loft_params lf_safetensors_read(const lf_safetensors *reader) {
    size_t most = json_object_size(reader->header);
    const char **names = lf_data_allocate(reader->source, most, sizeof *names);
    loft_tensor *tensors = lf_data_allocate(reader->source, most, sizeof *tensors);
    int count = names && tensors ? read_tensors(reader, names, tensors) : 0;
    loft_params table =
        verify_data(reader) ? loft_params_from(names, tensors, count) : LOFT_NO_PARAMS;
    for (int i = count - 1; i >= 0; i--)
        loft_release(tensors[i]);
    free(names);
    free(tensors);
    return table;
}

bool lf_safetensors_check(const lf_safetensors *reader) {
    int count;
    free(list_entries(reader, &count));
    return verify_data(reader);
}

static bool find_entry(const lf_safetensors *r, const char *name, entry *e) {
    return describe(r, name, json_object_get(r->header, name), e);
}

loft_tensor lf_safetensors_read_one(const lf_safetensors *reader, const char *name) {
    entry e;
    return find_entry(reader, name, &e) ? read_tensor(reader, &e) : LOFT_NONE;
}

bool lf_safetensors_agree(const lf_safetensors *first, const char *name,
                          const lf_safetensors *second, const char *other_name) {
    entry x, y;
    if (!find_entry(first, name, &x) || !find_entry(second, other_name, &y) || x.type != y.type ||
        x.count != y.count)
        return false;
    char blocks[2][1 << 14];
    for (int64_t at = 0; at < x.end - x.first; at += (int64_t)sizeof *blocks) {
        size_t left = (size_t)(x.end - x.first - at);
        size_t size = left < sizeof *blocks ? left : sizeof *blocks;
        if (!read_data(first, x.first + at, blocks[0], size) ||
            !read_data(second, y.first + at, blocks[1], size) ||
            memcmp(blocks[0], blocks[1], size) != 0)
            return false;
    }
    return true;
}

loft_params loft_safetensors_load(const char *path) {
    if (loft_error_status())
        return LOFT_NO_PARAMS;
    lf_safetensors reader;
    loft_params table = LOFT_NO_PARAMS;
    if (lf_safetensors_open((lf_source){__func__, path}, &reader))
        table = lf_safetensors_read(&reader);
    lf_safetensors_close(&reader);
    return table;
}

loft_status loft_safetensors_metadata(const char *path, const char *key, char *text, size_t size) {
    lf_source source = {__func__, path};
    if (!key || !text || size == 0)
        return loft_fail(LOFT_ERROR_ARGUMENT, __func__, "it needs a key and room for its text");
    *text = '\0';
    if (loft_error_status())
        return loft_error_status();
    lf_safetensors reader;
    if (lf_safetensors_open(source, &reader)) {
        const char *found = lf_safetensors_text(&reader, key);
        size_t needed = strlen(found) + 1;
        if (needed > size)
            LF_REFUSE(source, ARGUMENT, "the text of \"%s\" needs %zu bytes", key, needed);
        else
            memcpy(text, found, needed);
    }
    lf_safetensors_close(&reader);
    return loft_error_status();
}
