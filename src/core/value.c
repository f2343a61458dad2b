#include "core/value.h"

#include "core/error.h"
#include "core/pool.h"
#include "core/tally.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct lf_buffer {
    atomic_int refs;
    atomic_int holders[LOFT_MEMORY_TEMPORARY];
    atomic_int kind; /* the earliest that has a holder */
    int owner;
    int64_t bytes;
    void *data;
} lf_buffer;

_Thread_local int lf_current_owner;

void *lf_object_new(size_t bytes, void (*destroy)(void *object)) {
    lf_object *object = lf_new(bytes);
    if (object)
        *object = (lf_object){1, destroy};
    return object;
}

static void count_buffer(const lf_buffer *buffer, int sign) {
    lf_tally_block(LF_TALLY_LIVE, buffer->bytes, sign);
    lf_tally_block(LF_TALLY_KINDS + LOFT_MEMORY_TEMPORARY, buffer->bytes, sign);
    lf_tally_block(LF_TALLY_OWNERS + buffer->owner, buffer->bytes, sign);
}

static void fail_for_memory(int64_t bytes) {
    int largest = 0;
    int64_t most = 0;
    for (int owner = 0; lf_owner_name(owner); owner++) {
        int64_t held = lf_tally_read(LF_TALLY_OWNERS + owner).bytes;
        if (held > most) {
            most = held;
            largest = owner;
        }
    }
    char wanted[48] = "a kernel's workspace", limit[64] = "";
    if (bytes >= 0)
        snprintf(wanted, sizeof wanted, "%" PRId64 " bytes", bytes);
    if (lf_peek(&lf_memory_limit))
        snprintf(limit, sizeof limit, " under a limit of %" PRId64, lf_peek(&lf_memory_limit));
    LF_FAIL(MEMORY,
            "no memory for %s: %" PRId64 " bytes are live%s, and the largest scope is "
            "\"%s\" with %" PRId64,
            wanted, lf_tally_read(LF_TALLY_LIVE).bytes, limit, lf_owner_name(largest), most);
}

