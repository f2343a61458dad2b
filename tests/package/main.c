/* A user's C program. One step at rate 0.1 on w^2 takes w to 0.8 w, so the gradient of the new
 * loss is 1.28 w. It also opens the device that an argument names. */
#include <loft/data.h>
#include <loft/loft.h>

#include <math.h>

static loft_tensor loss_of(loft_params weights) {
    return loft_params_dot(weights, weights);
}

int main(int argc, char **argv) {
    LOFT_SCOPE(program);
    loft_device_open(argc > 1 ? argv[1] : "cpu");
    loft_tensor start = loft_scalar(LOFT_F64, 2);
    loft_params model =
        loft_params_copy(loft_params_from((const char *[]){"w"}, &start, 1), LOFT_WITH_GRAD);
    LOFT_INNER(inner, model, loft_sgd(model, 0.1));
    loft_inner_step(inner, loss_of(loft_inner_params(inner)));
    loft_npz_save("gradient.npz", loft_params_grad(loss_of(loft_inner_params(inner)), model), NULL);
    double gradient = loft_item(loft_params_get(loft_npz_load("gradient.npz"), "w"));
    return fabs(gradient - 2.56) < 1e-12 ? 0 : 1;
}
