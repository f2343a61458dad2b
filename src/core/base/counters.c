#include "core/base/counters.h"

#include "core/base/locks.h"
#include "core/base/thread_exit.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {

    OWNER_NAME_SIZE = 64
};

_Thread_local lf_counter_share lf_my_counters;
_Atomic int64_t lf_counter_bytes[LF_COUNTERS], lf_counter_peaks[LF_COUNTERS];
_Atomic int64_t lf_memory_limit;

static lf_counter_share *shares;
static int64_t counts_of_ended_threads[LF_COUNTERS];

static char owner_names[LF_MAX_OWNERS][OWNER_NAME_SIZE] = {"(others)"};
static atomic_int owner_count = 1;

static void retire_share(void) {
    lf_counters_flush();
    lf_lock(LF_LOCK_COUNTERS);
    for (int i = 0; i < LF_COUNTERS; i++)
        counts_of_ended_threads[i] += atomic_exchange(&lf_my_counters.of[i].count, 0);
    lf_counter_share **link = &shares;
    while (*link != &lf_my_counters)
        link = &(*link)->next;
    *link = lf_my_counters.next;
    lf_my_counters.enlisted = false;
    lf_unlock(LF_LOCK_COUNTERS);
}

/* In a forked child the other threads have ended without a word, and new ones will reuse the memory
 * of their shares. */
static void retire_other_shares(void) {
    for (const lf_counter_share *share = shares; share; share = share->next) {
        for (int i = 0; share != &lf_my_counters && i < LF_COUNTERS; i++) {
            lf_counter_bytes[i] += lf_peek(&share->of[i].bytes);
            counts_of_ended_threads[i] += lf_peek(&share->of[i].count);
        }
    }
    lf_my_counters.next = NULL;
    shares = lf_my_counters.enlisted ? &lf_my_counters : NULL;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, retire_other_shares);
}

void lf_counters_enlist(void) {
    lf_at_thread_exit(retire_share);
    lf_lock(LF_LOCK_COUNTERS);
    lf_my_counters.enlisted = true;
    lf_my_counters.next = shares;
    shares = &lf_my_counters;
    lf_unlock(LF_LOCK_COUNTERS);
}

void lf_counter_settle(int counter) {
    int64_t share = lf_peek(&lf_my_counters.of[counter].bytes);
    atomic_store_explicit(&lf_my_counters.of[counter].bytes, 0, memory_order_relaxed);
    int64_t total = atomic_fetch_add(&lf_counter_bytes[counter], share) + share;
    int64_t peak = lf_peek(&lf_counter_peaks[counter]);
    while (total > peak && !atomic_compare_exchange_weak(&lf_counter_peaks[counter], &peak, total))
        continue;
}

void lf_counters_flush(void) {
    for (int i = 0, end = LF_COUNTER_OWNERS + atomic_load(&owner_count); i < end; i++)
        if (lf_peek(&lf_my_counters.of[i].bytes))
            lf_counter_settle(i);
}

lf_counter_reading lf_counter_read(int counter) {
    lf_lock(LF_LOCK_COUNTERS);
    lf_counter_reading reading = {lf_peek(&lf_counter_bytes[counter]),
                                  lf_peek(&lf_counter_peaks[counter]),
                                  counts_of_ended_threads[counter]};
    for (const lf_counter_share *share = shares; share; share = share->next) {
        reading.bytes += lf_peek(&share->of[counter].bytes);
        reading.count += lf_peek(&share->of[counter].count);
    }
    lf_unlock(LF_LOCK_COUNTERS);
    if (reading.peak < reading.bytes)
        reading.peak = reading.bytes;
    return reading;
}

void lf_counters_reset_peaks(void) {
    for (int i = 0; i < LF_COUNTERS; i++)
        atomic_store(&lf_counter_peaks[i], lf_counter_read(i).bytes);
}

static int find_owner(const char *name) {
    for (int i = atomic_load(&owner_count) - 1; i > 0; i--)
        if (!strcmp(owner_names[i], name))
            return i;
    return 0;
}

int lf_owner_number(const char *name) {
    size_t length = strlen(name); /* of a long path, the end says the most */
    name += length < OWNER_NAME_SIZE ? 0 : length - (OWNER_NAME_SIZE - 1);
    int number = find_owner(name);
    if (number)
        return number;
    lf_lock(LF_LOCK_COUNTERS);
    number = find_owner(name);
    if (!number && atomic_load(&owner_count) < LF_MAX_OWNERS) {
        number = atomic_load(&owner_count);
        snprintf(owner_names[number], OWNER_NAME_SIZE, "%s", name);
        atomic_store(&owner_count, number + 1);
    }
    lf_unlock(LF_LOCK_COUNTERS);
    return number;
}

const char *lf_owner_name(int number) {
    return number < atomic_load(&owner_count) ? owner_names[number] : NULL;
}
