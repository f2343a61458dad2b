/* A CPU kernel's workspace: pooled, aligned to 64 bytes, and counted in the memory report. */
#ifndef LF_SCRATCH_H
#define LF_SCRATCH_H

#include <stddef.h>

/* Null if there is no memory; records no error. Callable from any thread. Takes about 20 ns up
 * to 32 KiB, and a lock above that. */
void *lf_scratch_take(size_t bytes);

/* `bytes` is the size that was asked for. Null is ignored. */
void lf_scratch_give(void *memory, size_t bytes);

#endif
