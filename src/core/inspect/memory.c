/* The user's control of memory: trimming it, limiting it and choosing where it comes from. */
#include "core/base/counters.h"
#include "core/base/error.h"
#include "core/base/options.h"
#include "core/base/pool.h"
#include "core/base/threads.h"
#include "core/device/device.h"

#include <inttypes.h>

void loft_memory_trim(void) {
    for (int device = 1; device < lf_device_count(); device++)
        lf_backend_of(device)->trim(lf_backend_of(device));
    lf_threads_stop();
    lf_pool_trim();
}

static bool check_no_blocks(void) {
    loft_memory_trim();
    size_t blocks = lf_pool_blocks();
    if (blocks == 0)
        return true;
    return LF_REFUSE(SCOPE,
                     "%zu blocks are in use: close every scope, release what was kept, and let "
                     "other threads that used loft end",
                     blocks);
}

loft_status loft_memory_set_pooling(bool enabled) {
    LF_ENTER();
    if (!check_no_blocks())
        return lf_status();
    lf_pool_set_pooling(enabled);
    return LOFT_OK;
}

loft_status loft_memory_set_allocator(const loft_allocator *allocator) {
    LF_ENTER();
    loft_allocator given;
    if (!lf_read_options(&given, sizeof given, allocator, __func__) || !check_no_blocks())
        return lf_status();
    if (allocator && (!given.allocate || !given.release))
        return LF_FAIL(ARGUMENT, "an allocator needs both of its functions");
    lf_pool_set_allocator(&given);
    return LOFT_OK;
}

loft_status loft_memory_set_limit(int64_t bytes) {
    if (bytes < 0)
        return LF_FAIL(ARGUMENT, "the limit %" PRId64 " is negative", bytes);
    lf_memory_limit = bytes;
    return LOFT_OK;
}
