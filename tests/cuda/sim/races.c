/* Finds races exactly, if the kernels are compiled with -fsanitize=thread and linked with these
 * functions in place of the sanitizer's own.
 *
 * A *phase* is a block's work from one barrier to the next. Two threads race if they touch one
 * byte, at least one of them writes, and they are in one phase or in different blocks. */
#include "cuda/sim/sim.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAGE = 512,
    SEVERAL = UINT16_MAX
};

/* Phases start at 1. */
typedef struct history {
    uint32_t first_read, last_read, last_write;
    uint16_t reader, writer; /* in the last phase of each */
} history;

typedef struct page {
    uintptr_t number;
    history bytes[PAGE];
} page;

static void *pages;
static page *recent[256];
static uint32_t phase, first_phase; /* the latter of this block */
static _Thread_local bool is_in_grid;

static int by_number(const void *first, const void *second) {
    uintptr_t x = *(const uintptr_t *)first, y = *(const uintptr_t *)second;
    return (x > y) - (x < y);
}

static history *history_of(uintptr_t address) {
    uintptr_t number = address / PAGE;
    page **cached = &recent[number % (sizeof recent / sizeof *recent)];
    if (!*cached || (*cached)->number != number) {
        page **known = tfind(&number, &pages, by_number);
        *cached = known ? *known : calloc(1, sizeof(page));
        if (!*cached)
            sim_defect("no memory to look for races");
        (*cached)->number = number;
        tsearch(*cached, &pages, by_number);
    }
    return &(*cached)->bytes[address % PAGE];
}

static bool is_of_another_block(uint32_t when) {
    return when > 0 && when < first_phase;
}

/* Each block has shared memory of its own, which starts with nothing in it. */
static void touch_byte(history *h, bool writes, bool is_global, bool is_first) {
    uint16_t self = (uint16_t)threadIdx.x;
    if ((h->last_write == phase && h->writer != self) ||
        (writes && h->last_read == phase && h->reader != self))
        sim_defect("two threads of a block race, with no barrier between them");
    if (is_global &&
        (is_of_another_block(h->last_write) || (writes && is_of_another_block(h->first_read))))
        sim_defect("two blocks race");
    if (is_first && !writes && is_of_another_block(h->last_write))
        sim_defect("a block reads shared memory that it has not written");
    if (writes) {
        h->last_write = phase;
        h->writer = self;
        return;
    }
    h->reader = h->last_read == phase && h->reader != self ? SEVERAL : self;
    h->last_read = phase;
    h->first_read = h->first_read ? h->first_read : phase;
}

static void touch(const void *address, size_t bytes, bool writes) {
    if (!is_in_grid || sim_is_on_a_stack(address))
        return;
    bool is_global = sim_is_device_address(address);
    for (size_t i = 0; i < bytes; i++)
        touch_byte(history_of((uintptr_t)address + i), writes, is_global, i == 0);
}

void sim_begin_phase(bool begins_block) {
    is_in_grid = true;
    phase++;
    first_phase = begins_block ? phase : first_phase;
}

void sim_end_grid(void) {
    is_in_grid = false;
    phase = 0;
    if (!pages)
        return;
    tdestroy(pages, free);
    pages = NULL;
    memset(recent, 0, sizeof recent);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the compiler calls them */
#define HOOK(name, parameters, bytes, writes)                                                      \
    void __tsan_##name parameters;                                                                 \
    void __tsan_##name parameters {                                                                \
        touch(address, bytes, writes);                                                             \
    }
#define HOOKS(bytes)                                                                               \
    HOOK(read##bytes, (void *address), bytes, false)                                               \
    HOOK(write##bytes, (void *address), bytes, true)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(read_range, (void *address, size_t bytes), bytes, false)
HOOK(write_range, (void *address, size_t bytes), bytes, true)

void __tsan_init(void);
void __tsan_init(void) {
}
/* NOLINTEND(bugprone-reserved-identifier) */
