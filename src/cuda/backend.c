/* The plug-in's entry points: opening a GPU, memory, copies and dispatch. */
#include "cuda/gather.h"
#include "cuda/iteration.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *allocate(lf_backend *self, size_t bytes) {
    lf_gpu *gpu = lf_gpu_enter(self);
    void *memory = lf_gpu_take(gpu, bytes);
    if (gpu->status == LOFT_ERROR_MEMORY) { /* work that waits holds blocks too */
        gpu->status = LOFT_OK;
        lf_forget_sequences(gpu);
        memory = lf_gpu_take(gpu, bytes);
    }
    lf_gpu_leave(gpu);
    return memory;
}

static void release(lf_backend *self, void *memory, size_t bytes) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_gather_release(gpu, memory, bytes);
    lf_gpu_leave(gpu);
}

static void trim(lf_backend *self) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_forget_sequences(gpu);
    lf_gpu_trim(gpu);
    lf_gpu_leave(gpu);
}

static lf_usage usage(lf_backend *self) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_gather_flush(gpu);
    lf_usage now = gpu->usage;
    lf_gpu_leave(gpu);
    return now;
}

/* From pageable memory, the runtime has staged the bytes when the call returns. Pinned memory is
 * read only when the stream comes to it. */
void lf_gpu_upload(lf_gpu *gpu, void *device, const void *host, size_t bytes) {
    struct cudaPointerAttributes source;
    if (bytes == 0 || gpu->status != LOFT_OK ||
        !lf_gpu_check(gpu, cudaPointerGetAttributes(&source, host), "an upload") ||
        !lf_gpu_launched(gpu,
                         cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, gpu->stream),
                         "an upload") ||
        source.type == cudaMemoryTypeUnregistered)
        return;
    gpu->usage.synchronizations++;
    lf_gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "an upload");
}

static loft_status upload(lf_backend *self, void *device, const void *host, size_t bytes) {
    lf_gpu *gpu = lf_gpu_enter(self);
    if (lf_gpu_may(gpu, "copy from the host") && bytes > 0)
        lf_issue_upload(gpu, device, host, bytes);
    return lf_gpu_leave(gpu);
}

static void report_fault(lf_gpu *gpu, const lf_fault *fault) {
    const char *when = "in an earlier op; nothing has been updated since";
    if (fault->is_singular)
        lf_gpu_fail(gpu, LOFT_ERROR_SOLVER, "a matrix is singular, %s", when);
    else
        lf_gpu_fail(gpu, LOFT_ERROR_INDEX, "the %s %" PRId64 " is outside [0, %" PRId64 "), %s",
                    fault->noun.text, fault->index, fault->size, when);
}

static loft_status download(lf_backend *self, void *host, const void *device, size_t bytes) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_fault fault = {0};
    if (!lf_gpu_may(gpu, "read a tensor"))
        return lf_gpu_leave(gpu);
    lf_settle(gpu);
    if (bytes > 0 && gpu->status == LOFT_OK)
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
    return lf_gpu_leave(gpu);
}

static loft_status synchronize(lf_backend *self) {
    return download(self, NULL, NULL, 0);
}

static void wait_for_work(lf_backend *self) {
    lf_gpu *gpu = lf_gpu_enter(self);
    if (lf_gpu_may(gpu, "wait")) {
        lf_settle(gpu);
        gpu->usage.synchronizations++;
        lf_gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "earlier work");
    }
    lf_gpu_leave(gpu);
}

static lf_gpu_kernel *const kernels[LF_KERNEL_COUNT] = {
    [LF_KERNEL_PROGRAM] = lf_gpu_program,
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
    [LF_KERNEL_ROW_NORM] = lf_gpu_row_norm,
    [LF_KERNEL_ROW_NORM_GRAD] = lf_gpu_row_norm,
    [LF_KERNEL_ROW_NORM_GRAD2] = lf_gpu_row_norm,
    [LF_KERNEL_ROTARY] = lf_gpu_rotary,
    [LF_KERNEL_ATTEND] = lf_gpu_attend,
    [LF_KERNEL_ATTEND_GRAD] = lf_gpu_attend,
    [LF_KERNEL_ATTEND_GRAD2] = lf_gpu_attend,
};

void lf_gpu_dispatch(lf_gpu *gpu, const lf_launch *launch) {
    if (gpu->status == LOFT_OK)
        kernels[launch->kernel](gpu, launch);
    lf_gpu_drop_workspaces(gpu, 0);
}

static loft_status run(lf_backend *self, const lf_launch *launch) {
    lf_gpu *gpu = lf_gpu_enter(self);
    if (gpu->is_recording)
        lf_replay_check_inputs(gpu, launch);
    if (gpu->status == LOFT_OK)
        lf_gather(gpu, launch);
    return lf_gpu_leave(gpu);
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
    if (!conv || !*conv)
        gpu->conv_path = LF_CONV_BY_SHAPE;
    else if (!strcmp(conv, "own"))
        gpu->conv_path = LF_CONV_OWN;
    else if (!strcmp(conv, "cudnn"))
        gpu->conv_path = LF_CONV_CUDNN;
    else if (!strcmp(conv, "im2col"))
        gpu->conv_path = LF_CONV_IM2COL;
    else
        lf_gpu_fail(gpu, LOFT_ERROR_ARGUMENT, "LOFT_CUDA_CONV is \"%s\", not own, cudnn or im2col",
                    conv);
}

static void make_stream(lf_gpu *gpu) {
    if (!lf_gpu_check(gpu, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking),
                      "making a stream"))
        return;
    if (lf_gpu_check(gpu, cudaMalloc(&gpu->backend.fault, sizeof(lf_fault)),
                     "the first allocation") &&
        lf_gpu_check(gpu, cudaMemsetAsync(gpu->backend.fault, 0, sizeof(lf_fault), gpu->stream),
                     "the first launch"))
        return;
    cudaFree(gpu->backend.fault);
    cudaStreamDestroy(gpu->stream);
}

__attribute__((visibility("default"))) lf_plugin_open loft_cuda_open;

lf_backend *loft_cuda_open(const lf_host *host, int ordinal, int device, const char **why) {
    *why = host->version == LF_PLUGIN_VERSION ? "out of memory"
                                              : "the plug-in is from another release of loft";
    lf_gpu *gpu = host->version == LF_PLUGIN_VERSION ? calloc(1, sizeof *gpu) : NULL;
    if (!gpu)
        return NULL;
    gpu->backend = (lf_backend){.device = device,
                                .explain = lf_gpu_explain,
                                .allocate = allocate,
                                .release = release,
                                .upload = upload,
                                .download = download,
                                .run = run,
                                .synchronize = synchronize,
                                .wait = wait_for_work,
                                .trim = trim,
                                .usage = usage,
                                .iterate = lf_gpu_iterate};
    lf_add_replays(&gpu->backend);
    snprintf(gpu->backend.name, sizeof gpu->backend.name, "cuda:%d", ordinal);
    gpu->host = host;
    gpu->ordinal = ordinal;
    pthread_mutex_init(&gpu->lock, NULL);
    read_switches(gpu);
    find_device(gpu);
    if (gpu->status == LOFT_OK && lf_gpu_find_context(gpu)) {
        make_stream(lf_gpu_enter(&gpu->backend));
        lf_gpu_leave(gpu);
    }
    if (gpu->status == LOFT_OK)
        return &gpu->backend;
    free(gpu);
    *why = lf_gpu_explain();
    return NULL;
}
