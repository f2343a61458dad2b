/* Small launches that share one: what that saves, and that no dependence is lost. */
#include "cuda/meta_step.h"

static int64_t launches(loft_device gpu) {
    return loft_device_counts_of(gpu).launches;
}

static loft_params make_weights(int count) {
    loft_params all = table_of_one("large", loft_parameter(randn(0, LOFT_DIMS(400, 400))));
    for (int i = 1; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        loft_tensor weight = loft_parameter(randn((uint64_t)i, LOFT_DIMS(i, 3)));
        all = loft_params_merge(all, table_of_one(name, weight));
    }
    return all;
}

static const struct { const char *name; } rules[] = {{"sgd"}, {"adam"}, {"rmsprop"}};

/* The first step also fills the state that a fault would leave. */
static loft_params step_twice(const char *rule, loft_device device, int64_t *cost) {
    loft_set_default_device(device);
    loft_params weights = make_weights(20), grads = loft_params_detach(make_weights(20));
    loft_optim optim = loft_optim_new(rule, weights, 0.1);
    loft_optim_set(optim, "w1*", "lr", 0.2);
    loft_optim_step_from(optim, grads);
    *cost = launches(device);
    loft_optim_step_from(optim, grads);
    *cost = launches(device) - *cost;
    return weights;
}

ROW_TEST(a_step_over_all_tensors_is_one_launch, rules) {
    LOFT_SCOPE(scope);
    int64_t cost;
    loft_params on_cpu = step_twice(row->name, LOFT_CPU_DEVICE, &cost);
    EXPECT_TABLES(step_twice(row->name, use_gpu(), &cost), on_cpu, 1e-14);
    ck_assert_int_eq(cost, 1);
}
END_TEST

/* Launches until the steps have run, and for their derivative. */
static void count_inner_steps(int steps, loft_device gpu, int64_t *costs) {
    LOFT_SCOPE(scope);
    loft_params weights = make_weights(20), grads = loft_params_detach(make_weights(20));
    loft_optim sgd = loft_sgd(weights, 0.1);
    loft_optim_set(sgd, NULL, "weight_decay", 0.5);
    loft_inner inner = loft_inner_open_params(weights, sgd, NULL);
    costs[0] = launches(gpu);
    for (int step = 0; step < steps; step++) {
        loft_inner_step_from(inner, grads);
        launches(gpu);
    }
    costs[0] = launches(gpu) - costs[0];
    loft_tensor loss = loft_params_dot(loft_inner_params(inner), grads);
    costs[1] = launches(gpu);
    loft_params slopes = loft_params_grad(loss, weights);
    costs[1] = launches(gpu) - costs[1];
    EXPECT_TABLES(slopes, loft_params_scale(grads, scalar(pow(0.95, steps))), 1e-14);
}

START_TEST(an_inner_step_and_its_derivative_take_one_launch_each) {
    loft_device gpu = use_gpu();
    int64_t short_run[2], long_run[2];
    count_inner_steps(1, gpu, short_run);
    count_inner_steps(3, gpu, long_run);
    ck_assert_int_eq(long_run[0], 3);
    ck_assert_int_le(long_run[1] - short_run[1], 2);
}
END_TEST

enum {
    SIDE = 4,
    REGISTERS = 6
};

/* Each result is of any earlier ones, as they lie or seen in another way. */
static loft_tensor random_op(const loft_tensor *from, loft_key key) {
    loft_tensor x = from[loft_key_below(loft_key_fold(key, 0), REGISTERS)];
    loft_tensor y = from[loft_key_below(loft_key_fold(key, 1), REGISTERS)];
    int64_t place = loft_key_below(loft_key_fold(key, 2), SIDE);
    switch (loft_key_below(key, 9)) {
    case 0:
        return loft_sin(x);
    case 1:
        return loft_sub(x, loft_mul_scalar(y, 0.5));
    case 2:
        return loft_mul(loft_tanh(x), loft_select(y, 0, place));
    case 3:
        return loft_add(x, loft_mean_over(y, LOFT_DIMS(0), true));
    case 4:
        return loft_sub(loft_mean(y), x);
    case 5:
        return loft_mul(x, loft_unsqueeze(loft_cos(loft_select(y, 0, place)), 1));
    case 6:
        return loft_add(loft_sin(x), loft_transpose(y, 0, 1));
    case 7:
        return loft_concat(
            (loft_tensor[]){loft_slice(x, 0, place, SIDE, 1), loft_slice(y, 0, 0, place, 1)}, 2, 0);
    default:
        return place ? loft_cos(y) : loft_tanh(loft_linear(x, y, loft_select(x, 0, 1)));
    }
}

static loft_tensor run_random_ops(loft_task *task, void *key) {
    loft_tensor registers[REGISTERS];
    for (int i = 0; i < REGISTERS; i++)
        registers[i] = i % 2 ? randn((uint64_t)i, LOFT_DIMS(SIDE, SIDE))
                             : loft_mul_scalar(loft_task_input(task, 0), i + 1);
    for (uint64_t i = 0; i < 60; i++) {
        loft_tensor *replaced = &registers[i * 5 % REGISTERS], old = *replaced;
        {
            LOFT_SCOPE(op);
            *replaced = loft_yield(random_op(registers, loft_key_fold(*(loft_key *)key, i)));
        }
        loft_release(old);
    }
    return loft_stack(registers, REGISTERS, 0);
}

static loft_tensor run_batch(uint64_t seed, loft_device device) {
    loft_set_default_device(device);
    loft_key key = loft_key_from(seed);
    loft_tensor inputs = randn(seed, LOFT_DIMS(2, SIDE, SIDE));
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = run_random_ops, .user = &key,
                                       .inputs = &inputs, .input_count = 1,
                                       .lanes = 1 + (int)(seed % 2)));
}

static const struct { const char *name; } orders[] = {{"ascending"}, {"descending"}};

ROW_TEST(random_runs_of_small_ops_give_the_cpus_results, orders) {
    setenv("LOFT_SIM_ORDER", row->name, 1);
    loft_device gpu = use_gpu();
    for (uint64_t seed = 0; seed < 20; seed++) {
        LOFT_SCOPE(scope);
        EXPECT_CLOSE(run_batch(seed, gpu), run_batch(seed, LOFT_CPU_DEVICE), 1e-9);
    }
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_step_over_all_tensors_is_one_launch);
    tcase_add_test(tests, an_inner_step_and_its_derivative_take_one_launch_each);
    ADD_ROWS(tests, random_runs_of_small_ops_give_the_cpus_results);
}
