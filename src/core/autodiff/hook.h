/* Lists of the user's callbacks. A hook's handle owns it, and it owns what it is attached to. */
#ifndef LF_HOOK_H
#define LF_HOOK_H

#include "core/graph/handle.h"

extern const lf_type lf_hook_type;

typedef void lf_any_function(void);

typedef struct lf_hook {
    lf_object object;
    struct lf_hook **list, *next;
    lf_any_function *function;
    void *user;
    lf_ref tensor;  /* a node and an output, or */
    void *holder;   /* an lf_object */
    lf_word *marks; /* if not null, a sum in the holder that has this hook's mark */
} lf_hook;

/* Appends a hook to `list`, which `tensor` or `holder` contains. */
loft_hook lf_hook_add(lf_hook **list, lf_ref tensor, void *holder, lf_any_function *function,
                      void *user);

/* Adds the hook's mark to `marks` for as long as it lives, so that a change of hooks can be seen.
 */
void lf_hook_mark(lf_hook *hook, lf_word *marks);

/* Steps through a list, from lf_object_retain(first), while hooks can release themselves. */
lf_hook *lf_next_hook(lf_hook *hook);

/* What a hook returned, if that can stand for `original`; `original` if it was LOFT_NONE. */
loft_tensor lf_replacement(loft_tensor returned, loft_tensor original);

/* Takes over `grad`, and returns what the hooks of that output make of it. */
loft_tensor lf_run_grad_hooks(lf_node *node, int output, loft_tensor grad);

#endif
