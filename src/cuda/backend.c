/* The plug-in's entry points: opening a GPU, errors, copies, dispatch and graphs. */
#include "cuda/gpu.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char cause[256];

static const char *explain(void) {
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

bool lf_gpu_check(lf_gpu *gpu, cudaError_t result, const char *what) {
    if (is_sticky(result) && gpu->usage.health == LOFT_OK) {
        snprintf(gpu->last_words, sizeof gpu->last_words,
                 "the device has failed, until the program restarts: %s",
                 cudaGetErrorString(result));
        gpu->usage.health = LOFT_ERROR_DEVICE;
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "%s", gpu->last_words);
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

static lf_gpu *enter(lf_backend *self) {
    lf_gpu *gpu = (lf_gpu *)self;
    pthread_mutex_lock(&gpu->lock);
    gpu->status = LOFT_OK;
    if (gpu->usage.health != LOFT_OK)
        lf_gpu_fail(gpu, gpu->usage.health, "%s", gpu->last_words);
    else
        lf_gpu_check(gpu, cudaSetDevice(gpu->ordinal), "choosing the device");
    return gpu;
}

static loft_status leave(lf_gpu *gpu) {
    loft_status status = gpu->status;
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

static bool may(lf_gpu *gpu, const char *what) {
    if (gpu->is_recording)
        lf_gpu_fail(gpu, LOFT_ERROR_SCOPE,
                    "a replay cannot %s: do that outside, and pass it as an input or a result",
                    what);
    return gpu->status == LOFT_OK;
}

static void *allocate(lf_backend *self, size_t bytes) {
    lf_gpu *gpu = enter(self);
    void *memory = lf_gpu_take(gpu, bytes);
    leave(gpu);
    return memory;
}

static void release(lf_backend *self, void *memory, size_t bytes) {
    lf_gpu *gpu = enter(self);
    lf_gpu_give(gpu, memory, bytes);
    leave(gpu);
}

static void trim(lf_backend *self) {
    lf_gpu *gpu = enter(self);
    lf_gpu_trim(gpu);
    leave(gpu);
}

static lf_usage usage(lf_backend *self) {
    lf_gpu *gpu = enter(self);
    lf_usage now = gpu->usage;
    leave(gpu);
    return now;
}

/* From pageable memory, the runtime has staged the bytes when the call returns. */
static loft_status upload(lf_backend *self, void *device, const void *host, size_t bytes) {
    lf_gpu *gpu = enter(self);
    if (may(gpu, "copy from the host") && bytes > 0)
        lf_gpu_launched(gpu,
                        cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, gpu->stream),
                        "an upload");
    return leave(gpu);
}

static void report_fault(lf_gpu *gpu, const lf_fault *fault) {
    const char *when = "in an earlier op; nothing has been updated since";
    if (fault->is_singular)
        lf_gpu_fail(gpu, LOFT_ERROR_SOLVER, "a matrix is singular, %s", when);
    else
        lf_gpu_fail(gpu, LOFT_ERROR_INDEX, "the %s %" PRId64 " is outside [0, %" PRId64 "), %s",
                    fault->is_label ? "label" : "index", fault->index, fault->size, when);
}

static loft_status download(lf_backend *self, void *host, const void *device, size_t bytes) {
    lf_gpu *gpu = enter(self);
    lf_fault fault = {0};
    if (!may(gpu, "read a tensor"))
        return leave(gpu);
    if (bytes > 0)
        lf_gpu_check(gpu, cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, gpu->stream),
                     "a download");
    lf_gpu_check(
        gpu,
        cudaMemcpyAsync(&fault, self->fault, sizeof fault, cudaMemcpyDeviceToHost, gpu->stream),
        "a download");
    gpu->usage.synchronizations++;
    if (lf_gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "earlier work") && fault.is_set) {
        lf_gpu_check(gpu, cudaMemsetAsync(self->fault, 0, sizeof fault, gpu->stream),
                     "clearing a fault");
        report_fault(gpu, &fault);
    }
    return leave(gpu);
}

static loft_status synchronize(lf_backend *self) {
    return download(self, NULL, NULL, 0);
}

