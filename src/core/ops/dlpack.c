#include "loft/dlpack.h"

#include "core/base/pool.h"
#include "core/device/device.h"
#include "core/graph/handle.h"
#include "core/ops/dlpack.h"

#include <stdlib.h>

static const lf_dlpack_type types[] = {[LOFT_F32] = {2, 32, 1},
                                       [LOFT_F64] = {2, 64, 1},
                                       [LOFT_I64] = {0, 64, 1},
                                       [LOFT_BOOL] = {6, 8, 1}};

static const char cuda_prefix[] = "cuda:";

static bool read_type(loft_dtype *dtype, lf_dlpack_type given) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        *dtype = (loft_dtype)i;
        if (given.code == types[i].code && given.bits == types[i].bits && given.lanes == 1)
            return true;
    }
    return LF_REFUSE(DTYPE,
                     "DLPack's type %d of %d bits and %d lanes is not float32, float64, int64 or "
                     "bool",
                     given.code, given.bits, given.lanes);
}

static bool read_device(int *device, const lf_dlpack_array *given) {
    if (given->device_type == LF_DLPACK_CPU || given->device_type == LF_DLPACK_PINNED)
        return true;
    if (given->device_type != LF_DLPACK_CUDA)
        return LF_REFUSE(DEVICE, "DLPack's device type %d is neither the CPU nor CUDA",
                         given->device_type);
    char name[32];
    snprintf(name, sizeof name, "%s%d", cuda_prefix, given->device_number);
    *device = loft_device_open(name).id;
    return !lf_status();
}

static bool read_desc(lf_tensor_desc *desc, const lf_dlpack_array *given) {
    loft_dtype dtype;
    if (!lf_check_rank(given->rank) || !read_type(&dtype, given->type))
        return false;
    if (given->rank > 0 && !given->shape)
        return LF_REFUSE(ARGUMENT, "the shape is null");
    loft_dims shape = {given->rank};
    for (int axis = 0; axis < shape.count; axis++)
        shape.at[axis] = given->shape[axis];
    *desc = lf_desc_in(LF_DENSE, dtype, shape);
    return lf_check_shape(shape) && read_device(&desc->device, given);
}

static bool read_elements(lf_array *array, const lf_dlpack_array *given) {
    if (!given->data)
        return LF_REFUSE(ARGUMENT, "the data is null");
    array->data = (char *)given->data + given->byte_offset;
    if ((uintptr_t)array->data % (uintptr_t)lf_dtype_size(array->dtype) != 0)
        return LF_REFUSE(ARGUMENT, "the data is not aligned to its type");
    for (int axis = 0; given->strides && axis < array->rank; axis++) {
        if (array->shape[axis] == 1)
            continue;
        if (given->strides[axis] < 0)
            return LF_REFUSE(ARGUMENT, "axis %d has a negative stride", axis);
        array->stride[axis] = given->strides[axis];
    }
    return true;
}

static lf_value *value_of(const lf_dlpack *managed, void *lender) {
    if (managed->major != LF_DLPACK_MAJOR)
        LF_FAIL(ARGUMENT, "the tensor is of DLPack %u, not %d", managed->major, LF_DLPACK_MAJOR);
    lf_tensor_desc desc;
    if (lf_status() || !read_desc(&desc, &managed->array))
        return NULL;
    if (lf_dims_count(desc.shape) == 0)
        return lf_value_new(&desc, 1);
    lf_array array;
    lf_lay_out(&array, &desc);
    return read_elements(&array, &managed->array) ? lf_value_borrow(&array, lender) : NULL;
}

static void call_deleter(void *user) {
    lf_dlpack *managed = user;
    if (managed->deleter)
        managed->deleter(managed);
}

loft_tensor loft_from_dlpack(lf_dlpack *managed) {
    LF_ENTER();
    if (!managed) {
        LF_FAIL(ARGUMENT, "the tensor is null");
        return LOFT_NONE;
    }
    lf_user_data *lender = lf_user_data_new(managed, call_deleter);
    lf_value *value = lender ? value_of(managed, lender) : NULL;
    lf_object_release(lender);
    return lf_wrap_value(value);
}

static void end_loan(lf_dlpack *managed) {
    lf_value_unhold(managed->context, LOFT_MEMORY_KEPT);
    lf_pool_give(managed, sizeof *managed);
}

static int32_t cuda_number(int device) {
    return (int32_t)strtol(lf_backend_of(device)->name + strlen(cuda_prefix), NULL, 10);
}

lf_dlpack *loft_to_dlpack(loft_tensor x) {
    LF_ENTER();
    lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    if (!value || !lf_check_no_lanes(value, "shared"))
        return NULL;
    lf_array *array = &value->array;
    lf_dlpack *managed =
        loft_synchronize((loft_device){array->device}) == LOFT_OK ? lf_new(sizeof *managed) : NULL;
    if (!managed)
        return NULL;
    lf_thread.read_outs++;
    *managed =
        (lf_dlpack){.major = LF_DLPACK_MAJOR,
                    .context = lf_value_hold(value, LOFT_MEMORY_KEPT),
                    .deleter = end_loan,
                    .flags = LF_DLPACK_READ_ONLY,
                    .array = {.data = array->data,
                              .device_type = array->device ? LF_DLPACK_CUDA : LF_DLPACK_CPU,
                              .device_number = array->device ? cuda_number(array->device) : 0,
                              .rank = array->rank,
                              .type = types[array->dtype],
                              .shape = array->shape,
                              .strides = array->stride}};
    return managed;
}
