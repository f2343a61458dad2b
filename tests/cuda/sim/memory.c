/* Device memory. A block starts as 0xFF bytes, which are NaN, and ends within 16 bytes of a guard
 * page. Its address is never used again. */
#include "cuda/sim/sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ARENA_BYTES ((size_t)1 << 40)

enum {
    PAGE = 4096,
    ALIGNMENT = 16,
    MOST_BLOCKS = 1 << 24
};

typedef struct block {
    char *pages, *start, *end, *guard;
    struct block *next_open;
    int device;
    bool is_live, is_open, is_filled;
} block;

static char *arena;
static block *blocks, *open_blocks; /* the first in order of address */
static _Atomic int block_count;
static int64_t live_bytes;

static void *reserve(void *at, size_t bytes, int access) {
    void *memory = mmap(at, bytes, access,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
    if (memory == MAP_FAILED)
        sim_defect("cannot map %zu bytes", bytes);
    return memory;
}

static size_t round_up(size_t bytes, size_t step) {
    return (bytes + step - 1) / step * step;
}

void *sim_allocate(int device, size_t bytes) {
    if (!arena) {
        arena = reserve(NULL, ARENA_BYTES, PROT_NONE);
        blocks = reserve(NULL, MOST_BLOCKS * sizeof *blocks, PROT_READ | PROT_WRITE);
    }
    if (bytes > (size_t)(sim_switch_number("LOFT_SIM_MEMORY", (int64_t)80 << 30) - live_bytes))
        return NULL;
    char *pages = block_count > 0 ? blocks[block_count - 1].guard + PAGE : arena;
    char *guard = pages + round_up(bytes, PAGE), *start = guard - round_up(bytes, ALIGNMENT);
    if (block_count == MOST_BLOCKS || !sim_is_device_address(guard))
        sim_defect("it has run out of addresses");
    blocks[block_count] = (block){pages, start, start + bytes, guard, NULL, device, true};
    block_count++;
    live_bytes += (int64_t)bytes;
    return start;
}

bool sim_is_device_address(const void *address) {
    return arena && (uintptr_t)address - (uintptr_t)arena < ARENA_BYTES;
}

/* Smaller words are taken for numbers: heaps, stacks and position-independent code lie higher. */
bool sim_is_host_address(const void *address) {
    uintptr_t word = (uintptr_t)address;
    unsigned char is_resident;
    return word >> 45 && !(word >> 47) && !sim_is_device_address(address) &&
           mincore((char *)address - word % PAGE, 1, &is_resident) == 0;
}

static block *live_block(const void *address, int device, const char *what) {
    if (!sim_is_device_address(address))
        sim_defect("%s is not in device memory", what);
    int low = 0;
    for (int high = block_count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(blocks[middle].pages <= (const char *)address ? &low : &high) = middle;
    }
    if (!blocks[low].is_live)
        sim_defect("%s has been freed", what);
    if (device >= 0 && blocks[low].device != device)
        sim_defect("%s is on another device", what);
    return &blocks[low];
}

void sim_require_device(const void *memory, int64_t bytes, int device, const char *what) {
    const block *b = live_block(memory, device, what);
    if ((const char *)memory < b->start || bytes > b->end - (const char *)memory)
        sim_defect("%s overruns its block", what);
}

void sim_free(void *memory) {
    block *b = live_block(memory, -1, "what cudaFree was given");
    if (memory != b->start)
        sim_defect("cudaFree was given the middle of a block");
    reserve(b->pages, (size_t)(b->guard - b->pages) + PAGE, PROT_NONE);
    b->is_live = false;
    live_bytes -= b->end - b->start;
}

void sim_open(const void *address, int device) {
    block *b = live_block(address, device, "an argument");
    if (b->is_open)
        return;
    if (mprotect(b->pages, (size_t)(b->guard - b->pages), PROT_READ | PROT_WRITE))
        sim_defect("cannot open a block");
    if (!b->is_filled)
        memset(b->pages, 0xFF, (size_t)(b->guard - b->pages));
    b->is_filled = b->is_open = true;
    b->next_open = open_blocks;
    open_blocks = b;
}

static bool is_untouched(const char *from, const char *to) {
    while (from < to && *from == (char)0xFF)
        from++;
    return from == to;
}

void sim_close_all(void) {
    for (block *b; (b = open_blocks); b->is_open = false) {
        open_blocks = b->next_open;
        if (!is_untouched(b->end, b->guard) ||
            !is_untouched(b->start - b->pages > 64 ? b->start - 64 : b->pages, b->start))
            sim_defect("a kernel has written outside its block");
        mprotect(b->pages, (size_t)(b->guard - b->pages), PROT_NONE);
    }
}
