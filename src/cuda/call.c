/* A call from the core: its lock, its failures, and the thread's current device. */
#include "cuda/gpu.h"

#include <cudaTypedefs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char cause[256];

const char *lf_gpu_explain(void) {
    return cause;
}

void lf_gpu_fail(lf_gpu *gpu, loft_status status, const char *format, ...) {
    if (gpu->status != LOFT_OK)
        return;
    gpu->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
}

/* After these, the driver refuses all work until the process ends. */
static bool is_sticky(cudaError_t error) {
    return error == cudaErrorContained || error == cudaErrorIllegalAddress ||
           error == cudaErrorLaunchTimeout || error == cudaErrorAssert ||
           (error >= cudaErrorHardwareStackError && error <= cudaErrorLaunchFailure) ||
           error == cudaErrorTensorMemoryLeak || error == cudaErrorMpsClientTerminated ||
           error == cudaErrorExternalDevice || error == cudaErrorECCUncorrectable;
}

static void end_device(lf_gpu *gpu, const char *why) {
    snprintf(gpu->last_words, sizeof gpu->last_words,
             "the device has failed, until the program restarts: %.200s", why);
    gpu->usage.health = LOFT_ERROR_DEVICE;
    gpu->status = LOFT_OK;
    lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "%s", gpu->last_words);
}

bool lf_gpu_check(lf_gpu *gpu, cudaError_t result, const char *what) {
    if (is_sticky(result) && gpu->usage.health == LOFT_OK) {
        end_device(gpu, cudaGetErrorString(result));
    } else if (result != cudaSuccess) {
        lf_gpu_fail(gpu,
                    result == cudaErrorMemoryAllocation ? LOFT_ERROR_MEMORY : LOFT_ERROR_DEVICE,
                    "%s: %s", what, cudaGetErrorString(result));
        cudaGetLastError();
    }
    return gpu->status == LOFT_OK;
}

bool lf_gpu_launched(lf_gpu *gpu, cudaError_t result, const char *what) {
    gpu->usage.launches++;
    return lf_gpu_check(gpu, result, what);
}

bool lf_gpu_begin_late_work(lf_gpu *gpu) {
    bool was_late = gpu->is_late;
    gpu->is_late = true;
    return was_late;
}

/* What a replay only records, no tensor depends on yet. */
void lf_gpu_end_late_work(lf_gpu *gpu, bool was_late) {
    gpu->is_late = was_late;
    if (gpu->status != LOFT_OK && gpu->usage.health == LOFT_OK && !gpu->is_recording)
        end_device(gpu, cause);
}

/* The current device is saved as the driver's context. A thread can have none, and cudaSetDevice
 * would then start one on device 0, with hundreds of megabytes. */
static _Atomic PFN_cuCtxGetCurrent_v4000 get_context;
static _Atomic PFN_cuCtxSetCurrent_v4000 set_context;

static bool find_in_driver(lf_gpu *gpu, const char *name, void *function) {
    void *found = NULL;
    lf_gpu_check(
        gpu,
        cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION, cudaEnableDefault, NULL),
        name);
    if (!found)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "the driver has no %s", name);
    memcpy(function, &found, sizeof found);
    return gpu->status == LOFT_OK;
}

static bool check_context(lf_gpu *gpu, CUresult result) {
    if (result != CUDA_SUCCESS)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "choosing the device: the driver's error %d",
                    (int)result);
    return result == CUDA_SUCCESS;
}

bool lf_gpu_find_context(lf_gpu *gpu) {
    PFN_cuCtxGetCurrent_v4000 get;
    PFN_cuCtxSetCurrent_v4000 set;
    if (!find_in_driver(gpu, "cuCtxGetCurrent", &get) ||
        !find_in_driver(gpu, "cuCtxSetCurrent", &set) ||
        !check_context(gpu, get(&gpu->callers_context)))
        return false;
    get_context = get;
    set_context = set;
    if (lf_gpu_check(gpu, cudaSetDevice(gpu->ordinal), "choosing the device"))
        check_context(gpu, get(&gpu->context));
    check_context(gpu, set(gpu->callers_context));
    return gpu->status == LOFT_OK;
}

lf_gpu *lf_gpu_enter(lf_backend *self) {
    lf_gpu *gpu = (lf_gpu *)self;
    pthread_mutex_lock(&gpu->lock);
    gpu->status = LOFT_OK;
    gpu->callers_context = gpu->context;
    if (gpu->usage.health != LOFT_OK)
        lf_gpu_fail(gpu, gpu->usage.health, "%s", gpu->last_words);
    if (check_context(gpu, get_context(&gpu->callers_context)) &&
        gpu->callers_context != gpu->context)
        check_context(gpu, set_context(gpu->context));
    return gpu;
}

loft_status lf_gpu_leave(lf_gpu *gpu) {
    if (gpu->callers_context != gpu->context)
        check_context(gpu, set_context(gpu->callers_context));
    loft_status status = gpu->status;
    pthread_mutex_unlock(&gpu->lock);
    return status;
}
