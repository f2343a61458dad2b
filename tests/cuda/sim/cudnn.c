/* cuDNN's graph API. The real library validates every descriptor and builds the plans, for a device
 * that is described to it in place of a handle. Only the variant pack and the execution are ours.
 */
#include "cuda/sim/convolution.h"

#include <cudnn_graph.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cudnnContext {
    cudaStream_t stream;
    cudnnBackendDescriptor_t device;
};

/* What the back end holds as a descriptor. Each fills in its part of a convolution, and passes it
 * on to those that are built from it. */
typedef struct shadow {
    cudnnBackendDescriptor_t real; /* null in a variant pack */
    cudnnBackendDescriptorType_t type;
    struct cudnnContext *handle;
    sim_tensor tensor;
    sim_convolution convolution;
    int64_t ids[TENSORS];
    void *pointers[TENSORS], *workspace;
    bool is_final;
} shadow;

static void *real_function(const char *name) {
    static void *library;
    library = library ? library : dlopen("libcudnn.so.9", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        sim_defect("%s", dlerror());
    return function;
}

#define REAL(name) (__extension__(__typeof__(name) *) real_function(#name))

/* NVIDIA's published figures for the two cards. */
static void describe_device(char *json, size_t size) {
    bool a100 = sim_switch_is("LOFT_SIM_GPU", "a100");
    snprintf(
        json, size,
        "{\"deviceName\":\"%s\",\"deviceVer\":%d,\"multiProcessorCount\":%d,"
        "\"maxSharedMemoryPerBlockOptin\":%d,"
        "\"smClockRateKHz\":%d,\"memClockRateKHz\":%d,\"l2CacheSize\":%d,\"cudnnVersion\":%zu,"
        "\"warpSize\":32,\"totalGlobalMem\":85000000000,\"maxGridSize\":[2147483647,65535,65535],"
        "\"maxBlockSize\":[1024,1024,64],\"regsPerBlock\":65536,\"maxSharedMemoryPerBlock\":49152,"
        "\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,"
        "\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,\"pciDeviceId\":0,\"isTccDriver\":0,"
        "\"supportCoopLaunch\":1,\"cudaDeviceId\":0,\"driverVer\":13000}",
        a100 ? "NVIDIA A100-SXM4-80GB" : "NVIDIA H100 80GB HBM3", a100 ? 800 : 900,
        a100 ? 108 : 132, a100 ? 166912 : 232448, a100 ? 1410000 : 1980000,
        a100 ? 1593000 : 2619000, (a100 ? 40 : 50) << 20, REAL(cudnnGetVersion)());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    char json[1024];
    describe_device(json, sizeof json);
    cudnnBackendDescriptor_t device;
    if (REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device) ||
        REAL(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, (int64_t)strlen(json) + 1, json) ||
        REAL(cudnnBackendFinalize)(device) || !(*handle = calloc(1, sizeof **handle)))
        sim_defect("cuDNN refuses the device's description: CUDNN_LOGLEVEL_DBG=2 says why");
    (*handle)->device = device;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    cudnnStatus_t status = REAL(cudnnBackendDestroyDescriptor)(handle->device);
    free(handle);
    return status;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void) {
    return REAL(cudnnGetVersion)();
}

