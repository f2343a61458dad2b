/* cuBLAS's documented rules, and then the system's BLAS, which has the same argument order. */
#include "cuda/sim/sim.h"

#include <cublas_v2.h>
#include <stdlib.h>

typedef void blas_gemm(const char *transa, const char *transb, const int *m, const int *n,
                       const int *k, const void *alpha, const void *a, const int *lda,
                       const void *b, const int *ldb, const void *beta, void *c, const int *ldc,
                       size_t transa_length, size_t transb_length);
blas_gemm sgemm_, dgemm_;

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
};

typedef struct operand {
    const char *data;
    int64_t is_transposed, leading, step;
} operand;

typedef struct product {
    operand a, b, c;
    int64_t m, n, k, count, element_size;
    double alpha, beta;
} product;

static const char *matrix(const product *p, const operand *o, int64_t index) {
    return o->data + index * o->step * p->element_size;
}

static void run_product(void *arguments) {
    const product *p = arguments;
    bool is_double = p->element_size == sizeof(double);
    const float alpha = (float)p->alpha, beta = (float)p->beta;
    for (int64_t i = 0; i < p->count; i++)
        (is_double ? dgemm_ : sgemm_)(
            p->a.is_transposed ? "T" : "N", p->b.is_transposed ? "T" : "N", &(int){(int)p->m},
            &(int){(int)p->n}, &(int){(int)p->k}, is_double ? (const void *)&p->alpha : &alpha,
            matrix(p, &p->a, i), &(int){(int)p->a.leading}, matrix(p, &p->b, i),
            &(int){(int)p->b.leading}, is_double ? (const void *)&p->beta : &beta,
            (void *)matrix(p, &p->c, i), &(int){(int)p->c.leading}, 1, 1);
}

/* The elements that one matrix spans, or 0 if its leading dimension is too small. */
static int64_t span_of(const product *p, const operand *o, int64_t rows, int64_t columns,
                       int device) {
    int64_t inner = o->is_transposed ? columns : rows, outer = o->is_transposed ? rows : columns;
    int64_t span = (outer - 1) * o->leading + inner;
    if (o->leading < inner || o->step < 0)
        return 0;
    sim_require_device(o->data, ((p->count - 1) * o->step + span) * p->element_size, device,
                       "a matrix");
    return span;
}

static cublasStatus_t queue_product(cublasHandle_t handle, const product *p) {
    int device = sim_device_of(handle->stream);
    if (!handle->has_workspace)
        sim_defect("cuBLAS would allocate, since it has had no workspace since its stream was set");
    if (p->m < 1 || p->n < 1 || p->k < 1 || p->count < 1 ||
        !span_of(p, &p->a, p->m, p->k, device) || !span_of(p, &p->b, p->k, p->n, device))
        return CUBLAS_STATUS_INVALID_VALUE;
    int64_t result_span = span_of(p, &p->c, p->m, p->n, device);
    if (!result_span || (p->count > 1 && p->c.step < result_span))
        return CUBLAS_STATUS_INVALID_VALUE;
    return sim_queue(handle->stream, run_product, p, sizeof *p, 0) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                   : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float *alpha, const float *A, int lda,
                                         long long strideA, const float *B, int ldb,
                                         long long strideB, const float *beta, float *C, int ldc,
                                         long long strideC, int batchCount) {
    return queue_product(handle, &(product){{(const char *)A, transa != CUBLAS_OP_N, lda, strideA},
                                            {(const char *)B, transb != CUBLAS_OP_N, ldb, strideB},
                                            {(char *)C, false, ldc, strideC},
                                            m,
                                            n,
                                            k,
                                            batchCount,
                                            sizeof *C,
                                            *alpha,
                                            *beta});
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const double *alpha, const double *A, int lda,
                                         long long strideA, const double *B, int ldb,
                                         long long strideB, const double *beta, double *C, int ldc,
                                         long long strideC, int batchCount) {
    return queue_product(handle, &(product){{(const char *)A, transa != CUBLAS_OP_N, lda, strideA},
                                            {(const char *)B, transb != CUBLAS_OP_N, ldb, strideB},
                                            {(char *)C, false, ldc, strideC},
                                            m,
                                            n,
                                            k,
                                            batchCount,
                                            sizeof *C,
                                            *alpha,
                                            *beta});
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    return (*handle = calloc(1, sizeof **handle)) ? CUBLAS_STATUS_SUCCESS
                                                  : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    *handle = (struct cublasContext){streamId, false};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
    sim_require_device(workspace, (int64_t)workspaceSizeInBytes, -1, "cuBLAS's workspace");
    handle->has_workspace = (uintptr_t)workspace % 256 == 0;
    return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    (void)handle;
    if (mode != CUBLAS_DEFAULT_MATH && !sim_switch_is("LOFT_CUDA_TF32", "1"))
        sim_defect("cuBLAS was given a math mode that nobody asked for");
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "a call failed";
}
