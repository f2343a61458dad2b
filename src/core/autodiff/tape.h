/* Reverse-mode differentiation. A tape lists the nodes behind some roots, newest first. Its user
 * asks for the gradients of some of their outputs, and lf_propagate runs the chain rule over it. */
#ifndef LF_TAPE_H
#define LF_TAPE_H

#include "core/autodiff/cotangent.h"
#include "core/autodiff/walk.h"
#include "core/graph/scope.h"
#include "core/ops/apply.h"

/* Where a backward pass starts, and how it goes. */
typedef struct lf_pass {
    const lf_cotangent *roots;
    size_t root_count;
    const loft_tensor *seeds; /* if not null, the roots' gradients, which can have graphs */
    bool create_graph;
    bool consume; /* free what was saved by the nodes of the innermost scope */
    /* With create_graph: the gradients are functions of the seeds alone, and take the values that
     * the nodes saved as constants. Their graph then saves far less. */
    bool is_linear;
    lf_origin boundary;       /* gradients stop at the nodes beyond it, and run no hooks there */
    bool stops_at_targets;    /* and at each tensor that is asked for */
    void (*poll)(void *user); /* as in loft_grad_options */
    void *poll_user;
} lf_pass;

typedef struct lf_tape {
    lf_pass pass;
    lf_scope *frame; /* owns the gradients and the arrays */
    lf_walk walk;
    struct lf_node_state *states; /* in the order of the walk */
    lf_vjp room;                  /* arrays that serve any node's turn */
} lf_tape;

/* Lists the nodes whose seq is `oldest` or more. The innermost scope must be a frame, and outlast
 * the tape. False with the error recorded. Close the tape in either case. */
bool lf_tape_open(lf_tape *tape, const lf_pass *pass, uint64_t oldest);
void lf_tape_close(lf_tape *tape);

/* Asks for a tensor's gradient. One that is not on the tape is ignored. */
void lf_tape_ask(lf_tape *tape, lf_ref tensor);

/* False with the error recorded. */
bool lf_propagate(lf_tape *tape);

/* A gradient that was asked for, as a handle of the frame; LOFT_NONE if no root depends on it. */
loft_tensor lf_tape_grad(const lf_tape *tape, lf_ref tensor);

#endif
