#include "core/scratch.h"

#include "core/pool.h"
#include "core/tally.h"
#include "loft/memory.h"

static void count(size_t bytes, int sign) {
    lf_tally_block(LF_TALLY_LIVE, (int64_t)bytes, sign);
    lf_tally_block(LF_TALLY_KINDS + LOFT_MEMORY_TEMPORARY, (int64_t)bytes, sign);
}

void *lf_scratch_take(size_t bytes) {
    void *memory = lf_within_limit((int64_t)bytes) ? lf_pool_take(bytes) : NULL;
    if (memory)
        count(bytes, 1);
    return memory;
}

void lf_scratch_give(void *memory, size_t bytes) {
    if (memory)
        count(bytes, -1);
    lf_pool_give(memory, bytes);
}
