#include "meta/unroll/snapshot.h"

#include "core/autodiff/pass.h"
#include "core/device/device.h"
#include "core/ops/ops.h"
#include "loft/ops.h"
#include "loft/tensor.h"

/* Items stand in a fixed order: the counters, the sum, each weight with what the context knows of
 * it, the support set's statistics, and last the notes that have changed. */
typedef struct item {
    bool is_set, is_cut;
    double number;
    uint64_t count; /* a double would round it */
    lf_ref ref;
    lf_note *note;
} item;

static item *items_of(const lf_snapshot *snapshot) {
    return snapshot->items.items;
}

static void destroy_snapshot(void *object) {
    lf_snapshot *snapshot = object;
    for (size_t i = 0; i < snapshot->items.count; i++) {
        lf_value_unhold(items_of(snapshot)[i].ref.value, LOFT_MEMORY_SAVED);
        lf_node_release(items_of(snapshot)[i].ref.node);
    }
    lf_list_free(&snapshot->items);
    lf_object_release(snapshot->support);
    lf_pool_give(snapshot, sizeof *snapshot);
}

static void append_ref(lf_list *list, lf_ref ref) {
    lf_ref *last = list ? lf_list_push(list, sizeof *last) : NULL;
    if (last)
        *last = ref;
}

typedef struct capturing {
    lf_snapshot *snapshot;
    uint64_t since;
    lf_list *cut;
} capturing;

static void add(const capturing *c, item next) {
    item *last = lf_status() ? NULL : lf_list_push(&c->snapshot->items, sizeof *last);
    if (!last)
        return;
    next.is_cut = next.ref.value && next.ref.node && !lf_is_at_edge(next.ref.node, c->since);
    if (next.is_cut) {
        append_ref(c->cut, next.ref);
        next.ref = (lf_ref){.value = next.ref.value};
        c->snapshot->cuts++;
    }
    lf_value_hold(next.ref.value, LOFT_MEMORY_SAVED);
    lf_node_retain(next.ref.node);
    *last = next;
}

static void add_held(const capturing *c, const lf_number_or_tensor *held, int count) {
    for (int i = 0; i < count; i++)
        add(c, (item){held[i].is_set, .number = held[i].number, .ref = held[i].ref});
}

static void add_support(const capturing *c, lf_table *support) {
    size_t cuts = c->snapshot->cuts;
    for (int i = 0; support && i < support->count; i++)
        add(c, (item){.ref = support->entries[i].ref});
    c->snapshot->support =
        c->snapshot->cuts > cuts ? lf_without_graphs(support) : lf_object_retain(support);
}

lf_snapshot *lf_snapshot_take(const lf_stage *stage, int64_t index, uint64_t since, lf_list *cut) {
    const lf_context *context = stage->context;
    capturing c = {lf_status() ? NULL : lf_object_new(sizeof *c.snapshot, destroy_snapshot), since,
                   cut};
    if (!c.snapshot)
        return NULL;
    c.snapshot->index = index;
    add(&c, (item){.count = (uint64_t)context->steps});
    add(&c, (item){.count = (uint64_t)context->optimizer_steps});
    add(&c, (item){.count = context->forwards});
    add(&c, (item){.count = lf_realm_here()->keys_drawn});
    add(&c, (item){.ref = stage->sum});
    for (int i = 0; i < context->weights->count; i++) {
        const lf_weight_state *own = &context->weight_states[i];
        add(&c,
            (item){own->has_changed, .count = (uint64_t)own->state.step, .ref = context->now[i]});
        add_held(&c, own->settings, own->adapts ? LF_MAX_SETTINGS : 0);
        add_held(&c, own->state.slots, own->adapts ? LOFT_MAX_STATE : 0);
    }
    add_support(&c, context->support);
    for (size_t i = 0; i < stage->journal.notes.count; i++) {
        lf_note *note = stage->journal.notes.items[i];
        if (lf_note_has_changed(note))
            add(&c, (item){.count = note->word, .ref.value = note->value, .note = note});
    }
    if (!lf_status())
        return c.snapshot;
    lf_object_release(c.snapshot);
    return NULL;
}

typedef struct restoring {
    const item *next;
    lf_node *wide;
    lf_list *made;
    int ports;
} restoring;

static lf_number_or_tensor take(restoring *r) {
    const item *next = r->next++;
    lf_number_or_tensor held = {next->is_set, next->number, next->ref};
    if (!next->is_cut || lf_status())
        return held;
    loft_tensor x =
        r->wide ? lf_port(r->wide, r->ports++, held.ref.value) : lf_leaf(NULL, held.ref.value);
    held.ref = x.id ? lf_resolve(x) : held.ref;
    append_ref(r->made, held.ref);
    return held;
}

static void take_held(restoring *r, lf_number_or_tensor *held, int count) {
    for (int i = 0; i < count; i++)
        lf_number_or_tensor_store(&held[i], take(r));
}

static lf_table *take_support(restoring *r, lf_table *names) {
    bool has_cut = false;
    for (int i = 0; names && i < names->count; i++)
        has_cut |= r->next[i].is_cut;
    lf_table *support = has_cut ? lf_table_new() : NULL;
    for (int i = 0; names && i < names->count; i++)
        lf_table_add(support, names->entries[i].name, take(r).ref);
    return has_cut ? support : lf_object_retain(names);
}

void lf_snapshot_restore(lf_stage *stage, const lf_snapshot *snapshot, lf_node *wide,
                         lf_list *made) {
    lf_context *context = stage->context;
    restoring r = {items_of(snapshot), wide, made};
    context->steps = (int64_t)r.next++->count;
    context->optimizer_steps = (int64_t)r.next++->count;
    context->forwards = r.next++->count;
    lf_realm_here()->keys_drawn = r.next++->count;
    lf_ref_store(&stage->sum, take(&r).ref);
    for (int i = 0; i < context->weights->count; i++) {
        lf_weight_state *own = &context->weight_states[i];
        own->state.step = (int64_t)r.next->count;
        lf_number_or_tensor weight = take(&r);
        own->has_changed = weight.is_set;
        lf_ref_store(&context->now[i], weight.ref);
        take_held(&r, own->settings, own->adapts ? LF_MAX_SETTINGS : 0);
        take_held(&r, own->state.slots, own->adapts ? LOFT_MAX_STATE : 0);
    }
    lf_table *support = take_support(&r, snapshot->support);
    lf_object_release(context->support);
    context->support = support;
    lf_overlay_rewind(&stage->journal);
    for (; r.next < items_of(snapshot) + snapshot->items.count; r.next++) {
        lf_value_store(&r.next->note->value, r.next->ref.value, LOFT_MEMORY_SAVED);
        r.next->note->word = r.next->count;
    }
}

static bool are_alike(const item *x, const item *y) {
    if (x->is_set != y->is_set || x->is_cut != y->is_cut || x->number < y->number ||
        x->number > y->number || x->count != y->count || x->ref.node != y->ref.node ||
        x->note != y->note || !x->ref.value != !y->ref.value)
        return false;
    if (!x->ref.value)
        return true;
    const lf_array *a = &x->ref.value->array, *b = &y->ref.value->array;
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
        const item *a = &items_of(x)[i], *b = &items_of(y)[i];
        if (!are_alike(a, b))
            return LOFT_NONE;
        if (a->ref.value != b->ref.value)
            sum = loft_add(sum, squared_distance(a->ref.value, b->ref.value));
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
        bytes += lf_unseen_bytes(items_of(snapshot)[i].ref.value, seen);
    return bytes;
}
