/* Each thread's stack of scopes. A scope owns handles and arrays, and frees them when it closes. */
#ifndef LF_SCOPE_H
#define LF_SCOPE_H

#include "core/graph/handle.h"

typedef struct lf_scope {
    /* The execution state from before it opened, which closing restores. `outer.scope` is its
     * parent, or null for a realm's outermost scope. */
    lf_execution outer;
    lf_slot *handles;
    struct lf_scope_array *arrays;
    bool is_for_user; /* the user has opened it, or it is a callback's */
    bool runs_module; /* it is that of a module's forward or hook */
    /* These are null in a frame. A scope of the user's has a handle, and frees its own memory. */
    lf_slot *self;
    const char *name;
    void (*destroy)(struct lf_scope *scope);
} lf_scope;

static inline lf_scope *lf_parent_of(const lf_scope *scope) {
    return scope->outer.scope;
}

/* Opens a scope of the user's in memory that `destroy` frees, which it does on failure too.
 * `name` is copied to `name_copy`. Returns the id of the handle. */
#define LF_SCOPE_NAME_SIZE 96
uint64_t lf_scope_open(lf_scope *scope, const lf_type *type, const char *name,
                       char name_copy[LF_SCOPE_NAME_SIZE], void (*destroy)(lf_scope *scope));
loft_status lf_scope_close(uint64_t id, const lf_type *type);

/* Takes the innermost scope, one of the user's, off the stack. It frees what it owns as a scope,
 * and the rest when it is closed. */
void lf_scope_keep(lf_scope *scope);

/* A frame is a scope on the C stack, for the temporaries of one of loft's functions. It opens in
 * any case, and returns false if an error is pending. */
bool lf_frame_open(lf_scope *frame, const char *function);
void lf_frame_close(lf_scope *frame);

/* A frame for the user's code. It counts as a scope of the user's, and its errors name the
 * functions that the code calls. */
void lf_callback_open(lf_scope *frame);

/* Declares a frame, which must then be opened, and closes it at the end of the block. */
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

/* A zeroed array that lives until the innermost scope closes; null with the error recorded. */
#define LF_SCOPED_ARRAY(type, count) ((type *)lf_scoped_array((size_t)(count) * sizeof(type)))
void *lf_scoped_array(size_t bytes);

/* Runs every deferred op that a scope of this realm holds. */
void lf_force_all(void);

#endif
