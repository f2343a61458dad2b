/* Cutting tensors along an axis, and putting them together. */
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>

enum {
    MOST_PARTS = 8 /* of one node; more are joined in a tree */
};

/* `count` of the `size` places on an axis, from `start` on and `step` apart. */
typedef struct piece {
    int axis;
    int64_t start, count, step, size;
} piece;

static lf_array piece_of(const lf_array *whole, const piece *p) {
    lf_array part = *whole;
    part.shape[p->axis] = p->count;
    part.stride[p->axis] *= p->step;
    if (lf_array_count(&part) > 0)
        part.data =
            (char *)part.data + p->start * whole->stride[p->axis] * lf_dtype_size(part.dtype);
    return part;
}

static bool take_shape(lf_op_call *call) {
    const piece *p = call->attrs;
    call->out[0] = lf_desc_of(call->in[0]);
    call->out[0].shape.at[p->axis] = p->count;
    return true;
}

static void view_taken(const lf_op_call *call, lf_array *array) {
    *array = piece_of(array, call->attrs);
}

/* part, base? -> base, or zeros, with the part added in its place. The memory order is that of the
 * last input. */
static bool put_shape(lf_op_call *call) {
    const piece *p = call->attrs;
    call->out[0] = lf_desc_of(call->in[1] ? call->in[1] : call->in[0]);
    call->out[0].shape.at[p->axis] = p->size;
    return true;
}

static bool run_put(const lf_op_call *call, lf_launch *launch) {
    const lf_array *part = call->in[0], *base = call->in[1], *out = launch->out[0];
    const char *name = call->op->name;
    bool is_in_place = base && base->data == out->data;
    lf_map_attrs start = {base ? LF_MAP_COPY : LF_MAP_FILL};
    if (!is_in_place && !lf_run_map(name, start, base, NULL, out, call->lanes))
        return false;
    lf_array place = piece_of(out, call->attrs);
    return lf_run_map(name, (lf_map_attrs){LF_MAP_ADD, 1, 1}, &place, part, &place, call->lanes);
}

static loft_tensor put_vjp(lf_vjp *vjp, int input) {
    const piece *p = vjp->attrs;
    return input == 1 ? vjp->g : lf_take(vjp->g, p->axis, p->start, p->count, p->step);
}

static const lf_op put_op = {
    "put",         2, .optional = IN(1), .reusable = IN(1), .shape = put_shape, .run = run_put,
    .vjp = put_vjp};

static loft_tensor take_vjp(lf_vjp *vjp, int input) {
    return LF_APPLY(&put_op, vjp->node->attrs, vjp->g, lf_take_addend(vjp, input));
}

static const lf_op take_op = {
    "slice", 1, .types = LF_ALL_TYPES, .shape = take_shape, .view = view_taken, .vjp = take_vjp};

