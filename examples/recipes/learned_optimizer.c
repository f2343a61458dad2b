/* An optimizer that is a recurrent network, after Andrychowicz et al. (2016). It is trained by
 * gradient descent to solve random least-squares problems in few steps. */
#include <loft/loft.h>

#include <math.h>
#include <stdio.h>

enum {
    UNKNOWNS = 10,
    HIDDEN = 8,
    STEPS = 20
};

/* One GRU serves every element of the weight, and each has a memory of its own. */
static loft_tensor update_by_network(loft_update *update, loft_tensor weight, loft_tensor grad,
                                     void *user) {
    const loft_module *network = user;
    loft_tensor inputs[] = {loft_unsqueeze(grad, 1), loft_update_step(update) > 1
                                                         ? loft_update_state(update, "memory")
                                                         : LOFT_NONE};
    loft_tensor memory = loft_forward_with(loft_module_child(*network, "cell"), inputs, 2, NULL);
    loft_update_set_state(update, "memory", memory);
    loft_tensor move = loft_squeeze(loft_forward(loft_module_child(*network, "head"), memory), 1);
    return loft_sub(weight, loft_mul(loft_update_setting(update, "lr"), move));
}

typedef struct trial {
    loft_optim optim;
    bool trains;
} trial;

/* Returns the last step's loss. Training lowers the sum over all steps. */
static loft_tensor solve(loft_task *task, void *user) {
    const trial *t = user;
    loft_key key = loft_task_key(task);
    loft_tensor matrix =
        loft_normal(loft_key_fold(key, 0), LOFT_F32, LOFT_DIMS(UNKNOWNS, UNKNOWNS), 0, 1);
    loft_tensor target = loft_normal(loft_key_fold(key, 1), LOFT_F32, LOFT_DIMS(UNKNOWNS), 0, 1);
    loft_tensor start = loft_full_like(target, 0), total = loft_scalar(LOFT_F32, 0);
    LOFT_INNER(inner, loft_params_from((const char *[]){"x"}, &start, 1), t->optim);
    for (int step = 0;; step++) {
        loft_tensor loss =
            loft_mse(loft_matmul(matrix, loft_params_at(loft_inner_params(inner), 0)), target);
        total = loft_add(total, loss);
        if (step == STEPS) {
            if (t->trains)
                loft_backward(total);
            return loft_yield(loss);
        }
        loft_inner_step(inner, loss);
    }
}

static double mean_loss(trial t, int64_t problems, uint64_t seed) {
    LOFT_SCOPE(batch);
    double loss = loft_item(loft_mean(
        loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = solve, .user = &t, .count = problems,
                                    .average = true, .lanes = 8, .key = loft_key_from(seed)))));
    if (!isfinite(loss))
        loft_fail(LOFT_ERROR_NONFINITE, "solving", "it diverged, and the loss is not finite");
    return loss;
}

int main(void) {
    LOFT_SCOPE(program);
    loft_module network = loft_module_new(LOFT_OPTIONS(loft_module_def, .kind = "optimizer"));
    loft_module_add_child(network, "cell", loft_nn_gru_cell(1, HIDDEN, NULL));
    loft_module_add_child(network, "head", loft_nn_linear(HIDDEN, 1, NULL));
    loft_module_init(network, loft_key_from(1));
    loft_optim learned =
        loft_optim_custom(LOFT_OPTIONS(loft_rule, .name = "learned", .update = update_by_network,
                                       .user = &network, .state = {"memory"}),
                          LOFT_NO_PARAMS, 0.1);
    loft_optim adam = loft_adam(loft_module_params(network), 0.03);
    for (uint64_t i = 1; i <= 200 && !loft_error_status(); i++) {
        mean_loss((trial){learned, true}, 16, i);
        loft_optim_step(adam);
    }

    double best = INFINITY;
    for (int rate = 1; rate <= 5; rate++)
        best = fmin(best, mean_loss((trial){loft_sgd(LOFT_NO_PARAMS, rate / 20.0)}, 200, 0));
    double loss = mean_loss((trial){learned}, 200, 0);
    if (!loft_error_status())
        printf("loss on 200 new problems after %d steps\n  the best of five SGD rates: %.3f\n  "
               "learned: %.3f\n",
               STEPS, best, loss);
    return loft_error_status() != LOFT_OK;
}
