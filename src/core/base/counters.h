/* Exact counts of what is alive, cheap enough to update on every op.
 *
 * Each thread gathers its changes and adds them to the shared totals when they exceed
 * LF_COUNTER_SLACK bytes. A reading adds up every thread's share, so it is exact. A peak is exact
 * while one thread works, and within LF_COUNTER_SLACK for each further thread. */
#ifndef LF_COUNTERS_H
#define LF_COUNTERS_H

#include "loft/memory.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    LF_COUNTER_SLACK = 256 << 10,
    LF_MAX_KINDS = 8,
    LF_MAX_DEVICES = 16,
    LF_MAX_OWNERS = 64
};

/* The counters. */
enum {
    LF_COUNTER_LIVE, /* all tensor data and workspaces */
    LF_COUNTER_POOLED,
    LF_COUNTER_VALUES,
    LF_COUNTER_NODES,
    LF_COUNTER_HANDLES,
    LF_COUNTER_KINDS,                                        /* + loft_memory_kind */
    LF_COUNTER_DEVICES = LF_COUNTER_KINDS + LF_MAX_KINDS,    /* + a device's number */
    LF_COUNTER_OWNERS = LF_COUNTER_DEVICES + LF_MAX_DEVICES, /* + an owner's number */
    LF_COUNTERS = LF_COUNTER_OWNERS + LF_MAX_OWNERS
};

typedef struct lf_counter {
    _Atomic int64_t bytes, count;
} lf_counter;

typedef struct lf_counter_share {
    lf_counter of[LF_COUNTERS]; /* written by its own thread alone */
    bool enlisted;
    struct lf_counter_share *next;
} lf_counter_share;

extern _Thread_local lf_counter_share lf_my_counters;
extern _Atomic int64_t lf_counter_bytes[LF_COUNTERS], lf_counter_peaks[LF_COUNTERS];

void lf_counters_enlist(void);
void lf_counter_settle(int counter);

static inline int64_t lf_peek(const _Atomic int64_t *number) {
    return atomic_load_explicit(number, memory_order_relaxed);
}

static inline void lf_count(int counter, int64_t change) {
    if (!lf_my_counters.enlisted)
        lf_counters_enlist();
    _Atomic int64_t *count = &lf_my_counters.of[counter].count;
    atomic_store_explicit(count, lf_peek(count) + change, memory_order_relaxed);
}

/* A counter's bytes as far as this thread knows, without a lock. */
static inline int64_t lf_counter_estimate(int counter) {
    return lf_peek(&lf_counter_bytes[counter]) + lf_peek(&lf_my_counters.of[counter].bytes);
}

/* Counts one block in (sign 1) or out (sign -1). */
static inline void lf_count_bytes(int counter, int64_t bytes, int sign) {
    lf_count(counter, sign);
    int64_t share = lf_peek(&lf_my_counters.of[counter].bytes) + sign * bytes;
    atomic_store_explicit(&lf_my_counters.of[counter].bytes, share, memory_order_relaxed);
    if (share > LF_COUNTER_SLACK || share < -LF_COUNTER_SLACK ||
        (sign > 0 && lf_counter_estimate(counter) > lf_peek(&lf_counter_peaks[counter])))
        lf_counter_settle(counter);
}

/* Counts a temporary block on a device in (sign 1) or out (sign -1). */
static inline void lf_count_block(int device, int64_t bytes, int sign) {
    lf_count_bytes(LF_COUNTER_LIVE, bytes, sign);
    lf_count_bytes(LF_COUNTER_KINDS + LOFT_MEMORY_TEMPORARY, bytes, sign);
    lf_count_bytes(LF_COUNTER_DEVICES + device, bytes, sign);
}

extern _Atomic int64_t lf_memory_limit; /* 0 for none */

static inline bool lf_within_limit(int64_t more_bytes) {
    int64_t limit = lf_peek(&lf_memory_limit);
    return !limit || lf_counter_estimate(LF_COUNTER_LIVE) + more_bytes <= limit;
}

/* Adds all of this thread's bytes to the totals, before it falls idle. */
void lf_counters_flush(void);

typedef struct lf_counter_reading {
    int64_t bytes, peak, count;
} lf_counter_reading;

lf_counter_reading lf_counter_read(int counter);
void lf_counters_reset_peaks(void);

/* The number of the owner with this name. Owner 0 stands for all that no longer fit the table. */
int lf_owner_number(const char *name);

/* Null past the last owner. The text lives as long as the process. */
const char *lf_owner_name(int number);

#endif
