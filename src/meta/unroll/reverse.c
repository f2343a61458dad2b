/* The derivative of a checkpointed unroll: each step is run again and differentiated, from the
 * last to the first.
 *
 * Each must end in the state that the one after it was reversed from. If all do, the steps that
 * were differentiated form one run from the first state to the last, so that is the whole check. */
#include "meta/unroll/reverse.h"

#include "core/autodiff/pass.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>

typedef struct reversal {
    lf_unroll *unroll;
    lf_step_reverser *reverse;
    void *user;
    lf_snapshot *expected; /* the state after the next step to reverse */
    /* float64: 1 + the earliest step whose elements have differed, or 0. It is read only once. */
    lf_value *culprit;
} reversal;

/* A turn of the unroll's node. */
typedef struct turn {
    lf_unroll *unroll;
    const lf_vjp *vjp;
    lf_adjoint adjoint;
} turn;

static void refuse_step(int64_t index) {
    LF_FAIL(GRADIENT,
            "step %" PRId64 " of the unroll, or one before it, did not repeat itself: it must "
            "depend only on its index, its context and tensors that stay the same",
            index);
}

void lf_adjoint_set(lf_adjoint *adjoint, const loft_tensor *grads, size_t count) {
    for (size_t i = 0; i < adjoint->count; i++)
        lf_value_release(adjoint->items[i]);
    adjoint->count = 0;
    if (count == 0)
        LF_LIST_FREE(*adjoint);
    if (lf_status() || !LF_RESERVE(*adjoint, count))
        return;
    for (size_t i = 0; i < count; i++)
        LF_APPEND(*adjoint, grads[i].id ? lf_value_retain(lf_resolve(grads[i]).value) : NULL);
}

size_t lf_adjoint_roots(const lf_adjoint *adjoint, const lf_step_run *run, lf_cotangent *roots) {
    assert(adjoint->count == run->results.count);
    size_t count = 0;
    for (size_t i = 0; i < run->results.count; i++) {
        lf_ref result = run->results.items[i];
        if (adjoint->items[i])
            roots[count++] = (lf_cotangent){result.node, result.output, adjoint->items[i]};
    }
    return count;
}

static bool compare(reversal *r, const lf_snapshot *after) {
    LF_FRAME_OR_RETURN(frame, false);
    loft_tensor difference = lf_snapshot_difference(after, r->expected);
    if (!difference.id)
        refuse_step(after->index - 1);
    loft_tensor zero = loft_scalar(LOFT_F64, 0);
    loft_tensor culprit =
        loft_where(loft_greater(difference, zero), loft_scalar(LOFT_F64, (double)after->index),
                   r->culprit ? lf_share_value(r->culprit) : zero);
    lf_value_release(r->culprit);
    r->culprit = culprit.id ? lf_value_retain(lf_resolve(culprit).value) : NULL;
    return !lf_status();
}

/* Reads every lane. */
static void check_culprit(lf_value *culprit) {
    lf_array lanes = culprit->array;
    lanes.rank = 1;
    lanes.shape[0] = culprit->lanes;
    lanes.stride[0] = lanes.lane_stride;
    lanes.lane_stride = 0;
    double worst = loft_item(loft_max(lf_wrap_value(lf_value_view(culprit, &lanes, 1))));
    if (worst > 0)
        refuse_step((int64_t)worst - 1);
}

/* Lists the step's leaves and then the inputs that it has read and the pass wants, and counts them.
 */
static size_t list_targets(const turn *t, const lf_step_run *run, lf_ref *targets) {
    size_t count = 0;
    for (size_t i = 0; i < run->leaves.count; i++)
        targets[count++] = run->leaves.items[i];
    for (size_t i = 0; i < run->reads.list.count; i++) {
        lf_ref read = lf_primal_of(&run->reads.list.items[i]);
        int64_t input = lf_deposit_place(&t->unroll->inputs, read);
        if (input < 0) /* the first sweep never read it */
            refuse_step(run->after->index - 1);
        else if (lf_wants(t->vjp, (int)input))
            targets[count++] = read;
    }
    return count;
}

