#include "meta/tasks/join.h"

#include <inttypes.h>

lf_array lf_rows_as_lanes(const lf_array *stacked, int64_t first, int lanes) {
    lf_array rows = {stacked->data, stacked->dtype, stacked->rank - 1,
                     lanes > 1 ? stacked->stride[0] : 0};
    rows.device = stacked->device;
    for (int axis = 0; axis < rows.rank; axis++) {
        rows.shape[axis] = stacked->shape[axis + 1];
        rows.stride[axis] = stacked->stride[axis + 1];
    }
    if (lf_array_count(stacked) > 0)
        rows.data = (char *)rows.data + first * stacked->stride[0] * lf_dtype_size(rows.dtype);
    return rows;
}

static bool is_own_input(const lf_outcome *outcome, const lf_ref *deposit) {
    return deposit->node->op == &lf_task_input_op && deposit->node->origin.realm == outcome->realm;
}

/* A gradient without lanes is the same in each of them. */
static lf_value *sum_of_lanes(lf_value *grad, int lanes) {
    lf_tensor_desc desc = lf_desc_of(&grad->array);
    lf_value *dense = lf_value_as(grad, &desc), *sum = dense ? lf_value_new(&desc, 1) : NULL;
    if (sum) {
        int64_t count = lf_dims_count(desc.shape);
        lf_array terms = {
            dense->array.data, desc.dtype, 2, 0, {lanes, count}, {dense->array.lane_stride, 1}};
        lf_array total = {sum->array.data, desc.dtype, 2, 0, {1, count}, {count, 1}};
        terms.device = total.device = desc.device;
        lf_run(&(lf_launch){LF_KERNEL_SUM, 1, LF_ATTRS(.a = 1), {&terms}, {&total}});
    }
    lf_value_release(dense);
    return sum;
}

void lf_outcome_sum_lanes(lf_outcome *outcome) {
    for (size_t i = 0; outcome->lanes > 1 && i < outcome->deposits.list.count && !lf_status();
         i++) {
        lf_ref *deposit = (lf_ref *)outcome->deposits.list.items + i;
        if (!deposit->value || is_own_input(outcome, deposit))
            continue;
        lf_value *sum = sum_of_lanes(deposit->value, outcome->lanes);
        lf_value_store(&deposit->value, sum, LOFT_MEMORY_GRADIENTS);
        lf_value_release(sum);
    }
}

void lf_outcome_free(lf_outcome *outcome) {
    lf_value_release(outcome->output);
    lf_deposits_free(&outcome->deposits);
    *outcome = (lf_outcome){0};
}

static void start_outputs(lf_join *join, const lf_array *output) {
    loft_dims shape = {output->rank + 1, {join->count}};
    if (!lf_check_rank(shape.count))
        return;
    for (int axis = 0; axis < output->rank; axis++)
        shape.at[axis + 1] = output->shape[axis];
    lf_tensor_desc desc = lf_desc_in(LF_DENSE, output->dtype, shape);
    desc.device = output->device;
    join->outputs = lf_value_new(&desc, 1);
}

static void add_output(lf_join *join, const lf_outcome *outcome) {
    if (outcome->first == join->first && outcome->output)
        start_outputs(join, &outcome->output->array);
    if (!join->outputs != !outcome->output)
        LF_FAIL(ARGUMENT, "either all tasks return a tensor, or none does");
    if (!join->outputs || !outcome->output)
        return;
    const lf_array *output = &outcome->output->array;
    lf_array rows = lf_rows_as_lanes(&join->outputs->array, outcome->first, outcome->lanes);
    if (rows.dtype != output->dtype || !lf_dims_equal(lf_shape_of(&rows), lf_shape_of(output)))
        LF_FAIL(SHAPE, "it returned %s %s, but task %" PRId64 " returned %s %s",
                lf_dtype_name(output->dtype), LF_SHAPE_TEXT(output), join->first,
                lf_dtype_name(rows.dtype), LF_SHAPE_TEXT(&rows));
    else
        lf_run_map((lf_attrs){.map = LF_MAP_COPY}, output, NULL, &rows, outcome->lanes);
}

static void add_to_total(lf_value **total, lf_value *term) {
    lf_value *old = lf_value_retain(*total);
    lf_value_store(total, NULL, LOFT_MEMORY_GRADIENTS); /* so that the sum can be made in place */
    lf_value *sum = lf_value_accumulate(old, term);
    lf_value_store(total, sum, LOFT_MEMORY_GRADIENTS);
    lf_value_release(sum);
}

static void add_to_rows(lf_join *join, const lf_outcome *outcome, const lf_ref *deposit) {
    lf_ref input = join->inputs[deposit->node->attrs.axis];
    lf_ref *total = lf_find_deposit(&join->totals, input);
    if (!total)
        return;
    lf_tensor_desc desc = lf_desc_of(&input.value->array);
    if (!total->value || !lf_value_is_reusable(total->value, &desc, 1)) {
        lf_value *own = lf_value_full(&desc, 0);
        own = own && total->value ? lf_value_accumulate(own, total->value) : own;
        lf_value_store(&total->value, own, LOFT_MEMORY_GRADIENTS);
        lf_value_release(own);
    }
    if (!total->value)
        return;
    lf_array rows = lf_rows_as_lanes(&total->value->array, outcome->first, outcome->lanes);
    lf_run_map((lf_attrs){.map = LF_MAP_ADD, .a = 1, .b = 1}, &rows, &deposit->value->array, &rows,
               outcome->lanes);
}

void lf_join_add(lf_join *join, const lf_outcome *outcome) {
    add_output(join, outcome);
    for (size_t i = 0; i < outcome->deposits.list.count && !lf_status(); i++) {
        const lf_ref *deposit = (lf_ref *)outcome->deposits.list.items + i;
        if (!deposit->value)
            continue;
        if (is_own_input(outcome, deposit)) {
            add_to_rows(join, outcome, deposit);
            continue;
        }
        lf_ref *total = lf_find_deposit(&join->totals, *deposit);
        if (total)
            add_to_total(&total->value, deposit->value);
    }
}

/* Moves the totals that have a value to the front, in order, and counts them. */
static size_t gather_reached(lf_join *join) {
    lf_ref *totals = join->totals.list.items;
    size_t count = 0;
    for (size_t i = 0; i < join->totals.list.count; i++) {
        lf_ref total = totals[i];
        if (total.value) {
            totals[i] = totals[count];
            totals[count++] = total;
        }
    }
    return count;
}

void lf_join_backward(lf_join *join, double scale) {
    lf_ref *totals = join->totals.list.items;
    size_t count = gather_reached(join);
    for (size_t i = 0; scale != 1 && i < count && !lf_status(); i++) {
        lf_tensor_desc desc = lf_desc_of(&totals[i].value->array);
        lf_value *scaled = lf_value_new(&desc, 1);
        if (scaled && lf_run_map((lf_attrs){.map = LF_MAP_AFFINE, .a = scale},
                                 &totals[i].value->array, NULL, &scaled->array, 1))
            lf_value_store(&totals[i].value, scaled, LOFT_MEMORY_GRADIENTS);
        lf_value_release(scaled);
    }
    if (count > 0)
        lf_pass_to_leaves(&(lf_pass){totals, count, .consume = true});
}
