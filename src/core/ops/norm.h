/* Batch or group norm with the residual add, pool and ReLU after it, as one op. */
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

/* Its attributes, and those of its derivatives. */
#define LF_NORM_ATTRS(its_norm) LF_ATTRS(lf_attrs, .norm = (its_norm))

static inline bool lf_has_pool(const lf_norm_attrs *norm) {
    return norm->pool.size[0] * norm->pool.size[1] > 1;
}

#endif
