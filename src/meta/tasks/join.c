#include "meta/tasks/join.h"

#include "core/autodiff/pass.h"
#include "core/device/launch.h"
#include "meta/tasks/slice.h"

#include <inttypes.h>

static bool is_own_input(const lf_outcome *outcome, const lf_cotangent *deposit) {
    return lf_sliced_input(deposit->node) && deposit->node->origin.realm == outcome->realm;
}

/* A gradient without lanes is the same in each of them. */
static lf_value *sum_of_lanes(lf_value *grad, int lanes) {
    lf_tensor_desc desc = lf_desc_of(&grad->array);
    lf_value *dense = lf_value_as(grad, &desc);
    lf_value *sum = dense ? lf_value_new(&desc, 1) : NULL;
    if (sum) {
        int64_t count = lf_dims_count(desc.shape);
        lf_array terms = {dense->array.data,
                          desc.dtype,
                          .rank = 2,
                          .shape = {lanes, count},
                          .stride = {dense->array.lane_stride, 1},
                          .device = desc.device};
        lf_array total = {sum->array.data,     desc.dtype,           .rank = 2,
                          .shape = {1, count}, .stride = {count, 1}, .device = desc.device};
        lf_run("join", &(lf_launch){LF_KERNEL_SUM, 1, &(lf_attrs){.sum = {1}}, {&terms}, {&total}});
    }
    lf_value_release(dense);
    return sum;
}

void lf_outcome_sum_lanes(lf_outcome *outcome) {
    for (size_t i = 0; outcome->lanes > 1 && i < outcome->deposits.list.count && !lf_status();
         i++) {
        lf_cotangent *deposit = &outcome->deposits.list.items[i];
        if (!deposit->grad || is_own_input(outcome, deposit))
            continue;
        lf_value *sum = sum_of_lanes(deposit->grad, outcome->lanes);
        lf_value_store(&deposit->grad, sum, LOFT_MEMORY_GRADIENTS);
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
        lf_run_copy("join", output, &rows, outcome->lanes);
}

/* The total is written in place, so it must be dense and the join's alone. */
static void add_to_rows(lf_join *join, const lf_outcome *outcome, const lf_cotangent *deposit) {
    lf_ref input = *lf_sliced_input(deposit->node);
    lf_cotangent *total = lf_deposit_for(&join->totals, input);
    if (!total)
        return;
    lf_tensor_desc desc = lf_desc_of(&input.value->array);
    if (!total->grad || !lf_value_is_reusable(total->grad, &desc, 1)) {
        lf_value *so_far = lf_value_retain(total->grad), *zeros = lf_value_full(&desc, 0);
        lf_value_store(&total->grad, zeros, LOFT_MEMORY_GRADIENTS);
        lf_value_release(zeros);
        if (so_far && zeros)
            lf_value_accumulate(&total->grad, so_far, LOFT_MEMORY_GRADIENTS);
        lf_value_release(so_far);
    }
    if (!total->grad)
        return;
    lf_array rows = lf_rows_as_lanes(&total->grad->array, outcome->first, outcome->lanes);
    lf_run_map("join", (lf_map_attrs){LF_MAP_ADD, 1, 1}, &rows, &deposit->grad->array, &rows,
               outcome->lanes);
}

void lf_join_add(lf_join *join, const lf_outcome *outcome) {
    add_output(join, outcome);
    for (size_t i = 0; i < outcome->deposits.list.count && !lf_status(); i++) {
        const lf_cotangent *deposit = &outcome->deposits.list.items[i];
        if (!deposit->grad)
            continue;
        if (is_own_input(outcome, deposit)) {
            add_to_rows(join, outcome, deposit);
            continue;
        }
        lf_cotangent *total = lf_deposit_for(&join->totals, lf_primal_of(deposit));
        if (total)
            lf_value_accumulate(&total->grad, deposit->grad, LOFT_MEMORY_GRADIENTS);
    }
}

static void scale_total(lf_cotangent *total, double scale) {
    lf_tensor_desc desc = lf_desc_of(&total->grad->array);
    lf_value *scaled = lf_value_new(&desc, 1);
    if (scaled && lf_run_map("join", (lf_map_attrs){LF_MAP_AFFINE, scale}, &total->grad->array,
                             NULL, &scaled->array, 1))
        lf_value_store(&total->grad, scaled, LOFT_MEMORY_GRADIENTS);
    lf_value_release(scaled);
}

void lf_join_backward(lf_join *join, double scale) {
    lf_cotangent *roots = LF_SCOPED_ARRAY(lf_cotangent, join->totals.list.count);
    size_t count = 0;
    for (size_t i = 0; roots && i < join->totals.list.count && !lf_status(); i++) {
        lf_cotangent *total = &join->totals.list.items[i];
        if (!total->grad)
            continue;
        if (scale != 1)
            scale_total(total, scale);
        roots[count++] = *total;
    }
    if (count > 0)
        lf_pass_to_leaves(&(lf_pass){roots, count, .consume = true});
}
