#include "data/tensors/npy.h"

#include "loft/ops.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_HEADER = UINT16_MAX,
    LONGEST_PREAMBLE = 12, /* the magic text, the version and the header's length */
    ALIGNMENT = 64
};

static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};

typedef struct header {
    char type[16]; /* such as "<f4" */
    bool is_record, has_order, is_fortran, has_shape;
    loft_dims shape;
} header;

/* Each of these passes over what it reads, and the spaces before it. */

static bool take(const char **at, const char *word) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, word, strlen(word)) != 0)
        return false;
    *at += strlen(word);
    return true;
}

static bool take_text(const char **at, char *text, size_t size) {
    if (!take(at, "'") && !take(at, "\""))
        return false;
    char quote = (*at)[-1];
    const char *end = strchr(*at, quote);
    if (!end)
        return false;
    snprintf(text, size, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

static bool take_boolean(const char **at, bool *value) {
    *value = take(at, "True");
    return *value || take(at, "False");
}

/* Python 2 wrote an L after each size. A shape of too many sizes gets one that is too large. */
static bool take_shape(const char **at, loft_dims *shape) {
    *shape = LOFT_SCALAR;
    if (!take(at, "("))
        return false;
    while (!take(at, ")")) {
        char *end;
        if (!isdigit((unsigned char)**at))
            return false;
        int64_t size = strtoll(*at, &end, 10);
        if (shape->count < LOFT_MAX_RANK)
            shape->at[shape->count++] = size;
        else
            shape->at[0] = INT64_MAX;
        *at = end + (*end == 'L');
        if (!take(at, ","))
            return take(at, ")");
    }
    return true;
}

static bool take_value(const char **at, const char *key, header *h) {
    if (!strcmp(key, "descr")) {
        h->is_record = take(at, "["); /* a record's type is a list of fields */
        return h->is_record || take_text(at, h->type, sizeof h->type);
    }
    if (!strcmp(key, "shape")) {
        h->has_shape = true;
        return take_shape(at, &h->shape);
    }
    if (!strcmp(key, "fortran_order")) {
        h->has_order = true;
        return take_boolean(at, &h->is_fortran);
    }
    return false;
}

static bool parse_header(const char *at, header *h) {
    if (!take(&at, "{"))
        return false;
    while (!take(&at, "}")) {
        char key[16];
        if (!take_text(&at, key, sizeof key) || !take(&at, ":") || !take_value(&at, key, h))
            return false;
        if (h->is_record) /* it will be refused, so the rest is of no interest */
            return true;
        take(&at, ",");
    }
    return *h->type && h->has_order && h->has_shape;
}

static const char *elements_named(char letter) {
    if (letter == 'c')
        return "complex numbers";
    if (letter == 'M' || letter == 'm')
        return "times";
    return "other elements";
}

/* `code` is as "U12": twelve characters of four bytes, or with S of one. */
static void read_text_type(const char *code, bool is_big_endian, lf_array *array) {
    array->is_text = true;
    array->type = (lf_element_type){LF_UNSIGNED, *code == 'U' ? 4 : 1, is_big_endian};
    if (array->shape.count < LOFT_MAX_RANK)
        array->shape.at[array->shape.count++] = strtoll(code + 1, NULL, 10);
    else
        array->shape.at[0] = INT64_MAX;
}

static bool read_type(lf_source source, const header *h, lf_array *array) {
    static const struct {
        char letter;
        lf_element_kind kind;
        const char *sizes;
    } known[] = {{'f', LF_FLOAT, "248"},
                 {'i', LF_SIGNED, "1248"},
                 {'u', LF_UNSIGNED, "1248"},
                 {'b', LF_BOOLEAN, "1"}};
    const char *text = h->is_record ? "V" : h->type;
    const char *code = strchr("<>|=", *text) ? text + 1 : text; /* past the byte order */
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (*code == known[i].letter && strlen(code) == 2 && strchr(known[i].sizes, code[1])) {
            array->type = (lf_element_type){known[i].kind, code[1] - '0', *text == '>'};
            return true;
        }
    }
    if (*code == 'U' || *code == 'S') {
        read_text_type(code, *text == '>', array);
        return true;
    }
    if (*code == 'O')
        return LF_REFUSE(source, FORMAT,
                         "it is a pickled array of objects: save plain numbers, or texts with "
                         "astype(str)");
    if (*code == 'V')
        return LF_REFUSE(source, FORMAT, "it is a record array: save each field by itself");
    return LF_REFUSE(source, FORMAT, "it has the type %s, of %s, which loft does not read", text,
                     elements_named(*code));
}

/* Takes what it reads off `size`. */
static bool read_header(lf_source source, lf_read_fn *read_bytes, void *stream, int64_t *size,
                        header *h) {

    uint8_t start[sizeof magic + 2];
    uint32_t length = 0;
    if (*size < LONGEST_PREAMBLE)
        return LF_REFUSE(source, FORMAT, "it is cut short within its header");
    if (!read_bytes(source, stream, start, sizeof start))
        return false;
    int version = start[sizeof magic], length_bytes = version == 1 ? 2 : 4;
    if (memcmp(start, magic, sizeof magic) != 0)
        return LF_REFUSE(source, FORMAT, "it is not an .npy file");
    if (version < 1 || version > 3)
        return LF_REFUSE(source, FORMAT, "it has version %d, and loft reads 1 to 3", version);
    if (!read_bytes(source, stream, &length, length_bytes))
        return false;
    if (length > LONGEST_HEADER)
        return LF_REFUSE(source, FORMAT, "its header is over the limit of 64 KiB");
    *size -= (int64_t)sizeof start + length_bytes + length;
    if (*size < 0)
        return LF_REFUSE(source, FORMAT, "it is cut short within its header");
    char *text = lf_data_allocate(source, (size_t)length + 1, 1);
    bool fine = text && read_bytes(source, stream, text, length);
    if (fine && !parse_header(text, h))
        fine = LF_REFUSE(source, FORMAT, "its header is damaged");
    free(text);
    return fine;
}

bool lf_read_array(lf_source source, lf_read_fn *read_bytes, void *stream, int64_t size,
                   lf_array *array) {
    header h = {0};
    *array = (lf_array){0};
    if (!read_header(source, read_bytes, stream, &size, &h))
        return false;
    *array = (lf_array){.shape = h.shape, .is_fortran = h.is_fortran};
    if (!read_type(source, &h, array))
        return false;
    array->count = lf_count_elements(array->shape);
    if (array->count < 0)
        return LF_REFUSE(source, FORMAT, "its shape is not " LF_SHAPE_LIMITS);
    int64_t bytes = array->count * array->type.bytes;
    if (bytes > size)
        return LF_REFUSE(source, FORMAT, "it is cut short: its header promises %" PRId64 " bytes",
                         bytes);
    array->data = lf_data_allocate(source, (size_t)bytes, 1);
    return array->data && read_bytes(source, stream, array->data, bytes);
}

loft_tensor lf_tensor_of_array(lf_source source, lf_array *array) {
    size_t bytes = (size_t)array->count * (size_t)lf_widened_bytes(array->type);
    char *room = realloc(array->data, bytes + 1);
    if (!room) {
        LF_REFUSE(source, MEMORY, "out of memory for %zu bytes", bytes);
        return LOFT_NONE;
    }
    array->data = room;
    int reversed = array->is_fortran ? array->shape.count - array->is_text : 0;
    loft_dims stored = array->shape, order = {stored.count, {0, 1, 2, 3, 4, 5, 6, 7}};
    for (int axis = 0; axis < reversed; axis++) {
        order.at[axis] = reversed - 1 - axis;
        stored.at[axis] = array->shape.at[reversed - 1 - axis];
    }
    loft_tensor x = lf_tensor_of_elements(source, array->type, stored, array->count, room);
    if (reversed < 2)
        return x;
    loft_tensor permuted = loft_permute(x, order);
    loft_release(x);
    return permuted;
}

static bool read_from_file(lf_source source, void *file, void *bytes, int64_t size) {
    if (fread(bytes, 1, (size_t)size, file) != (size_t)size)
        return LF_REFUSE(source, IO, "its data cannot be read");
    return true;
}

bool lf_read_npy_file(lf_source source, lf_array *array) {
    int64_t size;
    *array = (lf_array){0};
    FILE *file = lf_open_file(source, &size);
    if (!file)
        return false;
    bool fine = lf_peek_byte(file) == (uint8_t)magic[0]
                    ? lf_read_array(source, read_from_file, file, size, array)
                    : lf_refuse_format(source, file, "an .npy file");
    fclose(file);
    return fine;
}

loft_tensor loft_npy_load(const char *path) {
    lf_source source = {__func__, path};
    lf_array array = {0};
    loft_tensor x = LOFT_NONE;
    bool fine = !loft_error_status() && lf_read_npy_file(source, &array);
    if (fine && array.is_text)
        LF_REFUSE(source, FORMAT, "it is an array of texts, and a tensor holds numbers");
    else if (fine)
        x = lf_tensor_of_array(source, &array);
    free(array.data);
    return x;
}

/* Version 1, padded as NumPy pads it, so that the elements can be mapped into memory. */
lf_npy_head lf_npy_head_of(const lf_stored *x) {
    static const char *const types[] = {
        [LOFT_F32] = "<f4", [LOFT_F64] = "<f8", [LOFT_I64] = "<i8", [LOFT_BOOL] = "|b1"};
    const int preamble = sizeof magic + 4;
    lf_npy_head head = {0};
    char *end = head.bytes + preamble;
    end += sprintf(end, "{'descr': '%s', 'fortran_order': False, 'shape': (", types[x->dtype]);
    for (int axis = 0; axis < x->shape.count; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", x->shape.at[axis]);
    end += sprintf(end, "%s), }", x->shape.count == 1 ? "," : "");

    int used = (int)(end - head.bytes);
    head.size = (used / ALIGNMENT + 1) * ALIGNMENT;
    assert(head.size <= (int)sizeof head.bytes);
    memset(end, ' ', (size_t)(head.size - used));
    head.bytes[head.size - 1] = '\n';

    const uint8_t version_and_length[] = {1, 0, (uint8_t)(head.size - preamble), 0};
    memcpy(head.bytes, magic, sizeof magic);
    memcpy(head.bytes + sizeof magic, version_and_length, sizeof version_and_length);
    return head;
}

static bool write_npy(lf_source source, FILE *file, void *x) {
    lf_npy_head head = lf_npy_head_of(x);
    return lf_write_to_file(source, file, head.bytes, head.size) &&
           lf_write_elements(source, lf_write_to_file, file, x);
}

loft_status loft_npy_save(const char *path, loft_tensor x) {
    lf_source source = {__func__, path};
    if (!loft_is_valid(x) || loft_numel(x) < 0) {
        LF_REFUSE(source, HANDLE, "it needs a live tensor");
        return loft_error_status();
    }
    lf_stored stored = {"", loft_dtype_of(x), loft_shape(x), x};
    return lf_save_file(source, write_npy, &stored) ? LOFT_OK : loft_error_status();
}
