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
    if (loss.id)
        lf_ref_store(&unroll->stage.sum, lf_resolve(loss));
}

static void note_read(lf_step_run *run, lf_ref ref) {
    if (ref.node && lf_is_at_edge(ref.node, run->since) && !lf_status())
        lf_find_deposit(&run->reads, ref);
}

static void note_reads(lf_step_run *run) {
    lf_walk walk;
    bool walked = lf_walk_to_edge(&walk, run->results.items, run->results.count, run->edge);
    for (size_t at = 0; walked && at < walk.nodes.count; at++) {
        const lf_node *node = ((lf_node **)walk.nodes.items)[at];
        for (int i = 0; i < node->input_count && !lf_is_at_edge(node, run->edge); i++)
            note_read(run, node->inputs[i]);
    }
    lf_walk_free(&walk);
}

/* The next inner gradient would go through such statistics to the present weights, a path that a
 * stored state does not have. */
static void check_support(const lf_context *context, uint64_t edge) {
    uint64_t newest = edge;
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

bool lf_run_step(lf_unroll *unroll, const lf_snapshot *from, lf_step_run *run, bool find_reads) {
    run->since = lf_thread.seq;
    lf_snapshot_restore(&unroll->stage, from, NULL, &run->leaves);
    run->edge = lf_thread.seq;
    lf_call_step(unroll, from->index);
    if (!lf_status())
        check_support(unroll->stage.context, run->edge);
    run->after = lf_snapshot_take(&unroll->stage, from->index + 1, run->since, &run->results);
    if (run->after && find_reads)
        note_reads(run);
    return run->after && !lf_status();
}

void lf_free_run(lf_step_run *run) {
    lf_list_free(&run->leaves);
    lf_list_free(&run->results);
    lf_object_release(run->after);
    lf_deposits_free(&run->reads);
}

static lf_snapshot *newest_stored(const lf_unroll *unroll) {
    return ((lf_snapshot **)unroll->stored.items)[unroll->stored.count - 1];
}

void lf_drop_after(lf_unroll *unroll, int64_t index) {
    for (; unroll->stored.count > 0 && newest_stored(unroll)->index > index; unroll->stored.count--)
        lf_object_release(newest_stored(unroll));
}

/* Takes over `from`. */
static lf_snapshot *advance(lf_unroll *unroll, lf_snapshot *from, lf_step_watcher *watch) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    lf_step_run run = {0};
    if (lf_run_step(unroll, from, &run, watch) && watch)
        watch(unroll, &run);
    lf_snapshot *after = lf_status() ? NULL : lf_object_retain(run.after);
    lf_free_run(&run);
    lf_object_release(from);
    return after;
}

lf_snapshot *lf_reach(lf_unroll *unroll, int64_t index, lf_step_watcher *watch) {
    lf_drop_after(unroll, index);
    lf_snapshot *here = lf_status() ? NULL : lf_object_retain(newest_stored(unroll));
    while (here && here->index < index) {
        int64_t start = here->index;
        here = advance(unroll, here, watch); /* which can settle the number of states */
        int64_t states = unroll->options.states - (int64_t)unroll->stored.count + 1;
        int64_t stop = here ? start + best_stride(index + 1 - start, states) : 0;
        while (here && here->index < stop)
            here = advance(unroll, here, watch);
        lf_snapshot **place =
            here && stop < index ? lf_list_push(&unroll->stored, sizeof *place) : NULL;
        if (place)
            *place = lf_object_retain(here);
    }
    return here;
}

bool lf_enter_steps(lf_unroll *unroll) {
    if (lf_in_journal())
        return LF_REFUSE(SCOPE, "the step of an unroll under a budget cannot run or differentiate "
                                "another");
    lf_journal_enter(&unroll->stage.journal);
    unroll->stage.context->is_unrolling = true;
    return true;
}

void lf_leave_steps(lf_unroll *unroll) {
    lf_journal_leave();
    unroll->stage.context->is_unrolling = false;
    lf_ref_store(&unroll->stage.sum, (lf_ref){0});
}
