/* Where the scope allows it, an op can wait, and absorb the ops that follow it. So every model that
 * has those layers in a row gets one fused kernel, however it was written. */
#ifndef LF_FUSION_H
#define LF_FUSION_H

#include "core/graph/deferred.h"
#include "core/ops/apply.h"

/* An application of an op, for later. */
typedef struct lf_waiting lf_waiting;
struct lf_waiting {
    const lf_op *op; /* it has one result, and its attributes are an lf_attrs */
    lf_attrs attrs;
    lf_ref in[LF_MAX_INPUTS];
    /* If not null, it makes a copy of the waiting op stand for `next` too, or declines. `other` is
     * the second operand of `next`, if it has one. */
    bool (*absorb)(lf_waiting *longer, const lf_op_call *next, loft_tensor other);
};

/* Applies the op to inputs whose types and devices have been checked: later if it can. `waiting`
 * has no inputs yet. */
loft_tensor lf_defer(lf_waiting waiting, const loft_tensor *in);

/* The op behind a handle, if that is still waiting and is `op`; otherwise null. */
const lf_waiting *lf_waiting_for(loft_tensor x, const lf_op *op);

/* Says that later ops have used that one's result without passing through it. */
void lf_bypass(loft_tensor x);

/* For `absorb`: whether it is a pool of this kind with no padding, whose stride is its size. */
bool lf_is_tiling_pool(const lf_op_call *call, lf_kernel kind);

#endif
