#include "bench.h"

#include <math.h>

enum {
    UNROLL_BATCHES = 16
};

const workload workloads[WORKLOADS] = {
    {"sine", SINE, {1, {1}}, 1, 10, 10, 1, 0.01, 25, 0.00996},
    {"omniglot-paper", STRIDED4, {3, {1, 28, 28}}, 5, 5, 5, 1, 0.4, 32, 9.99},
    {"omniglot-higher", POOLED3, {3, {1, 28, 28}}, 5, 25, 75, 5, 0.1, 32, 430},
    {"mini-imagenet", POOLED4, {3, {3, 84, 84}}, 5, 5, 75, 5, 0.01, 4, 88.7},
    {"reweight", RESNET8, {3, {1, 28, 28}}, 10, 100, 100, 1, 0.1, 1, 14.9},
    {"long-unroll", MLP, {1, {784}}, 10, 64, 256, 500, 0.01, 1, 26.5},
    {"siren", SIREN, {1, {2}}, 1, 784, 784, 3, 0.01, 16, 34.7},
    {"distill", CONVNET, {3, {3, 32, 32}}, 10, 10, 100, 10, 0.01, 1, 117},
    {"language", GPT2, {0}, 2048, 4, 4, 2, 0.001, 1, 146},
};

static const double SIREN_FREQUENCY = 30;

static loft_tensor shifted_sine(loft_call *call, void *user) {
    (void)user;
    loft_tensor y = loft_call_child(call, "linear", loft_call_input(call, 0));
    return loft_sin(loft_mul_scalar(loft_add(y, loft_call_get(call, "shift")), SIREN_FREQUENCY));
}

static loft_module sine_layer(int64_t in) {
    loft_module layer = loft_module_new(
        LOFT_OPTIONS(loft_module_def, .kind = "sine layer", .forward = shifted_sine));
    loft_module_add_param(layer, "shift", loft_full(LOFT_F32, LOFT_DIMS(128), 0));
    loft_module_add_child(layer, "linear", loft_nn_linear(in, 128, NULL));
    return layer;
}

/* SIREN's weights are uniform within 1 / in for the first layer, and sqrt(6 / in) / frequency for
 * the others. */
static void draw_siren_weights(loft_module model, loft_key key) {
    loft_params weights = loft_params_select(loft_module_params(model), "*.weight");
    for (int i = 0; i < loft_params_count(weights); i++) {
        loft_tensor weight = loft_params_at(weights, i);
        loft_dims shape = loft_shape(weight);
        double in = (double)shape.at[1], bound = i ? sqrt(6 / in) / SIREN_FREQUENCY : 1 / in;
        loft_assign(weight,
                    loft_uniform(loft_key_fold(key, (uint64_t)i), LOFT_F32, shape, -bound, bound));
    }
}

static loft_module averaging_block(int64_t in) {
    return LOFT_SEQUENTIAL(
        loft_nn_conv2d(in, 128, 3, LOFT_OPTIONS(loft_conv_options, .pad = 1)),
        loft_nn_instance_norm(128, LOFT_OPTIONS(loft_instance_norm_options, .affine = true)),
        loft_nn_relu(), loft_nn_avg_pool2d(2, NULL));
}

static loft_module unpadded_block(int64_t in) {
    return LOFT_SEQUENTIAL(
        loft_nn_conv2d(in, 64, 3, NULL),
        loft_nn_batch_norm(64, LOFT_OPTIONS(loft_batch_norm_options, .no_running_stats = true)),
        loft_nn_relu(), loft_nn_max_pool2d(2, NULL));
}

