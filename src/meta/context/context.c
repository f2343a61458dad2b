/* Opening a context, running its model, reading it and closing it. */
#include "meta/context/context.h"

#include "core/base/options.h"
#include "core/graph/pattern.h"
#include "core/graph/variable.h"
#include "core/ops/random.h"
#include "meta/context/fast_weights.h"
#include "nn/module/forward.h"
#include "nn/optim/groups.h"

#include "loft/binding.h"

#include <inttypes.h>

static const lf_type context_type = {"context", .is_scope = true};

static size_t weight_count(const lf_context *context) {
    return context->weights ? (size_t)context->weights->count : 0;
}

static size_t buffer_count(const lf_context *context) {
    return context->buffers ? (size_t)context->buffers->count : 0;
}

bool lf_past_add(lf_past *past, const lf_ref *weights, size_t count) {
    if (!LF_RESERVE(past->weights, past->weights.count + count))
        return false;
    for (size_t i = 0; i < count; i++)
        LF_APPEND(past->weights, lf_ref_retain(weights[i]));
    return true;
}

void lf_past_forget(lf_past *past, int64_t first) {
    for (size_t i = 0; i < past->weights.count; i++)
        lf_ref_release(past->weights.items[i]);
    LF_LIST_FREE(past->weights);
    *past = (lf_past){first};
}

static void destroy_context(lf_scope *scope) {
    lf_context *context = (lf_context *)scope;
    size_t weights = weight_count(context), all = weights + buffer_count(context);
    for (size_t i = 0; context->now && i < all; i++)
        lf_ref_release(context->now[i]);
    for (size_t i = 0; context->weight_states && i < weights; i++) {
        lf_rule_state_store(&context->weight_states[i].state, NULL);
        for (int setting = 0; setting < LF_MAX_SETTINGS; setting++)
            lf_ref_release(context->weight_states[i].settings[setting].ref);
    }
    lf_past_forget(&context->past, 0);
    lf_dict_free(&context->places);
    lf_pool_give(context->now, all * sizeof(lf_ref));
    lf_pool_give(context->weight_states, weights * sizeof(lf_weight_state));
    void *held[] = {context->model, context->optimizer, context->weights, context->buffers,
                    context->support};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        lf_object_release(held[i]);
    lf_pool_give(context, sizeof *context);
}

static lf_context *find_context(loft_inner inner) {
    lf_slot *slot = lf_slot_find(inner.id, &context_type);
    return slot ? (lf_context *)slot->opened : NULL;
}

const lf_context *lf_context_of(const lf_scope *scope) {
    return scope->self && scope->self->type == &context_type ? (const lf_context *)scope : NULL;
}

lf_context *lf_use_context(loft_inner inner) {
    lf_context *context = lf_status() ? NULL : find_context(inner);
    if (context && lf_thread.now.block && lf_is_journaled(lf_realm_here(), context->origin)) {
        LF_FAIL(SCOPE,
                "a recomputed function cannot use a context from outside it, which will have moved "
                "on when it runs again: mark the model with loft_module_set_recompute");
        return NULL;
    }
    if (!context || !context->model)
        return context;
    return lf_check_unedited(context->model, context->model_edits, "the context") ? context : NULL;
}

/* The steps of an unroll change their own context, which its snapshots restore. */
lf_context *lf_own_context(loft_inner inner) {
    lf_context *context = lf_use_context(inner);
    if (!context || !lf_check_inside(context->origin, "a context"))
        return NULL;
    return context->is_unrolling || lf_may_change(context->origin, "another context") ? context
                                                                                      : NULL;
}

static void unpin(void *context) {
    ((lf_context *)context)->users--;
}

lf_context *lf_pin_context(lf_context *context) {
    if (!context || !lf_slot_is_kept(context->scope.self))
        return context;
    context->users++;
    lf_user_data *use = lf_user_data_new(context, unpin);
    bool is_pinned = use && lf_pin_object(use);
    lf_object_release(use);
    return is_pinned ? context : NULL;
}

static void bind(lf_context *context, const lf_entry *entry, size_t place) {
    if (!lf_is_variable(entry->ref))
        return;
    int64_t twin = lf_dict_get(&context->places, (uintptr_t)entry->ref.node);
    if (twin >= 0)
        LF_FAIL(ARGUMENT, "\"%s\" and \"%s\" are one parameter: list it once",
                context->weights->entries[twin].name, entry->name);
    lf_dict_put(&context->places, (uintptr_t)entry->ref.node, (int64_t)place);
}

