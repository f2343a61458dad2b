/* Each thread's execution state: everything that changes what a call of loft means.
 *
 * A scope saves it when it opens and restores it when it closes, so a change lasts until the
 * innermost scope ends. A task starts from a copy of its launcher's. */
#ifndef LF_EXECUTION_H
#define LF_EXECUTION_H

#include "loft/error.h"

/* A module that is running as a child. These lie on the C stack. */
typedef struct lf_module_path {
    const char *name;
    bool is_top; /* its parent is a whole model, which `outer` called if there is one */
    const struct lf_module_path *outer;
} lf_module_path;

/* Zero is the state of a thread that is outside loft and has no scope open. */
typedef struct lf_execution {
    struct lf_scope *scope;       /* the innermost, if any */
    struct lf_realm *realm;       /* null until the thread first needs its own */
    const char *function;         /* the public function that errors name, if loft is in one */
    const char *scope_name;       /* of the innermost named scope, if any */
    const lf_module_path *module; /* the innermost, if any */
    const char *differentiating; /* the user's function or op whose derivative is running, if any */
    const void *block;           /* tells apart the innermost run of a recomputed block, if any */
    uint64_t scope_start;  /* nodes with a greater seq were made in the user's innermost scope */
    uint64_t frozen_below; /* variables with a lower seq cannot be written */
    int owner;             /* the number that the memory report counts new buffers under */
    int device;            /* of new tensors, if `has_device`; otherwise the default serves */
    bool has_device;
    bool no_grad;   /* ops record no nodes */
    bool can_defer; /* ops can wait to be fused with later ones */
    bool is_silent; /* errors do not reach the handler, since a launcher will report them */
} lf_execution;

typedef struct lf_thread_state {
    lf_execution now;
    loft_error error;   /* the pending one, unless its status is LOFT_OK */
    uint64_t seq;       /* of the last node or object that the thread made */
    uint64_t read_outs; /* how often it has copied a tensor's elements out of loft */
    int deferred;       /* how many of its ops are waiting to be fused */
} lf_thread_state;

extern _Thread_local lf_thread_state lf_thread;

static inline lf_execution lf_execution_save(void) {
    return lf_thread.now;
}

static inline void lf_execution_restore(const lf_execution *saved) {
    lf_thread.now = *saved;
}

static inline bool lf_is_recording(void) {
    return lf_thread.now.scope && !lf_thread.now.no_grad;
}

static inline void lf_set_recording(bool records) {
    lf_thread.now.no_grad = !records;
}

static inline void lf_set_device(int device) {
    lf_thread.now.device = device;
    lf_thread.now.has_device = true;
}

static inline void lf_set_deferring(bool can_defer) {
    lf_thread.now.can_defer = can_defer;
}

/* Makes errors name `function`, unless loft is in another public function already. Returns what
 * lf_leave puts back. */
static inline const char *lf_enter(const char *function) {
    const char *outer = lf_thread.now.function;
    lf_thread.now.function = outer ? outer : function;
    return outer;
}

static inline void lf_leave(const char *const *outer) {
    lf_thread.now.function = *outer;
}

/* Until the end of the block, errors name this function, unless loft itself called it. */
#define LF_ENTER() LF_ENTER_AS(__func__)
#define LF_ENTER_AS(function)                                                                      \
    __attribute__((cleanup(lf_leave), unused)) const char *const outer_function = lf_enter(function)

#endif