loft_tensor lf_take(loft_tensor x, int axis, int64_t start, int64_t count, int64_t step) {
    return LF_APPLY(&take_op, LF_ATTRS(piece, axis, start, count, step, loft_shape(x).at[axis]), x);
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

static bool check_sizes(const int64_t *sizes, int count, int axis, loft_dims shape) {
    int64_t left = sizes ? shape.at[axis] : shape.at[axis] % count;
    for (int i = 0; sizes && i < count && left >= 0; i++) {
        if (sizes[i] < 0)
            return LF_REFUSE(ARGUMENT, "the size %" PRId64 " is negative", sizes[i]);
        left -= sizes[i];
    }
    if (left == 0)
        return true;
    return LF_REFUSE(SHAPE, "%d parts of %s do not make up axis %d of %s", count,
                     sizes ? "these sizes" : "one size", axis, lf_dims_text(shape).text);
}

loft_status loft_split_along(loft_tensor x, int axis, const int64_t *sizes, int count,
                             loft_tensor *parts) {
    LF_ENTER();
    if (count < 1 || !parts)
        return LF_FAIL(ARGUMENT, "it needs room for at least one part");
    loft_dims shape = loft_shape(x);
    bool fits = lf_check_axis(&axis, shape) && check_sizes(sizes, count, axis, shape);
    for (int64_t i = 0, start = 0; fits && i < count; i++) {
        int64_t size = sizes ? sizes[i] : shape.at[axis] / count;
        parts[i] = lf_take(x, axis, start, size, 1);
        start += size;
    }
    for (int i = 0; lf_status() && i < count; i++)
        parts[i] = LOFT_NONE;
    return lf_status();
}

typedef struct concatenation {
    int axis;
    int64_t starts[MOST_PARTS + 1]; /* of each part, and then the end */
} concatenation;

/* False with the error recorded. */
static bool line_up(concatenation *c, const loft_tensor *parts, int axis) {
    loft_dims first = loft_shape(parts[0]);
    if (lf_status() || !lf_check_axis(&axis, first))
        return false;
    *c = (concatenation){axis};
    for (int i = 0; i < MOST_PARTS; i++) {
        c->starts[i + 1] = c->starts[i];
        if (!parts[i].id)
            continue;
        loft_dims part = loft_shape(parts[i]);
        if (part.count != first.count ||
            !lf_dims_equal(lf_dims_without(part, axis), lf_dims_without(first, axis)))
            return LF_REFUSE(SHAPE, "the shapes %s and %s differ outside axis %d",
                             lf_dims_text(first).text, lf_dims_text(part).text, axis);
        c->starts[i + 1] += part.at[axis];
    }
    return true;
}

static piece place_of(const concatenation *c, int part) {
    return (piece){c->axis, c->starts[part], c->starts[part + 1] - c->starts[part], 1,
                   c->starts[MOST_PARTS]};
}

/* The result takes the memory order of its largest part, so padded images stay channels-last. */
static bool concat_shape(lf_op_call *call) {
    const concatenation *c = call->attrs;
    const lf_array *leader = call->in[0];
    for (int i = 1; i < MOST_PARTS && call->in[i]; i++)
        if (lf_distinct_elements(call->in[i]) > lf_distinct_elements(leader))
            leader = call->in[i];
    call->out[0] = lf_desc_of(leader);
    call->out[0].shape.at[c->axis] = c->starts[MOST_PARTS];
    return true;
}

static bool run_concat(const lf_op_call *call, lf_launch *launch) {
    for (int i = 0; i < MOST_PARTS && call->in[i]; i++) {
        piece p = place_of(call->attrs, i);
        lf_array place = piece_of(launch->out[0], &p);
        if (!lf_run_copy(call->op->name, call->in[i], &place, call->lanes))
            return false;
    }
    return true;
}

static loft_tensor concat_vjp(lf_vjp *vjp, int input) {
    piece p = place_of(vjp->attrs, input);
    return lf_take(vjp->g, p.axis, p.start, p.count, p.step);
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
    concatenation c;
    if (!line_up(&c, in, axis))
        return LOFT_NONE;
    return LF_RESULT(frame, lf_apply(__func__, &concat_op, LF_ATTRS_OF(c), in));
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

loft_tensor loft_pad_reflect(loft_tensor x, int axis, int64_t before, int64_t after) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    int64_t size = shape.at[axis];
    if (before < 0 || after < 0)
        LF_FAIL(ARGUMENT, "padding cannot be negative: use loft_slice");
    else if (before >= size || after >= size)
        LF_FAIL(SHAPE, "axis %d of %s is too short to reflect %" PRId64 " elements", axis,
                lf_dims_text(shape).text, before > after ? before : after);
    if (lf_status())
        return LOFT_NONE;
    loft_tensor parts[] = {loft_flip(lf_take(x, axis, 1, before, 1), axis), x,
                           loft_flip(lf_take(x, axis, size - 1 - after, after, 1), axis)};
    return LF_RESULT(frame, loft_concat(parts, 3, axis));
}
