/* The model and its training, which are chosen to be smooth: no kinks, no dropout or batch norm,
 * small logits, and SGD with a rate that falls evenly to 0. */
#include "attribute/attribute.h"
#include "common/finite.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    WIDTH = 64,
    USUAL_BATCH = 100,
    FEW_FEATURES = 100,
    LEAST_EPOCHS = 3,
    MOST_HALVINGS = 10,
    ROWS_AT_ONCE = 256,
    MOST_BLOCKS = 8
};

/* The library's bar is for a warning. Retraining follows the scores closely only well above it. */
#define WANTED_SMOOTHNESS 0.998

/* Blocks halve the image until it is at most eight pixels a side. */
static loft_module make_conv(loft_dims image, int64_t classes) {
    loft_module layers[3 * MOST_BLOCKS + 2], *next = layers;
    int64_t C = image.at[0], H = image.at[1], W = image.at[2];
    for (int block = 0; block < MOST_BLOCKS && (block == 0 || H > 8 || W > 8); block++) {
        int64_t width = block == 0 ? 16 : 32;
        *next++ = loft_nn_conv2d(C, width, 3, LOFT_OPTIONS(loft_conv_options, .pad = 1));
        C = width;
        if (H >= 2 && W >= 2) {
            *next++ = loft_nn_avg_pool2d(2, NULL);
            H /= 2;
            W /= 2;
        }
        *next++ = loft_nn_gelu();
    }
    *next++ = loft_nn_flatten();
    *next++ = loft_nn_linear(C * H * W, classes, NULL);
    return loft_nn_sequential(layers, (int)(next - layers));
}

static loft_module make_network(network which, const inputs *x, int64_t classes) {
    if (which == CONV)
        return make_conv(x->shape, classes);
    if (which == LINEAR)
        return LOFT_SEQUENTIAL(loft_nn_flatten(), loft_nn_linear(input_size(x), classes, NULL));
    return LOFT_SEQUENTIAL(loft_nn_flatten(), loft_nn_linear(input_size(x), WIDTH, NULL),
                           loft_nn_gelu(), loft_nn_linear(WIDTH, classes, NULL));
}

static loft_key key_of(const study *s, uint64_t use) {
    return loft_key_fold(loft_key_from((uint64_t)s->settings->seed), use);
}

/* In MiB. Working on one step takes about twenty copies of the weights. */
static int64_t usual_budget(const study *s) {
    LOFT_SCOPE(counting);
    int64_t weights = loft_numel(loft_params_flatten(loft_module_params(s->model)));
    int64_t least = s->settings->network == CONV ? 1024 : 128;
    int64_t wanted = (32 * weights * (int64_t)sizeof(float)) >> 20;
    return wanted > least ? wanted : least;
}

/* A few features need more steps, which also cost less. */
void plan_training(study *s) {
    const settings *given = s->settings;
    if (loft_error_status())
        return;
    s->batch = given->batch ? given->batch : USUAL_BATCH;
    s->batch = s->batch < s->N ? s->batch : s->N;
    int64_t batches = (s->N - 1) / s->batch + 1;
    int64_t enough = ((input_size(&s->x) > FEW_FEATURES ? 200 : 600) - 1) / batches + 1;
    s->epochs = given->epochs ? given->epochs : enough > LEAST_EPOCHS ? enough : LEAST_EPOCHS;
    s->steps = s->epochs * batches;
    if (given->window > s->steps)
        loft_fail(LOFT_ERROR_ARGUMENT, "--window", "the training has only %" PRId64 " steps",
                  s->steps);
    s->model = make_network((network)given->network, &s->x, class_count(&s->sets));
    loft_module_init(s->model, key_of(s, 0));
    s->budget = given->budget ? given->budget : usual_budget(s);
    s->sgd = loft_sgd(loft_module_params(s->model), 0);
    loft_optim_set(s->sgd, NULL, "momentum", 0.9);
    s->labels = labels_of(s->data);
}

static loft_tensor logits_of(const study *s, loft_inner inner, loft_tensor x) {
    return loft_mul_scalar(loft_inner_forward(inner, x), s->settings->logit_scale);
}

