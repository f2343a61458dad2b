/* The nodes of a context's weights, and what depends on them. */
#ifndef LF_FAST_WEIGHTS_H
#define LF_FAST_WEIGHTS_H

#include "core/autodiff/walk.h"
#include "meta/context/context.h"

/* Says that the next weights are computed from this node, which can be null. */
void lf_note_source(lf_context *context, const lf_node *node);

/* `weight` under a node of its own, for the entry at `place`; without its graph if `cut`. `cut_at`
 * is the seq from before any weight of this change got its node. */
loft_tensor lf_fast_weight(const lf_context *context, int place, loft_tensor weight, bool cut,
                           uint64_t cut_at);

/* Whether the node is, or once was, an adapted weight of this lf_context. */
lf_node_test lf_is_weight_of;

/* The places where a context holds what the user gave it and no step renews: settings, and the
 * weights that do not adapt. */
typedef LF_LIST(lf_ref *) lf_given_tensors;

/* Lists those whose graphs were made after `since`. False with the error recorded. */
bool lf_list_given(lf_context *context, lf_origin since, lf_given_tensors *given);

/* For each of them, whether its graph has a node that passes the test, within the limits of
 * `walk`, which is freed. The array is the innermost scope's; null with the error recorded. */
const bool *lf_given_reach(const lf_given_tensors *given, lf_walk walk, lf_node_test *test,
                           const void *test_context);

/* Whether another context that is open here still needs this loss's graph. */
bool lf_is_shared_loss(const lf_context *context, lf_node *loss);

#endif
