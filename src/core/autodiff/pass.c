#include "core/autodiff/pass.h"

#include "core/autodiff/hook.h"
#include "core/base/pool.h"
#include "core/ops/ops.h"
#include "loft/scope.h"

#include <pthread.h>

const lf_op lf_barrier_op = {.name = "adapt-only weight"};
const lf_op lf_task_input_op = {.name = "task input"};
const lf_op lf_port_op = {.name = "port"};

/* What a pass knows about one node. */
typedef struct stop {
    lf_node *node;
    loft_tensor grad[LF_MAX_OUTPUTS]; /* summed so far */
    uint8_t reached, asked;           /* sets of outputs */
    bool needed;                      /* it is asked about, or leads to a node that is */
    bool final;                       /* gradients go no further */
} stop;

typedef struct journey {
    const lf_pass *pass;
    lf_scope *frame; /* owns the sums */
    lf_walk walk;
    stop *stops;
    size_t count;
} journey;

static stop *stop_at(const journey *j, const lf_node *node) {
    int64_t place = node ? lf_dict_get(&j->walk.places, (uintptr_t)node) : -1;
    return place < 0 ? NULL : &j->stops[place];
}

/* The roots are retained, since a hook can release any handle. */
static bool start(journey *j, uint64_t oldest, bool within_task) {
    for (size_t i = 0; i < j->pass->root_count; i++)
        lf_node_retain(j->pass->roots[i].node);
    const lf_pass *pass = j->pass;
    bool walked = pass->edge
                      ? lf_walk_to_edge(&j->walk, pass->roots, pass->root_count, pass->edge)
                      : lf_walk_graph(&j->walk, pass->roots, pass->root_count, oldest, within_task);
    if (!walked || !(j->stops = lf_new(j->walk.nodes.count * sizeof(stop))))
        return false;
    j->count = j->walk.nodes.count;
    for (size_t i = 0; i < j->count; i++) {
        j->stops[i].node = ((lf_node **)j->walk.nodes.items)[i];
        j->stops[i].final = pass->edge && lf_is_at_edge(j->stops[i].node, pass->edge);
    }
    lf_set_recording(j->pass->create_graph);
    lf_set_deferring(false);
    return true;
}

static void finish(journey *j) {
    lf_pool_give(j->stops, j->count * sizeof(stop));
    lf_walk_free(&j->walk);
    for (size_t i = 0; i < j->pass->root_count; i++)
        lf_node_release(j->pass->roots[i].node);
}

static void mark_needed(const journey *j) {
    for (size_t at = j->count; at-- > 0;) {
        stop *here = &j->stops[at];
        here->needed = here->asked;
        for (int i = 0; i < here->node->input_count && !here->needed; i++) {
            const stop *input = stop_at(j, here->node->inputs[i].node);
            here->needed = input && input->needed;
        }
    }
}

/* Takes over `grad`, a handle of the journey's frame. */
static void gather(loft_tensor *sum, loft_tensor grad) {
    if (grad.id)
        *sum = sum->id ? lf_add(lf_dying(*sum), 1, lf_dying(grad), 1) : grad;
}

static void plant_seeds(const journey *j) {
    for (size_t i = 0; i < j->pass->root_count; i++) {
        lf_ref root = j->pass->roots[i];
        stop *here = stop_at(j, root.node);
        if (!here)
            continue;
        here->reached |= 1U << root.output;
        lf_ref seed = j->pass->seed.id ? lf_resolve(j->pass->seed) : (lf_ref){.value = root.value};
        gather(&here->grad[root.output], lf_share(seed));
    }
}

/* Runs the node's rule, and leaves step->grad_in with handles of the journey's frame. */
static void derive(const journey *j, lf_vjp *step) {
    const lf_op *op = step->node->op;
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    if (op->vjp_all)
        op->vjp_all(step);
    for (int i = 0; i < step->node->input_count; i++) {
        loft_tensor grad = LOFT_NONE;
        if (lf_wants(step, i))
            grad = op->vjp ? op->vjp(step, i) : step->grad_in[i];
        if (grad.id)
            grad = lf_sum_to(grad, lf_input_desc(step, i)->shape);
        const lf_slot *slot =
            grad.id && !lf_status() ? lf_slot_find(grad.id, &lf_tensor_type) : NULL;
        step->grad_in[i].id = slot ? lf_slot_copy(slot, j->frame) : 0;
    }
}

