/* The caching allocator. A block is used again only for its own size class, so a step that repeats
 * allocates nothing after its first run. */
#include "cuda/gpu.h"

#include <stdlib.h>

/* The cache lists free blocks, latest first. A graph lists all of its own. */
typedef struct lf_block {
    struct lf_block *next;
    char *memory;
    size_t bytes;
    bool is_free;
} block;

/* Eight classes for each doubling, from 512 bytes. Without pooling the size is exact, so that
 * checkers see an overrun. */
static size_t class_size(const lf_gpu *gpu, size_t bytes) {
    size_t step = 512;
    while (step * 16 < bytes)
        step *= 2;
    bytes += bytes == 0;
    return gpu->host->is_pooling() ? (bytes + step - 1) / step * step : bytes;
}

static void set_free(lf_gpu *gpu, block *b, bool is_free) {
    int change = is_free - b->is_free;
    gpu->usage.cached_bytes += change * (int64_t)b->bytes;
    gpu->usage.cached_blocks += change;
    b->is_free = is_free;
}

static void push(block **list, block *b) {
    b->next = *list;
    *list = b;
}

static block *pop_free(block **list, size_t bytes) {
    for (; *list; list = &(*list)->next) {
        block *b = *list;
        if (b->is_free && b->bytes == bytes) {
            *list = b->next;
            return b;
        }
    }
    return NULL;
}

/* cudaFree waits for the device, which a recording does not allow. */
void lf_gpu_trim(lf_gpu *gpu) {
    for (block *b; !gpu->is_recording && (b = gpu->cache); free(b)) {
        gpu->cache = b->next;
        set_free(gpu, b, false);
        lf_gpu_check(gpu, cudaFree(b->memory), "freeing memory");
    }
}

static block *new_block(lf_gpu *gpu, size_t bytes) {
    void *memory = NULL;
    block *b = malloc(sizeof *b);
    cudaError_t result = b ? cudaMalloc(&memory, bytes) : cudaErrorMemoryAllocation;
    if (b && result == cudaErrorMemoryAllocation && gpu->cache) {
        cudaGetLastError();
        lf_gpu_trim(gpu);
        result = cudaMalloc(&memory, bytes);
    }
    gpu->usage.allocations++;
    if (!lf_gpu_check(gpu, result, "allocating") || !b) {
        free(b);
        return NULL;
    }
    *b = (block){NULL, memory, bytes, false};
    return b;
}

void *lf_gpu_take(lf_gpu *gpu, size_t bytes) {
    if (gpu->status != LOFT_OK)
        return NULL;
    bytes = class_size(gpu, bytes);
    block *b = gpu->open_graph ? pop_free(&gpu->open_graph->blocks, bytes) : NULL;
    if (!b)
        b = pop_free(&gpu->cache, bytes);
    if (!b)
        b = new_block(gpu, bytes);
    if (!b)
        return NULL;
    set_free(gpu, b, false);
    void *memory = b->memory;
    if (gpu->open_graph)
        push(&gpu->open_graph->blocks, b);
    else
        free(b);
    return memory;
}

static block *block_at(const lf_graph *graph, const void *address) {
    block *b = graph->blocks;
    while (b && (uintptr_t)address - (uintptr_t)b->memory >= b->bytes)
        b = b->next;
    return b;
}

bool lf_graph_owns(const lf_graph *graph, const void *address) {
    return block_at(graph, address);
}

void lf_gpu_give(lf_gpu *gpu, void *memory, size_t bytes) {
    block *b = NULL;
    for (const lf_graph *graph = gpu->graphs; graph && !b; graph = graph->next)
        b = block_at(graph, memory);
    if (!b) {
        b = malloc(sizeof *b);
        if (!b) {
            cudaFree(memory);
            return;
        }
        *b = (block){NULL, memory, class_size(gpu, bytes), false};
        push(&gpu->cache, b);
    }
    set_free(gpu, b, true);
    if (!gpu->host->is_pooling())
        lf_gpu_trim(gpu);
}

void lf_graph_disown(lf_gpu *gpu, lf_graph *graph) {
    for (block *b; (b = graph->blocks);) {
        graph->blocks = b->next;
        if (b->is_free)
            push(&gpu->cache, b);
        else
            free(b);
    }
}

void *lf_gpu_workspace(lf_gpu *gpu, size_t bytes) {
    if (gpu->workspace_count == LF_MOST_WORKSPACES ||
        !gpu->host->count_workspace(gpu->backend.device, (int64_t)bytes, 1)) {
        lf_gpu_fail(gpu, LOFT_ERROR_MEMORY, "no workspace");
        return NULL;
    }
    gpu->workspaces[gpu->workspace_count].bytes = bytes;
    return gpu->workspaces[gpu->workspace_count++].memory = lf_gpu_take(gpu, bytes);
}

void lf_gpu_drop_workspaces(lf_gpu *gpu, int kept) {
    while (gpu->workspace_count > kept) {
        void *memory = gpu->workspaces[--gpu->workspace_count].memory;
        size_t bytes = gpu->workspaces[gpu->workspace_count].bytes;
        gpu->host->count_workspace(gpu->backend.device, (int64_t)bytes, -1);
        if (memory)
            lf_gpu_give(gpu, memory, bytes);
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
