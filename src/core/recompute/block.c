#include "core/recompute/block.h"

#include "core/autodiff/grad.h"
#include "core/autodiff/pass.h"
#include "core/base/pool.h"
#include "core/device/device.h"
#include "core/graph/journal.h"
#include "core/recompute/run.h"

void *lf_block_new(size_t bytes, void (*destroy)(void *block), lf_block_fn *run, int argument_count,
                   int output_count) {
    lf_block *block = lf_status() ? NULL : lf_object_new(bytes, destroy);
    if (!block)
        return NULL;
    block->run = run;
    block->argument_count = argument_count;
    block->output_count = output_count;
    lf_overlay_init(&block->journal, LOFT_MEMORY_SAVED);
    return block;
}

void lf_block_free(lf_block *block, size_t bytes) {
    lf_overlay_free(&block->journal);
    lf_pool_give(block, bytes);
}

static void block_vjp(lf_vjp *vjp);

/* Its inputs are the arguments, and then the other tensors that the run has read. */
static const lf_op block_op = {.name = "a recomputed block", .vjp_all = block_vjp};

/* Returns their count. */
static int list_inputs(lf_ref *inputs, const lf_block *block, const loft_tensor *arguments,
                       const lf_survey *survey) {
    lf_dict listed = {0};
    int count = 0;
    for (; count < block->argument_count; count++) {
        inputs[count] = arguments[count].id ? lf_resolve(arguments[count]) : (lf_ref){0};
        if (inputs[count].node)
            lf_dict_put(&listed, lf_output_key(inputs[count].node, inputs[count].output), count);
    }
    for (size_t i = 0; i < survey->reads.count; i++) {
        lf_ref read = survey->reads.items[i];
        if (lf_dict_get(&listed, lf_output_key(read.node, read.output)) < 0)
            inputs[count++] = read;
    }
    lf_dict_free(&listed);
    return count;
}

static lf_node *record(lf_block *block, const loft_tensor *arguments, const loft_tensor *outputs,
                       const lf_survey *survey) {
    lf_ref *inputs = LF_SCOPED_ARRAY(lf_ref, (size_t)block->argument_count + survey->reads.count);
    lf_output *described = LF_SCOPED_ARRAY(lf_output, block->output_count);
    if (!inputs || !described)
        return NULL;
    int input_count = list_inputs(inputs, block, arguments, survey);
    for (int i = 0; i < block->output_count; i++)
        if (outputs[i].id)
            described[i].desc = lf_desc_of(&lf_resolve(outputs[i]).value->array);
    lf_node_spec spec = {&block_op,
                         .object = block,
                         .input_count = input_count,
                         .output_count = block->output_count,
                         .inputs = inputs,
                         .outputs = described};
    return lf_status() ? NULL : lf_record(&spec);
}

/* For an output that another was computed from. What passes between them stays within a run, so
 * nobody may ask for its gradient. */
static loft_tensor as_bypassed(lf_ref output) {
    static const lf_op inner_op = {.name = "recomputed tensor", .vjp = lf_identity_vjp};
    lf_ref edge = lf_edge_to(output);
    loft_tensor marked = lf_attach((lf_node_spec){&inner_op, .input_count = 1, .inputs = &edge},
                                   output.value, false);
    if (marked.id)
        lf_resolve(marked).node->bypassed = true;
    return marked;
}

/* Moves each output that the run has made to the block's node. One that comes twice stays one. */
static void replace_outputs(loft_tensor *outputs, int count, lf_node *node,
                            const lf_survey *survey) {
    lf_dict firsts = {0};
    for (int i = 0; i < count && !lf_status(); i++) {
        lf_ref made = outputs[i].id ? lf_resolve(outputs[i]) : (lf_ref){0};
        if (!made.node || lf_is_beyond(made.node, survey->walk.boundary))
            continue;
        uint64_t key = lf_output_key(made.node, made.output);
        int64_t first = lf_dict_get(&firsts, key);
        lf_ref output = {made.value, node, i};
        if (first >= 0) {
            outputs[i] = lf_share(lf_resolve(outputs[first]));
            continue;
        }
        lf_dict_put(&firsts, key, i);
        outputs[i] = lf_dict_get(&survey->used, key) >= 0 ? as_bypassed(output) : lf_share(output);
    }
    lf_dict_free(&firsts);
}

static void drop_graph(lf_block *block, const loft_tensor *arguments, loft_tensor *outputs) {
    lf_survey survey;
    bool surveyed = lf_survey_run(&survey, block->journal.start, outputs, block->output_count);
    if (surveyed && survey.reads.count > 0 && lf_can_drop(&survey)) {
        block->fingerprint = lf_fingerprint_outputs(block, outputs);
        lf_node *node = record(block, arguments, outputs, &survey);
        if (node)
            replace_outputs(outputs, block->output_count, node, &survey);
        lf_node_release(node);
    }
    lf_survey_free(&survey);
}

lf_first_run lf_begin_block(lf_block *block) {
    lf_force_all(); /* or their nodes would seem to be the block's */
    lf_first_run run = {block, lf_thread.now.block};
    block->keys_drawn = lf_realm_here()->keys_drawn;
    block->device = lf_device_here();
    lf_thread.now.block = &block->journal;
    lf_journal_enter(&block->journal);
    return run;
}

void lf_end_block(lf_first_run run, const loft_tensor *arguments, loft_tensor *outputs) {
    lf_block *block = run.block;
    /* Resolving runs a deferred op, and reads a variable as the journal has it. */
    for (int i = 0; i < block->output_count; i++)
        outputs[i] = outputs[i].id && !lf_status() ? lf_share(lf_resolve(outputs[i])) : LOFT_NONE;
    lf_journal_leave();
    lf_thread.now.block = run.outer_block;
    block->key = lf_realm_here()->key; /* only now, since a realm gets it with its first draw */
    if (lf_is_recording())
        drop_graph(block, arguments, outputs);
    lf_journal_commit(&block->journal);
    lf_overlay_rewind(&block->journal); /* to let go of what the run has written */
}