/* A weight's place among the optimizer's parameters, or -1. One of a table that is none of them
 * goes by its name, unless the table has that parameter itself too. */
static int place_in_optimizer(const lf_context *context, const lf_entry *entry) {
    const lf_optimizer *optimizer = context->optimizer;
    int place = lf_is_variable(entry->ref)
                    ? (int)lf_dict_get(&optimizer->places, (uintptr_t)entry->ref.node)
                    : -1;
    if (place >= 0 || context->model || !optimizer->params)
        return place;
    place = lf_table_find(optimizer->params, entry->name);
    bool is_taken =
        place >= 0 &&
        lf_dict_get(&context->places, (uintptr_t)optimizer->params->entries[place].ref.node) >= 0;
    return is_taken ? -1 : place;
}

static void enrol(lf_context *context, int index) {
    const lf_optimizer *optimizer = context->optimizer;
    const lf_entry *entry = &context->weights->entries[index];
    lf_weight_state *own = &context->weight_states[index];
    int place = place_in_optimizer(context, entry);
    own->in_optimizer = place;
    const lf_node *parameter = lf_is_variable(entry->ref) ? entry->ref.node
                               : place >= 0 ? optimizer->params->entries[place].ref.node
                                            : NULL;
    own->adapts = (place >= 0 || !optimizer->params) &&
                  lf_matches(context->options.adapt, entry->name) &&
                  (!parameter || parameter->variable.trainable);
    if (!own->adapts)
        return;
    lf_resolve_settings(optimizer, place < 0 ? entry->name : optimizer->params->entries[place].name,
                        own->settings);
    for (int i = 0; i < LF_MAX_SETTINGS; i++) {
        lf_ref_retain(own->settings[i].ref);
        lf_check_setting_fits("a setting", own->settings[i], entry);
    }
    if (place >= 0 && !context->options.fresh_state)
        lf_rule_state_store(&own->state, &optimizer->states[place]);
}

static void start_weight(lf_context *context, int index, lf_ref source) {
    bool is_detached = context->options.start == LOFT_START_DETACHED;
    bool is_cut = is_detached || context->options.mode == LOFT_ADAPT_ONLY;
    loft_tensor weight = lf_share(source);
    lf_note_source(context, source.node);
    if (!lf_is_float_type(source.value->array.dtype))
        LF_FAIL(DTYPE, "\"%s\" is %s, not a float", context->weights->entries[index].name,
                lf_dtype_name(source.value->array.dtype));
    else if (context->weight_states[index].adapts || (source.node && is_cut))
        weight = lf_fast_weight(context, index, weight, is_detached, context->origin.seq);
    context->now[index] = lf_ref_retain(lf_resolve(weight));
}

static void start_buffer(lf_context *context, size_t index, const lf_context *outer) {
    size_t place = weight_count(context) + index;
    lf_node *source = outer ? outer->now[place].node : context->buffers->entries[index].ref.node;
    context->now[place].node = lf_variable_new(lf_variable_value(source), &source->outputs[0].desc,
                                               LOFT_MEMORY_BUFFERS, false);
    bind(context, &context->buffers->entries[index], place);
}

static loft_status populate(lf_context *context) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    const lf_context *outer = context->outer;
    size_t weights = weight_count(context);
    context->now = lf_new((weights + buffer_count(context)) * sizeof(lf_ref));
    context->weight_states = lf_new(weights * sizeof(lf_weight_state));
    if (!context->now || !context->weight_states ||
        !lf_check_pattern(context->weights, context->options.adapt) ||
        (!context->optimizer->params &&
         !lf_check_groups(&context->optimizer->groups, context->weights)))
        return lf_status();
    for (size_t i = 0; i < weights && !lf_status(); i++)
        bind(context, &context->weights->entries[i], i);
    bool any = false;
    for (int i = 0; i < context->weights->count && !lf_status(); i++) {
        const lf_entry *entry = &context->weights->entries[i];
        enrol(context, i);
        start_weight(context, i, outer ? outer->now[i] : lf_current(entry->ref));
        any |= context->weight_states[i].adapts;
    }
    for (size_t i = 0; i < buffer_count(context) && !lf_status(); i++)
        start_buffer(context, i, outer);
    if (!any)
        LF_FAIL(ARGUMENT, "no weight would adapt: each is frozen, not the optimizer's or left out "
                          "by `adapt`");
    context->optimizer_steps = context->options.fresh_state ? 0 : context->optimizer->steps;
    context->schedule = context->optimizer->schedule;
    context->key = context->options.key;
    if (context->model && lf_is_default_key(context->key))
        context->key = lf_module_key(context->model);
    return lf_status();
}

