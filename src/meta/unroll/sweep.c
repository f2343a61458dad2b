#include "meta/unroll/sweep.h"

#include "loft/ops.h"
/* Going back over `length` steps with `states` states, the present one included, is cheapest if
 * the next is stored this many steps ahead. With each step run at most r times before it is
 * reversed, s states serve C(s + r, s) steps; the two parts must each be within the range of their
 * r. */
static int64_t best_stride(int64_t length, int64_t states) {
    if (states == 1)
        return length - 1;
    if (states >= length)
        return 1;
    int64_t served = 1, served_by_fewer = 1; /* with r - 1 runs: by s states, and by s - 1 */
    for (int64_t r = 1; served * (states + r) / r < length; r++) {
        served = served * (states + r) / r;
        served_by_fewer = served_by_fewer * (states - 1 + r) / r;
    }
    return served < length - served_by_fewer ? served : length - served_by_fewer;
}

static loft_tensor call_user(const lf_unroll *unroll, int64_t index) {
    LF_CALLBACK(frame);
    lf_set_recording(true);
    lf_set_device(unroll->device);
    return LF_RESULT(frame, unroll->options.step(unroll->inner, index, unroll->options.user));
}

void lf_call_step(lf_unroll *unroll, int64_t index) {
    LF_FRAME_OR_RETURN(frame, );
    lf_set_recording(true);
    loft_tensor loss = call_user(unroll, index);
    if (loss.id && unroll->stage.context->options.mode == LOFT_ADAPT_ONLY)
        loss = loft_detach(loss);
    if (loss.id && unroll->stage.sum.value)
        loss = loft_add(lf_share(unroll->stage.sum), loss);
    else if (loss.id && loft_requires_grad(loss)) /* a hook on it must stay within the step */
        loss = loft_watch(loss);
    if (loss.id)
        lf_ref_store(&unroll->stage.sum, lf_resolve(loss));
}

static void note_reads(lf_step_run *run) {
    lf_walk walk = {.boundary = run->boundary};
    lf_walk_behind(&walk, run->results.items, run->results.count);
    for (size_t place = 0; place < walk.nodes.count && !lf_status(); place++) {
        const lf_node *node = walk.nodes.items[place];
        if (lf_is_beyond(node, run->boundary))
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i].node && lf_is_beyond(node->inputs[i].node, run->since))
                lf_deposit_for(&run->reads, node->inputs[i]);
    }
    lf_walk_free(&walk);
}

/* The next inner gradient would go through such statistics to the present weights, a path that a
 * stored state does not have. */
static void check_support(const lf_context *context, lf_origin boundary) {
    uint64_t newest = boundary.seq;
    for (int i = 0; i < context->weights->count; i++)
        if (context->weight_states[i].adapts && context->now[i].node->origin.seq > newest)
            newest = context->now[i].node->origin.seq;
    for (int i = 0; context->support && i < context->support->count; i++) {
        const lf_node *node = context->support->entries[i].ref.node;
        if (node && node->origin.seq > newest)
            LF_FAIL(ARGUMENT, "under a budget, a pass with LOFT_NORM_SUPPORT must come before the "
                              "update in its step, not after it");
    }
}

void lf_check_unhooked(const lf_ref_list *state) {
    for (size_t i = 0; i < state->count && !lf_status(); i++)
        if (lf_is_hooked(state->items[i]))
            LF_FAIL(GRADIENT, "under a budget, a step cannot leave a gradient hook on a tensor "
                              "of the context: hook loft_watch of it");
}

bool lf_run_step(lf_unroll *unroll, const lf_snapshot *from, lf_step_run *run,
                 lf_run_purpose purpose) {
    run->before = from;
    run->since = lf_origin_now();
    lf_stored_state state = {.reads = purpose == LF_FIRST_RUN ? &unroll->inputs : NULL};
    lf_snapshot_restore(&unroll->stage, from, state, &run->leaves);
    run->boundary = lf_origin_now();
    lf_call_step(unroll, from->index);
    if (!lf_status())
        check_support(unroll->stage.context, run->boundary);
    run->after = lf_snapshot_take(&unroll->stage, from->index + 1, run->since, &run->results);
    lf_check_unhooked(&run->leaves);
    lf_check_unhooked(&run->results);
    if (run->after && purpose != LF_RUN_TO_REACH)
        note_reads(run);
    return run->after && !lf_status();
}

void lf_free_run(lf_step_run *run) {
    LF_LIST_FREE(run->leaves);
    LF_LIST_FREE(run->results);
    lf_object_release(run->after);
    lf_deposits_free(&run->reads);
}

void lf_drop_after(lf_unroll *unroll, int64_t index) {
    while (unroll->stored.count > 0 && LF_LAST(unroll->stored)->index > index) {
        lf_object_release(LF_LAST(unroll->stored));
        unroll->stored.count--;
    }
}

/* Takes over `from`. */
static lf_snapshot *advance(lf_unroll *unroll, lf_snapshot *from, lf_step_watcher *watch) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    lf_step_run run = {0};
    if (lf_run_step(unroll, from, &run, watch ? LF_FIRST_RUN : LF_RUN_TO_REACH) && watch)
        watch(unroll, &run);
    lf_snapshot *after = lf_status() ? NULL : lf_object_retain(run.after);
    lf_free_run(&run);
    lf_object_release(from);
    return after;
}

lf_snapshot *lf_reach(lf_unroll *unroll, int64_t index, lf_step_watcher *watch) {
    lf_drop_after(unroll, index);
    lf_snapshot *here = lf_status() ? NULL : lf_object_retain(LF_LAST(unroll->stored));
    while (here && here->index < index) {
        int64_t start = here->index;
        here = advance(unroll, here, watch); /* which can settle the number of states */
        int64_t states = unroll->options.states - (int64_t)unroll->stored.count + 1;
        int64_t stop = here ? start + best_stride(index + 1 - start, states) : 0;
        while (here && here->index < stop)
            here = advance(unroll, here, watch);
        if (here && stop < index && (int64_t)unroll->stored.count < unroll->options.states)
            LF_PUSH(unroll->stored, lf_object_retain(here));
    }
    return here;
}

bool lf_enter_steps(lf_unroll *unroll) {
    if (lf_in_journal())
        return LF_REFUSE(
            SCOPE, "%s",
            lf_thread.now.block
                ? "a recomputed block cannot run or differentiate an unroll under a budget"
                : "the step of an unroll under a budget cannot run or differentiate another");
    lf_journal_enter(&unroll->stage.journal);
    unroll->stage.context->is_unrolling = true;
    return true;
}

void lf_leave_steps(lf_unroll *unroll) {
    lf_journal_leave();
    unroll->stage.context->is_unrolling = false;
    lf_ref_store(&unroll->stage.sum, (lf_ref){0});
}
