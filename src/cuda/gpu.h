/* One GPU: a stream, a cache of memory, and the libraries' handles.
 *
 * A call from the core holds the lock throughout. Its first failure stays in `status`, and the
 * functions here then do nothing, so they need no checks between them. */
#ifndef LF_CUDA_GPU_H
#define LF_CUDA_GPU_H

#include "core/backend/backend.h"

#include <cuda_runtime_api.h>
#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What an error calls an index. */
typedef struct lf_noun {
    char text[16];
} lf_noun;

/* In device memory: what the first kernel to fail has found, an index out of range or a singular
 * matrix. */
typedef struct lf_fault {
    uint8_t is_set, is_singular;
    int64_t index, size;
    lf_noun noun;
} lf_fault;

enum {
    LF_MOST_WORKSPACES = 8
};

typedef struct lf_workspace {
    void *memory;
    size_t bytes;
    bool is_counted; /* in the memory report */
} lf_workspace;

/* Blocks that are set apart for one use, and wait for it while they are free. Zero is empty. */
typedef struct lf_store {
    struct lf_size_class *classes;
    void *class_index; /* of those, for tfind */
    struct lf_block *blocks;
} lf_store;

/* What LOFT_CUDA_CONV has chosen. */
typedef enum lf_conv_path {
    LF_CONV_BY_SHAPE,
    LF_CONV_OWN,
    LF_CONV_CUDNN,
    LF_CONV_IM2COL
} lf_conv_path;

typedef struct lf_gpu {
    lf_backend backend;
    const lf_host *host;
    int ordinal;
    pthread_mutex_t lock;
    struct CUctx_st *context, *callers_context;
    cudaStream_t stream;
    lf_usage usage;
    loft_status status;
    char last_words[256]; /* of a failure that has ended the device */

    void *block_index; /* all blocks, by address */
    lf_store cache;
    lf_store *open_store;     /* a replay's, which gets every block that is taken */
    struct lf_block *retired; /* from before the iteration, and released in it */
    int64_t frees;            /* how many blocks have gone back to the driver */
    bool is_recording;
    lf_store *workspace_store; /* null for the cache */
    lf_workspace workspaces[LF_MOST_WORKSPACES];
    int workspace_count;

    struct lf_gathering *gathering;
    struct lf_iterations *iterations;
    int64_t iteration;   /* the number of the present one, or 0 */
    const uint64_t *key; /* if not null, the launch's random key, in the device's memory */
    bool is_behind;      /* launches wait, which can use blocks that are free by now */
    bool is_late;        /* it runs work that the core has taken for done */

    bool tf32;
    lf_conv_path conv_path;
    void *cublas, *cudnn; /* made on first use */
    struct lf_conv_plan *plans;
} lf_gpu;

/* call.c. A call leaves the thread's current device as it found it. */
bool lf_gpu_find_context(lf_gpu *gpu);
lf_gpu *lf_gpu_enter(lf_backend *self);
loft_status lf_gpu_leave(lf_gpu *gpu);
const char *lf_gpu_explain(void);

