#include "data/elements.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as they lie");

static const int dtype_bytes[] = {4, 8, 8, 1};

/* The sizes of an empty tensor are within the limit too. */
int64_t lf_count_elements(loft_dims shape) {
    int64_t count = 1, bound = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t size = shape.at[axis];
        if (size < 0 || __builtin_mul_overflow(bound, size ? size : 1, &bound) ||
            bound > INT64_C(1) << 40)
            return -1;
        count *= size;
    }
    return count;
}

static loft_dtype widened(lf_element_type type) {
    if (type.kind == LF_FLOAT || type.kind == LF_BFLOAT)
        return type.bytes == 8 ? LOFT_F64 : LOFT_F32;
    return type.kind == LF_BOOLEAN ? LOFT_BOOL : LOFT_I64;
}

char *lf_room_for_elements(lf_source source, lf_element_type type, int64_t count) {
    return lf_data_allocate(source, (size_t)count, (size_t)dtype_bytes[widened(type)]);
}

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                : ldexpf((float)(exponent ? fraction + 1024 : fraction),
                                         (exponent ? exponent : 1) - 25);
    return bits >> 15 ? -size : size;
}

static uint64_t widen(uint64_t bits, lf_element_type type) {
    uint64_t sign = UINT64_C(1) << (8 * type.bytes - 1);
    if (type.is_big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * type.bytes);
    if (type.kind == LF_FLOAT && type.bytes == 2)
        memcpy(&bits, &(float){from_half((uint16_t)bits)}, sizeof(float));
    return type.kind == LF_SIGNED   ? (bits ^ sign) - sign
           : type.kind == LF_BFLOAT ? bits << 16
                                    : bits;
}

/* Elements are widened in place, from the last to the first. */
loft_tensor lf_tensor_of_elements(lf_source source, lf_element_type type, loft_dims shape,
                                  int64_t count, char *data) {
    int size = dtype_bytes[widened(type)];
    bool is_ready = size == type.bytes && !type.is_big_endian && type.kind != LF_UNSIGNED;
    for (int64_t i = count - 1; !is_ready && i >= 0; i--) {
        uint64_t bits = 0;
        memcpy(&bits, data + i * type.bytes, (size_t)type.bytes);
        bits = widen(bits, type);
        memcpy(data + i * size, &bits, (size_t)size);
        if (type.kind == LF_UNSIGNED && bits > INT64_MAX) {
            LF_REFUSE(source, FORMAT, "it has an unsigned number that is too large for int64");
            break;
        }
    }
    return loft_from_data(widened(type), shape, data);
}

lf_stored lf_stored_entry(loft_params table, int index) {
    loft_tensor x = loft_params_at(table, index);
    return (lf_stored){loft_params_name(table, index), loft_dtype_of(x), loft_shape(x), x};
}

lf_stored *lf_stored_entries(lf_source source, loft_params table) {
    if (!loft_is_valid(table)) {
        LF_REFUSE(source, HANDLE, "it needs a live table");
        return NULL;
    }
    int count = loft_params_count(table);
    lf_stored *each = lf_data_allocate(source, (size_t)count, sizeof *each);
    bool fine =
        each && (count > 0 || loft_params_merge(table, table).id); /* it could be no table */
    for (int i = 0; fine && i < count; i++)
        fine = (each[i] = lf_stored_entry(table, i)).tensor.id;
    if (fine)
        return each;
    free(each);
    return NULL;
}

int64_t lf_bytes_of(const lf_stored *x) {
    int64_t bytes = dtype_bytes[x->dtype];
    for (int axis = 0; axis < x->shape.count; axis++)
        bytes *= x->shape.at[axis];
    return bytes;
}

bool lf_write_to_file(lf_source source, void *stream, const void *bytes, int64_t size) {
    return fwrite(bytes, 1, (size_t)size, stream) == (size_t)size || lf_refuse_errno(source);
}

bool lf_write_elements(lf_source source, lf_write_fn *write_bytes, void *stream,
                       const lf_stored *x) {
    int64_t size = lf_bytes_of(x);
    if (x->data)
        return write_bytes(source, stream, x->data, size);
    void *copy = lf_data_allocate(source, (size_t)size, 1);
    bool written = copy && loft_read(x->tensor, x->dtype, copy, loft_numel(x->tensor)) == LOFT_OK &&
                   write_bytes(source, stream, copy, size);
    free(copy);
    return written;
}
