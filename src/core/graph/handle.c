#include "core/graph/handle.h"

#include "core/base/counters.h"
#include "core/graph/scope.h"
#include "core/graph/variable.h"
#include "core/ops/fusion.h"
#include "loft/scope.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    CHUNK_SLOTS = 1 << 12,
    MAX_CHUNKS = 1 << 16,
    BATCH = 256 /* free slots pass between a thread and the shared list this many at a time */
};

#define LAST_GENERATION UINT32_MAX

/* Chunks never move and are never freed, so any thread can check any id without a lock. */
static lf_slot *chunks[MAX_CHUNKS];
static atomic_uint slot_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lf_slot *shared_free;

static _Thread_local struct {
    lf_slot *first;
    int count;
} my_free;

static lf_slot *slot_at(uint32_t index) {
    if (index >= atomic_load_explicit(&slot_count, memory_order_acquire))
        return NULL;
    return &chunks[index / CHUNK_SLOTS][index % CHUNK_SLOTS];
}

const lf_slot *lf_slot_at(uint32_t index) {
    return slot_at(index);
}

static void add_chunk(void) {
    uint32_t first = atomic_load(&slot_count);
    lf_slot *chunk = first / CHUNK_SLOTS < MAX_CHUNKS ? calloc(CHUNK_SLOTS, sizeof *chunk) : NULL;
    if (!chunk)
        return;
    for (int i = CHUNK_SLOTS - 1; i >= 0; i--) {
        atomic_init(&chunk[i].stamp, UINT64_C(1) << 32);
        chunk[i].index = first + (uint32_t)i;
        chunk[i].next = shared_free;
        shared_free = &chunk[i];
    }
    chunks[first / CHUNK_SLOTS] = chunk;
    atomic_store(&slot_count, first + CHUNK_SLOTS);
}

static int transfer(lf_slot **from, lf_slot **to, int most) {
    int moved = 0;
    for (lf_slot *slot; moved < most && (slot = *from); moved++) {
        *from = slot->next;
        slot->next = *to;
        *to = slot;
    }
    return moved;
}

static void take_free_slots(void) {
    lf_realm_here();
    pthread_mutex_lock(&lock);
    if (!shared_free)
        add_chunk();
    my_free.count += transfer(&shared_free, &my_free.first, BATCH);
    pthread_mutex_unlock(&lock);
}

static void give_free_slots(int count) {
    pthread_mutex_lock(&lock);
    my_free.count -= transfer(&my_free.first, &shared_free, count);
    pthread_mutex_unlock(&lock);
}

void lf_slots_retire(void) {
    give_free_slots(my_free.count);
}

static uint64_t stamp_of(const lf_slot *slot) {
    return atomic_load_explicit(&slot->stamp, memory_order_acquire);
}

static void link_slot(lf_slot *slot, lf_scope *scope) {
    slot->scope = scope;
    slot->previous = NULL;
    slot->next = scope ? scope->handles : NULL;
    if (slot->next)
        slot->next->previous = slot;
    if (scope)
        scope->handles = slot;
}

static void unlink_slot(const lf_slot *slot) {
    if (slot->next)
        slot->next->previous = slot->previous;
    if (slot->previous)
        slot->previous->next = slot->next;
    else if (slot->scope)
        slot->scope->handles = slot->next;
}

lf_slot *lf_slot_new(lf_type type, lf_scope *scope, uint32_t realm) {
    if (!my_free.first)
        take_free_slots();
    lf_slot *slot = my_free.first;
    if (!slot) {
        LF_FAIL(MEMORY, "out of memory for handles");
        return NULL;
    }
    my_free.first = slot->next;
    my_free.count--;
    slot->type = (uint8_t)type;
    slot->origin = (uint8_t)lf_current_owner;
    link_slot(slot, scope);
    atomic_store_explicit(&slot->stamp, stamp_of(slot) | realm, memory_order_release);
    lf_count(LF_COUNTER_HANDLES, 1);
    return slot;
}

void lf_slot_move(lf_slot *slot, lf_scope *scope) {
    unlink_slot(slot);
    link_slot(slot, scope);
}

bool lf_slot_is_kept(const lf_slot *slot) {
    return (uint32_t)stamp_of(slot) == LF_KEPT && slot->type != LF_FREE;
}

void lf_slot_free(lf_slot *slot) {
    lf_ref ref = slot->ref;
    void *object = slot->object;
    bool kept = lf_slot_is_kept(slot);
    unlink_slot(slot);
    uint64_t generation = (stamp_of(slot) >> 32) + 1;
    slot->type = LF_FREE;
    slot->dying = false;
    slot->ref = (lf_ref){0};
    slot->object = NULL;
    atomic_store_explicit(&slot->stamp, generation << 32, memory_order_release);
    if (generation < LAST_GENERATION) { /* else it retires, so that no id is ever used twice */
        slot->next = my_free.first;
        my_free.first = slot;
        if (++my_free.count >= 4 * BATCH)
            give_free_slots(BATCH);
    }
    lf_count(LF_COUNTER_HANDLES, -1);
    if (kept)
        lf_value_unhold(ref.value, LOFT_MEMORY_KEPT);
    else
        lf_ref_release(ref);
    lf_object_release(object);
}

