#include "meta/tasks/spread.h"

#include "core/device/device.h"
#include "core/graph/scope.h"
#include "core/graph/table.h"
#include "core/graph/variable.h"
#include "meta/tasks/ranks.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include <string.h>

void lf_spread_start(lf_join *join, loft_params spread) {
    loft_ranks ranks = lf_ranks();
    int64_t each = join->count / ranks.count, left = join->count % ranks.count;
    join->first = ranks.rank * each + (ranks.rank < left ? ranks.rank : left);
    join->end = join->first + each + (ranks.rank < left);
    const lf_table *table = lf_use_table(spread);
    for (int i = 0; table && i < table->count + join->input_count && !lf_status(); i++) {
        lf_ref tensor =
            i < table->count ? lf_current(table->entries[i].ref) : join->inputs[i - table->count];
        if (tensor.node)
            lf_deposit_for(&join->totals, tensor);
    }
    join->listed = join->totals.list.count;
}

static lf_cotangent *total_at(const lf_join *join, size_t i) {
    return &join->totals.list.items[i];
}

static const lf_tensor_desc *desc_at(const lf_join *join, size_t i) {
    return lf_output_desc(total_at(join, i)->node, total_at(join, i)->output);
}

static void check_all_are_listed(const lf_join *join) {
    for (size_t i = join->listed; i < join->totals.list.count; i++)
        if (total_at(join, i)->grad)
            LF_FAIL(GRADIENT, "a gradient has reached a tensor %s from outside that `spread` lacks",
                    lf_dims_text(desc_at(join, i)->shape).text);
}

static uint64_t subject_of(const lf_join *join, loft_key key) {
    key = loft_key_fold(loft_key_fold(key, key.stream), (uint64_t)join->count);
    for (size_t i = 0; i < join->listed; i++)
        key = loft_key_fold(loft_key_fold(key, desc_at(join, i)->dtype),
                            (uint64_t)lf_dims_count(desc_at(join, i)->shape));
    return key.state;
}

/* Host memory that the ranks add up. */
typedef struct message {
    loft_dtype dtype;
    int64_t count;
    char *elements;
} message;

static size_t bytes_of(const message *m) {
    return (size_t)(m->count * lf_dtype_size(m->dtype));
}

/* The gradients of one type, end to end, and then for each a 1 if this rank has it. They leave a
 * GPU in one read-out. */
static void pack_gradients(message *m, const lf_join *join) {
    LF_FRAME_OR_RETURN(frame, );
    loft_tensor *parts = LF_SCOPED_ARRAY(loft_tensor, join->listed);
    int count = 0;
    for (size_t i = 0; parts && i < join->listed; i++) {
        const lf_tensor_desc *desc = desc_at(join, i);
        lf_value *grad = total_at(join, i)->grad;
        if (desc->dtype != m->dtype)
            continue;
        if (count == 0) /* the first one's device gathers them */
            lf_set_device(desc->device);
        loft_tensor part = grad ? lf_share_value(grad) : loft_full(m->dtype, desc->shape, 0);
        parts[count++] = loft_to(loft_reshape(part, LOFT_DIMS(lf_dims_count(desc->shape))),
                                 (loft_device){lf_device_here()});
        m->count += lf_dims_count(desc->shape) + 1;
    }
    m->elements = count > 0 ? lf_new(bytes_of(m)) : NULL;
    if (m->elements)
        loft_read(loft_concat(parts, count, 0), m->dtype, m->elements, m->count - count);

    int64_t mark = m->count - count;
    for (size_t i = 0; m->elements && i < join->listed; i++)
        if (desc_at(join, i)->dtype == m->dtype)
            lf_store_float(m->dtype, m->elements, mark++, total_at(join, i)->grad != NULL);
}