void lf_apply_block(lf_block *block, const loft_tensor *arguments, loft_tensor *outputs) {
    LF_FRAME_OR_RETURN(frame, );
    lf_first_run run = lf_begin_block(block);
    block->run(block, arguments, outputs);
    lf_end_block(run, arguments, outputs);
    for (int i = 0; i < block->output_count; i++)
        outputs[i] = LF_RESULT(frame, outputs[i]);
}

/* b*. Its arguments are b's, and then a gradient for each output of b. It has an output for each
 * input of b's node. */
typedef struct pull_back {
    lf_block block;
    lf_block *primal;
    bool is_linear;
    lf_dict inputs;   /* the first place of each among those of b's node */
    lf_ref targets[]; /* those inputs; empty where no gradient is wanted, and at a second mention */
} pull_back;

static size_t pull_back_bytes(int target_count) {
    return sizeof(pull_back) + (size_t)target_count * sizeof(lf_ref);
}

static void destroy_pull_back(void *object) {
    pull_back *own = object;
    for (int i = 0; i < own->block.output_count; i++)
        lf_ref_release(own->targets[i]);
    lf_dict_free(&own->inputs);
    lf_object_release(own->primal);
    lf_block_free(&own->block, pull_back_bytes(own->block.output_count));
}

/* Equal values are not enough: a tensor that the first run did not read would lose its gradient. */
static void check_reads(const pull_back *own, lf_origin start, const loft_tensor *outputs) {
    lf_survey survey;
    lf_survey_run(&survey, start, outputs, own->primal->output_count);
    for (size_t i = 0; i < survey.reads.count; i++) {
        lf_ref read = survey.reads.items[i];
        if (lf_dict_get(&own->inputs, lf_output_key(read.node, read.output)) < 0)
            lf_refuse_change(own->primal);
    }
    lf_survey_free(&survey);
}

static void run_pull_back(const lf_block *block, const loft_tensor *arguments, loft_tensor *grads) {
    const pull_back *own = (const pull_back *)block;
    const lf_block *primal = own->primal;
    const loft_tensor *given = arguments + primal->argument_count;
    LF_FRAME_OR_RETURN(frame, );
    loft_tensor *outputs = LF_SCOPED_ARRAY(loft_tensor, primal->output_count);
    loft_tensor *seeds = LF_SCOPED_ARRAY(loft_tensor, primal->output_count);
    lf_cotangent *roots = LF_SCOPED_ARRAY(lf_cotangent, primal->output_count);
    if (!outputs || !seeds || !roots)
        return;
    lf_origin start = lf_origin_now();
    lf_thread.now.scope_start = start.seq; /* so that the pass can consume this run */
    lf_run_again(primal, arguments, outputs);
    check_reads(own, start, outputs);

    size_t root_count = 0;
    for (int i = 0; i < primal->output_count && !lf_status(); i++) {
        if (!given[i].id)
            continue;
        lf_ref output = lf_resolve(outputs[i]);
        roots[root_count] = (lf_cotangent){output.node, output.output};
        seeds[root_count] = given[i];
        root_count++;
    }
    bool records = lf_is_recording();
    lf_pass pass = {roots,
                    root_count,
                    seeds,
                    .create_graph = records,
                    .consume = !records || own->is_linear,
                    .is_linear = own->is_linear,
                    .boundary = start};
    lf_pass_to_targets(&pass, own->targets, block->output_count, grads);
    for (int i = 0; i < block->output_count; i++)
        grads[i] = LF_RESULT(frame, grads[i]);
}

/* Null with the error recorded. */
static pull_back *pull_back_of(const lf_vjp *vjp) {
    const lf_node *node = vjp->node;
    lf_block *primal = node->object;
    pull_back *own =
        lf_block_new(pull_back_bytes(node->input_count), destroy_pull_back, run_pull_back,
                     primal->argument_count + primal->output_count, node->input_count);
    if (!own)
        return NULL;
    own->block.name = primal->name;
    own->primal = lf_object_retain(primal);
    own->is_linear = vjp->is_linear;
    for (int i = 0; i < node->input_count; i++) {
        lf_ref input = node->inputs[i];
        if (!input.node || lf_dict_get(&own->inputs, lf_output_key(input.node, input.output)) >= 0)
            continue;
        lf_dict_put(&own->inputs, lf_output_key(input.node, input.output), i);
        if (lf_wants(vjp, i))
            own->targets[i] = lf_ref_retain(lf_edge_to(input));
    }
    return own;
}

static void block_vjp(lf_vjp *vjp) {
    const lf_block *primal = vjp->node->object;
    pull_back *own = pull_back_of(vjp);
    loft_tensor *arguments = own ? LF_SCOPED_ARRAY(loft_tensor, own->block.argument_count) : NULL;
    if (arguments) {
        for (int i = 0; i < primal->argument_count; i++)
            arguments[i] = lf_share(vjp->node->inputs[i]);
        for (int i = 0; i < primal->output_count; i++)
            arguments[primal->argument_count + i] = vjp->grad_out[i];
        if (lf_is_recording())
            lf_apply_block(&own->block, arguments, vjp->grad_in);
        else
            run_pull_back(&own->block, arguments, vjp->grad_in);
    }
    for (int i = 0; i < vjp->node->input_count; i++)
        if (!vjp->grad_in[i].id)
            lf_deny_path(vjp, i);
    lf_object_release(own);
}