static loft_module make_model(const workload *w) {
    const loft_model_options *options =
        LOFT_OPTIONS(loft_model_options, .no_running_stats = true, .strided = w->net == STRIDED4,
                     .width = w->net == POOLED4 ? 32 : 0);
    switch (w->net) {
    case SINE:
        return loft_model_mlp((int64_t[]){1, 40, 40, 1}, 4, loft_nn_relu);
    case MLP:
        return loft_model_mlp((int64_t[]){784, 128, 10}, 3, loft_nn_tanh);
    case POOLED3:
        return LOFT_SEQUENTIAL(unpadded_block(1), unpadded_block(64), unpadded_block(64),
                               loft_nn_flatten(), loft_nn_linear(64, w->outputs, NULL));
    case RESNET8:
        return loft_model_cifar_resnet(8, 1, w->outputs, options);
    case SIREN:
        return LOFT_SEQUENTIAL(sine_layer(2), sine_layer(128), sine_layer(128), sine_layer(128),
                               sine_layer(128), loft_nn_linear(128, w->outputs, NULL));
    case CONVNET:
        return LOFT_SEQUENTIAL(averaging_block(3), averaging_block(128), averaging_block(128),
                               loft_nn_flatten(), loft_nn_linear(2048, w->outputs, NULL));
    default:
        return loft_model_conv4(w->example, w->outputs, options);
    }
}

static void draw_set(loft_tensor *set, const workload *w, loft_dtype dtype, int64_t sets,
                     int64_t rows, loft_key key) {
    LOFT_SCOPE(data);
    loft_dims shape = {w->example.count + 2,
                       {sets, rows, w->example.at[0], w->example.at[1], w->example.at[2]}};
    loft_tensor x = loft_normal(key, dtype, shape, 0, 1),
                logits = loft_full(dtype, LOFT_DIMS(sets, rows, w->outputs), 0);
    set[0] = loft_yield(x);
    loft_key next = loft_key_fold(key, 0);
    set[1] = loft_yield(w->net == SINE    ? loft_sin(x)
                        : w->net == SIREN ? loft_uniform(next, dtype, loft_shape(logits), 0, 1)
                                          : loft_categorical(next, logits));
}

void prepare_job(job *j, loft_dtype dtype) {
    const workload *w = j->workload;
    j->weigher =
        LOFT_SEQUENTIAL(loft_model_mlp((int64_t[]){1, 100, 1}, 3, loft_nn_relu), loft_nn_sigmoid());
    loft_module_init(j->weigher, loft_key_from(1));
    loft_module_cast(j->weigher, dtype);
    j->lr = loft_parameter(loft_scalar(dtype, w->lr));
    if (w->net == GPT2) {
        prepare_language(j, dtype);
        return;
    }
    j->model = make_model(w);
    loft_module_init(j->model, loft_key_from(0));
    if (w->net == SIREN)
        draw_siren_weights(j->model, loft_key_from(4));
    loft_module_cast(j->model, dtype);
    j->optim = loft_sgd(loft_module_params(j->model), w->lr);
    if (w->net == MLP) {
        loft_optim_set(j->optim, NULL, "momentum", 0.9);
        loft_optim_set_tensor(j->optim, NULL, "lr", j->lr);
    }
    draw_set(&j->inputs[XS], w, dtype, w->net == MLP ? UNROLL_BATCHES : j->tasks, w->support,
             loft_key_from(2));
    /* A SIREN is scored on the image that it was fitted to. */
    draw_set(&j->inputs[XQ], w, dtype, j->tasks, w->query, loft_key_from(w->net == SIREN ? 2 : 3));
}

static loft_tensor maml_task(loft_task *task, void *user) {
    const job *j = user;
    bool is_siren = j->workload->net == SIREN;
    loft_tensor (*loss)(loft_tensor, loft_tensor) =
        is_siren || j->workload->net == SINE ? loft_mse : loft_cross_entropy;
    loft_tensor xs = loft_task_input(task, XS), ys = loft_task_input(task, YS);
    LOFT_INNER_WITH(inner, j->model, j->optim, .adapt = is_siren ? "*.shift" : NULL);
    for (int64_t step = 0; step < j->steps; step++)
        loft_inner_step(inner, loss(loft_inner_forward(inner, xs), ys));
    loft_backward(
        loss(loft_inner_forward(inner, loft_task_input(task, XQ)), loft_task_input(task, YQ)));
    return LOFT_NONE;
}

