/* Finding and caching cuDNN's execution plans. */
#ifndef LF_CUDNN_PLAN_H
#define LF_CUDNN_PLAN_H

#include "cuda/gpu.h"

#include <cudnn_graph.h>

/* A convolution's tensors, by the ids that they have in its plan. */
enum {
    LF_X,
    LF_W,
    LF_Y,
    LF_TENSORS
};

/* What a plan depends on. Images are [N,G,C,H,W] and filters [G,K,C,R,S], with C and K for one
 * group; with one group, that axis is left out. There is no padding, so bytes can be compared. */
typedef struct lf_conv_key {
    int64_t pass, is_double, adds, rank;
    int64_t pad[2], stride[2], dilation[2];
    int64_t shape[LF_TENSORS][5], strides[LF_TENSORS][5];
} lf_conv_key;

#define LF_CUDNN_ALIGNMENT 16

typedef struct lf_conv_plan {
    struct lf_conv_plan *next;
    lf_conv_key key;
    cudnnBackendDescriptor_t plan; /* null if no engine will do */
    int64_t workspace_bytes;
} lf_conv_plan;

/* Null after a failure. */
const lf_conv_plan *lf_find_plan(lf_gpu *gpu, const lf_conv_key *key);
void lf_run_plan(lf_gpu *gpu, const lf_conv_plan *plan, void *const *tensors);

#endif
