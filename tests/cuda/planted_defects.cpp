/* The stand-in must catch each of these mistakes, and pass the same code without it. */
#include "cuda/planted.hpp"

namespace {

/* out[0] = 1 + 2 + ... + COUNT. Only the first `waiting` threads go to the barrier. */
__global__ void sum_up(float *out, int waiting) {
    __shared__ float terms[COUNT];
    terms[threadIdx.x] = (float)threadIdx.x + 1;
    if ((int)threadIdx.x < waiting)
        __syncthreads();
    for (int i = 0; threadIdx.x == 0 && i < COUNT; i++)
        *out = (i ? *out : 0) + terms[i];
}

struct target {
    float *elements;
};

__global__ void fill(target out) {
    out.elements[threadIdx.x] = 7;
}

constexpr float SUM = COUNT * (COUNT + 1) / 2.0F;

void fill_block_of(int count) {
    float *out = on_device(count);
    launch_blocks(1, fill, target{out});
    ck_assert_float_eq(first_of(out), 7);
}

} // namespace

static const struct {
    const char *name;
    const char *order;
    bool has_barrier, is_right;
} sums[] = {{"ascending, no barrier", "ascending", false, false},
            {"ascending", "ascending", true, true},
            {"descending, no barrier", "descending", false, true},
            {"descending", "descending", true, true}};

ROW_TEST(a_missing_barrier_gives_a_wrong_sum_in_one_order, sums) {
    setenv("LOFT_SIM_ORDER", row->order, 1);
    float *out = on_device(1);
    launch_blocks(1, sum_up, out, row->has_barrier ? COUNT : 0);
    ck_assert_int_eq(first_of(out) == SUM, row->is_right);
}
END_TEST

START_TEST(a_barrier_that_some_threads_skip_is_named) {
    expect_death(
        [] {
            float *out = on_device(1);
            launch_blocks(1, sum_up, out, COUNT / 2);
            first_of(out);
        },
        SIGABRT, "not every thread has reached the barrier");
}
END_TEST

START_TEST(a_result_arrives_only_with_a_synchronisation) {
    float *out = on_device(COUNT), value = 0;
    ck_assert_float_nan(first_of(out));
    launch_blocks(1, fill, target{out});
    cudaMemcpyAsync(&value, out, sizeof value, cudaMemcpyDeviceToHost, stream);
    ck_assert_float_eq(value, 0);
    cudaStreamSynchronize(stream);
    ck_assert_float_eq(value, 7);
}
END_TEST

START_TEST(an_overrun_is_caught) {
    fill_block_of(COUNT);
    expect_death([] { fill_block_of(COUNT - 1); }, SIGABRT, "written outside its block");
    expect_death([] { fill_block_of(COUNT - 4); }, SIGSEGV, "");
}
END_TEST

START_TEST(host_and_device_cannot_touch_each_others_memory) {
    expect_death(
        [] {
            float on_host[COUNT];
            on_device(1);
            launch_blocks(1, fill, target{on_host});
        },
        SIGABRT, "host pointer");
    expect_death(
        [] {
            float *out = on_device(COUNT);
            first_of(out);
            *(volatile float *)out = 1;
        },
        SIGSEGV, "");
    expect_death(
        [] {
            float *out = on_device(COUNT);
            cudaFree(out);
            launch_blocks(1, fill, target{out});
            cudaStreamSynchronize(stream);
        },
        SIGABRT, "has been freed");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_missing_barrier_gives_a_wrong_sum_in_one_order);
    tcase_add_test(tests, a_barrier_that_some_threads_skip_is_named);
    tcase_add_test(tests, a_result_arrives_only_with_a_synchronisation);
    tcase_add_test(tests, an_overrun_is_caught);
    tcase_add_test(tests, host_and_device_cannot_touch_each_others_memory);
}
