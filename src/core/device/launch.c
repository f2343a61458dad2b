#include "core/device/launch.h"

#include "core/base/error.h"
#include "core/base/pool.h"
#include "core/base/switches.h"
#include "core/device/device.h"
#include "core/device/profile.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Null if the outputs are empty. A transfer is the work of the device that is not the host. */
static lf_backend *backend_for(const lf_launch *launch) {
    for (int i = 0; i < LF_MAX_OUTPUTS; i++) {
        const lf_array *out = launch->out[i];
        if (!out || lf_array_count(out) == 0)
            continue;
        bool is_download = launch->kernel == LF_TRANSFER && out->device == 0;
        return lf_backend_of(is_download ? launch->in[0]->device : out->device);
    }
    return NULL;
}

static bool transfer(lf_backend *backend, const lf_launch *launch) {
    const lf_array *from = launch->in[0], *to = launch->out[0];
    assert(from->device == 0 || to->device == 0);
    size_t bytes = (size_t)(lf_array_count(to) * launch->lanes * lf_dtype_size(to->dtype));
    if (to->device == 0)
        return lf_check_backend(backend, backend->download(backend, to->data, from->data, bytes));
    return lf_check_backend(backend, backend->upload(backend, to->data, from->data, bytes));
}

static bool refuse_index(const lf_launch *launch, int64_t index) {
    bool is_label = launch->kernel == LF_KERNEL_CROSS_ENTROPY;
    int axis = is_label ? 1 : launch->attrs->along.axis;
    const char *noun = is_label ? "label" : launch->attrs->along.noun;
    return LF_REFUSE(INDEX, "the %s %" PRId64 " is outside [0, %" PRId64 ")", noun ? noun : "index",
                     index, launch->in[0]->shape[axis]);
}

static bool refuse_singular(const lf_launch *launch, int64_t matrix) {
    if (launch->in[0]->rank == 2)
        return LF_REFUSE(SOLVER, "the matrix is singular");
    return LF_REFUSE(SOLVER, "matrix %" PRId64 " of the batch is singular", matrix);
}

static bool dispatch(lf_backend *backend, lf_launch *launch) {
    if (launch->kernel == LF_TRANSFER)
        return transfer(backend, launch);
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        if (launch->in[i] && launch->in[i]->device != backend->device)
            return lf_refuse_devices(launch->in[i]->device, backend->device);
    int64_t bad_index = 0;
    launch->bad_index = &bad_index;
    loft_status status = backend->run(backend, launch);
    launch->bad_index = NULL;
    if (status == LOFT_ERROR_INDEX)
        return refuse_index(launch, bad_index);
    if (status == LOFT_ERROR_SOLVER)
        return refuse_singular(launch, bad_index);
    return status == LOFT_OK || lf_check_backend(backend, status);
}

static bool dispatch_timed(const char *op, lf_backend *backend, lf_launch *launch) {
    if (!lf_is_on(LOFT_SWITCH_PROFILE))
        return dispatch(backend, launch);
    double started = lf_seconds();
    if (!dispatch(backend, launch))
        return false;
    lf_profile(op, launch, lf_seconds() - started);
    return true;
}

/* The maximum of each lane is NaN if any of its elements is. */
static bool has_nan(const lf_array *array, int lanes) {
    if (!array || !lf_is_float_type(array->dtype) || lf_array_count(array) == 0)
        return false;
    lf_backend *backend = lf_backend_of(array->device);
    size_t bytes = (size_t)(lanes * lf_dtype_size(array->dtype));
    lf_array maxima = {
        backend->allocate(backend, bytes), array->dtype,           array->rank, .lane_stride = 1,
        .shape = {1, 1, 1, 1, 1, 1, 1, 1}, .device = array->device};
    if (!maxima.data) {
        lf_fail_for_memory(array->device, (int64_t)bytes);
        return false;
    }
    lf_array on_host = lf_array_on_host(&maxima, lf_new(bytes));
    bool found = false;
    if (on_host.data &&
        dispatch(backend, &(lf_launch){LF_KERNEL_MAX, lanes, NULL, {array}, {&maxima}}) &&
        dispatch(backend, &(lf_launch){LF_TRANSFER, lanes, NULL, {&maxima}, {&on_host}}))
        for (int lane = 0; lane < lanes; lane++)
            found |= isnan(lf_load_float(array->dtype, on_host.data, lane));
    lf_pool_give(on_host.data, bytes);
    backend->release(backend, maxima.data, bytes);
    return found;
}

static bool any_has_nan(const lf_array *const *arrays, int count, int lanes) {
    for (int i = 0; i < count; i++)
        if (has_nan(arrays[i], lanes))
            return true;
    return false;
}

/* Null if it has none. */
static const lf_array *first_input(const lf_launch *launch) {
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        if (launch->in[i])
            return launch->in[i];
    return NULL;
}

static void refuse_nan(const char *op, const lf_array *input) {
    loft_dims shape = {input->rank};
    memcpy(shape.at, input->shape, sizeof shape.at);
    const char *primal = lf_thread.now.differentiating;
    LF_FAIL(NONFINITE, "%s made a NaN from an input of the shape %s%s%s", op,
            lf_dims_text(shape).text, primal ? ", in the derivative of " : "",
            primal ? primal : "");
}

/* Fails if an output has a NaN and no input had one. The inputs are searched first, since an output
 * can overwrite one. */
static bool dispatch_checked(const char *op, lf_backend *backend, lf_launch *launch) {

    bool had_nan = any_has_nan(launch->in, LF_MAX_INPUTS, launch->lanes);
    if (!dispatch_timed(op, backend, launch))
        return false;
    if (!had_nan && any_has_nan(launch->out, LF_MAX_OUTPUTS, launch->lanes))
        refuse_nan(op, first_input(launch));
    return !lf_status();
}

bool lf_run(const char *op, lf_launch *launch) {
    lf_backend *backend = backend_for(launch);
    if (!backend)
        return true;
    /* Reading and saving go on while an error is pending, and are not checked then. */
    if (lf_is_on(LOFT_SWITCH_CHECK_NAN) && launch->kernel != LF_TRANSFER && first_input(launch) &&
        !lf_status())
        return dispatch_checked(op, backend, launch);
    return dispatch_timed(op, backend, launch);
}
