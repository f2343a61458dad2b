/* One training of a plan's model, in which each source's losses have a weight. */
#ifndef LF_TRAINING_H
#define LF_TRAINING_H

#include "core/base/list.h"
#include "core/graph/node.h"
#include "core/graph/realm.h"
#include "loft/tasks.h"
#include "meta/attribution/plan.h"

typedef struct lf_training {
    const lf_plan *plan;
    const double *weights; /* [sources], or null for ones */
    loft_inner inner;
    lf_realm outer; /* for its default keys, which the run's own replace meanwhile */
    int64_t epoch;  /* of `shuffled`, or -1 */
    LF_LIST(int64_t) shuffled;
    /* The latest step's weights, a leaf in the shape of its losses; and each element's source. */
    lf_ref leaf;
    LF_LIST(int64_t) sources;
} lf_training;

/* Opens a context. Close the training after a failure too. */
lf_training lf_training_open(const lf_plan *plan, const double *weights, loft_inner_mode mode);
void lf_training_close(lf_training *t);

void lf_train_step(lf_training *t, int64_t step);

/* A measurement of the present weights, with its graph. */
loft_tensor lf_measure(const lf_training *t, int64_t index);

/* Trains from start to end, and writes the values [K]. With `trained`, that gets the weights that
 * have adapted, as one float64 vector. */
void lf_retrain(const lf_plan *plan, const double *weights, double *values, loft_tensor *trained);

/* Runs `count` tasks that retrain, on the threads and the ranks, and stacks their outputs. The
 * ranks meet also if an error is pending. */
loft_tensor lf_run_retrainings(const loft_attribution *run, int64_t count, loft_task_fn *task,
                               void *user);

#endif