void lf_gpu_fail(lf_gpu *gpu, loft_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Both return whether the call has had no failure yet. The second counts a launch. */
bool lf_gpu_check(lf_gpu *gpu, cudaError_t result, const char *what);
bool lf_gpu_launched(lf_gpu *gpu, cudaError_t result, const char *what);

/* Late work does not heed the memory limit, and its failure ends the device. The first returns what
 * the second takes. */
bool lf_gpu_begin_late_work(lf_gpu *gpu);
void lf_gpu_end_late_work(lf_gpu *gpu, bool was_late);

/* backend.c. These put work on the stream at once. */
void lf_gpu_dispatch(lf_gpu *gpu, const lf_launch *launch);
void lf_gpu_upload(lf_gpu *gpu, void *device, const void *host, size_t bytes);

/* memory.c. With one stream, a freed block can be used again at once. */
void *lf_gpu_take(lf_gpu *gpu, size_t bytes);
void lf_gpu_give(lf_gpu *gpu, void *memory);
void lf_gpu_trim(lf_gpu *gpu);

/* A block of the store, which it never gets from the cache. */
void *lf_gpu_take_apart(lf_gpu *gpu, lf_store *store, size_t bytes);

/* A block from before an iteration is not used again within it. So new weights never move into each
 * other's old places, and their addresses come round every second iteration. */
void lf_gpu_end_retirement(lf_gpu *gpu);

bool lf_store_owns(const lf_gpu *gpu, const lf_store *store, const void *address);

/* Its blocks become the cache's. */
void lf_store_empty(lf_gpu *gpu, lf_store *store);

/* These last until the launch ends, or until lf_gpu_drop_workspaces leaves only the first `kept`.
 * The array is dense in `order`, from the outermost axis; null is the logical order. */
void *lf_gpu_workspace(lf_gpu *gpu, size_t bytes);
lf_array lf_gpu_scratch(lf_gpu *gpu, const lf_array *like, const int *order, int lanes);
void lf_gpu_drop_workspaces(lf_gpu *gpu, int kept);

/* replay.c. Between the first two, work is recorded and not run. The graph is null after a failure.
 */
bool lf_gpu_begin_graph(lf_gpu *gpu);
cudaGraphExec_t lf_gpu_end_graph(lf_gpu *gpu);
void lf_add_replays(lf_backend *backend);
void lf_replay_check_inputs(lf_gpu *gpu, const lf_launch *launch);

/* Fails while a replay is being recorded, saying what that cannot do. */
bool lf_gpu_may(lf_gpu *gpu, const char *what);

/* The kernels of core/backend/backend.h. */
typedef void lf_gpu_kernel(lf_gpu *gpu, const lf_launch *launch);
lf_gpu_kernel lf_gpu_program, lf_gpu_map, lf_gpu_random, lf_gpu_reduce, lf_gpu_cumsum, lf_gpu_index,
    lf_gpu_softmax, lf_gpu_cross_entropy, lf_gpu_pool, lf_gpu_norm, lf_gpu_matmul, lf_gpu_conv,
    lf_gpu_sort, lf_gpu_lu, lf_gpu_solve, lf_gpu_sample, lf_gpu_row_norm, lf_gpu_rotary,
    lf_gpu_attend;

/* Broadcasts `from`, or zeros if it is null, unless that is the very memory of `to`. */
void lf_gpu_copy(lf_gpu *gpu, const lf_array *from, const lf_array *to, int lanes);

/* out = x y, plus out if `adds`. out's rows are dense. */
void lf_gpu_gemm(lf_gpu *gpu, const lf_array *x, const lf_array *y, const lf_array *out, bool adds,
                 int lanes);

/* One of the three passes, with its images and filter by their parts in the forward one. */
typedef struct lf_conv {
    lf_kernel pass;
    lf_window window;
    int lanes;
    bool adds; /* to what the result holds */
    lf_array x, w, y;
} lf_conv;

/* cuDNN returns false if it has no plan that runs. What the result was to add to is then intact. */
bool lf_conv_by_cudnn(lf_gpu *gpu, const lf_conv *conv);
void lf_conv_by_im2col(lf_gpu *gpu, const lf_conv *conv);

/* Our own kernels read the launch's addend themselves. A first layer has kernels of its own. */
bool lf_conv_fits_own_kernels(const lf_conv *conv);
bool lf_conv_is_first_layer(const lf_conv *conv);
void lf_conv_by_own_kernels(lf_gpu *gpu, const lf_conv *conv, const lf_launch *launch);

/* Between one group of x and `columns` [N P Q, R S C/G]; back, it adds to x. */
void lf_gpu_columns(lf_gpu *gpu, const lf_conv *conv, const lf_array *columns, int group,
                    bool back);

static inline lf_array lf_moved_by(lf_array array, int64_t elements) {
    array.data = (char *)array.data + elements * lf_dtype_size(array.dtype);
    return array;
}

#ifdef __cplusplus
}
#endif

#endif
