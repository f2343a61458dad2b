/* An op is a constant descriptor, and lf_apply runs it: resolve the handles, check, allocate,
 * launch, record. docs/architecture.md shows how to add one. */
#ifndef LF_APPLY_H
#define LF_APPLY_H

#include "core/graph/node.h"

/* One application, as the shape rule and the kernel see it. An absent input is null. */
typedef struct lf_op_call {
    const lf_op *op;
    const void *attrs;
    const lf_array *in[LF_MAX_INPUTS];
    int lanes;
    lf_tensor_desc out[LF_MAX_OUTPUTS];
    unsigned skipped; /* outputs that are not made */
} lf_op_call;

/* One node's turn in a backward pass: the product of its outputs' gradients with its Jacobian. Each
 * array has an entry for each output or input, and LOFT_NONE is a gradient of zero. */
typedef struct lf_vjp {
    lf_node *node;
    const void *attrs;
    loft_tensor g; /* grad_out[0] */
    loft_tensor *grad_out;
    loft_tensor *grad_in;     /* the results */
    loft_tensor **sum_so_far; /* null unless the input's gradient is wanted */
    bool is_linear;           /* what the node saved comes without its graph */
    unsigned whole_outputs;   /* a bit for each output that `sibling_vjp` has run for */
} lf_vjp;

/* What a backward pass is for. With no tensors, it is for every parameter. */
typedef struct lf_targets {
    const lf_ref *tensors;
    int count;
    uint64_t oldest; /* none has a lower seq */
    bool has_variable;
} lf_targets;

/* Sets of inputs and outputs. */
#define IN(i) (1U << (i))
#define OUT(i) (1U << (LF_MAX_INPUTS + (i)))

typedef enum lf_types {
    LF_FLOATS,
    LF_NUMBERS, /* and int64 */
    LF_ALL_TYPES
} lf_types;

struct lf_op {
    const char *name;
    int inputs, outputs; /* 0 outputs stands for 1 */
    unsigned optional;   /* inputs that can be LOFT_NONE */
    unsigned constant;   /* inputs that get no gradient and whose type the shape rule checks */
    unsigned reusable;   /* inputs whose buffer the first output can take if they are dying */
    lf_types types;      /* of the other inputs, which share one */
    lf_layout layout[LF_MAX_INPUTS]; /* inputs are converted to these */

    /* Checks the inputs and sets call->out; false with the error recorded. */
    bool (*shape)(lf_op_call *call);

    /* What computes it: `view` turns a copy of the first input's array into the output's, `run`
     * launches kernels itself, and otherwise it is `kernel`, with `map` for LF_KERNEL_MAP. Then the
     * op's attributes, if it has any, are an lf_attrs or begin with one. */
    void (*view)(const lf_op_call *call, lf_array *array);
    bool (*run)(const lf_op_call *call, lf_launch *launch);
    lf_kernel kernel;
    lf_map map;
    /* Or other ops compute it, and record nothing. */
    void (*compute)(const loft_tensor *in, const lf_op_call *call, loft_tensor *out);

    /* The gradient of one input, or of all that are wanted. It can have any shape that the input
     * broadcasts to. With neither function, the op records no node. */
    loft_tensor (*vjp)(lf_vjp *vjp, int input);
    void (*vjp_all)(lf_vjp *vjp);
    /* For an op that computes an output from those after it: the gradient that one gets from those
     * before it. It runs only for an output that is asked for or hooked, and leaves the gradients.
     */
    loft_tensor (*sibling_vjp)(const lf_vjp *vjp, int output);

    unsigned
        needs[LF_MAX_INPUTS]; /* what each input's gradient reads, which is all that is saved */

    /* A fused op's definition. It runs with fusion off, and to record an op with no derivative. */
    void (*composite)(const loft_tensor *in, const lf_op_call *call, loft_tensor *out);

    /* For a leaf that stands for a graph that it has no edges to. It is asked before any pass that
     * meets the node, and refuses if that graph can hide a target. */
    bool (*check_targets)(const lf_node *node, const lf_targets *targets);
    /* The node stands in a task for a tensor from outside, so its gradient goes to the join. */
    bool is_proxy;
    /* Its rule gives float64 gradients, whatever its inputs' types. A pass adds up all such terms
     * of a tensor before it rounds them, since they can cancel. */
    bool has_wide_grads;
    /* If not null, whether the node's rule must see its whole gradient at once, with the graph that
     * made it. A recomputed block would show it in parts, and so keeps a graph with such a node. */
    bool (*needs_whole_grad)(const lf_node *node);
    /* If not null, it names a node in place of `name`. */
    const char *(*name_of)(const lf_node *node);
};

/* `in` has op->inputs handles. Errors name `function`. On failure, and
 * where skipped, the outputs are LOFT_NONE. */
void lf_apply_all(const char *function, const lf_op *op, lf_op_attrs attrs, const loft_tensor *in,
                  unsigned skipped, loft_tensor *out);
loft_tensor lf_apply(const char *function, const lf_op *op, lf_op_attrs attrs,
                     const loft_tensor *in);

/* Whether an op can wait to be fused. A NaN must be traced to the op that made it, so that switch
 * defers nothing either. */
bool lf_can_defer(void);

/* LF_APPLY(&op, LF_MAP_ATTRS(.a = 2), x, y). Inputs that are left out are LOFT_NONE. */
#define LF_APPLY(op, attrs, ...)                                                                   \
    lf_apply(__func__, op, attrs, (const loft_tensor[LF_MAX_INPUTS]){__VA_ARGS__})
#define LF_MAP_ATTRS(...) LF_ATTRS(lf_attrs, .map = {__VA_ARGS__})

/* For an op whose result was not computed by lf_apply: `value` as the one output of a new node,
 * which saves it if `saves_value`. A null value is a failure passed on. */
loft_tensor lf_attach(lf_node_spec spec, lf_value *value, bool saves_value);

/* Of a node that has an op. */
static inline const char *lf_node_name(const lf_node *node) {
    return node->op->name_of ? node->op->name_of(node) : node->op->name;
}

/* The attributes of an op that has a kernel's. */
static inline const lf_attrs *lf_kernel_attrs(const void *attrs) {
    assert(attrs);
    return attrs;
}

/* For derivative rules: what was saved, attached to the graph again; LOFT_NONE if absent. */
loft_tensor lf_saved_input(const lf_vjp *vjp, int input);
loft_tensor lf_saved_output(const lf_vjp *vjp, int output);

static inline bool lf_wants(const lf_vjp *vjp, int input) {
    return vjp->sum_so_far[input] != NULL;
}

/* For a derivative whose output i is the gradient of the node's input i: the outputs to skip. */
static inline unsigned lf_unwanted(const lf_vjp *vjp, int outputs) {
    unsigned skipped = 0;
    for (int i = 0; i < outputs; i++)
        skipped |= lf_wants(vjp, i) ? 0 : OUT(i);
    return skipped;
}

/* Of an input whose gradient is wanted. */
static inline const lf_tensor_desc *lf_input_desc(const lf_vjp *vjp, int input) {
    const lf_ref *edge = &vjp->node->inputs[input];
    return lf_output_desc(edge->node, edge->output);
}

/* For a rule that finds that no output depends on an input after all, which is not the same as a
 * gradient of zero. */
static inline void lf_deny_path(lf_vjp *vjp, int input) {
    vjp->sum_so_far[input] = NULL;
}

/* Takes the gradient that an input has gathered so far, dying, or LOFT_NONE. The rule must add it
 * to its result, which a kernel with an addend does for free. */
loft_tensor lf_take_addend(lf_vjp *vjp, int input);

#endif
