/* Ops that change only shapes and strides. The attributes of each are a loft_dims: the new
 * shape, or the order of the axes. */
#include "core/graph/handle.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

static bool given_shape(lf_op_call *call) {
    const loft_dims *shape = call->attrs;
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype, *shape);
    return true;
}

/* Gives an array a shape of as many elements, if strides can. Each new axis is cut from the end of
 * a run of old axes that lie one after another in memory. */
static bool restride(lf_array *array, loft_dims shape) {
    const lf_array old = *array;
    int next_old = lf_array_count(&old) > 0 ? old.rank - 1 : -1;
    int64_t stride = 1, left = 1; /* of the run's part that is not yet given out */
    array->rank = shape.count;
    for (int axis = shape.count - 1; axis >= 0; axis--) {
        int64_t size = shape.at[axis];
        for (; next_old >= 0 && left % size != 0; next_old--) {
            if (left == 1)
                stride = old.stride[next_old];
            else if (old.shape[next_old] != 1 && old.stride[next_old] != stride * left)
                return false;
            left *= old.shape[next_old];
        }
        array->shape[axis] = size;
        array->stride[axis] = stride;
        stride *= size;
        left /= size > 0 ? size : 1;
    }
    return true;
}

static void view_reshaped(const lf_op_call *call, lf_array *array) {
    restride(array, call->out[0].shape);
}

static loft_tensor reshape_vjp(lf_vjp *vjp, int input) {
    return loft_reshape(vjp->g, lf_input_desc(vjp, input)->shape);
}

static const lf_op reshape_op = {
    "reshape",         1, .types = LF_ALL_TYPES, .shape = given_shape, .view = view_reshaped,
    .vjp = reshape_vjp};
static const lf_op reshape_copy_op = {"reshape",
                                      1,
                                      .types = LF_ALL_TYPES,
                                      .layout = {LF_DENSE},
                                      .shape = given_shape,
                                      .view = view_reshaped,
                                      .vjp = reshape_vjp};

static bool infer_size(loft_dims *shape, const lf_array *x) {
    loft_dims asked = *shape;
    int open_axis = -1;
    if (!lf_check_rank(shape->count))
        return false;
    for (int axis = 0; axis < shape->count && open_axis < 0; axis++)
        if (shape->at[axis] == -1)
            open_axis = axis;
    if (open_axis >= 0)
        shape->at[open_axis] = 1;
    if (!lf_check_shape(*shape))
        return false;
    int64_t known = lf_dims_count(*shape), count = lf_array_count(x);
    if (open_axis >= 0 && known > 0)
        shape->at[open_axis] = count / known;
    if (lf_dims_count(*shape) == count && (open_axis < 0 || known > 0))
        return true;
    return LF_REFUSE(SHAPE, "the shape %s cannot become %s", LF_SHAPE_TEXT(x),
                     lf_dims_text(asked).text);
}

loft_tensor loft_reshape(loft_tensor x, loft_dims shape) {
    LF_ENTER();
    const lf_value *value = lf_status() ? NULL : lf_resolve(x).value;
    if (!value || !infer_size(&shape, &value->array))
        return LOFT_NONE;
    lf_array trial = value->array;
    return LF_APPLY(restride(&trial, shape) ? &reshape_op : &reshape_copy_op, LF_ATTRS_OF(shape),
                    x);
}

loft_tensor loft_flatten(loft_tensor x, int first_axis) {
    LF_ENTER();
    loft_dims shape = loft_shape(x);
    if (shape.count == 0)
        shape = LOFT_DIMS(1);
    if (!lf_check_axis(&first_axis, shape))
        return LOFT_NONE;
    for (; shape.count > first_axis + 1; shape.count--)
        shape.at[shape.count - 2] *= shape.at[shape.count - 1];
    return loft_reshape(x, shape);
}

loft_tensor loft_squeeze(loft_tensor x, int axis) {
    LF_ENTER();
    loft_dims shape = loft_shape(x);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    if (shape.at[axis] != 1)
        LF_FAIL(SHAPE, "axis %d of %s does not have size 1", axis, lf_dims_text(shape).text);
    return loft_reshape(x, lf_dims_without(shape, axis));
}

