/* Second-order MAML: learn weights that fit any sine wave after one step on ten points. */
#include <loft/loft.h>

#include <stdio.h>

typedef struct learner {
    loft_module model;
    loft_optim sgd;
} learner;

static loft_tensor draw(loft_task *task, int use, int64_t rows, double low, double high) {
    loft_key key = loft_key_fold(loft_task_key(task), (uint64_t)use);
    return loft_uniform(key, LOFT_F32, LOFT_DIMS(rows, 1), low, high);
}

/* One task. loft runs it for each of the batch, on all cores. */
static loft_tensor adapt_and_test(loft_task *task, void *user) {
    const learner *l = user;
    loft_tensor amplitude = draw(task, 0, 1, 0.1, 5), phase = draw(task, 1, 1, 0, 3.14159);
    loft_tensor xs = draw(task, 2, 10, -5, 5), xq = draw(task, 3, 10, -5, 5);
    loft_tensor ys = loft_mul(amplitude, loft_sin(loft_sub(xs, phase)));
    loft_tensor yq = loft_mul(amplitude, loft_sin(loft_sub(xq, phase)));

    LOFT_INNER(inner, l->model, l->sgd); /* a functional copy, open until the function returns */
    loft_inner_step(inner, loft_mse(loft_inner_forward(inner, xs), ys));
    loft_tensor loss = loft_mse(loft_inner_forward(inner, xq), yq);
    loft_backward(loss);     /* through the step, into the model */
    return loft_yield(loss); /* the fast weights and their graph end here */
}

int main(void) {
    LOFT_SCOPE(program);
    learner l = {.model = loft_model_mlp((int64_t[]){1, 40, 40, 1}, 4, loft_nn_relu)};
    loft_module_init(l.model, loft_key_from(1));
    l.sgd = loft_sgd(loft_module_params(l.model), 0.01);
    loft_optim adam = loft_adam(loft_module_params(l.model), 1e-3);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);

    for (int i = 0; i <= 5000 && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        loft_tensor losses =
            loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = adapt_and_test, .user = &l, .count = 25,
                                        .average = true, .lanes = 13));
        loft_optim_step(adam);
        if (i % 1000 == 0 && !loft_error_status())
            printf("iteration %4d: loss %.3f\n", i, loft_item(loft_mean(losses)));
    }
    return loft_error_status() != LOFT_OK;
}
