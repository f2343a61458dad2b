/* The locks that the whole process shares. They stand in one table so that `fork` can take them
 * all: a child then never inherits one that another thread held, or a list that was half changed.
 */
#ifndef LF_LOCKS_H
#define LF_LOCKS_H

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

#endif
