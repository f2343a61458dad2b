/* The backward pass. It writes nothing into the nodes that it only reads, so several tasks can
 * walk one graph at once. */
#ifndef LF_PASS_H
#define LF_PASS_H

#include "core/graph/scope.h"
#include "core/ops/apply.h"
#include "loft/grad.h"

typedef struct lf_deposits {
    lf_list list;
    lf_dict places;
} lf_deposits;

/* The nodes behind some roots, newest first, so that each comes before its inputs. */
typedef struct lf_walk {
    lf_list nodes; /* of lf_node *, borrowed */
    lf_dict places;
} lf_walk;

/* It leaves out nodes with a seq below `oldest`, and with `within_task` does not go on past one
 * from outside. False with the error recorded. Free the walk in either case. */
bool lf_walk_graph(lf_walk *walk, const lf_ref *roots, size_t count, uint64_t oldest,
                   bool within_task);

/* The same, but it goes no further than the nodes at the edge, which it includes. */
bool lf_walk_to_edge(lf_walk *walk, const lf_ref *roots, size_t count, uint64_t edge);

/* Whether the node is other than what this thread or task has made after the seq `edge`. */
static inline bool lf_is_at_edge(const lf_node *node, uint64_t edge) {
    return node->origin.seq <= edge || node->origin.realm != lf_realm_here()->id;
}

void lf_walk_free(lf_walk *walk);

typedef struct lf_pass {
    const lf_ref *roots; /* each is a node and an output, with its own gradient as the value */
    size_t root_count;
    loft_tensor seed; /* if not null, the one root's gradient, which can have a graph */
    bool create_graph;
    bool consume;  /* free what was saved by the nodes of the innermost scope */
    uint64_t edge; /* if not 0, gradients stop at this edge, and run no hooks there */
} lf_pass;

/* Sets a gradient for each target, in the innermost scope: LOFT_NONE if no root depends on it. */
bool lf_pass_to_targets(const lf_pass *pass, const lf_ref *targets, int count, loft_tensor *grads);

/* Adds to the stored gradients of all parameters behind the roots, and in a task to its deposits
 * for the tensors from outside: all or none. */
bool lf_pass_to_leaves(const lf_pass *pass);

/* Adds an empty deposit if there is none; null with the error recorded. */
lf_ref *lf_find_deposit(lf_deposits *deposits, lf_ref tensor);
void lf_deposits_free(lf_deposits *deposits);

static inline uint64_t lf_deposit_key(lf_ref tensor) {
    return (uintptr_t)tensor.node + (uint64_t)tensor.output;
}

/* Leaves that a pass treats apart: a weight of an adapt-only context, cut at the seq attrs.cut_at,
 * and a task's slice of the stacked input number attrs.axis. */
extern const lf_op lf_barrier_op, lf_task_input_op;

/* `value` under a new node that has no inputs. `op` is one of those, or null. */
loft_tensor lf_leaf(const lf_op *op, lf_value *value);

/* `value` as an output of a wide node. Make all of a node's ports straight after it. */
loft_tensor lf_port(lf_node *wide, int output, lf_value *value);
extern const lf_op lf_port_op;

/* A loss as the root of a pass, with a gradient of 1 in the innermost scope. False with the error
 * recorded, which it also is if the loss has no graph and `needs_graph`. */
bool lf_root_of(lf_ref *root, loft_tensor loss, bool needs_graph);

/* As loft_grad_with, for tensors as a table holds them. `names` can be null. */
loft_status lf_grad(loft_tensor output, const lf_ref *inputs, const char *const *names, int count,
                    loft_tensor *grads, const loft_grad_options *options);

#endif
