/* A module is a tree of named parameters and buffers, and a forward function that is handed them.
 * Running it with other weights therefore needs only another table. Names are PyTorch's. */
#ifndef LOFT_MODULE_H
#define LOFT_MODULE_H

#include "loft/params.h"
#include "loft/random.h"

LOFT_BEGIN_API_

/* Which statistics batch norm uses. The default is BATCH in training mode, else RUNNING. */
typedef enum loft_norm_mode {
    LOFT_NORM_DEFAULT,
    LOFT_NORM_BATCH,   /* this batch's own, which also update the running statistics */
    LOFT_NORM_RUNNING, /* the running statistics, or the batch's if the layer keeps none */
    LOFT_NORM_SUPPORT, /* in a context: as BATCH, and the context remembers them with their graph */
    LOFT_NORM_FROZEN,  /* in a context: those of its last SUPPORT pass */
    LOFT_NORM_UNTRACKED /* this batch's own, which leave the running statistics alone */
} loft_norm_mode;

/* The default is ON in training mode, else OFF. */
typedef enum loft_dropout_mode {
    LOFT_DROPOUT_DEFAULT,
    LOFT_DROPOUT_ON,
    LOFT_DROPOUT_OFF
} loft_dropout_mode;

typedef struct loft_forward_options {
    size_t size;
    loft_params params; /* in place of the parameters and buffers with these names; ties hold */
    loft_norm_mode norm;
    loft_dropout_mode dropout;
    /* If `taps` is not null, it gets the tensors inside the pass whose names match the pattern
     * `tap`, with their graphs and in the order of their making. A child's output is named by its
     * path, such as "layer1.0", and what loft_call_output hands out by its module's path and its
     * own name: "lstm.c". A name that comes again is numbered: "cell", "cell#1", "cell#2". */
    const char *tap;
    loft_params *taps;
} loft_forward_options;

/* Runs the module in a scope of its own. Inputs after the first can be LOFT_NONE. A stock layer
 * fails for an input that it has no use for. */
loft_tensor loft_forward(loft_module module, loft_tensor x);
loft_tensor loft_forward_with(loft_module module, const loft_tensor *inputs, int count,
                              const loft_forward_options *options);

/* Tables of the live parameters or buffers, with a tied one under its first name alone; and of
 * both under all their names, as in a state dict. These work while an error is pending. */
loft_params loft_module_params(loft_module module);
loft_params loft_module_buffers(loft_module module);
loft_params loft_module_state(loft_module module);

/* A submodule, such as "layer1.0". */
loft_module loft_module_child(loft_module module, const char *path);

/* Puts `child` in the place of the submodule at `path`, at any depth. `model` is a whole model, and
 * no other module's child. Fails while it runs, and for a path through a module that is shared with
 * another place. A context or meta-learner that was made before fails from then on, and an
 * optimizer keeps the parameters that it had. */
loft_status loft_module_replace(loft_module model, const char *path, loft_module child);

/* Draws the weights of all layers again, and seeds dropout, from `key` and the layers' paths.
 * Without it, weights depend on what the thread has made before. */
loft_status loft_module_init(loft_module module, loft_key key);

/* How many passes, contexts and clones outside tasks have drawn a dropout key from the module since
 * it was seeded; -1 on failure. A clone's count starts at random. It works while an error is
 * pending. Set it to repeat the masks. */
int64_t loft_module_draws(loft_module module);
loft_status loft_module_set_draws(loft_module module, int64_t count);

/* Converts float parameters and buffers, which start as float32, and drops stored gradients. */
loft_status loft_module_cast(loft_module module, loft_dtype dtype);

/* For the module and all below it. Modules start in training mode. */
loft_status loft_module_set_training(loft_module module, bool training);

/* An independent model with the same values, ties and modes, and no hooks or gradients. Each clone
 * has dropout masks of its own. */
loft_module loft_module_clone(loft_module module);

/* Another handle to the same module, which no scope owns. */
loft_module loft_module_keep(loft_module module);

typedef struct loft_load_options {
    size_t size;
    bool partial; /* load what fits, and report the rest instead of failing */
} loft_load_options;

