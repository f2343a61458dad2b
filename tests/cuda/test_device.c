/* Opening a GPU, moving to it, its memory, its failures, and what a step costs it. */
#include "cuda/meta_step.h"

START_TEST(opening_says_what_is_missing) {
    EXPECT_ERROR(loft_device_open("gpu"), ARGUMENT, "not cpu, cuda or cuda:N");
    EXPECT_ERROR(loft_device_open("cuda:-1"), ARGUMENT, "\"cuda:-1\"");
    EXPECT_ERROR(loft_device_open("cuda:2"), DEVICE, "no such device: this machine has 2");
    setenv("LOFT_SIM_DRIVER", "0", 1);
    EXPECT_ERROR(loft_device_open("cuda"), DEVICE, "no NVIDIA driver");
    setenv("LOFT_SIM_DRIVER", "12040", 1);
    EXPECT_ERROR(loft_device_open("cuda"), DEVICE, "too old: it has CUDA 12.4");
    setenv("LOFT_CUDA_CONV", "fast", 1);
    EXPECT_ERROR(loft_device_open("cuda"), DEVICE, "\"fast\", not own, cudnn or im2col");
    setenv("LOFT_CUDA_PLUGIN", "./absent.so", 1);
    EXPECT_ERROR(loft_device_open("cuda"), DEVICE, "absent.so");
    EXPECT_ERROR(loft_set_default_device((loft_device){5}), ARGUMENT,
                 "not the id of an open device");
}
END_TEST

START_TEST(moves_are_explicit_and_differentiable) {
    LOFT_SCOPE(scope);
    loft_device first = loft_device_open("cuda"), second = loft_device_open("cuda:1");
    loft_tensor x = loft_watch(VECTOR(1, 2)), moved = loft_to(x, first);
    EXPECT_ERROR(loft_add(x, moved), DEVICE, "two devices, ");
    EXPECT_ERROR(loft_mul(loft_to(x, second), moved), DEVICE, "cuda:1");
    loft_tensor slope = grad_of(loft_sum(loft_pow_scalar(loft_to(moved, second), 3)), x);
    ck_assert_str_eq(loft_device_name(loft_device_of(slope)), "cpu");
    EXPECT_VALUES(slope, 1e-15, 3, 12);
    EXPECT_VALUES(grad_of(loft_sum(slope), x), 1e-15, 6, 12);
}
END_TEST

START_TEST(a_moved_model_gives_the_cpus_meta_gradient) {
    LOFT_SCOPE(scope);
    learner l = make_learner();
    loft_params on_cpu = meta_gradient(draw_tasks(3, 1), &l);
    loft_module_to(l.model, use_gpu());
    loft_params on_gpu = meta_gradient(draw_tasks(3, 1), &l);
    ck_assert_int_gt(counts_now().convolutions, 0);
    EXPECT_TABLES(on_gpu, on_cpu, 1e-12);
}
END_TEST

typedef enum distribution {
    UNIFORM,
    NORMAL,
    PERMUTATION,
    CATEGORICAL
} distribution;

static loft_tensor draw(distribution from, loft_dtype dtype) {
    loft_key key = loft_key_from(5);
    if (from == UNIFORM)
        return loft_uniform(key, dtype, LOFT_DIMS(7, 33), 0, 1);
    if (from == NORMAL)
        return loft_normal(key, dtype, LOFT_DIMS(7, 33), 0, 1);
    if (from == PERMUTATION)
        return loft_permutation(key, 100);
    return loft_categorical(key, randn(1, LOFT_DIMS(50, 4)));
}

static const struct {
    const char *name;
    distribution from;
    loft_dtype dtype;
} draws[] = {{"uniform float32", UNIFORM, LOFT_F32}, {"uniform float64", UNIFORM, LOFT_F64},
             {"normal float32", NORMAL, LOFT_F32},   {"normal float64", NORMAL, LOFT_F64},
             {"permutation", PERMUTATION, LOFT_I64}, {"categorical", CATEGORICAL, LOFT_I64}};

ROW_TEST(random_numbers_are_the_cpus, draws) {
    LOFT_SCOPE(scope);
    loft_tensor on_cpu = draw(row->from, row->dtype);
    loft_device gpu = use_gpu();
    ck_assert_int_eq(loft_device_of(draw(row->from, row->dtype)).id, gpu.id);
    EXPECT_CLOSE(draw(row->from, row->dtype), on_cpu, 0);
}
END_TEST

/* Of the third meta-step: Adam's first has no state to read. */
static sim_counts count_steady_step(int64_t tasks, loft_device gpu) {
    LOFT_SCOPE(scope);
    learner l = make_learner();
    loft_params data = draw_tasks(tasks, 1);
    sim_counts before = {0};
    loft_device_counts own = {0};
    for (int i = 0; i < 3; i++) {
        LOFT_SCOPE(step);
        before = counts_now();
        own = loft_device_counts_of(gpu);
        meta_gradient(data, &l);
        loft_optim_step(l.adam);
    }
    sim_counts after = counts_now();
    ck_assert_int_eq(loft_device_counts_of(gpu).launches - own.launches,
                     after.queued - before.queued);
    return (sim_counts){after.queued - before.queued,
                        after.synchronizations - before.synchronizations,
                        after.allocations - before.allocations, after.frees - before.frees};
}

static const struct { const char *name; } convolution_paths[] = {{"own"}, {"cudnn"}, {"im2col"}};

