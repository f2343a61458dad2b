/* Lists of the user's callbacks. A hook with a handle belongs to that, and owns what it is attached
 * to. One without belongs to the node that it is attached to. */
#ifndef LF_HOOK_H
#define LF_HOOK_H

#include "core/autodiff/walk.h"
#include "core/graph/handle.h"

extern const lf_type lf_hook_type;

typedef void lf_any_function(void);

typedef struct lf_hook {
    lf_object object;
    struct lf_hook **list, *next;
    lf_any_function *function;
    void *user;
    void (*release)(void *user); /* can be null */
    int output;                  /* of the node, if it is on one */
    lf_node *node;               /* what it owns, if anything: a node, or */
    void *holder;                /* an lf_object */
    atomic_bool is_done;         /* it has run, or the user has taken it back */
    lf_word *marks;              /* if not null, a sum in the holder that has this hook's mark */
} lf_hook;

/* Appends a hook to `list`, which the lf_object `holder` contains. */
loft_hook lf_hook_add(lf_hook **list, void *holder, lf_any_function *function, void *user);
/* Adds the hook's mark to `marks` for as long as it lives, so that a change of hooks can be seen.
 */
void lf_hook_mark(lf_hook *hook, lf_word *marks);

/* Steps through a list, from lf_object_retain(first), while hooks can release themselves. */
lf_hook *lf_next_hook(lf_hook *hook);

/* What a hook returned, if that can stand for `original`; `original` if it was LOFT_NONE. */
loft_tensor lf_replacement(loft_tensor returned, loft_tensor original);

/* Whether a pass through this tensor would run a hook, or miss one. */
bool lf_is_hooked(lf_ref tensor);

/* Takes over `grad`, and returns what the hooks of that output make of it. Fails if it has lost
 * one. */
loft_tensor lf_run_grad_hooks(const lf_walk *walk, lf_node *node, int output, loft_tensor grad);

#endif
