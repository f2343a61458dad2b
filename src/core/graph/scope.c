#include "core/graph/scope.h"

#include "core/base/counters.h"
#include "core/base/pool.h"
#include "core/base/switches.h"
#include "core/base/thread_exit.h"
#include "core/graph/leaks.h"

#include "loft/scope.h"

#include <assert.h>
#include <stdio.h>

typedef struct lf_scope_array {
    struct lf_scope_array *next;
    size_t bytes; /* with this header */
    max_align_t elements[];
} lf_scope_array;

typedef struct plain_scope {
    lf_scope scope;
    char name[LF_SCOPE_NAME_SIZE];
} plain_scope;

static const lf_type plain_scope_type = {"scope", .is_scope = true};

static _Thread_local int open_frames;
static _Thread_local bool closes_at_exit;

static void push(lf_scope *scope) {
    scope->outer = lf_thread.now;
    scope->handles = NULL;
    scope->arrays = NULL;
    scope->is_for_user = false;
    scope->runs_module = false;
    scope->self = NULL;
    scope->name = NULL;
    scope->destroy = NULL;
    lf_thread.now.scope = scope;
}

/* Nodes from here on count as made in the user's innermost scope. */
static void push_for_user(lf_scope *scope) {
    push(scope);
    scope->is_for_user = true;
    lf_thread.now.scope_start = lf_thread.seq;
    lf_set_deferring(false);
}

static void leave(lf_scope *scope) {
    assert(scope == lf_thread.now.scope);
    while (scope->handles)
        lf_slot_free(scope->handles);
    while (scope->arrays) {
        lf_scope_array *array = scope->arrays;
        scope->arrays = array->next;
        lf_pool_give(array, array->bytes);
    }
    lf_execution_restore(&scope->outer);
}

static void free_scope(lf_scope *scope) {
    if (scope->self)
        lf_slot_free(scope->self);
    if (scope->destroy)
        scope->destroy(scope);
}

static void pop(lf_scope *scope) {
    leave(scope);
    free_scope(scope);
}

/* Closes forgotten children first. */
static void pop_through(lf_scope *scope) {
    while (lf_thread.now.scope && lf_thread.now.scope != scope)
        pop(lf_thread.now.scope);
    pop(scope);
}

/* Frames are gone if the thread ended inside a callback, and then its scopes cannot be walked. */
static void close_forgotten_scopes(void) {
    while (lf_thread.now.scope && open_frames == 0)
        pop(lf_thread.now.scope);
    closes_at_exit = false;
}

bool lf_frame_open(lf_scope *frame, const char *function) {
    if (lf_thread.now.scope)
        push(frame);
    else
        push_for_user(frame);
    open_frames++;
    lf_enter(function);
    return !lf_status();
}

void lf_callback_open(lf_scope *frame) {
    push_for_user(frame);
    open_frames++;
    lf_thread.now.function = NULL;
    lf_thread.now.differentiating = NULL;
}

void lf_frame_close(lf_scope *frame) {
    pop_through(frame);
    open_frames--;
}

uint64_t lf_hand_out(const lf_scope *frame, uint64_t id) {
    if (!id || lf_status())
        return 0;
    lf_slot *slot = lf_slot_find(id, LF_ANY_TYPE);
    lf_scope *parent = lf_parent_of(frame);
    if (!slot || !lf_check_scope(parent))
        return 0;
    return lf_slot_hand_over(slot, frame, parent);
}

void *lf_scoped_array(size_t bytes) {
    lf_scope *scope = lf_thread.now.scope;
    assert(scope);
    lf_scope_array *array = lf_new(sizeof *array + bytes);
    if (!array)
        return NULL;
    array->next = scope->arrays;
    array->bytes = sizeof *array + bytes;
    scope->arrays = array;
    return array->elements;
}

void lf_force_all(void) {
    for (lf_scope *scope = lf_thread.now.scope; scope && lf_thread.deferred;
         scope = lf_parent_of(scope))
        for (lf_slot *slot = scope->handles; slot; slot = slot->next)
            if (lf_deferred_of(slot))
                lf_force(slot);
}

