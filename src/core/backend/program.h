/* What LF_KERNEL_PROGRAM runs: elementwise functions in sequence, as one pass over memory. */
#ifndef LF_PROGRAM_H
#define LF_PROGRAM_H

#include "core/backend/backend.h"

enum {
    LF_MOST_TEMPORARIES = 256
};

/* A dense row of the program's `count` elements in each lane, or a single element that stands for
 * all of them. A temporary has no data: the kernel holds as much of it as it needs at a time. */
typedef struct lf_operand {
    void *data;
    int64_t lane_stride;
    bool is_single;
    int temporary; /* its number, if it is one */

    /* The rest is a GPU's alone, and for inputs. At most one of the three is set. */
    bool is_bool;           /* a single byte, read as 0 or 1 */
    int32_t repeat, period; /* element i is data[i / repeat % period] */
    /* Only an LF_MAP_AFFINE reads it, and gives a times the sum of data[i + k count] over k <
     * terms. */
    int32_t terms;
} lf_operand;

/* Sets one operand to a function of others, rounded to the type. A mask is 0 or 1 in that type. If
 * the result is single, it is instead the sum of the one input, as LF_KERNEL_SUM has it, and no
 * instruction reads it. Two operands can be the same memory, if the first is not read after the
 * second is set. */
typedef struct lf_instruction {
    lf_map_attrs map;
    int input_count;
    uint8_t out, in[3];
} lf_instruction;

typedef struct lf_program {
    int64_t count;
    const lf_operand *operands;
    const lf_instruction *instructions;
    int instruction_count, temporary_count;
    int64_t bytes; /* that a lane reads and writes, for the profiler */

    /* The rest is a GPU's alone. The launch runs the whole chain, in which no program touches what
     * another writes. */
    const struct lf_program *next;
    const double *numbers; /* null, or each instruction's a and b in the device's memory */
} lf_program;

static inline bool lf_is_sum(const lf_program *program, const lf_instruction *instruction) {
    return program->operands[instruction->out].is_single;
}

#endif
