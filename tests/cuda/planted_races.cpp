/* sim/races.c must name each of these races, and pass the same kernel without one. */
#include "cuda/planted.hpp"

namespace {

enum mistake {
    NONE,
    NO_BARRIER_BEFORE_A_READ,
    NO_BARRIER_BEFORE_A_WRITE,
    ONE_RESULT_FOR_ALL_BLOCKS,
    READS_ANOTHER_BLOCKS_RESULT,
    ONLY_THE_FIRST_BLOCK_WRITES
};

/* Every thread writes the same number, so no order of the threads would show a race. */
__global__ void pass_around(float *out, mistake planted) {
    __shared__ float terms[COUNT];
    float sum = planted == READS_ANOTHER_BLOCKS_RESULT && blockIdx.x == 1 ? 0 * out[0] : 0;
    for (int round = 0; round < 2; round++) {
        if (planted != ONLY_THE_FIRST_BLOCK_WRITES || blockIdx.x == 0)
            terms[threadIdx.x] = 1;
        if (planted != NO_BARRIER_BEFORE_A_READ)
            __syncthreads();
        sum += terms[(threadIdx.x + 1) % COUNT];
        if (planted != NO_BARRIER_BEFORE_A_WRITE)
            __syncthreads();
    }
    if (threadIdx.x == 0)
        out[planted == ONE_RESULT_FOR_ALL_BLOCKS ? 0 : blockIdx.x] = sum;
}

float result_with(mistake planted) {
    float *out = on_device(2);
    launch_blocks(2, pass_around, out, planted);
    return first_of(out);
}

} // namespace

static const struct {
    const char *name;
    mistake planted;
    const char *message;
} races[] = {{"a read too soon", NO_BARRIER_BEFORE_A_READ, "two threads of a block race"},
             {"a write too soon", NO_BARRIER_BEFORE_A_WRITE, "two threads of a block race"},
             {"two writers", ONE_RESULT_FOR_ALL_BLOCKS, "two blocks race"},
             {"a writer and a reader", READS_ANOTHER_BLOCKS_RESULT, "two blocks race"},
             {"stale shared memory", ONLY_THE_FIRST_BLOCK_WRITES, "that it has not written"}};

ROW_TEST(a_race_is_named, races) {
    ck_assert_float_eq(result_with(NONE), 2);
    expect_death([row] { result_with(row->planted); }, SIGABRT, row->message);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_race_is_named);
}
