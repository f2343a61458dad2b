/* Cutting tensors along an axis, and putting them together. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>

enum {
    MOST_PARTS = 8 /* of one node; more are joined in a tree */
};

static lf_array piece_of(const lf_array *whole, int axis, int64_t start, int64_t count,
                         int64_t step) {
    lf_array piece = *whole;
    piece.shape[axis] = count;
    piece.stride[axis] *= step;
    if (lf_array_count(&piece) > 0)
        piece.data = (char *)piece.data + start * whole->stride[axis] * lf_dtype_size(piece.dtype);
    return piece;
}

/* Of take and put: attrs.a and b are the start and step on attrs.axis, and dims is the result's
 * shape. The memory order is that of the last input. */
static bool piece_shape(lf_op_call *call) {
    call->out[0] = lf_desc_of(call->in[1] ? call->in[1] : call->in[0]);
    call->out[0].shape = call->attrs.dims;
    return true;
}

static void view_taken(const lf_op_call *call, lf_array *array) {
    const lf_attrs *at = &call->attrs;
    *array = piece_of(array, at->axis, (int64_t)at->a, at->dims.at[at->axis], (int64_t)at->b);
}

/* piece, base? -> base, or zeros, with the piece added in its place. */
static bool run_put(const lf_op_call *call, lf_launch *launch) {
    const lf_array *piece = call->in[0], *base = call->in[1], *out = launch->out[0];
    const lf_attrs *at = &call->attrs;
    lf_array place =
        piece_of(out, at->axis, (int64_t)at->a, piece->shape[at->axis], (int64_t)at->b);
    bool is_ready = base && base->data == out->data;
    return (is_ready || lf_run_map((lf_attrs){.map = base ? LF_MAP_COPY : LF_MAP_FILL}, base, NULL,
                                   out, call->lanes)) &&
           lf_run_map((lf_attrs){.map = LF_MAP_ADD, .a = 1, .b = 1}, &place, piece, &place,
                      call->lanes);
}

static loft_tensor put_vjp(lf_vjp *vjp, int input) {
    const lf_attrs *at = vjp->attrs;
    if (input == 1)
        return vjp->g;
    return lf_take(vjp->g, at->axis, (int64_t)at->a, lf_input_desc(vjp, 0)->shape.at[at->axis],
                   (int64_t)at->b);
}

static const lf_op put_op = {
    "put",         2, .optional = IN(1), .reusable = IN(1), .shape = piece_shape, .run = run_put,
    .vjp = put_vjp};

static loft_tensor take_vjp(lf_vjp *vjp, int input) {
    lf_attrs attrs = *vjp->attrs;
    attrs.dims = lf_input_desc(vjp, input)->shape;
    return LF_APPLY(&put_op, &attrs, vjp->g, lf_take_addend(vjp, input));
}

static const lf_op take_op = {
    "slice", 1, .types = LF_ALL_TYPES, .shape = piece_shape, .view = view_taken, .vjp = take_vjp};

loft_tensor lf_take(loft_tensor x, int axis, int64_t start, int64_t count, int64_t step) {
    lf_attrs attrs = {.a = (double)start, .b = (double)step, .axis = axis, .dims = loft_shape(x)};
    attrs.dims.at[axis] = count;
    return LF_APPLY(&take_op, &attrs, x);
}

static int64_t clip_position(int64_t position, int64_t size) {
    position += position < 0 ? size : 0;
    return position < 0 ? 0 : position > size ? size : position;
}

loft_tensor loft_slice(loft_tensor x, int axis, int64_t start, int64_t end, int64_t step) {
    LF_ENTER();
    loft_dims shape = loft_shape(x);
    if (step < 1)
        LF_FAIL(ARGUMENT, "the step %" PRId64 " is below 1", step);
    if (step < 1 || !lf_check_axis(&axis, shape))
        return LOFT_NONE;
    start = clip_position(start, shape.at[axis]);
    end = clip_position(end, shape.at[axis]);
    int64_t count = end > start ? (end - start - 1) / step + 1 : 0;
    return lf_take(x, axis, start, count, count > 1 ? step : 1);
}

loft_tensor loft_select(loft_tensor x, int axis, int64_t index) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    if (index < -shape.at[axis] || index >= shape.at[axis]) {
        LF_FAIL(INDEX, "the index %" PRId64 " is outside axis %d of %s", index, axis,
                lf_dims_text(shape).text);
        return LOFT_NONE;
    }
    return LF_RESULT(
        frame, loft_squeeze(lf_take(x, axis, clip_position(index, shape.at[axis]), 1, 1), axis));
}

