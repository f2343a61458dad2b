/* Finding out whether a loss is one that several contexts step on. */
#include "meta/context/fast_weights.h"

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

/* A second-order step leaves a graph that leads into its loss's. */
static bool may_have_stepped_on_it(const lf_context *other, const lf_context *context) {
    return other->options.mode == LOFT_SECOND_ORDER && other->steps > 0 &&
           other->newest_source > range_of_weights(context).newest;
}

bool lf_is_shared_loss(const lf_context *context, lf_node *loss) {
    for (const lf_scope *scope = lf_thread.now.scope; scope; scope = lf_parent_of(scope)) {
        const lf_context *other = lf_context_of(scope);
        if (other && other != context &&
            (may_have_stepped_on_it(other, context) || may_lead_to(other, context, loss)))
            return true;
    }
    return false;
}
