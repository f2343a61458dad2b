#include "meta/unroll/snapshot.h"

#include "core/autodiff/grad.h"
#include "core/device/device.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

/* Items stand in a fixed order: the counters, the sum, each weight with what the context knows of
 * it, the support set's statistics, and last the journal's notes that have changed. */
typedef struct lf_snapshot_item {
    lf_number_or_tensor held;
    bool is_cut;
    uint64_t count; /* a double would round it */
    lf_note *note;
} item;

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
} writer;

static void put(const writer *w, item next) {
    if (lf_status() || !LF_RESERVE(w->snapshot->items, w->snapshot->items.count + 1))
        return;
    lf_ref *ref = &next.held.ref;
    next.is_cut = ref->value && ref->node && lf_is_after(ref->node->origin, w->since);
    if (next.is_cut) {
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
    put_tensor(w, weight);
    put_count(w, own->has_changed);
    if (!own->adapts)
        return;
    put_count(w, (uint64_t)own->state.step);
    put_held(w, own->settings, LF_MAX_SETTINGS);
    put_held(w, own->state.slots, LOFT_MAX_STATE);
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
    const writer w = {snapshot, since, cut};
    put_count(&w, (uint64_t)context->steps);
    put_count(&w, (uint64_t)context->optimizer_steps);
    put_count(&w, context->forwards);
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

typedef struct reader {
    const item *next;
    lf_node *source;
    int output; /* the next one of `source` */
    lf_ref_list *made;
} reader;

static lf_number_or_tensor take(reader *r) {
    const item *next = r->next++;
    lf_number_or_tensor held = next->held;
    if (!next->is_cut || lf_status())
        return held;
    if (r->source) {
        held.ref.node = r->source;
        held.ref.output = r->output++;
    } else {
        held.ref.node = lf_resolve(lf_leaf(held.ref.value)).node;
    }
    if (r->made)
        LF_PUSH(*r->made, held.ref);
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
    lf_ref_store(weight, take(r).ref);
    own->has_changed = take_count(r);
    if (!own->adapts)
        return;
    own->state.step = (int64_t)take_count(r);
    take_held(r, own->settings, LF_MAX_SETTINGS);
    take_held(r, own->state.slots, LOFT_MAX_STATE);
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

void lf_snapshot_restore(lf_stage *stage, const lf_snapshot *snapshot, lf_node *source,
                         lf_ref_list *made) {
    lf_context *context = stage->context;
    reader r = {snapshot->items.items, source, .made = made};
    context->steps = (int64_t)take_count(&r);
    context->optimizer_steps = (int64_t)take_count(&r);
    context->forwards = take_count(&r);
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

static bool are_alike(const item *x, const item *y) {
    lf_ref p = x->held.ref, q = y->held.ref;
    if (x->is_cut != y->is_cut || x->count != y->count || x->note != y->note)
        return false;
    if (x->held.is_set != y->held.is_set || islessgreater(x->held.number, y->held.number))
        return false;
    if (p.node != q.node || (p.node && p.output != q.output))
        return false;
    if (!p.value || !q.value)
        return p.value == q.value;
    const lf_array *a = &p.value->array, *b = &q.value->array;
    return a->dtype == b->dtype && a->device == b->device &&
           lf_dims_equal(lf_shape_of(a), lf_shape_of(b));
}

static loft_tensor squared_distance(lf_value *x, lf_value *y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor a = lf_share_value(x), b = lf_share_value(y);
    loft_tensor gap = lf_is_float_type(x->array.dtype) ? loft_sub(a, b)
                                                       : loft_cast(loft_not_equal(a, b), LOFT_F64);
    loft_tensor sum =
        loft_cast(lf_sum_axes(1, gap, gap, (1 << x->array.rank) - 1, false), LOFT_F64);
    return LF_RESULT(frame, loft_to(sum, (loft_device){lf_device_here()}));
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
            sum = loft_add(sum, squared_distance(a->held.ref.value, b->held.ref.value));
    }
    return LF_RESULT(frame, sum);
}

int64_t lf_unseen_bytes(const lf_value *value, lf_dict *seen) {
    if (!value || lf_dict_get(seen, (uintptr_t)value->buffer) >= 0)
        return 0;
    lf_dict_put(seen, (uintptr_t)value->buffer, 0);
    return lf_value_buffer_bytes(value);
}

int64_t lf_snapshot_bytes(const lf_snapshot *snapshot, lf_dict *seen) {
    int64_t bytes = 0;
    for (size_t i = 0; i < snapshot->items.count; i++)
        bytes += lf_unseen_bytes(snapshot->items.items[i].held.ref.value, seen);
    return bytes;
}
