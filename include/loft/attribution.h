/* Data attribution: which training examples caused a result. docs/attribution.md explains it.
 *
 * Each example's loss has a weight of 1, and its score for a measurement of the trained model is
 * that measurement's exact derivative for this weight, through all the training. So dropping some
 * examples changes the measurement by about minus the sum of their scores.
 *
 * N counts the examples, B those of a batch, and K the measurements. S is the shape of the sources
 * that have weights: [N], or [G] for groups, or [N,L] for tokens. No function here changes the
 * model or the optimizer, and all results are float64. */
#ifndef LOFT_ATTRIBUTION_H
#define LOFT_ATTRIBUTION_H

#include "loft/inner.h"

LOFT_BEGIN_API_

/* Returns the losses [B,...] of the examples `rows`, int64 [B], under the context's present
 * weights. loft then steps on the mean of all their elements. It can set this step's rate with
 * loft_inner_set. It is called again for the same step, and has the duties of a loft_unroll_fn. */
typedef loft_tensor loft_losses_fn(loft_inner inner, int64_t step, loft_tensor rows, void *user);

/* Returns the measurement numbered `index` of the trained context, such as a test example's loss:
 * one element. Dropout is off. Running statistics count as constants. */
typedef loft_tensor loft_measure_fn(loft_inner inner, int64_t index, void *user);

/* A training run, and what is measured after it. The same struct always gives the same run. */
typedef struct loft_attribution {
    size_t size;
    loft_module model;
    loft_params params; /* in place of a model, for a context on a table */
    loft_optim optim;
    const loft_inner_options
        *context; /* for clipping and the like; loft sets mode, start and key */
    loft_losses_fn *losses;
    loft_measure_fn *measure;
    void *user;
    int64_t examples, measurements;
    /* Each epoch is shuffled anew, and cut evenly into the fewest batches of at most `batch`. */
    int64_t steps, batch;
    loft_tensor order; /* in place of those two: int64 [steps,B], where -1 pads a short batch */
    loft_key key;      /* for the shuffles, dropout and default keys */

    loft_tensor groups; /* int64 [N], from 0 to G - 1: the examples of a group share a weight */
    int64_t tokens;     /* L, to give a weight to each element of losses [B, at most L] */
    int64_t window;     /* if above 0, the weights act only in this many last steps */

    /* For loft_attribute: a budget as an unroll's, which leaves out the scores and the order. By
     * default every state is stored. Measurements share a reverse sweep, as many as fit. */
    int64_t bytes;
    void (*progress)(double share, void *user); /* from 0 to 1; to stop, call loft_fail */
    bool spread; /* the ranks share the measurements and the retrainings, and each gets them all */
} loft_attribution;

typedef struct loft_scores {
    loft_tensor values; /* [K] */
    loft_tensor scores; /* [K,S...] */
} loft_scores;

/* The run's functions are called on this thread alone, and other threads help to differentiate.
 * The bits depend on neither the threads, the ranks nor the budget. Fails if a value or a score is
 * not finite, and for a measurement that does not depend on the trained weights. */
loft_scores loft_attribute(const loft_attribution *run);

/* Trains with these float weights [S...], or with ones for LOFT_NONE, and returns the values [K].
 */
loft_tensor loft_retrain(const loft_attribution *run, loft_tensor weights);

/* The next two train in a task batch, so they can call the run's functions on several threads. */

/* Scores predict well only if the training's smoothness is at least about this. */
#define LOFT_LEAST_SMOOTHNESS 0.98

typedef struct loft_review {
    /* From -1 to 1: how steadily the trained weights follow a change of the sources' weights. It is
     * NaN if a training diverges. */
    double smoothness;
    bool is_chaotic;       /* it diverges, or some scores are far too large to be predictions */
    loft_tensor saturated; /* bool [K]: the measurements that such a change does not move */
    char warning[640];     /* why not to trust the scores, and what to change; or empty */
} loft_review;

/* Trains three times. To judge a run before it is scored, leave both tensors null. */
loft_review loft_attribution_review(const loft_attribution *run, loft_scores scores);

/* Retraining number i drops the first D of loft_permutation(loft_key_fold(key, i), all sources). */
typedef struct loft_retrainings {
    size_t size;
    int64_t count; /* M; default 20 */
    int64_t first; /* the first one's number, to add to an earlier check */
    double share;  /* of the sources, rounded to give D, which is at least 1; default 0.01 */
    loft_key key;
} loft_retrainings;

/* [M,K]: the measurements' changes. */
typedef struct loft_changes {
    loft_tensor predicted, actual;
} loft_changes;

/* Trains M times, each without a random few of the sources. Fails if a value is not finite. */
loft_changes loft_attribution_check(const loft_attribution *run, loft_scores scores,
                                    const loft_retrainings *options);

/* [K]: each measurement's rank correlation between the two, whose mean is the linear datamodeling
 * score. It is NaN where either never varies. */
loft_tensor loft_attribution_lds(loft_changes changes);

LOFT_END_API_

#endif
