/* Inside a module's forward, batch norm returns a handle to an op that has not run yet. An add, a
 * max-pool or a ReLU of it returns a longer op; any other use runs it. So every model that has
 * those layers in a row gets one fused kernel, however it was written. */
#ifndef LF_FUSION_H
#define LF_FUSION_H

#include "core/graph/handle.h"
#include "core/ops/apply.h"

enum {
    LF_NORM_X,
    LF_NORM_STATS,
    LF_NORM_GAMMA,
    LF_NORM_BETA,
    LF_NORM_RESIDUAL,
    LF_NORM_INPUTS
};

extern const lf_op lf_norm_op;

static inline bool lf_has_pool(const lf_attrs *norm) {
    return norm->window.size[0] * norm->window.size[1] > 1;
}

/* Applies lf_norm_op to checked inputs, later if it can. */
loft_tensor lf_defer_norm(const loft_tensor *in, const lf_attrs *attrs);

/* These return LOFT_NONE if the op cannot be fused. */
loft_tensor lf_fuse_add(loft_tensor x, loft_tensor y);
loft_tensor lf_fuse_pool(loft_tensor x, const lf_window *window);
loft_tensor lf_fuse_relu(loft_tensor x);

/* Runs the op behind a handle, which becomes an ordinary one; false with the error recorded. */
bool lf_force(lf_slot *slot);

/* The same for every handle in this realm. */
void lf_force_all(void);

#endif
