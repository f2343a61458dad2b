/* Several machines: the processes, or ranks, that mpirun or srun has started. Each runs the same
 * program with the same model, and a task batch with `spread` shares its tasks among them.
 *
 * Ranks meet in those batches and in the functions below, all in the same order, and each on one
 * thread at a time. An error that is pending on one rank at a meeting becomes the error of all
 * that have none, so none is left waiting. If MPI itself fails, it ends the job. */
#ifndef LOFT_RANKS_H
#define LOFT_RANKS_H

#include "loft/base.h"

LOFT_BEGIN_API_

typedef struct loft_ranks {
    int rank, count;
    int local_rank; /* among those on this machine */
    int cpus;       /* this rank's share of the CPUs that it can use, for loft_set_threads */
} loft_ranks;

/* Joins the other ranks through the MPI plug-in, which initialises MPI unless you have. A process
 * that was started alone, or with LOFT_MPI=0, is rank 0 of 1 and loads nothing. So is one that
 * fails: because the plug-in is missing or was built for another MPI than the launcher's, srun gave
 * it no PMI, or MPI's thread level is too low. That must be MPI_THREAD_SERIALIZED, or
 * MPI_THREAD_FUNNELED if only the main thread opens and meets. Later calls return the same. */
loft_ranks loft_ranks_open(void);

/* A meeting, which replaces `*number` with the largest that any rank gives, unless it fails.
 * `number` can be null. It works while an error is pending. */
loft_status loft_ranks_agree(int64_t *number);

/* The last meeting, which ends MPI if loft began it. Otherwise that happens at exit. A rank that
 * expected another meeting gets an error. It works while an error is pending. */
loft_status loft_ranks_close(void);

LOFT_END_API_

#endif
