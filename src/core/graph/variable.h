/* Parameters and buffers: the only tensors whose value changes. */
#ifndef LF_VARIABLE_H
#define LF_VARIABLE_H

#include "core/base/pool.h"
#include "core/graph/node.h"

/* While this thread records a replay, variables with a lower seq cannot be written. */
extern _Thread_local uint64_t lf_recording_since;

/* Starts from `value` in `form`; or null with the error recorded. */
lf_node *lf_variable_new(lf_value *value, const lf_tensor_desc *desc, loft_memory_kind kind,
                         bool trainable);

/* The value that this thread or task sees, borrowed. */
lf_value *lf_variable_value(const lf_node *variable) __attribute__((returns_nonnull));

/* The present value of what a handle or a table holds, borrowed. */
static inline lf_value *lf_value_of(lf_ref ref) {
    return ref.value ? ref.value : lf_variable_value(ref.node);
}

/* Reads a variable's latest value, and drops its node unless gradients can reach it. */
static inline lf_ref lf_current(lf_ref ref) {
    if (!lf_is_variable(ref))
        return ref;
    return (lf_ref){lf_variable_value(ref.node), ref.node->variable.trainable ? ref.node : NULL, 0};
}

/* Fails, with the name, unless `ref` is a float parameter, frozen or not. */
bool lf_check_parameter(lf_ref ref, const char *name);

/* Fails, with the name, unless `value` has the shape and type of `form`. */
bool lf_check_new_value(const lf_tensor_desc *desc, const lf_value *value, const char *name);

/* New values for several variables, prepared one by one and then written all or none. Zero is the
 * empty set. */
typedef struct lf_writes {
    lf_list list; /* of lf_ref */
} lf_writes;

/* `value` must have the variable's shape and type; `name` is for the message and can be null. */
bool lf_writes_add(lf_writes *writes, lf_ref target, lf_value *value, const char *name);

/* Writes them unless an error is pending, which cannot fail, and empties the set either way. */
loft_status lf_writes_finish(lf_writes *writes);

/* Frees the private copies of buffers that a task has made. */
void lf_drop_private_buffers(lf_list *buffers);

#endif
