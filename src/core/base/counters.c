#include "core/base/counters.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_CLEANUPS = 8,
    OWNER_NAME_SIZE = 64
};

_Thread_local lf_tally_share lf_my_tallies;
_Atomic int64_t lf_tally_bytes[LF_TALLY_COUNT], lf_tally_peaks[LF_TALLY_COUNT];
_Atomic int64_t lf_memory_limit;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lf_tally_share *shares;
static int64_t counts_of_ended_threads[LF_TALLY_COUNT];

static char owner_names[LF_MAX_OWNERS][OWNER_NAME_SIZE] = {"(others)"};
static atomic_int owner_count = 1;

static pthread_key_t exit_key;
static _Thread_local void (*cleanups[MAX_CLEANUPS])(void);
static _Thread_local int cleanup_count;

/* A cleanup can ask for another: closing a scope fills the cache that was just emptied. */
static void run_cleanups(void *unused) {
    (void)unused;
    while (cleanup_count > 0)
        cleanups[--cleanup_count]();
}

static void create_exit_key(void) {
    pthread_key_create(&exit_key, run_cleanups);
}

void lf_at_thread_exit(void (*cleanup)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    pthread_setspecific(exit_key, cleanups);
    cleanups[cleanup_count++] = cleanup;
}

static void retire_share(void) {
    lf_tally_flush();
    pthread_mutex_lock(&lock);
    for (int i = 0; i < LF_TALLY_COUNT; i++)
        counts_of_ended_threads[i] += atomic_exchange(&lf_my_tallies.of[i].count, 0);
    lf_tally_share **link = &shares;
    while (*link != &lf_my_tallies)
        link = &(*link)->next;
    *link = lf_my_tallies.next;
    lf_my_tallies.enlisted = false;
    pthread_mutex_unlock(&lock);
}

void lf_tally_enlist(void) {
    lf_at_thread_exit(retire_share);
    pthread_mutex_lock(&lock);
    lf_my_tallies.enlisted = true;
    lf_my_tallies.next = shares;
    shares = &lf_my_tallies;
    pthread_mutex_unlock(&lock);
}

void lf_tally_settle(int counter) {
    int64_t share = lf_peek(&lf_my_tallies.of[counter].bytes);
    atomic_store_explicit(&lf_my_tallies.of[counter].bytes, 0, memory_order_relaxed);
    int64_t total = atomic_fetch_add(&lf_tally_bytes[counter], share) + share;
    int64_t peak = lf_peek(&lf_tally_peaks[counter]);
    while (total > peak && !atomic_compare_exchange_weak(&lf_tally_peaks[counter], &peak, total))
        continue;
}

void lf_tally_flush(void) {
    for (int i = 0, end = LF_TALLY_OWNERS + atomic_load(&owner_count); i < end; i++)
        if (lf_peek(&lf_my_tallies.of[i].bytes))
            lf_tally_settle(i);
}

lf_tally_reading lf_tally_read(int counter) {
    pthread_mutex_lock(&lock);
    lf_tally_reading reading = {lf_peek(&lf_tally_bytes[counter]),
                                lf_peek(&lf_tally_peaks[counter]),
                                counts_of_ended_threads[counter]};
    for (const lf_tally_share *share = shares; share; share = share->next) {
        reading.bytes += lf_peek(&share->of[counter].bytes);
        reading.count += lf_peek(&share->of[counter].count);
    }
    pthread_mutex_unlock(&lock);
    if (reading.peak < reading.bytes)
        reading.peak = reading.bytes;
    return reading;
}

void lf_tally_reset_peaks(void) {
    for (int i = 0; i < LF_TALLY_COUNT; i++)
        atomic_store(&lf_tally_peaks[i], lf_tally_read(i).bytes);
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
    pthread_mutex_lock(&lock);
    number = find_owner(name);
    if (!number && atomic_load(&owner_count) < LF_MAX_OWNERS) {
        number = atomic_load(&owner_count);
        snprintf(owner_names[number], OWNER_NAME_SIZE, "%s", name);
        atomic_store(&owner_count, number + 1);
    }
    pthread_mutex_unlock(&lock);
    return number;
}

const char *lf_owner_name(int number) {
    return number < atomic_load(&owner_count) ? owner_names[number] : NULL;
}
