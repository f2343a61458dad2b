/* Attention on operands that have been checked and broadcast. core/backend/backend.h has their
 * numbers and shapes, the formulas and their letters. */
#ifndef LF_ATTENTION_H
#define LF_ATTENTION_H

#include "core/ops/apply.h"

/* `in` has LF_ATTEND_INPUTS handles. */
loft_tensor lf_attend(const loft_tensor *in, const lf_attrs *attrs);

/* The result and its second derivative in plain ops, which hold whole matrices. */
void lf_compose_attend(const loft_tensor *in, const lf_op_call *call, loft_tensor *out);
void lf_compose_attend_grad2(const loft_tensor *in, const lf_op_call *call, loft_tensor *out);

static inline loft_dims lf_with_matrix(loft_dims leading, int64_t rows, int64_t columns) {
    leading.at[leading.count++] = rows;
    leading.at[leading.count++] = columns;
    return leading;
}

static inline loft_dims lf_leading_axes(loft_dims shape) {
    shape.count -= 2;
    return shape;
}

#endif
