#include "core/base/thread_exit.h"

#include <assert.h>
#include <pthread.h>

enum {
    MAX_CLEANUPS = 8
};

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
    assert(cleanup_count < MAX_CLEANUPS);
    cleanups[cleanup_count++] = cleanup;
}
