/* The presets' data and models. */
#include "reweight/reweight.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SNEAKER = 7,
    ANKLE_BOOT = 9,
    SNEAKERS = 25,
    CLEAN_OF_EACH = 5, /* in `imbalance`, from the training set */
    CLEAN_SIZE = 1000, /* in `noise`, apart from it */
    NOISY_SIZE = TRAINING_SIZE * 2 / 5
};

static labelled take_rows(const labelled *from, loft_tensor rows) {
    return (labelled){loft_index_select(from->pixels, 0, rows),
                      loft_index_select(from->labels, 0, rows)};
}

batch take_batch(const labelled *from, loft_tensor rows) {
    labelled taken = take_rows(from, rows);
    return (batch){loft_reshape(taken.pixels, LOFT_DIMS(-1, 1, FASHION_SIDE, FASHION_SIDE)),
                   taken.labels};
}

static loft_tensor list(const int64_t *numbers, int64_t count) {
    return loft_from_data(LOFT_I64, LOFT_DIMS(count), numbers);
}

/* Draws up to `most` rows with this label, or with any if it is negative; returns how many. */
static int64_t draw_rows(int64_t *rows, int64_t most, const labelled *from, int64_t label,
                         loft_key key) {
    int64_t count = loft_error_status() ? 0 : loft_numel(from->labels), found = 0;
    int64_t *order = calloc((size_t)(2 * count + 1), sizeof *order);
    if (!order) {
        loft_fail(LOFT_ERROR_MEMORY, "loft-reweight", "out of memory for the labels");
        return 0;
    }
    int64_t *labels = order + count;
    loft_read(loft_permutation(key, count), LOFT_I64, order, count);
    loft_read(from->labels, LOFT_I64, labels, count);
    for (int64_t i = 0; i < count && found < most && !loft_error_status(); i++)
        if (label < 0 || labels[order[i]] == label)
            rows[found++] = order[i];
    free(order);
    return found;
}

static void draw_exactly(int64_t *rows, int64_t count, const labelled *from, int64_t label,
                         loft_key key) {
    int64_t found = draw_rows(rows, count, from, label, key);
    if (found < count)
        loft_fail(LOFT_ERROR_FORMAT, "loft-reweight",
                  "the preset needs %" PRId64 " training images%s, and the data has %" PRId64,
                  count,
                  label < 0          ? ""
                  : label == SNEAKER ? " of class 7"
                                     : " of class 9",
                  found);
}

static labelled as_two_classes(labelled e) {
    e.labels = loft_cast(loft_equal(e.labels, loft_scalar(LOFT_I64, ANKLE_BOOT)), LOFT_I64);
    return e;
}

/* The sneakers come first. The test set has as many of each class. */
static void make_imbalanced(problem *p, const labelled *train, const labelled *test, loft_key key) {
    draw_exactly(p->origin, SNEAKERS, train, SNEAKER, key);
    draw_exactly(p->origin + SNEAKERS, TRAINING_SIZE - SNEAKERS, train, ANKLE_BOOT, key);
    p->train = as_two_classes(take_rows(train, list(p->origin, TRAINING_SIZE)));
    loft_read(p->train.labels, LOFT_I64, p->true_label, TRAINING_SIZE);
    p->clean = take_rows(&p->train, loft_add_scalar(loft_arange((int64_t)2 * CLEAN_OF_EACH),
                                                    SNEAKERS - CLEAN_OF_EACH));
    int64_t rows[2][TRAINING_SIZE],
        sneakers = draw_rows(rows[0], TRAINING_SIZE, test, SNEAKER, key);
    int64_t each = draw_rows(rows[1], sneakers, test, ANKLE_BOOT, key);
    if (each == 0)
        loft_fail(LOFT_ERROR_FORMAT, "loft-reweight", "the test set lacks class 7 or 9");
    p->test = as_two_classes(take_rows(
        test, loft_concat((loft_tensor[]){list(rows[0], each), list(rows[1], each)}, 2, 0)));
}