static void differentiate(const lf_step_run *run, void *user) {
    turn *t = user;
    size_t most_targets = run->leaves.count + run->reads.list.count;
    lf_cotangent *roots = LF_SCOPED_ARRAY(lf_cotangent, run->results.count);
    lf_ref *targets = LF_SCOPED_ARRAY(lf_ref, most_targets);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, most_targets);
    if (!roots || !targets || !grads)
        return;
    lf_pass pass = {roots, lf_adjoint_roots(&t->adjoint, run, roots), .consume = true,
                    .boundary = run->boundary};
    size_t count = list_targets(t, run, targets);
    /* This pass is no part of the step: its hooks see and change the present, as in a plain loop.
     */
    lf_overlay *journal = lf_journal_suspend();
    lf_pass_to_targets(&pass, targets, (int)count, grads);
    lf_journal_resume(journal);
    lf_adjoint_set(&t->adjoint, grads, run->leaves.count);
    for (size_t i = run->leaves.count; i < count && !lf_status(); i++)
        if (grads[i].id)
            lf_value_accumulate(&lf_deposit_for(&t->unroll->inputs, targets[i])->grad,
                                lf_resolve(grads[i]).value, LOFT_MEMORY_GRADIENTS);
}

static void reverse_step(reversal *r, lf_snapshot *from) {
    LF_FRAME_OR_RETURN(frame, );
    lf_thread.now.scope_start = lf_thread.seq;
    lf_step_run run = {0};
    bool repeats = lf_run_step(r->unroll, from, &run, LF_RUN_TO_REVERSE) && compare(r, run.after);
    lf_object_release(r->expected);
    r->expected = lf_object_retain(from);
    if (repeats)
        r->reverse(&run, r->user);
    lf_free_run(&run);
}

void lf_reverse_steps(lf_unroll *unroll, lf_snapshot *last, lf_step_reverser *reverse, void *user) {
    reversal r = {unroll, reverse, user, lf_object_retain(last)};
    for (int64_t index = last->index - 1; index >= 0 && !lf_status(); index--) {
        lf_snapshot *from = lf_reach(unroll, index, NULL);
        if (from)
            reverse_step(&r, from);
        lf_object_release(from);
    }
    if (r.culprit && !lf_status())
        check_culprit(r.culprit);
    lf_object_release(r.expected);
    lf_value_release(r.culprit);
}

static void swap_past(lf_unroll *unroll) {
    lf_past past = unroll->stage.context->past;
    unroll->stage.context->past = unroll->past;
    unroll->past = past;
}

static bool can_replay(const lf_unroll *unroll) {
    if (lf_is_recording())
        return LF_REFUSE(GRADIENT, "the gradient through an unroll under a budget cannot have a "
                                   "graph: run the unroll without a budget");
    if (!loft_is_valid(unroll->inner))
        return LF_REFUSE(SCOPE, "the context of an unroll under a budget has closed: take the "
                                "gradient while it is open");
    return lf_own_context(unroll->inner);
}

/* The steps run in the context itself, which is then put back as it is now. */
static void unroll_vjp(lf_vjp *vjp) {
    lf_unroll *unroll = vjp->node->object;
    if (!can_replay(unroll))
        return;
    LF_FRAME_OR_RETURN(frame, );
    if (!lf_pin_context(unroll->stage.context))
        return;
    lf_set_device(unroll->device);
    lf_snapshot *present = lf_snapshot_take(&unroll->stage, 0, LF_CUT_NOTHING, NULL);
    if (present && lf_enter_steps(unroll)) {
        turn t = {unroll, vjp};
        lf_adjoint_set(&t.adjoint, vjp->grad_out, unroll->last->cuts);
        swap_past(unroll);
        lf_reverse_steps(unroll, unroll->last, differentiate, &t);
        swap_past(unroll);
        lf_snapshot_restore(&unroll->stage, present, (lf_stored_state){0}, NULL);
        lf_leave_steps(unroll);
        lf_drop_after(unroll, 0);
        lf_adjoint_set(&t.adjoint, NULL, 0);
    }
    lf_object_release(present);
    for (int i = 0; i < vjp->node->input_count; i++) {
        lf_cotangent *input = &unroll->inputs.list.items[i];
        if (!input->grad)
            lf_deny_path(vjp, i);
        vjp->grad_in[i] = LF_RESULT(frame, lf_share_value(input->grad));
        lf_value_store(&input->grad, NULL, LOFT_MEMORY_GRADIENTS);
    }
}

const lf_op lf_unroll_op = {.name = "unroll", .vjp_all = unroll_vjp};
