/* A tensor as text. */
#include "core/graph/handle.h"

#include "loft/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_IN_FULL = 1000,
    EDGE = 3 /* elements at each end of a shortened axis */
};

static void print_element(const lf_array *array, int64_t offset, FILE *stream) {
    switch (lf_dtypes[array->dtype].dtype_class) {
    case LF_FLOAT_CLASS:
        fprintf(stream, "%.6g", lf_load_float(array->dtype, array->data, offset));
        break;
    case LF_INTEGER_CLASS:
        fprintf(stream, "%" PRId64, ((const int64_t *)array->data)[offset]);
        break;
    case LF_BOOL_CLASS:
        fputs(((const uint8_t *)array->data)[offset] ? "true" : "false", stream);
        break;
    }
}

static void print_axis(const lf_array *array, int axis, int64_t offset, FILE *stream) {
    if (axis == array->rank) {
        print_element(array, offset, stream);
        return;
    }
    int64_t size = array->shape[axis];
    bool shorten = lf_array_count(array) > MOST_IN_FULL && size > (int64_t)2 * EDGE;
    fputc('[', stream);
    for (int64_t i = 0; i < size; i++) {
        if (i > 0 && axis == array->rank - 1)
            fputs(", ", stream);
        else if (i > 0)
            fprintf(stream, ",\n%*s", axis + 1, "");
        if (shorten && i == EDGE) {
            fputs("...", stream);
            i = size - EDGE - 1;
        } else {
            print_axis(array, axis + 1, offset + i * array->stride[axis], stream);
        }
    }
    fputc(']', stream);
}

loft_status loft_print(loft_tensor x, FILE *stream) {
    LF_ENTER();
    lf_value *value = lf_resolve(x).value;
    if (!value || !lf_check_no_lanes(value, "printed") || !lf_check_stream(stream))
        return lf_status();
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, value->array.dtype, lf_shape_of(&value->array));
    value = value->array.device ? lf_value_as(value, &desc) : lf_value_retain(value);
    if (!value)
        return lf_status();
    fprintf(stream, "%s %s\n", lf_dtype_name(value->array.dtype), LF_SHAPE_TEXT(&value->array));
    if (lf_array_count(&value->array) > 0)
        print_axis(&value->array, 0, 0, stream);
    else
        fputs("[]", stream);
    fputc('\n', stream);
    lf_value_release(value);
    return lf_finish_stream(stream);
}