/* The rows are in random order, so the first 40% are a random choice. Each gets another label. */
static void make_noisy(problem *p, const labelled *train, const labelled *test, loft_key key) {
    int64_t rows[TRAINING_SIZE + CLEAN_SIZE] = {0}, labels[TRAINING_SIZE];
    draw_exactly(rows, TRAINING_SIZE + CLEAN_SIZE, train, -1, key);
    p->train = take_rows(train, list(rows, TRAINING_SIZE));
    p->clean = take_rows(train, list(rows + TRAINING_SIZE, CLEAN_SIZE));
    p->test = *test;
    loft_read(p->train.labels, LOFT_I64, p->true_label, TRAINING_SIZE);
    for (int i = 0; i < TRAINING_SIZE; i++) {
        int64_t shift =
            i < NOISY_SIZE
                ? 1 + loft_key_below(loft_key_fold(loft_key_fold(key, UINT64_MAX), (uint64_t)i), 9)
                : 0;
        labels[i] = (p->true_label[i] + shift) % 10;
        p->origin[i] = rows[i];
    }
    p->train.labels = list(labels, TRAINING_SIZE);
}

void load_data(problem *p, const char *folder, loft_key key) {
    LOFT_SCOPE(data);
    labelled train = load_fashion(folder, "train", 1), test = load_fashion(folder, "t10k", 1);
    p->classes = p->preset == IMBALANCE ? 2 : 10;
    if (p->preset == IMBALANCE)
        make_imbalanced(p, &train, &test, key);
    else
        make_noisy(p, &train, &test, key);
    loft_read(p->train.labels, LOFT_I64, p->label, TRAINING_SIZE);
    labelled *sets[] = {&p->train, &p->clean, &p->test};
    for (int i = 0; i < 3; i++)
        *sets[i] = (labelled){loft_yield(sets[i]->pixels), loft_yield(sets[i]->labels)};
}

void move_data(problem *p, loft_device device) {
    labelled *sets[] = {&p->train, &p->clean, &p->test};
    for (int i = 0; i < 3; i++)
        *sets[i] = (labelled){loft_to(sets[i]->pixels, device), loft_to(sets[i]->labels, device)};
}

static loft_tensor binary_loss_each(loft_tensor logits, loft_tensor labels) {
    return loft_bce_with_logits_each(logits, loft_cast(loft_unsqueeze(labels, 1), LOFT_F32));
}

loft_tensor predict_labels(const problem *p, loft_tensor logits) {
    if (p->preset == NOISE)
        return loft_argmax(logits, 1);
    return loft_cast(loft_greater(loft_squeeze(logits, 1), loft_scalar(LOFT_F32, 0)), LOFT_I64);
}

static loft_module make_lenet(void) {
    return LOFT_SEQUENTIAL(loft_nn_conv2d(1, 6, 5, NULL), loft_nn_relu(),
                           loft_nn_max_pool2d(2, NULL), loft_nn_conv2d(6, 16, 5, NULL),
                           loft_nn_relu(), loft_nn_max_pool2d(2, NULL), loft_nn_flatten(),
                           loft_model_mlp((int64_t[]){256, 120, 84, 1}, 4, loft_nn_relu));
}

void make_model(problem *p, double lr, int64_t iterations, loft_key key) {
    bool is_noise = p->preset == NOISE;
    p->model = is_noise ? loft_model_cifar_resnet(8, 1, p->classes, NULL) : make_lenet();
    p->loss_each = is_noise ? loft_cross_entropy_each : binary_loss_each;
    loft_module_init(p->model, key);
    p->optim = loft_sgd(loft_module_params(p->model), lr);
    p->virtual_optim = loft_sgd(LOFT_NO_PARAMS, lr);
    loft_optim_set(p->optim, NULL, "momentum", 0.9);
    if (!is_noise)
        return;
    loft_optim_set(p->optim, NULL, "weight_decay", 5e-4);
    loft_optim_set_schedule(p->optim, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                                   .period = iterations + 1));
}