static lf_gpu_kernel *const kernels[LF_KERNEL_COUNT] = {
    [LF_KERNEL_MAP] = lf_gpu_map,
    [LF_KERNEL_SUM] = lf_gpu_reduce,
    [LF_KERNEL_MAX] = lf_gpu_reduce,
    [LF_KERNEL_ARGMAX] = lf_gpu_reduce,
    [LF_KERNEL_CUMSUM] = lf_gpu_cumsum,
    [LF_KERNEL_GATHER] = lf_gpu_index,
    [LF_KERNEL_SCATTER_ADD] = lf_gpu_index,
    [LF_KERNEL_RANDOM] = lf_gpu_random,
    [LF_KERNEL_MATMUL] = lf_gpu_matmul,
    [LF_KERNEL_CONV] = lf_gpu_conv,
    [LF_KERNEL_CONV_INPUT] = lf_gpu_conv,
    [LF_KERNEL_CONV_WEIGHT] = lf_gpu_conv,
    [LF_KERNEL_MAX_POOL] = lf_gpu_pool,
    [LF_KERNEL_POOL_PICK] = lf_gpu_pool,
    [LF_KERNEL_UNPOOL] = lf_gpu_pool,
    [LF_KERNEL_AVG_POOL] = lf_gpu_pool,
    [LF_KERNEL_AVG_UNPOOL] = lf_gpu_pool,
    [LF_KERNEL_NORM_STATS] = lf_gpu_norm,
    [LF_KERNEL_NORM] = lf_gpu_norm,
    [LF_KERNEL_NORM_GRAD] = lf_gpu_norm,
    [LF_KERNEL_NORM_GRAD2] = lf_gpu_norm,
    [LF_KERNEL_CROSS_ENTROPY] = lf_gpu_cross_entropy,
    [LF_KERNEL_LENGTH] = lf_gpu_reduce,
    [LF_KERNEL_SOFTMAX] = lf_gpu_softmax,
    [LF_KERNEL_CENTRE] = lf_gpu_softmax,
    [LF_KERNEL_BALANCE] = lf_gpu_softmax,
    [LF_KERNEL_MIN] = lf_gpu_reduce,
    [LF_KERNEL_SORT] = lf_gpu_sort,
    [LF_KERNEL_LU] = lf_gpu_lu,
    [LF_KERNEL_SOLVE] = lf_gpu_solve,
    [LF_KERNEL_SAMPLE] = lf_gpu_sample,
    [LF_KERNEL_UNSAMPLE] = lf_gpu_sample,
};

/* Any other memory could be freed or out of date by the time of a replay. */
static void check_recorded_inputs(lf_gpu *gpu, const lf_launch *launch) {
    for (int i = 0; i < LF_MAX_INPUTS; i++) {
        const lf_array *in = launch->in[i];
        if (in && lf_array_count(in) > 0 && in->data != gpu->backend.fault &&
            !lf_graph_owns(gpu->open_graph, in->data))
            lf_gpu_fail(gpu, LOFT_ERROR_ARGUMENT,
                        "the step of a replay reads a tensor that is not among its inputs");
    }
    if (launch->kernel == LF_KERNEL_RANDOM)
        may(gpu, "draw random numbers");
}

static loft_status run(lf_backend *self, const lf_launch *launch) {
    lf_gpu *gpu = enter(self);
    if (gpu->is_recording)
        check_recorded_inputs(gpu, launch);
    if (gpu->status == LOFT_OK)
        kernels[launch->kernel](gpu, launch);
    lf_gpu_drop_workspaces(gpu, 0);
    return leave(gpu);
}

static loft_status graph_new(lf_backend *self, void **made) {
    lf_gpu *gpu = enter(self);
    if (gpu->open_graph)
        lf_gpu_fail(gpu, LOFT_ERROR_SCOPE, "another replay is being recorded");
    lf_graph *graph = gpu->status == LOFT_OK ? calloc(1, sizeof *graph) : NULL;
    *made = graph;
    if (graph) {
        graph->next = gpu->graphs;
        gpu->graphs = graph;
        gpu->open_graph = graph;
    } else {
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
    }
    return leave(gpu);
}

/* In relaxed mode, tasks can record from other threads, and cudaMalloc is allowed. */
static loft_status graph_begin(lf_backend *self) {
    lf_gpu *gpu = enter(self);
    gpu->is_recording =
        gpu->status == LOFT_OK &&
        lf_gpu_check(gpu, cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeRelaxed),
                     "recording");
    return leave(gpu);
}

