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
