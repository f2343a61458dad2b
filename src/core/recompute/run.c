#include "core/recompute/run.h"

#include "core/autodiff/hook.h"
#include "core/graph/journal.h"
#include "core/ops/apply.h"
#include "core/recompute/fingerprint.h"

static void note_edge(lf_survey *survey, lf_ref edge) {
    uint64_t key = edge.node ? lf_output_key(edge.node, edge.output) : 0;
    if (!edge.node || lf_dict_get(&survey->used, key) >= 0)
        return;
    lf_dict_put(&survey->used, key, 0);
    if (lf_is_beyond(edge.node, survey->walk.boundary))
        LF_PUSH(survey->reads, lf_edge_to(edge));
}

bool lf_survey_run(lf_survey *survey, lf_origin start, const loft_tensor *outputs, int count) {
    *survey = (lf_survey){.walk = {.boundary = start}};
    for (int i = 0; i < count && !lf_status(); i++)
        if (outputs[i].id)
            lf_walk_add_root(&survey->walk, lf_resolve(outputs[i]).node);
    if (lf_status() || !lf_walk_finish(&survey->walk))
        return false;
    for (size_t place = 0; place < survey->walk.nodes.count && !lf_status(); place++) {
        const lf_node *node = survey->walk.nodes.items[place];
        for (int i = 0; i < node->input_count && !lf_is_beyond(node, start); i++)
            note_edge(survey, node->inputs[i]);
    }
    return !lf_status();
}

void lf_survey_free(lf_survey *survey) {
    lf_walk_free(&survey->walk);
    LF_LIST_FREE(survey->reads);
    lf_dict_free(&survey->used);
}

/* A second pass reaches a tensor of the block twice, from the block and from its derivative, and
 * each time in another run. That adds up to the right gradient only where the rules are linear,
 * which a hook need not be. A new parameter, or a leaf that hides a graph, has no stand-in. */
static bool must_stay(lf_node *node) {
    if (!node->op || node->op->check_targets)
        return true;
    for (int i = 0; i < node->output_count; i++)
        if (lf_is_hooked((lf_ref){NULL, node, i}))
            return true;
    return node->op->needs_whole_grad && node->op->needs_whole_grad(node);
}

bool lf_can_drop(const lf_survey *survey) {
    for (size_t place = 0; place < survey->walk.nodes.count; place++) {
        lf_node *node = survey->walk.nodes.items[place];
        if (!lf_is_beyond(node, survey->walk.boundary) && must_stay(node))
            return false;
    }
    return true;
}

uint64_t lf_fingerprint_outputs(const lf_block *block, const loft_tensor *outputs) {
    uint64_t hash = 0;
    for (int i = 0; i < block->output_count; i++)
        hash = lf_fingerprint(hash, outputs[i]);
    return hash;
}

void lf_refuse_change(const lf_block *block) {
    LF_FAIL(GRADIENT,
            "%s did not repeat itself when it was recomputed: it must depend only on its inputs, "
            "its keys and tensors that stay the same",
            block->name.text);
}

/* Each run has a journal of its own, since several threads can pass through one node. */
void lf_run_again(const lf_block *block, const loft_tensor *arguments, loft_tensor *outputs) {
    LF_FRAME_OR_RETURN(frame, );
    lf_overlay journal;
    lf_overlay_init(&journal, LOFT_MEMORY_SAVED);
    lf_overlay_copy_start(&journal, &block->journal);
    lf_realm *realm = lf_realm_here(), before = *realm;
    realm->has_key = true;
    realm->key = block->key;
    realm->keys_drawn = block->keys_drawn;
    lf_thread.now.block = &journal;
    lf_set_device(block->device);
    lf_set_recording(true);

    lf_journal_enter(&journal);
    if (!lf_status())
        block->run(block, arguments, outputs);
    for (int i = 0; i < block->output_count; i++)
        outputs[i] = outputs[i].id ? lf_share(lf_resolve(outputs[i])) : LOFT_NONE;
    lf_journal_leave();

    realm->has_key = before.has_key;
    realm->key = before.key;
    realm->keys_drawn = before.keys_drawn;
    lf_overlay_free(&journal);
    if (!lf_status() && lf_fingerprint_outputs(block, outputs) != block->fingerprint)
        lf_refuse_change(block);
    for (int i = 0; i < block->output_count; i++)
        outputs[i] = LF_RESULT(frame, outputs[i]);
}
