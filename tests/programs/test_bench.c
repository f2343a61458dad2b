/* loft-bench: what it computes, and the figures that it prints. */
#include "loft/data.h"
#include "programs/run.h"

enum {
    TASKS = 3
};

static loft_tensor squared_error(loft_params weights, loft_tensor x, loft_tensor y) {
    for (int layer = 0; layer < 3; layer++) {
        loft_tensor weight = loft_transpose(loft_params_at(weights, 2 * layer), 0, 1);
        x = loft_add(loft_matmul(layer ? loft_relu(x) : x, weight),
                     loft_params_at(weights, 2 * layer + 1));
    }
    return loft_mean(loft_square(loft_sub(x, y)));
}

static loft_tensor input(loft_params dump, const char *name, int task) {
    return loft_select(loft_params_get(dump, name), 0, task);
}

/* The sum of the tasks' query losses, each after one step at the rate 0.01. */
static double meta_loss(loft_params dump, loft_params start) {
    LOFT_SCOPE(scope);
    loft_params weights = loft_params_copy(start, LOFT_WITH_GRAD);
    double sum = 0;
    for (int task = 0; task < TASKS; task++) {
        loft_tensor loss = squared_error(weights, input(dump, "xs", task), input(dump, "ys", task));
        loft_params adapted =
            loft_params_add_scaled(weights, -0.01, loft_params_grad(loss, weights));
        sum += loft_item(squared_error(adapted, input(dump, "xq", task), input(dump, "yq", task)));
    }
    return sum;
}

START_TEST(the_timed_gradient_matches_finite_differences) {
    enter_scratch_folder();
    run_ok(formatted("loft-bench sine --dtype f64 --tasks %d --dump dump", TASKS));
    LOFT_SCOPE(scope);
    loft_params dump = loft_safetensors_load("dump");
    loft_params weights = loft_params_select(dump, "model/*");
    loft_tensor gradient = loft_params_flatten(loft_params_select(dump, "grad/*"));
    loft_tensor direction = randn(1, loft_shape(gradient));
    loft_params step = loft_params_unflatten(direction, weights);
    const double h = 1e-7;
    double ahead = meta_loss(dump, loft_params_add_scaled(weights, h, step));
    double behind = meta_loss(dump, loft_params_add_scaled(weights, -h, step));
    EXPECT_CLOSE(loft_sum(loft_mul(gradient, direction)), scalar((ahead - behind) / (2 * h)), 1e-6);
}
END_TEST

/* A step and its query take 6 passes over the first layer and 12 over each other one, and a pass
 * has a multiplication and an addition for each weight and example. The speed is printed to a
 * tenth. */
START_TEST(the_speed_is_the_work_over_the_time) {
    enter_scratch_folder();
    const char *out = run_ok("loft-bench sine --tasks 50 --seconds 0");
    const double tasks = 50, examples = 10, passes = 6 * 40 + 12 * (40 * 40 + 40);
    double ms = number_after(out, "\"ms\": ");
    ck_assert_double_eq_tol(number_after(out, "\"gflops\": "),
                            2 * tasks * examples * passes / 1e6 / ms, 0.06);
}
END_TEST

/* The rate's gradient needs each step's momentum, of 784 x 128 floats in the first layer. */
START_TEST(the_peak_memory_has_room_for_what_an_unroll_must_store) {
    enter_scratch_folder();
    const char *out = run_ok("loft-bench long-unroll --steps 20 --seconds 0");
    double idle = number_after(out, "\"idle_mib\": ");
    ck_assert_double_gt(idle, 0);
    ck_assert_double_gt(number_after(out, "\"peak_mib\": ") - idle,
                        20 * 784 * 128 * 4.0 / (1 << 20));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_timed_gradient_matches_finite_differences);
    tcase_add_test(tests, the_speed_is_the_work_over_the_time);
    if (!LF_IS_SANITIZED)
        tcase_add_test(tests, the_peak_memory_has_room_for_what_an_unroll_must_store);
}
