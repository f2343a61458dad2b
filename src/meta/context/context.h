/* The inner-loop context. */
#ifndef LF_CONTEXT_H
#define LF_CONTEXT_H

#include "loft/inner.h"
#include "nn/module/module.h"
#include "nn/optim/optim.h"

/* What a context knows about a weight, besides its value. */
typedef struct lf_weight_state {
    bool adapts, has_changed;
    int in_optimizer; /* its place among the optimizer's parameters, or -1 */
    lf_number_or_tensor settings[LF_MAX_SETTINGS];
    lf_rule_state state;
} lf_weight_state;

/* The weights of earlier steps that a context still holds. */
typedef struct lf_past {
    int64_t first;           /* the first step that it holds */
    LF_LIST(lf_ref) weights; /* all those of that step, and then of any after it */
    bool is_stale;           /* an unroll took it, and its first step then replaced weights */
} lf_past;

typedef struct lf_context {
    lf_scope scope;
    char name[LF_SCOPE_NAME_SIZE];
    lf_origin origin; /* the moment when it opened */
    loft_inner_options options;
    lf_module *model; /* null for a context on a table */
    uint64_t model_edits;
    lf_optimizer *optimizer;
    const struct lf_context *outer; /* the one that it was opened on, which outlives it */

    /* The names, and the tensors that the outermost of nested contexts was opened on. */
    lf_table *weights, *buffers;
    /* The fast weights, and after them the copy's own buffers. Each adapted weight has a node of
     * its own, made after everything that the last step computed, so inner gradients stop there. */
    lf_ref *now;
    lf_dict places; /* into `now`, by the address of the model's variable */
    lf_weight_state *weight_states;
    lf_past past;
    uint64_t newest_source; /* no node with an op and a greater seq has had a part in the weights */
    lf_origin truncated;    /* the moment when it last was, or else when it opened */
    int64_t steps;
    loft_schedule schedule;
    int64_t optimizer_steps; /* for the schedule */

    lf_table *support; /* batch norms' statistics */
    loft_key key;
    uint64_t forwards, copies; /* of the model, since the last step */
    atomic_int users;          /* calls that are using it, and can run callbacks */
    bool is_unrolling;         /* under a budget */
} lf_context;

/* Null with the error recorded, or if one is pending. The second also fails in a task for a
 * context from outside. */
lf_context *lf_use_context(loft_inner inner);
lf_context *lf_own_context(loft_inner inner);

/* Keeps a context open until the innermost scope closes, whatever the user's callbacks do. One on
 * the stack is safe from them anyway. Null, and a failure, give null. */
lf_context *lf_pin_context(lf_context *context);

/* Null for a scope of another kind. */
const lf_context *lf_context_of(const lf_scope *scope);
/* As loft_inner_step on the sum of `weights` times `losses`, in second order. The step can then be
 * differentiated only for `weights` and what they came from, which takes about half the memory. */
loft_status lf_inner_step_weighted(loft_inner inner, loft_tensor losses, loft_tensor weights);

/* Adds `count` weights; false with the error recorded. */
bool lf_past_add(lf_past *past, const lf_ref *weights, size_t count);

/* Leaves it empty, and ready to hold the step `first`. */
void lf_past_forget(lf_past *past, int64_t first);

/* A new table of the values alone; null for null, or with the error recorded. */
lf_table *lf_without_graphs(const lf_table *table);

#endif
