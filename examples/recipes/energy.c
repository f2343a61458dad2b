/* A deep energy model, after higher's example. It scores an input together with a guess at the
 * logits, and predicts by descending on the guess. Training goes through that descent. */
#include <loft/loft.h>

#include <stdio.h>

enum {
    CLASSES = 3,
    DESCENT_STEPS = 5
};

/* The context adapts a tensor that is no weight of the model, inside the model's forward. */
static loft_tensor descend(loft_call *call, void *user) {
    const loft_optim *sgd = user;
    loft_tensor x = loft_call_input(call, 0);
    loft_tensor start = loft_full(LOFT_F32, LOFT_DIMS(loft_size(x, 0), CLASSES), 0);
    LOFT_INNER(inner, loft_params_from((const char *[]){"guess"}, &start, 1), *sgd);
    for (int step = 0; step < DESCENT_STEPS; step++) {
        loft_tensor guess = loft_params_get(loft_inner_params(inner), "guess");
        loft_tensor both = loft_concat((loft_tensor[]){x, guess}, 2, 1);
        loft_inner_step(inner, loft_sum(loft_call_child(call, "energy", both)));
    }
    return loft_yield(loft_params_get(loft_inner_params(inner), "guess"));
}

/* Points [count,2] on the arms of a spiral, and their arms. */
static loft_tensor draw_points(loft_key key, int64_t count, loft_tensor *arms) {
    *arms =
        loft_categorical(loft_key_fold(key, 0), loft_full(LOFT_F32, LOFT_DIMS(count, CLASSES), 0));
    loft_tensor radius = loft_uniform(loft_key_fold(key, 1), LOFT_F32, LOFT_DIMS(count), 0.5, 3);
    loft_tensor angle =
        loft_add(radius, loft_mul_scalar(loft_cast(*arms, LOFT_F32), 6.2832 / CLASSES));
    return loft_stack(
        (loft_tensor[]){loft_mul(radius, loft_cos(angle)), loft_mul(radius, loft_sin(angle))}, 2,
        1);
}

int main(void) {
    LOFT_SCOPE(program);
    loft_optim sgd = loft_sgd(LOFT_NO_PARAMS, 1);
    loft_module model = loft_module_new(
        LOFT_OPTIONS(loft_module_def, .kind = "energy model", .forward = descend, .user = &sgd));
    loft_module_add_child(model, "energy",
                          loft_model_mlp((int64_t[]){2 + CLASSES, 32, 32, 1}, 4, loft_nn_tanh));
    loft_module_init(model, loft_key_from(1));
    loft_optim adam = loft_adam(loft_module_params(model), 0.01);
    loft_optim_set(adam, NULL, "refuse_nonfinite", 1);

    for (int i = 0; i <= 300 && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        loft_tensor arms,
            logits = loft_forward(model, draw_points(loft_key_from((uint64_t)i), 100, &arms));
        loft_backward(loft_cross_entropy(logits, arms));
        loft_optim_step(adam);
        loft_tensor hits = loft_cast(loft_equal(loft_argmax(logits, 1), arms), LOFT_F32);
        if (i % 100 == 0 && !loft_error_status())
            printf("iteration %3d: %.0f of 100 new points right\n", i, loft_item(loft_sum(hits)));
    }
    return loft_error_status() != LOFT_OK;
}
