/* The caching allocator. A block is used again only for its own size class, and the oldest free one
 * goes first. So a step that repeats soon allocates nothing, and gets the same addresses. */
#include "cuda/gpu.h"

#include <search.h>
#include <stdlib.h>

typedef struct lf_block block;

typedef struct lf_size_class {
    size_t bytes;
    block *free; /* a skew heap, with the oldest at the top */
    struct lf_size_class *next;
} size_class;

struct lf_block {
    char *memory;
    size_t bytes;
    int64_t number;                /* it rises with each allocation from the driver */
    lf_store *owner;               /* null for the cache */
    size_class *home, *in_cache;   /* its class in the owner, and in the cache */
    block *left, *right, *sibling; /* in the heap, and among the owner's or the retired */
    int64_t iteration;             /* in which it was last taken */
    bool is_free;
};

/* Eight classes for each doubling, from 512 bytes. Without pooling the size is exact, so that
 * checkers see an overrun. */
static size_t class_size(const lf_gpu *gpu, size_t bytes) {
    size_t step = 512;
    while (step * 16 < bytes)
        step *= 2;
    bytes += bytes == 0;
    return gpu->host->is_pooling() ? (bytes + step - 1) / step * step : bytes;
}

static int by_size(const void *first, const void *second) {
    size_t x = ((const size_class *)first)->bytes, y = ((const size_class *)second)->bytes;
    return (x > y) - (x < y);
}

/* Null after a failure. */
static size_class *class_in(lf_gpu *gpu, lf_store *store, size_t bytes) {
    size_class **known = tfind(&(size_class){bytes}, &store->class_index, by_size);
    if (known)
        return *known;
    size_class *added = malloc(sizeof *added);
    if (added)
        *added = (size_class){bytes, .next = store->classes};
    if (added && tsearch(added, &store->class_index, by_size))
        return store->classes = added;
    free(added);
    lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
    return NULL;
}

/* Blocks that overlap are equal. */
static int by_address(const void *first, const void *second) {
    const block *a = first, *b = second;
    uintptr_t x = (uintptr_t)a->memory, y = (uintptr_t)b->memory;
    return (x >= y + b->bytes) - (y >= x + a->bytes);
}

static block *block_at(const lf_gpu *gpu, const void *address) {
    block **found = tfind(&(block){(char *)address, 1}, &gpu->block_index, by_address);
    return found ? *found : NULL;
}

static block *merged(block *a, block *b) {
    block *top = NULL, **link = &top;
    while (a && b) {
        block *older = a->number < b->number ? a : b;
        b = older == a ? b : a;
        a = older->right;
        older->right = older->left;
        *link = older;
        link = &older->left;
    }
    *link = a ? a : b;
    return top;
}

static void set_free(lf_gpu *gpu, block *b, bool is_free) {
    int change = is_free - b->is_free;
    gpu->usage.cached_bytes += change * (int64_t)b->bytes;
    gpu->usage.cached_blocks += change;
    b->is_free = is_free;
}

static void push_free(lf_gpu *gpu, block *b) {
    set_free(gpu, b, true);
    b->left = b->right = NULL;
    b->home->free = merged(b->home->free, b);
}

static block *pop_free(lf_gpu *gpu, size_class *from) {
    block *b = from->free;
    if (b) {
        from->free = merged(b->left, b->right);
        set_free(gpu, b, false);
    }
    return b;
}

/* cudaFree waits for the device, which a recording does not allow. */
void lf_gpu_trim(lf_gpu *gpu) {
    if (gpu->is_recording || gpu->is_behind)
        return;
    for (size_class *each = gpu->cache.classes; each; each = each->next) {
        for (block *b; (b = pop_free(gpu, each)); free(b)) {
            gpu->frees++;
            tdelete(b, &gpu->block_index, by_address);
            lf_gpu_check(gpu, cudaFree(b->memory), "freeing memory");
        }
    }
}

static block *new_block(lf_gpu *gpu, size_class *in_cache) {
    void *memory = NULL;
    cudaError_t result = cudaMalloc(&memory, in_cache->bytes);
    if (result == cudaErrorMemoryAllocation && gpu->usage.cached_blocks > 0) {
        cudaGetLastError();
        lf_gpu_trim(gpu);
        result = cudaMalloc(&memory, in_cache->bytes);
    }
    gpu->usage.allocations++;
    block *b = lf_gpu_check(gpu, result, "allocating") ? malloc(sizeof *b) : NULL;
    if (b)
        *b = (block){memory, in_cache->bytes, gpu->usage.allocations, NULL, in_cache, in_cache};
    if (b && tsearch(b, &gpu->block_index, by_address))
        return b;
    if (result == cudaSuccess)
        cudaFree(memory);
    free(b);
    lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no memory");
    return NULL;
}