static bool read_options(loft_inner_options *given, const loft_inner_options *options) {
    if (!lf_read_options(given, sizeof *given, options, __func__) ||
        !lf_check_modes(given->norm, given->dropout))
        return false;
    if ((unsigned)given->mode > LOFT_ADAPT_ONLY || (unsigned)given->start > LOFT_START_DETACHED)
        return LF_REFUSE(ARGUMENT, "the mode or the start is not one of its enum's values");
    if (given->clip_value >= 0 && given->clip_norm >= 0)
        return true;
    return LF_REFUSE(ARGUMENT, "a clipping limit is negative or NaN");
}

/* Takes over the references to the two tables. */
static loft_inner open_context(lf_module *model, lf_table *weights, lf_table *buffers,
                               const lf_context *outer, loft_optim optim,
                               const loft_inner_options *options) {
    lf_optimizer *optimizer = lf_use_optimizer(optim);
    lf_context *context = optimizer && weights ? lf_new(sizeof *context) : NULL;
    if (!context) {
        lf_object_release(weights);
        lf_object_release(buffers);
        return (loft_inner){0};
    }

    context->model = lf_object_retain(model);
    context->model_edits = outer ? outer->model_edits : model ? model->edits : 0;
    context->optimizer = lf_object_retain(optimizer);
    context->outer = outer;
    context->weights = weights;
    context->buffers = buffers;
    read_options(&context->options, options);
    const char *name = context->options.name ? context->options.name : "inner context";
    loft_inner inner = {
        lf_scope_open(&context->scope, &context_type, name, context->name, destroy_context)};
    if (!inner.id)
        return inner;
    context->origin = lf_origin_new();
    context->truncated = context->origin;
    lf_set_recording(true);
    if (populate(context) == LOFT_OK)
        return inner;
    loft_inner_close(inner);
    return (loft_inner){0};
}

loft_inner loft_inner_open(loft_module model, loft_optim optim, const loft_inner_options *options) {
    LF_ENTER();
    lf_module *module = lf_use_module(model);
    return open_context(module, lf_module_table(module, LF_LIST_PARAMETERS),
                        lf_module_table(module, LF_LIST_BUFFERS), NULL, optim, options);
}

loft_inner loft_inner_open_params(loft_params params, loft_optim optim,
                                  const loft_inner_options *options) {
    LF_ENTER();
    return open_context(NULL, lf_object_retain(lf_use_table(params)), NULL, NULL, optim, options);
}

loft_inner loft_inner_open_nested(loft_inner outer, loft_optim optim,
                                  const loft_inner_options *options) {
    LF_ENTER();
    const lf_context *source = lf_use_context(outer);
    if (source && lf_slot_is_kept(source->scope.self))
        LF_FAIL(ARGUMENT, "a kept context could close before one that is nested in it: open that "
                          "on loft_inner_params");
    if (!source || lf_status())
        return (loft_inner){0};
    return open_context(source->model, lf_object_retain(source->weights),
                        lf_object_retain(source->buffers), source, optim, options);
}

loft_status loft_inner_keep(loft_inner inner) {
    LF_ENTER();
    lf_context *context = lf_use_context(inner);
    if (!context || !lf_check_keepable("a context"))
        return lf_status();
    if (context->outer)
        return LF_FAIL(ARGUMENT, "a nested context cannot outlive the one that it was opened on");
    if (&context->scope != lf_thread.now.scope)
        return LF_FAIL(SCOPE, "the context is not the innermost scope");
    lf_scope_keep(&context->scope);
    return LOFT_OK;
}

loft_status loft_inner_close(loft_inner inner) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    if (context && context->users > 0)
        return LF_FAIL(SCOPE, "a callback or task cannot close the scope that runs it");
    return lf_scope_close(inner.id, &context_type);
}

void loft_inner_cleanup(const loft_inner *inner) {
    if (inner && loft_is_valid(*inner))
        loft_inner_close(*inner);
}

static lf_context *context_with_model(loft_inner inner) {
    lf_context *context = lf_use_context(inner);
    if (!context || context->model)
        return context;
    LF_FAIL(ARGUMENT, "a context on a table has no model: use loft_inner_params");
    return NULL;
}

