/* The models for a user's data, and their batches. */
#include "common/finite.h"
#include "reweight/own/own.h"

#include <stdlib.h>

enum {
    MOST_BLOCKS = 8,
    ROWS_AT_ONCE = 256
};

/* Blocks halve the image until it is at most five pixels a side, and there are at least two. */
static loft_module make_conv(loft_dims input, int64_t classes) {
    loft_module layers[4 * MOST_BLOCKS + 3], *next = layers;
    int64_t C = input.at[0], H = input.at[1], W = input.at[2];
    for (int block = 0; block < MOST_BLOCKS && (block < 2 || H > 5 || W > 5); block++) {
        int64_t width = block < 2 ? 16 << block : 64;
        *next++ = loft_nn_conv2d(C, width, 3, LOFT_OPTIONS(loft_conv_options, .pad = 1));
        *next++ = loft_nn_batch_norm(width, NULL);
        *next++ = loft_nn_relu();
        C = width;
        if (H >= 2 && W >= 2) {
            *next++ = loft_nn_max_pool2d(2, NULL);
            H /= 2;
            W /= 2;
        }
    }
    *next++ = loft_nn_flatten();
    *next++ = loft_nn_dropout(0.3);
    *next++ = loft_nn_linear(C * H * W, classes, NULL);
    return loft_nn_sequential(layers, (int)(next - layers));
}

/* Dropping some of many features keeps a model from learning single examples by heart. Each of a
 * few features may be needed. */
static loft_module make_dense(network which, int64_t features, int64_t classes) {
    const int64_t width = 64;
    bool are_many = features > MANY_FEATURES;
    const int64_t sizes[] = {features, are_many ? 2 * width : width, width, classes};
    loft_module body = which == LINEAR ? loft_nn_linear(features, classes, NULL)
                                       : loft_model_mlp(sizes, 4, loft_nn_silu);
    return LOFT_SEQUENTIAL(loft_nn_flatten(), loft_nn_dropout(are_many ? 0.3 : 0), body);
}

loft_module make_network(network which, loft_dims input, int64_t classes, loft_key key) {
    int64_t features = input.count == 3 ? input.at[0] * input.at[1] * input.at[2] : input.at[0];
    if (which >= CONV && input.count != 3)
        loft_fail(LOFT_ERROR_ARGUMENT, "--model", "%s needs images, and no --encoder",
                  network_names[which]);
    loft_module model;
    if (which == CONV)
        model = make_conv(input, classes);
    else if (which == RESNET8)
        model = loft_model_cifar_resnet(8, input.at[0], classes, NULL);
    else
        model = make_dense(which, features, classes);
    loft_module_init(model, key);
    return model;
}

loft_optim make_optimizer(loft_module model, plan p) {
    loft_optim adam = loft_optim_new("adamw", loft_module_params(model), p.lr);
    loft_optim_set(adam, NULL, "weight_decay", 0.1);
    loft_optim_set_schedule(adam, LOFT_OPTIONS(loft_schedule, .warmup_steps = p.iterations / 20,
                                               .decay = LOFT_DECAY_COSINE, .period = p.iterations));
    return adam;
}

loft_tensor predict_rows(loft_module model, const inputs *x, const int64_t *rows, int64_t first,
                         int64_t count) {
    LOFT_NO_GRAD(predicting);
    loft_tensor logits;
    if (count > ROWS_AT_ONCE) {
        int64_t half = (count / ROWS_AT_ONCE + 1) / 2 * ROWS_AT_ONCE;
        loft_tensor early = predict_rows(model, x, rows, first, half);
        loft_tensor late =
            predict_rows(model, x, rows ? rows + half : NULL, first + half, count - half);
        logits = loft_concat((loft_tensor[]){early, late}, 2, 0);
    } else {
        loft_tensor batch = take_inputs(x, rows, first, count);
        logits = loft_forward_with(model, &batch, 1,
                                   LOFT_OPTIONS(loft_forward_options, .norm = LOFT_NORM_RUNNING,
                                                .dropout = LOFT_DROPOUT_OFF));
        if (!is_finite(logits))
            loft_fail(LOFT_ERROR_NONFINITE, "predicting",
                      "the model diverged, and its output is not finite: lower --lr");
    }
    return loft_yield(logits);
}

loft_tensor share_right(loft_tensor logits, loft_tensor labels) {
    loft_tensor is_right = loft_cast(loft_equal(loft_argmax(logits, 1), labels), LOFT_F64);
    return score_if_finite(loft_mean(is_right), logits);
}

double percent_right(loft_tensor logits, loft_tensor labels) {
    return 100 * loft_item(share_right(logits, labels));
}

sampler make_sampler(int64_t most, loft_key key) {
    return (sampler){allocate(most, sizeof(int64_t)), allocate(most, sizeof(int64_t)), 0, -1, key};
}

void free_sampler(const sampler *s) {
    free(s->rows);
    free(s->order);
}

/* An epoch's last batch is filled up from its first rows, so every row is in each epoch. */
drawn draw_batch(sampler *s, const inputs *x, int64_t step) {
    if (loft_error_status())
        return (drawn){0};
    int64_t size = s->count < BATCH_ROWS ? s->count : BATCH_ROWS,
            batches = (s->count - 1) / size + 1;
    if (s->epoch != step / batches) {
        s->epoch = step / batches;
        loft_read(loft_permutation(loft_key_fold(s->key, (uint64_t)s->epoch), s->count), LOFT_I64,
                  s->order, s->count);
    }
    int64_t rows[BATCH_ROWS];
    for (int64_t i = 0; i < size; i++)
        rows[i] = s->rows[s->order[(step % batches * size + i) % s->count]];
    return (drawn){take_inputs(x, rows, 0, size), loft_from_data(LOFT_I64, LOFT_DIMS(size), rows)};
}
