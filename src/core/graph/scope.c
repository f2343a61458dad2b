#include "core/graph/scope.h"

#include "core/base/counters.h"
#include "core/ops/fusion.h"
#include "loft/scope.h"

#include <stdio.h>

_Thread_local lf_thread_state lf_thread;

typedef struct plain_scope {
    lf_scope scope;
    char name[LF_SCOPE_NAME_SIZE];
} plain_scope;

uint32_t lf_new_realm_id(void) {
    static atomic_uint last;
    uint32_t id;
    do
        id = atomic_fetch_add(&last, 1) + 1;
    while (id == LF_KEPT);
    return id;
}

bool lf_check_inside(uint32_t realm, const char *what) {
    if (!lf_is_outside(realm))
        return true;
    return LF_REFUSE(SCOPE, "a task cannot change %s from outside it", what);
}

void lf_scope_switch(lf_scope *scope) {
    lf_thread.scope = scope;
    lf_errors.scope = scope ? scope->name : NULL;
    lf_current_owner = scope ? scope->owner : 0;
}

static void push(lf_scope *scope) {
    lf_scope *parent = lf_thread.scope;
    *scope =
        (lf_scope){.parent = parent, .opened_at = lf_thread.seq, .device = -1, .records = true};
    if (parent) {
        scope->name = parent->name;
        scope->owner = parent->owner;
        scope->device = parent->device;
        scope->records = parent->records;
    }
    lf_thread.scope = scope;
}

static void pop(lf_scope *scope) {
    while (scope->handles)
        lf_slot_free(scope->handles);
    lf_scope_switch(scope->parent);
    if (scope->self)
        lf_slot_free(scope->self);
    if (scope->destroy)
        scope->destroy(scope);
}

/* Frames are gone if the thread ended inside a callback, and then its scopes cannot be walked. */
static void end_thread(void) {
    while (lf_thread.scope && lf_thread.frames == 0)
        pop(lf_thread.scope);
    lf_slots_retire();
    lf_thread.realm = NULL;
}

lf_realm *lf_start_thread(void) {
    lf_at_thread_exit(end_thread);
    lf_thread.own_realm = (lf_realm){.id = lf_new_realm_id(), .lanes = 1};
    return lf_thread.realm = &lf_thread.own_realm;
}

bool lf_frame_open(lf_scope *frame, const char *function) {
    push(frame);
    lf_thread.frames++;
    frame->outer_function = lf_enter(function);
    if (frame->parent) {
        frame->opened_at = frame->parent->opened_at;
        frame->defers = frame->parent->defers;
    }
    return !lf_status();
}

void lf_callback_open(lf_scope *frame) {
    push(frame);
    lf_thread.frames++;
    frame->outer_function = lf_errors.function;
    lf_errors.function = NULL;
}

static void pop_through(lf_scope *scope) {
    while (lf_thread.scope && lf_thread.scope != scope)
        pop(lf_thread.scope);
    pop(scope);
}

void lf_frame_close(lf_scope *frame) {
    pop_through(frame);
    lf_thread.frames--;
    lf_errors.function = frame->outer_function;
}

uint64_t lf_hand_out(const lf_scope *frame, uint64_t id) {
    lf_slot *slot = id && !lf_status() ? lf_slot_find(id, LF_ANY_TYPE) : NULL;
    if (!slot || !lf_check_scope(frame->parent))
        return 0;
    if (slot->scope != frame)
        return lf_slot_copy(slot, frame->parent);
    lf_slot_move(slot, frame->parent);
    return id;
}

uint64_t lf_scope_open(lf_scope *scope, lf_type type, const char *name,
                       char name_copy[LF_SCOPE_NAME_SIZE], void (*destroy)(lf_scope *scope)) {
    lf_force_all(); /* or their nodes would seem to have been made in the new scope */
    lf_slot *self = lf_slot_new(type, NULL, lf_realm_here()->id);
    if (!self) {
        destroy(scope);
        return 0;
    }
    push(scope);
    scope->destroy = destroy;
    scope->self = self;
    if (name && *name) {
        snprintf(name_copy, LF_SCOPE_NAME_SIZE, "%s", name);
        scope->name = name_copy;
    }
    if (scope->name == name_copy || !scope->parent)
        scope->owner = lf_owner_number(scope->name ? name : "(unnamed scope)");
    lf_scope_switch(scope);
    self->opened = scope;
    self->origin = (uint8_t)scope->owner;
    return lf_slot_id(self);
}

loft_status lf_scope_close(uint64_t id, lf_type type) {
    lf_slot *slot = lf_slot_find(id, type);
    if (!slot)
        return lf_status();
    for (const lf_scope *inner = lf_thread.scope; inner != slot->opened; inner = inner->parent)
        if (!inner || !inner->self)
            return lf_fail(LOFT_ERROR_SCOPE, __func__,
                           "a callback or task cannot close the scope that runs it");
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
        lf_scope_open(&plain->scope, LF_SCOPE, name, plain->name, free_plain_scope)};
}

loft_scope loft_scope_open_no_grad(const char *name) {
    LF_ENTER();
    loft_scope scope = loft_scope_open(name);
    if (scope.id)
        lf_thread.scope->records = false;
    return scope;
}

loft_status loft_scope_close(loft_scope scope) {
    LF_ENTER();
    return lf_scope_close(scope.id, LF_SCOPE);
}

void loft_scope_cleanup(const loft_scope *scope) {
    if (scope && loft_is_valid(*scope))
        loft_scope_close(*scope);
}

static uint64_t yield(uint64_t id, lf_type type) {
    lf_force_all();
    if (lf_status() || !lf_slot_find(id, type) || !lf_check_scope(lf_thread.scope))
        return 0;
    if (lf_thread.scope->parent)
        return lf_hand_out(lf_thread.scope, id);
    if (lf_in_task())
        return id;
    LF_FAIL(SCOPE, "there is no scope around the outermost one: keep the value instead");
    return 0;
}

loft_tensor loft_yield(loft_tensor x) {
    LF_ENTER();
    return (loft_tensor){yield(x.id, LF_TENSOR)};
}

loft_params loft_params_yield(loft_params table) {
    LF_ENTER();
    return (loft_params){yield(table.id, LF_TABLE)};
}
