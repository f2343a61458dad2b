/* Ops of your own, and a check for their derivatives. */
#ifndef LOFT_CUSTOM_H
#define LOFT_CUSTOM_H

#include "loft/base.h"

LOFT_BEGIN_API_

#define LOFT_MAX_OP_INPUTS 8

typedef loft_tensor loft_op_fn(const loft_tensor *inputs, int count, void *user);

/* Sets grads[i], of inputs[i]'s shape, where wanted[i]. Leaving one LOFT_NONE says that this
 * derivative does not exist, which fails the pass. */
typedef void loft_derivative_fn(const loft_tensor *inputs, int count, loft_tensor output,
                                loft_tensor grad_output, const bool *wanted, loft_tensor *grads,
                                void *user);

/* `forward` records no graph, so it can read its inputs and compute in plain C. A `derivative`
 * that is written with ops, custom ones included, serves every order. If it reads tensors out
 * instead, it serves the first order, and asking for the second is an error. */
typedef struct loft_op {
    size_t size;
    const char *name;
    loft_op_fn *forward;
    loft_derivative_fn *derivative; /* null if there is none */
} loft_op;

/* `op`, its name and `user` must outlive the result's graph. */
loft_tensor loft_apply(const loft_op *op, const loft_tensor *inputs, int count, void *user);

typedef struct loft_check_options {
    size_t size;
    int order;        /* derivatives up to this one; default 2 */
    double step;      /* of the central differences; default 1e-6 */
    double tolerance; /* on |got - want| / max(1, |want|); default 1e-5 */
} loft_check_options;

/* Compares f's derivatives with finite differences, at every element of its float inputs, which
 * must be float64. Fails with LOFT_ERROR_GRADIENT, naming the order, input and element. */
loft_status loft_check_grad(loft_op_fn *f, const loft_tensor *inputs, int count, void *user,
                            const loft_check_options *options);

LOFT_END_API_

#endif
