/* Gathering launches. Formulas, and small maps and sums, wait here as programs until other work
 * comes, and then share a launch. So an optimizer's step is one launch for all its tensors.
 *
 * A program that touches only the elements of its own index in another's memory becomes a part of
 * that one. Any other dependence puts it a level higher, and the levels are launched in turn. */
#ifndef LF_CUDA_GATHER_H
#define LF_CUDA_GATHER_H

#include "core/backend/loops.h"
#include "core/backend/program.h"
#include "cuda/gpu.h"

/* Every launch of the core comes here. It is issued after all that has been gathered, or waits. */
void lf_gather(lf_gpu *gpu, const lf_launch *launch);

/* Issues what waits. The core has taken that work for done, so a failure ends the device. */
void lf_gather_flush(lf_gpu *gpu);

/* Gives a block back, once nothing that waits touches it. */
void lf_gather_release(lf_gpu *gpu, void *memory, size_t bytes);

/* as_program.c. A map or a sum as a program of one instruction, which points into the struct. */
typedef struct lf_short_program {
    lf_program program;
    lf_operand operands[MOST_OPERANDS];
    lf_instruction instruction;
} lf_short_program;

/* False for a launch that is no such program, or is better off with its own kernel. */
bool lf_as_program(lf_short_program *room, const lf_gpu *gpu, const lf_launch *launch);

#endif
