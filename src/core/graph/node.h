/* The graph. A node owns the nodes of its inputs, which are always older, so there is no cycle.
 * Parameters and buffers are nodes too: variables, which have no op and no inputs. */
#ifndef LF_NODE_H
#define LF_NODE_H

#include "core/graph/origin.h"
#include "core/value/value.h"

typedef struct lf_node lf_node;
typedef struct lf_op lf_op;

/* A tensor: a value, and the output of a node that it is, if it stands in a graph. In a handle or a
 * table, a null value stands for the latest value of the variable `node`; lf_current reads it. */
typedef struct lf_ref {
    lf_value *value;
    lf_node *node;
    int output;
} lf_ref;

typedef struct lf_output {
    lf_tensor_desc desc;
    lf_value *saved;           /* bare, since a ref to its own node would be a cycle */
    atomic_bool has_lost_hook; /* one ended with its scope before it had run */
} lf_output;

/* An op's constants, in a struct whose type the op's own file knows. */
typedef struct lf_op_attrs {
    const void *bytes;
    size_t size;
} lf_op_attrs;

#define LF_ATTRS(type, ...) ((lf_op_attrs){&(const type){__VA_ARGS__}, sizeof(type)})
#define LF_ATTRS_OF(value) ((lf_op_attrs){&(value), sizeof(value)})
#define LF_NO_ATTRS ((lf_op_attrs){NULL, 0})

typedef struct lf_variable {
    lf_value *value, *grad;
    loft_memory_kind kind; /* parameters or buffers */
    bool trainable;
} lf_variable;

struct lf_node {
    atomic_int refs;
    lf_origin origin;  /* its seq is above that of every input */
    const lf_op *op;   /* null in a variable */
    const char *maker; /* the public function that the user called for it, or for its primal */
    union {
        lf_op_attrs attrs; /* the node's own copy */
        lf_variable variable;
    };
    int input_count, output_count;
    bool consumed;         /* a pass has freed what it saved */
    bool bypassed;         /* a fused op has used its result without passing through it */
    struct lf_hook *hooks; /* lf_objects, which unlink themselves; it owns those without a handle */
    void *object;          /* an lf_object that the derivative needs, or null */
    lf_node *next_to_free;
    lf_output *outputs;
    lf_ref inputs[]; /* a value is null unless it was saved */
};

/* What a node is to be. It retains all that these name. */
typedef struct lf_node_spec {
    const lf_op *op;
    lf_op_attrs attrs;
    void *object;
    int input_count, output_count;
    const lf_ref *inputs; /* each has a node if gradients reach it, and a value if that is saved */
    const lf_output *outputs;
} lf_node_spec;

/* The one way to make a node. Null with the error recorded. */
lf_node *lf_record(const lf_node_spec *spec);

static inline const lf_tensor_desc *lf_output_desc(const lf_node *node, int output) {
    assert(output >= 0 && output < node->output_count);
    return &node->outputs[output].desc;
}

/* Tells apart all outputs of all nodes that are alive. */
static inline uint64_t lf_output_key(const lf_node *node, int output) {
    return (uintptr_t)&node->outputs[output];
}

/* The edge from a new node to this tensor, which saves nothing. */
static inline lf_ref lf_edge_to(lf_ref tensor) {
    return (lf_ref){NULL, tensor.node, tensor.output};
}

/* The host memory of the node itself. */
int64_t lf_node_footprint(const lf_node *node);

/* Frees what the node saved, and marks it if there was anything. */
void lf_node_consume(lf_node *node);

static inline lf_node *lf_node_retain(lf_node *node) {
    if (node)
        lf_refs_up(&node->refs);
    return node;
}

/* For a node that has no references left. It never recurses, even through nodes' objects, so a
 * graph can be of any depth. */
void lf_node_free(lf_node *node);

static inline void lf_node_release(lf_node *node) {
    if (node && lf_refs_down(&node->refs))
        lf_node_free(node);
}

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
