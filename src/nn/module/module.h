/* Modules inside the library. */
#ifndef LF_MODULE_H
#define LF_MODULE_H

#include "core/autodiff/hook.h"
#include "core/graph/journal.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"
#include "loft/module.h"

extern const lf_type lf_module_type;

/* A module's count of keys has two fields. The low bits count its draws. The bits above them are 0
 * in an original and a random tag in a clone, which so gets masks of its own: a clone cannot have
 * another seed, since a checkpoint holds only the count. The tag leaves the top bits clear, so that
 * the count stays a positive int64. */
enum {
    LF_DRAW_BITS = 30,
    LF_CLONE_TAG_BITS = 31
};

/* A parameter, a buffer or a child. */
typedef struct lf_member {
    char *name;
    lf_node *variable;
    struct lf_module *child;
    bool is_given; /* by the user to a stock layer, whose `init` must leave it alone */
} lf_member;

typedef struct lf_module {
    lf_object object;
    lf_origin origin;
    loft_module_def def; /* it owns `kind`, and `user` if that has a size */
    LF_LIST(lf_member) members;
    lf_dict places;  /* of the members, by name */
    int most_inputs; /* of a stock layer; 0 for a module of the user's */
    int depth;       /* of the tree below it */
    uint64_t edits;  /* of its members */
    bool sealed;     /* it is a child, so its members are fixed, and no tree can contain itself */
    atomic_int parents; /* how many members of living modules it is */
    atomic_int pins;    /* while it has any, its members are fixed too */
    lf_hook *forward_hooks, *backward_hooks;
    loft_key seed;
    /* These are used through lf_module_word. The last is the sum of its hooks' marks. */
    lf_word training, recomputes, keys_drawn, hook_marks;
} lf_module;

static inline lf_word *lf_module_word(const lf_module *module, const lf_word *word) {
    return lf_journal_word((lf_word *)word, (lf_module *)module, module->origin);
}

static inline bool lf_is_training(const lf_module *module) {
    return *lf_module_word(module, &module->training);
}

/* Null if an error is pending. */
static inline lf_module *lf_use_module(loft_module module) {
    return lf_status() ? NULL : lf_find_object(module.id, &lf_module_type);
}

#define LF_NO_MODULE ((loft_module){0})
#define LF_MODULE_RESULT(frame, module) ((loft_module){lf_hand_out(&(frame), (module).id)})

/* With no members yet; or null with the error recorded. */
lf_module *lf_module_new(const loft_module_def *def);

/* loft_module_new for a stock layer. */
loft_module lf_layer_new(const loft_module_def *def, int most_inputs);

/* Fails for a name that is empty or has a dot. */
bool lf_check_member_name(const char *name);

/* Fails unless a tree of this depth can have a parent. */
bool lf_check_depth(int depth);

/* Adds or replaces a member, copying its name and retaining its variable or child. */
bool lf_module_put(lf_module *module, lf_member added);

/* Add a float32 parameter in a kernel's memory order, or a buffer, drawn by the module's `init`. */
void lf_module_add_weight(loft_module module, const char *name, lf_layout layout, loft_dims shape);
void lf_module_add_statistic(loft_module module, const char *name, loft_dtype dtype,
                             loft_dims shape);

/* Until the end of the block, the user's callbacks can neither free nor edit the module. */
#define LF_PIN_MODULE(module)                                                                      \
    __attribute__((cleanup(lf_module_unpin), unused)) lf_module *const pinned =                    \
        lf_module_pin(module)
lf_module *lf_module_pin(lf_module *module);
void lf_module_unpin(lf_module *const *module);
/* Fails if members have changed since the module had this count of edits, when `user` was made. */
bool lf_check_unedited(const lf_module *module, uint64_t edits, const char *user);

/* Follows a dotted path. Null, with no error, if there is no such member. */
const lf_member *lf_module_find(const lf_module *module, const char *path);

/* Runs the module's `init` for one entry; LOFT_NONE if it leaves it as it is. */
loft_tensor lf_module_draw(const lf_module *module, const lf_member *member, loft_key key);

typedef enum lf_listing {
    LF_LIST_PARAMETERS,
    LF_LIST_BUFFERS,
    LF_LIST_STATE
} lf_listing;

/* As loft_module_params and the like, without a handle; null with the error recorded. */
lf_table *lf_module_table(const lf_module *module, lf_listing kind);

/* Tensors that stand in for a model's variables. */
typedef struct lf_binding {
    const lf_dict *places; /* by the variable's address */
    const lf_ref *refs;
    const struct lf_binding *next; /* for variables that this one lacks */
} lf_binding;

/* `binding` can be null. */
lf_ref lf_bound(const lf_binding *binding, lf_node *variable);

/* `key` picks the copy's dropout masks. */
loft_module lf_module_clone(const lf_module *module, const lf_binding *binding, loft_key key);

/* Another key each time: of the model's seed, and of the task if this is one. */
loft_key lf_module_key(lf_module *module);

#endif
