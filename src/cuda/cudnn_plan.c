#include "cuda/cudnn_plan.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ENGINES = 64,
    MOST_WORKSPACE_BYTES = 1 << 30
};

typedef cudnnBackendDescriptor_t descriptor;

/* Descriptors that are destroyed together. After a failure, building does nothing. */
typedef struct builder {
    cudnnStatus_t status;
    descriptor made[MOST_ENGINES + 8];
    int count;
} builder;

static descriptor create(builder *b, cudnnBackendDescriptorType_t type) {
    descriptor d = NULL;
    if (b->status == CUDNN_STATUS_SUCCESS &&
        (b->status = cudnnBackendCreateDescriptor(type, &d)) == CUDNN_STATUS_SUCCESS)
        b->made[b->count++] = d;
    return d;
}

static void set(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *elements) {
    b->status = b->status ? b->status : cudnnBackendSetAttribute(d, name, type, count, elements);
}

static void set_child(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                      descriptor child) {
    set(b, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &child);
}

static int64_t get(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *elements) {
    int64_t count = 0;
    b->status =
        b->status ? b->status : cudnnBackendGetAttribute(d, name, type, room, &count, elements);
    return b->status ? 0 : count < room ? count : room;
}

static descriptor finalize(builder *b, descriptor d) {
    b->status = b->status ? b->status : cudnnBackendFinalize(d);
    return d;
}

static void destroy(builder *b) {
    while (b->count > 0)
        cudnnBackendDestroyDescriptor(b->made[--b->count]);
}

static bool check(lf_gpu *gpu, cudnnStatus_t result) {
    char detail[160] = "";
    if (result != CUDNN_STATUS_SUCCESS) {
        cudnnGetLastErrorString(detail, sizeof detail);
        lf_gpu_check(gpu, cudaGetLastError(), "cuDNN");
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "cuDNN %zu, for CUDA %zu, has failed with %s%s%s",
                    cudnnGetVersion(), cudnnGetCudartVersion() / 1000, cudnnGetErrorString(result),
                    *detail ? ": " : "", detail);
    }
    return gpu->status == LOFT_OK;
}

/* Whether cuDNN is sound, and only cannot do this. Some of that category say that it is not. */
static bool is_refusal(cudnnStatus_t result) {
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED &&
           result != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
           result != CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART &&
           result != CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

/* Whether the building has succeeded. Any failure but a refusal is the call's. */
static bool is_built(lf_gpu *gpu, const builder *b) {
    return !is_refusal(b->status) && check(gpu, b->status);
}

static cudnnDataType_t type_of(const lf_conv_key *key) {
    return key->is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

static descriptor describe_tensor(builder *b, const lf_conv_key *key, int64_t id) {
    const int64_t *shape = key->shape[id];
    int64_t strides[] = {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
    descriptor d = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(b, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){type_of(key)});
    set(b, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, shape);
    set(b, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides);
    set(b, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(b, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
        &(int64_t){LF_CUDNN_ALIGNMENT});
    return finalize(b, d);
}

static descriptor describe_window(builder *b, const lf_conv_key *key) {
    descriptor d = create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(b, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){type_of(key)});
    set(b, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(b, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &(int64_t){2});
    set(b, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2, key->pad);
    set(b, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2, key->pad);
    set(b, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2, key->dilation);
    set(b, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2, key->stride);
    return finalize(b, d);
}

#define NAMES(pass, x, w, y)                                                                       \
    {CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w, \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y},                                               \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,                                       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,                                           \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA

static const struct pass {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t tensors[LF_TENSORS], window, alpha, beta;
} passes[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, NAMES(FORWARD, X, W, Y)},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, NAMES(BWD_DATA, DX, W, DY)},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, NAMES(BWD_FILTER, X, DW, DY)}};

static void set_scale(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                      const lf_conv_key *key, double scale) {
    if (key->is_double)
        set(b, d, name, CUDNN_TYPE_DOUBLE, 1, &scale);
    else
        set(b, d, name, CUDNN_TYPE_FLOAT, 1, &(float){(float)scale});
}

static descriptor describe_graph(builder *b, const lf_gpu *gpu, const lf_conv_key *key) {
    const struct pass *pass = &passes[key->pass - LF_KERNEL_CONV];
    descriptor operation = create(b, pass->type),
               graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    for (int id = 0; id < LF_TENSORS; id++)
        set_child(b, operation, pass->tensors[id], describe_tensor(b, key, id));
    set_child(b, operation, pass->window, describe_window(b, key));
    set_scale(b, operation, pass->alpha, key, 1);
    set_scale(b, operation, pass->beta, key, 0);
    set_child(b, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalize(b, operation));
    set(b, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->cudnn);
    return finalize(b, graph);
}

/* The first suggestion is often not repeatable, or uses tensor cores, which on floats means TF32.
 * An engine must also need no compiler at run time. */
