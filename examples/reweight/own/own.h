/* loft-reweight on a user's own data. N counts the data's examples, M the clean set's, and K the
 * classes. docs/suspects.md has the method. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_OWN_H
#define EXAMPLES_OWN_H

#include "common/inputs.h"
#include "reweight/settings.h"

#include <math.h>

typedef struct plan {
    network network;
    int64_t iterations;
    double lr;
} plan;

/* What the cross-validation makes of the data. */
typedef struct verdict {
    loft_tensor posterior; /* [N, K]: the chance of each class being the true one */
    loft_tensor odds;      /* float64 [N]: the log-odds that the given label is right */
    double agreement; /* the percentage of labels that the models predict without seeing them */
} verdict;

typedef struct study {
    const settings *settings;
    labelled_sets sets;
    int loaded_side; /* the most that image files were loaded at */
    recipe recipe;
    inputs x; /* the data's, the clean set's and the test set's */
    int64_t N, M, K;
    loft_tensor labels; /* [N + M] */
    plan plan;
    int64_t folds;
    verdict verdict;
    double commonest; /* the percentage of the data that has the commonest label */
} study;

/* Whether the models agree with the labels no more than luck might. With one class far the
 * commonest, agreement cannot tell. */
static inline bool is_guesswork(const study *s) {
    return s->commonest < 75 && s->verdict.agreement < s->commonest + 100 / sqrt((double)s->N);
}

#define GUESSWORK                                                                                  \
    "The models have found no pattern in the labels, so the ranking means little. More examples, " \
    "or for photos a pretrained --encoder, may help."

static inline method method_of(const study *s) {
    return s->settings->method < 0 ? CORRECT : (method)s->settings->method;
}

/* A model for inputs of this shape, with weights that the key fixes; and its optimizer. */
loft_module make_network(network which, loft_dims input, int64_t classes, loft_key key);
loft_optim make_optimizer(loft_module model, plan p);

/* Logits [count, K] of some rows, without dropout or a graph. Fails if they are not finite. */
loft_tensor predict_rows(loft_module model, const inputs *x, const int64_t *rows, int64_t first,
                         int64_t count);

/* NaN for logits that are not finite. */
loft_tensor share_right(loft_tensor logits, loft_tensor labels);
double percent_right(loft_tensor logits, loft_tensor labels);

enum {
    BATCH_ROWS = 64,
    MANY_FEATURES = 100 /* more are taken to be redundant, as pixels are */
};

/* Batches of some rows, which are shuffled anew for each epoch. It owns both lists. */
typedef struct sampler {
    int64_t *rows, *order, count;
    int64_t epoch; /* of the order, or -1 */
    loft_key key;
} sampler;

/* With room for `most` rows, and none yet. */
sampler make_sampler(int64_t most, loft_key key);
void free_sampler(const sampler *s);

typedef struct drawn {
    loft_tensor x, rows;
} drawn;

/* The step's number alone picks the batch. */
drawn draw_batch(sampler *s, const inputs *x, int64_t step);

/* How labels go wrong, and how far held-out predictions can be trusted. */
typedef struct noise_fit {
    loft_tensor log_chances; /* [K given, K true]: of each label, for each true class */
    double likelihood;       /* the mean log-likelihood of the labels */
    verdict verdict;
} noise_fit;

/* As log_chances, if a share of the labels goes to the other classes evenly. */
loft_tensor even_noise(int64_t classes, double share);

/* As log_chances: the labels that models of the data give to the clean examples of each class. It
 * overstates the noise by the models' own errors. */
loft_tensor noise_by_clean_set(const study *s, loft_tensor held_out, loft_tensor even);

/* From held-out log-probabilities [N + M, K]. */
noise_fit fit_noise(const study *s, loft_tensor held_out);

/* Sets the plan and all that follows it in the study. */
void screen(study *s, loft_key key);

/* Trains the final model as the job, and gives each example's weight [N]. */
loft_module train_model(const study *s, loft_key key, job *j, double *weights);

typedef struct suspect {
    int64_t example, suggested;
    double odds, suspicion, weight;
} suspect;

/* Accuracies are in percent, and NaN without such a set. */
typedef struct findings {
    const study *study;
    const suspect *suspects; /* [N], the most suspect first */
    int64_t flagged;         /* those of them whose label is more likely wrong than right */
    double expected;         /* the sum of the suspicions */
    double fitted, clean_accuracy, test_accuracy;
    const progress *log;
} findings;

/* A write_fn for findings. */
void write_report(FILE *file, const void *contents);

/* Writes model.safetensors, with all that run_prediction needs. */
void save_own_model(const study *s, loft_module model);

#endif
