/* Making tensors and reading them. */
#include "loft/tensor.h"
#include "core/device/device.h"
#include "core/device/launch.h"
#include "core/graph/handle.h"
#include "core/ops/ops.h"

#include <inttypes.h>
#include <math.h>

static lf_value *new_dense(loft_dtype dtype, loft_dims shape) {
    if (lf_status() || !lf_check_dtype(dtype) || !lf_check_shape(shape))
        return NULL;
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, dtype, shape);
    desc.device = lf_device_here();
    return lf_value_new(&desc, 1);
}

loft_tensor loft_from_data(loft_dtype dtype, loft_dims shape, const void *data) {
    LF_ENTER();
    lf_value *value = new_dense(dtype, shape);
    if (!value)
        return LOFT_NONE;
    const lf_array *array = &value->array;
    lf_array given = lf_array_on_host(array, data);
    if (!data && lf_array_count(array) > 0)
        LF_FAIL(ARGUMENT, "the data is null");
    else
        lf_run_transfer("from_data", &given, array, 1);
    if (dtype == LOFT_BOOL && !lf_status()) /* any byte but 0 becomes 1 */
        lf_run_copy("from_data", array, array, 1);
    if (!lf_status())
        return lf_wrap_value(value);
    lf_value_release(value);
    return LOFT_NONE;
}

loft_tensor loft_full(loft_dtype dtype, loft_dims shape, double value) {
    LF_ENTER();
    if (lf_status() || !lf_check_dtype(dtype) || !lf_check_shape(shape))
        return LOFT_NONE;
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, dtype, shape);
    desc.device = lf_device_here();
    return lf_wrap_value(lf_value_full(&desc, value));
}

loft_tensor loft_scalar(loft_dtype dtype, double value) {
    LF_ENTER();
    return loft_full(dtype, LOFT_SCALAR, value);
}

loft_tensor loft_full_like(loft_tensor x, double value) {
    LF_ENTER();
    const lf_value *like = lf_status() ? NULL : lf_resolve(x).value;
    if (!like)
        return LOFT_NONE;
    lf_tensor_desc desc = lf_desc_of(&like->array);
    return lf_wrap_value(lf_value_full(&desc, value));
}

loft_tensor lf_scalar_like(loft_tensor x, double value) {
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, loft_dtype_of(x), LOFT_SCALAR);
    desc.device = loft_device_of(x).id;
    return lf_status() ? LOFT_NONE : lf_wrap_value(lf_value_full(&desc, value));
}

loft_tensor lf_zeros(const lf_tensor_desc *desc) {
    return lf_status() ? LOFT_NONE : lf_wrap_value(lf_value_full(desc, 0));
}

loft_dims loft_shape(loft_tensor x) {
    LF_ENTER();
    lf_tensor_desc desc;
    return lf_describe(x, &desc) ? desc.shape : LOFT_SCALAR;
}

int64_t loft_size(loft_tensor x, int axis) {
    LF_ENTER();
    loft_dims shape = loft_shape(x);
    return lf_check_axis(&axis, shape) ? shape.at[axis] : -1;
}

int64_t loft_numel(loft_tensor x) {
    LF_ENTER();
    lf_tensor_desc desc;
    return lf_describe(x, &desc) ? lf_dims_count(desc.shape) : -1;
}

loft_dtype loft_dtype_of(loft_tensor x) {
    LF_ENTER();
    lf_tensor_desc desc;
    return lf_describe(x, &desc) ? desc.dtype : LOFT_F32;
}

loft_device loft_device_of(loft_tensor x) {
    LF_ENTER();
    lf_tensor_desc desc;
    return (loft_device){lf_describe(x, &desc) ? desc.device : 0};
}

loft_status loft_read(loft_tensor x, loft_dtype dtype, void *out, int64_t count) {
    LF_ENTER();
    lf_value *value = lf_resolve(x).value;
    if (!value || !lf_check_dtype(dtype) || !lf_check_no_lanes(value, "read"))
        return lf_status();
    if (count != lf_array_count(&value->array))
        return LF_FAIL(SHAPE, "the tensor %s does not have %" PRId64 " element%s",
                       LF_SHAPE_TEXT(&value->array), count, count == 1 ? "" : "s");
    if (!out && count > 0)
        return LF_FAIL(ARGUMENT, "the place to copy to is null");
    return lf_value_read(value, dtype, out) ? LOFT_OK : lf_status();
}

double loft_item(loft_tensor x) {
    LF_ENTER();
    double item = NAN;
    loft_read(x, LOFT_F64, &item, 1);
    return item;
}
