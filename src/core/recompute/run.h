/* What a run of a block has left in the graph, and running a block again. */
#ifndef LF_BLOCK_RUN_H
#define LF_BLOCK_RUN_H

#include "core/autodiff/walk.h"
#include "core/recompute/block.h"

/* The graph behind the outputs of a run that began at `walk.boundary`. */
typedef struct lf_survey {
    lf_walk walk;
    LF_LIST(lf_ref) reads; /* the older tensors that it has edges to, once each; borrowed */
    lf_dict used;          /* the outputs of all nodes that it has edges to */
} lf_survey;

/* False with the error recorded. Free the survey in either case. */
bool lf_survey_run(lf_survey *survey, lf_origin start, const loft_tensor *outputs, int count);
void lf_survey_free(lf_survey *survey);

/* Whether a later run's graph could stand for this one. */
bool lf_can_drop(const lf_survey *survey);

uint64_t lf_fingerprint_outputs(const lf_block *block, const loft_tensor *outputs);

/* Runs the block with recording, as it first ran, and changes nothing. Fails if it gives other
 * outputs. */
void lf_run_again(const lf_block *block, const loft_tensor *arguments, loft_tensor *outputs);

void lf_refuse_change(const lf_block *block);

#endif
