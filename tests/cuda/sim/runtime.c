/* The runtime's calls: two devices, streams that defer their work, and graphs. */
#include "cuda/sim/counts.h"
#include "cuda/sim/sim.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEVICES = 2,
    MOST_STREAMS = 16,
    LONGEST_QUEUE = 4096
};

typedef struct work {
    struct work *next;
    void (*run)(void *arguments);
    size_t words;
    bool is_fatal;
    void *arguments[];
} work;

/* A stream's queue, or a graph. */
typedef struct list {
    work *first, *last;
    int length;
} list;

struct CUstream_st {
    int device;
    list queue, *capture;
    bool is_capture_spoilt;
};

sim_counts loft_sim_counts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st streams[MOST_STREAMS];
static int stream_count;
static cudaError_t sticky;
static _Thread_local cudaError_t last_error;
static _Thread_local int current_device = -1;
static char contexts[DEVICES]; /* their addresses stand for them */

/* As the real runtime does, it starts device 0 for a thread that has chosen none. */
static cudaError_t enter(void) {
    current_device = current_device < 0 ? 0 : current_device;
    pthread_mutex_lock(&lock);
    return sticky;
}

static cudaError_t leave(cudaError_t result) {
    pthread_mutex_unlock(&lock);
    last_error = result ? result : last_error;
    return result;
}

static void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        sim_defect("the host has no memory");
    return memory;
}

int sim_device_of(cudaStream_t stream) {
    if (stream < streams || stream >= streams + MOST_STREAMS)
        sim_defect("work was given to the default stream, which nothing waits for");
    if (stream->device != current_device)
        sim_defect("the stream is not the current device's");
    return stream->device;
}

static void append(list *to, work *item) {
    *(to->last ? &to->last->next : &to->first) = item;
    to->last = item;
    to->length++;
}

static void append_copies(list *to, const list *from) {
    for (const work *item = from->first; item; item = item->next) {
        size_t bytes = sizeof *item + item->words * sizeof(void *);
        work *copy = memcpy(zeroed(bytes), item, bytes);
        copy->next = NULL;
        append(to, copy);
    }
}

static void clear(list *items) {
    for (work *item; (item = items->first); free(item))
        items->first = item->next;
    *items = (list){0};
}

/* The bytes of an upload from pageable memory follow. */
typedef struct copying {
    void *to;
    const void *from;
    size_t bytes;
    char staged[];
} copying;

static void run_copy(void *arguments) {
    copying *c = arguments;
    memcpy(c->to, c->from ? c->from : c->staged, c->bytes);
}

static void drain(cudaStream_t stream) {
    bool is_dry = sim_switch_is("LOFT_SIM_DRY", "1");
    for (work *item = stream->queue.first; item && !sticky && !is_dry; item = item->next) {
        for (size_t i = 0; i < (item->run == run_copy ? 2 : item->words); i++)
            if (sim_is_device_address(item->arguments[i]))
                sim_open(item->arguments[i], stream->device);
        if (item->is_fatal)
            sticky = cudaErrorIllegalAddress;
        else
            item->run(item->arguments);
    }
    sim_close_all();
    clear(&stream->queue);
}

static cudaError_t wait_for(cudaStream_t stream) {
    stream->is_capture_spoilt = stream->capture;
    if (stream->capture)
        return cudaErrorStreamCaptureUnsupported;
    drain(stream);
    return sticky;
}

static work *new_work(void (*run)(void *), size_t bytes) {
    size_t words = (bytes + sizeof(void *) - 1) / sizeof(void *);
    work *item = zeroed(sizeof *item + words * sizeof(void *));
    *item = (work){NULL, run, words, sim_switch_is("LOFT_SIM_FAULT", "1")};
    return item;
}

static cudaError_t submit(cudaStream_t stream, work *item) {
    sim_device_of(stream);
    cudaError_t result = enter();
    append(stream->capture ? stream->capture : &stream->queue, item);
    loft_sim_counts.queued++;
    if (stream->queue.length >= LONGEST_QUEUE)
        drain(stream);
    return leave(result);
}

