/* Scopes own handles. Closing one releases everything that was made in it: tensors, their graphs,
 * tables, modules, optimizers and hooks. Scopes nest, and each thread has its own.
 *
 * A handle can be used by the thread that made it and by the tasks that this thread launches. A
 * kept handle can be used by any thread, but not while another changes or releases it. */
#ifndef LOFT_SCOPE_H
#define LOFT_SCOPE_H

#include "loft/base.h"

LOFT_BEGIN_API_

/* Opens a scope, also while an error is pending. `name` is copied, appears in errors and in the
 * memory report, and can be null. */
loft_scope loft_scope_open(const char *name);

/* The same, but ops inside record no graph. An inner context inside it records again. */
loft_scope loft_scope_open_no_grad(const char *name);

/* Closes a scope and any still open inside it, without allocating. Returns the thread's status.
 * Fails only for a stale handle, or from a callback that the scope is running. */
loft_status loft_scope_close(loft_scope scope);

/* For the macros: closes the scope unless it has been closed already. */
void loft_scope_cleanup(const loft_scope *scope);

/* Declare a scope that stays open until the end of the block, however the block is left. */
#define LOFT_SCOPE(name) LOFT_GUARD(loft_scope, name) = loft_scope_open(LOFT_PLACE_(name))
#define LOFT_NO_GRAD(name) LOFT_GUARD(loft_scope, name) = loft_scope_open_no_grad(LOFT_PLACE_(name))

/* Hands a tensor or table, with its graph, to the scope around the innermost one, and returns the
 * handle to use there. Fails in the outermost scope, and does nothing in a task's own. */
loft_tensor loft_yield(loft_tensor x);
loft_params loft_params_yield(loft_params table);

/* Returns the present value, without a graph, under a handle that no scope owns. It lives until you
 * release it. A kept parameter is only that value: keep its module or optimizer to train on.
 *
 * This is no way to hand a tensor out of a module's forward or hook for a loss: tap it instead.
 * Until the scope that ran the module closes, a pass that would need the lost graph fails. To keep
 * a constant there, keep loft_detach of it. */
loft_tensor loft_keep(loft_tensor x);
loft_params loft_params_keep(loft_params table);

/* Releases a handle of any type but a scope or context, early or after a keep. The null handle is
 * ignored. Fails for a stale handle, and in a task for one that a scope outside it owns. */
#define loft_release(handle) loft_release_id((handle).id)
loft_status loft_release_id(uint64_t id);

/* Whether a handle of any type can be used here and now. Never records an error. */
#define loft_is_valid(handle) loft_is_valid_id((handle).id)
bool loft_is_valid_id(uint64_t id);

/* The same for any call that opens a scope or context:
 * LOFT_GUARD(loft_inner, inner) = loft_inner_open(model, sgd, &options). */
#define LOFT_GUARD(type, name) __attribute__((cleanup(type##_cleanup), unused)) const type name

#ifdef __FILE_NAME__
#define LOFT_PLACE_(name) #name " at " __FILE_NAME__ ":" LOFT_TEXT_(__LINE__)
#else
#define LOFT_PLACE_(name) #name " at " __FILE__ ":" LOFT_TEXT_(__LINE__)
#endif
#define LOFT_TEXT_(number) LOFT_TEXT_EXPANDED_(number)
#define LOFT_TEXT_EXPANDED_(number) #number

LOFT_END_API_

#endif
