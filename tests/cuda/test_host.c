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
    tcase_add_test(tests, an_upload_has_read_pinned_memory_when_it_returns);
    ADD_ROWS(tests, the_threads_current_device_stays);
}
