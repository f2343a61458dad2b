/* The table of handles. An id is a slot's generation and index, so a stale one never matches.
 *
 * These functions work while an error is pending. Those that fail record the error and return
 * null or the null handle. */
#ifndef LF_HANDLE_H
#define LF_HANDLE_H

#include "core/graph/deferred.h"
#include "core/graph/realm.h"

/* A kind of handle. The code that owns each kind defines its constant. */
typedef struct lf_type {
    const char *name;  /* for messages */
    bool is_scope;     /* it is closed, not released */
    const char *yield; /* the function that hands one to the scope around, if there is any */
    /* If not null, it sees the object of a handle that the user is about to release. */
    void (*on_release)(void *object);
} lf_type;

extern const lf_type lf_tensor_type, lf_table_type;

#define LF_ANY_TYPE NULL

/* The realm of a kept handle, which any thread can use. */
#define LF_KEPT LF_NO_REALM

struct lf_scope;

typedef struct lf_slot {
    /* Another thread may read only these two, to find that a handle is stale or not its own. */
    _Atomic uint64_t realm;
    _Atomic uint32_t generation;
    uint32_t index;
    const lf_type *type; /* null while it is free */
    uint8_t owner;       /* in the memory report, when it was made */
    bool dying;          /* the next op that reads it releases it, and can reuse its buffer */
    bool is_stand_in;    /* the user never gets its id */
    bool holds_as_kept;  /* its value counts as kept in the memory report, and has no graph */
    struct lf_scope *scope;
    struct lf_slot *previous, *next; /* in the scope's list, or the free list */
    lf_ref ref;                      /* of a tensor */
    void *object;                    /* an lf_object; of a tensor, an lf_deferred or null */
    struct lf_scope *opened;         /* if the type is a scope's */
    uint64_t stand_in; /* of a kept handle: another, which is found in its place while it lasts */
} lf_slot;

lf_slot *lf_slot_new(const lf_type *type, struct lf_scope *scope, uint64_t realm);
lf_slot *lf_slot_find(uint64_t id, const lf_type *type);
/* The same, but a kept handle's own slot, and never its stand-in's. */
lf_slot *lf_slot_find_own(uint64_t id, const lf_type *type);
void lf_slot_move(lf_slot *slot, struct lf_scope *scope);
void lf_slot_keep(lf_slot *slot); /* no scope or thread owns it any more */
uint64_t lf_slot_copy(const lf_slot *slot, struct lf_scope *scope);
void lf_slot_free(lf_slot *slot);

/* A handle of the scope `to`: the same one if it was `from`'s, and else a copy. */
uint64_t lf_slot_hand_over(lf_slot *slot, const struct lf_scope *from, struct lf_scope *to);

static inline uint64_t lf_slot_id(const lf_slot *slot) {
    return (uint64_t)atomic_load_explicit(&slot->generation, memory_order_relaxed) << 32 |
           slot->index;
}

/* Any slot that has ever been used; null past the last. */
const lf_slot *lf_slot_at(uint32_t index);
bool lf_slot_is_kept(const lf_slot *slot);

static inline lf_deferred *lf_deferred_of(const lf_slot *slot) {
    return slot->type == &lf_tensor_type ? slot->object : NULL;
}

/* Runs the deferred op behind a handle, which becomes an ordinary one. */
bool lf_force(lf_slot *slot);

/* Fails if `scope` is null, since a result would have no owner. */
bool lf_check_scope(const struct lf_scope *scope);

/* New handles in the innermost scope. `wrap` takes over the references, also on failure, and
 * gives the null handle for nothing. */
loft_tensor lf_wrap(lf_ref ref);
uint64_t lf_wrap_object(void *object, const lf_type *type);

static inline loft_tensor lf_share(lf_ref ref) {
    return lf_wrap(lf_ref_retain(ref));
}

/* The value alone, without a graph. */
static inline loft_tensor lf_share_value(lf_value *value) {
    return lf_share((lf_ref){.value = value});
}

static inline loft_tensor lf_wrap_value(lf_value *value) {
    return lf_wrap((lf_ref){.value = value});
}

/* These keep something alive until the innermost scope closes, whatever the user's callbacks
 * release. Nothing, or null, is ignored. False with the error recorded. */
bool lf_pin(lf_ref ref);
bool lf_pin_object(void *object);

/* As lf_wrap_object, but no scope owns the handle. */
uint64_t lf_keep_object(void *object, const lf_type *type);

/* Fails in a run of several lanes, whose objects can hold values that differ between them. `what`
 * names the object, with its article. */
bool lf_check_keepable(const char *what);

/* A kept handle to the same object as `id`, after that check. */
uint64_t lf_keep_shared(uint64_t id, const lf_type *type, const char *what);

void *lf_find_object(uint64_t id, const lf_type *type);

/* What a handle holds, borrowed; a variable stays one. Null on failure. */
const lf_ref *lf_find_ref(loft_tensor x);

/* The present value and its place in the graph, borrowed. The value is null on failure. */
lf_ref lf_resolve(loft_tensor x);

/* A tensor's shape, type and device, without running it if it is deferred. The order of its axes in
 * memory is not given. False with the error recorded. */
bool lf_describe(loft_tensor x, lf_tensor_desc *desc);

/* Marks a handle of the caller's own for its last use, as an input of one op. */
loft_tensor lf_dying(loft_tensor x);

#endif
