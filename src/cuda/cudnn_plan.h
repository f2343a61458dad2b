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

/* What a plan depends on. Images are [N,C,H,W] and filters [K,C/G,R,S], all dense with the second
 * axis innermost. There is no padding, so bytes can be compared. */
typedef struct lf_conv_key {
    int64_t pass, is_double;
    int64_t pad[2], stride[2], dilation[2];
    int64_t shape[LF_TENSORS][4];
} lf_conv_key;

#define LF_CUDNN_ALIGNMENT 16

typedef struct lf_conv_plan {
    struct lf_conv_plan *next;
    lf_conv_key key;
    cudnnBackendDescriptor_t plan; /* null if no engine will do */
    int64_t workspace_bytes;
} lf_conv_plan;

/* Null after a failure, which is not remembered. */
lf_conv_plan *lf_find_plan(lf_gpu *gpu, const lf_conv_key *key);

/* False if it has not run, and its result may then be half written. Unless the call has failed too,
 * cuDNN has declined, and the plan is dropped for good. */
bool lf_run_plan(lf_gpu *gpu, lf_conv_plan *plan, void *const *tensors);

#endif
