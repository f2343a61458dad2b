#include "data/tensors/elements.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as they lie");

static const int dtype_bytes[] = {[LOFT_F32] = 4, [LOFT_F64] = 8, [LOFT_I64] = 8, [LOFT_BOOL] = 1};

/* The sizes of an empty tensor are within the limit too. */
int64_t lf_count_elements(loft_dims shape) {
    const int64_t most = INT64_C(1) << 40;
    int64_t count = 1, without_zeros = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        int64_t size = shape.at[axis];
        if (size < 0 || size > most / without_zeros)
            return -1;
        count *= size;
        if (size > 0)
            without_zeros *= size;
    }
    return count;
}

static loft_dtype widened(lf_element_type type) {
    if (type.kind == LF_FLOAT || type.kind == LF_BFLOAT)
        return type.bytes == 8 ? LOFT_F64 : LOFT_F32;
    return type.kind == LF_BOOLEAN ? LOFT_BOOL : LOFT_I64;
}

int lf_widened_bytes(lf_element_type type) {
    return dtype_bytes[widened(type)];
}

char *lf_room_for_elements(lf_source source, lf_element_type type, int64_t count) {
    return lf_data_allocate(source, (size_t)count, (size_t)lf_widened_bytes(type));
}

/* IEEE 754's binary16: a sign, 5 bits of exponent and 10 of fraction. */
static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude;
    if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0) /* subnormal */
        magnitude = ldexpf((float)fraction, -24);
    else
        magnitude = ldexpf((float)(1024 + fraction), exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

/* From the bits of a stored element to those of the tensor's. */
static uint64_t widen(uint64_t bits, lf_element_type type) {
    if (type.is_big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * type.bytes);
    if (type.kind == LF_SIGNED) {
        uint64_t sign = UINT64_C(1) << (8 * type.bytes - 1);
        return (bits ^ sign) - sign; /* extends the sign */
    }
    if (type.kind == LF_BFLOAT)
        return bits << 16;
    if (type.kind == LF_FLOAT && type.bytes == 2) {
        float value = from_half((uint16_t)bits);
        memcpy(&bits, &value, sizeof value);
    }
    return bits;
}

double lf_element_at(lf_element_type type, const char *data, int64_t index) {
    union {
        uint64_t bits;
        int64_t whole;
        float single;
        double wide;
    } x = {0};
    memcpy(&x.bits, data + index * type.bytes, (size_t)type.bytes);
    x.bits = widen(x.bits, type);
    if (widened(type) == LOFT_F32 || widened(type) == LOFT_F64)
        return type.bytes == 8 ? x.wide : x.single;
    return type.kind == LF_SIGNED ? (double)x.whole : (double)x.bits;
}

/* Elements are widened in place, from the last to the first. */
loft_tensor lf_tensor_of_elements(lf_source source, lf_element_type type, loft_dims shape,
                                  int64_t count, char *data) {
    int size = lf_widened_bytes(type);
    assert(size >= type.bytes);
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
    /* A handle of another kind also has a count of 0, and records an error. With an error pending,
     * the two cannot be told apart, and an empty file must not replace a good one. */
    if (count == 0 && loft_error_status())
        return NULL;
    lf_stored *entries = lf_data_allocate(source, (size_t)count, sizeof *entries);
    if (!entries)
        return NULL;
    for (int i = 0; i < count; i++) {
        entries[i] = lf_stored_entry(table, i);
        if (!entries[i].tensor.id) {
            free(entries);
            return NULL;
        }
    }
    return entries;
}

int64_t lf_bytes_of(const lf_stored *x) {
    int64_t bytes = dtype_bytes[x->dtype];
    for (int axis = 0; axis < x->shape.count; axis++)
        bytes *= x->shape.at[axis];
    return bytes;
}

bool lf_write_to_file(lf_source source, void *stream, const void *bytes, int64_t size) {
    if (fwrite(bytes, 1, (size_t)size, stream) != (size_t)size)
        return lf_refuse_errno(source);
    return true;
}

bool lf_write_elements(lf_source source, lf_write_fn *write_bytes, void *stream,
                       const lf_stored *x) {
    int64_t size = lf_bytes_of(x);
    if (x->data)
        return write_bytes(source, stream, x->data, size);
    void *copy = lf_data_allocate(source, (size_t)size, 1);
    if (!copy)
        return false;
    loft_status status = loft_read(x->tensor, x->dtype, copy, loft_numel(x->tensor));
    bool written = status == LOFT_OK && write_bytes(source, stream, copy, size);
    free(copy);
    return written;
}