static lf_buffer *new_buffer(int64_t bytes) {
    lf_buffer *buffer = lf_new(sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (lf_buffer){
        .refs = 1, .kind = LOFT_MEMORY_TEMPORARY, .owner = lf_current_owner, .bytes = bytes};
    buffer->data = lf_within_limit(bytes) ? lf_cpu_backend.allocate((size_t)bytes) : NULL;
    if (!buffer->data) {
        lf_pool_give(buffer, sizeof *buffer);
        fail_for_memory(bytes);
        return NULL;
    }
    count_buffer(buffer, 1);
    return buffer;
}

static void release_buffer(lf_buffer *buffer) {
    if (!lf_count_down(&buffer->refs))
        return;
    count_buffer(buffer, -1);
    lf_cpu_backend.release(buffer->data, (size_t)buffer->bytes);
    lf_pool_give(buffer, sizeof *buffer);
}

/* Takes over a reference to the buffer. */
static lf_value *new_value(lf_buffer *buffer, const lf_array *array, int lanes) {
    lf_value *value = lf_new(sizeof *value);
    if (!value) {
        release_buffer(buffer);
        return NULL;
    }
    *value = (lf_value){1, lanes, buffer, *array};
    lf_tally_count(LF_TALLY_VALUES, 1);
    return value;
}

static int64_t bytes_of(const lf_form *form, int lanes) {
    return lf_dims_count(form->shape) * lanes * lf_dtype_size(form->dtype);
}

lf_value *lf_value_new(const lf_form *form, int lanes) {
    lf_buffer *buffer = lf_check_shape(form->shape) ? new_buffer(bytes_of(form, lanes)) : NULL;
    if (!buffer)
        return NULL;
    lf_array array = lf_array_in(form);
    array.data = buffer->data;
    array.lane_stride = lanes > 1 ? lf_array_count(&array) : 0;
    return new_value(buffer, &array, lanes);
}

lf_value *lf_value_view(lf_value *base, const lf_array *array, int lanes) {
    lf_count_up(&base->buffer->refs);
    lf_value *view = new_value(base->buffer, array, lanes);
    for (int axis = array->rank; view && axis < LOFT_MAX_RANK; axis++)
        view->array.shape[axis] = 0; /* users see these in a loft_dims */
    return view;
}

void lf_value_release(lf_value *value) {
    if (!value || !lf_count_down(&value->refs))
        return;
    release_buffer(value->buffer);
    lf_tally_count(LF_TALLY_VALUES, -1);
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
    for (int kind; (kind = earliest_kind(buffer)) != atomic_load(&buffer->kind);) {
        lf_tally_block(LF_TALLY_KINDS + atomic_exchange(&buffer->kind, kind), buffer->bytes, -1);
        lf_tally_block(LF_TALLY_KINDS + kind, buffer->bytes, 1);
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

int64_t lf_value_buffer_bytes(const lf_value *value) {
    return value->buffer->bytes;
}

static bool fills_buffer_as(const lf_value *value, const lf_form *form) {
    return value->array.dtype == form->dtype && lf_lies_in(&value->array, form) &&
           value->buffer->bytes == bytes_of(form, value->lanes);
}

bool lf_value_is_reusable(lf_value *value, const lf_form *form, int lanes) {
    return lf_is_only_ref(&value->refs) && lf_is_only_ref(&value->buffer->refs) &&
           value->lanes == lanes && lf_dims_equal(lf_shape_of(&value->array), form->shape) &&
           fills_buffer_as(value, form);
}

bool lf_check_no_lanes(const lf_value *value, const char *done) {
    return value->lanes == 1 ||
           !LF_FAIL(SCOPE,
                    "a tensor that differs between lanes cannot be %s: run the batch "
                    "without lanes",
                    done);
}

bool lf_run(lf_launch *launch) {
    bool has_work = false;
    for (int i = 0; i < LF_MAX_OUTPUTS; i++)
        has_work |= launch->out[i] && lf_array_count(launch->out[i]) > 0;
    int64_t bad_index = 0;
    launch->bad_index = &bad_index;
    loft_status status = has_work ? lf_cpu_backend.run(launch) : LOFT_OK;
    launch->bad_index = NULL;
    if (status == LOFT_ERROR_INDEX) {
        bool is_label = launch->kernel == LF_KERNEL_CROSS_ENTROPY;
        LF_FAIL(INDEX, "the %s %" PRId64 " is outside [0, %" PRId64 ")",
                is_label ? "label" : "index", bad_index,
                launch->in[0]->shape[is_label ? 1 : launch->attrs->axis]);
    } else if (status == LOFT_ERROR_MEMORY) {
        fail_for_memory(-1);
    } else if (status != LOFT_OK) {
        LF_FAIL(ARGUMENT, "LOFT_CPU is \"%s\", which is not an instruction set of this CPU",
                getenv("LOFT_CPU"));
    }
    return status == LOFT_OK;
}

bool lf_run_map(lf_attrs attrs, const lf_array *x, const lf_array *y, const lf_array *out,
                int lanes) {
    return lf_run(&(lf_launch){LF_KERNEL_MAP, lanes, &attrs, {x, y}, {out}});
}

/* Takes over `out`. */
static lf_value *map_into(lf_value *out, lf_attrs attrs, const lf_array *x, const lf_array *y) {
    if (!out || lf_run_map(attrs, x, y, &out->array, out->lanes))
        return out;
    lf_value_release(out);
    return NULL;
}

lf_value *lf_value_full(const lf_form *form, double number) {
    return map_into(lf_value_new(form, 1), (lf_attrs){.map = LF_MAP_FILL, .a = number}, NULL, NULL);
}

static lf_value *copy_as(const lf_value *value, const lf_form *form) {
    return map_into(lf_value_new(form, value->lanes), (lf_attrs){.map = LF_MAP_COPY}, &value->array,
                    NULL);
}

lf_value *lf_value_as(lf_value *value, const lf_form *form) {
    if (!value || (value->array.dtype == form->dtype && lf_lies_in(&value->array, form)))
        return lf_value_retain(value);
    return copy_as(value, form);
}

lf_value *lf_value_compact(lf_value *value, const lf_form *form) {
    return !value || fills_buffer_as(value, form) ? lf_value_retain(value) : copy_as(value, form);
}

lf_value *lf_value_to_keep(lf_value *value) {
    if (!value || !lf_check_no_lanes(value, "kept"))
        return NULL;
    lf_form form = lf_form_of(&value->array);
    return lf_value_compact(value, &form);
}

lf_value *lf_value_accumulate(lf_value *x, lf_value *y) {
    if (!x || !y) {
        lf_value_release(x);
        return lf_value_retain(y);
    }
    lf_form form = lf_form_of(&x->array);
    int lanes = x->lanes > y->lanes ? x->lanes : y->lanes;
    lf_value *sum =
        lf_value_is_reusable(x, &form, lanes) ? lf_value_retain(x) : lf_value_new(&form, lanes);
    sum = map_into(sum, (lf_attrs){.map = LF_MAP_ADD, .a = 1, .b = 1}, &x->array, &y->array);
    lf_value_release(x);
    return sum;
}