static loft_params run_maml(const job *j) {
    loft_params params = loft_module_params(j->model);
    loft_params_clear_grads(params);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = maml_task, .user = (void *)j,
                                .inputs = j->inputs, .input_count = INPUTS,
                                .lanes = (int)j->lanes));
    return loft_params_stored_grads(params);
}

static loft_tensor input(const job *j, int which, int64_t set) {
    return loft_select(j->inputs[which], 0, set);
}

static loft_tensor weigh_losses(loft_tensor x, loft_tensor each, void *user) {
    (void)x;
    return loft_squeeze(loft_forward(((const job *)user)->weigher, loft_unsqueeze(each, 1)), 1);
}

static loft_params run_reweight(const job *j) {
    return loft_reweight_grads(LOFT_OPTIONS(loft_reweighting, .model = j->model, .optim = j->optim,
                                            .x = input(j, XS, 0), .y = input(j, YS, 0),
                                            .x_clean = input(j, XQ, 0), .y_clean = input(j, YQ, 0)),
                               weigh_losses, (void *)j, loft_module_params(j->weigher));
}

static loft_tensor unroll_step(loft_inner inner, int64_t step, void *user) {
    const job *j = user;
    loft_tensor logits = loft_inner_forward(inner, input(j, XS, step % UNROLL_BATCHES));
    loft_inner_step(inner, loft_cross_entropy(logits, input(j, YS, step % UNROLL_BATCHES)));
    return LOFT_NONE;
}

static loft_params run_unroll(const job *j) {
    LOFT_INNER(inner, j->model, j->optim);
    loft_inner_unroll(inner, LOFT_OPTIONS(loft_unroll, .step = unroll_step, .user = (void *)j,
                                          .steps = j->steps, .states = j->states));
    loft_tensor loss =
        loft_cross_entropy(loft_inner_forward(inner, input(j, XQ, 0)), input(j, YQ, 0));
    loft_params learned = loft_params_merge(loft_params_from((const char *[]){"lr"}, &j->lr, 1),
                                            loft_module_params(j->model));
    return loft_params_yield(loft_params_grad(loss, learned));
}

static loft_params run_distill(const job *j) {
    loft_tensor images = loft_watch(input(j, XS, 0)), labels = input(j, YS, 0);
    LOFT_INNER_WITH(inner, j->model, j->optim, .start = LOFT_START_DETACHED);
    for (int64_t step = 0; step < j->steps; step++)
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, images), labels));
    loft_tensor loss =
        loft_cross_entropy(loft_inner_forward(inner, input(j, XQ, 0)), input(j, YQ, 0));
    return loft_params_yield(
        loft_params_grad(loss, loft_params_from((const char *[]){"images"}, &images, 1)));
}

static const char *const input_names[INPUTS] = {"xs", "ys", "xq", "yq"};

loft_params job_data(const job *j) {
    return loft_params_from(input_names, j->inputs, INPUTS);
}

static loft_params all_inputs(const job *j) {
    loft_params models =
        loft_params_merge(loft_params_rename(loft_module_params(j->model), "", "model."),
                          loft_params_rename(loft_module_params(j->weigher), "", "weigher."));
    return loft_params_merge(loft_params_merge(job_data(j), models),
                             loft_params_from((const char *[]){"lr"}, &j->lr, 1));
}

static loft_params run_on(loft_params inputs, void *user) {
    job j = *(const job *)user;
    for (int i = 0; i < INPUTS; i++)
        j.inputs[i] = loft_params_get(inputs, input_names[i]);
    return run_job(&j);
}

void record_job(job *j) {
    j->replay = loft_replay_record(run_on, all_inputs(j), j);
}

loft_params run_job(const job *j) {
    if (j->replay.id)
        return loft_replay_run(j->replay, all_inputs(j));
    return j->workload->net == RESNET8   ? run_reweight(j)
           : j->workload->net == MLP     ? run_unroll(j)
           : j->workload->net == GPT2    ? run_language(j)
           : j->workload->net == CONVNET ? run_distill(j)
                                         : run_maml(j);
}
