/* The join of a task batch: it takes each task's results in task order, whichever thread ran it. */
#ifndef LF_JOIN_H
#define LF_JOIN_H

#include "core/autodiff/cotangent.h"

/* What one run of the task function leaves, for `lanes` tasks from `first` on. */
typedef struct lf_outcome {
    int64_t first;
    int lanes;
    uint64_t realm;
    lf_value *output; /* or null */
    lf_deposits deposits;
} lf_outcome;

typedef struct lf_join {
    int64_t count;      /* of tasks */
    int64_t first, end; /* those that this process runs */
    int input_count;
    lf_ref *inputs;
    lf_value *outputs;  /* stacked; null if the tasks have none */
    lf_deposits totals; /* for tensors from outside, the stacked inputs included */
    size_t listed;      /* in a spread batch, the first totals, which can have no value */
} lf_join;

/* Sums the gradients for tensors from outside over the lanes. Any thread can, at any time. */
void lf_outcome_sum_lanes(lf_outcome *outcome);
void lf_outcome_free(lf_outcome *outcome);

/* Adds the next outcome. Failures are recorded. */
void lf_join_add(lf_join *join, const lf_outcome *outcome);

/* Carries the backward pass on from `scale` times the totals. */
void lf_join_backward(lf_join *join, double scale);

#endif