static bool is_exact(lf_gpu *gpu, descriptor config) {
    builder b = {0};
    descriptor engine = create(&b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t habits[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    get(&b, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    bool exact = true;
    for (int64_t i = get(&b, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
         i-- > 0;)
        exact &= notes[i] == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                 (gpu->tf32 && notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    for (int64_t i = get(&b, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                         CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, habits);
         i-- > 0;)
        exact &= habits[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    exact &= is_built(gpu, &b);
    destroy(&b);
    return exact;
}

static void try_engine(lf_gpu *gpu, descriptor config, lf_conv_plan *found) {
    builder b = {0};
    descriptor plan = create(&b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set(&b, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->cudnn);
    set_child(&b, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    get(&b, finalize(&b, plan), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
        &found->workspace_bytes);
    if (is_built(gpu, &b) && found->workspace_bytes <= MOST_WORKSPACE_BYTES)
        found->plan = plan;
    else
        destroy(&b);
}

/* Heuristics, not timings, choose the engine, so that every run chooses the same. */
static void try_heuristics(lf_gpu *gpu, descriptor graph, cudnnBackendHeurMode_t mode,
                           lf_conv_plan *found) {
    builder b = {0};
    descriptor heuristics = create(&b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR), configs[MOST_ENGINES];
    set_child(&b, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(&b, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    finalize(&b, heuristics);
    for (int i = 0; i < MOST_ENGINES; i++)
        configs[i] = create(&b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = get(&b, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES, configs);
    for (int64_t i = 0; is_built(gpu, &b) && i < count && !found->plan; i++)
        if (is_exact(gpu, configs[i]))
            try_engine(gpu, configs[i], found);
    destroy(&b);
}

/* cuDNN would load them itself. But it ends the process if the first does not load, and
 * without the last two it merely has no plans. */
static bool load_parts(lf_gpu *gpu) {
    static const char *const parts[] = {"graph", "engines_runtime_compiled", "engines_precompiled",
                                        "heuristic"};
    char folder[PATH_MAX], path[PATH_MAX + 64];
    void *library = dlopen("libcudnn.so.9", RTLD_LAZY);
    bool is_sound = library && dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
    for (size_t i = 0; is_sound && i < sizeof parts / sizeof *parts; i++) {
        snprintf(path, sizeof path, "%s/libcudnn_%s.so.9", folder, parts[i]);
        is_sound = dlopen(path, RTLD_LAZY);
    }
    if (!is_sound)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE, "cuDNN is broken, or mixes two releases: %s",
                    dlerror());
    return gpu->status == LOFT_OK;
}

static bool open_cudnn(lf_gpu *gpu) {
    cudnnHandle_t handle;
    if (gpu->cudnn || !load_parts(gpu) || !check(gpu, cudnnCreate(&handle)))
        return gpu->status == LOFT_OK;
    if (check(gpu, cudnnSetStream(handle, gpu->stream)))
        gpu->cudnn = handle;
    else
        cudnnDestroy(handle);
    return gpu->cudnn;
}

lf_conv_plan *lf_find_plan(lf_gpu *gpu, const lf_conv_key *key) {
    for (lf_conv_plan *known = gpu->plans; known; known = known->next)
        if (!memcmp(&known->key, key, sizeof *key))
            return known;
    lf_conv_plan *found = open_cudnn(gpu) ? malloc(sizeof *found) : NULL;
    if (!found) {
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
        return NULL;
    }
    *found = (lf_conv_plan){gpu->plans, *key};
    builder b = {0};
    descriptor graph = describe_graph(&b, gpu, key);
    const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    for (int i = 0; i < 2 && !found->plan && is_built(gpu, &b); i++)
        try_heuristics(gpu, graph, modes[i], found);
    destroy(&b);
    if (gpu->status == LOFT_OK)
        return gpu->plans = found;
    free(found);
    return NULL;
}

/* An engine can find only now that it cannot run. A fault of the device shows in the runtime's
 * error. */
static bool is_engines_fault(lf_gpu *gpu, cudnnStatus_t result) {
    if (!is_refusal(result) && CUDNN_STATUS_CATEGORY(result) != CUDNN_STATUS_EXECUTION_FAILED)
        return false;
    cudaGetLastError(); /* it clears all but such a fault */
    return lf_gpu_check(gpu, cudaGetLastError(), "cuDNN");
}

bool lf_run_plan(lf_gpu *gpu, lf_conv_plan *plan, void *const *tensors) {
    void *workspace = lf_gpu_workspace(gpu, (size_t)plan->workspace_bytes);
    if (gpu->status != LOFT_OK)
        return false;
    builder b = {0};
    descriptor pack = create(&b, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, LF_TENSORS,
        (int64_t[]){LF_X, LF_W, LF_Y});
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, LF_TENSORS, tensors);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&b, pack);
    gpu->usage.launches++;
    cudnnStatus_t result = b.status ? b.status : cudnnBackendExecute(gpu->cudnn, plan->plan, pack);
    if (is_engines_fault(gpu, result))
        plan->plan = NULL; /* a graph may still use the descriptor */
    else
        check(gpu, result);
    destroy(&b);
    return result == CUDNN_STATUS_SUCCESS;
}