uint64_t lf_slot_copy(const lf_slot *slot, lf_scope *scope) {
    lf_slot *copy = lf_slot_new(slot->type, scope, lf_realm_here()->id);
    if (!copy)
        return 0;
    copy->ref = lf_ref_retain(slot->ref);
    copy->object = lf_object_retain(slot->object);
    return lf_slot_id(copy);
}

const char *lf_type_name(lf_type type) {
    static const char *const names[] = {"nothing",   "tensor",  "table",  "module",
                                        "optimizer", "hook",    "replay", "meta-learner",
                                        "scope",     "context", "object"};
    return names[type];
}

static bool is_visible(uint32_t id) {
    const lf_realm *realm = lf_realm_here();
    while (realm && realm->id != id)
        realm = realm->launcher;
    return realm || id == LF_KEPT;
}

/* Returns what is wrong with an id, or null. */
static const char *look_up(uint64_t id, lf_slot **found) {
    static const char stale[] = "is stale: it was released, or its scope has closed";
    lf_slot *slot = *found = slot_at((uint32_t)id);
    if (!id)
        return "is null";
    uint64_t stamp = slot ? stamp_of(slot) : 0;
    if (!slot || stamp >> 32 != id >> 32)
        return stale;
    if (!is_visible((uint32_t)stamp))
        return "belongs to another thread or task: keep it to pass it on";
    return slot->type == LF_FREE ? stale : NULL;
}

lf_slot *lf_slot_find(uint64_t id, lf_type type) {
    lf_slot *slot;
    const char *fault = look_up(id, &slot);
    if (fault)
        LF_FAIL(HANDLE, "the %s's handle %s", lf_type_name(type), fault);
    else if (type != LF_ANY_TYPE && slot->type != type)
        LF_FAIL(HANDLE, "the %s's handle is a %s's", lf_type_name(type), lf_type_name(slot->type));
    else
        return slot;
    return NULL;
}

bool loft_is_valid_id(uint64_t id) {
    lf_slot *slot;
    return !look_up(id, &slot);
}

loft_status loft_release_id(uint64_t id) {
    LF_ENTER_AS("loft_release");
    if (!id)
        return LOFT_OK;
    lf_slot *slot = lf_slot_find(id, LF_ANY_TYPE);
    if (!slot)
        return LOFT_ERROR_HANDLE;
    if (slot->type == LF_SCOPE || slot->type == LF_INNER)
        return LF_FAIL(HANDLE, "a %s is closed, not released", lf_type_name(slot->type));
    if (!lf_slot_is_kept(slot) && !lf_check_inside((uint32_t)stamp_of(slot), "a handle"))
        return LOFT_ERROR_SCOPE;
    lf_slot_free(slot);
    return LOFT_OK;
}

bool lf_check_scope(const lf_scope *scope) {
    if (scope)
        return true;
    return LF_REFUSE(SCOPE, "no scope is open to own the result: start with LOFT_SCOPE");
}

static lf_slot *new_scoped_slot(lf_type type) {
    return lf_check_scope(lf_thread.scope) ? lf_slot_new(type, lf_thread.scope, lf_realm_here()->id)
                                           : NULL;
}

loft_tensor lf_wrap(lf_ref ref) {
    lf_slot *slot = ref.value || ref.node ? new_scoped_slot(LF_TENSOR) : NULL;
    if (!slot) {
        lf_ref_release(ref);
        return LOFT_NONE;
    }
    slot->ref = ref;
    return (loft_tensor){lf_slot_id(slot)};
}

static uint64_t put_object(lf_slot *slot, void *object) {
    if (!slot) {
        lf_object_release(object);
        return 0;
    }
    slot->object = object;
    return lf_slot_id(slot);
}

uint64_t lf_wrap_object(void *object, lf_type type) {
    return put_object(object ? new_scoped_slot(type) : NULL, object);
}

uint64_t lf_keep_object(void *object, lf_type type) {
    return put_object(object ? lf_slot_new(type, NULL, LF_KEPT) : NULL, object);
}

void *lf_find_object(uint64_t id, lf_type type) {
    lf_slot *slot = lf_slot_find(id, type);
    return slot ? slot->object : NULL;
}

const lf_ref *lf_find_ref(loft_tensor x) {
    lf_slot *slot = lf_slot_find(x.id, LF_TENSOR);
    return slot && (!slot->object || lf_force(slot)) ? &slot->ref : NULL;
}

lf_ref lf_resolve(loft_tensor x) {
    const lf_ref *ref = lf_find_ref(x);
    return ref ? lf_current(*ref) : (lf_ref){0};
}

loft_tensor lf_dying(loft_tensor x) {
    lf_slot *slot;
    if (!look_up(x.id, &slot))
        slot->dying = true;
    return x;
}
