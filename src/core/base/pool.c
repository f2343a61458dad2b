#include "core/base/pool.h"

#include "core/base/counters.h"
#include "core/base/error.h"
#include "core/base/locks.h"
#include "core/base/pages.h"
#include "core/base/sanitizers.h"
#include "core/base/switches.h"
#include "core/base/thread_exit.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 64,
    HEAP_OVERHEAD = 2 * ALIGNMENT, /* the C heap's header, and the gap that aligning leaves */
    LARGEST_SMALL = 32 << 10,
    SMALL_CLASSES = 56, /* class_of(LARGEST_SMALL) + 1 */
    CLASSES = 320,
    CACHE_BYTES = 2 << 20,
    POOL_SLACK = 4 << 20,
    /* From here up, blocks are mapped: the C heap would fragment and never shrink. */
    SMALLEST_MAPPED = 128 << 10,
    /* From here up, a block outgrows a core's cache, so its size matters more than its warmth. */
    SMALLEST_HUGE = 1 << 20,
    OWN_BLOCK_SEARCH = 8
};

#define LARGEST_BLOCK ((size_t)1 << 48)

/* Written into a block while it is free. */
typedef struct free_block {
    struct free_block *next;
    const void *thread; /* whose cache it may still be in */
    uint64_t freed_at;
} free_block;

static _Thread_local struct {
    free_block *blocks[SMALL_CLASSES];
    size_t bytes;
    bool enlisted;
} cache;

static struct {
    free_block *blocks[CLASSES];
    size_t pooled, in_use, most_in_use;
    uint64_t clock;
    lf_arena classed, huge;
} shared; /* under LF_LOCK_POOL */

static loft_allocator user_allocator;
static atomic_size_t blocks_from_allocator;
static bool pooling;

__attribute__((constructor(101))) static void read_pool_switch(void) {
    pooling = lf_environment_switch("LOFT_POOL", !LF_HAS_ASAN);
}

/* Sizes go up in steps of 64 bytes to 512, and then in eight steps for each doubling. */
static int class_of(size_t bytes) {
    if (bytes <= 512)
        return bytes ? (int)((bytes - 1) / ALIGNMENT) : 0;
    int top_bit = 63 - __builtin_clzll(bytes - 1);
    return 8 * (top_bit - 9) + (int)((bytes - 1) >> (top_bit - 3));
}

static size_t size_of(int size_class) {
    if (size_class < 8)
        return (size_t)(size_class + 1) * ALIGNMENT;
    return (size_t)(9 + size_class % 8) << (size_class / 8 + 5);
}

static void *allocate(size_t bytes) {
    void *memory = NULL;
    if (user_allocator.allocate) {
        memory = user_allocator.allocate(bytes, user_allocator.user);
    } else if (pooling && bytes >= SMALLEST_MAPPED) {
        memory = lf_pages_map(&shared.classed, bytes);
    } else if (posix_memalign(&memory, ALIGNMENT, bytes)) {
        memory = NULL;
    }
    if (memory)
        atomic_fetch_add(&blocks_from_allocator, 1);
    return memory;
}

static void release(void *memory, size_t bytes) {
    atomic_fetch_sub(&blocks_from_allocator, 1);
    if (user_allocator.release)
        user_allocator.release(memory, bytes, user_allocator.user);
    else if (pooling && bytes >= SMALLEST_MAPPED)
        lf_pages_unmap(memory, bytes);
    else
        free(memory);
}

static void *unlink_block(free_block **link, size_t size) {
    free_block *block = *link;
    *link = block->next;
    lf_count_bytes(LF_COUNTER_POOLED, (int64_t)size, -1);
    return block;
}

static void empty_cache(void) {
    for (int size_class = 0; size_class < SMALL_CLASSES; size_class++) {
        while (cache.blocks[size_class]) {
            free_block *block = cache.blocks[size_class];
            cache.blocks[size_class] = block->next;
            release(block, size_of(size_class));
        }
    }
    cache.bytes = 0;
}

static void retire_cache(void) {
    empty_cache();
    cache.enlisted = false;
}

/* Releases the classes that have waited longest until at most `allowed` bytes are pooled. */
static void shrink_shared(size_t allowed) {
    while (shared.pooled > allowed) {
        int stalest = -1;
        for (int i = SMALL_CLASSES; i < CLASSES; i++)
            if (shared.blocks[i] &&
                (stalest < 0 || shared.blocks[i]->freed_at < shared.blocks[stalest]->freed_at))
                stalest = i;
        if (stalest < 0)
            return;
        size_t size = size_of(stalest);
        release(unlink_block(&shared.blocks[stalest], size), size);
        shared.pooled -= size;
    }
}

static free_block **prefer_own_block(free_block **first) {
    free_block **link = first;
    for (int i = 0; *link && i < OWN_BLOCK_SEARCH; i++, link = &(*link)->next)
        if ((*link)->thread == &cache)
            return link;
    return first;
}

