#include "core/base/locks.h"

/* Each has a cache line to itself. */
static struct {
    _Alignas(64) pthread_mutex_t mutex;
} locks[] = {{PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER},
             {PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER},
             {PTHREAD_MUTEX_INITIALIZER}};

_Static_assert(sizeof locks / sizeof *locks == LF_LOCK_COUNT, "each lock needs an initialiser");

enum {
    TRIES = 200
};

void lf_lock_briefly_held(pthread_mutex_t *mutex) {
    for (int i = 0; i < TRIES; i++) {
        if (pthread_mutex_trylock(mutex) == 0)
            return;
        lf_pause();
    }
    pthread_mutex_lock(mutex);
}

void lf_lock(lf_lock_name lock) {
    lf_lock_briefly_held(&locks[lock].mutex);
}

void lf_unlock(lf_lock_name lock) {
    pthread_mutex_unlock(&locks[lock].mutex);
}

static void lock_all(void) {
    for (lf_lock_name lock = 0; lock < LF_LOCK_COUNT; lock++)
        lf_lock(lock);
}

static void unlock_all(void) {
    for (lf_lock_name lock = 0; lock < LF_LOCK_COUNT; lock++)
        lf_unlock(lock);
}

__attribute__((constructor)) static void hold_locks_across_forks(void) {
    pthread_atfork(lock_all, unlock_all, unlock_all);
}