/* The entries that were not loaded: the module's, the state's, and the state's. */
typedef struct loft_load_report {
    loft_params missing, extra, misshapen;
} loft_load_report;

/* Copies `state` into the module, converting between float types: all of it or none. Fails, with
 * their names, for missing, extra or misshapen entries, but num_batches_tracked can be missing. A
 * tied weight needs only one of its names, and if it has several they must agree. `report` can be
 * null. */
loft_status loft_module_load(loft_module module, loft_params state,
                             const loft_load_options *options, loft_load_report *report);

/* Hooks run for the module and for its functional copies, as long as their handles last. Each
 * returns a replacement, for `output` or for `grad_input`, or LOFT_NONE. A backward hook sees the
 * gradients of the first input and of the output; one that the pass lacks is LOFT_NONE. */
typedef loft_tensor loft_forward_hook(loft_tensor input, loft_tensor output, void *user);
typedef loft_tensor loft_backward_hook(loft_tensor grad_input, loft_tensor grad_output, void *user);

loft_hook loft_on_forward(loft_module module, loft_forward_hook *hook, void *user);
loft_hook loft_on_backward(loft_module module, loft_backward_hook *hook, void *user);

/* Writing a module */

/* One run of a module's forward function; valid only during it. */
typedef struct loft_call loft_call;

typedef struct loft_module_def {
    size_t size;
    const char *kind; /* for messages, such as "linear"; copied */
    /* It can run on several threads at once. Null for a module that only holds tensors. */
    loft_tensor (*forward)(loft_call *call, void *user);
    /* Optional: new values for the module's own entries, given those that it has. It is called by
     * loft_module_init, and for each entry as it is added; LOFT_NONE leaves an entry as it is. */
    loft_tensor (*init)(const char *name, loft_tensor present, loft_key key, void *user);
    void *user;
    size_t user_size; /* if not 0, the module passes its own copy of this many bytes at `user` */
} loft_module_def;

loft_module loft_module_new(const loft_module_def *def);

/* Add entries to a module, until it becomes another's child, and not while it runs. A context or
 * meta-learner that was made before fails from then on. A name is not empty and has no dot. If
 * `value` is itself a parameter or buffer, the two are tied; adding under a name that exists
 * replaces that entry, which is how to tie a stock layer's weight or give it a pretrained one. A
 * stock layer never draws what you have added, not even in loft_module_init. */
loft_status loft_module_add_param(loft_module module, const char *name, loft_tensor value);
loft_status loft_module_add_buffer(loft_module module, const char *name, loft_tensor value);
loft_status loft_module_add_child(loft_module module, const char *name, loft_module child);

/* LOFT_NONE past the last input. */
loft_tensor loft_call_input(loft_call *call, int index);

/* The module's parameter or buffer as this call sees it: fast weights in a context. Update a
 * buffer with loft_assign. The name can be a path into a child. */
loft_tensor loft_call_get(loft_call *call, const char *name);

/* Whether the module has a parameter, buffer or child of this name. */
bool loft_call_has(loft_call *call, const char *name);

loft_tensor loft_call_child(loft_call *call, const char *name, loft_tensor x);
loft_tensor loft_call_child_with(loft_call *call, const char *name, const loft_tensor *inputs,
                                 int count);

/* The same with a tap, as in loft_forward_options. Names are paths from the child. */
loft_tensor loft_call_child_tap(loft_call *call, const char *name, const loft_tensor *inputs,
                                int count, const char *tap, loft_params *taps);

/* Hands out one more tensor with its graph, such as an auxiliary loss, to any caller who taps it.
 * Fails for a name that is empty, has a dot or is a child's. */
loft_status loft_call_output(loft_call *call, const char *name, loft_tensor x);

bool loft_call_is_training(loft_call *call);

/* The number of steps that the context has taken; 0 outside one. */
int64_t loft_call_step(loft_call *call);

/* A fresh key, made of the model's seed, the task, the context, its step, the module's path and
 * how many keys the module has drawn there. */
loft_key loft_call_key(loft_call *call);

/* Zeroes each element with probability p and scales up the rest, if this call has dropout on. */
loft_tensor loft_call_dropout(loft_call *call, loft_tensor x, double p);

LOFT_END_API_

#endif
