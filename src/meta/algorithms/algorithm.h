/* What the algorithms of the MAML family share. Each is a row of lf_algorithms. */
#ifndef LF_ALGORITHM_H
#define LF_ALGORITHM_H

#include "loft/algorithms.h"
#include "loft/inner.h"

/* A meta-learner as one call sees it, with its task. */
typedef struct lf_episode {
    const struct lf_algorithm *algorithm;
    loft_meta_options options; /* with the defaults filled in */
    loft_module model;
    loft_optim optim;
    loft_params adapted; /* the model's parameters that adapt */
    /* What is learned beside the model, under the weights' names; or LOFT_NO_PARAMS. */
    loft_params rates, per_step;
    int64_t steps; /* in training */
    double progress;

    loft_tensor support_x, support_y, query_x, query_y;
    loft_inner inner;
    loft_params in_place; /* used in place of the context's weights; or LOFT_NO_PARAMS */
} lf_episode;

typedef struct lf_algorithm {
    const char *name;
    loft_inner_mode mode; /* in training */
    /* Optional. Narrows the weights that adapt, and sets up what else is learned. */
    void (*prepare)(lf_episode *e, double lr);
    /* One step on the support set, in training and in testing. */
    void (*step)(lf_episode *e);
    /* Takes the steps in e->inner, and stores the meta-gradient. */
    loft_meta_result (*train)(lf_episode *e);
    const char *rule; /* the default, with beta1 0; null for sgd */
} lf_algorithm;

/* It ends with an empty row. */
extern const lf_algorithm lf_algorithms[];

/* Takes the algorithm's step, in a frame; `in_place` stays as the step has left it. */
void lf_adapt(lf_episode *e, int64_t steps);

/* One row of each entry. */
loft_params lf_rows_at(loft_params table, int64_t row);

/* The context's model, with `in_place` for the weights that it has. */
loft_tensor lf_episode_forward(const lf_episode *e, loft_tensor x, loft_norm_mode norm);

loft_tensor lf_predict_queries(const lf_episode *e);
loft_tensor lf_support_loss(const lf_episode *e);
loft_meta_result lf_score_queries(const lf_episode *e);

#endif
