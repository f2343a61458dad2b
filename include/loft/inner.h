/* The inner-loop context: a functional copy of a model with a differentiable optimizer.
 *
 * A context is a scope. It also holds the fast weights, buffers and optimizer state, whichever
 * scope is innermost when it steps, and it frees them and the unrolled graph when it closes. It
 * changes neither the model nor the optimizer unless it is asked to write back. */
#ifndef LOFT_INNER_H
#define LOFT_INNER_H

#include "loft/module.h"
#include "loft/optim.h"
#include "loft/scope.h"

LOFT_BEGIN_API_

typedef enum loft_inner_mode {
    LOFT_SECOND_ORDER,
    LOFT_FIRST_ORDER, /* inner gradients are constants */
    LOFT_ADAPT_ONLY   /* no meta-gradient, and only the latest weights are held */
} loft_inner_mode;

typedef enum loft_inner_start {
    LOFT_START_LINKED,  /* meta-gradients reach the model's parameters */
    LOFT_START_DETACHED /* they stop at the weights of step 0 */
} loft_inner_start;

/* Returns the gradients to step with, for some or all of the adapted weights. */
typedef loft_params loft_grads_fn(loft_params grads, void *user);

typedef struct loft_inner_options {
    size_t size;
    const char *name; /* as for a scope */
    loft_inner_mode mode;
    loft_inner_start start;
    /* The weights that adapt are those that the optimizer has, that match this pattern and that
     * are not frozen. The others still get meta-gradients. */
    const char *adapt;
    bool fresh_state; /* start from an empty optimizer state, not from the live one */
    loft_norm_mode norm;
    loft_dropout_mode dropout;
    /* Applied to each step's gradients, in this order. See loft_params_clip_value. */
    loft_grads_fn *edit_grads;
    void *user;
    double clip_value, clip_norm;
    bool keep_past; /* hold the weights of every step, for loft_inner_params_at */
    loft_key key;   /* for dropout, as it is; by default each context and task has another */
} loft_inner_options;

/* Open a context on a model; on a table of any float tensors, leaves or not, each of which the
 * optimizer matches by identity or else by name; or on another context's present weights and
 * buffers. The context copies the optimizer's settings and schedule. Each fails if nothing would
 * adapt. */
loft_inner loft_inner_open(loft_module model, loft_optim optim, const loft_inner_options *options);
loft_inner loft_inner_open_params(loft_params params, loft_optim optim,
                                  const loft_inner_options *options);
loft_inner loft_inner_open_nested(loft_inner outer, loft_optim optim,
                                  const loft_inner_options *options);

/* As loft_scope_close and loft_scope_cleanup. */
loft_status loft_inner_close(loft_inner inner);
void loft_inner_cleanup(const loft_inner *inner);

/* Declare a context that stays open until the end of the block. In C, `source` is a module, a
 * table or a context, and options follow: LOFT_INNER_WITH(inner, model, sgd, .adapt = "head.*"). */
#ifdef __cplusplus
#define LOFT_INNER(inner, model, optim)                                                            \
    LOFT_GUARD(loft_inner, inner) = loft_inner_open(model, optim, NULL)
#else
#define LOFT_INNER(inner, source, optim) LOFT_INNER_WITH(inner, source, optim, .user = NULL)
/* clang-format off */
#define LOFT_INNER_WITH(inner, source, optim, ...)                                                 \
    LOFT_GUARD(loft_inner, inner) = _Generic((source),                                             \
        loft_module: loft_inner_open,                                                              \
        loft_params: loft_inner_open_params,                                                       \
        loft_inner: loft_inner_open_nested)(source, optim,                                         \
            LOFT_OPTIONS(loft_inner_options, .name = LOFT_PLACE_(inner), __VA_ARGS__))
/* clang-format on */
#endif

/* Runs the model with the fast weights. Fails for a context on a table. */
loft_tensor loft_inner_forward(loft_inner inner, loft_tensor x);
loft_tensor loft_inner_forward_with(loft_inner inner, const loft_tensor *inputs, int count,
                                    const loft_forward_options *options);

/* One step on the gradient of the one-element `loss`, or on given gradients: all of it or none.
 * A weight with no gradient stays put, and it is an error if none has one. Unless the mode is
 * second order, the step consumes the loss's graph as loft_backward does; but not if the loss also
 * depends on the weights of another open context, which can then step on it too. */
loft_status loft_inner_step(loft_inner inner, loft_tensor loss);
loft_status loft_inner_step_from(loft_inner inner, loft_params grads);

/* As loft_optim_set, from the next step on and in this context alone. A tensor can have a graph.
 * loft_inner_set_each gives each weight named in `values` a tensor of its own. */
loft_status loft_inner_set(loft_inner inner, const char *pattern, const char *name, double value);
loft_status loft_inner_set_tensor(loft_inner inner, const char *pattern, const char *name,
                                  loft_tensor value);
loft_status loft_inner_set_each(loft_inner inner, const char *name, loft_params values);

/* The number of steps taken; -1 on failure. */
int64_t loft_inner_steps(loft_inner inner);

/* All the weights, adapted or not: now, and after `step` steps. A context holds those of step 0,
 * or of its last truncation, and with `keep_past` those of every step since. An adapt-only one
 * holds none but the latest. An unroll under a budget loses them if it replaces them before it
 * steps. */
loft_params loft_inner_params(loft_inner inner);
loft_params loft_inner_params_at(loft_inner inner, int64_t step);

/* The copy's buffers, and its optimizer's state as in loft_optim_state. */
loft_params loft_inner_buffers(loft_inner inner);
loft_params loft_inner_state(loft_inner inner);

/* Replaces the whole of that state, differentiably: all or none. It fails as loft_optim_load does.
 */
loft_status loft_inner_load_state(loft_inner inner, loft_params state);

/* Replaces the named weights, differentiably: a projection, say. */
loft_status loft_inner_replace(loft_inner inner, loft_params weights);

/* Cuts the adapted weights and the optimizer state from their past, and lets go of it. A setting or
 * another weight that was computed from the adapted ones is cut too; the rest keep their graphs. */
loft_status loft_inner_truncate(loft_inner inner);

typedef enum loft_write_back {
    LOFT_WRITE_WEIGHTS = 1,
    LOFT_WRITE_BUFFERS = 2,
    LOFT_WRITE_STATE = 4
} loft_write_back;

/* Copies the parts, joined with `|`, into the model and the optimizer: all or none. Fails for
 * weights that did not start as parameters, and in a task for anything from outside but buffers,
 * where it writes the task's private copies. */
loft_status loft_inner_write_back(loft_inner inner, unsigned parts);

/* An independent model with the present weights and buffers, and dropout masks of its own. Keep it
 * to use it after the context. */
loft_module loft_inner_snapshot(loft_inner inner);

LOFT_END_API_

#endif
