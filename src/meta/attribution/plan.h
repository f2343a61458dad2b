/* An attribution's run, checked. A source is what has a weight: an example, a group or a token. */
#ifndef LF_PLAN_H
#define LF_PLAN_H

#include "loft/attribution.h"

/* Its arrays are in the innermost scope. Threads can share it. */
typedef struct lf_plan {
    loft_attribution run; /* with `steps` and `batch` also if it has an order, and a `window` */
    loft_inner_options context;
    const int64_t *order;  /* [steps, batch], or null */
    const int64_t *groups; /* [N], or null */
    loft_dims shape;       /* of the sources */
    int64_t sources;
} lf_plan;

/* What the run's key is folded with, for each use. */
typedef enum lf_key_use {
    LF_KEY_SHUFFLES,
    LF_KEY_CONTEXT,
    LF_KEY_DEFAULTS,
    LF_KEY_DIRECTION
} lf_key_use;

/* False with the error recorded, or if one is pending. */
bool lf_read_plan(lf_plan *plan, const loft_attribution *run);

/* Whether the ranks meet for this run. It can be asked of any, also while an error is pending. */
bool lf_is_spread(const loft_attribution *run);

/* [K, the sources' shape]. */
loft_dims lf_shape_of_scores(const lf_plan *plan);

/* A float64 copy in the innermost scope, if the tensor has this shape. Null with the error
 * recorded. */
double *lf_doubles_of(loft_tensor x, loft_dims shape, const char *what);

#endif