static loft_status graph_end(lf_backend *self) {
    lf_gpu *gpu = enter(self);
    cudaGraph_t recorded = NULL;
    if (gpu->is_recording &&
        lf_gpu_check(gpu, cudaStreamEndCapture(gpu->stream, &recorded), "recording"))
        lf_gpu_check(gpu, cudaGraphInstantiate(&gpu->open_graph->executable, recorded, 0),
                     "making a graph");
    if (recorded)
        cudaGraphDestroy(recorded);
    gpu->is_recording = false;
    gpu->open_graph = NULL;
    return leave(gpu);
}

static loft_status graph_run(lf_backend *self, void *graph) {
    lf_gpu *gpu = enter(self);
    if (may(gpu, "run another"))
        lf_gpu_launched(gpu, cudaGraphLaunch(((lf_graph *)graph)->executable, gpu->stream),
                        "a replay");
    return leave(gpu);
}

static void graph_free(lf_backend *self, void *old) {
    lf_gpu *gpu = enter(self);
    lf_graph *graph = old, **link = &gpu->graphs;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    if (graph->executable)
        cudaGraphExecDestroy(graph->executable);
    lf_graph_disown(gpu, graph);
    free(graph);
    leave(gpu);
}

/* The runtime has one error for no driver and an old one, but the version tells them apart. */
static void find_device(lf_gpu *gpu) {
    int driver = 0, count = 0;
    cudaDriverGetVersion(&driver);
    cudaError_t result = cudaGetDeviceCount(&count);
    if (driver == 0)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "no NVIDIA driver is installed");
    else if (result == cudaErrorInsufficientDriver)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE,
                    "the driver is too old: it has CUDA %d.%d, and loft needs %d.0", driver / 1000,
                    driver % 1000 / 10, CUDART_VERSION / 1000);
    else if (result == cudaErrorNoDevice || (result == cudaSuccess && gpu->ordinal >= count))
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "there is no such device: this machine has %d", count);
    lf_gpu_check(gpu, result, "counting devices");
}

static void read_switches(lf_gpu *gpu) {
    const char *conv = getenv("LOFT_CUDA_CONV"), *tf32 = getenv("LOFT_CUDA_TF32");
    gpu->tf32 = tf32 && !strcmp(tf32, "1");
    gpu->im2col = conv && !strcmp(conv, "im2col");
    gpu->cudnn_only = conv && !strcmp(conv, "cudnn");
    if (conv && *conv && !gpu->im2col && !gpu->cudnn_only)
        lf_gpu_fail(gpu, LOFT_ERROR_ARGUMENT, "LOFT_CUDA_CONV is \"%s\", not cudnn or im2col",
                    conv);
}

__attribute__((visibility("default"))) lf_plugin_open loft_cuda_open;

lf_backend *loft_cuda_open(const lf_host *host, int ordinal, int device, const char **why) {
    *why = host->version == LF_PLUGIN_VERSION ? "out of memory"
                                              : "the plug-in is from another release of loft";
    lf_gpu *gpu = host->version == LF_PLUGIN_VERSION ? calloc(1, sizeof *gpu) : NULL;
    if (!gpu)
        return NULL;
    gpu->backend = (lf_backend){"",        device,      explain,   allocate,    release,   upload,
                                download,  run,         NULL,      synchronize, trim,      usage,
                                graph_new, graph_begin, graph_end, graph_run,   graph_free};
    snprintf(gpu->backend.name, sizeof gpu->backend.name, "cuda:%d", ordinal);
    gpu->host = host;
    gpu->ordinal = ordinal;
    pthread_mutex_init(&gpu->lock, NULL);
    read_switches(gpu);
    find_device(gpu);
    if (gpu->status == LOFT_OK &&
        lf_gpu_check(gpu, cudaSetDevice(ordinal), "choosing the device") &&
        lf_gpu_check(gpu, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking),
                     "making a stream") &&
        lf_gpu_check(gpu, cudaMalloc(&gpu->backend.fault, sizeof(lf_fault)),
                     "the first allocation") &&
        lf_gpu_check(gpu, cudaMemsetAsync(gpu->backend.fault, 0, sizeof(lf_fault), gpu->stream),
                     "the first launch"))
        return &gpu->backend;
    if (gpu->stream)
        cudaStreamDestroy(gpu->stream);
    free(gpu);
    *why = cause;
    return NULL;
}
