#include "meta/context/fast_weights.h"

#include "core/autodiff/grad.h"

/* An adapt-only weight has no graph to say what it depends on. These seqs bound that. */
typedef struct barrier_attrs {
    uint64_t newest_variable, newest_other;
} barrier_attrs;

static bool check_barrier(const lf_node *barrier, const lf_targets *targets) {
    const barrier_attrs *sources = barrier->attrs.bytes;
    if (targets->oldest >
        (targets->has_variable ? sources->newest_variable : sources->newest_other))
        return true;
    return LF_REFUSE(GRADIENT, "the loss depends on a weight of an adapt-only context, "
                               "which has no meta-gradient: use LOFT_FIRST_ORDER");
}

static const lf_op barrier_op = {"adapt-only weight", .check_targets = check_barrier};

/* Its attributes are the origin of its context. It has no input if it was cut. */
static const lf_op weight_op = {"fast weight", .vjp = lf_identity_vjp};

void lf_note_source(lf_context *context, const lf_node *node) {
    if (node && node->op && node->origin.seq > context->newest_source)
        context->newest_source = node->origin.seq;
}

loft_tensor lf_fast_weight(const lf_context *context, int place, loft_tensor weight, bool cut,
                           uint64_t cut_at) {
    lf_ref ref = lf_resolve(weight);
    if (context->options.mode == LOFT_ADAPT_ONLY)
        return lf_attach(
            (lf_node_spec){&barrier_op, LF_ATTRS(barrier_attrs, cut_at, context->newest_source)},
            ref.value, false);
    if (!context->weight_states[place].adapts)
        return cut ? lf_leaf(ref.value) : loft_watch(weight);
    lf_ref edge = lf_edge_to(ref);
    lf_node_spec spec = {&weight_op, LF_ATTRS_OF(context->origin), .input_count = !cut && ref.node,
                         .inputs = &edge};
    return lf_attach(spec, ref.value, false);
}

bool lf_is_weight_of(const lf_node *node, const void *context) {
    if (node->op != &weight_op)
        return false;
    const lf_origin *own = node->attrs.bytes, *asked = &((const lf_context *)context)->origin;
    return own->realm == asked->realm && own->seq == asked->seq;
}

static bool list_if_after(lf_given_tensors *given, lf_ref *place, lf_origin since) {
    bool is_after = place->value && place->node && lf_is_after(place->node->origin, since);
    return !is_after || LF_PUSH(*given, place);
}

bool lf_list_given(lf_context *context, lf_origin since, lf_given_tensors *given) {
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        lf_weight_state *own = &context->weight_states[i];
        if (!own->adapts)
            list_if_after(given, &context->now[i], since);
        for (int setting = 0; setting < LF_MAX_SETTINGS; setting++)
            list_if_after(given, &own->settings[setting].ref, since);
    }
    return !lf_status();
}

const bool *lf_given_reach(const lf_given_tensors *given, lf_walk walk, lf_node_test *test,
                           const void *test_context) {
    for (size_t i = 0; i < given->count && !lf_status(); i++)
        lf_walk_add_root(&walk, given->items[i]->node);
    const bool *by_place =
        !lf_status() && lf_walk_finish(&walk) ? lf_walk_reaches(&walk, test, test_context) : NULL;
    bool *reach = by_place ? LF_SCOPED_ARRAY(bool, given->count) : NULL;
    for (size_t i = 0; reach && i < given->count; i++)
        reach[i] = by_place[lf_walk_place(&walk, given->items[i]->node)];
    lf_walk_free(&walk);
    return reach;
}

/* The seqs of a context's present adapted weights lie in this range. */
typedef struct seq_range {
    uint64_t oldest, newest;
} seq_range;

static seq_range range_of_weights(const lf_context *context) {
    seq_range range = {UINT64_MAX, 0};
    for (int i = 0; i < context->weights->count; i++) {
        if (!context->weight_states[i].adapts)
            continue;
        uint64_t seq = context->now[i].node->origin.seq;
        range.oldest = seq < range.oldest ? seq : range.oldest;
        range.newest = seq > range.newest ? seq : range.newest;
    }
    return range;
}

static size_t count_listed_weights(const lf_walk *walk, const lf_context *context) {
    size_t count = 0;
    for (int i = 0; i < context->weights->count; i++)
        count += context->weight_states[i].adapts && lf_walk_place(walk, context->now[i].node) >= 0;
    return count;
}

/* The walk ends at the stepping context's own weights, so that its cost does not grow with their
 * past. Whatever else it ends at is new enough to have come from the other's weights. */
static bool may_lead_to(const lf_context *other, const lf_context *context, lf_node *loss) {
    lf_walk walk = {range_of_weights(other).oldest,
                    {context->origin.realm, range_of_weights(context).newest}};
    size_t ends = 0;
    bool walked = lf_walk_add_root(&walk, loss) && lf_walk_finish(&walk);
    for (size_t i = 0; i < walk.nodes.count; i++)
        ends += walk.nodes.items[i]->op && lf_is_beyond(walk.nodes.items[i], walk.boundary);
    bool leads = walked && (count_listed_weights(&walk, other) > 0 ||
                            ends > count_listed_weights(&walk, context));
    lf_walk_free(&walk);
    return leads;
}

bool lf_is_shared_loss(const lf_context *context, lf_node *loss) {
    for (const lf_scope *scope = lf_thread.now.scope; scope; scope = lf_parent_of(scope)) {
        const lf_context *other = lf_context_of(scope);
        if (other && other != context && may_lead_to(other, context, loss))
            return true;
    }
    return false;
}