/* Leaves in attrs.dims where each part starts. */
static bool concat_shape(lf_op_call *call) {
    loft_dims first = lf_shape_of(call->in[0]);
    if (!lf_check_axis(&call->attrs.axis, first))
        return false;
    int axis = call->attrs.axis;
    int64_t size = 0;
    for (int i = 0; i < MOST_PARTS && call->in[i]; i++) {
        loft_dims part = lf_shape_of(call->in[i]);
        if (part.count != first.count ||
            !lf_dims_equal(lf_dims_without(part, axis), lf_dims_without(first, axis)))
            return LF_REFUSE(SHAPE, "the shapes %s and %s differ outside axis %d",
                             lf_dims_text(first).text, lf_dims_text(part).text, axis);
        call->attrs.dims.at[i] = size;
        size += part.at[axis];
    }
    call->out[0] = lf_desc_of(call->in[0]);
    call->out[0].shape.at[axis] = size;
    return true;
}

static bool run_concat(const lf_op_call *call, lf_launch *launch) {
    int axis = call->attrs.axis;
    for (int i = 0; i < MOST_PARTS && call->in[i]; i++) {
        lf_array place =
            piece_of(launch->out[0], axis, call->attrs.dims.at[i], call->in[i]->shape[axis], 1);
        if (!lf_run_map((lf_attrs){.map = LF_MAP_COPY}, call->in[i], NULL, &place, call->lanes))
            return false;
    }
    return true;
}

static loft_tensor concat_vjp(lf_vjp *vjp, int input) {
    int axis = vjp->attrs->axis;
    return lf_take(vjp->g, axis, vjp->attrs->dims.at[input],
                   lf_input_desc(vjp, input)->shape.at[axis], 1);
}

static const lf_op concat_op = {"concat",
                                MOST_PARTS,
                                .optional = ~IN(0),
                                .types = LF_ALL_TYPES,
                                .shape = concat_shape,
                                .run = run_concat,
                                .vjp = concat_vjp};

static loft_tensor concat_tree(const loft_tensor *parts, int count, int axis, bool on_new_axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (count < 1 || !parts) {
        LF_FAIL(ARGUMENT, "it needs at least one tensor");
        return LOFT_NONE;
    }
    loft_tensor in[LF_MAX_INPUTS] = {{0}};
    int64_t each = (count - 1) / MOST_PARTS + 1;
    for (int64_t i = 0, first = 0; first < count; i++, first += each) {
        if (each > 1)
            in[i] = concat_tree(parts + first, (int)(count - first < each ? count - first : each),
                                axis, on_new_axis);
        else if (lf_find_ref(parts[first]))
            in[i] = on_new_axis ? loft_unsqueeze(parts[first], axis) : parts[first];
    }
    return LF_RESULT(frame, lf_apply(__func__, &concat_op, LF_ATTRS(.axis = axis), in));
}

loft_tensor loft_concat(const loft_tensor *parts, int count, int axis) {
    LF_ENTER();
    return concat_tree(parts, count, axis, false);
}

loft_tensor loft_stack(const loft_tensor *parts, int count, int axis) {
    LF_ENTER();
    for (int i = 1; parts && i < count && !lf_status(); i++)
        if (!lf_dims_equal(loft_shape(parts[0]), loft_shape(parts[i])))
            LF_FAIL(SHAPE, "the shapes %s and %s differ", lf_dims_text(loft_shape(parts[0])).text,
                    lf_dims_text(loft_shape(parts[i])).text);
    return concat_tree(parts, count, axis, true);
}

loft_tensor loft_pad(loft_tensor x, int axis, int64_t before, int64_t after, double value) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims head = loft_shape(x), tail = head;
    if (before < 0 || after < 0)
        LF_FAIL(ARGUMENT, "padding cannot be negative: use loft_slice");
    if (!lf_check_axis(&axis, head))
        return LOFT_NONE;
    head.at[axis] = before;
    tail.at[axis] = after;
    loft_tensor filler = lf_scalar_like(x, value);
    loft_tensor parts[] = {loft_expand(filler, head), x, loft_expand(filler, tail)};
    return LF_RESULT(frame, loft_concat(parts, 3, axis));
}
