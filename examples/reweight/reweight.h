/* loft-reweight's presets on Fashion-MNIST, and the published ways to weight a batch. */
#ifndef EXAMPLES_REWEIGHT_H
#define EXAMPLES_REWEIGHT_H

#include "common/fashion.h"
#include "loft/data.h"
#include "loft/loft.h"
#include "reweight/settings.h"

enum {
    TRAINING_SIZE = 5000,
    BATCH_SIZE = 100
};

typedef enum preset {
    IMBALANCE,
    NOISE
} preset;

typedef struct problem {
    preset preset;
    int64_t classes;
    labelled train, clean, test;
    /* Of each training example: its place in the file, its label there, and the one trained on. */
    int64_t origin[TRAINING_SIZE], true_label[TRAINING_SIZE], label[TRAINING_SIZE];
    loft_module model;
    loft_optim optim, virtual_optim;
    loft_tensor (*loss_each)(loft_tensor logits, loft_tensor labels);
} problem;

/* `folder` can be null, for Debian's. */
void load_data(problem *p, const char *folder, loft_key key);
void move_data(problem *p, loft_device device);
void make_model(problem *p, double lr, int64_t iterations, loft_key key);
loft_tensor predict_labels(const problem *p, loft_tensor logits);

/* Images [N,1,28,28] and labels. */
typedef struct batch {
    loft_tensor x, y;
} batch;

batch take_batch(const labelled *from, loft_tensor rows);

/* A method, with its own network if it has one. */
typedef struct weigher {
    method method;
    loft_module net;
    loft_optim adam;
    loft_tensor labels; /* of the batch in hand */
} weigher;

weigher make_weigher(method which, const problem *p, loft_key key);

/* One step of the method's own learning, if it has any, and then of the model's. Returns the
 * weights that it used, which sum to 1 or are all 0, and sets `logits`. */
loft_tensor train_step(const problem *p, weigher *w, batch train, batch clean, loft_key key,
                       loft_tensor *logits);

/* What the host learns of a step. It is read all at once, since each read-out waits for a GPU. */
typedef struct step_report {
    double loss, right;
    struct {
        double row, weight;
    } examples[BATCH_SIZE];
} step_report;

/* For at most BATCH_SIZE rows, each with a weight. */
step_report read_report(loft_tensor loss, loft_tensor right, loft_tensor rows, loft_tensor weights);

/* Writes weights.csv and weights.svg, given each training example's weight; 1 is the average. */
void save_weights(const problem *p, const double *weights, const char *folder);

#endif
