/* The locks that the whole process shares. They stand in one table so that `fork` can take them
 * all: a child then never inherits one that another thread held, or a list that was half changed.
 */
#ifndef LF_LOCKS_H
#define LF_LOCKS_H

#include <pthread.h>

/* A thread that holds one takes only those after it. */
typedef enum lf_lock_name {
    LF_LOCK_DEVICES,
    LF_LOCK_STORED_GRADS,
    LF_LOCK_PROFILE,
    LF_LOCK_HANDLES,
    LF_LOCK_POOL,
    LF_LOCK_COUNTERS,
    LF_LOCK_ERROR_HANDLER,
    LF_LOCK_COUNT
} lf_lock_name;

void lf_lock(lf_lock_name lock);
void lf_unlock(lf_lock_name lock);

/* Takes any mutex. It tries for some microseconds before it sleeps, since to be woken takes longer.
 */
void lf_lock_briefly_held(pthread_mutex_t *mutex);

/* Tells the CPU that this thread is waiting in a loop. */
static inline void lf_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
