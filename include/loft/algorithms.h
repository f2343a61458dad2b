/* The MAML family, ready to use. docs/algorithms.md describes each.
 *
 * A meta-learner is a model with an algorithm, and whatever else that learns. Training and
 * predicting change nothing in it and read nothing on the host, so they can run in a task batch,
 * with lanes too. */
#ifndef LOFT_ALGORITHMS_H
#define LOFT_ALGORITHMS_H

#include "loft/implicit.h"
#include "loft/module.h"

LOFT_BEGIN_API_

typedef struct loft_meta {
    uint64_t id;
} loft_meta;

/* Whose statistics batch norm uses for the queries. The support set always uses its own. */
typedef enum loft_query_norm {
    LOFT_QUERY_NORM_BATCH,   /* their own, as in the papers: queries then see each other */
    LOFT_QUERY_NORM_SUPPORT, /* the support set's, under the adapted weights */
    LOFT_QUERY_NORM_RUNNING  /* their own in training, and then loft_meta_calibrate's */
} loft_query_norm;

typedef struct loft_meta_options {
    size_t size;
    /* Returns the mean loss. Default: loft_cross_entropy. */
    loft_tensor (*loss)(loft_tensor prediction, loft_tensor target);
    loft_query_norm norm;
    bool first_order;  /* inner gradients are constants; reptile and imaml have none to keep */
    const char *adapt; /* a pattern for the weights that adapt; default: the algorithm's */
    const char *rule;  /* of the inner optimizer; default sgd, or for reptile adam with beta1 0 */
    double proximity;  /* imaml's lambda; default 2 */
    int64_t solver_iterations; /* imaml's, of conjugate gradient; default 5 */
    double damping;            /* imaml's: it solves with (1 + damping) I + H / lambda */
} loft_meta_options;

/* `algorithm` is "maml", "fomaml", "anil", "meta-sgd", "maml++", "reptile" or "imaml". Training
 * takes `steps` inner steps at the rate `lr`, which is where learned rates start. Initialise, cast,
 * move and freeze the model before this. Fails for an unknown algorithm, listing the known ones,
 * and for LOFT_QUERY_NORM_RUNNING if the model has no buffers. */
loft_meta loft_meta_new(const char *algorithm, loft_module model, int64_t steps, double lr,
                        const loft_meta_options *options);

/* Another handle to the same meta-learner, which no scope owns. Threads can predict with it at
 * once. */
loft_meta loft_meta_keep(loft_meta meta);

/* The live parameters for the outer optimizer; and all its tensors, which loft_params_assign
 * restores. To resume exactly, also restore the model's loft_module_draws and the progress. The
 * model's entries have their own names. meta-sgd adds "lr.NAME", shaped as the weight NAME. maml++
 * adds "lr.NAME" [steps], and for batch norm "per_step.NAME" [steps, C], which it learns in place
 * of NAME. These work while an error is pending. */
loft_params loft_meta_params(loft_meta meta);
loft_params loft_meta_state(loft_meta meta);

/* Says how much of the training is done, from 0 to 1, for maml++ to weigh its steps by. The others
 * ignore it. Fails in a task for a meta-learner from outside. */
loft_status loft_meta_set_progress(loft_meta meta, double progress);

/* Tensors without a graph. */
typedef struct loft_meta_result {
    loft_tensor prediction, loss; /* of the queries, after the last step on the support set */
    loft_solver_report solver;    /* imaml's, which is lenient; LOFT_NONE from the others */
} loft_meta_result;

/* Adapts to one task, and adds its meta-gradient to the parameters as loft_backward does. */
loft_meta_result loft_meta_train(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                                 loft_tensor query_x, loft_tensor query_y);

/* The model's output for the queries after `steps` steps, without a graph and with dropout off.
 * Past its trained steps, maml++ repeats its last. */
loft_tensor loft_meta_predict(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                              loft_tensor query_x, int64_t steps);

/* Adapts in the same way, and moves the model's running statistics toward those of the queries.
 * For LOFT_QUERY_NORM_RUNNING, call it on some tens of training tasks before predicting. Fails in a
 * task for a model from outside. */
loft_status loft_meta_calibrate(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                                loft_tensor query_x, int64_t steps);

LOFT_END_API_

#endif