static block *take_unowned(lf_gpu *gpu, size_t bytes, bool can_reuse) {
    size_class *in_cache = class_in(gpu, &gpu->cache, bytes);
    if (!in_cache)
        return NULL;
    return can_reuse && in_cache->free ? pop_free(gpu, in_cache) : new_block(gpu, in_cache);
}

static block *take_for(lf_gpu *gpu, lf_store *owner, size_t bytes, bool uses_cache) {
    size_class *home = class_in(gpu, owner, bytes);
    if (home && home->free)
        return pop_free(gpu, home);
    block *b = home ? take_unowned(gpu, bytes, uses_cache) : NULL;
    if (b) {
        b->owner = owner;
        b->home = home;
        b->sibling = owner->blocks;
        owner->blocks = b;
    }
    return b;
}

static void *take(lf_gpu *gpu, lf_store *owner, size_t bytes, bool uses_cache) {
    if (gpu->status != LOFT_OK)
        return NULL;
    bytes = class_size(gpu, bytes);
    block *b = owner ? take_for(gpu, owner, bytes, uses_cache) : take_unowned(gpu, bytes, true);
    if (!b)
        return NULL;
    b->iteration = gpu->iteration;
    return b->memory;
}

void *lf_gpu_take(lf_gpu *gpu, size_t bytes) {
    return take(gpu, gpu->open_store, bytes, true);
}

void *lf_gpu_take_apart(lf_gpu *gpu, lf_store *store, size_t bytes) {
    return take(gpu, store, bytes, false);
}

void lf_gpu_give(lf_gpu *gpu, void *memory) {
    block *b = block_at(gpu, memory);
    if (gpu->iteration && b->iteration != gpu->iteration && !b->owner) {
        b->sibling = gpu->retired;
        gpu->retired = b;
        return;
    }
    push_free(gpu, b);
    if (!gpu->host->is_pooling())
        lf_gpu_trim(gpu);
}

void lf_gpu_end_retirement(lf_gpu *gpu) {
    for (; gpu->retired; gpu->retired = gpu->retired->sibling)
        push_free(gpu, gpu->retired);
}

bool lf_store_owns(const lf_gpu *gpu, const lf_store *store, const void *address) {
    const block *b = block_at(gpu, address);
    return b && b->owner == store;
}

void lf_store_empty(lf_gpu *gpu, lf_store *store) {
    for (block *b = store->blocks; b; b = b->sibling) {
        b->owner = NULL;
        b->home = b->in_cache;
        if (b->is_free)
            push_free(gpu, b);
    }
    tdestroy(store->class_index, free);
    *store = (lf_store){0};
}

void *lf_gpu_workspace(lf_gpu *gpu, size_t bytes) {
    if (gpu->workspace_count == LF_MOST_WORKSPACES ||
        !(gpu->is_late || gpu->host->count_workspace(gpu->backend.device, (int64_t)bytes, 1))) {
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no workspace");
        return NULL;
    }
    lf_workspace *added = &gpu->workspaces[gpu->workspace_count++];
    *added =
        (lf_workspace){gpu->workspace_store ? lf_gpu_take_apart(gpu, gpu->workspace_store, bytes)
                                            : lf_gpu_take(gpu, bytes),
                       bytes, !gpu->is_late};
    return added->memory;
}

void lf_gpu_drop_workspaces(lf_gpu *gpu, int kept) {
    while (gpu->workspace_count > kept) {
        const lf_workspace *last = &gpu->workspaces[--gpu->workspace_count];
        if (last->is_counted)
            gpu->host->count_workspace(gpu->backend.device, (int64_t)last->bytes, -1);
        if (last->memory)
            lf_gpu_give(gpu, last->memory);
    }
}

lf_array lf_gpu_scratch(lf_gpu *gpu, const lf_array *like, const int *order, int lanes) {
    lf_array array = *like;
    int64_t count = 1;
    for (int i = array.rank - 1; i >= 0; i--) {
        array.stride[order ? order[i] : i] = count;
        count *= array.shape[order ? order[i] : i];
    }
    array.lane_stride = lanes > 1 ? count : 0;
    array.data = lf_gpu_workspace(gpu, (size_t)(count * lanes * lf_dtype_size(array.dtype)));
    return array;
}
