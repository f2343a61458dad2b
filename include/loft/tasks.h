/* Task batches: you write one task, and loft runs it for each index, on its threads.
 *
 * A task can read every handle of its launcher, but cannot change them, or release any but kept
 * ones. It has private copies of buffers. When it calls loft_backward, gradients stop at the first
 * tensors from outside; at the join they are summed in task order, and the launcher carries the
 * backward pass on from there, once. The result has the same bits on any number of threads. */
#ifndef LOFT_TASKS_H
#define LOFT_TASKS_H

#include "loft/params.h"
#include "loft/random.h"

LOFT_BEGIN_API_

/* Valid only during the task's function. */
typedef struct loft_task loft_task;

/* Runs in a scope of its own. Returns the task's output, or LOFT_NONE. */
typedef loft_tensor loft_task_fn(loft_task *task, void *user);

typedef struct loft_batch {
    size_t size;
    loft_task_fn *run;
    void *user;
    int64_t count;             /* of tasks; by default the first size of the inputs */
    const loft_tensor *inputs; /* stacked: each is [count, ...] */
    int input_count;
    bool average; /* divide the summed gradients by `count` */
    /* If above 1, `run` is called once for up to this many tasks, and each tensor has a hidden
     * axis for them. This pays loft's bookkeeping once, which matters for small models. The
     * function must then use ops alone: it cannot read a tensor that differs between tasks, ask
     * for its index or launch a batch. The number can change the rounding of the summed gradient.
     */
    int lanes;
    loft_key key; /* by default, each batch has another */
    /* If not null, the ranks (see ranks.h) share the tasks, and each gets all the outputs and the
     * whole gradient. The table must have every tensor from outside that a task's gradient reaches,
     * apart from the inputs: usually the model's parameters. The number of ranks can change the
     * rounding of the summed gradient. A batch that a task launches ignores it. */
    loft_params spread;
} loft_batch;

/* Returns the outputs, detached and stacked as [count, ...], or LOFT_NONE if no task has one. If
 * tasks fail, the error is that of the lowest-numbered one, and no gradient is stored. */
loft_tensor loft_run_tasks(const loft_batch *batch);

/* -1 on failure. */
int64_t loft_task_index(loft_task *task);

/* This task's slice of a stacked input. loft_backward's gradients flow back to the whole. loft_grad
 * stops at the slice, and fails if it is asked about anything behind it. */
loft_tensor loft_task_input(loft_task *task, int index);

/* The batch's key, made this task's own. */
loft_key loft_task_key(loft_task *task);

LOFT_END_API_

#endif
