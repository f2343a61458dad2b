/* Each thread's stack of scopes, and the realm that it is working in. */
#ifndef LF_SCOPE_H
#define LF_SCOPE_H

#include "core/base/dict.h"
#include "core/base/pool.h"
#include "core/graph/handle.h"
#include "loft/random.h"

typedef struct lf_scope {
    struct lf_scope *parent; /* null in a realm's outermost scope */
    lf_slot *handles;
    const char *name, *outer_function;
    uint64_t opened_at; /* nodes with a greater seq were made inside */
    int owner;
    int device; /* of new tensors; -1 for the default */
    bool records;
    const void *pinned; /* a module whose members must stay as they are while this frame is open */
    bool is_forward;    /* the frame of a module's forward or hook */
    bool defers;        /* inside a module's forward, where ops can wait to be fused */
    /* Frees a scope of the user's, which has a handle. Null for one on the C stack. */
    void (*destroy)(struct lf_scope *scope);
    lf_slot *self;
} lf_scope;

/* Gradients for tensors from outside a task, in the order in which they first came. */
typedef struct lf_deposits {
    lf_list list; /* of lf_ref, with the gradient or null as the value */
    lf_dict places;
} lf_deposits;

/* A thread's own work, or one task's. What a task did not make is "outside" it: read-only, and
 * where its backward passes stop. */
typedef struct lf_realm {
    uint32_t id;
    struct lf_realm *launcher; /* null unless it is a task */
    int lanes;
    loft_key key;
    uint64_t keys_drawn;
    lf_list private_buffers; /* of lf_ref: a variable from outside, and its value in here */
    lf_deposits deposits;
    const lf_ref *stacked;      /* a task's inputs, whole; borrowed */
    struct lf_journal *journal; /* null unless it is in the step of a checkpointed unroll */
} lf_realm;

typedef struct lf_thread_state {
    lf_scope *scope; /* the innermost */
    lf_realm *realm, own_realm;
    uint64_t seq;
    uint64_t read_outs;
    bool has_key; /* of its own realm, which it gets with the first draw */
    int frames;   /* that are open */
    int deferred; /* ops that are waiting to be fused */
} lf_thread_state;

extern _Thread_local lf_thread_state lf_thread;

lf_realm *lf_start_thread(void);
uint32_t lf_new_realm_id(void);

static inline lf_realm *lf_realm_here(void) {
    return lf_thread.realm ? lf_thread.realm : lf_start_thread();
}

static inline bool lf_in_task(void) {
    return lf_realm_here()->launcher != NULL;
}

static inline bool lf_is_outside(uint32_t realm) {
    return lf_in_task() && lf_thread.realm->id != realm;
}

/* Fails if this is a task and `what` is from outside it. */
bool lf_check_inside(uint32_t realm, const char *what);

static inline bool lf_is_recording(void) {
    return lf_thread.scope && lf_thread.scope->records;
}

/* Makes `scope`, or none, the innermost. */
void lf_scope_switch(lf_scope *scope);

/* Opens a scope of the user's in memory that `destroy` frees, which it does on failure too.
 * `name` is copied to `name_copy`. Returns the id of the handle. */
#define LF_SCOPE_NAME_SIZE 96
uint64_t lf_scope_open(lf_scope *scope, lf_type type, const char *name,
                       char name_copy[LF_SCOPE_NAME_SIZE], void (*destroy)(lf_scope *scope));
loft_status lf_scope_close(uint64_t id, lf_type type);

/* A frame is a scope on the C stack, for the temporaries of one of loft's functions. It opens in
 * any case, and returns false if an error is pending. */
bool lf_frame_open(lf_scope *frame, const char *function);
void lf_frame_close(lf_scope *frame);

/* A frame for the user's code, whose errors name the functions that it calls. */
void lf_callback_open(lf_scope *frame);

#define LF_GUARDED_FRAME(name) __attribute__((cleanup(lf_frame_close))) lf_scope name

/* Declares a frame that is open until the end of the block, or returns `failure` if an error is
 * pending. */
#define LF_FRAME_OR_RETURN(frame, failure)                                                         \
    LF_GUARDED_FRAME(frame);                                                                       \
    if (!lf_frame_open(&(frame), __func__))                                                        \
    return failure

#define LF_CALLBACK(frame)                                                                         \
    LF_GUARDED_FRAME(frame);                                                                       \
    lf_callback_open(&(frame))

/* A handle to the same thing in the scope around `frame`; null if an error is pending. */
uint64_t lf_hand_out(const lf_scope *frame, uint64_t id);
#define LF_RESULT(frame, tensor) ((loft_tensor){lf_hand_out(&(frame), (tensor).id)})
#define LF_TABLE_RESULT(frame, table) ((loft_params){lf_hand_out(&(frame), (table).id)})

#endif
