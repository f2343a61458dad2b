#include "core/backend/scratch.h"

#include "core/base/counters.h"
#include "core/base/pool.h"

void *lf_scratch_take(size_t bytes) {
    void *memory = lf_within_limit((int64_t)bytes) ? lf_pool_take(bytes) : NULL;
    if (memory)
        lf_count_block(0, (int64_t)bytes, 1);
    return memory;
}

void lf_scratch_give(void *memory, size_t bytes) {
    if (memory)
        lf_count_block(0, (int64_t)bytes, -1);
    lf_pool_give(memory, bytes);
}
