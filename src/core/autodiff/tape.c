#include "core/autodiff/tape.h"

#include "core/autodiff/hook.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/scope.h"

#include <time.h>

typedef struct output_state {
    loft_tensor grad; /* summed so far; LOFT_NONE is zero */
    loft_tensor wide; /* the same for the terms that come in float64, until they join `grad` */
    bool is_reached;  /* a root depends on it, even if its gradient is zero */
    bool is_asked;
} output_state;

typedef struct lf_node_state {
    lf_node *node;
    output_state *outputs;
    bool leads_on;          /* an input is asked for, or leads on to one that is */
    unsigned whole_outputs; /* as in lf_vjp */
} node_state;

static node_state *state_of(const lf_tape *tape, const lf_node *node) {
    int64_t place = lf_walk_place(&tape->walk, node);
    return place < 0 ? NULL : &tape->states[place];
}

/* The state of a tensor whose gradient the pass needs; null for any other. */
static output_state *needed(const lf_tape *tape, lf_ref tensor) {
    const node_state *state = state_of(tape, tensor.node);
    if (!state)
        return NULL;
    output_state *output = &state->outputs[tensor.output];
    return output->is_asked || state->leads_on ? output : NULL;
}

/* Whether its outputs can depend on each other. */
static bool has_siblings(const lf_node *node) {
    return node->op && node->op->sibling_vjp;
}

static bool flows_on(const lf_tape *tape, const output_state *output) {
    return !(tape->pass.stops_at_targets && output->is_asked);
}

/* Oldest first, so that each node's inputs are settled before it. */
static void mark_paths_to_targets(const lf_tape *tape) {
    for (size_t place = tape->walk.nodes.count; place-- > 0;) {
        node_state *state = &tape->states[place];
        if (lf_is_beyond(state->node, tape->pass.boundary) ||
            (state->node->output_count == 1 && !flows_on(tape, state->outputs)))
            continue;
        for (int i = 0; i < state->node->input_count && !state->leads_on; i++)
            state->leads_on = needed(tape, state->node->inputs[i]);
        for (int i = 1; i < state->node->output_count && has_siblings(state->node); i++)
            state->leads_on |= state->outputs[i].is_asked;
    }
}

/* Takes over `grad`, a handle of the tape's frame. */
static void accumulate(loft_tensor *sum, loft_tensor grad) {
    if (grad.id && sum->id)
        *sum = lf_add(lf_dying(*sum), 1, lf_dying(grad), 1);
    else if (grad.id)
        *sum = grad;
}

static void seed_roots(const lf_tape *tape) {
    const lf_pass *pass = &tape->pass;
    for (const lf_cotangent *root = pass->roots; root < pass->roots + pass->root_count; root++) {
        output_state *output = needed(tape, lf_primal_of(root));
        if (!output)
            continue;
        output->is_reached = true;
        accumulate(&output->grad, pass->seeds
                                      ? lf_share(lf_resolve(pass->seeds[root - pass->roots]))
                                      : lf_share_value(root->grad));
    }
}

static bool check_unconsumed(const lf_node *node) {
    if (!node->consumed)
        return true;
    return LF_REFUSE(CONSUMED,
                     "an earlier backward pass or step freed what %s had saved: use loft_grad, "
                     "or run the earlier pass in a scope of its own",
                     lf_node_name(node));
}

static lf_vjp turn_of(const lf_tape *tape, const node_state *state) {
    return (lf_vjp){.node = state->node,
                    .attrs = state->node->attrs.bytes,
                    .grad_out = tape->room.grad_out,
                    .grad_in = tape->room.grad_in,
                    .sum_so_far = tape->room.sum_so_far,
                    .is_linear = tape->pass.is_linear,
                    .whole_outputs = state->whole_outputs};
}

static loft_tensor grad_from_siblings(const lf_tape *tape, const node_state *state, int index) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    lf_thread.now.differentiating = state->node->maker;
    lf_vjp vjp = turn_of(tape, state);
    for (int i = 0; i < index; i++)
        vjp.grad_out[i] = state->outputs[i].grad;
    if (!check_unconsumed(state->node))
        return LOFT_NONE;
    loft_tensor grad = state->node->op->sibling_vjp(&vjp, index);
    return grad.id ? LF_RESULT(frame, grad) : LOFT_NONE;
}

