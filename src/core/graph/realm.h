/* Realms, and where and when things were made.
 *
 * A realm is a thread's own work, or one run of a task. What a task did not make is "outside" it:
 * read-only, and where its backward passes stop. */
#ifndef LF_REALM_H
#define LF_REALM_H

#include "core/graph/overlay.h"
#include "loft/random.h"

/* Set in the stream of a key whose lane l has stream + l. */
#define LF_PER_LANE (UINT64_C(1) << 63)

/* No realm has this id. */
#define LF_NO_REALM 0

typedef struct lf_realm {
    uint64_t id;
    struct lf_realm *launcher; /* null unless it is a task */
    int lanes;
    bool has_key; /* a thread's own realm gets its key with the first draw */
    loft_key key;
    uint64_t keys_drawn;
    /* A task's alone: its copies of the outside buffers that it has written, and its gradients for
     * tensors from outside. */
    lf_overlay *private_buffers;
    struct lf_deposits *deposits;

    /* The innermost, if any. It stands before everything that the realm has not made since its
     * start: see journal.h. */
    lf_overlay *journal;
} lf_realm;

/* Ids are never used twice. */
uint64_t lf_new_realm_id(void);

lf_realm *lf_start_own_realm(void);

static inline lf_realm *lf_realm_here(void) {
    return lf_thread.now.realm ? lf_thread.now.realm : lf_start_own_realm();
}

/* That of this thread or task, or of one that launched it; null for any other id. */
const lf_realm *lf_find_realm(uint64_t id);

static inline bool lf_in_task(void) {
    return lf_realm_here()->launcher != NULL;
}

/* Whether this is a task of a batch with lanes, even in a last run that has only one. */
static inline bool lf_in_lanes(void) {
    return lf_realm_here()->key.stream & LF_PER_LANE;
}

/* The present moment: all that this realm makes from now on is after it. */
static inline lf_origin lf_origin_now(void) {
    return (lf_origin){lf_realm_here()->id, lf_thread.seq};
}

/* The origin of something new. */
static inline lf_origin lf_origin_new(void) {
    lf_thread.seq++;
    return lf_origin_now();
}

static inline bool lf_is_outside(lf_origin origin) {
    return lf_in_task() && lf_realm_here()->id != origin.realm;
}

/* Whether `realm` sees the thing with this origin through its journal. */
static inline bool lf_is_journaled(const lf_realm *realm, lf_origin origin) {
    return realm->journal && !lf_is_after(origin, realm->journal->start);
}

/* Whether this realm or one that launched it has a journal. */
bool lf_in_journal(void);

/* What the innermost journal is for, as the subject of a message. */
static inline const char *lf_journaled_code(void) {
    return lf_thread.now.block ? "a recomputed block" : "a step that is run again";
}

/* The check before any change of a lasting object. It fails in a task for what is from outside it,
 * and under a journal for what is older than that. `what` names the object. */
bool lf_may_change(lf_origin origin, const char *what);

/* Its first half, for a change that a journal takes or detects. */
bool lf_check_inside(lf_origin origin, const char *what);

#endif
