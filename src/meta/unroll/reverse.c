/* The derivative of a checkpointed unroll: each step is run again and differentiated, from the
 * last to the first.
 *
 * Each must end in the state that the one after it was reversed from. If all do, the steps that
 * were differentiated form one run from the first state to the last, so that is the whole check. */
#include "loft/ops.h"
#include "loft/tensor.h"
#include "meta/unroll/sweep.h"

#include <inttypes.h>

typedef struct reversal {
    lf_unroll *unroll;
    const bool *wanted;    /* of the inputs */
    lf_snapshot *expected; /* the state after the next step to reverse */
    lf_list grads;         /* of lf_value *, or null for none: one for each of its cut tensors */
    /* float64: 1 + the earliest step whose elements have differed, or 0. It is read only once. */
    lf_value *culprit;
} reversal;

static void refuse_step(int64_t index) {
    LF_FAIL(GRADIENT,
            "step %" PRId64 " of the unroll, or one before it, did not repeat itself: it must "
            "depend only on its index, its context and tensors that stay the same",
            index);
}

static void set_grads(reversal *r, const loft_tensor *grads, size_t count) {
    while (r->grads.count > 0)
        lf_value_release(((lf_value **)r->grads.items)[--r->grads.count]);
    if (lf_status() || !lf_list_reserve(&r->grads, count, sizeof(lf_value *)))
        return;
    for (size_t i = 0; i < count; i++)
        ((lf_value **)r->grads.items)[r->grads.count++] =
            grads[i].id ? lf_value_retain(lf_resolve(grads[i]).value) : NULL;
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

/* The input's place, or -1 if the first sweep never read it. */
static int64_t place_of(const lf_unroll *unroll, lf_ref input) {
    return lf_dict_get(&unroll->inputs.places, lf_deposit_key(input));
}

static void add_to_input(lf_ref *input, loft_tensor grad) {
    lf_value *old = lf_value_retain(input->value);
    lf_value_store(&input->value, NULL, LOFT_MEMORY_GRADIENTS); /* so that it can add in place */
    lf_value *sum = lf_value_accumulate(old, lf_resolve(grad).value);
    lf_value_store(&input->value, sum, LOFT_MEMORY_GRADIENTS);
    lf_value_release(sum);
}

/* `targets` and `grads` have room for the run's leaves and then its reads. */
static void differentiate(reversal *r, lf_step_run *run, lf_ref *targets, loft_tensor *grads) {
    lf_unroll *unroll = r->unroll;
    lf_ref *roots = run->results.items;
    size_t root_count = 0, count = 0;
    for (size_t i = 0; i < r->grads.count; i++) {
        roots[root_count] = roots[i];
        roots[root_count].value = ((lf_value **)r->grads.items)[i];
        root_count += roots[root_count].value != NULL;
    }
    for (; count < run->leaves.count; count++)
        targets[count] = ((lf_ref *)run->leaves.items)[count];
    for (size_t i = 0; i < run->reads.list.count; i++) {
        lf_ref read = ((lf_ref *)run->reads.list.items)[i];
        int64_t place = place_of(unroll, read);
        if (place < 0)
            refuse_step(run->after->index - 1);
        else if (r->wanted[place])
            targets[count++] = read;
    }
    lf_pass pass = {roots, root_count, .consume = true, .edge = run->edge};
    lf_pass_to_targets(&pass, targets, (int)count, grads);
    set_grads(r, grads, run->leaves.count);
    for (size_t i = run->leaves.count; i < count && !lf_status(); i++)
        if (grads[i].id)
            add_to_input((lf_ref *)unroll->inputs.list.items + place_of(unroll, targets[i]),
                         grads[i]);
}

static void reverse_step(reversal *r, lf_snapshot *from) {
    LF_FRAME_OR_RETURN(frame, );
    lf_thread.now.scope_start = lf_thread.seq;
    lf_step_run run = {0};
    bool repeats = lf_run_step(r->unroll, from, &run, true) && compare(r, run.after);
    lf_object_release(r->expected);
    r->expected = lf_object_retain(from);
    size_t most = run.leaves.count + run.reads.list.count;
    size_t bytes = most * (sizeof(lf_ref) + sizeof(loft_tensor));
    lf_ref *targets = repeats ? lf_new(bytes) : NULL;
    if (targets)
        differentiate(r, &run, targets, (loft_tensor *)(targets + most));
    lf_pool_give(targets, bytes);
    lf_free_run(&run);
}

static void reverse_all(reversal *r) {
    for (int64_t index = r->expected->index - 1; index >= 0 && !lf_status(); index--) {
        lf_snapshot *from = lf_reach(r->unroll, index, NULL);
        if (from)
            reverse_step(r, from);
        lf_object_release(from);
    }
    if (r->culprit && !lf_status())
        check_culprit(r->culprit);
}

static void swap_past(lf_unroll *unroll) {
    lf_context *context = unroll->stage.context;
    lf_list past = context->past;
    int64_t first_held = context->first_held;
    bool past_is_stale = context->past_is_stale;
    context->past_is_stale = unroll->past_is_stale;
    unroll->past_is_stale = past_is_stale;
    context->past = unroll->past;
    context->first_held = unroll->first_held;
    unroll->past = past;
    unroll->first_held = first_held;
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
static void derive_unroll(const lf_wide_step *step) {
    lf_unroll *unroll = step->node->object;
    if (!can_replay(unroll))
        return;
    LF_FRAME_OR_RETURN(frame, );
    lf_set_device(unroll->device);
    lf_snapshot *present = lf_snapshot_take(&unroll->stage, 0, LF_CUT_NOTHING, NULL);
    if (present && lf_enter_steps(unroll)) {
        reversal r = {unroll, step->wanted, lf_object_retain(unroll->last)};
        set_grads(&r, step->grad_out, unroll->last->cuts);
        swap_past(unroll);
        reverse_all(&r);
        swap_past(unroll);
        lf_snapshot_restore(&unroll->stage, present, NULL, NULL);
        lf_leave_steps(unroll);
        lf_drop_after(unroll, 0);
        set_grads(&r, NULL, 0);
        lf_list_free(&r.grads);
        lf_object_release(r.expected);
        lf_value_release(r.culprit);
    }
    lf_object_release(present);
    for (int i = 0; i < step->node->input_count; i++) {
        lf_ref *input = (lf_ref *)unroll->inputs.list.items + i;
        step->grad_in[i] = LF_RESULT(frame, lf_share_value(input->value));
        lf_value_store(&input->value, NULL, LOFT_MEMORY_GRADIENTS);
    }
}

const lf_op lf_unroll_op = {.name = "unroll", .derive_wide = derive_unroll};
