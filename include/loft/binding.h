/* For bindings to other languages, which free objects in any order and on any thread, and which can
 * have gradients of their own. A C program seldom needs these. python/loft uses all of them. */
#ifndef LOFT_BINDING_H
#define LOFT_BINDING_H

#include "loft/inner.h"

LOFT_BEGIN_API_

/* Hands x, with its graph, to no scope, and returns the handle to use from then on. It lives until
 * you release it, on any thread. Unlike loft_keep's, it holds all of that graph meanwhile. An op
 * that waits to be fused goes on waiting, and its first use counts as a change of the handle. Fails
 * in lanes. */
loft_tensor loft_graph_keep(loft_tensor x);

/* Takes a context off the stack of scopes, where it must be the innermost, and releases the handles
 * that it owns as a scope. It keeps its handle, and lives until loft_inner_close. Any thread can
 * use it, one at a time, and none can be nested in it. Fails for a nested one, and in lanes. */
loft_status loft_inner_keep(loft_inner inner);

/* Whether ops record a graph, and whether they are fused as in a module's forward. A change lasts
 * until the innermost scope closes, and fails if there is none. A new scope starts unfused. */
loft_status loft_set_recording(bool records);
loft_status loft_set_fusing(bool fuses);
bool loft_is_recording(void);

/* The elements of `value` at x's place in the graph, as a write that no gradient sees would leave
 * it. Both have one shape, type and device. */
loft_tensor loft_with_value(loft_tensor x, loft_tensor value);

/* x's elements in memory of their own, without a graph. `order` lists the axes from the outermost
 * in memory, and the empty list is row-major. The kernels are fastest with (0, 2, 3, 1) for images,
 * (2, 3, 1, 0) for filters and (1, 0) for a linear layer's weight. */
loft_tensor loft_copy(loft_tensor x, loft_dims order);

/* A source is a leaf that stands for a tensor of your own graph: x's value under a node that owns
 * `user`. `release`, unless it is null, is called once with `user`: by the thread that frees the
 * node, or at once if this fails. To a step that is run again, a source is from outside even if the
 * step made it, so later runs must use the same one. Floats only. */
loft_tensor loft_source(loft_tensor x, void *user, void (*release)(void *user));

typedef struct loft_found_source {
    loft_tensor tensor; /* to ask loft_grad about; its elements are zeros */
    void *user;
} loft_found_source;

/* Returns how many sources the tensors depend on, or -1. If `room` has space for all, it gets them.
 */
int loft_find_sources(const loft_tensor *tensors, int count, loft_found_source *found, int room);

/* Sets grads[i], of inputs[i]'s shape and type, where wanted[i]. LOFT_NONE is a gradient of zero,
 * there and in `output_grads`. If the pass records, so must this function: what it computes outside
 * loft is then another foreign op. */
typedef void loft_pullback_fn(const loft_tensor *inputs, const loft_tensor *output_grads,
                              const bool *wanted, loft_tensor *grads, void *user);

/* An op that has run already, outside loft, with any number of inputs and float outputs. */
typedef struct loft_foreign_op {
    size_t size;
    const char *name; /* for messages; copied */
    const loft_tensor *inputs, *outputs;
    int input_count, output_count;
    loft_pullback_fn *pullback;
    void *user;
    void (*release)(void *user); /* as for loft_source */
} loft_foreign_op;

/* Sets `results` to the outputs' values, as functions of the inputs. On failure each is LOFT_NONE.
 */
loft_status loft_record_foreign(const loft_foreign_op *op, loft_tensor *results);

LOFT_END_API_

#endif
