/* The CUDA graphs of loft_replay_record. */
#include "cuda/gather.h"
#include "cuda/iteration.h"

#include <stdlib.h>

/* It owns every block that is taken while it is open. */
typedef struct replay {
    lf_store store;
    cudaGraphExec_t executable;
} replay;

bool lf_gpu_may(lf_gpu *gpu, const char *what) {
    if (gpu->is_recording)
        lf_gpu_fail(gpu, LOFT_ERROR_SCOPE,
                    "a replay cannot %s: do that outside, and pass it as an input or a result",
                    what);
    return gpu->status == LOFT_OK;
}

/* Any other memory could be freed or out of date by the time of a replay. */
static void check_input(lf_gpu *gpu, const void *address) {
    if (address != gpu->backend.fault && !lf_store_owns(gpu, gpu->open_store, address))
        lf_gpu_fail(gpu, LOFT_ERROR_ARGUMENT,
                    "the step of a replay reads a tensor that is not among its inputs");
}

static void check_operands(lf_gpu *gpu, const lf_program *program) {
    for (int i = 0; i < program->instruction_count; i++) {
        const lf_instruction *own = &program->instructions[i];
        for (const uint8_t *in = own->in; in < own->in + own->input_count; in++)
            if (program->operands[*in].data)
                check_input(gpu, program->operands[*in].data);
    }
}

void lf_replay_check_inputs(lf_gpu *gpu, const lf_launch *launch) {
    for (int i = 0; i < LF_MAX_INPUTS; i++)
        if (launch->in[i] && lf_array_count(launch->in[i]) > 0)
            check_input(gpu, launch->in[i]->data);
    if (launch->kernel == LF_KERNEL_PROGRAM)
        check_operands(gpu, launch->attrs->program);
    if (launch->kernel == LF_KERNEL_RANDOM ||
        (launch->kernel == LF_KERNEL_ATTEND && launch->attrs->attend.dropout > 0))
        lf_gpu_may(gpu, "draw random numbers");
}

/* In relaxed mode, tasks can record from other threads, and cudaMalloc is allowed. */
bool lf_gpu_begin_graph(lf_gpu *gpu) {
    gpu->is_recording =
        gpu->status == LOFT_OK &&
        lf_gpu_check(gpu, cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeRelaxed),
                     "recording");
    return gpu->is_recording;
}

cudaGraphExec_t lf_gpu_end_graph(lf_gpu *gpu) {
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t executable = NULL;
    if (gpu->is_recording &&
        lf_gpu_check(gpu, cudaStreamEndCapture(gpu->stream, &recorded), "recording"))
        lf_gpu_check(gpu, cudaGraphInstantiate(&executable, recorded, 0), "making a graph");
    if (recorded)
        cudaGraphDestroy(recorded);
    gpu->is_recording = false;
    return gpu->status == LOFT_OK ? executable : NULL;
}

static loft_status graph_new(lf_backend *self, void **made) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_end_iteration(gpu);
    if (gpu->open_store)
        lf_gpu_fail(gpu, LOFT_ERROR_SCOPE, "another replay is being recorded");
    replay *r = gpu->status == LOFT_OK ? calloc(1, sizeof *r) : NULL;
    *made = r;
    if (r)
        gpu->open_store = &r->store;
    else
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
    return lf_gpu_leave(gpu);
}

static loft_status graph_begin(lf_backend *self) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_gather_flush(gpu);
    lf_gpu_begin_graph(gpu);
    return lf_gpu_leave(gpu);
}

static loft_status graph_end(lf_backend *self) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_gather_flush(gpu);
    ((replay *)gpu->open_store)->executable = lf_gpu_end_graph(gpu);
    gpu->open_store = NULL;
    return lf_gpu_leave(gpu);
}

static loft_status graph_run(lf_backend *self, void *graph) {
    lf_gpu *gpu = lf_gpu_enter(self);
    lf_settle(gpu);
    if (lf_gpu_may(gpu, "run another"))
        lf_gpu_launched(gpu, cudaGraphLaunch(((replay *)graph)->executable, gpu->stream),
                        "a replay");
    return lf_gpu_leave(gpu);
}

static void graph_free(lf_backend *self, void *graph) {
    lf_gpu *gpu = lf_gpu_enter(self);
    replay *r = graph;
    if (r->executable)
        cudaGraphExecDestroy(r->executable);
    lf_store_empty(gpu, &r->store);
    free(r);
    lf_gpu_leave(gpu);
}

void lf_add_replays(lf_backend *backend) {
    backend->graph_new = graph_new;
    backend->graph_begin = graph_begin;
    backend->graph_end = graph_end;
    backend->graph_run = graph_run;
    backend->graph_free = graph_free;
}
