/* A deferred op is one that has not run yet, so that later ops can be fused into it. A tensor's
 * handle can name one. Its shape, type and device can be read; any other use runs it. */
#ifndef LF_DEFERRED_H
#define LF_DEFERRED_H

#include "core/graph/node.h"

struct lf_op_call;

/* The first member of the op's own struct. */
typedef struct lf_deferred lf_deferred;
struct lf_deferred {
    lf_object object;
    lf_tensor_desc desc;
    bool has_graph;
    lf_ref result; /* empty until it has run */
    /* Returns a new reference to the result, or nothing with the error recorded. */
    lf_ref (*run)(lf_deferred *deferred);
    /* Offers it an op whose input number `input` it is. Returns a handle to a longer deferred op
     * that stands for that op's result, or LOFT_NONE to decline. */
    loft_tensor (*absorb)(lf_deferred *deferred, const struct lf_op_call *call,
                          const loft_tensor *in, int input);
};

#endif
