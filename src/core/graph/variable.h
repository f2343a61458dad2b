/* Parameters and buffers: the only tensors whose value changes. */
#ifndef LF_VARIABLE_H
#define LF_VARIABLE_H

#include "core/graph/node.h"

/* Starts from `value`, laid out as `desc`; or null with the error recorded. */
lf_node *lf_variable_new(lf_value *value, const lf_tensor_desc *desc, loft_memory_kind kind,
                         bool trainable);

/* The value that this thread or task sees, borrowed. */
lf_value *lf_variable_value(const lf_node *variable) __attribute__((returns_nonnull));

/* Where this realm's writes of the variable go, which is where it then reads it, and the kind of
 * memory that counts there. Null with the error recorded. */
lf_value **lf_variable_place(lf_node *variable, loft_memory_kind *kind);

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

/* Fails, with the name, unless `value` has the shape and type of `desc`. */
bool lf_check_new_value(const lf_tensor_desc *desc, const lf_value *value, const char *name);

#endif
