/* Writing safetensors. An error may be pending, so each step reports its own failure. */
#include "data/tensors/safetensors.h"

#include "data/tensors/checksum.h"

#include <stdlib.h>
#include <string.h>

static const char *const type_names[] = {
    [LOFT_F32] = "F32", [LOFT_F64] = "F64", [LOFT_I64] = "I64", [LOFT_BOOL] = "BOOL"};

/* Wider types come first, so that every tensor is aligned. */
static const loft_dtype types_in_order[] = {LOFT_F64, LOFT_I64, LOFT_F32, LOFT_BOOL};

enum {
    TYPES = sizeof types_in_order / sizeof *types_in_order
};

/* Jansson writes an object's keys in the order in which they were set, so the checksum is first. */
static bool add_metadata(lf_source source, json_t *header, const char *const *pairs) {
    json_t *metadata = json_pack("{s:s}", LF_CHECKSUM_KEY, LF_BLANK_CHECKSUM);
    if (json_object_set_new(header, LF_METADATA_KEY, metadata) != 0)
        return LF_REFUSE(source, MEMORY, "out of memory for the header");
    for (; pairs && pairs[0]; pairs += 2) {
        if (!strcmp(pairs[0], LF_CHECKSUM_KEY))
            return LF_REFUSE(source, ARGUMENT, "the key \"" LF_CHECKSUM_KEY "\" is reserved");
        if (!pairs[1] || json_object_set_new(metadata, pairs[0], json_string(pairs[1])) != 0)
            return LF_REFUSE(source, ARGUMENT, "the metadata is not pairs of UTF-8 texts");
    }
    return true;
}

/* Null if memory runs out. */
static json_t *sizes_of(loft_dims shape) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.count; axis++) {
        if (json_array_append_new(sizes, json_integer(shape.at[axis])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    }
    return sizes;
}

static bool add_entry(lf_source source, json_t *header, const lf_stored *x, json_int_t first) {
    json_t *fields = json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[x->dtype], "shape",
                               sizes_of(x->shape), "data_offsets", first, first + lf_bytes_of(x));
    if (!fields)
        return LF_REFUSE(source, MEMORY, "out of memory for the header");
    bool is_added = json_object_set_new(header, x->name, fields) == 0;
    if (!is_added || !strcmp(x->name, LF_METADATA_KEY))
        return LF_REFUSE(source, ARGUMENT, "the name \"%s\" is reserved, or not UTF-8", x->name);
    return true;
}

/* The header keeps the tensors' order, while the data has them type after type. */
static bool add_entries(lf_source source, json_t *header, const lf_stored *tensors, int count) {
    json_int_t next_offset[TYPES], end = 0;
    for (int type = 0; type < TYPES; type++) {
        loft_dtype dtype = types_in_order[type];
        next_offset[dtype] = end;
        for (int i = 0; i < count; i++)
            if (tensors[i].dtype == dtype)
                end += lf_bytes_of(&tensors[i]);
    }
    for (int i = 0; i < count; i++) {
        if (!add_entry(source, header, &tensors[i], next_offset[tensors[i].dtype]))
            return false;
        next_offset[tensors[i].dtype] += lf_bytes_of(&tensors[i]);
    }
    return true;
}

/* For free(); or null. */
static char *header_text(lf_source source, const lf_stored *tensors, int count,
                         const char *const *metadata) {
    json_t *header = json_object();
    bool fine = add_metadata(source, header, metadata);
    fine = fine && add_entries(source, header, tensors, count);
    char *text = fine ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (fine && !text)
        LF_REFUSE(source, MEMORY, "out of memory for the header");
    return text;
}

/* With spaces up to a multiple of 8 bytes, so that the data is aligned. For free(); or null. */
static char *padded(lf_source source, const char *header) {
    size_t length = (strlen(header) + 7) / 8 * 8;
    if (length <= LF_LONGEST_HEADER)
        return lf_data_text(source, "%-*s", (int)length, header);
    LF_REFUSE(source, ARGUMENT, "its header would be over the limit of 100 MB");
    return NULL;
}

typedef struct summed_file {
    FILE *file;
    uint32_t crc;
} summed_file;

static bool write_and_sum(lf_source source, void *stream, const void *bytes, int64_t size) {
    summed_file *out = stream;
    out->crc = lf_crc(out->crc, bytes, (size_t)size);
    return lf_write_to_file(source, out->file, bytes, size);
}

typedef struct contents {
    char *header;
    const lf_stored *tensors;
    int count;
} contents;

static bool write_data(lf_source source, summed_file *out, const contents *c) {
    for (int type = 0; type < TYPES; type++)
        for (int i = 0; i < c->count; i++)
            if (c->tensors[i].dtype == types_in_order[type] &&
                !lf_write_elements(source, write_and_sum, out, &c->tensors[i]))
                return false;
    return true;
}

static bool seek(lf_source source, FILE *file, uint64_t offset) {
    return fseeko(file, (off_t)offset, SEEK_SET) == 0 || lf_refuse_errno(source);
}

/* The header holds the data's CRC, so it is written last, and each tensor is read only once. */
static bool write_contents(lf_source source, FILE *file, void *user) {
    const contents *c = user;
    uint64_t length = strlen(c->header);
    summed_file data = {file};
    if (!seek(source, file, sizeof length + length) || !write_data(source, &data, c))
        return false;
    lf_fill_checksum(c->header, length, data.crc);
    return seek(source, file, 0) && lf_write_to_file(source, file, &length, sizeof length) &&
           lf_write_to_file(source, file, c->header, (int64_t)length);
}

bool lf_safetensors_write(lf_source source, const lf_stored *tensors, int count,
                          const char *const *metadata) {
    char *text = header_text(source, tensors, count, metadata);
    char *header = text ? padded(source, text) : NULL;
    free(text);
    bool saved =
        header && lf_save_file(source, write_contents, &(contents){header, tensors, count});
    free(header);
    return saved;
}

loft_status loft_safetensors_save(const char *path, loft_params tensors,
                                  const loft_save_options *options) {
    lf_source source = {__func__, path};
    loft_save_options given;
    loft_scope scope = loft_scope_open(NULL);
    lf_stored *each = scope.id ? lf_stored_entries(source, tensors) : NULL;
    bool saved = each && lf_data_options(source, &given, sizeof given, options) &&
                 lf_safetensors_write(source, each, loft_params_count(tensors), given.metadata);
    free(each);
    loft_scope_cleanup(&scope);
    return saved ? LOFT_OK : loft_error_status();
}
