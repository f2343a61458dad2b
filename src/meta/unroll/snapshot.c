#include "meta/unroll/snapshot.h"

#include "core/device/device.h"
#include "core/formula/formula.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

/* Items stand in a fixed order: the counters, the sum, each weight with what the context knows of
 * it, the support set's statistics, and last the journal's notes that have changed. */
typedef struct lf_snapshot_item {
    lf_number_or_tensor held;
    bool is_cut;
    lf_lineage lineage; /* if it is cut */
    uint64_t count;     /* a double would round it */
    lf_note *note;
} item;

static int setting_count(const lf_rule *rule) {
    int own = 0;
    while (own < LOFT_MAX_SETTINGS && rule->settings[own].name)
        own++;
    return LF_COMMON_SETTINGS + own;
}

static int slot_count(const lf_rule *rule) {
    int count = 0;
    while (count < LOFT_MAX_STATE && rule->state[count])
        count++;
    return count;
}

static void destroy_snapshot(void *object) {
    lf_snapshot *snapshot = object;
    for (size_t i = 0; i < snapshot->items.count; i++) {
        lf_value_unhold(snapshot->items.items[i].held.ref.value, LOFT_MEMORY_SAVED);
        lf_node_release(snapshot->items.items[i].held.ref.node);
    }
    LF_LIST_FREE(snapshot->items);
    lf_object_release(snapshot->support);
    lf_pool_give(snapshot, sizeof *snapshot);
}

typedef struct writer {
    lf_snapshot *snapshot;
    lf_origin since;
    lf_ref_list *cut;
    const lf_rule *rule;
} writer;

static void put(const writer *w, item next) {
    if (lf_status() || !LF_RESERVE(w->snapshot->items, w->snapshot->items.count + 1))
        return;
    lf_ref *ref = &next.held.ref;
    next.is_cut = ref->value && ref->node && lf_is_after(ref->node->origin, w->since);
    if (next.is_cut) {
        next.lineage = lf_lineage_of(ref->node, next.lineage.role);
        if (w->cut)
            LF_PUSH(*w->cut, *ref);
        *ref = (lf_ref){.value = ref->value};
        w->snapshot->cuts++;
    }
    lf_value_hold(ref->value, LOFT_MEMORY_SAVED);
    lf_node_retain(ref->node);
    LF_APPEND(w->snapshot->items, next);
}

static void put_count(const writer *w, uint64_t count) {
    put(w, (item){.count = count});
}

static void put_tensor(const writer *w, lf_ref tensor) {
    put(w, (item){.held.ref = tensor});
}

static void put_held(const writer *w, const lf_number_or_tensor *held, int count) {
    for (int i = 0; i < count; i++)
        put(w, (item){held[i]});
}

static void put_weight(const writer *w, lf_ref weight, const lf_weight_state *own) {
    put(w, (item){.held.ref = weight,
                  .lineage.role = own->adapts ? LF_ADAPTED_WEIGHT : LF_FIXED_WEIGHT,
                  .count = own->has_changed});
    if (!own->adapts)
        return;
    put_count(w, (uint64_t)own->state.step);
    put_held(w, own->settings, setting_count(w->rule));
    put_held(w, own->state.slots, slot_count(w->rule));
}

static void put_support(const writer *w, lf_table *support) {
    size_t cuts = w->snapshot->cuts;
    for (int i = 0; support && i < support->count; i++)
        put_tensor(w, support->entries[i].ref);
    w->snapshot->support =
        w->snapshot->cuts > cuts ? lf_without_graphs(support) : lf_object_retain(support);
}

