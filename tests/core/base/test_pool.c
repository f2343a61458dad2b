#include "core/base/pool.h"
#include "core/base/threads.h"
#include "support/expect.h"

#include <stdatomic.h>

static int64_t pooled_bytes(void) {
    return loft_memory_snapshot().kinds[LOFT_MEMORY_POOLED].bytes;
}

START_TEST(blocks_never_overlap_and_the_pool_is_bounded) {
    enum {
        HELD = 12,
        STRIDE = 4096
    };
    loft_memory_set_pooling(true);
    struct {
        unsigned char *memory;
        size_t bytes;
    } blocks[HELD] = {{0}};
    size_t live = 0, most = 0;
    for (uint64_t round = 0; round < 1500 + HELD; round++) {
        loft_key key = loft_key_from(round);
        int i = round < 1500 ? (int)loft_key_below(key, HELD) : (int)(round - 1500), intact = 1;
        for (size_t at = 0; at < blocks[i].bytes; at += STRIDE)
            intact &= blocks[i].memory[at] == i && blocks[i].memory[blocks[i].bytes - 1] == i;
        lf_pool_give(blocks[i].memory, blocks[i].bytes);
        live -= blocks[i].bytes;
        blocks[i].bytes =
            round < 1500 ? (size_t)exp2(10 + 13 * loft_key_uniform(loft_key_fold(key, 1))) : 0;
        blocks[i].memory = blocks[i].bytes ? lf_pool_take(blocks[i].bytes) : NULL;
        for (size_t at = 0; at < blocks[i].bytes; at += STRIDE)
            blocks[i].memory[at] = blocks[i].memory[blocks[i].bytes - 1] = (unsigned char)i;
        live += blocks[i].bytes;
        most = live > most ? live : most;
        ck_assert(intact && (uintptr_t)blocks[i].memory % 64 == 0);
        ck_assert_uint_le(live + (size_t)pooled_bytes(), most + most / 4 + (6 << 20));
    }
    ck_assert_int_gt(pooled_bytes(), 0);
    loft_memory_trim();
    ck_assert_int_eq(pooled_bytes(), 0);
}
END_TEST

START_TEST(a_freed_block_comes_back_unless_pooling_is_off) {
    loft_memory_set_pooling(true);
    void *first = lf_pool_take(100000);
    lf_pool_give(first, 100000);
    ck_assert_ptr_eq(lf_pool_take(100000), first);
    EXPECT_ERROR(loft_memory_set_pooling(false), SCOPE, "in use");
    lf_pool_give(first, 100000);
    loft_memory_set_pooling(false);
    lf_pool_give(lf_pool_take(100000), 100000);
    ck_assert_int_eq(pooled_bytes(), 0);
}
END_TEST

static void count_chunk(void *visits, int64_t chunk) {
    ((atomic_int *)visits)[chunk]++;
}

static void launch_kernels(void *visits, int64_t chunk) {
    (void)chunk;
    for (int i = 0; i < 100; i++)
        lf_parallel_for(50, count_chunk, visits);
}

START_TEST(every_chunk_runs_once_within_tasks) {
    loft_set_threads(1 + 3 * _i);
    static atomic_int visits[50];
    lf_parallel_tasks(5, launch_kernels, visits);
    for (int i = 0; i < 50; i++)
        ck_assert_int_eq(visits[i], 500);
    EXPECT_ERROR(loft_set_threads(-1), ARGUMENT, "-1");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, blocks_never_overlap_and_the_pool_is_bounded);
    tcase_add_test(tests, a_freed_block_comes_back_unless_pooling_is_off);
    tcase_add_loop_test(tests, every_chunk_runs_once_within_tasks, 0, 3);
}
