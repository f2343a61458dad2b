/* loft-schedule: learns a rate schedule from the gradient through a whole training run. */
#include "common/demo.h"
#include "common/plot.h"
#include "common/progress.h"

#include <math.h>

enum {
    KNOTS = 21, /* the logarithm of the rate is linear between them */
    BATCH = 64,
    HIDDEN = 64
};

#define FIRST_RATE 0.01

typedef struct training {
    demo demo;
    labelled train, validation, test;
    loft_module model;
    loft_optim sgd;
    loft_tensor log_rates;
    loft_key key; /* of this run's weights and batches */
} training;

static loft_tensor rate_at(const training *t, int64_t step) {
    double place = (double)step * (KNOTS - 1) / (double)t->demo.steps, share = place - floor(place);
    loft_tensor before = loft_select(t->log_rates, 0, (int64_t)place),
                after = loft_select(t->log_rates, 0, (int64_t)place + 1);
    return loft_exp(loft_add(loft_mul_scalar(before, 1 - share), loft_mul_scalar(after, share)));
}

/* The batch depends on the index alone, so the step can be run again. */
static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    const training *t = user;
    labelled batch = random_rows(t->train, loft_key_fold(t->key, (uint64_t)index), BATCH);
    loft_inner_set_tensor(inner, NULL, "lr", rate_at(t, index));
    loft_inner_step(inner,
                    loft_cross_entropy(loft_inner_forward(inner, batch.pixels), batch.labels));
    return LOFT_NONE;
}

typedef struct score {
    double loss, accuracy;
} score;

/* Trains a new model. A second-order run stores the gradient of its validation loss, and an
 * adapt-only one is scored on the test set. */
static score train(training *t, loft_key key, loft_inner_mode mode) {
    t->key = key;
    loft_module_init(t->model, key);
    LOFT_INNER_WITH(inner, t->model, t->sgd, .mode = mode, .start = LOFT_START_DETACHED);
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = t,
                                          .steps = t->demo.steps, .states = t->demo.states));
    labelled set = mode == LOFT_SECOND_ORDER ? t->validation : t->test;
    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, set.pixels), set.labels);
    if (mode == LOFT_SECOND_ORDER)
        loft_backward(loss);
    return (score){loft_item(loss), accuracy_on(inner, set)};
}

static void learn(training *t) {
    loft_params learned = loft_params_from((const char *[]){"log_rates"}, &t->log_rates, 1);
    loft_optim adam = loft_adam(learned, 0.2);
    loft_optim_set(adam, NULL, "beta1", 0.5);
    loft_optim_set_schedule(adam, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                               .period = t->demo.iterations + 1));
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    static progress log;
    progress_start(&log, t->demo.iterations, true);
    for (int64_t i = 0; i < t->demo.iterations && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        score s = train(t, loft_key_fold(t->demo.key, (uint64_t)i), LOFT_SECOND_ORDER);
        /* Where the rate is too high, training is chaotic and its gradient is huge. */
        loft_optim_step_from(adam, loft_params_clip_norm(loft_params_stored_grads(learned), 0.05));
        loft_params_clear_grads(learned);
        progress_step(&log, s.loss, s.accuracy);
    }
}

/* The mean of a few runs that the learning has not seen. */
static void test(training *t, const char *name) {
    int runs = t->demo.quick ? 1 : 5;
    score sum = {0};
    for (int i = 0; i < runs; i++) {
        score s = train(t, loft_key_fold(t->demo.key, UINT64_MAX - (uint64_t)i), LOFT_ADAPT_ONLY);
        sum = (score){sum.loss + s.loss, sum.accuracy + s.accuracy};
    }
    if (!loft_error_status())
        printf("%-14s test loss %.4f, accuracy %.2f%%\n", name, sum.loss / runs,
               sum.accuracy / runs);
}

static void write_rates(FILE *file, const void *contents) {
    const series *learned = contents;
    fputs("step,rate\n", file);
    for (int i = 0; i < learned->count; i++)
        fprintf(file, "%.10g,%.6g\n", learned->x[i], learned->y[i]);
}

static void save(const training *t) {
    double steps[KNOTS], rates[KNOTS], first[KNOTS];
    loft_read(loft_exp(t->log_rates), LOFT_F64, rates, KNOTS);
    for (int i = 0; i < KNOTS; i++) {
        steps[i] = (double)(i * t->demo.steps) / (KNOTS - 1);
        first[i] = FIRST_RATE;
    }
    chart picture = {"A learned rate schedule",
                     "step",
                     "rate",
                     {{"learned", steps, rates, KNOTS}, {"at first", steps, first, KNOTS, DASHED}}};
    write_file(t->demo.out, "schedule.csv", write_rates, &picture.lines[0]);
    write_file(t->demo.out, "schedule.svg", write_chart, &picture);
}

int main(int argc, char **argv) {
    training t = {start_demo("loft-schedule",
                             "Learns the rates of 2,000 steps of SGD on Fashion-MNIST.",
                             (demo){.iterations = 40, .steps = 2000, .states = 64},
                             (demo){.iterations = 3, .steps = 30, .states = 4}, argc, argv)};
    LOFT_SCOPE(program);
    labelled all = load_fashion(t.demo.data, "train", 6);
    int64_t held_out = loft_numel(all.labels) / 6;
    t.validation = rows_between(all, 0, held_out);
    t.train = rows_between(all, held_out, INT64_MAX);
    t.test = load_fashion(t.demo.data, "t10k", 1);
    t.model = loft_model_mlp((int64_t[]){FASHION_PIXELS, HIDDEN, FASHION_CLASSES}, 3, loft_nn_tanh);
    t.sgd = loft_sgd(loft_module_params(t.model), 0);
    loft_optim_set(t.sgd, NULL, "momentum", 0.9);

    const double constants[] = {FIRST_RATE, 0.02, 0.03, 0.05, 0.1};
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        char name[32];
        snprintf(name, sizeof name, "constant %g:", constants[i]);
        t.log_rates = loft_full(LOFT_F32, LOFT_DIMS(KNOTS), log(constants[i]));
        test(&t, name);
    }
    t.log_rates = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(KNOTS), log(FIRST_RATE)));
    learn(&t);
    test(&t, "learned:");
    if (t.demo.out)
        save(&t);
    return exit_status();
}