/* A node's rule keeps what passes between its outputs to itself, unless someone sees one. */
static void gather_from_siblings(const lf_tape *tape, node_state *state, int index) {
    output_state *output = &state->outputs[index];
    if (lf_is_beyond(state->node, tape->pass.boundary) ||
        !(output->is_asked || lf_is_hooked((lf_ref){NULL, state->node, index})))
        return;
    loft_tensor grad = grad_from_siblings(tape, state, index);
    output->is_reached |= grad.id != 0;
    accumulate(&output->grad, grad);
    state->whole_outputs |= 1U << index;
}

/* An output's gradient is whole once every newer node has had its turn. */
static void complete_output(const lf_tape *tape, node_state *state, int index) {
    output_state *output = &state->outputs[index];
    if (output->wide.id) {
        loft_tensor rounded = loft_cast(output->wide, lf_output_desc(state->node, index)->dtype);
        loft_release(output->wide);
        accumulate(&output->grad, rounded);
    }
    if (index > 0 && has_siblings(state->node))
        gather_from_siblings(tape, state, index);
    if (output->is_asked && output->is_reached && !output->grad.id)
        output->grad = lf_zeros(lf_output_desc(state->node, index));
    if (output->grad.id && lf_is_hooked((lf_ref){NULL, state->node, index}) &&
        !lf_is_beyond(state->node, tape->pass.boundary))
        output->grad = lf_run_grad_hooks(&tape->walk, state->node, index, output->grad);
}

/* The slot of a gradient in that shape; null if an error is pending. */
static lf_slot *summed_to(loft_tensor grad, const loft_dims *shape) {
    lf_slot *slot = lf_status() ? NULL : lf_slot_find(grad.id, &lf_tensor_type);
    if (!slot || (slot->ref.value && lf_has_shape(&slot->ref.value->array, shape)))
        return slot;
    grad = lf_sum_to(grad, *shape);
    return lf_status() ? NULL : lf_slot_find(grad.id, &lf_tensor_type);
}

/* Runs the node's rule in a frame of its own, and leaves its results as handles of the tape's. */
static void run_rule(const lf_tape *tape, lf_vjp *vjp) {
    const lf_op *op = vjp->node->op;
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    lf_thread.now.differentiating = vjp->node->maker;
    if (op->vjp_all)
        op->vjp_all(vjp);
    for (int i = 0; i < vjp->node->input_count; i++) {
        loft_tensor grad = LOFT_NONE;
        if (lf_wants(vjp, i))
            grad = op->vjp ? op->vjp(vjp, i) : vjp->grad_in[i];
        lf_slot *slot = grad.id ? summed_to(grad, &lf_input_desc(vjp, i)->shape) : NULL;
        vjp->grad_in[i].id = slot ? lf_slot_hand_over(slot, &frame, tape->frame) : 0;
    }
}

static bool may_consume(const lf_tape *tape, const lf_node *node) {
    lf_origin scope_start = {lf_realm_here()->id, lf_thread.now.scope_start};
    return tape->pass.consume && lf_is_after(node->origin, scope_start);
}

/* From the gradients of a node's outputs, of which one at least is not zero, to its inputs'. A rule
 * can let the former die, so it gets handles of its own to those that were asked for. */
static void differentiate(const lf_tape *tape, const node_state *state, lf_vjp *vjp) {
    lf_node *node = state->node;
    if (!check_unconsumed(node))
        return;
    for (int i = 0; i < node->output_count; i++) {
        const output_state *output = &state->outputs[i];
        bool is_shared = output->is_asked && output->grad.id;
        if (!flows_on(tape, output))
            vjp->grad_out[i] = LOFT_NONE;
        else
            vjp->grad_out[i] = is_shared ? lf_share(lf_resolve(output->grad)) : output->grad;
    }
    vjp->g = vjp->grad_out[0];
    run_rule(tape, vjp);
    for (int i = 0; i < node->output_count; i++)
        if (loft_is_valid(vjp->grad_out[i]))
            loft_release(vjp->grad_out[i]);
    if (may_consume(tape, node))
        lf_node_consume(node);
}

static output_state *owner_of(loft_tensor *sum) {
    return (output_state *)((char *)sum - offsetof(output_state, grad));
}

