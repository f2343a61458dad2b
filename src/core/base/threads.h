/* The one thread pool, shared by task batches and by kernels that split their work. */
#ifndef LF_THREADS_H
#define LF_THREADS_H

#include <stdbool.h>
#include <stdint.h>

typedef void lf_chunk_fn(void *context, int64_t chunk);

/* Calls run(context, i) once for each i in [0, chunks), and returns when all have finished. The
 * caller takes chunks from the front and idle workers from the back, so that successive kernels
 * tend to find their half of a tensor in their own cache. With no idle worker it is a plain loop.
 * Sharing costs about a microsecond, and each chunk some tens of nanoseconds. */
void lf_parallel_for(int64_t chunks, lf_chunk_fn *run, void *context);

/* The same for long chunks that run tasks. A thread that waits for a kernel never takes one. */
void lf_parallel_tasks(int64_t chunks, lf_chunk_fn *run, void *context);

/* As loft_threads, without asking the system each time. */
int lf_thread_count(void);

/* Ends the workers, which frees their caches, unless a job is running. They restart on demand. */
void lf_threads_stop(void);

#endif
