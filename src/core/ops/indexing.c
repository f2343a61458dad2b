/* Reading and adding at the positions in an int64 tensor. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

bool lf_check_indices(const lf_array *index, const char *what) {
    if (index->dtype == LOFT_I64)
        return true;
    return LF_REFUSE(DTYPE, "the %s are %s, not int64", what, lf_dtype_name(index->dtype));
}

static bool check_index_fits(lf_op_call *call) {
    const lf_array *x = call->in[0], *index = call->in[1];
    int along = lf_kernel_attrs(call->attrs)->along.axis;
    if (!lf_check_indices(index, "indices"))
        return false;
    bool fits = index->rank == x->rank;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = axis == along || index->shape[axis] <= x->shape[axis];
    if (fits)
        return true;
    return LF_REFUSE(SHAPE, "indices of the shape %s do not fit %s along axis %d",
                     LF_SHAPE_TEXT(index), LF_SHAPE_TEXT(x), along);
}

static bool gather_shape(lf_op_call *call) {
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype, lf_shape_of(call->in[1]));
    return check_index_fits(call);
}

/* Whole slices keep x's memory order, so images stay channels-last. */
static bool slices_shape(lf_op_call *call) {
    call->out[0] = lf_desc_of(call->in[0]);
    call->out[0].shape = lf_shape_of(call->in[1]);
    return check_index_fits(call);
}

static bool scatter_shape(lf_op_call *call) {
    if (!lf_dims_equal(lf_shape_of(call->in[1]), lf_shape_of(call->in[2])))
        return LF_REFUSE(SHAPE, "the indices have the shape %s, but the source has %s",
                         LF_SHAPE_TEXT(call->in[1]), LF_SHAPE_TEXT(call->in[2]));
    call->out[0] = lf_desc_of(call->in[0]);
    if (lf_array_count(call->in[0]) == 0 && lf_array_count(call->in[1]) > 0)
        return LF_REFUSE(INDEX, "the shape %s has no place to add to", LF_SHAPE_TEXT(call->in[0]));
    return check_index_fits(call);
}

static int axis_of(const lf_vjp *vjp) {
    return lf_kernel_attrs(vjp->attrs)->along.axis;
}

static loft_tensor gather_vjp(lf_vjp *vjp, int input) {
    loft_tensor base = lf_take_addend(vjp, input);
    if (!base.id)
        base = lf_dying(lf_zeros(lf_input_desc(vjp, input)));
    return loft_scatter_add(base, axis_of(vjp), lf_saved_input(vjp, 1), vjp->g);
}

static loft_tensor flip_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return LF_APPLY(vjp->node->op, vjp->node->attrs, vjp->g, lf_saved_input(vjp, 1));
}

static loft_tensor scatter_vjp(lf_vjp *vjp, int input) {
    return input == 0 ? vjp->g : loft_gather(vjp->g, axis_of(vjp), lf_saved_input(vjp, 1));
}

static const lf_op gather_op = {"gather",
                                2,
                                .constant = IN(1),
                                .types = LF_ALL_TYPES,
                                .shape = gather_shape,
                                .kernel = LF_KERNEL_GATHER,
                                .vjp = gather_vjp,
                                .needs = {IN(1)}};
static const lf_op select_op = {"index_select",        2,
                                .constant = IN(1),     .types = LF_ALL_TYPES,
                                .shape = slices_shape, .kernel = LF_KERNEL_GATHER,
                                .vjp = gather_vjp,     .needs = {IN(1)}};
static const lf_op flip_op = {"flip",
                              2,
                              .constant = IN(1),
                              .types = LF_ALL_TYPES,
                              .shape = slices_shape,
                              .kernel = LF_KERNEL_GATHER,
                              .vjp = flip_vjp,
                              .needs = {IN(1)}};
static const lf_op scatter_op = {"scatter_add",
                                 3,
                                 .constant = IN(1),
                                 .reusable = IN(0),
                                 .types = LF_NUMBERS,
                                 .shape = scatter_shape,
                                 .kernel = LF_KERNEL_SCATTER_ADD,
                                 .vjp = scatter_vjp,
                                 .needs = {0, 0, IN(1)}};

loft_tensor loft_gather(loft_tensor x, int axis, loft_tensor index) {
    LF_ENTER();
    lf_attrs along = lf_along(x, axis);
    return LF_APPLY(&gather_op, LF_ATTRS_OF(along), x, index);
}

loft_tensor loft_scatter_add(loft_tensor base, int axis, loft_tensor index, loft_tensor source) {
    LF_ENTER();
    lf_attrs along = lf_along(base, axis);
    return LF_APPLY(&scatter_op, LF_ATTRS_OF(along), base, index, source);
}

/* The list of indices, repeated along x's other axes. */
static loft_tensor spread_list(loft_tensor x, int axis, loft_tensor index) {
    loft_dims shape = loft_shape(x), list = loft_shape(index);
    if (list.count != 1)
        LF_FAIL(SHAPE, "the indices have the shape %s, not one axis", lf_dims_text(list).text);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    loft_dims column = {shape.count, {1, 1, 1, 1, 1, 1, 1, 1}};
    column.at[axis] = list.at[0];
    shape.at[axis] = list.at[0];
    return loft_expand(loft_reshape(index, column), shape);
}

loft_tensor lf_select_by(loft_tensor x, int axis, loft_tensor index, const char *noun) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor spread = spread_list(x, axis, index);
    lf_attrs along = lf_along(x, axis);
    along.along.noun = noun;
    return LF_RESULT(frame, LF_APPLY(&select_op, LF_ATTRS_OF(along), x, spread));
}

loft_tensor loft_index_select(loft_tensor x, int axis, loft_tensor index) {
    LF_ENTER();
    return lf_select_by(x, axis, index, NULL);
}

loft_tensor loft_flip(loft_tensor x, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_set_device(loft_device_of(x).id);
    int64_t size = loft_size(x, axis);
    loft_tensor spread = spread_list(x, axis, lf_affine(loft_arange(size), -1, (double)size - 1));
    lf_attrs along = lf_along(x, axis);
    return LF_RESULT(frame, LF_APPLY(&flip_op, LF_ATTRS_OF(along), x, spread));
}

loft_tensor loft_one_hot(loft_tensor labels, int64_t classes, loft_dtype dtype) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_set_device(loft_device_of(labels).id);
    loft_tensor index = loft_unsqueeze(labels, -1);
    loft_dims shape = loft_shape(index);
    if (lf_status())
        return LOFT_NONE;
    shape.at[shape.count - 1] = classes;
    loft_dtype summed = dtype == LOFT_BOOL ? LOFT_F32 : dtype;
    loft_tensor ones = loft_full(summed, loft_shape(index), 1);
    loft_tensor hot = loft_scatter_add(lf_dying(loft_full(summed, shape, 0)), -1, index, ones);
    return LF_RESULT(frame, loft_cast(hot, dtype));
}

loft_tensor loft_arange(int64_t count) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame,
                     lf_affine(loft_cumsum(loft_full(LOFT_I64, LOFT_DIMS(count), 1), 0), 1, -1));
}
