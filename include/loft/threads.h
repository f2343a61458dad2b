/* The thread pool that task batches and large kernels share. Results never depend on its size. */
#ifndef LOFT_THREADS_H
#define LOFT_THREADS_H

#include "loft/base.h"

LOFT_BEGIN_API_

#define LOFT_MAX_THREADS 1024

/* Sets the number of threads, the caller's included. 0, the default, means one for each CPU
 * that the process's affinity and its cgroup's quota allow. Fails outside [0, LOFT_MAX_THREADS]
 * or while the pool is busy.
 *
 * Workers compute in their caller's floating-point mode, and run its tasks with its signal
 * mask. */
loft_status loft_set_threads(int count);

int loft_threads(void);

LOFT_END_API_

#endif
