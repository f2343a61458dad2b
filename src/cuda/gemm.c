/* Matrix products on cuBLAS, as one strided batch over lanes and leading axes. */
#include "core/backend/loops.h"
#include "cuda/gpu.h"

#include <cublas_v2.h>
#include <limits.h>

enum {
    WORKSPACE_BYTES = 32 << 20 /* with its own, cuBLAS allocates nothing, also in a graph */
};

static bool check(lf_gpu *gpu, cublasStatus_t result) {
    if (result != CUBLAS_STATUS_SUCCESS) {
        lf_gpu_check(gpu, cudaGetLastError(), "cuBLAS");
        lf_gpu_fail(gpu,
                    result == CUBLAS_STATUS_ALLOC_FAILED ? LOFT_ERROR_MEMORY : LOFT_ERROR_DEVICE,
                    "cuBLAS: %s", cublasGetStatusString(result));
    }
    return gpu->status == LOFT_OK;
}

/* Setting the stream discards the workspace, so it comes first. */
static cublasHandle_t handle_of(lf_gpu *gpu) {
    cublasHandle_t handle = NULL;
    void *workspace = NULL;
    if (gpu->cublas || gpu->status != LOFT_OK || !check(gpu, cublasCreate(&handle)))
        return gpu->cublas;
    if (check(gpu, cublasSetStream(handle, gpu->stream)) &&
        check(gpu, cublasSetMathMode(handle, gpu->tf32 ? CUBLAS_TF32_TENSOR_OP_MATH
                                                       : CUBLAS_DEFAULT_MATH)) &&
        lf_gpu_check(gpu, cudaMalloc(&workspace, WORKSPACE_BYTES), "cuBLAS's workspace") &&
        check(gpu, cublasSetWorkspace(handle, workspace, WORKSPACE_BYTES)))
        return gpu->cublas = handle;
    cudaFree(workspace);
    cublasDestroy(handle);
    return NULL;
}

/* How cuBLAS, which is column-major, reads the transpose of a matrix. 0 if it cannot. */
typedef struct reading {
    cublasOperation_t op;
    int64_t leading;
} reading;

static reading reading_of(const lf_array *matrix) {
    const int64_t *size = matrix->shape + matrix->rank - 2,
                  *stride = matrix->stride + matrix->rank - 2;
    for (int inner = 1; inner >= 0; inner--) {
        int64_t leading = size[1 - inner] == 1 ? size[inner] : stride[1 - inner];
        if ((size[inner] == 1 || stride[inner] == 1) && leading >= size[inner] &&
            leading <= INT_MAX)
            return (reading){inner ? CUBLAS_OP_N : CUBLAS_OP_T, leading};
    }
    return (reading){CUBLAS_OP_N, 0};
}

/* Plans the loops over the matrices of out, x and y, and returns how many there are. */
static int plan_batch(loop *loops, const lf_array *operands, int lanes) {
    lf_array batches[3] = {operands[0], operands[1], operands[2]};
    for (int i = 0; i < 3; i++)
        batches[i].rank -= 2;
    return lf_plan_loops(
        loops, (const lf_array *[MOST_OPERANDS]){batches, batches + 1, batches + 2}, lanes);
}

/* A dense copy, with a matrix for each of the result's. */
static lf_array packed(lf_gpu *gpu, const lf_array *matrix, lf_array out, int lanes) {
    out.shape[out.rank - 2] = matrix->shape[matrix->rank - 2];
    out.shape[out.rank - 1] = matrix->shape[matrix->rank - 1];
    lf_array copy = lf_gpu_scratch(gpu, &out, NULL, lanes);
    lf_gpu_copy(gpu, matrix, &copy, lanes);
    return copy;
}

void lf_gpu_gemm(lf_gpu *gpu, const lf_array *x, const lf_array *y, const lf_array *out, bool adds,
                 int lanes) {
    int64_t M = out->shape[out->rank - 2], N = out->shape[out->rank - 1], L = x->shape[x->rank - 1];
    int kept = gpu->workspace_count;
    lf_array at[] = {*out, *x, *y};
    loop batch[LOFT_MAX_RANK + 2];
    bool is_uneven = plan_batch(batch, at, lanes) > 1;
    for (int i = 1; i < 3; i++)
        if (is_uneven || reading_of(&at[i]).leading == 0)
            at[i] = packed(gpu, &at[i], *out, lanes);
    plan_batch(batch, at, lanes);
    /* Matrices that share y and follow one another are rows of one product. */
    reading a = reading_of(&at[1]), b = reading_of(&at[2]);
    int64_t count = batch->count, leading = M > 1 ? out->stride[out->rank - 2] : N,
            *step = batch->stride;
    if (step[2] == 0 && a.op == CUBLAS_OP_N && step[1] == M * a.leading && step[0] == M * leading) {
        M *= count;
        count = 1;
    }
    if (M > INT_MAX || N > INT_MAX || L > INT_MAX || count > INT_MAX || leading > INT_MAX)
        lf_gpu_fail(gpu, LOFT_ERROR_SHAPE, "a matrix or a batch of them is over 2^31 - 1 long");
    cublasHandle_t handle = handle_of(gpu);
    gpu->usage.launches++;
    if (gpu->status == LOFT_OK && out->dtype == LOFT_F32)
        check(gpu, cublasSgemmStridedBatched(handle, b.op, a.op, (int)N, (int)M, (int)L,
                                             &(float){1}, at[2].data, (int)b.leading, step[2],
                                             at[1].data, (int)a.leading, step[1], &(float){adds},
                                             out->data, (int)leading, step[0], (int)count));
    else if (gpu->status == LOFT_OK && out->dtype == LOFT_F64)
        check(gpu, cublasDgemmStridedBatched(handle, b.op, a.op, (int)N, (int)M, (int)L,
                                             &(double){1}, at[2].data, (int)b.leading, step[2],
                                             at[1].data, (int)a.leading, step[1], &(double){adds},
                                             out->data, (int)leading, step[0], (int)count));
    lf_gpu_drop_workspaces(gpu, kept);
}

void lf_gpu_matmul(lf_gpu *gpu, const lf_launch *launch) {
    bool is_empty_sum = lf_array_count(launch->in[0]) == 0;
    if (launch->in[2] || is_empty_sum)
        lf_gpu_copy(gpu, launch->in[2], launch->out[0], launch->lanes);
    if (!is_empty_sum)
        lf_gpu_gemm(gpu, launch->in[0], launch->in[1], launch->out[0], launch->in[2],
                    launch->lanes);
}