static void pass_through(const lf_tape *tape, const node_state *state) {
    lf_node *node = state->node;
    bool is_reached = false, has_grad = false;
    for (int i = 0; i < node->output_count; i++) {
        if (!flows_on(tape, &state->outputs[i]))
            continue;
        is_reached |= state->outputs[i].is_reached;
        has_grad |= state->outputs[i].grad.id != 0;
    }
    if (!is_reached)
        return;
    lf_vjp vjp = turn_of(tape, state);
    for (int i = 0; i < node->input_count; i++) {
        output_state *input = needed(tape, node->inputs[i]);
        vjp.sum_so_far[i] = input ? &input->grad : NULL;
        vjp.grad_in[i] = LOFT_NONE;
    }
    if (has_grad)
        differentiate(tape, state, &vjp);
    for (int i = 0; i < node->input_count; i++) {
        if (!lf_wants(&vjp, i))
            continue;
        output_state *input = owner_of(vjp.sum_so_far[i]);
        input->is_reached = true;
        accumulate(node->op->has_wide_grads ? &input->wide : &input->grad, vjp.grad_in[i]);
    }
}

/* `due` is the time of the next call, in seconds. */
static void poll_if_due(const lf_pass *pass, double *due) {
    const double period = 0.05;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    if (now < *due)
        return;
    *due = now + period;
    LF_CALLBACK(frame);
    pass->poll(pass->poll_user);
}

bool lf_propagate(lf_tape *tape) {
    double due = 0;
    lf_set_recording(tape->pass.create_graph);
    lf_set_deferring(false);
    mark_paths_to_targets(tape);
    seed_roots(tape);
    for (size_t place = 0; place < tape->walk.nodes.count && !lf_status(); place++) {
        node_state *state = &tape->states[place];
        if (tape->pass.poll)
            poll_if_due(&tape->pass, &due);
        for (int i = 0; i < state->node->output_count; i++)
            complete_output(tape, state, i);
        if (state->leads_on)
            pass_through(tape, state);
    }
    return !lf_status();
}

static bool make_room(lf_tape *tape) {
    size_t count = tape->walk.nodes.count, output_count = 0;
    int most_inputs = 0, most_outputs = 0;
    for (size_t i = 0; i < count; i++) {
        const lf_node *node = tape->walk.nodes.items[i];
        output_count += (size_t)node->output_count;
        most_inputs = node->input_count > most_inputs ? node->input_count : most_inputs;
        most_outputs = node->output_count > most_outputs ? node->output_count : most_outputs;
    }
    tape->room.grad_out = LF_SCOPED_ARRAY(loft_tensor, most_outputs);
    tape->room.grad_in = LF_SCOPED_ARRAY(loft_tensor, most_inputs);
    tape->room.sum_so_far = LF_SCOPED_ARRAY(loft_tensor *, most_inputs);
    tape->states = LF_SCOPED_ARRAY(node_state, count);
    output_state *outputs = LF_SCOPED_ARRAY(output_state, output_count);
    if (lf_status() || !tape->states || !outputs)
        return false;
    for (size_t i = 0; i < count; i++) {
        tape->states[i] = (node_state){tape->walk.nodes.items[i], outputs};
        outputs += tape->states[i].node->output_count;
    }
    return true;
}

/* The roots are retained, since a hook can release any handle. */
bool lf_tape_open(lf_tape *tape, const lf_pass *pass, uint64_t oldest) {
    *tape = (lf_tape){*pass, lf_thread.now.scope, {oldest, pass->boundary}};
    for (size_t i = 0; i < pass->root_count; i++)
        lf_node_retain(pass->roots[i].node);
    for (size_t i = 0; i < pass->root_count; i++)
        if (!lf_walk_add_root(&tape->walk, pass->roots[i].node))
            return false;
    return lf_walk_finish(&tape->walk) && make_room(tape);
}

void lf_tape_close(lf_tape *tape) {
    lf_walk_free(&tape->walk);
    for (size_t i = 0; i < tape->pass.root_count; i++)
        lf_node_release(tape->pass.roots[i].node);
}

void lf_tape_ask(lf_tape *tape, lf_ref tensor) {
    node_state *state = state_of(tape, tensor.node);
    if (state)
        state->outputs[tensor.output].is_asked = true;
}

loft_tensor lf_tape_grad(const lf_tape *tape, lf_ref tensor) {
    const node_state *state = state_of(tape, tensor.node);
    assert(!state || state->outputs[tensor.output].is_asked);
    return state ? state->outputs[tensor.output].grad : LOFT_NONE;
}
