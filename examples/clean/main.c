/* loft-clean: finds the wrong half of a training set's labels. Each example has a weight, which
 * learns from a clean validation set: through the training, and then implicitly. */
#include "common/demo.h"
#include "common/plot.h"
#include "common/progress.h"

#include <inttypes.h>
#include <math.h>

enum {
    BATCHES = 10,
    PERCENTILES = 101
};

#define DECAY 1e-3

typedef struct cleaning {
    demo demo;
    int64_t count; /* of training examples, and of validation examples */
    labelled train, validation, test;
    loft_tensor is_wrong; /* float32 [count], for scoring alone */
    loft_module model;
    loft_optim sgd;
    loft_tensor logits; /* of the examples' weights */
} cleaning;

static loft_tensor losses(const cleaning *c, loft_params weights, labelled set) {
    return loft_cross_entropy_each(
        loft_forward_with(c->model, &set.pixels, 1,
                          LOFT_OPTIONS(loft_forward_options, .params = weights)),
        set.labels);
}

static loft_tensor weighted_loss(const cleaning *c, loft_params weights, int64_t start,
                                 int64_t end) {
    loft_tensor each = loft_mul(loft_sigmoid(loft_slice(c->logits, 0, start, end, 1)),
                                losses(c, weights, rows_between(c->train, start, end)));
    return loft_add(loft_mean(each), loft_mul_scalar(loft_params_dot(weights, weights), DECAY / 2));
}

static loft_tensor training_loss(loft_params weights, void *user) {
    return weighted_loss(user, weights, 0, INT64_MAX);
}

static loft_tensor validation_loss(loft_params weights, void *user) {
    const cleaning *c = user;
    return loft_mean(losses(c, weights, c->validation));
}

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    const cleaning *c = user;
    int64_t size = c->count / BATCHES, start = index % BATCHES * size;
    loft_inner_step(inner, weighted_loss(c, loft_inner_params(inner), start, start + size));
    return LOFT_NONE;
}

static void train(cleaning *c, loft_inner inner) {
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = take_step, .user = c,
                                          .steps = c->demo.steps, .states = c->demo.states));
}

/* Both store the gradient of the validation loss, and return the loss. */
static double by_unrolling(cleaning *c) {
    LOFT_INNER_WITH(inner, c->model, c->sgd, .start = LOFT_START_DETACHED);
    train(c, inner);
    loft_tensor loss = validation_loss(loft_inner_params(inner), c);
    loft_backward(loss);
    return loft_item(loss);
}

static double implicitly(cleaning *c) {
    LOFT_INNER_WITH(inner, c->model, c->sgd, .mode = LOFT_ADAPT_ONLY);
    train(c, inner);
    /* The training stops short of the minimum: directions flatter than this have hardly moved. */
    double damping = 1 / (0.1 * (double)c->demo.steps);
    loft_tensor loss =
        loft_implicit_loss(LOFT_OPTIONS(loft_implicit, .weights = loft_inner_params(inner),
                                        .inner_loss = training_loss, .outer_loss = validation_loss,
                                        .user = c, .iterations = 20, .damping = damping),
                           NULL);
    loft_backward(loss);
    return loft_item(loss);
}

static void learn(cleaning *c, double (*method)(cleaning *)) {
    c->logits = loft_parameter(loft_full_like(c->is_wrong, 0));
    loft_optim adam = loft_adam(loft_params_from((const char *[]){"logits"}, &c->logits, 1), 0.1);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    static progress log;
    progress_start(&log, c->demo.iterations, false);
    for (int64_t i = 0; i < c->demo.iterations && !loft_error_status(); i++) {
        double loss = method(c);
        loft_optim_step(adam);
        progress_step(&log, loss, 0);
    }
}

/* An example counts as flagged if its weight is below a half. */
static void report(cleaning *c, const char *name) {
    LOFT_INNER_WITH(inner, c->model, c->sgd, .mode = LOFT_ADAPT_ONLY);
    train(c, inner);
    loft_tensor flagged = loft_cast(loft_less(c->logits, loft_scalar(LOFT_F32, 0)), LOFT_F32);
    double f1 = 2 * loft_item(loft_sum(loft_mul(flagged, c->is_wrong))) /
                loft_item(loft_sum(loft_add(flagged, c->is_wrong)));
    double accuracy = accuracy_on(inner, c->test);
    if (!loft_error_status())
        printf("%-14s test accuracy %.2f%%, F1 %.3f\n", name, accuracy, f1);
}

