/* An unroll's first sweep, which finds what its steps read and leaves them in the graph. */
#include "meta/unroll/unroll.h"

#include "core/base/options.h"
#include "core/device/device.h"
#include "meta/unroll/budget.h"
#include "meta/unroll/reverse.h"

#include <inttypes.h>

#define MOST_STEPS INT64_C(2000000000) /* so that binomials fit in 64 bits */

static void destroy_unroll(void *object) {
    lf_unroll *unroll = object;
    lf_drop_after(unroll, -1);
    LF_LIST_FREE(unroll->stored);
    lf_object_release(unroll->last);
    lf_deposits_free(&unroll->inputs);
    lf_past_forget(&unroll->past, 0);
    lf_ref_release(unroll->stage.sum);
    lf_overlay_free(&unroll->stage.journal);
    if (unroll->options.user_size)
        lf_pool_give(unroll->options.user, unroll->options.user_size);
    lf_pool_give(unroll, sizeof *unroll);
}

void lf_watch_step(lf_unroll *unroll, const lf_step_run *run) {
    for (size_t i = 0; i < run->reads.list.count && !lf_status(); i++)
        lf_deposit_for(&unroll->inputs, lf_primal_of(&run->reads.list.items[i]));
    if (unroll->options.bytes > 0 && !lf_status())
        lf_fit_budget(unroll, run);
}

static void watch_step(lf_unroll *unroll, const lf_step_run *run) {
    lf_note_shortcuts(&unroll->shortcuts, unroll->stage.context, run->since, run->boundary);
    lf_watch_step(unroll, run);
}

/* Puts the state before the last step on the stage, as the outputs of the unroll's node. */
static void enter_graph(lf_unroll *unroll, lf_ref_list *state) {
    size_t input_count = unroll->inputs.list.count;
    lf_ref *inputs = LF_SCOPED_ARRAY(lf_ref, input_count);
    lf_output *outputs = LF_SCOPED_ARRAY(lf_output, unroll->last->cuts);
    if (!inputs || !outputs)
        return;
    for (size_t i = 0; i < input_count; i++)
        inputs[i] = lf_primal_of(&unroll->inputs.list.items[i]);
    lf_snapshot_describe_cuts(unroll->last, outputs);
    lf_node *node = lf_record(&(lf_node_spec){
        &lf_unroll_op, .object = unroll, .input_count = (int)input_count,
        .output_count = (int)unroll->last->cuts, .inputs = inputs, .outputs = outputs});
    if (node)
        lf_snapshot_restore(&unroll->stage, unroll->last, (lf_stored_state){.unroll = node}, state);
    lf_node_release(node);
}

static void run_last_step(lf_unroll *unroll) {
    lf_ref_list state = {0};
    if (unroll->last)
        enter_graph(unroll, &state);
    if (!lf_status())
        lf_take_shortcuts(&unroll->shortcuts);
    lf_free_shortcuts(&unroll->shortcuts);
    lf_call_step(unroll, unroll->options.steps - 1);
    lf_check_unhooked(&state);
    LF_LIST_FREE(state);
}

/* The context's first step would hold these weights, but might hold them under a leaf. */
static void hold_past(lf_unroll *unroll) {
    lf_context *context = unroll->stage.context;
    lf_past *past = &context->past;
    if (past->weights.count == 0)
        lf_past_add(past, context->now, (size_t)context->weights->count);
    unroll->past.first = past->first;
    lf_past_add(&unroll->past, past->weights.items, past->weights.count);
}

bool lf_start_steps(lf_unroll *unroll) {
    hold_past(unroll);
    lf_snapshot *first = lf_snapshot_take(&unroll->stage, 0, LF_CUT_NOTHING, NULL);
    if (first && LF_PUSH(unroll->stored, first))
        return lf_enter_steps(unroll);
    lf_object_release(first);
    return false;
}

static loft_tensor run_under_budget(lf_unroll *unroll) {
    lf_context *context = unroll->stage.context;
    bool had_past = context->past.weights.count > 0;
    if (!lf_start_steps(unroll))
        return LOFT_NONE;
    if (unroll->options.steps == 1 && unroll->options.bytes > 0) /* only to measure the step */
        lf_object_release(lf_reach(unroll, 1, lf_fit_budget));
    unroll->last = lf_reach(unroll, unroll->options.steps - 1, watch_step);
    run_last_step(unroll);
    loft_tensor sum = lf_share(unroll->stage.sum);
    lf_leave_steps(unroll);
    if (lf_journal_commit(&unroll->stage.journal) == LOFT_OK)
        return sum;
    lf_snapshot_restore(&unroll->stage, unroll->stored.items[0], (lf_stored_state){0}, NULL);
    if (!had_past)
        lf_past_forget(&context->past, context->steps);
    return LOFT_NONE;
}

static bool read_unroll(loft_unroll *given, const loft_unroll *unroll, const lf_context *context) {
    if (!lf_read_options(given, sizeof *given, unroll, __func__))
        return false;
    if (!given->step)
        LF_FAIL(ARGUMENT, "the unroll has no step function");
    else if (given->user_size && !given->user)
        LF_FAIL(ARGUMENT, "`user` is null, but has a size");
    else if (given->steps < 0 || given->steps > MOST_STEPS)
        LF_FAIL(ARGUMENT, "%" PRId64 " steps is outside 0 to %" PRId64, given->steps, MOST_STEPS);
    else if (given->states < 0 || given->bytes < 0)
        LF_FAIL(ARGUMENT, "the budget is negative: one step needs at least 1 state");
    else if ((given->states || given->bytes) && context->options.keep_past)
        LF_FAIL(ARGUMENT, "a context with keep_past holds every step, which no budget allows");
    given->states = given->bytes && !given->states ? given->steps : given->states;
    return !lf_status();
}

lf_unroll *lf_unroll_new(loft_inner inner, const loft_unroll *unroll) {
    lf_force_all();
    lf_context *context = lf_pin_context(lf_own_context(inner));
    loft_unroll given;
    lf_unroll *own = context && read_unroll(&given, unroll, context)
                         ? lf_object_new(sizeof *own, destroy_unroll)
                         : NULL;
    if (!own)
        return NULL;
    lf_overlay_init(&own->stage.journal, LOFT_MEMORY_SAVED);
    own->stage.context = context;
    own->options = given;
    if (given.user_size)
        own->options.user = lf_new_copy(given.user, given.user_size);
    own->inner = inner;
    own->device = lf_device_here();
    return own;
}

loft_tensor loft_inner_unroll(loft_inner inner, const loft_unroll *unroll) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_unroll *own = lf_unroll_new(inner, unroll);
    if (!own)
        return LOFT_NONE;
    int64_t steps = own->options.steps;
    loft_tensor sum;
    if (own->options.states > 0 && steps > 0 &&
        own->stage.context->options.mode != LOFT_ADAPT_ONLY) {
        sum = run_under_budget(own);
    } else {
        for (int64_t index = 0; index < steps && !lf_status(); index++)
            lf_call_step(own, index);
        sum = lf_share(own->stage.sum);
    }
    lf_object_release(own);
    return LF_RESULT(frame, sum);
}
