/* What changes a context's weights: steps, replacement and truncation. Each is all or none. */
#include "core/autodiff/grad.h"
#include "core/autodiff/pass.h"
#include "core/graph/variable.h"
#include "meta/context/fast_weights.h"

/* One weight's part in a change. */
typedef struct change {
    loft_tensor grad, next; /* LOFT_NONE where there is none */
    lf_rule_state state;
} change;

/* A change for each weight, in the innermost scope. Null is a failure passed on. */
static change *begin(const lf_context *context) {
    change *changes = context ? LF_SCOPED_ARRAY(change, context->weights->count) : NULL;
    for (int i = 0; changes && i < context->weights->count; i++)
        lf_rule_state_store(&changes[i].state, &context->weight_states[i].state);
    return changes;
}

typedef enum change_kind {
    STEP,
    REPLACEMENT,
    TRUNCATION
} change_kind;

static void give_new_nodes(const lf_context *context, change *changes, bool cut) {
    uint64_t cut_at = lf_thread.seq;
    lf_set_recording(true);
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        loft_tensor next = changes[i].next;
        if (context->weight_states[i].adapts || next.id)
            changes[i].next =
                lf_fast_weight(context, i, next.id ? next : lf_share(context->now[i]), cut, cut_at);
    }
}

static bool holds_this_step(const lf_context *context) {
    return context->options.mode != LOFT_ADAPT_ONLY &&
           (context->options.keep_past || context->past.weights.count == 0);
}

static void write_changes(lf_context *context, const change *changes) {
    for (int i = 0; i < context->weights->count; i++) {
        if (changes[i].next.id) {
            lf_ref_store(&context->now[i], lf_resolve(changes[i].next));
            context->weight_states[i].has_changed = true;
        }
        lf_rule_state_store(&context->weight_states[i].state, &changes[i].state);
    }
}

/* Gives every adapted weight a new node, and writes the changes unless an error is pending. */
static loft_status finish(lf_context *context, change *changes, change_kind kind) {
    give_new_nodes(context, changes, kind == TRUNCATION);
    if (!lf_status() && kind == STEP && holds_this_step(context))
        lf_past_add(&context->past, context->now, (size_t)context->weights->count);
    if (!lf_status())
        write_changes(context, changes);
    if (!lf_status() && kind == STEP) {
        context->steps++;
        context->optimizer_steps++;
        context->forwards = 0;
        context->copies = 0;
    }
    for (int i = 0; i < context->weights->count; i++)
        lf_rule_state_store(&changes[i].state, NULL);
    return lf_status();
}

/* An entry for a weight that does not adapt is passed over, so that the gradient for all of
 * loft_inner_params can be given. */
static void read_grads(const lf_context *context, change *changes, loft_params grads, bool detach) {
    const lf_table *table = lf_use_table(grads);
    for (int i = 0; i < context->weights->count; i++)
        changes[i].grad = LOFT_NONE;
    for (int i = 0; table && i < table->count; i++) {
        int place =
            lf_table_require(context->weights, table->entries[i].name, "the context's weights");
        lf_ref grad = lf_current(table->entries[i].ref);
        grad.node = detach ? NULL : grad.node;
        if (place >= 0 && context->weight_states[place].adapts)
            changes[place].grad = lf_share(grad);
    }
}

static loft_params call_editor(const loft_inner_options *options, loft_params grads) {
    LF_CALLBACK(frame);
    return LF_TABLE_RESULT(frame, options->edit_grads(grads, options->user));
}

static void edit_grads(const lf_context *context, change *changes) {
    const loft_inner_options *options = &context->options;
    if (!options->edit_grads && options->clip_value == 0 && options->clip_norm == 0)
        return;
    lf_table *table = lf_table_new();
    for (int i = 0; i < context->weights->count; i++)
        if (changes[i].grad.id)
            lf_table_take(table, context->weights->entries[i].name, changes[i].grad);
    loft_params grads = lf_table_wrap(table);
    if (options->edit_grads && !lf_status())
        grads = call_editor(options, grads);
    if (options->clip_value > 0)
        grads = loft_params_clip_value(grads, options->clip_value);
    if (options->clip_norm > 0)
        grads = loft_params_clip_norm(grads, options->clip_norm);
    read_grads(context, changes, grads, false);
}

static bool check_any_grad(const lf_context *context, const change *changes) {
    for (int i = 0; i < context->weights->count; i++)
        if (changes[i].grad.id)
            return !lf_status();
    return LF_REFUSE(GRADIENT, "no adapted weight has a gradient: compute the loss from the "
                               "context's present weights, outside any no-gradient scope");
}

static loft_status descend(lf_context *context, change *changes) {
    lf_set_recording(context->options.mode != LOFT_ADAPT_ONLY);
    if (check_any_grad(context, changes))
        edit_grads(context, changes);
    check_any_grad(context, changes); /* the editor can drop them */
    double lr_factor = lf_schedule_factor(&context->schedule, context->optimizer_steps);
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        if (!changes[i].grad.id)
            continue;
        loft_update update = {context->optimizer,
                              context->weights->entries[i].name,
                              context->weight_states[i].settings,
                              lr_factor,
                              &changes[i].state,
                              lf_share(context->now[i])};
        changes[i].next = lf_update_weight(&update, changes[i].grad);
    }
    return finish(context, changes, STEP);
}

