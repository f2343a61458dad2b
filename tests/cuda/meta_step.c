#include "cuda/meta_step.h"

#include <dlfcn.h>

loft_device use_gpu(void) {
    loft_device gpu = loft_device_open("cuda");
    loft_set_default_device(gpu);
    EXPECT_OK();
    return gpu;
}

sim_counts counts_now(void) {
    const sim_counts *counts =
        dlsym(dlopen(getenv("LOFT_CUDA_PLUGIN"), RTLD_NOW), "loft_sim_counts");
    ck_assert_ptr_nonnull(counts);
    return counts ? *counts : (sim_counts){0};
}

learner make_learner(void) {
    learner l = {seeded(
        LOFT_SEQUENTIAL(
            loft_nn_conv2d(1, 2, 3, NULL),
            loft_nn_batch_norm(2, LOFT_OPTIONS(loft_batch_norm_options, .no_running_stats = true)),
            loft_nn_relu(), loft_nn_max_pool2d(2, NULL), loft_nn_flatten(),
            loft_nn_linear(8, 3, NULL)),
        1)};
    l.sgd = loft_sgd(loft_module_params(l.model), 0.1);
    l.adam = loft_adam(loft_module_params(l.model), 0.01);
    return l;
}

loft_params draw_tasks(int64_t tasks, uint64_t seed) {
    loft_tensor y =
        loft_categorical(loft_key_from(seed), loft_full(LOFT_F64, LOFT_DIMS(tasks, 3, 3), 0));
    return loft_params_merge(table_of_one("x", randn(seed, LOFT_DIMS(tasks, 3, 1, 6, 6))),
                             table_of_one("y", y));
}

static loft_tensor adapt(loft_task *task, void *user) {
    const learner *l = user;
    loft_tensor x = loft_task_input(task, 0), y = loft_task_input(task, 1);
    LOFT_INNER(inner, l->model, l->sgd);
    for (int step = 0; step < 2; step++)
        loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), y));
    loft_backward(loft_cross_entropy(loft_inner_forward(inner, loft_sin(x)), y));
    return LOFT_NONE;
}

loft_params meta_gradient(loft_params data, void *of_learner) {
    loft_params params = loft_module_params(((const learner *)of_learner)->model);
    loft_tensor inputs[] = {loft_params_get(data, "x"), loft_params_get(data, "y")};
    loft_params_clear_grads(params);
    loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = adapt, .user = of_learner, .inputs = inputs,
                                .input_count = 2, .lanes = (int)loft_size(inputs[0], 0)));
    return loft_params_stored_grads(params);
}
