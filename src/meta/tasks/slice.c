#include "meta/tasks/slice.h"

#include "core/autodiff/walk.h"
#include "core/graph/handle.h"
#include "core/ops/apply.h"

typedef struct slice_attrs {
    lf_ref stacked; /* borrowed */
    int index;
} slice_attrs;

/* A slice has no edge to its input, so a target behind that would miss a term. */
static bool check_targets(const lf_node *slice, const lf_targets *targets) {
    if (targets->count == 0)
        return true;
    const slice_attrs *attrs = slice->attrs.bytes;
    lf_walk behind = {.oldest = targets->oldest};
    lf_walk_behind(&behind, &attrs->stacked, 1);
    for (size_t i = 0; i < behind.nodes.count && !lf_status(); i++)
        if (lf_sliced_input(behind.nodes.items[i]))
            check_targets(behind.nodes.items[i], targets);
    for (int i = 0; i < targets->count && !lf_status(); i++)
        if (lf_walk_place(&behind, targets->tensors[i].node) >= 0)
            LF_FAIL(GRADIENT,
                    "the gradient leads through the task's input %d, which only "
                    "loft_backward can follow",
                    attrs->index);
    lf_walk_free(&behind);
    return !lf_status();
}

static const lf_op slice_op = {"task input", .check_targets = check_targets, .is_proxy = true};

const lf_ref *lf_sliced_input(const lf_node *node) {
    if (node->op != &slice_op)
        return NULL;
    const slice_attrs *attrs = node->attrs.bytes;
    return &attrs->stacked;
}

loft_tensor lf_slice(lf_ref stacked, int index, int64_t first, int lanes) {
    lf_array rows = lf_rows_as_lanes(&stacked.value->array, first, lanes);
    lf_value *view = lf_value_view(stacked.value, &rows, lanes);
    loft_tensor slice =
        stacked.node ? lf_attach((lf_node_spec){&slice_op, LF_ATTRS(slice_attrs, stacked, index)},
                                 view, false)
                     : lf_share_value(view);
    lf_value_release(view);
    return slice;
}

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