static void pass_through(const journey *j, stop *here) {
    lf_node *node = here->node;
    lf_vjp step = {.node = node, .attrs = &node->attrs};
    bool has_grad = false, is_wanted = false;
    for (int i = 0; i < node->input_count; i++) {
        stop *input = stop_at(j, node->inputs[i].node);
        if (!input || !input->needed)
            continue;
        input->reached |= 1U << node->inputs[i].output;
        step.sum_so_far[i] = &input->grad[node->inputs[i].output];
        is_wanted = true;
    }
    for (int i = 0; i < node->output_count && is_wanted; i++) {
        loft_tensor grad = here->grad[i];
        has_grad |= grad.id != 0;
        step.grad_out[i] = grad.id && here->asked >> i & 1 ? lf_share(lf_resolve(grad)) : grad;
    }
    if (!has_grad)
        return;
    if (node->consumed) {
        LF_FAIL(CONSUMED,
                "an earlier backward pass or step freed what %s had saved: use loft_grad, "
                "or run the earlier pass in a scope of its own",
                lf_node_name(node));
        return;
    }
    step.g = step.grad_out[0];
    derive(j, &step);
    for (int i = 0; i < node->output_count; i++)
        if (loft_is_valid(step.grad_out[i])) /* unless the rule let it die */
            loft_release(step.grad_out[i]);
    if (j->pass->consume && node->origin.seq > lf_thread.now.scope_start &&
        node->origin.realm == lf_realm_here()->id)
        lf_node_consume(node);
    for (int i = 0; i < node->input_count; i++)
        if (lf_wants(&step, i))
            gather(step.sum_so_far[i], step.grad_in[i]);
}

/* Its ports have kept their gradients, and stand just before it. */
static void pass_through_wide(const journey *j, stop *here) {
    lf_node *node = here->node;
    size_t inputs = (size_t)node->input_count, outputs = (size_t)node->attrs.axis;
    size_t bytes = (inputs + outputs) * sizeof(loft_tensor) + inputs * sizeof(bool);
    loft_tensor *grad_in = lf_new(bytes);
    if (!grad_in)
        return;
    loft_tensor *grad_out = grad_in + inputs;
    bool *wanted = (bool *)(grad_out + outputs), has_grad = false;
    for (const stop *port = here;
         port > j->stops && (--port)->node->origin.seq <= node->origin.seq + outputs;) {
        if (port->node->op != &lf_port_op || port->node->inputs[0].node != node)
            continue;
        grad_out[port->node->attrs.axis] = port->grad[0];
        has_grad |= port->grad[0].id != 0;
    }
    for (size_t i = 0; i < inputs; i++) {
        const stop *input = stop_at(j, node->inputs[i].node);
        wanted[i] = input && input->needed;
    }
    if (has_grad)
        node->op->derive_wide(&(lf_wide_step){node, grad_out, wanted, grad_in});
    for (size_t i = 0; i < inputs && !lf_status(); i++) {
        if (!wanted[i] || (has_grad && !grad_in[i].id))
            continue;
        stop *input = stop_at(j, node->inputs[i].node);
        input->reached |= 1U << node->inputs[i].output;
        gather(&input->grad[node->inputs[i].output], grad_in[i]);
    }
    lf_pool_give(grad_in, bytes);
}

/* Those of a tensor from outside run at the join, but a slice of an input is the task's own. */
static bool runs_hooks(const journey *j, const stop *here) {
    return !here->final || (!j->pass->edge && !lf_is_outside(here->node->origin));
}