ROW_TEST(a_step_costs_the_same_for_4_tasks_and_32, convolution_paths) {
    setenv("LOFT_CUDA_CONV", row->name, 1);
    loft_device gpu = use_gpu();
    sim_counts few = count_steady_step(4, gpu), many = count_steady_step(32, gpu);
    ck_assert_int_gt(few.queued, 50);
    ck_assert_int_eq(many.queued, few.queued);
    ck_assert_int_eq(few.synchronizations + few.allocations + few.frees, 0);
    ck_assert_int_eq(many.synchronizations + many.allocations + many.frees, 0);
}
END_TEST

START_TEST(the_cache_is_reported_and_given_up_when_memory_runs_out) {
    loft_memory_set_pooling(true);
    setenv("LOFT_SIM_MEMORY", "3500000", 1);
    loft_device gpu = use_gpu();
    LOFT_SCOPE(scope);
    loft_release(loft_full(LOFT_F32, LOFT_DIMS(1 << 19), 1));
    loft_memory_report report = loft_memory_snapshot();
    ck_assert_int_ge(report.kinds[LOFT_MEMORY_POOLED].bytes, 2 << 20);
    ck_assert_int_eq(report.devices[gpu.id].bytes, 0);
    ck_assert_int_eq(report.devices[gpu.id].peak_bytes, 2 << 20);
    loft_tensor larger = loft_full(LOFT_F32, LOFT_DIMS(3 << 18), 1);
    ck_assert_int_eq(counts_now().frees, 1);
    EXPECT_ERROR(loft_exp(larger), MEMORY, "no memory on cuda:0 for 3145728 bytes");
    loft_memory_set_limit((3 << 20) + 100);
    EXPECT_ERROR(loft_sum(larger), MEMORY, "a kernel's workspace");
    loft_memory_set_limit(0);
    EXPECT_VALUES(loft_sum(larger), 0, 3 << 18);
}
END_TEST

START_TEST(a_bad_label_is_reported_late_and_changes_nothing) {
    LOFT_SCOPE(scope);
    use_gpu();
    learner l = make_learner();
    loft_params data = draw_tasks(2, 1);
    meta_gradient(data, &l);
    loft_optim_step(l.adam);
    loft_params weights = loft_params_detach(loft_module_params(l.model)),
                state = loft_params_select(loft_optim_state(l.adam), "*exp_avg*");
    meta_gradient(
        loft_params_merge(data, table_of_one("y", loft_full(LOFT_I64, LOFT_DIMS(2, 3), 7))), &l);
    loft_optim_step(l.adam);
    EXPECT_OK();
    EXPECT_ERROR(loft_item(scalar(1)), INDEX, "the label 7 is outside [0, 3)");
    EXPECT_TABLES(loft_module_params(l.model), weights, 0);
    EXPECT_TABLES(loft_params_select(loft_optim_state(l.adam), "*exp_avg*"), state, 0);
}
END_TEST

START_TEST(after_a_sticky_fault_calls_fail_at_once) {
    LOFT_SCOPE(scope);
    loft_device gpu = use_gpu();
    learner l = make_learner();
    meta_gradient(draw_tasks(2, 1), &l);
    setenv("LOFT_SIM_FAULT", "1", 1);
    scalar(1);
    EXPECT_ERROR(loft_synchronize(gpu), DEVICE,
                 "the device has failed, until the program restarts");
    sim_counts before = counts_now();
    int64_t bytes = loft_live_bytes();
    EXPECT_ERROR(loft_optim_step(l.adam), DEVICE, "the device has failed");
    EXPECT_ERROR(scalar(1), DEVICE, "the device has failed");
    ck_assert_int_eq(counts_now().queued, before.queued);
    ck_assert_int_eq(loft_live_bytes(), bytes);
    loft_set_default_device(LOFT_CPU_DEVICE);
    EXPECT_VALUES(loft_sum(VECTOR(1, 2)), 0, 3);
}
END_TEST

/* The limit strikes at each point of the optimizer's step in turn. */
START_TEST(an_update_that_runs_out_of_memory_changes_no_weight) {
    LOFT_SCOPE(scope);
    use_gpu();
    learner l = make_learner();
    meta_gradient(draw_tasks(2, 1), &l);
    loft_params weights = loft_params_detach(loft_module_params(l.model));
    int failures = 0;
    for (int64_t room = 0;
         !loft_memory_set_limit(loft_live_bytes() + room) && loft_optim_step(l.adam);
         room += 16, failures++) {
        LOFT_SCOPE(attempt);
        ck_assert_int_eq(loft_clear_error(), LOFT_ERROR_MEMORY);
        loft_memory_set_limit(0);
        EXPECT_TABLES(loft_module_params(l.model), weights, 0);
    }
    ck_assert_int_gt(failures, 20);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, opening_says_what_is_missing);
    tcase_add_test(tests, moves_are_explicit_and_differentiable);
    tcase_add_test(tests, a_moved_model_gives_the_cpus_meta_gradient);
    ADD_ROWS(tests, random_numbers_are_the_cpus);
    ADD_ROWS(tests, a_step_costs_the_same_for_4_tasks_and_32);
    tcase_add_test(tests, the_cache_is_reported_and_given_up_when_memory_runs_out);
    tcase_add_test(tests, a_bad_label_is_reported_late_and_changes_nothing);
    tcase_add_test(tests, after_a_sticky_fault_calls_fail_at_once);
    tcase_add_test(tests, an_update_that_runs_out_of_memory_changes_no_weight);
}
