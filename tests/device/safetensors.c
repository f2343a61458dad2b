/* The three functions of libloft-data that scripts/gpu-check's programs call, for a machine that
 * lacks its libraries. They read only what the generators in tests/oracle write: compact headers,
 * with no escapes and loft's own four types. */
#include "loft/data.h"
#include "loft/loft.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t bytes;
} types[] = {[LOFT_F32] = {"F32", 4},
             [LOFT_F64] = {"F64", 8},
             [LOFT_I64] = {"I64", 8},
             [LOFT_BOOL] = {"BOOL", 1}};

static const char metadata_entry[] = "{\"__metadata__\":{";

static loft_status refuse(const char *path) {
    return loft_fail(LOFT_ERROR_FORMAT, "gpu-check", "%s is not one of the oracle's files", path);
}

/* Null with the error recorded. It leaves the file at the elements. */
static char *read_header(FILE *file, const char *path) {
    uint32_t length[2];
    char *header = file && fread(length, sizeof length, 1, file) == 1 && length[1] == 0
                       ? calloc((size_t)length[0] + 1, 1)
                       : NULL;
    if (header && fread(header, length[0], 1, file) == 1 && !strchr(header, '\\'))
        return header;
    free(header);
    refuse(path);
    return NULL;
}

/* What follows `label` in the text; null if either is missing. */
static char *after(char *text, const char *label) {
    char *found = text ? strstr(text, label) : NULL;
    return found ? found + strlen(label) : NULL;
}

loft_status loft_safetensors_metadata(const char *path, const char *key, char *text, size_t size) {
    FILE *file = fopen(path, "rbe");
    char *header = read_header(file, path), label[128];
    snprintf(label, sizeof label, "\"%s\":\"", key);
    const char *value = after(after(header, metadata_entry), label);
    int length = value ? (int)strcspn(value, "\"") : 0;
    if (snprintf(text, size, "%.*s", length, value ? value : "") >= (int)size)
        refuse(path);
    free(header);
    if (file)
        fclose(file);
    return loft_error_status();
}

/* `entry` is {"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}, without its first label. */
static loft_tensor read_tensor(FILE *file, long start, char *entry) {
    int dtype = LOFT_BOOL;
    while (dtype >= 0 && strncmp(entry, types[dtype].name, strlen(types[dtype].name)) != 0)
        dtype--;
    char *sizes = after(entry, "\"shape\":["), *offsets = after(sizes, "\"data_offsets\":[");
    if (dtype < 0 || !offsets)
        return LOFT_NONE;
    loft_dims shape = LOFT_SCALAR;
    int64_t bytes = types[dtype].bytes;
    for (; *sizes != ']' && shape.count < LOFT_MAX_RANK; sizes += *sizes == ',') {
        shape.at[shape.count] = strtoll(sizes, &sizes, 10);
        bytes *= shape.at[shape.count++];
    }
    void *elements = malloc((size_t)bytes + 1);
    bool is_read = elements && fseek(file, start + strtol(offsets, NULL, 10), SEEK_SET) == 0 &&
                   fread(elements, 1, (size_t)bytes, file) == (size_t)bytes;
    loft_tensor x = is_read ? loft_from_data((loft_dtype)dtype, shape, elements) : LOFT_NONE;
    free(elements);
    return x;
}

loft_params loft_safetensors_load(const char *path) {
    static const char label[] = "\":{\"dtype\":\"";
    FILE *file = fopen(path, "rbe");
    char *header = read_header(file, path);
    long start = header ? ftell(file) : 0;
    size_t room = header ? strlen(header) / strlen(label) + 1 : 1;
    const char **names = calloc(room, sizeof *names);
    loft_tensor *tensors = calloc(room, sizeof *tensors);
    int count = 0;
    for (char *entry = header; names && tensors && (entry = after(entry, label)); count++) {
        char *end = entry - strlen(label);
        *end = '\0';
        const char *quote = memrchr(header, '"', (size_t)(end - header));
        names[count] = quote ? quote + 1 : end;
        tensors[count] = read_tensor(file, start, entry);
        if (!tensors[count].id)
            refuse(path);
    }
    if (count == 0)
        refuse(path);
    loft_params table = loft_params_from(names, tensors, count);
    free(names);
    free(tensors);
    free(header);
    if (file)
        fclose(file);
    return table;
}

static int64_t bytes_of(loft_tensor x) {
    return loft_numel(x) * types[loft_dtype_of(x)].bytes;
}

static void write_header(FILE *file, loft_params tensors) {
    int64_t offset = 0;
    for (int i = 0; i < loft_params_count(tensors); i++) {
        loft_tensor x = loft_params_at(tensors, i);
        fprintf(file, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[", i ? ',' : '{',
                loft_params_name(tensors, i), types[loft_dtype_of(x)].name);
        for (int axis = 0; axis < loft_shape(x).count; axis++)
            fprintf(file, "%s%" PRId64, axis ? "," : "", loft_size(x, axis));
        fprintf(file, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", offset,
                offset + bytes_of(x));
        offset += bytes_of(x);
    }
    fputc('}', file);
}

static bool write_elements(FILE *file, loft_tensor x) {
    size_t bytes = (size_t)bytes_of(x);
    void *elements = malloc(bytes + 1);
    bool is_written = elements && !loft_read(x, loft_dtype_of(x), elements, loft_numel(x)) &&
                      fwrite(elements, 1, bytes, file) == bytes;
    free(elements);
    return is_written;
}

loft_status loft_safetensors_save(const char *path, loft_params tensors,
                                  const loft_save_options *options) {
    int64_t length = 0;
    FILE *file = options ? NULL : fopen(path, "wbe");
    bool is_written = file && fseek(file, sizeof length, SEEK_SET) == 0;
    if (is_written) {
        write_header(file, tensors);
        length = ftell(file) - (long)sizeof length;
    }
    for (int i = 0; is_written && i < loft_params_count(tensors); i++)
        is_written = write_elements(file, loft_params_at(tensors, i));
    is_written =
        is_written && fseek(file, 0, SEEK_SET) == 0 && fwrite(&length, sizeof length, 1, file) == 1;
    if ((file && fclose(file) != 0) || !is_written)
        loft_fail(LOFT_ERROR_IO, "gpu-check", "%s cannot be written", path);
    return loft_error_status();
}