/* Another key for each use, which `uses` counts. Tasks share a context from outside, and run in any
 * order, so each counts its own. */
static loft_key next_key(const lf_context *context, uint64_t purpose, uint64_t *uses) {
    loft_key key = loft_key_fold(context->key, purpose);
    if (lf_is_outside(context->origin))
        return loft_key_fold(lf_fresh_key(), key.state);
    key = loft_key_fold(key, *uses);
    *uses += 1;
    return key;
}

loft_tensor loft_inner_forward_with(loft_inner inner, const loft_tensor *inputs, int count,
                                    const loft_forward_options *options) {
    loft_params *taps = lf_clear_taps(options);
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_context *context = lf_pin_context(context_with_model(inner));
    if (!context)
        return LOFT_NONE;
    loft_key key = next_key(context, (uint64_t)context->steps, &context->forwards);
    lf_forward forward = {&(lf_binding){&context->places, context->now},
                          context->options.norm,
                          context->options.dropout,
                          context->steps,
                          key,
                          context->support,
                          .in_context = true};
    lf_pin_object(context->support); /* a forward within this one can replace it */
    loft_tensor output = lf_run_forward(&forward, context->model, inputs, count, options);
    if (forward.found && !lf_status() &&
        lf_check_inside(context->origin, "the statistics of a context")) {
        lf_object_release(context->support);
        context->support = lf_object_retain(forward.found);
    }
    lf_object_release(forward.found);
    if (taps)
        *taps = LF_TABLE_RESULT(frame, *taps);
    return LF_RESULT(frame, output);
}

loft_tensor loft_inner_forward(loft_inner inner, loft_tensor x) {
    LF_ENTER();
    return loft_inner_forward_with(inner, &x, 1, NULL);
}

loft_module loft_inner_snapshot(loft_inner inner) {
    LF_ENTER();
    lf_context *context = context_with_model(inner);
    if (!context)
        return LF_NO_MODULE;
    loft_key key = next_key(context, ~(uint64_t)context->steps, &context->copies);
    return lf_module_clone(context->model, &(lf_binding){&context->places, context->now}, key);
}

int64_t loft_inner_steps(loft_inner inner) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    return context ? context->steps : -1;
}

static loft_params table_of(const lf_table *names, const lf_ref *refs) {
    lf_table *table = lf_table_new();
    for (int i = 0; names && i < names->count; i++)
        lf_table_add(table, names->entries[i].name, refs[i]);
    return lf_table_wrap(table);
}

loft_params loft_inner_params(loft_inner inner) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    return context ? table_of(context->weights, context->now) : LOFT_NO_PARAMS;
}

loft_params loft_inner_params_at(loft_inner inner, int64_t step) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    if (!context || step == context->steps)
        return loft_inner_params(inner);
    const lf_past *past = &context->past;
    int64_t count = context->weights->count, held = (int64_t)past->weights.count / count;
    if (step == past->first && past->is_stale) {
        LF_FAIL(INDEX,
                "the weights of step %" PRId64 " were replaced within an unroll under a budget, "
                "which does not hold them: replace them before it",
                step);
        return LOFT_NO_PARAMS;
    }
    if (step >= past->first && step - past->first < held)
        return table_of(context->weights, past->weights.items + (step - past->first) * count);
    bool could =
        context->options.mode != LOFT_ADAPT_ONLY && step >= past->first && step < context->steps;
    LF_FAIL(INDEX,
            "after %" PRId64 " steps, the context does not hold the weights of step %" PRId64 "%s",
            context->steps, step, could ? ": open it with keep_past" : "");
    return LOFT_NO_PARAMS;
}

loft_params loft_inner_buffers(loft_inner inner) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    return context ? table_of(context->buffers, context->now + weight_count(context))
                   : LOFT_NO_PARAMS;
}

loft_params loft_inner_state(loft_inner inner) {
    LF_ENTER();
    const lf_context *context = find_context(inner);
    lf_table *table = context ? lf_table_new() : NULL;
    for (int i = 0; table && i < context->weights->count; i++) {
        const lf_rule *rule = &context->optimizer->rule;
        const char *name = context->weights->entries[i].name;
        lf_list_state(table, rule, name, &context->weight_states[i].state);
        if (!lf_is_outside(context->origin))
            lf_follow_listing(&context->weight_states[i].state, table, rule, name);
    }
    return lf_table_wrap(table);
}