/* From the end, where the marks are. A tensor that no task has reached still has no gradient. */
static void unpack_gradients(const message *m, lf_join *join) {
    LF_FRAME_OR_RETURN(frame, );
    int64_t mark = m->count, end = 0;
    for (size_t i = 0; i < join->listed; i++) {
        if (desc_at(join, i)->dtype == m->dtype) {
            lf_set_device(desc_at(join, i)->device);
            end += lf_dims_count(desc_at(join, i)->shape);
        }
    }
    loft_tensor all = loft_from_data(m->dtype, LOFT_DIMS(end), m->elements);
    for (size_t i = join->listed; i-- > 0 && !lf_status();) {
        const lf_tensor_desc *desc = desc_at(join, i);
        if (desc->dtype != m->dtype)
            continue;
        int64_t count = lf_dims_count(desc->shape);
        loft_tensor sum = loft_reshape(loft_slice(all, 0, end - count, end, 1), desc->shape);
        end -= count;
        mark--;
        if (lf_load_float(m->dtype, m->elements, mark) == 0)
            continue;
        lf_value *placed = lf_value_compact(lf_resolve(sum).value, desc);
        lf_value_store(&total_at(join, i)->grad, placed, LOFT_MEMORY_GRADIENTS);
        lf_value_release(placed);
    }
}

/* A rank without tasks learns the outputs' form from the others. All zeros is no output. */
static void describe_outputs(int64_t numbers[LF_MEETING_NUMBERS], const lf_value *outputs) {
    memset(numbers, 0, LF_MEETING_NUMBERS * sizeof *numbers);
    if (!outputs)
        return;
    numbers[0] = outputs->array.rank;
    numbers[1] = outputs->array.dtype;
    memcpy(numbers + 2, outputs->array.shape, (size_t)outputs->array.rank * sizeof *numbers);
}

static lf_tensor_desc desc_in(const int64_t numbers[LF_MEETING_NUMBERS]) {
    loft_dims shape = {(int)numbers[0]};
    memcpy(shape.at, numbers + 2, sizeof shape.at);
    return lf_desc_in(LF_DENSE, (loft_dtype)numbers[1], shape);
}

/* This rank's rows among zeros. Added as integers, they arrive bit for bit. */
static void pack_outputs(message *m, const lf_join *join,
                         const int64_t agreed[LF_MEETING_NUMBERS]) {
    LF_FRAME_OR_RETURN(frame, );
    int64_t own[LF_MEETING_NUMBERS];
    describe_outputs(own, join->outputs);
    if (join->end > join->first && memcmp(own, agreed, sizeof own) != 0)
        LF_FAIL(SHAPE, "its tasks do not return the shape and type that the others do");
    lf_tensor_desc desc = desc_in(agreed);
    int64_t row = lf_dims_count(desc.shape) / join->count, size = lf_dtype_size(desc.dtype);
    m->count = desc.shape.count > 0 ? join->count * row * size / 8 + 1 : 0;
    if (m->count == 0 || lf_status())
        return;
    m->elements = lf_new(bytes_of(m));
    if (!m->elements || !join->outputs)
        return;
    loft_tensor rows = loft_slice(lf_share_value(join->outputs), 0, join->first, join->end, 1);
    loft_read(rows, desc.dtype, m->elements + join->first * row * size,
              (join->end - join->first) * row);
}

static void unpack_outputs(const message *m, lf_join *join, lf_tensor_desc desc) {
    LF_FRAME_OR_RETURN(frame, );
    if (join->outputs)
        lf_set_device(join->outputs->array.device);
    loft_tensor all = loft_from_data(desc.dtype, desc.shape, m->elements);
    lf_value_release(join->outputs);
    join->outputs = all.id ? lf_value_retain(lf_resolve(all).value) : NULL;
}

/* All that can fail on one rank alone is done before the second meeting. */
static bool exchange(lf_join *join, lf_meeting *meeting) {
    describe_outputs(meeting->numbers, join->outputs);
    if (!lf_meet(meeting))
        return false;
    message messages[] = {{LOFT_F32}, {LOFT_F64}, {LOFT_I64}};
    pack_gradients(&messages[0], join);
    pack_gradients(&messages[1], join);
    pack_outputs(&messages[2], join, meeting->numbers);
    bool is_agreed = lf_meet(meeting);
    for (message *m = messages; m < messages + 3; m++) {
        if (is_agreed && m->count > 0) {
            lf_sum_over_ranks(m->dtype, m->elements, m->count);
            if (m->dtype == LOFT_I64)
                unpack_outputs(m, join, desc_in(meeting->numbers));
            else
                unpack_gradients(m, join);
        }
        lf_pool_give(m->elements, bytes_of(m));
    }
    return is_agreed;
}

void lf_spread_finish(lf_join *join, loft_key key) {
    check_all_are_listed(join);
    lf_meeting meeting = {subject_of(join, key)};
    if (lf_ranks().count > 1 && !exchange(join, &meeting))
        lf_thread.error = meeting.error;
}
