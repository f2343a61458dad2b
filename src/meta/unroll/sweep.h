/* Binomial checkpointing (Griewank and Walther 2000): running steps from stored states.
 *
 * All steps but the last stand in the graph as one node, whose inputs are the tensors from
 * outside that they read, and whose outputs are the state that they leave. The last step has an
 * ordinary graph, since it would be the first to be run again. */
#ifndef LF_SWEEP_H
#define LF_SWEEP_H

#include "core/autodiff/cotangent.h"
#include "loft/unroll.h"
#include "meta/unroll/shortcuts.h"
#include "meta/unroll/snapshot.h"

/* That node's object. */
typedef struct lf_unroll {
    lf_object object;
    loft_unroll options;                       /* the first sweep lowers `states` to fit `bytes` */
    lf_footprint largest_state, largest_graph; /* so far, if there are `bytes` */
    /* For a Jacobian: the further rows that share a reverse sweep, and the further passes that run
     * at once. The first sweep lowers these too. */
    int64_t more_rows, more_passes;
    loft_inner inner;
    int device;
    lf_stage stage;
    LF_LIST(lf_snapshot *) stored; /* by index; the first stays */
    lf_snapshot *last;             /* the state before the last step */
    lf_deposits inputs;            /* with their gradients during a pass */
    lf_past past;                  /* the context's, as the steps saw it */
    lf_shortcuts shortcuts;        /* during the first sweep */
} lf_unroll;

/* One run of a step, whose graph lives in the innermost scope. Zero is the empty one. */
typedef struct lf_step_run {
    lf_origin since;             /* the leaves of its state were made after this moment, */
    lf_origin boundary;          /* and its graph after this one */
    lf_ref_list leaves, results; /* the cut tensors before it and after it */
    const lf_snapshot *before;
    lf_snapshot *after;
    lf_deposits
        reads; /* the tensors from outside that the results depend on, unless it only reaches */
} lf_step_run;

/* Calls the user's function, and adds its loss to the stage's sum. */
void lf_call_step(lf_unroll *unroll, int64_t index);

/* Fails if one of these tensors of a state has a gradient hook, which would end with the step. */
void lf_check_unhooked(const lf_ref_list *state);

typedef enum lf_run_purpose {
    LF_FIRST_RUN,
    LF_RUN_TO_REACH,
    LF_RUN_TO_REVERSE
} lf_run_purpose;

/* False with the error recorded. Free the run in either case. */
bool lf_run_step(lf_unroll *unroll, const lf_snapshot *from, lf_step_run *run,
                 lf_run_purpose purpose);
void lf_free_run(lf_step_run *run);

/* Sees each step of the first sweep. */
typedef void lf_step_watcher(lf_unroll *unroll, const lf_step_run *run);

/* Returns the state before step `index`, running there from the nearest stored one. On the way it
 * stores what is best for going back from `index` to 0, and it drops what lies beyond. Null with
 * the error recorded. `watch` can be null. */
lf_snapshot *lf_reach(lf_unroll *unroll, int64_t index, lf_step_watcher *watch);

/* Drops the stored states after `index`. */
void lf_drop_after(lf_unroll *unroll, int64_t index);

/* Starts and ends the use of the journal. Starting fails within another unroll's step. */
bool lf_enter_steps(lf_unroll *unroll);
void lf_leave_steps(lf_unroll *unroll);

#endif