loft_tensor loft_unsqueeze(loft_tensor x, int axis) {
    LF_ENTER();
    loft_dims shape = loft_shape(x);
    if (axis < -shape.count - 1 || axis > shape.count)
        LF_FAIL(SHAPE, "the shape %s cannot get an axis %d", lf_dims_text(shape).text, axis);
    shape.count++;
    if (lf_status() || !lf_check_rank(shape.count))
        return LOFT_NONE;
    axis += axis < 0 ? shape.count : 0;
    for (int i = shape.count - 1; i > axis; i--)
        shape.at[i] = shape.at[i - 1];
    shape.at[axis] = 1;
    return loft_reshape(x, shape);
}

/* The input's axis that becomes the result's axis `place`. */
static int axis_at(const loft_dims *order, int place) {
    int axis = (int)order->at[place];
    return axis < 0 ? axis + order->count : axis;
}

static bool permute_shape(lf_op_call *call) {
    const loft_dims *order = call->attrs;
    loft_dims shape = lf_shape_of(call->in[0]);
    if (lf_axis_set(*order, shape) < 0)
        return false;
    if (order->count != shape.count)
        return LF_REFUSE(SHAPE, "the order %s does not list every axis of %s",
                         lf_dims_text(*order).text, lf_dims_text(shape).text);
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype, shape);
    for (int i = 0; i < shape.count; i++)
        call->out[0].shape.at[i] = shape.at[axis_at(order, i)];
    return true;
}

static void view_permuted(const lf_op_call *call, lf_array *array) {
    for (int i = 0; i < array->rank; i++) {
        array->shape[i] = call->in[0]->shape[axis_at(call->attrs, i)];
        array->stride[i] = call->in[0]->stride[axis_at(call->attrs, i)];
    }
}

static loft_tensor permute_vjp(lf_vjp *vjp, int input) {
    loft_dims inverse = {lf_input_desc(vjp, input)->shape.count};
    for (int i = 0; i < inverse.count; i++)
        inverse.at[axis_at(vjp->attrs, i)] = i;
    return loft_permute(vjp->g, inverse);
}

static const lf_op permute_op = {
    "permute",         1, .types = LF_ALL_TYPES, .shape = permute_shape, .view = view_permuted,
    .vjp = permute_vjp};

loft_tensor loft_permute(loft_tensor x, loft_dims order) {
    return LF_APPLY(&permute_op, LF_ATTRS_OF(order), x);
}

loft_tensor loft_transpose(loft_tensor x, int axis, int other_axis) {
    LF_ENTER();
    loft_dims shape = loft_shape(x), order = {shape.count, {0, 1, 2, 3, 4, 5, 6, 7}};
    if (!lf_check_axis(&axis, shape) || !lf_check_axis(&other_axis, shape))
        return LOFT_NONE;
    order.at[axis] = other_axis;
    order.at[other_axis] = axis;
    return loft_permute(x, order);
}

static bool expand_shape(lf_op_call *call) {
    given_shape(call);
    loft_dims from = lf_shape_of(call->in[0]), *to = &call->out[0].shape;
    if (!lf_check_rank(to->count))
        return false;
    for (int back = 1; back <= from.count && back <= to->count; back++)
        if (to->at[to->count - back] == -1)
            to->at[to->count - back] = from.at[from.count - back];
    if (lf_broadcasts_to(from, *to))
        return true;
    return LF_REFUSE(SHAPE, "the shape %s does not broadcast to %s", lf_dims_text(from).text,
                     lf_dims_text(*to).text);
}

static void view_expanded(const lf_op_call *call, lf_array *array) {
    const lf_array *x = call->in[0];
    array->rank = call->out[0].shape.count;
    for (int axis = 0; axis < array->rank; axis++) {
        int own = axis - (array->rank - x->rank);
        array->shape[axis] = call->out[0].shape.at[axis];
        array->stride[axis] = own >= 0 && x->shape[own] != 1 ? x->stride[own] : 0;
    }
}

static loft_tensor expand_vjp(lf_vjp *vjp, int input) {
    return lf_sum_to(vjp->g, lf_input_desc(vjp, input)->shape);
}

static const lf_op expand_op = {
    "expand",         1, .types = LF_ALL_TYPES, .shape = expand_shape, .view = view_expanded,
    .vjp = expand_vjp};

loft_tensor loft_expand(loft_tensor x, loft_dims shape) {
    return LF_APPLY(&expand_op, LF_ATTRS_OF(shape), x);
}
