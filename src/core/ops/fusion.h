/* Where the scope allows it, batch norm is a deferred op that absorbs an add, a max-pool and a
 * ReLU. So every model that has those layers in a row gets one fused kernel, however it was
 * written. */
#ifndef LF_FUSION_H
#define LF_FUSION_H

#include "core/ops/norm.h"

/* Applies lf_norm_op to checked inputs, later if it can. */
loft_tensor lf_defer_norm(const loft_tensor *in, const lf_norm_attrs *attrs);

#endif
