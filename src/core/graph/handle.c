#include "core/graph/handle.h"

#include "core/base/counters.h"
#include "core/base/locks.h"
#include "core/base/thread_exit.h"
#include "core/graph/scope.h"
#include "core/graph/variable.h"

#include "loft/scope.h"

#include <stdlib.h>

enum {
    CHUNK_SLOTS = 1 << 12,
    MAX_CHUNKS = 1 << 16,
    BATCH = 256 /* free slots pass between a thread and the shared list this many at a time */
};

#define LAST_GENERATION UINT32_MAX

const lf_type lf_tensor_type = {"tensor", .yield = "loft_yield"};
const lf_type lf_table_type = {"table", .yield = "loft_params_yield"};
static const lf_type pin_type = {"pin"};

/* Chunks never move and are never freed, so any thread can check any id without a lock. */
static lf_slot *chunks[MAX_CHUNKS];
static atomic_uint slot_count;
static lf_slot *shared_free;

static _Thread_local struct {
    lf_slot *first;
    int count;
    bool returns_at_exit;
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
        atomic_init(&chunk[i].generation, 1); /* so that no id is 0 */
        chunk[i].index = first + (uint32_t)i;
        chunk[i].next = shared_free;
        shared_free = &chunk[i];
    }
    chunks[first / CHUNK_SLOTS] = chunk;
    atomic_store(&slot_count, first + CHUNK_SLOTS);
}

static int transfer(lf_slot **from, lf_slot **to, int most) {
    int moved = 0;
    for (; moved < most && *from; moved++) {
        lf_slot *slot = *from;
        *from = slot->next;
        slot->next = *to;
        *to = slot;
    }
    return moved;
}

static void give_free_slots(int count) {
    lf_lock(LF_LOCK_HANDLES);
    my_free.count -= transfer(&my_free.first, &shared_free, count);
    lf_unlock(LF_LOCK_HANDLES);
}

static void give_all_free_slots(void) {
    give_free_slots(my_free.count);
    my_free.returns_at_exit = false;
}

static void return_slots_at_exit(void) {
    if (my_free.returns_at_exit)
        return;
    my_free.returns_at_exit = true;
    lf_at_thread_exit(give_all_free_slots);
}

static void take_free_slots(void) {
    return_slots_at_exit();
    lf_lock(LF_LOCK_HANDLES);
    if (!shared_free)
        add_chunk();
    my_free.count += transfer(&shared_free, &my_free.first, BATCH);
    lf_unlock(LF_LOCK_HANDLES);
}

static void put_free_slot(lf_slot *slot) {
    return_slots_at_exit();
    slot->next = my_free.first;
    my_free.first = slot;
    my_free.count++;
    if (my_free.count >= 4 * BATCH)
        give_free_slots(BATCH);
}

static uint64_t realm_of(const lf_slot *slot) {
    return atomic_load_explicit(&slot->realm, memory_order_acquire);
}

