/* The table of handles. An id is a slot's generation and index, so a stale one never matches.
 *
 * These functions work while an error is pending. Those that fail record the error and return
 * null or the null handle. */
#ifndef LF_HANDLE_H
#define LF_HANDLE_H

#include "core/graph/node.h"

typedef enum lf_type {
    LF_FREE,
    LF_TENSOR,
    LF_TABLE,
    LF_MODULE,
    LF_OPTIMIZER,
    LF_HOOK,
    LF_REPLAY,
    LF_META,
    LF_SCOPE,
    LF_INNER,
    LF_ANY_TYPE
} lf_type;

/* The realm of a kept handle, which any thread can use. */
#define LF_KEPT 0

struct lf_scope;

typedef struct lf_slot {
    _Atomic uint64_t stamp; /* generation << 32 | realm; all that a stranger may read */
    uint32_t index;
    uint8_t type;
    uint8_t origin; /* the number of the owner that was current when it was made */
    bool dying;     /* the next op that reads it releases it, and can reuse its buffer */
    struct lf_scope *scope;
    struct lf_slot *previous, *next; /* in the scope's list, or the free list */
    lf_ref ref;                      /* of a tensor */
    void *object;                    /* an lf_object; in a tensor, an op that is deferred */
    struct lf_scope *opened;         /* of a scope or context */
} lf_slot;

lf_slot *lf_slot_new(lf_type type, struct lf_scope *scope, uint32_t realm);
lf_slot *lf_slot_find(uint64_t id, lf_type type);
void lf_slot_move(lf_slot *slot, struct lf_scope *scope);
uint64_t lf_slot_copy(const lf_slot *slot, struct lf_scope *scope);
void lf_slot_free(lf_slot *slot);

static inline uint64_t lf_slot_id(const lf_slot *slot) {
    return (atomic_load_explicit(&slot->stamp, memory_order_relaxed) >> 32 << 32) | slot->index;
}

/* Any slot that has ever been used; null past the last. */
const lf_slot *lf_slot_at(uint32_t index);
bool lf_slot_is_kept(const lf_slot *slot);
const char *lf_type_name(lf_type type);

/* Gives this thread's free slots to the others. */
void lf_slots_retire(void);

/* Fails if `scope` is null, since a result would have no owner. */
bool lf_check_scope(const struct lf_scope *scope);

/* New handles in the innermost scope. `wrap` takes over the references, also on failure, and
 * gives the null handle for nothing. */
loft_tensor lf_wrap(lf_ref ref);
uint64_t lf_wrap_object(void *object, lf_type type);

static inline loft_tensor lf_share(lf_ref ref) {
    return lf_wrap(lf_ref_retain(ref));
}

static inline loft_tensor lf_wrap_value(lf_value *value) {
    return lf_wrap((lf_ref){.value = value});
}

/* As lf_wrap_object, but no scope owns the handle. */
uint64_t lf_keep_object(void *object, lf_type type);

void *lf_find_object(uint64_t id, lf_type type);

/* What a handle holds, borrowed; a variable stays one. Null on failure. */
const lf_ref *lf_find_ref(loft_tensor x);

/* The present value and its place in the graph, borrowed. The value is null on failure. */
lf_ref lf_resolve(loft_tensor x);

/* Marks a handle of the caller's own for its last use, as an input of one op. */
loft_tensor lf_dying(loft_tensor x);

#endif
