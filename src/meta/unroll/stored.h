/* The nodes that stand for a stored state while a step runs from it.
 *
 * In a plain loop those tensors have graphs, which lead to one another and to all that the earlier
 * steps read. These nodes lack them, so they refuse a pass that would need them. */
#ifndef LF_STORED_H
#define LF_STORED_H

#include "core/autodiff/cotangent.h"

typedef enum lf_role {
    LF_OTHER_ROLE,
    LF_FIXED_WEIGHT,
    LF_ADAPTED_WEIGHT
} lf_role;

/* A stored tensor's place in the graph that was dropped. */
typedef struct lf_lineage {
    uint64_t made_at; /* its node's seq */
    lf_role role;
} lf_lineage;

/* What the nodes of one state share. Its adapted weights get theirs last. With neither `reads` nor
 * `unroll`, nothing is refused: a step that is run again has passed the checks before. */
typedef struct lf_stored_state {
    const lf_deposits *reads; /* in the first sweep, the tensors that the steps have read so far */
    lf_node *unroll;          /* for the last step, the node whose outputs are the state */
    uint64_t since, weights_since; /* the seqs before its first node, and its first adapted one */
} lf_stored_state;

lf_lineage lf_lineage_of(const lf_node *node, lf_role role);

/* `value` under such a node, which the innermost scope holds. It passes its gradient on to output
 * `index` of the unroll's node, if there is one. */
lf_ref lf_stored_tensor(lf_value *value, lf_lineage lineage, const lf_stored_state *state,
                        int index);
#endif