lf_snapshot *lf_snapshot_take(const lf_stage *stage, int64_t index, lf_origin since,
                              lf_ref_list *cut) {
    const lf_context *context = stage->context;
    lf_snapshot *snapshot = lf_status() ? NULL : lf_object_new(sizeof *snapshot, destroy_snapshot);
    if (!snapshot)
        return NULL;
    snapshot->index = index;
    const writer w = {snapshot, since, cut, &context->optimizer->rule};
    put_count(&w, (uint64_t)context->steps);
    put_count(&w, (uint64_t)context->optimizer_steps);
    put_count(&w, context->forwards);
    put_count(&w, context->copies);
    put_count(&w, lf_realm_here()->keys_drawn);
    put_tensor(&w, stage->sum);
    for (int i = 0; i < context->weights->count; i++)
        put_weight(&w, context->now[i], &context->weight_states[i]);
    put_support(&w, context->support);
    for (size_t i = 0; i < stage->journal.notes.count; i++) {
        lf_note *note = stage->journal.notes.items[i];
        if (lf_note_has_changed(note))
            put(&w, (item){.held.ref.value = note->value, .count = note->word, .note = note});
    }
    if (!lf_status())
        return snapshot;
    lf_object_release(snapshot);
    return NULL;
}

void lf_snapshot_describe_cuts(const lf_snapshot *snapshot, lf_output *outputs) {
    size_t count = 0;
    for (size_t i = 0; i < snapshot->items.count; i++) {
        const item *next = &snapshot->items.items[i];
        if (next->is_cut)
            outputs[count++].desc = lf_desc_of(&next->held.ref.value->array);
    }
    assert(count == snapshot->cuts);
}

static void make_nodes(const lf_snapshot *snapshot, const lf_stored_state *state, bool adapted,
                       lf_ref *made) {
    int index = 0;
    for (size_t i = 0; i < snapshot->items.count; i++) {
        const item *next = &snapshot->items.items[i];
        if (!next->is_cut)
            continue;
        if (adapted == (next->lineage.role == LF_ADAPTED_WEIGHT))
            made[index] = lf_stored_tensor(next->held.ref.value, next->lineage, state, index);
        index++;
    }
}

static void make_all_nodes(const lf_snapshot *snapshot, lf_stored_state state, lf_ref_list *made) {
    if (snapshot->cuts == 0 || lf_status() || !LF_RESERVE(*made, snapshot->cuts))
        return;
    state.since = lf_thread.seq;
    make_nodes(snapshot, &state, false, made->items);
    state.weights_since = lf_thread.seq;
    make_nodes(snapshot, &state, true, made->items);
    made->count = snapshot->cuts;
}

typedef struct reader {
    const item *next;
    const lf_ref *made; /* for the next cut item, unless an error is pending */
    const lf_rule *rule;
} reader;

static lf_number_or_tensor take(reader *r) {
    const item *next = r->next++;
    lf_number_or_tensor held = next->held;
    if (next->is_cut && r->made && !lf_status())
        held.ref = *r->made++;
    return held;
}
static uint64_t take_count(reader *r) {
    const item *next = r->next++;
    return next->count;
}

static void take_held(reader *r, lf_number_or_tensor *held, int count) {
    for (int i = 0; i < count; i++)
        lf_number_or_tensor_store(&held[i], take(r));
}

static void take_weight(reader *r, lf_ref *weight, lf_weight_state *own) {
    own->has_changed = r->next->count;
    lf_ref_store(weight, take(r).ref);
    if (!own->adapts)
        return;
    own->state.step = (int64_t)take_count(r);
    take_held(r, own->settings, setting_count(r->rule));
    take_held(r, own->state.slots, slot_count(r->rule));
}

static lf_table *take_support(reader *r, lf_table *names) {
    bool has_cut = false;
    for (int i = 0; names && i < names->count; i++)
        has_cut |= r->next[i].is_cut;
    lf_table *support = has_cut ? lf_table_new() : NULL;
    for (int i = 0; names && i < names->count; i++)
        lf_table_add(support, names->entries[i].name, take(r).ref);
    return has_cut ? support : lf_object_retain(names);
}

