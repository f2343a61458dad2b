/* Batch norm with the residual add, max-pool and ReLU after it, as one op. */
#ifndef LF_NORM_H
#define LF_NORM_H

#include "core/ops/apply.h"

/* Its inputs. */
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

#endif