size_t cudnnGetCudartVersion(void) {
    return REAL(cudnnGetCudartVersion)();
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return REAL(cudnnGetErrorString)(status);
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    REAL(cudnnGetLastErrorString)(message, max_size);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    shadow *s = *descriptor = calloc(1, sizeof *s);
    if (!s)
        return CUDNN_STATUS_ALLOC_FAILED;
    s->type = descriptorType;
    s->convolution.result =
        descriptorType == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR     ? X
        : descriptorType == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR ? W
                                                                                           : Y;
    s->convolution.window.is_flipped = true;
    return descriptorType == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR
               ? CUDNN_STATUS_SUCCESS
               : REAL(cudnnBackendCreateDescriptor)(descriptorType, &s->real);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    cudnnBackendDescriptor_t real = ((shadow *)descriptor)->real;
    free(descriptor);
    return real ? REAL(cudnnBackendDestroyDescriptor)(real) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    shadow *s = descriptor;
    cudnnStatus_t status = s->real ? REAL(cudnnBackendFinalize)(s->real) : CUDNN_STATUS_SUCCESS;
    if (s->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        status = (cudnnStatus_t)sim_switch_number("LOFT_SIM_PLANNING", status);
    s->is_final = status == CUDNN_STATUS_SUCCESS;
    return status;
}

#define OF_ANY_PASS(forward, data, filter)                                                         \
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward                                             \
        : case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##data                                    \
        : case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_##filter

static void note_child(shadow *s, cudnnBackendAttributeName_t name, const shadow *child) {
    switch (name) {
    case OF_ANY_PASS(X, DX, X):
        s->convolution.tensors[X] = child->tensor;
        break;
    case OF_ANY_PASS(W, W, DW):
        s->convolution.tensors[W] = child->tensor;
        break;
    case OF_ANY_PASS(Y, DY, DY):
        s->convolution.tensors[Y] = child->tensor;
        break;
    case OF_ANY_PASS(CONV_DESC, CONV_DESC, CONV_DESC):
        s->convolution.window = child->convolution.window;
        break;
    default:
        s->convolution = child->convolution;
    }
}

static double scale_of(const shadow *s, cudnnBackendAttributeType_t type, const void *elements) {
    if ((type == CUDNN_TYPE_DOUBLE) != s->convolution.tensors[X].is_double)
        sim_defect("alpha and beta must have the tensors' type");
    return type == CUDNN_TYPE_DOUBLE ? *(const double *)elements : *(const float *)elements;
}

static void note_value(shadow *s, cudnnBackendAttributeName_t name,
                       cudnnBackendAttributeType_t type, int64_t count, const void *elements) {
    const struct {
        cudnnBackendAttributeName_t name;
        void *place;
        int64_t most;
    } words[] = {{CUDNN_ATTR_TENSOR_DIMENSIONS, s->tensor.shape, 5},
                 {CUDNN_ATTR_TENSOR_STRIDES, s->tensor.stride, 5},
                 {CUDNN_ATTR_TENSOR_UNIQUE_ID, &s->tensor.id, 1},
                 {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &s->tensor.alignment, 1},
                 {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, s->convolution.window.pad, 2},
                 {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, s->convolution.window.stride, 2},
                 {CUDNN_ATTR_CONVOLUTION_DILATIONS, s->convolution.window.dilation, 2},
                 {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, s->ids, TENSORS},
                 {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, s->pointers, TENSORS},
                 {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &s->workspace, 1}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (name == words[i].name && count <= words[i].most)
            memcpy(words[i].place, elements, (size_t)count * sizeof(int64_t));
    switch (name) {
    case CUDNN_ATTR_TENSOR_DIMENSIONS:
        s->tensor.rank = count;
        break;
    case CUDNN_ATTR_TENSOR_DATA_TYPE:
        s->tensor.is_double = *(const cudnnDataType_t *)elements == CUDNN_DATA_DOUBLE;
        break;
    case CUDNN_ATTR_CONVOLUTION_CONV_MODE:
        s->convolution.window.is_flipped =
            *(const cudnnConvolutionMode_t *)elements == CUDNN_CONVOLUTION;
        break;
    case OF_ANY_PASS(ALPHA, ALPHA, ALPHA):
        s->convolution.alpha = scale_of(s, type, elements);
        break;
    case OF_ANY_PASS(BETA, BETA, BETA):
        s->convolution.beta = scale_of(s, type, elements);
        break;
    default:
        break;
    }
}

static cudnnStatus_t set_device(const shadow *s, cudnnBackendAttributeName_t name) {
    return REAL(cudnnBackendSetAttribute)(s->real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                          &s->handle->device);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    shadow *s = descriptor;
    if (attributeType == CUDNN_TYPE_HANDLE) {
        s->handle = *(const cudnnHandle_t *)arrayOfElements;
        return attributeName == CUDNN_ATTR_EXECUTION_PLAN_HANDLE
                   ? set_device(s, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)
                   : CUDNN_STATUS_SUCCESS;
    }
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        const shadow *child = *(const shadow *const *)arrayOfElements;
        note_child(s, attributeName, child);
        arrayOfElements = &child->real;
        s->handle = s->handle ? s->handle : child->handle;
    } else {
        note_value(s, attributeName, attributeType, elementCount, arrayOfElements);
    }
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH &&
        (!s->handle || set_device(s, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)))
        return CUDNN_STATUS_BAD_PARAM;
    return s->real ? REAL(cudnnBackendSetAttribute)(s->real, attributeName, attributeType,
                                                    elementCount, arrayOfElements)
                   : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    shadow *s = descriptor, **children = arrayOfElements;
    cudnnBackendDescriptor_t reals[256];
    bool of_children = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    if (of_children && requestedElementCount > 256)
        return CUDNN_STATUS_NOT_SUPPORTED;
    for (int64_t i = 0; of_children && i < requestedElementCount; i++) {
        reals[i] = children[i]->real;
        children[i]->convolution = s->convolution;
    }
    return REAL(cudnnBackendGetAttribute)(s->real, attributeName, attributeType,
                                          requestedElementCount, elementCount,
                                          of_children ? (void *)reals : arrayOfElements);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const shadow *plan = executionPlan, *pack = variantPack;
    int64_t workspace_bytes, count;
    if (!plan->is_final || !pack->is_final ||
        cudnnBackendGetAttribute(executionPlan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                 CUDNN_TYPE_INT64, 1, &count, &workspace_bytes))
        return CUDNN_STATUS_BAD_PARAM;
    if (workspace_bytes > 0)
        sim_require_device(pack->workspace, workspace_bytes, sim_device_of(handle->stream),
                           "cuDNN's workspace");
    sim_convolution convolution = plan->convolution;
    for (int i = 0; i < TENSORS; i++)
        for (int place = 0; place < TENSORS; place++)
            if (pack->ids[place] == convolution.tensors[i].id)
                convolution.tensors[i].data = pack->pointers[place];
    cudnnStatus_t planted = (cudnnStatus_t)sim_switch_number("LOFT_SIM_EXECUTION", 0);
    convolution.alpha = planted ? NAN : convolution.alpha;
    return sim_queue_convolution(handle->stream, convolution) ? CUDNN_STATUS_EXECUTION_FAILED
                                                              : planted;
}
