/* loft-attribute: which training examples caused a prediction. N counts the data's examples, Q the
 * queries and M the retrainings. docs/attribution.md has the method. Failures are recorded as
 * loft's errors. */
#ifndef EXAMPLES_ATTRIBUTE_H
#define EXAMPLES_ATTRIBUTE_H

#include "common/inputs.h"
#include "common/job.h"

enum {
    MOST_QUERIES = 1000,
    MOST_RETRAININGS = 1000
};

typedef enum network {
    LINEAR,
    MLP,
    CONV
} network;

extern const char *const network_names[];

/* A number that has not been given, and has no default, is 0. */
typedef struct settings {
    int preset; /* or -1 */
    int network;
    set_settings sets; /* the queries are its test set */
    input_settings inputs;
    job_settings job;
    int64_t queries, epochs, batch, window, budget, check, seed;
    double lr, logit_scale, drop;
    bool explains_predictions, json, memory;
} settings;

/* Ends the program if the flags do not fit together. */
settings read_settings(int argc, char **argv);

typedef struct study {
    const settings *settings;
    labelled_sets sets;
    const example_set *data, *queries;
    recipe recipe;
    inputs x; /* the data's, and then the queries' */
    int64_t N, Q;

    loft_module model; /* as it starts */
    loft_optim sgd;
    loft_tensor labels; /* [N] */
    int64_t epochs, batch, steps;
    int64_t budget; /* in MiB */
    double lr;      /* at the first step; 0 until it is picked */

    loft_params trained;  /* kept */
    double accuracy;      /* on the data, in percent */
    int64_t *predictions; /* [Q] */

    double *losses;  /* [Q] */
    float *scores;   /* [Q, N] */
    double *changes; /* [MOST_RETRAININGS, 2, Q]: the predicted ones, and the actual */
} study;

/* The class that a query's loss is for. */
static inline int64_t explained_class(const study *s, int64_t query) {
    return (s->sets.is_test_unlabelled ? s->predictions : s->queries->labels)[query];
}

/* Sets the study up to `Q`. */
void read_examples(study *s, reading *r);

/* Sets the model, and all about its training but the rate. */
void plan_training(study *s);

/* The queries that a run measures, and how far it has come. */
typedef struct some_queries {
    const study *study;
    int64_t first, count;
    double last_shown;
} some_queries;

loft_attribution run_for(some_queries *some);

/* The rate that was given, or else the highest that trains smoothly. */
void pick_rate(study *s);

/* Sets `trained` and the two fields after it. */
void train_model(study *s);

/* Scores the queries and retrains, as the job. */
void run_job(study *s, job *j);

/* The study's results, as the library gave them. */
loft_scores scores_of(const study *s);
loft_changes changes_of(const study *s);

/* int64 [M, D]: the examples that each retraining has dropped. */
loft_tensor dropped_examples(const study *s);
int64_t dropped_count(const study *s);

/* What is not known is NaN. */
typedef struct findings {
    const study *study;
    double smoothness;
    bool saturated[MOST_QUERIES];
    double lds[MOST_QUERIES];
    double mean_lds, worst_lds, slope;
    json_t *warnings; /* a list of texts */
} findings;

/* Reviews the run, writes its files and prints its result. */
void publish(const study *s, const job *j);

/* A write_fn for findings. */
void write_report(FILE *file, const void *contents);

#endif