static uint32_t generation_of(const lf_slot *slot) {
    return atomic_load_explicit(&slot->generation, memory_order_acquire);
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

lf_slot *lf_slot_new(const lf_type *type, lf_scope *scope, uint64_t realm) {
    if (!my_free.first)
        take_free_slots();
    lf_slot *slot = my_free.first;
    if (!slot) {
        LF_FAIL(MEMORY, "out of memory for handles");
        return NULL;
    }
    my_free.first = slot->next;
    my_free.count--;
    slot->type = type;
    slot->owner = (uint8_t)lf_thread.now.owner;
    link_slot(slot, scope);
    atomic_store_explicit(&slot->realm, realm, memory_order_release);
    lf_count(LF_COUNTER_HANDLES, 1);
    return slot;
}

void lf_slot_move(lf_slot *slot, lf_scope *scope) {
    unlink_slot(slot);
    link_slot(slot, scope);
}

void lf_slot_keep(lf_slot *slot) {
    lf_slot_move(slot, NULL);
    atomic_store_explicit(&slot->realm, LF_KEPT, memory_order_release);
}

bool lf_slot_is_kept(const lf_slot *slot) {
    return slot->type && realm_of(slot) == LF_KEPT;
}

void lf_slot_free(lf_slot *slot) {
    lf_ref ref = slot->ref;
    void *object = slot->object;
    bool holds_as_kept = slot->holds_as_kept;
    unlink_slot(slot);
    uint32_t generation = generation_of(slot) + 1;
    slot->type = NULL;
    slot->dying = false;
    slot->holds_as_kept = false;
    slot->ref = (lf_ref){0};
    slot->object = NULL;
    slot->stand_in = 0;
    slot->is_stand_in = false;
    atomic_store_explicit(&slot->generation, generation, memory_order_release);
    if (generation < LAST_GENERATION) /* else it retires, so that no id is ever used twice */
        put_free_slot(slot);
    lf_count(LF_COUNTER_HANDLES, -1);
    if (holds_as_kept)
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

uint64_t lf_slot_hand_over(lf_slot *slot, const lf_scope *from, lf_scope *to) {
    if (slot->scope != from || slot->is_stand_in)
        return lf_slot_copy(slot, to);
    slot->dying = false;
    lf_slot_move(slot, to);
    return lf_slot_id(slot);
}

static const char stale[] = "is stale: it was released, or its scope has closed";

/* Returns what is wrong with an id, or null. */
static inline const char *look_up(uint64_t id, lf_slot **found) {
    lf_slot *slot = slot_at((uint32_t)id);
    *found = slot;
    if (!id)
        return "is null";
    if (!slot || generation_of(slot) != id >> 32)
        return stale;
    uint64_t realm = realm_of(slot);
    if (realm != lf_realm_here()->id && realm != LF_KEPT && !lf_find_realm(realm))
        return "belongs to another thread or task: keep it to pass it on";
    return slot->type ? NULL : stale;
}

__attribute__((cold)) static void refuse_id(const char *fault, const lf_slot *slot,
                                            const lf_type *type) {
    if (fault == stale && type && type->yield)
        LF_FAIL(HANDLE, "the %s's handle %s; %s would have handed it to the scope around",
                type->name, stale, type->yield);
    else if (fault)
        LF_FAIL(HANDLE, "the %s's handle %s", type ? type->name : "object", fault);
    else
        LF_FAIL(HANDLE, "the %s's handle is a %s's", type->name, slot->type->name);
}

lf_slot *lf_slot_find_own(uint64_t id, const lf_type *type) {
    lf_slot *slot;
    const char *fault = look_up(id, &slot);
    if (!fault && (type == LF_ANY_TYPE || slot->type == type))
        return slot;
    refuse_id(fault, slot, type);
    return NULL;
}

/* The slot of the handle's stand-in, if this thread or task can use one; else its own. */
static lf_slot *stand_in_or_own(lf_slot *slot) {
    lf_slot *stand_in;
    return slot && slot->stand_in && !look_up(slot->stand_in, &stand_in) ? stand_in : slot;
}

lf_slot *lf_slot_find(uint64_t id, const lf_type *type) {
    return stand_in_or_own(lf_slot_find_own(id, type));
}

bool loft_is_valid_id(uint64_t id) {
    lf_slot *slot;
    return !look_up(id, &slot);
}

loft_status loft_release_id(uint64_t id) {
    LF_ENTER_AS("loft_release");
    if (!id)
        return LOFT_OK;
    lf_slot *slot = lf_slot_find_own(id, LF_ANY_TYPE);
    if (!slot)
        return LOFT_ERROR_HANDLE;
    if (slot->type->is_scope)
        return LF_FAIL(HANDLE, "a %s is closed, not released", slot->type->name);
    if (!lf_slot_is_kept(slot) && !lf_check_inside((lf_origin){realm_of(slot)}, "a handle"))
        return LOFT_ERROR_SCOPE;
    if (slot->type->on_release)
        slot->type->on_release(slot->object);
    lf_slot *stand_in = stand_in_or_own(slot);
    if (stand_in != slot && realm_of(stand_in) == lf_realm_here()->id)
        lf_slot_free(stand_in);
    lf_slot_free(slot);
    return LOFT_OK;
}

bool lf_check_scope(const lf_scope *scope) {
    if (scope)
        return true;
    return LF_REFUSE(SCOPE, "no scope is open to own the result: start with LOFT_SCOPE");
}

static lf_slot *new_scoped_slot(const lf_type *type) {
    return lf_check_scope(lf_thread.now.scope)
               ? lf_slot_new(type, lf_thread.now.scope, lf_realm_here()->id)
               : NULL;
}

loft_tensor lf_wrap(lf_ref ref) {
    lf_slot *slot = ref.value || ref.node ? new_scoped_slot(&lf_tensor_type) : NULL;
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

uint64_t lf_wrap_object(void *object, const lf_type *type) {
    return put_object(object ? new_scoped_slot(type) : NULL, object);
}

bool lf_pin(lf_ref ref) {
    if (!ref.value && !ref.node)
        return true;
    return lf_share(ref).id;
}

bool lf_pin_object(void *object) {
    if (!object)
        return true;
    return lf_wrap_object(lf_object_retain(object), &pin_type);
}

uint64_t lf_keep_object(void *object, const lf_type *type) {
    return put_object(object ? lf_slot_new(type, NULL, LF_KEPT) : NULL, object);
}

bool lf_check_keepable(const char *what) {
    if (lf_realm_here()->lanes == 1)
        return true;
    return LF_REFUSE(SCOPE, "%s cannot be kept from lanes", what);
}

uint64_t lf_keep_shared(uint64_t id, const lf_type *type, const char *what) {
    void *object = lf_status() ? NULL : lf_find_object(id, type);
    if (!object || !lf_check_keepable(what))
        return 0;
    return lf_keep_object(lf_object_retain(object), type);
}

void *lf_find_object(uint64_t id, const lf_type *type) {
    lf_slot *slot = lf_slot_find(id, type);
    return slot ? slot->object : NULL;
}

bool lf_force(lf_slot *slot) {
    lf_deferred *deferred = lf_deferred_of(slot);
    if (!deferred->result.value) /* or another handle to it has run it */
        deferred->result = deferred->run(deferred);
    if (!deferred->result.value)
        return false;
    slot->ref = lf_ref_retain(deferred->result);
    slot->object = NULL;
    lf_object_release(deferred);
    return true;
}

const lf_ref *lf_find_ref(loft_tensor x) {
    lf_slot *slot = lf_slot_find(x.id, &lf_tensor_type);
    if (!slot || (lf_deferred_of(slot) && !lf_force(slot)))
        return NULL;
    return &slot->ref;
}

bool lf_describe(loft_tensor x, lf_tensor_desc *desc) {
    const lf_slot *slot = lf_slot_find(x.id, &lf_tensor_type);
    if (!slot)
        return false;
    if (lf_deferred_of(slot)) {
        *desc = lf_deferred_of(slot)->desc;
        return true;
    }
    const lf_array *array = &lf_value_of(slot->ref)->array;
    desc->shape.count = array->rank;
    memcpy(desc->shape.at, array->shape, sizeof array->shape);
    desc->dtype = array->dtype;
    desc->device = array->device;
    return true;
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
