#include "meta/unroll/budget.h"

#include "core/autodiff/walk.h"

#include <inttypes.h>

enum {
    /* The room to work on a step, beside the stored states. The graphs are the last step's, the one
     * being reversed, and the temporaries of that. The states are the final one, the one before it,
     * the two around the step, the one to compare with, and two of gradients. */
    WORKING_GRAPHS = 3,
    WORKING_STATES = 7,
    /* This much of that room's bookkeeping is not charged, so that a small model works in a budget
     * that was reckoned from its tensors. */
    FREE_BOOKKEEPING = 256 << 10
};

static int64_t smaller(int64_t x, int64_t y) {
    return x < y ? x : y;
}

static int64_t larger(int64_t x, int64_t y) {
    return x > y ? x : y;
}

/* A slice of a data set counts as its elements, not as the whole. */
static void add_saved(lf_footprint *sum, const lf_value *value, lf_dict *seen) {
    if (!value)
        return;
    int64_t own = lf_array_count(&value->array) * value->lanes * lf_dtype_size(value->array.dtype);
    lf_add_value_footprint(sum, smaller(own, lf_unseen_bytes(value, seen)));
}

static lf_footprint graph_footprint(const lf_step_run *run, lf_dict *seen) {
    lf_walk walk = {.boundary = run->boundary};
    lf_footprint sum = {0};
    bool walked = lf_walk_behind(&walk, run->results.items, run->results.count);
    for (size_t place = 0; walked && place < walk.nodes.count; place++) {
        const lf_node *node = walk.nodes.items[place];
        if (lf_is_beyond(node, run->boundary))
            continue;
        sum.all += lf_node_footprint(node);
        for (int i = 0; i < node->input_count; i++)
            add_saved(&sum, node->inputs[i].value, seen);
        for (int i = 0; i < node->output_count; i++)
            add_saved(&sum, node->outputs[i].saved, seen);
    }
    lf_walk_free(&walk);
    return sum;
}

static void widen(lf_footprint *largest, lf_footprint next) {
    largest->elements = larger(largest->elements, next.elements);
    largest->all = larger(largest->all, next.all);
}

/* What the first state has is there without the unroll, and is not counted. */
static void measure(lf_unroll *unroll, const lf_step_run *run) {
    lf_dict seen = {0};
    lf_snapshot_footprint(unroll->stored.items[0], &seen);
    widen(&unroll->largest_state, lf_snapshot_footprint(run->after, &seen));
    lf_snapshot_footprint(run->before, &seen);
    widen(&unroll->largest_graph, graph_footprint(run, &seen));
    lf_dict_free(&seen);
}

/* A further row of a Jacobian holds a state's gradients, and a further pass the next ones and its
 * temporaries. They get up to a half and a quarter of the spare bytes. Returns what they take. */
static int64_t fit_rows(lf_unroll *unroll, int64_t spare) {
    int64_t row = unroll->largest_state.all, pass = 2 * row + unroll->largest_graph.all;
    unroll->more_rows = smaller(unroll->more_rows, spare / 2 / row);
    unroll->more_passes =
        smaller(smaller(unroll->more_passes, unroll->more_rows), spare / 4 / pass);
    return unroll->more_rows * row + unroll->more_passes * pass;
}

void lf_fit_budget(lf_unroll *unroll, const lf_step_run *run) {
    measure(unroll, run);
    lf_footprint state = unroll->largest_state, graph = unroll->largest_graph;
    lf_footprint working = {WORKING_STATES * state.elements + WORKING_GRAPHS * graph.elements,
                            WORKING_STATES * state.all + WORKING_GRAPHS * graph.all -
                                FREE_BOOKKEEPING};
    int64_t bytes = unroll->options.bytes, needed = larger(working.elements, working.all);
    /* An optimizer's first step is a little smaller than the rest. The working room has slack for
     * that, so what the first step asks for is enough. */
    bool is_first = run->before->index == 0;
    bool fits = is_first ? needed <= bytes : working.all - working.all / 4 <= bytes;
    if (!fits) {
        LF_FAIL(MEMORY,
                "a budget of %" PRId64 " bytes is too small: working on one step needs %" PRId64
                ", and each state stored after the first %" PRId64 " more",
                bytes, needed, state.all);
        return;
    }
    int64_t spare = larger(bytes - (is_first ? needed : needed - needed / 4), 0);
    int64_t fitting = 1 + (spare - fit_rows(unroll, spare)) / state.all;
    if (fitting >= unroll->options.states)
        return;
    unroll->options.states = fitting;
    /* The states so far were placed for more to come. The reverse sweep places them anew. */
    if (2 * (int64_t)unroll->stored.count > fitting)
        lf_drop_after(unroll, 0);
}
