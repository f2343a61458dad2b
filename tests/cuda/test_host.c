/* What surrounds the back end: a cuDNN that fails, and a program with CUDA code of its own. */
#include "cuda/meta_step.h"

#include <dlfcn.h>

/* cuDNN's numbers for them. */
static const struct {
    const char *name;
    const char *when, *status;
} breakages[] = {{"SUBLIBRARY_VERSION_MISMATCH", "LOFT_SIM_PLANNING", "1002"},
                 {"SUBLIBRARY_LOADING_FAILED", "LOFT_SIM_PLANNING", "1008"},
                 {"INCOMPATIBLE_CUDART", "LOFT_SIM_PLANNING", "3006"},
                 {"SUBLIBRARY_UNAVAILABLE", "LOFT_SIM_PLANNING", "3009"},
                 {"HOST_ALLOCATION_FAILED", "LOFT_SIM_PLANNING", "4003"},
                 {"SUBLIBRARY_LOADING_FAILED", "LOFT_SIM_EXECUTION", "1008"}},
  refusals[] = {{"no engine", "LOFT_SIM_PLANNING", "3002"},
                {"not supported when it runs", "LOFT_SIM_EXECUTION", "3000"},
                {"a launch that fails", "LOFT_SIM_EXECUTION", "5003"}};

/* With no switch, float64 convolutions with this many channels go to cuDNN. */
static loft_tensor convolve(void) {
    return loft_conv2d(randn(1, LOFT_DIMS(2, 8, 5, 5)), randn(2, LOFT_DIMS(8, 8, 3, 3)),
                       randn(3, LOFT_DIMS(8)), NULL);
}

ROW_TEST(a_broken_cudnn_says_so_until_it_is_mended, breakages) {
    LOFT_SCOPE(scope);
    loft_tensor on_cpu = convolve();
    use_gpu();
    setenv(row->when, row->status, 1);
    EXPECT_ERROR(convolve(), DEVICE, row->name);
    EXPECT_ERROR(convolve(), DEVICE, "cuDNN 9");
    unsetenv(row->when);
    int64_t before = counts_now().convolutions;
    EXPECT_CLOSE(convolve(), on_cpu, 1e-13);
    ck_assert_int_eq(counts_now().convolutions, before + 1);
}
END_TEST

ROW_TEST(another_path_follows_a_plan_that_fails, refusals) {
    LOFT_SCOPE(scope);
    loft_tensor on_cpu = convolve();
    use_gpu();
    setenv(row->when, row->status, 1);
    EXPECT_CLOSE(convolve(), on_cpu, 1e-13);
    int64_t tried = counts_now().convolutions;
    ck_assert_int_eq(tried, !strcmp(row->when, "LOFT_SIM_EXECUTION"));
    EXPECT_CLOSE(convolve(), on_cpu, 1e-13);
    ck_assert_int_eq(counts_now().convolutions, tried);
}
END_TEST

static loft_tensor use_a_filter_twice(loft_task *task, void *user) {
    (void)user;
    loft_tensor x = loft_watch(loft_task_input(task, 0));
    loft_tensor w = loft_watch(randn(2, LOFT_DIMS(8, 8, 1, 1)));
    loft_tensor y = loft_conv2d(x, w, randn(3, LOFT_DIMS(8)), NULL);
    loft_tensor loss =
        loft_mean(loft_mul(loft_sin(loft_conv2d(y, w, LOFT_NONE, NULL)), loft_mul(x, y)));
    return loft_add(loft_mean(loft_square(grad_of(loss, x))),
                    loft_mean(loft_square(grad_of(loss, w))));
}

/* All three passes, in lanes, each with an addend. */
static loft_tensor run_iteration(loft_device device, uint64_t seed) {
    loft_set_default_device(device);
    LOFT_SCOPE(iteration);
    loft_mark_iteration(device);
    loft_tensor x = randn(seed, LOFT_DIMS(2, 1, 8, 3, 3));
    return loft_yield(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = use_a_filter_twice,
                                                  .inputs = &x, .input_count = 1, .lanes = 2)));
}

static const struct {
    const char *name;
    uint64_t iteration;
} onsets[] = {{"at once", 0}, {"while a graph is recorded", 1}};

ROW_TEST(plans_that_fail_in_a_loop_lose_no_addend, onsets) {
    loft_memory_set_pooling(true);
    loft_device gpu = use_gpu();
    for (uint64_t i = 0; i < 4; i++) {
        LOFT_SCOPE(scope);
        int64_t before = counts_now().convolutions;
        if (i == row->iteration)
            setenv("LOFT_SIM_EXECUTION", "3000", 1);
        loft_tensor on_gpu = run_iteration(gpu, i);
        EXPECT_CLOSE(on_gpu, run_iteration(LOFT_CPU_DEVICE, i), 1e-12);
        ck_assert_int_eq(counts_now().convolutions > before, i <= row->iteration);
    }
    ck_assert_int_eq(counts_now().graphs, 3); /* all but the first */
}
END_TEST

START_TEST(giving_back_borrowed_memory_hides_no_fault) {
    LOFT_SCOPE(scope);
    loft_device gpu = use_gpu();
    loft_tensor borrowed = loft_from_dlpack(loft_to_dlpack(VECTOR(1, 2)));
    loft_index_select(VECTOR(1, 2), 0, loft_full(LOFT_I64, LOFT_DIMS(1), 7));
    loft_release(borrowed);
    EXPECT_ERROR(loft_synchronize(gpu), INDEX, "the index 7");
}
END_TEST

START_TEST(an_upload_has_read_pinned_memory_when_it_returns) {
    LOFT_SCOPE(scope);
    use_gpu();
    setenv("LOFT_SIM_PINNED", "1", 1);
    double buffer[] = {1, 2};
    loft_tensor x = loft_from_data(LOFT_F64, LOFT_DIMS(2), buffer);
    *(volatile double *)buffer = 7;
    EXPECT_VALUES(x, 0, 1, 2);
}
END_TEST

static const struct {
    const char *name;
    int device;
} hosts[] = {{"none", -1}, {"another", 0}, {"the same", 1}};

ROW_TEST(the_threads_current_device_stays, hosts) {
    void *plugin = dlopen(getenv("LOFT_CUDA_PLUGIN"), RTLD_NOW);
    int *current = (__extension__(int *(*)(void)) dlsym(plugin, "loft_sim_current_device"))();
    *current = row->device;
    LOFT_SCOPE(scope);
    loft_set_default_device(loft_device_open("cuda:1"));
    ck_assert_int_eq(*current, row->device);
    EXPECT_VALUES(loft_matmul(VECTOR(1, 2), VECTOR(3, 4)), 0, 11);
    ck_assert_int_eq(*current, row->device);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_broken_cudnn_says_so_until_it_is_mended);
    ADD_ROWS(tests, another_path_follows_a_plan_that_fails);
    ADD_ROWS(tests, plans_that_fail_in_a_loop_lose_no_addend);
    tcase_add_test(tests, giving_back_borrowed_memory_hides_no_fault);
    tcase_add_test(tests, an_upload_has_read_pinned_memory_when_it_returns);
    ADD_ROWS(tests, the_threads_current_device_stays);
}
