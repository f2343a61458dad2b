#include "core/autodiff/pass.h"

#include "core/base/locks.h"
#include "core/graph/transaction.h"
#include "core/ops/ops.h"

#include "loft/scope.h"

/* Lets each leaf within the boundary refuse, if it hides a graph. */
static bool check_targets(const lf_walk *walk, lf_origin boundary, const lf_targets *targets) {
    for (size_t i = 0; i < walk->nodes.count; i++) {
        const lf_node *node = walk->nodes.items[i];
        if (node->op && node->op->check_targets && !lf_is_beyond(node, boundary) &&
            !node->op->check_targets(node, targets))
            return false;
    }
    return true;
}

/* No node with a lower seq can lead to a target. */
static uint64_t oldest_of(const lf_ref *targets, int count) {
    uint64_t oldest = UINT64_MAX;
    for (int i = 0; i < count; i++) {
        const lf_node *target = targets[i].node;
        if (target && !lf_find_realm(target->origin.realm))
            return 0; /* another thread's seq says nothing of its age */
        if (target && target->origin.seq < oldest)
            oldest = target->origin.seq;
    }
    return oldest;
}

bool lf_pass_to_targets(const lf_pass *pass, const lf_ref *targets, int count, loft_tensor *grads) {
    for (int i = 0; i < count; i++)
        grads[i] = LOFT_NONE;
    LF_FRAME_OR_RETURN(frame, false);
    lf_targets asked = {targets, count, oldest_of(targets, count)};
    for (int i = 0; i < count; i++)
        asked.has_variable |= targets[i].node && !targets[i].node->op;
    lf_tape tape;
    if (lf_tape_open(&tape, pass, asked.oldest) &&
        check_targets(&tape.walk, pass->boundary, &asked)) {
        for (int i = 0; i < count; i++)
            lf_tape_ask(&tape, targets[i]);
        lf_propagate(&tape);
    }
    for (int i = 0; i < count && !lf_status(); i++) {
        loft_tensor grad = lf_tape_grad(&tape, targets[i]);
        lf_ref ref = grad.id ? lf_resolve(grad) : (lf_ref){0};
        if (!pass->create_graph)
            ref.node = NULL;
        grads[i] = LF_RESULT(frame, lf_share(ref));
    }
    lf_tape_close(&tape);
    return !lf_status();
}

typedef LF_LIST(lf_ref) leaf_list;

/* Whether a task leaves the node's gradients to the join. */
static bool is_deposited(const lf_node *node) {
    return lf_is_outside(node->origin) || (node->op && node->op->is_proxy);
}

static bool is_leaf(const lf_node *node) {
    return node->op ? is_deposited(node) : node->variable.trainable;
}

static bool ask_for_leaves(lf_tape *tape, leaf_list *leaves) {
    for (size_t i = 0; i < tape->walk.nodes.count; i++) {
        lf_node *node = tape->walk.nodes.items[i];
        if (!is_leaf(node))
            continue;
        if (lf_is_journaled(lf_realm_here(), node->origin))
            return LF_REFUSE(
                SCOPE,
                "%s cannot store gradients outside itself: return its loss, or use loft_grad",
                lf_journaled_code());
        for (int output = 0; output < node->output_count; output++) {
            if (!LF_PUSH(*leaves, (lf_ref){NULL, node, output}))
                return false;
            lf_tape_ask(tape, LF_LAST(*leaves));
        }
    }
    if (leaves->count > 0)
        return true;
    return LF_REFUSE(GRADIENT, "the loss depends on no parameter that can be trained");
}

/* Where a leaf's gradients add up, or null with the error recorded. */
static lf_value **total_of(lf_ref leaf) {
    if (!is_deposited(leaf.node))
        return &leaf.node->variable.grad;
    lf_cotangent *deposit = lf_deposit_for(lf_realm_here()->deposits, leaf);
    return deposit ? &deposit->grad : NULL;
}

/* Takes over `grad`. */
static void stage_sum(lf_transaction *writes, lf_ref leaf, loft_tensor grad) {
    lf_value **total = total_of(leaf);
    if (total && *total)
        grad = lf_add(lf_share_value(*total), 1, lf_dying(grad), 1);
    if (lf_status())
        return;
    lf_value *sum = lf_resolve(grad).value;
    if (is_deposited(leaf.node)) {
        lf_stage_unguarded(writes, total, sum, LOFT_MEMORY_GRADIENTS);
    } else {
        lf_value *compact = lf_value_compact(sum, lf_output_desc(leaf.node, 0));
        lf_stage_value(writes, total, compact, LOFT_MEMORY_GRADIENTS);
        lf_value_release(compact);
    }
    loft_release(grad);
}

static void store_grads(const lf_tape *tape, const leaf_list *leaves) {
    /* New deposits come first, since they can move the places that are staged. They stay empty if
     * this fails, and the join skips those. */
    for (size_t i = 0; i < leaves->count && !lf_status(); i++)
        if (lf_tape_grad(tape, leaves->items[i]).id)
            total_of(leaves->items[i]);
    lf_transaction writes = {0};
    for (size_t i = 0; i < leaves->count && !lf_status(); i++) {
        loft_tensor grad = lf_tape_grad(tape, leaves->items[i]);
        if (grad.id)
            stage_sum(&writes, leaves->items[i], grad);
    }
    lf_commit(&writes);
}

bool lf_pass_to_leaves(const lf_pass *pass) {

    LF_FRAME_OR_RETURN(frame, false);
    bool in_task = lf_in_task();
    lf_pass bounded = *pass;
    bounded.boundary = (lf_origin){in_task ? lf_realm_here()->id : LF_NO_REALM};
    lf_tape tape;
    leaf_list leaves = {0};
    if (lf_tape_open(&tape, &bounded, 0) &&
        check_targets(&tape.walk, (lf_origin){LF_NO_REALM}, &(lf_targets){.has_variable = true}) &&
        ask_for_leaves(&tape, &leaves) && lf_propagate(&tape)) {
        /* Threads of the user's can share a kept model. A task writes only to what is its own. */
        if (!in_task)
            lf_lock(LF_LOCK_STORED_GRADS);
        store_grads(&tape, &leaves);
        if (!in_task)
            lf_unlock(LF_LOCK_STORED_GRADS);
    }
    LF_LIST_FREE(leaves);
    lf_tape_close(&tape);
    return !lf_status();
}
