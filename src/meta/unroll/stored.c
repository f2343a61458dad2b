#include "meta/unroll/stored.h"

#include "core/autodiff/grad.h"
#include "core/autodiff/walk.h"
#include "core/graph/handle.h"

typedef struct stored_attrs {
    lf_lineage lineage;
    lf_stored_state state; /* `reads` outlives the node, which then ends with its step */
} stored_attrs;

static bool check_targets(const lf_node *node, const lf_targets *targets);

static const lf_op stored_op = {"stored state", .vjp = lf_identity_vjp,
                                .check_targets = check_targets};

static const stored_attrs *attrs_of(const lf_node *node) {
    return node && node->op == &stored_op ? node->attrs.bytes : NULL;
}

/* Whether `later` can have been computed from `earlier`. No weight was from an adapted one: each
 * change of weights gives those new nodes. */
static bool may_follow(const stored_attrs *later, const stored_attrs *earlier) {
    if (!earlier || earlier->state.since != later->state.since)
        return false;
    if (later->lineage.role != LF_OTHER_ROLE && earlier->lineage.role == LF_ADAPTED_WEIGHT)
        return false;
    return earlier->lineage.made_at < later->lineage.made_at;
}

static bool has_target(const lf_walk *walk, const lf_targets *targets) {
    for (int i = 0; i < targets->count; i++)
        if (lf_walk_place(walk, targets->tensors[i].node) >= 0)
            return true;
    for (size_t i = 0; targets->count == 0 && i < walk->nodes.count; i++)
        if (!walk->nodes.items[i]->op && walk->nodes.items[i]->variable.trainable)
            return true;
    return false;
}

static bool has_read_target(const lf_deposits *reads, const lf_targets *targets) {
    lf_walk walk = {.oldest = targets->oldest};
    for (size_t i = 0; i < reads->list.count && !lf_status(); i++)
        lf_walk_add_root(&walk, reads->list.items[i].node);
    bool has = !lf_status() && lf_walk_finish(&walk) && has_target(&walk, targets);
    lf_walk_free(&walk);
    return has;
}

static bool check_targets(const lf_node *node, const lf_targets *targets) {
    const stored_attrs *own = attrs_of(node);
    const lf_stored_state *state = &own->state;
    bool is_inner_step =
        own->lineage.role == LF_ADAPTED_WEIGHT && targets->oldest > state->weights_since;
    if (is_inner_step || (!state->reads && !state->unroll))
        return true;
    bool hides =
        state->reads && targets->oldest <= state->since && has_read_target(state->reads, targets);
    for (int i = 0; i < targets->count && !hides; i++)
        hides = may_follow(own, attrs_of(targets->tensors[i].node));
    if (!hides)
        return !lf_status();
    return LF_REFUSE(GRADIENT,
                     "a gradient within a step under a budget would lead back through earlier "
                     "steps: ask for that of a loft_watch made in the step, or drop the budget");
}

lf_lineage lf_lineage_of(const lf_node *node, lf_role role) {
    const stored_attrs *stored = attrs_of(node);
    return (lf_lineage){stored ? stored->lineage.made_at : node->origin.seq, role};
}

lf_ref lf_stored_tensor(lf_value *value, lf_lineage lineage, const lf_stored_state *state,
                        int index) {
    lf_ref edge = {NULL, state->unroll, index};
    lf_node_spec spec = {&stored_op, LF_ATTRS(stored_attrs, lineage, *state),
                         .input_count = state->unroll != NULL, .inputs = &edge};
    return (lf_ref){value, lf_resolve(lf_attach(spec, value, false)).node};
}
