/* What a program does under mpirun or srun: it shares its work, or refuses. */
#ifndef EXAMPLES_LAUNCH_H
#define EXAMPLES_LAUNCH_H

#include "loft/ranks.h"

/* For a program that spreads its batches, before it prints anything. This silences all ranks but
 * the first, which is told of their errors. Later calls return the same. */
loft_ranks join_ranks(void);

/* For any other program, once it has read its flags: it ends if it is one of several ranks. */
void refuse_ranks(void);

#endif
