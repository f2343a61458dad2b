/* The graph. A node owns the nodes of its inputs, which are always older, so there is no cycle.
 * Parameters and buffers are nodes too: variables, which have no op and no inputs. */
#ifndef LF_NODE_H
#define LF_NODE_H

#include "core/graph/origin.h"
#include "core/value/value.h"

typedef struct lf_node lf_node;
typedef struct lf_op lf_op;

/* A tensor: a value, and where it stands in a graph if it does. In a handle or a table, a null
 * value stands for the latest value of the variable `node`; lf_current reads it. */
typedef struct lf_ref {
    lf_value *value;
    lf_node *node;
    int output;
} lf_ref;

typedef struct lf_output {
    lf_tensor_desc desc;
    lf_value *saved; /* bare, since a ref to its own node would be a cycle */
} lf_output;

typedef struct lf_variable {
    lf_value *value, *grad;
    loft_memory_kind kind; /* parameters or buffers */
    bool trainable;
} lf_variable;

struct lf_node {
    atomic_int refs;
    lf_origin origin; /* its seq is above that of every input */
    const lf_op *op;  /* null in a variable */
    union {
        lf_attrs attrs;
        lf_variable variable;
    };
    int input_count, output_count;
    bool consumed; /* a pass has freed what it saved */
    bool bypassed; /* a fused op has used its result without passing through it */
    struct lf_hook *hooks;
    void *object; /* an lf_object that the derivative needs, or null */
    lf_node *next_to_free;
    lf_output *outputs;
    lf_ref inputs[]; /* a value is null unless it was saved */
};

/* With no edges or forms yet; or null with the error recorded. */
lf_node *lf_node_new(const lf_op *op, int input_count, int output_count);
void lf_node_link(lf_node *node, int input, lf_node *source, int output);

/* Frees what the node saved, and marks it if there was anything. */
void lf_node_consume(lf_node *node);

static inline lf_node *lf_node_retain(lf_node *node) {
    if (node)
        lf_refs_up(&node->refs);
    return node;
}

/* Iterative, so a graph can be of any depth. */
void lf_node_release(lf_node *node);

static inline lf_ref lf_ref_retain(lf_ref ref) {
    return (lf_ref){lf_value_retain(ref.value), lf_node_retain(ref.node), ref.output};
}

static inline void lf_ref_release(lf_ref ref) {
    lf_value_release(ref.value);
    lf_node_release(ref.node);
}

static inline void lf_ref_store(lf_ref *place, lf_ref ref) {
    lf_ref old = *place;
    *place = lf_ref_retain(ref);
    lf_ref_release(old);
}

static inline bool lf_is_variable(lf_ref ref) {
    return !ref.value && ref.node;
}

#endif