cudaError_t sim_queue(cudaStream_t stream, void (*run)(void *arguments), const void *arguments,
                      size_t bytes, int host_words) {
    work *item = new_work(run, bytes);
    memcpy(item->arguments, arguments, bytes);
    for (size_t i = (size_t)host_words; i < item->words; i++)
        if (sim_is_host_address(item->arguments[i]))
            sim_defect("a kernel was given a host pointer, %p, in word %zu of %zu",
                       item->arguments[i], i, item->words);
    return submit(stream, item);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr) {
    *attributes = (struct cudaPointerAttributes){sim_is_device_address(ptr) ? cudaMemoryTypeDevice
                                                 : sim_switch_is("LOFT_SIM_PINNED", "1")
                                                     ? cudaMemoryTypeHost
                                                     : cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

/* An upload from pageable memory reads its source at once. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
    if (sim_is_device_address(src) == from_host || sim_is_device_address(dst) == to_host ||
        (stream->capture && (from_host || to_host)))
        return last_error = cudaErrorInvalidValue;
    if (!from_host)
        sim_require_device(src, (int64_t)count, sim_device_of(stream), "a copy");
    if (!to_host)
        sim_require_device(dst, (int64_t)count, sim_device_of(stream), "a copy");
    if (to_host && sim_switch_is("LOFT_SIM_DRY", "1"))
        memset(dst, 0, count);
    bool is_staged = from_host && !sim_switch_is("LOFT_SIM_PINNED", "1");
    work *item = new_work(run_copy, sizeof(copying) + (is_staged ? count : 0));
    copying *c = (copying *)item->arguments;
    *c = (copying){dst, is_staged ? NULL : src, count};
    if (is_staged)
        memcpy(c->staged, src, count);
    return submit(stream, item);
}

typedef struct filling {
    void *to;
    int64_t byte, count;
} filling;

static void run_fill(void *arguments) {
    const filling *f = arguments;
    memset(f->to, (int)f->byte, (size_t)f->count);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    sim_require_device(devPtr, (int64_t)count, sim_device_of(stream), "a fill");
    return sim_queue(stream, run_fill, &(filling){devPtr, value, (int64_t)count}, sizeof(filling),
                     0);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    enter();
    loft_sim_counts.synchronizations++;
    return leave(wait_for(stream));
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    cudaError_t result = enter();
    loft_sim_counts.allocations++;
    if (!result && !(*devPtr = sim_allocate(current_device, size)))
        result = cudaErrorMemoryAllocation;
    return leave(result);
}

cudaError_t cudaFree(void *devPtr) {
    cudaError_t result = enter();
    loft_sim_counts.frees++;
    for (int i = 0; i < stream_count && !result; i++)
        result = streams[i].device == current_device ? wait_for(&streams[i]) : result;
    if (!result && devPtr)
        sim_free(devPtr);
    return leave(result);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    cudaError_t result = enter();
    if (flags != cudaStreamNonBlocking || stream_count == MOST_STREAMS)
        return leave(cudaErrorInvalidValue);
    *pStream = &streams[stream_count++];
    (*pStream)->device = current_device;
    return leave(result);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    enter();
    return leave(wait_for(stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    cudaError_t result = enter();
    if (stream->capture || mode != cudaStreamCaptureModeRelaxed)
        return leave(cudaErrorIllegalState);
    stream->capture = result ? NULL : zeroed(sizeof(list));
    return leave(result);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    enter();
    cudaError_t result = !stream->capture            ? cudaErrorIllegalState
                         : stream->is_capture_spoilt ? cudaErrorStreamCaptureInvalidated
                                                     : sticky;
    if (result && stream->capture)
        cudaGraphDestroy((cudaGraph_t)stream->capture);
    *pGraph = result ? NULL : (cudaGraph_t)stream->capture;
    stream->capture = NULL;
    stream->is_capture_spoilt = false;
    return leave(result);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    (void)flags;
    list *copy = zeroed(sizeof *copy);
    append_copies(copy, (list *)graph);
    *pGraphExec = (cudaGraphExec_t)copy;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    cudaError_t result = enter();
    append_copies(&stream->queue, (list *)graphExec);
    loft_sim_counts.queued++;
    loft_sim_counts.graphs++;
    return leave(result);
}

__attribute__((destructor)) static void tell_counts(void) {
    if (sim_switch_is("LOFT_SIM_TELL", "1"))
        printf("queued %lld, graphs %lld\n", (long long)loft_sim_counts.queued,
               (long long)loft_sim_counts.graphs);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    clear((list *)graph);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = (int)sim_switch_number("LOFT_SIM_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (sim_switch_number("LOFT_SIM_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return last_error = cudaErrorInsufficientDriver;
    *count = DEVICES;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= DEVICES)
        return last_error = cudaErrorInvalidDevice;
    current_device = device;
    return cudaSuccess;
}

int *loft_sim_current_device(void) {
    return &current_device;
}

static CUresult get_context(CUcontext *context) {
    *context = current_device < 0 ? NULL : (CUcontext)&contexts[current_device];
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext context) {
    current_device = context ? (int)((char *)context - contexts) : -1;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    if (cudaVersion > CUDART_VERSION || flags != cudaEnableDefault || driverStatus)
        return last_error = cudaErrorInvalidValue;
    *funcPtr = !strcmp(symbol, "cuCtxGetCurrent")   ? __extension__(void *) get_context
               : !strcmp(symbol, "cuCtxSetCurrent") ? __extension__(void *) set_context
                                                    : NULL;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return sticky ? sticky : error;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorIllegalAddress     ? "illegal address"
           : error == cudaErrorMemoryAllocation ? "out of memory"
                                                : "a call was refused";
}