/* For each level, the percentage of a group's examples whose weight is at most that. */
static void distribution(const cleaning *c, loft_tensor group, double *percentages) {
    loft_tensor levels = loft_div_scalar(loft_cast(loft_arange(PERCENTILES), LOFT_F32), 100);
    loft_tensor below = loft_less_equal(loft_sigmoid(c->logits), loft_unsqueeze(levels, 1));
    loft_tensor shares = loft_div(loft_matmul(loft_cast(below, LOFT_F32), group), loft_sum(group));
    loft_read(loft_mul_scalar(shares, 100), LOFT_F64, percentages, PERCENTILES);
}

/* `contents` is [3, count]: whether each label is wrong, and its weight by each method. */
static void write_weights(FILE *file, const void *contents) {
    const loft_tensor *columns = contents;
    fputs("index,corrupted,unrolled,implicit\n", file);
    for (int64_t i = 0; i < loft_size(*columns, 1); i++) {
        LOFT_SCOPE(example);
        double row[3] = {0};
        loft_read(loft_select(*columns, 1, i), LOFT_F64, row, 3);
        fprintf(file, "%" PRId64 ",%g,%.6g,%.6g\n", i, row[0], row[1], row[2]);
    }
}

/* Every other label moves to one of the nine wrong classes. */
static void spoil_labels(cleaning *c) {
    loft_tensor pair = loft_cast(loft_arange(2), LOFT_F32);
    c->is_wrong = loft_flatten(loft_expand(pair, LOFT_DIMS(c->count / 2, 2)), 0);
    loft_tensor is_true = loft_one_hot(c->train.labels, FASHION_CLASSES, LOFT_F32);
    loft_tensor other = loft_categorical(c->demo.key, loft_mul_scalar(is_true, -1e4));
    c->train.labels = loft_where(loft_cast(c->is_wrong, LOFT_BOOL), other, c->train.labels);
}

int main(int argc, char **argv) {
    cleaning c = {start_demo("loft-clean", "Finds the wrong labels among 5,000 of Fashion-MNIST.",
                             (demo){.iterations = 100, .steps = 500, .states = 32},
                             (demo){.iterations = 10, .steps = 20, .states = 4}, argc, argv)};
    c.count = c.demo.quick ? 200 : 5000;
    LOFT_SCOPE(program);
    labelled all = load_fashion(c.demo.data, "train", 2 * c.count);
    c.train = rows_between(all, 0, c.count);
    c.validation = rows_between(all, c.count, 2 * c.count);
    c.test = load_fashion(c.demo.data, "t10k", 1);
    spoil_labels(&c);
    c.model = loft_nn_linear(FASHION_PIXELS, FASHION_CLASSES, NULL);
    loft_module_init(c.model, c.demo.key);
    c.sgd = loft_sgd(loft_module_params(c.model), 0.1);

    loft_tensor is_right = loft_add_scalar(loft_neg(c.is_wrong), 1);
    c.logits = loft_full_like(c.is_wrong, 0);
    report(&c, "not cleaned:");
    c.logits = loft_mul_scalar(loft_sub(is_right, c.is_wrong), 100);
    report(&c, "told which:");
    double levels[PERCENTILES], curves[4][PERCENTILES];
    loft_tensor columns[3] = {c.is_wrong};
    for (int i = 0; i < 2; i++) {
        learn(&c, i == 0 ? by_unrolling : implicitly);
        report(&c, i == 0 ? "by unrolling:" : "implicitly:");
        columns[1 + i] = loft_sigmoid(c.logits);
        distribution(&c, is_right, curves[i]);
        distribution(&c, c.is_wrong, curves[2 + i]);
    }
    for (int i = 0; i < PERCENTILES; i++)
        levels[i] = i / 100.0;
    chart picture = {"The learned weights of right and wrong labels",
                     "weight",
                     "% of the examples with at most this weight",
                     {{"right, unrolled", levels, curves[0], PERCENTILES},
                      {"wrong, unrolled", levels, curves[2], PERCENTILES},
                      {"right, implicit", levels, curves[1], PERCENTILES, DASHED},
                      {"wrong, implicit", levels, curves[3], PERCENTILES, DASHED}}};
    if (c.demo.out) {
        loft_tensor weights = loft_stack(columns, 3, 0);
        write_file(c.demo.out, "clean.csv", write_weights, &weights);
        write_file(c.demo.out, "clean.svg", write_chart, &picture);
    }
    return exit_status();
}