/* Before new memory is asked for, the pool shrinks to keep its bound, or to nothing. */
static void make_room(size_t size, bool entirely) {
    size_t in_use = shared.in_use + size;
    size_t most = in_use > shared.most_in_use ? in_use : shared.most_in_use;
    size_t allowed = entirely ? 0 : most + most / 4 + POOL_SLACK - in_use;
    lf_holes_shrink(&shared.huge, allowed - (shared.pooled < allowed ? shared.pooled : allowed));
    shrink_shared(allowed - shared.huge.hole_bytes);
}

static bool is_huge(size_t bytes) {
    return bytes >= SMALLEST_HUGE && !user_allocator.allocate;
}

static void *take_large(size_t bytes) {
    int size_class = class_of(bytes);
    size_t size = is_huge(bytes) ? bytes : size_of(size_class);
    void *memory = NULL;
    lf_lock(LF_LOCK_POOL);
    if (is_huge(bytes)) {
        memory = lf_holes_take(&shared.huge, size);
        make_room(size, false); /* a hole can have grown */
    } else if (shared.blocks[size_class]) {
        memory = unlink_block(prefer_own_block(&shared.blocks[size_class]), size);
        shared.pooled -= size;
    }
    for (int attempt = 0; !memory && attempt < 2; attempt++) {
        if (attempt > 0 && !shared.pooled && !shared.huge.hole_bytes)
            break;
        make_room(size, attempt > 0);
        memory = is_huge(bytes) ? lf_pages_map(&shared.huge, size) : allocate(size);
    }
    shared.in_use += memory ? size : 0;
    if (shared.in_use > shared.most_in_use)
        shared.most_in_use = shared.in_use;
    lf_unlock(LF_LOCK_POOL);
    return memory;
}

static void give_huge(void *memory, size_t bytes) {
    lf_lock(LF_LOCK_POOL);
    lf_holes_give(&shared.huge, memory, bytes);
    shared.in_use -= bytes;
    lf_unlock(LF_LOCK_POOL);
}

static void give_large(free_block *block, int size_class) {
    size_t size = size_of(size_class);
    lf_lock(LF_LOCK_POOL);
    *block = (free_block){shared.blocks[size_class], &cache, ++shared.clock};
    shared.blocks[size_class] = block;
    shared.in_use -= size;
    shared.pooled += size;
    lf_count_bytes(LF_COUNTER_POOLED, (int64_t)size, 1);
    lf_unlock(LF_LOCK_POOL);
}

void *lf_pool_take(size_t bytes) {
    if (bytes > LARGEST_BLOCK)
        return NULL;
    if (!pooling)
        return allocate(bytes ? bytes : 1);
    int size_class = class_of(bytes);
    if (bytes > LARGEST_SMALL)
        return take_large(bytes);
    free_block *block = cache.blocks[size_class];
    if (!block)
        return allocate(size_of(size_class));
    cache.blocks[size_class] = block->next;
    cache.bytes -= size_of(size_class);
    return block;
}

void lf_pool_give(void *memory, size_t bytes) {
    if (!memory)
        return;
    int size_class = class_of(bytes);
    if (!pooling) {
        release(memory, bytes ? bytes : 1);
    } else if (is_huge(bytes)) {
        give_huge(memory, bytes);
    } else if (bytes > LARGEST_SMALL) {
        give_large(memory, size_class);
    } else if (cache.bytes + size_of(size_class) > CACHE_BYTES) {
        release(memory, size_of(size_class));
    } else {
        if (!cache.enlisted) {
            cache.enlisted = true;
            lf_at_thread_exit(retire_cache);
        }
        ((free_block *)memory)->next = cache.blocks[size_class];
        cache.blocks[size_class] = memory;
        cache.bytes += size_of(size_class);
    }
}

int64_t lf_pool_footprint(size_t bytes) {
    if (is_huge(bytes))
        return (int64_t)lf_whole_pages(bytes);
    return (int64_t)(size_of(class_of(bytes)) + HEAP_OVERHEAD);
}

bool lf_is_pooling(void) {
    return pooling;
}

void lf_pool_trim(void) {
    empty_cache();
    lf_lock(LF_LOCK_POOL);
    shrink_shared(0);
    lf_holes_shrink(&shared.huge, 0);
    lf_arena_trim(&shared.classed);
    lf_arena_trim(&shared.huge);
    shared.most_in_use = shared.in_use;
    lf_unlock(LF_LOCK_POOL);
}

size_t lf_pool_blocks(void) {
    return atomic_load(&blocks_from_allocator);
}

void lf_pool_set_pooling(bool enabled) {
    assert(lf_pool_blocks() == 0);
    pooling = enabled;
}

void lf_pool_set_allocator(const loft_allocator *allocator) {
    assert(lf_pool_blocks() == 0);
    user_allocator = *allocator;
}

void *lf_new_uninitialised(size_t bytes) {
    void *memory = lf_pool_take(bytes);
    if (!memory)
        lf_fail(LOFT_ERROR_MEMORY, "loft", "out of memory for %zu bytes of bookkeeping", bytes);
    return memory;
}

void *lf_new(size_t bytes) {
    void *memory = lf_new_uninitialised(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *lf_new_copy(const void *original, size_t bytes) {
    void *memory = lf_new_uninitialised(bytes);
    return memory ? memcpy(memory, original, bytes) : NULL;
}