static loft_tensor training_losses(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    const study *s = ((const some_queries *)user)->study;
    job_heed_signals();
    int64_t count = loft_numel(rows), *list = allocate(count, sizeof *list);
    if (!list)
        return LOFT_NONE;
    loft_read(rows, LOFT_I64, list, count);
    loft_tensor x = take_inputs(&s->x, list, 0, count);
    free(list);
    loft_inner_set(inner, NULL, "lr", s->lr * (1 - (double)step / (double)s->steps));
    return loft_cross_entropy_each(logits_of(s, inner, x), loft_index_select(s->labels, 0, rows));
}

static loft_tensor query_loss(loft_inner inner, int64_t index, void *user) {
    const some_queries *some = user;
    const study *s = some->study;
    int64_t query = some->first + index;
    loft_tensor logits = logits_of(s, inner, take_inputs(&s->x, NULL, s->N + query, 1));
    return loft_cross_entropy(logits,
                              loft_full(LOFT_I64, LOFT_DIMS(1), (double)explained_class(s, query)));
}

static void show_scoring(double share, void *user) {
    some_queries *some = user;
    double queries = (double)some->first + share * (double)some->count;
    show_count("scoring: percent", (int64_t)(100 * queries / (double)some->study->Q), 100,
               &some->last_shown);
}

loft_attribution run_for(some_queries *some) {
    const study *s = some->study;
    return (loft_attribution){sizeof(loft_attribution),
                              s->model,
                              .optim = s->sgd,
                              .losses = training_losses,
                              .measure = query_loss,
                              .user = some,
                              .examples = s->N,
                              .measurements = some->count,
                              .steps = s->steps,
                              .batch = s->batch,
                              .key = key_of(s, 1),
                              .window = s->settings->window,
                              .bytes = s->budget << 20,
                              .progress = show_scoring,
                              .spread = true};
}

/* Many features tend to vary together, which raises the loss's curvature. */
void pick_rate(study *s) {
    LOFT_SCOPE(picking);
    s->lr = s->settings->lr;
    if (s->lr > 0)
        return;
    study trial = *s;
    trial.lr = input_size(&s->x) > FEW_FEATURES ? 0.2 : 0.8;
    loft_attribution run = run_for(&(some_queries){&trial, .count = 1});
    for (int halvings = 0; halvings < MOST_HALVINGS; halvings++) {
        double smoothness = loft_attribution_review(&run, (loft_scores){0}).smoothness;
        if (loft_error_status())
            return;
        fprintf(stderr, "trying --lr %s: smoothness %.4f\n", describe_number(trial.lr).text,
                smoothness);
        if (smoothness >= WANTED_SMOOTHNESS)
            break;
        trial.lr /= 2;
    }
    s->lr = trial.lr;
}

static loft_tensor classify(const study *s, loft_inner inner, int64_t first, int64_t count) {
    loft_tensor logits = logits_of(s, inner, take_inputs(&s->x, NULL, first, count));
    if (!is_finite(logits))
        loft_fail(LOFT_ERROR_NONFINITE, "training",
                  "it diverged, and the model's output is not finite: lower --lr");
    return loft_argmax(logits, 1);
}

typedef struct inspection {
    some_queries some; /* first, since the losses take it as their `user` */
    study *study;
} inspection;

/* As a measurement, it is the percentage of the data that the model gets right. */
static loft_tensor inspect_model(loft_inner inner, int64_t index, void *user) {
    (void)index;
    study *s = ((const inspection *)user)->study;
    s->trained = loft_params_keep(loft_inner_params(inner));
    for (int64_t query = 0; query < s->Q && !loft_error_status(); query++) {
        LOFT_NO_GRAD(predicting);
        loft_read(classify(s, inner, s->N + query, 1), LOFT_I64, s->predictions + query, 1);
    }
    double right = 0;
    for (int64_t first = 0; first < s->N && !loft_error_status(); first += ROWS_AT_ONCE) {
        LOFT_NO_GRAD(predicting);
        loft_tensor labels = loft_slice(s->labels, 0, first, first + ROWS_AT_ONCE, 1);
        loft_tensor is_right = loft_equal(classify(s, inner, first, loft_numel(labels)), labels);
        right += loft_item(loft_sum(loft_cast(is_right, LOFT_I64)));
    }
    return loft_scalar(LOFT_F64, 100 * right / (double)s->N);
}

void train_model(study *s) {
    LOFT_SCOPE(training);
    inspection own = {{s, .count = 1}, s};
    loft_attribution run = run_for(&own.some);
    run.measure = inspect_model;
    s->accuracy = loft_item(loft_retrain(&run, LOFT_NONE));
}
