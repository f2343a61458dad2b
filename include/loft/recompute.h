/* Recomputation trades time for memory. A block is a function, or a module's forward, whose graph
 * saves only its inputs: each backward pass runs it again. Its derivative is such a block too, so
 * an inner gradient's graph saves as little. The results are those of the plain code, at every
 * order. docs/recomputation.md has the costs. */
#ifndef LOFT_RECOMPUTE_H
#define LOFT_RECOMPUTE_H

#include "loft/custom.h"
#include "loft/module.h"

LOFT_BEGIN_API_

/* Makes a block of each submodule whose path matches the pattern, such as "layer*.*", but of none
 * that lies within another match. A null pattern is the module itself. Fails if nothing matches.
 * Contexts and clones have the marks too. With `recomputes` false, every match loses its mark. */
loft_status loft_module_set_recompute(loft_module module, const char *pattern, bool recomputes);

/* f(inputs, count, user) as a block. An input can be LOFT_NONE.
 *
 * A later run sees the inputs, and all parameters, buffers, modes and dropout masks, as the first
 * did, and changes none. `user`, and any other handle that f reads, must last until the last
 * backward pass, which fails if f does not repeat itself. f fails if it changes a parameter or an
 * optimizer from outside it, or uses a context or a loft_call from there: mark a module instead.
 *
 * A hook must see a whole gradient at once, so a block with a gradient hook or a backward hook
 * inside it saves what the plain code does. */
loft_tensor loft_recompute(loft_op_fn *f, const loft_tensor *inputs, int count, void *user);

/* Sets the block's outputs, which start as LOFT_NONE and can stay so. */
typedef void loft_block_fn(const loft_tensor *inputs, int count, loft_tensor *outputs, void *user);

typedef struct loft_block {
    size_t size;
    loft_block_fn *run;
    int outputs; /* default 1 */
    void *user;
    /* If not null, it is called once with `user`, when the block will not run again. */
    void (*release)(void *user);
} loft_block;

/* As loft_recompute, with several outputs. On failure each is LOFT_NONE. */
loft_status loft_recompute_with(const loft_block *block, const loft_tensor *inputs, int count,
                                loft_tensor *outputs);

LOFT_END_API_

#endif