void lf_snapshot_restore(lf_stage *stage, const lf_snapshot *snapshot, lf_stored_state state,
                         lf_ref_list *made) {
    lf_context *context = stage->context;
    make_all_nodes(snapshot, state, made);
    reader r = {snapshot->items.items, made ? made->items : NULL, &context->optimizer->rule};
    context->steps = (int64_t)take_count(&r);
    context->optimizer_steps = (int64_t)take_count(&r);
    context->forwards = take_count(&r);
    context->copies = take_count(&r);
    lf_realm_here()->keys_drawn = take_count(&r);
    lf_ref_store(&stage->sum, take(&r).ref);
    for (int i = 0; i < context->weights->count; i++)
        take_weight(&r, &context->now[i], &context->weight_states[i]);
    lf_table *support = take_support(&r, snapshot->support);
    lf_object_release(context->support);
    context->support = support;
    lf_overlay_rewind(&stage->journal);
    for (; r.next < snapshot->items.items + snapshot->items.count; r.next++) {
        lf_value_store(&r.next->note->value, r.next->held.ref.value, LOFT_MEMORY_SAVED);
        r.next->note->word = r.next->count;
    }
}

static bool is_same_number(double x, double y) {
    return x == y || (isnan(x) && isnan(y));
}

static bool are_alike(const item *x, const item *y) {
    lf_ref p = x->held.ref, q = y->held.ref;
    if (x->is_cut != y->is_cut || x->count != y->count || x->note != y->note)
        return false;
    if (x->held.is_set != y->held.is_set || !is_same_number(x->held.number, y->held.number))
        return false;
    if (p.node != q.node || (p.node && p.output != q.output))
        return false;
    if (!p.value || !q.value)
        return p.value == q.value;
    const lf_array *a = &p.value->array, *b = &q.value->array;
    return a->dtype == b->dtype && a->device == b->device &&
           lf_dims_equal(lf_shape_of(a), lf_shape_of(b));
}

static loft_tensor count_differences(lf_value *x, lf_value *y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_tensor_desc desc = lf_desc_of(&x->array);
    lf_formula room, *formula = lf_formula_start(&room, "compare_states", &desc);
    lf_symbol first = lf_input(formula, lf_share_value(x));
    lf_symbol total = lf_total(LF_EVALUATE(DIFFERS, 0, 0, first, lf_plain(lf_share_value(y))));
    loft_tensor count;
    lf_formula_finish(formula, &total, 1, &count);
    return LF_RESULT(frame, loft_to(loft_cast(count, LOFT_F64), (loft_device){lf_device_here()}));
}

loft_tensor lf_snapshot_difference(const lf_snapshot *x, const lf_snapshot *y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (x->items.count != y->items.count)
        return LOFT_NONE;
    loft_tensor sum = loft_scalar(LOFT_F64, 0);
    for (size_t i = 0; i < x->items.count; i++) {
        const item *a = &x->items.items[i], *b = &y->items.items[i];
        if (!are_alike(a, b))
            return LOFT_NONE;
        if (a->held.ref.value != b->held.ref.value)
            sum = loft_add(sum, count_differences(a->held.ref.value, b->held.ref.value));
    }
    return LF_RESULT(frame, sum);
}

int64_t lf_unseen_bytes(const lf_value *value, lf_dict *seen) {
    if (!value || lf_dict_get(seen, (uintptr_t)value->buffer) >= 0)
        return 0;
    lf_dict_put(seen, (uintptr_t)value->buffer, 0);
    return lf_value_buffer_bytes(value);
}

void lf_add_value_footprint(lf_footprint *sum, int64_t bytes) {
    sum->elements += bytes;
    sum->all += bytes > 0 ? lf_value_footprint(bytes) : 0;
}

lf_footprint lf_snapshot_footprint(const lf_snapshot *snapshot, lf_dict *seen) {
    lf_footprint sum = {.all = lf_pool_footprint(sizeof *snapshot) +
                               lf_pool_footprint(snapshot->items.capacity * sizeof(item))};
    for (size_t i = 0; i < snapshot->items.count; i++)
        lf_add_value_footprint(&sum,
                               lf_unseen_bytes(snapshot->items.items[i].held.ref.value, seen));
    return sum;
}