static bool travel(const journey *j) {
    mark_needed(j);
    plant_seeds(j);
    for (stop *here = j->stops; here < j->stops + j->count && !lf_status(); here++) {
        if (!here->needed)
            continue;
        for (int i = 0; i < here->node->output_count; i++) {
            if ((here->asked & here->reached) >> i & 1 && !here->grad[i].id)
                here->grad[i] = lf_wrap_value(lf_value_full(&here->node->outputs[i].desc, 0));
            if (here->grad[i].id && here->node->hooks && runs_hooks(j, here))
                here->grad[i] = lf_run_grad_hooks(here->node, i, here->grad[i]);
        }
        const lf_op *op = here->node->op;
        if (!here->final && op != &lf_port_op)
            (op && op->derive_wide ? pass_through_wide : pass_through)(j, here);
    }
    return !lf_status();
}

/* An adapt-only weight may depend on anything from before its graph was cut, but has no graph to
 * say how.
 */
static bool check_barriers(const journey *j, uint64_t oldest_target) {
    for (const stop *here = j->stops; here < j->stops + j->count; here++)
        if (here->node->op == &lf_barrier_op && !here->final &&
            oldest_target <= here->node->attrs.cut_at)
            return LF_REFUSE(GRADIENT, "the loss depends on a weight of an adapt-only context, "
                                       "which has no meta-gradient: use LOFT_FIRST_ORDER");
    return true;
}

/* That of this thread or task, or of one that launched it; null for any other. */
static const lf_realm *realm_of(const lf_node *node) {
    const lf_realm *realm = lf_realm_here();
    while (realm && realm->id != node->origin.realm)
        realm = realm->launcher;
    return realm;
}

/* A task's slice has no edge to its stacked input, so a target behind that would miss a term. */
static bool check_slices(const lf_walk *walk, uint64_t oldest, const lf_ref *targets, int count) {
    for (size_t at = 0; at < walk->nodes.count && !lf_status(); at++) {
        const lf_node *node = ((lf_node **)walk->nodes.items)[at];
        const lf_realm *realm = node->op == &lf_task_input_op ? realm_of(node) : NULL;
        if (!realm)
            continue;
        lf_walk behind;
        if (lf_walk_graph(&behind, &realm->stacked[node->attrs.axis], 1, oldest, false))
            check_slices(&behind, oldest, targets, count);
        for (int i = 0; i < count && !lf_status(); i++)
            if (targets[i].node && lf_dict_get(&behind.places, (uintptr_t)targets[i].node) >= 0)
                LF_FAIL(GRADIENT,
                        "the gradient leads through the task's input %d, which only "
                        "loft_backward can follow",
                        node->attrs.axis);
        lf_walk_free(&behind);
    }
    return !lf_status();
}

bool lf_pass_to_targets(const lf_pass *pass, const lf_ref *targets, int count, loft_tensor *grads) {
    LF_FRAME_OR_RETURN(frame, false);
    uint64_t oldest = UINT64_MAX;
    for (int i = 0; i < count; i++) {
        const lf_node *target = targets[i].node;
        if (target && !realm_of(target)) /* another thread's seq says nothing of its age */
            oldest = 0;
        else if (target && target->origin.seq < oldest)
            oldest = target->origin.seq;
    }
    journey j = {pass, &frame};
    if (start(&j, oldest, false) && check_barriers(&j, oldest) &&
        (pass->edge || !lf_in_task() || check_slices(&j.walk, oldest, targets, count))) {
        for (int i = 0; i < count; i++) {
            stop *target = stop_at(&j, targets[i].node);
            if (target)
                target->asked |= 1U << targets[i].output;
        }
        travel(&j);
    }
    for (int i = 0; i < count; i++) {
        const stop *target = lf_status() ? NULL : stop_at(&j, targets[i].node);
        loft_tensor grad = target ? target->grad[targets[i].output] : LOFT_NONE;
        lf_ref ref = grad.id ? lf_resolve(grad) : (lf_ref){0};
        ref.node = pass->create_graph ? ref.node : NULL;
        grads[i] = LF_RESULT(frame, lf_share(ref));
    }
    finish(&j);
    return !lf_status();
}

