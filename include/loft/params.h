/* Tables of named tensors: a model's parameters, fast weights, gradients, a state dict. A table
 * is an immutable, ordered list; entries that are parameters read their latest value.
 *
 * In a pattern, `*` matches any run of characters, `|` separates alternatives, and a leading `!`
 * takes the names that the rest does not match: "*.bias|head.*". Null matches every name. It is an
 * error if the pattern, or any alternative in it, matches nothing. */
#ifndef LOFT_PARAMS_H
#define LOFT_PARAMS_H

#include "loft/grad.h"

LOFT_BEGIN_API_

/* The names are copied. Fails if two are equal. */
loft_params loft_params_from(const char *const *names, const loft_tensor *tensors, int count);

/* These five work while an error is pending. A name lives as long as the table's handle. For a
 * bad handle, index or name they record an error, and return 0, "", -1 or LOFT_NONE; but find
 * returns -1 for an absent name without one. */
int loft_params_count(loft_params table);
const char *loft_params_name(loft_params table, int index);
int loft_params_find(loft_params table, const char *name);
loft_tensor loft_params_at(loft_params table, int index);
loft_tensor loft_params_get(loft_params table, const char *name);

loft_params loft_params_select(loft_params table, const char *pattern);

/* `table` with the entries of `more`, which replace those of the same name or else come last. */
loft_params loft_params_merge(loft_params table, loft_params more);

/* Replaces the prefix `from` with `to` in every name that has it. "" adds or removes one. */
loft_params loft_params_rename(loft_params table, const char *from, const char *to);

typedef enum loft_grad_switch {
    LOFT_WITH_GRAD,
    LOFT_WITHOUT_GRAD
} loft_grad_switch;

/* New parameters with the table's values and no link to it, for functional training. They can be
 * assigned to with either switch. */
loft_params loft_params_copy(loft_params table, loft_grad_switch gradients);

/* Freezes or thaws the table's parameters. A frozen one gets no gradient and no update. */
loft_status loft_params_set_grad(loft_params table, loft_grad_switch gradients);

/* loft_assign for every entry of `values`, to the target of the same name: all or none. The values
 * for a tied target must agree. */
loft_status loft_params_assign(loft_params targets, loft_params values);

/* As loft_grad and loft_grad_with. An error names the entry. */
loft_params loft_params_grad(loft_tensor output, loft_params inputs);
loft_params loft_params_grad_with(loft_tensor output, loft_params inputs,
                                  const loft_grad_options *options);

/* The Hessian of `loss` times `vector`, which has the names and shapes of `inputs`. The result
 * has a graph if `create_graph`. */
loft_params loft_params_hvp(loft_tensor loss, loft_params inputs, loft_params vector,
                            bool create_graph);

/* What loft_backward has stored, leaving out parameters with nothing; and forgetting it. */
loft_params loft_params_stored_grads(loft_params table);
loft_status loft_params_clear_grads(loft_params table);

/* Arithmetic, all differentiable. Two tables must have the same names, in any order, and shapes.
 * add_scaled is x + scale y; scale multiplies by a tensor that broadcasts to each entry. */
loft_params loft_params_add_scaled(loft_params x, double scale, loft_params y);
loft_params loft_params_mul(loft_params x, loft_params y);
loft_params loft_params_scale(loft_params x, loft_tensor factor);
loft_params loft_params_detach(loft_params x);
loft_tensor loft_params_dot(loft_params x, loft_params y);
loft_tensor loft_params_norm(loft_params x);

typedef loft_tensor loft_params_fn(const char *name, loft_tensor x, void *user);
loft_params loft_params_map(loft_params x, loft_params_fn *f, void *user);

/* Clamps each element to [-limit, limit]; scales all by min(1, limit / (joint norm + 1e-6)), with
 * the norm differentiated. Both fail unless limit > 0. */
loft_params loft_params_clip_value(loft_params x, double limit);
loft_params loft_params_clip_norm(loft_params x, double limit);

/* All elements as one vector, and such a vector cut into the names and shapes of `like`. */
loft_tensor loft_params_flatten(loft_params x);
loft_params loft_params_unflatten(loft_tensor vector, loft_params like);

LOFT_END_API_

#endif
