/* An op and a module of your own, checked by finite differences and then meta-trained in lanes.
 * The op is the periodic activation x + sin(a x)^2 / a, and the module learns its a. */
#include <loft/loft.h>

#include <stdio.h>

enum {
    WIDTH = 32
};

static loft_tensor snake_value(const loft_tensor *in, int count, void *user) {
    (void)count, (void)user;
    loft_tensor x = in[0], a = in[1];
    return loft_add(x, loft_div(loft_square(loft_sin(loft_mul(a, x))), a));
}

/* Written with ops, so it serves every order and works in lanes. x is [N,C] and a is [C]. */
static void snake_slopes(const loft_tensor *in, int count, loft_tensor y, loft_tensor grad_y,
                         const bool *wanted, loft_tensor *grads, void *user) {
    (void)count, (void)user;
    loft_tensor x = in[0], a = in[1], wave = loft_sin(loft_mul_scalar(loft_mul(a, x), 2));
    if (wanted[0])
        grads[0] = loft_mul(grad_y, loft_add_scalar(wave, 1));
    if (wanted[1]) {
        loft_tensor slope = loft_div(loft_sub(loft_mul(x, wave), loft_sub(y, x)), a);
        grads[1] = loft_sum_over(loft_mul(grad_y, slope), LOFT_DIMS(0), false);
    }
}

static loft_tensor snake(const loft_tensor *in, int count, void *user) {
    static const loft_op op = {sizeof op, "snake", snake_value, snake_slopes};
    return loft_apply(&op, in, count, user);
}

static loft_tensor snake_forward(loft_call *call, void *user) {
    return snake((loft_tensor[]){loft_call_input(call, 0), loft_call_get(call, "a")}, 2, user);
}

static loft_module snake_layer(void) {
    loft_module layer =
        loft_module_new(LOFT_OPTIONS(loft_module_def, .kind = "snake", .forward = snake_forward));
    loft_module_add_param(layer, "a", loft_full(LOFT_F32, LOFT_DIMS(WIDTH), 1));
    return layer;
}

/* Adapts to the first half of a wave's points, and is scored on the second. */
static loft_tensor fit_wave(loft_task *task, void *user) {
    const loft_module *model = user;
    loft_key key = loft_task_key(task);
    loft_tensor x = loft_uniform(loft_key_fold(key, 0), LOFT_F32, LOFT_DIMS(2, 10, 1), -3, 3);
    loft_tensor y = loft_sin(
        loft_add(x, loft_uniform(loft_key_fold(key, 1), LOFT_F32, LOFT_SCALAR, 0, 6.2832)));
    LOFT_INNER(inner, *model, loft_sgd(LOFT_NO_PARAMS, 0.02));
    loft_inner_step(
        inner, loft_mse(loft_inner_forward(inner, loft_select(x, 0, 0)), loft_select(y, 0, 0)));
    loft_tensor loss =
        loft_mse(loft_inner_forward(inner, loft_select(x, 0, 1)), loft_select(y, 0, 1));
    loft_backward(loss);
    return loft_yield(loss);
}

int main(void) {
    LOFT_SCOPE(program);
    loft_tensor trial[] = {loft_normal(loft_key_from(1), LOFT_F64, LOFT_DIMS(2, 3), 0, 1),
                           loft_uniform(loft_key_from(2), LOFT_F64, LOFT_DIMS(3), 0.5, 2)};
    if (loft_check_grad(snake, trial, 2, NULL, NULL) == LOFT_OK)
        puts("two orders of derivatives match finite differences");

    loft_module model = loft_model_mlp((int64_t[]){1, WIDTH, WIDTH, 1}, 4, snake_layer);
    loft_module_init(model, loft_key_from(3));
    loft_optim adam = loft_adam(loft_module_params(model), 0.01);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);
    for (int i = 0; i <= 300 && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        loft_tensor losses = loft_run_tasks(LOFT_OPTIONS(
            loft_batch, .run = fit_wave, .user = &model, .count = 16, .average = true, .lanes = 8));
        loft_optim_step(adam);
        if (i % 100 == 0 && !loft_error_status())
            printf("iteration %3d: loss %.3f\n", i, loft_item(loft_mean(losses)));
    }
    return loft_error_status() != LOFT_OK;
}