static bool mark_leaves(const journey *j) {
    bool any = false;
    for (stop *here = j->stops; here < j->stops + j->count; here++) {
        const lf_node *node = here->node;
        bool can_learn = node->op || node->variable.trainable;
        here->final = lf_is_outside(node->origin) || node->op == &lf_task_input_op;
        here->asked = can_learn && (here->final || !node->op) ? UINT8_MAX : 0;
        any |= here->asked;
        if (here->asked && lf_is_journaled(lf_realm_here(), node->origin))
            return LF_REFUSE(SCOPE, "a step that is run again cannot store gradients outside "
                                    "itself: return its loss, or use loft_grad");
    }
    if (any)
        return true;
    return LF_REFUSE(GRADIENT, "the loss depends on no parameter that can be trained");
}

/* Where a leaf's gradients add up. A new deposit is empty, which the join skips. */
static lf_value **total_of(const stop *leaf, int output) {
    if (!leaf->final)
        return &leaf->node->variable.grad;
    lf_realm *realm = lf_realm_here();
    lf_ref *deposit =
        lf_find_deposit(realm->deposits, (lf_ref){.node = leaf->node, .output = output});
    return deposit ? &deposit->value : NULL;
}

static void add_total(stop *leaf, int output) {
    lf_value **total = total_of(leaf, output);
    loft_tensor *grad = &leaf->grad[output];
    if (total && *total)
        *grad = lf_add(lf_share_value(*total), 1, lf_dying(*grad), 1);
    if (!total || lf_status() || leaf->final)
        return;
    lf_value *compact =
        lf_value_compact(lf_resolve(*grad).value, &leaf->node->outputs[output].desc);
    *grad = lf_wrap_value(lf_value_unless_faulted(compact, *total));
    lf_value_release(compact);
}

static void store_total(stop *leaf, int output) {
    lf_value_store(total_of(leaf, output), lf_resolve(leaf->grad[output]).value,
                   LOFT_MEMORY_GRADIENTS);
}

static void for_each_leaf(const journey *j, void (*visit)(stop *leaf, int output)) {
    for (stop *here = j->stops; here < j->stops + j->count; here++)
        for (int i = 0; here->asked && i < here->node->output_count && !lf_status(); i++)
            if (here->grad[i].id)
                visit(here, i);
}

bool lf_pass_to_leaves(const lf_pass *pass) {
    /* Threads of the user's can share a kept model. A task writes only to what is its own. */
    static pthread_mutex_t stored_grads = PTHREAD_MUTEX_INITIALIZER;
    LF_FRAME_OR_RETURN(frame, false);
    journey j = {pass, &frame};
    if (start(&j, 0, true) && check_barriers(&j, 0) && mark_leaves(&j) && travel(&j)) {
        bool shared = !lf_in_task();
        if (shared)
            pthread_mutex_lock(&stored_grads);
        for_each_leaf(&j, add_total);
        for_each_leaf(&j, store_total);
        if (shared)
            pthread_mutex_unlock(&stored_grads);
    }
    finish(&j);
    return !lf_status();
}

lf_ref *lf_find_deposit(lf_deposits *deposits, lf_ref tensor) {
    uint64_t key = lf_deposit_key(tensor);
    int64_t place = lf_dict_get(&deposits->places, key);
    if (place >= 0)
        return (lf_ref *)deposits->list.items + place;
    size_t count = deposits->list.count;
    if (!lf_list_reserve(&deposits->list, count + 1, sizeof(lf_ref)) ||
        !lf_dict_put(&deposits->places, key, (int64_t)count))
        return NULL;
    lf_ref *deposit = lf_list_push(&deposits->list, sizeof *deposit);
    *deposit = (lf_ref){NULL, lf_node_retain(tensor.node), tensor.output};
    return deposit;
}

void lf_deposits_free(lf_deposits *deposits) {
    for (size_t i = 0; i < deposits->list.count; i++) {
        const lf_ref *deposit = (lf_ref *)deposits->list.items + i;
        lf_value_unhold(deposit->value, LOFT_MEMORY_GRADIENTS);
        lf_node_release(deposit->node);
    }
    lf_list_free(&deposits->list);
    lf_dict_free(&deposits->places);
}