static void find_grads(const lf_context *context, change *changes, const lf_pass *pass) {
    int count = context->weights->count;
    lf_ref *targets = LF_SCOPED_ARRAY(lf_ref, count);
    loft_tensor *grads = LF_SCOPED_ARRAY(loft_tensor, count);
    if (!targets || !grads)
        return;
    for (int i = 0; i < count; i++)
        targets[i] = context->weight_states[i].adapts ? context->now[i] : (lf_ref){0};
    lf_pass_to_targets(pass, targets, count, grads);
    for (int i = 0; i < count; i++)
        changes[i].grad = grads[i];
}

static void differentiate_loss(lf_context *context, change *changes, loft_tensor loss) {
    lf_cotangent root;
    if (!lf_root_of(&root, loss, false))
        return;
    lf_note_source(context, root.node);
    bool second_order = context->options.mode == LOFT_SECOND_ORDER;
    /* Statistics of the support set lead back into the loss's graph. */
    bool is_last_use = !second_order && !context->support && !lf_is_shared_loss(context, root.node);
    find_grads(context, changes,
               &(lf_pass){&root, 1, .create_graph = second_order, .consume = is_last_use});
}

loft_status loft_inner_step(loft_inner inner, loft_tensor loss) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_context *context = lf_pin_context(lf_own_context(inner));
    change *changes = begin(context);
    if (!changes)
        return lf_status();
    differentiate_loss(context, changes, loss);
    return descend(context, changes);
}

loft_status lf_inner_step_weighted(loft_inner inner, loft_tensor losses, loft_tensor weights) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_context *context = lf_pin_context(lf_own_context(inner));
    change *changes = begin(context);
    if (!changes)
        return lf_status();
    lf_ref each = lf_resolve(losses);
    lf_cotangent root = {each.node, each.output};
    find_grads(
        context, changes,
        &(lf_pass){&root, 1, &weights, .create_graph = true, .consume = true, .is_linear = true});
    return descend(context, changes);
}
loft_status loft_inner_step_from(loft_inner inner, loft_params grads) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_context *context = lf_pin_context(lf_own_context(inner));
    change *changes = begin(context);
    if (!changes)
        return lf_status();
    read_grads(context, changes, grads, context->options.mode != LOFT_SECOND_ORDER);
    context->newest_source = lf_thread.seq; /* without graphs, they could be from anything */
    return descend(context, changes);
}

loft_status loft_inner_replace(loft_inner inner, loft_params weights) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    const lf_table *table = lf_use_table(weights);
    lf_context *context = lf_own_context(inner);
    change *changes = table ? begin(context) : NULL;
    if (!changes)
        return lf_status();
    for (const lf_entry *entry = table->entries; entry < table->entries + table->count; entry++) {
        int place = lf_table_require(context->weights, entry->name, "the context's weights");
        lf_ref next = lf_current(entry->ref);
        if (place < 0)
            break;
        lf_tensor_desc desc = lf_desc_of(&context->now[place].value->array);
        if (lf_check_new_value(&desc, next.value, entry->name))
            changes[place].next = lf_share(next);
        lf_note_source(context, next.node);
    }
    if (context->is_unrolling && context->steps == context->past.first)
        context->past.is_stale = true;
    return finish(context, changes, REPLACEMENT);
}

lf_table *lf_without_graphs(const lf_table *table) {
    lf_table *copy = table ? lf_table_new() : NULL;
    for (int i = 0; copy && i < table->count; i++)
        lf_table_add(copy, table->entries[i].name, (lf_ref){.value = table->entries[i].ref.value});
    return copy;
}

static void cut(lf_ref *tensor) {
    lf_ref_store(tensor, (lf_ref){.value = tensor->value});
}

/* What the user gave keeps its graph unless that leads into the past: a rate that is a function of
 * a parameter alone must go on learning. */
loft_status loft_inner_truncate(loft_inner inner) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    lf_context *context = lf_own_context(inner);
    if (context && context->is_unrolling)
        return LF_FAIL(SCOPE, "a step that is run again cannot truncate: do it between unrolls");
    change *changes = begin(context);
    if (!changes)
        return lf_status();
    for (int i = 0; i < context->weights->count; i++)
        for (int slot = 0; slot < LOFT_MAX_STATE; slot++)
            cut(&changes[i].state.slots[slot].ref);
    lf_given_tensors given = {0};
    lf_list_given(context, context->truncated, &given);
    const bool *holds_past =
        lf_given_reach(&given, (lf_walk){context->truncated.seq}, lf_is_weight_of, context);
    lf_table *support = lf_without_graphs(context->support);
    lf_origin now = lf_origin_now();
    if (finish(context, changes, TRUNCATION) == LOFT_OK) {
        context->truncated = now;
        for (size_t i = 0; holds_past && i < given.count; i++)
            if (holds_past[i])
                cut(given.items[i]);
        lf_past_forget(&context->past, context->steps);
        lf_object_release(context->support);
        context->support = lf_object_retain(support);
    }
    lf_object_release(support);
    LF_LIST_FREE(given);
    return lf_status();
}