/* A scope without a name goes by its parent's, and is an owner only if it has no parent. */
static void name_scope(lf_scope *scope, const char *name, char name_copy[LF_SCOPE_NAME_SIZE]) {
    if (name && *name) {
        snprintf(name_copy, LF_SCOPE_NAME_SIZE, "%s", name);
        lf_thread.now.scope_name = name_copy;
        lf_thread.now.owner = lf_owner_number(name);
    } else if (!lf_parent_of(scope)) {
        lf_thread.now.owner = lf_owner_number("(unnamed scope)");
    }
    scope->name = lf_thread.now.scope_name;
}

uint64_t lf_scope_open(lf_scope *scope, const lf_type *type, const char *name,
                       char name_copy[LF_SCOPE_NAME_SIZE], void (*destroy)(lf_scope *scope)) {
    assert(type->is_scope);
    lf_force_all(); /* or their nodes would seem to have been made in the new scope */
    lf_slot *self = lf_slot_new(type, NULL, lf_realm_here()->id);
    if (!self) {
        destroy(scope);
        return 0;
    }
    if (!closes_at_exit) {
        closes_at_exit = true;
        lf_at_thread_exit(close_forgotten_scopes);
    }
    push_for_user(scope);
    scope->destroy = destroy;
    scope->self = self;
    name_scope(scope, name, name_copy);
    self->opened = scope;
    self->owner = (uint8_t)lf_thread.now.owner;
    return lf_slot_id(self);
}

void lf_scope_keep(lf_scope *scope) {
    leave(scope);
    scope->outer = (lf_execution){0};
    lf_slot_keep(scope->self);
}

loft_status lf_scope_close(uint64_t id, const lf_type *type) {
    lf_slot *slot = lf_slot_find(id, type);
    if (!slot)
        return lf_status();
    if (lf_slot_is_kept(slot)) {
        free_scope(slot->opened);
        return lf_status();
    }
    for (const lf_scope *inner = lf_thread.now.scope; inner != slot->opened;
         inner = lf_parent_of(inner))
        if (!inner || !inner->self)
            return LF_FAIL(SCOPE, "a callback or task cannot close the scope that runs it");
    pop_through(slot->opened);
    return lf_status();
}

static void free_plain_scope(lf_scope *scope) {
    lf_pool_give(scope, sizeof(plain_scope));
}

loft_scope loft_scope_open(const char *name) {
    LF_ENTER();
    plain_scope *plain = lf_new(sizeof *plain);
    if (!plain)
        return (loft_scope){0};
    return (loft_scope){
        lf_scope_open(&plain->scope, &plain_scope_type, name, plain->name, free_plain_scope)};
}

loft_scope loft_scope_open_no_grad(const char *name) {
    LF_ENTER();
    loft_scope scope = loft_scope_open(name);
    if (scope.id)
        lf_set_recording(false);
    return scope;
}

loft_status loft_scope_close(loft_scope scope) {
    LF_ENTER();
    return lf_scope_close(scope.id, &plain_scope_type);
}

void loft_scope_cleanup(const loft_scope *scope) {
    if (scope && loft_is_valid(*scope))
        loft_scope_close(*scope);
}

static uint64_t yield(uint64_t id, const lf_type *type) {
    lf_force_all();
    const lf_scope *scope = lf_thread.now.scope;
    if (lf_status() || !lf_slot_find(id, type) || !lf_check_scope(scope))
        return 0;
    if (lf_parent_of(scope))
        return lf_hand_out(scope, id);
    if (lf_in_task())
        return id;
    LF_FAIL(SCOPE, "there is no scope around the outermost one: keep the value instead");
    return 0;
}

loft_tensor loft_yield(loft_tensor x) {
    LF_ENTER();
    return (loft_tensor){yield(x.id, &lf_tensor_type)};
}

loft_params loft_params_yield(loft_params table) {
    LF_ENTER();
    return (loft_params){yield(table.id, &lf_table_type)};
}

__attribute__((destructor)) static void list_leaks_at_exit(void) {
    if (lf_is_on(LOFT_SWITCH_LEAKS))
        lf_list_leaks();
}
