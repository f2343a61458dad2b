/* Cotangents: gradients that are bound to the tensors that they are for. */
#ifndef LF_COTANGENT_H
#define LF_COTANGENT_H

#include "core/base/dict.h"
#include "core/base/list.h"
#include "core/graph/node.h"

/* The gradient for one output of a node. */
typedef struct lf_cotangent {
    lf_node *node;
    int output;
    lf_value *grad; /* null if there is none yet */
} lf_cotangent;

/* The tensor that it is for, without a value. */
static inline lf_ref lf_primal_of(const lf_cotangent *cotangent) {
    return (lf_ref){NULL, cotangent->node, cotangent->output};
}

/* Cotangents that wait for a backward pass to carry them on, one for each tensor, in the order of
 * their first mention. It owns their nodes, and holds their values as gradients. Zero is the empty
 * set. */
typedef struct lf_deposits {
    LF_LIST(lf_cotangent) list;
    lf_dict places;
} lf_deposits;

/* -1 if the tensor has none. */
int64_t lf_deposit_place(const lf_deposits *deposits, lf_ref tensor);

/* Adds an empty one if the tensor has none, which can move the others. Null with the error
 * recorded. */
lf_cotangent *lf_deposit_for(lf_deposits *deposits, lf_ref tensor);

void lf_deposits_free(lf_deposits *deposits);

#endif
