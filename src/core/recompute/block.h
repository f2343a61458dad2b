/* A block is a function whose graph is one node, which saves only the function's arguments.
 *
 * Every run is an ordinary one, on the tensors of the graph itself, and a walk then finds what it
 * has read. The first run's graph is dropped at once. The derivative of a block b is the block
 * b*(arguments, gradients), which runs b again and passes back through that run. */
#ifndef LF_BLOCK_H
#define LF_BLOCK_H

#include "core/graph/scope.h"

typedef struct lf_block lf_block;

/* Sets the outputs, as handles of the innermost scope; one can be LOFT_NONE. Later runs can be on
 * several threads at once. */
typedef void lf_block_fn(const lf_block *block, const loft_tensor *arguments, loft_tensor *outputs);

/* The first member of the function's own struct. */
struct lf_block {
    lf_object object;
    lf_block_fn *run;
    int argument_count, output_count;
    lf_text name; /* for messages */

    /* What the first run saw, which later runs see again, and the fingerprint of what it gave. */
    lf_overlay journal;
    loft_key key; /* its realm's */
    uint64_t keys_drawn;
    int device;
    uint64_t fingerprint;
};

/* `destroy` must call lf_block_free. Null with the error recorded. */
void *lf_block_new(size_t bytes, void (*destroy)(void *block), lf_block_fn *run, int argument_count,
                   int output_count);
void lf_block_free(lf_block *block, size_t bytes);

/* The state of a run, from lf_begin_block to lf_end_block. */
typedef struct lf_first_run {
    lf_block *block;
    const void *outer_block;
} lf_first_run;

/* Runs the block for the first time, and records its node. The arguments, which can be LOFT_NONE,
 * are not variables. The outputs are handles of the innermost scope, or LOFT_NONE on failure. */
void lf_apply_block(lf_block *block, const loft_tensor *arguments, loft_tensor *outputs);

/* The same in two halves, for a caller that makes the first run itself and learns only then how
 * many outputs it has. Call both, in one frame. The second replaces the outputs. */
lf_first_run lf_begin_block(lf_block *block);
void lf_end_block(lf_first_run run, const loft_tensor *arguments, loft_tensor *outputs);

#endif
