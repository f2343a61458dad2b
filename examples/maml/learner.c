/* The presets' models, and the algorithms' outer optimizers. */
#include "maml/maml.h"

static loft_module make_pooled_net(const settings *s, bool no_running_stats) {
    loft_module layers[14], *next = layers;
    int64_t side = s->size;
    for (int block = 0; block < 3; block++) {
        *next++ = loft_nn_conv2d(block ? 64 : s->channels, 64, 3, NULL);
        *next++ = loft_nn_batch_norm(
            64, LOFT_OPTIONS(loft_batch_norm_options, .no_running_stats = no_running_stats));
        *next++ = loft_nn_relu();
        *next++ = loft_nn_max_pool2d(2, NULL);
        side = (side - 2) / 2;
    }
    *next++ = loft_nn_flatten();
    *next++ = loft_nn_linear(64 * side * side, s->ways, NULL);
    return loft_nn_sequential(layers, (int)(next - layers));
}

static loft_module make_model(const settings *s) {
    bool no_stats = s->bn != LOFT_QUERY_NORM_RUNNING;
    if (s->family == SINE)
        return loft_model_mlp((int64_t[]){1, 40, 40, 1}, 4, loft_nn_relu);
    loft_model_options options = {sizeof options, .no_running_stats = no_stats};
    if (s->network == CONV3)
        return make_pooled_net(s, no_stats);
    if (s->network == RESNET8)
        return loft_model_cifar_resnet(8, s->channels, s->ways, &options);
    if (s->network == RESNET12)
        return loft_model_resnet12(s->channels, s->ways, &options);
    options.strided = s->network == CONV4_STRIDED;
    options.width = has_photos(s) ? 32 : 64;
    return loft_model_conv4(LOFT_DIMS(s->channels, s->size, s->size), s->ways, &options);
}

void make_learner(experiment *e, loft_key key) {
    const settings *s = &e->settings;
    e->model = make_model(s);
    loft_module_init(e->model, key);
    e->meta = loft_meta_new(algorithm_names[s->algorithm], e->model, s->inner_steps, s->inner_lr,
                            LOFT_OPTIONS(loft_meta_options, .norm = (loft_query_norm)s->bn,
                                         .loss = s->family == SINE ? loft_mse : NULL,
                                         .proximity = s->proximity, .damping = s->damping));
    if (s->load)
        load_model(e);
}

loft_optim make_optimizer(const experiment *e) {
    const settings *s = &e->settings;
    loft_optim outer = loft_optim_new(s->algorithm == REPTILE ? "sgd" : "adam",
                                      loft_meta_params(e->meta), s->outer_lr);
    if (s->algorithm == MAML_PLUS_PLUS && s->iterations > 0)
        loft_optim_set_schedule(outer, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                                    .period = s->iterations, .factor = 0.01));
    return outer;
}

void set_progress(const experiment *e, loft_optim outer, int64_t iteration) {
    const settings *s = &e->settings;
    double share = (double)iteration / (double)s->iterations;
    loft_meta_set_progress(e->meta, share);
    if (s->algorithm == REPTILE)
        loft_optim_set(outer, NULL, "lr", s->outer_lr * (1 - share));
}
