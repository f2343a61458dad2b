#include "core/value/value.h"

#include "core/base/counters.h"
#include "core/base/pool.h"
#include "core/device/device.h"
#include "core/device/launch.h"

typedef struct lf_buffer {
    atomic_int refs;
    atomic_int holders[LOFT_MEMORY_TEMPORARY];
    atomic_int kind; /* the earliest that has a holder */
    int owner, device;
    int64_t bytes;
    void *data;
    void *lender; /* an lf_object that owns the data, which then counts as 0 bytes; or null */
} lf_buffer;

static void count_buffer(const lf_buffer *buffer, int sign) {
    lf_count_block(buffer->device, buffer->bytes, sign);
    lf_count_bytes(LF_COUNTER_OWNERS + buffer->owner, buffer->bytes, sign);
}

static lf_buffer *new_buffer(int device, int64_t bytes) {
    lf_buffer *buffer = lf_new_uninitialised(sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (lf_buffer){.refs = 1,
                          .kind = LOFT_MEMORY_TEMPORARY,
                          .owner = lf_thread.now.owner,
                          .device = device,
                          .bytes = bytes};
    lf_backend *backend = lf_backend_of(device);
    buffer->data = lf_within_limit(bytes) ? backend->allocate(backend, (size_t)bytes) : NULL;
    if (!buffer->data) {
        lf_pool_give(buffer, sizeof *buffer);
        lf_check_backend(backend, backend->usage ? backend->usage(backend).health : LOFT_OK);
        lf_fail_for_memory(device, bytes);
        return NULL;
    }
    count_buffer(buffer, 1);
    return buffer;
}

static void release_buffer(lf_buffer *buffer) {
    if (!lf_refs_down(&buffer->refs))
        return;
    lf_backend *backend = lf_backend_of(buffer->device);
    if (buffer->lender) {
        if (buffer->device) /* a kernel may still be reading it */
            backend->wait(backend);
        lf_object_release(buffer->lender);
    } else {
        count_buffer(buffer, -1);
        backend->release(backend, buffer->data, (size_t)buffer->bytes);
    }
    lf_pool_give(buffer, sizeof *buffer);
}

/* Takes over a reference to the buffer. The caller sets the array. */
static lf_value *new_value(lf_buffer *buffer, int lanes) {
    lf_value *value = lf_new_uninitialised(sizeof *value);
    if (!value) {
        release_buffer(buffer);
        return NULL;
    }
    atomic_init(&value->refs, 1);
    value->lanes = lanes;
    value->buffer = buffer;
    lf_count(LF_COUNTER_VALUES, 1);
    return value;
}

lf_value *lf_value_new(const lf_tensor_desc *desc, int lanes) {
    int64_t count = lf_checked_count(&desc->shape);
    lf_buffer *buffer =
        count >= 0 ? new_buffer(desc->device, count * lanes * lf_dtype_size(desc->dtype)) : NULL;
    lf_value *value = buffer ? new_value(buffer, lanes) : NULL;
    if (!value)
        return NULL;
    lf_lay_out(&value->array, desc);
    value->array.data = buffer->data;
    value->array.lane_stride = lanes > 1 ? count : 0;
    return value;
}

lf_value *lf_value_view(lf_value *base, const lf_array *array, int lanes) {
    lf_refs_up(&base->buffer->refs);
    lf_value *view = new_value(base->buffer, lanes);
    if (view)
        view->array = *array;
    for (int axis = array->rank; view && axis < LOFT_MAX_RANK; axis++)
        view->array.shape[axis] = 0; /* users see these in a loft_dims */
    return view;
}

lf_value *lf_value_borrow(const lf_array *array, void *lender) {
    assert(lf_array_count(array) > 0);
    lf_buffer *buffer = lf_new_uninitialised(sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (lf_buffer){.refs = 1, .device = array->device, .lender = lf_object_retain(lender)};
    lf_value *value = new_value(buffer, 1);
    if (value)
        value->array = *array;
    return value;
}

void lf_value_free(lf_value *value) {
    release_buffer(value->buffer);
    lf_count(LF_COUNTER_VALUES, -1);
    lf_pool_give(value, sizeof *value);
}

static int earliest_kind(lf_buffer *buffer) {
    int kind = 0;
    while (kind < LOFT_MEMORY_TEMPORARY && atomic_load(&buffer->holders[kind]) == 0)
        kind++;
    return kind;
}

/* The loop settles a race between two threads that change the holders. */
static void update_kind(lf_buffer *buffer) {
    while (!buffer->lender) {
        int kind = earliest_kind(buffer);
        if (kind == atomic_load(&buffer->kind))
            return;
        int before = atomic_exchange(&buffer->kind, kind);
        lf_count_bytes(LF_COUNTER_KINDS + before, buffer->bytes, -1);
        lf_count_bytes(LF_COUNTER_KINDS + kind, buffer->bytes, 1);
    }
}

lf_value *lf_value_hold(lf_value *value, loft_memory_kind kind) {
    if (value && atomic_fetch_add(&value->buffer->holders[kind], 1) == 0)
        update_kind(value->buffer);
    return lf_value_retain(value);
}

void lf_value_unhold(lf_value *value, loft_memory_kind kind) {
    if (value && atomic_fetch_sub(&value->buffer->holders[kind], 1) == 1)
        update_kind(value->buffer);
    lf_value_release(value);
}

void lf_value_store(lf_value **place, lf_value *value, loft_memory_kind kind) {
    lf_value *old = *place;
    *place = lf_value_hold(value, kind);
    lf_value_unhold(old, kind);
}

int64_t lf_value_footprint(int64_t buffer_bytes) {
    return lf_pool_footprint(sizeof(lf_value)) + lf_pool_footprint(sizeof(lf_buffer)) +
           lf_pool_footprint((size_t)buffer_bytes);
}

int64_t lf_value_buffer_bytes(const lf_value *value) {
    return value->buffer->bytes;
}

static bool lies_as(const lf_value *value, const lf_tensor_desc *desc) {
    return value->array.dtype == desc->dtype && value->array.device == desc->device &&
           lf_lies_in(&value->array, desc);
}

static bool fills_buffer_as(const lf_value *value, const lf_tensor_desc *desc) {
    return lies_as(value, desc) && value->buffer->bytes == lf_array_count(&value->array) *
                                                               value->lanes *
                                                               lf_dtype_size(desc->dtype);
}

bool lf_value_is_reusable(lf_value *value, const lf_tensor_desc *desc, int lanes) {
    return lf_is_only_ref(&value->refs) && lf_is_only_ref(&value->buffer->refs) &&
           value->lanes == lanes && lf_has_shape(&value->array, &desc->shape) &&
           fills_buffer_as(value, desc);
}

bool lf_check_no_lanes(const lf_value *value, const char *done) {
    if (value->lanes == 1)
        return true;
    return LF_REFUSE(SCOPE,
                     "a tensor that differs between lanes cannot be %s: run the batch "
                     "without lanes",
                     done);
}

/* Takes over `out`. */
static lf_value *map_into(const char *op, lf_value *out, lf_map_attrs map, const lf_array *x,
                          const lf_array *y) {
    if (!out || lf_run_map(op, map, x, y, &out->array, out->lanes))
        return out;
    lf_value_release(out);
    return NULL;
}

lf_value *lf_value_full(const lf_tensor_desc *desc, double number) {
    return map_into("fill", lf_value_new(desc, 1), (lf_map_attrs){LF_MAP_FILL, number}, NULL, NULL);
}

/* From one GPU to another, it goes through the host. */
static lf_value *copy_as(lf_value *value, const lf_tensor_desc *desc) {
    if (value->array.device == desc->device)
        return map_into("copy", lf_value_new(desc, value->lanes), (lf_map_attrs){LF_MAP_COPY},
                        &value->array, NULL);
    lf_tensor_desc source = *desc;
    source.device = value->array.device && desc->device ? 0 : value->array.device;
    lf_value *dense = lf_value_compact(value, &source);
    lf_value *copy = dense ? lf_value_new(desc, value->lanes) : NULL;
    if (copy && !lf_run_transfer("transfer", &dense->array, &copy->array, copy->lanes)) {
        lf_value_release(copy);
        copy = NULL;
    }
    lf_value_release(dense);
    return copy;
}

lf_value *lf_value_unless_faulted(lf_value *value, const lf_value *old) {
    void *fault = value ? lf_backend_of(value->array.device)->fault : NULL;
    if (!fault)
        return lf_value_retain(value);
    lf_tensor_desc desc = lf_desc_of(&value->array);
    lf_array flag = {.data = fault, .dtype = LOFT_BOOL, .device = desc.device};
    bool has_old = old && old->array.device == desc.device && old->array.dtype == desc.dtype &&
                   lf_dims_equal(lf_shape_of(&old->array), desc.shape);
    lf_value *zeros = has_old ? NULL : lf_value_full(&desc, 0);
    old = has_old ? old : zeros;
    lf_value *chosen =
        old ? lf_value_new(&desc, value->lanes > old->lanes ? value->lanes : old->lanes) : NULL;
    if (chosen && !lf_run("fault_guard", &(lf_launch){LF_KERNEL_MAP,
                                                      chosen->lanes,
                                                      &(lf_attrs){.map = {LF_MAP_WHERE}},
                                                      {&flag, &old->array, &value->array},
                                                      {&chosen->array}})) {
        lf_value_release(chosen);
        chosen = NULL;
    }
    lf_value_release(zeros);
    return chosen;
}

lf_value *lf_value_as(lf_value *value, const lf_tensor_desc *desc) {
    if (!value || lies_as(value, desc))
        return lf_value_retain(value);
    return copy_as(value, desc);
}

lf_value *lf_value_compact(lf_value *value, const lf_tensor_desc *desc) {
    return !value || fills_buffer_as(value, desc) ? lf_value_retain(value) : copy_as(value, desc);
}

lf_value *lf_value_to_keep(lf_value *value) {
    if (!value || !lf_check_no_lanes(value, "kept"))
        return NULL;
    lf_tensor_desc desc = lf_desc_of(&value->array);
    return lf_value_compact(value, &desc);
}

void lf_value_accumulate(lf_value **total, lf_value *term, loft_memory_kind kind) {
    lf_value *old = *total;
    if (!old || !term) {
        lf_value_store(total, term, kind);
        return;
    }
    lf_tensor_desc desc = lf_desc_of(&old->array);
    int lanes = old->lanes > term->lanes ? old->lanes : term->lanes;
    lf_value *sum =
        lf_value_is_reusable(old, &desc, lanes) ? lf_value_retain(old) : lf_value_new(&desc, lanes);
    sum = map_into("accumulate", sum, (lf_map_attrs){LF_MAP_ADD, 1, 1}, &old->array, &term->array);
    lf_value_store(total, sum, kind);
    lf_value_release(sum);
}

/* It comes to the host first, so that a GPU's fault leaves `elements` as they were. */
bool lf_value_read(lf_value *value, loft_dtype dtype, void *elements) {
    assert(value->lanes == 1);
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, dtype, lf_shape_of(&value->array));
    lf_value *dense = lf_value_as(value, &desc);
    if (!dense)
        return false;
    lf_thread.read_outs++;
    lf_array on_host = lf_array_on_host(&dense->array, elements);
    bool has_read = lf_run_transfer("read", &dense->array, &on_host, 1);
    lf_value_release(dense);
    return has_read;
}
