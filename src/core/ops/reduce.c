/* Reductions over axes, and what is built of them. */
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

loft_dims lf_reduced_shape(loft_dims shape, int axes, bool keep_axes) {
    loft_dims reduced = LOFT_SCALAR;
    for (int axis = 0; axis < shape.count; axis++)
        if (keep_axes || !(axes >> axis & 1))
            reduced.at[reduced.count++] = axes >> axis & 1 ? 1 : shape.at[axis];
    return reduced;
}

static double reduced_count(loft_dims shape, int axes) {
    double count = 1;
    for (int axis = 0; axis < shape.count; axis++)
        count *= axes >> axis & 1 ? (double)shape.at[axis] : 1;
    return count;
}

typedef struct reduction {
    int axes;             /* a bit set */
    loft_dims shape;      /* of the result, with or without them */
    double scale, offset; /* of a sum or a length */
} reduction;

static bool reduction_shape(lf_op_call *call) {
    const reduction *r = call->attrs;
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype, r->shape);
    return true;
}

/* The kernel wants the result with every axis. */
static bool run_reduction(const lf_op_call *call, lf_launch *launch) {
    const reduction *r = call->attrs;
    lf_tensor_desc kept = lf_desc_in(LF_DENSE, call->out[0].dtype,
                                     lf_reduced_shape(lf_shape_of(call->in[0]), r->axes, true));
    kept.device = call->out[0].device;
    lf_array out;
    lf_lay_out(&out, &kept);
    out.data = launch->out[0]->data;
    out.lane_stride = launch->out[0]->lane_stride;
    lf_launch with_axes = *launch;
    with_axes.out[0] = &out;
    with_axes.attrs = &(lf_attrs){.sum = {r->scale, r->offset}};
    return lf_run(call->op->name, &with_axes);
}

/* A result, or its gradient, in a shape that broadcasts to the input's. */
static loft_tensor with_axes(const lf_vjp *vjp, loft_tensor result, loft_dims input_shape) {
    const reduction *r = vjp->attrs;
    loft_dims kept = lf_reduced_shape(input_shape, r->axes, true);
    int leading_axes = (1 << (kept.count - r->shape.count)) - 1; /* which broadcasting adds */
    bool is_aligned = (r->axes & leading_axes) == leading_axes;
    return is_aligned ? result : loft_reshape(result, kept);
}

static bool sum_shape(lf_op_call *call) {
    const reduction *r = call->attrs;
    if (call->in[0]->dtype == LOFT_I64 && (call->in[1] || r->scale != 1))
        return LF_REFUSE(DTYPE, "it takes float32 or float64, not int64");
    return reduction_shape(call);
}

static bool is_sum_of_squares(const lf_node *node) {
    const lf_ref *x = &node->inputs[0], *y = &node->inputs[1];
    return x->node == y->node && x->output == y->output && x->value == y->value;
}

/* In a sum of squares, the first input takes the gradient of both. */
static loft_tensor sum_vjp(lf_vjp *vjp, int input) {
    bool is_square = is_sum_of_squares(vjp->node);
    if (is_square && input == 1)
        return LOFT_NONE;
    loft_tensor x = lf_saved_input(vjp, 0), y = lf_saved_input(vjp, 1);
    loft_dims shape = input == 0 ? lf_input_desc(vjp, 0)->shape : loft_shape(x);
    loft_tensor g = with_axes(vjp, vjp->g, shape);
    const reduction *r = vjp->attrs;
    if (input == 1)
        return lf_mul(r->scale, x, g);
    if (y.id)
        g = lf_mul(is_square ? 2 * r->scale : r->scale, g, y);
    else if (r->scale != 1)
        g = lf_affine(g, r->scale, 0);
    return loft_expand(g, shape);
}

static const lf_op sum_op = {"sum",
                             2,
                             .optional = IN(1),
                             .types = LF_NUMBERS,
                             .shape = sum_shape,
                             .run = run_reduction,
                             .kernel = LF_KERNEL_SUM,
                             .vjp = sum_vjp,
                             .needs = {IN(1), IN(0)}};

loft_tensor lf_sum_axes(double scale, loft_tensor x, loft_tensor y, int axes, bool keep_axes) {
    loft_dims shape = lf_reduced_shape(loft_shape(x), axes, keep_axes);
    return LF_APPLY(&sum_op, LF_ATTRS(reduction, axes, shape, scale), x, y);
}

loft_tensor lf_sum_product_to(double scale, loft_tensor x, loft_tensor y, loft_dims shape) {
    loft_dims whole = loft_shape(x);
    if (!lf_broadcasts_to(shape, whole))
        LF_FAIL(SHAPE, "a gradient of the shape %s came for a tensor of the shape %s",
                lf_dims_text(whole).text, lf_dims_text(shape).text);
    int axes = 0, leading = whole.count - shape.count;
    for (int axis = 0; axis < whole.count && !lf_status(); axis++)
        axes |= (axis < leading || shape.at[axis - leading] != whole.at[axis]) << axis;
    return LF_APPLY(&sum_op, LF_ATTRS(reduction, axes, shape, scale), x, y);
}

loft_tensor lf_sum_to(loft_tensor x, loft_dims shape) {
    return lf_dims_equal(loft_shape(x), shape) ? x : lf_sum_product_to(1, x, LOFT_NONE, shape);
}

/* x / length is in range wherever x is. */
static loft_tensor length_vjp(lf_vjp *vjp, int input) {
    const reduction *r = vjp->attrs;
    loft_tensor direction = lf_div_or_zero(lf_saved_input(vjp, input), lf_saved_output(vjp, 0));
    return lf_mul(r->scale, lf_dying(direction), vjp->g);
}

static const lf_op length_op = {"length",
                                1,
                                .shape = reduction_shape,
                                .run = run_reduction,
                                .kernel = LF_KERNEL_LENGTH,
                                .vjp = length_vjp,
                                .needs = {IN(0) | OUT(0)}};

loft_tensor lf_length(double scale, loft_tensor x, int axes, double offset) {
    loft_dims shape = lf_reduced_shape(loft_shape(x), axes, true);
    return LF_APPLY(&length_op, LF_ATTRS(reduction, axes, shape, scale, offset), x);
}

static bool check_not_empty(const lf_array *x, int axes) {
    if (reduced_count(lf_shape_of(x), axes) > 0)
        return true;
    return LF_REFUSE(SHAPE, "an empty axis of %s has no maximum or minimum", LF_SHAPE_TEXT(x));
}

static bool extreme_shape(lf_op_call *call) {
    const reduction *r = call->attrs;
    return check_not_empty(call->in[0], r->axes) && reduction_shape(call);
}

static loft_tensor extreme_vjp(lf_vjp *vjp, int input) {
    const lf_tensor_desc *desc = lf_input_desc(vjp, input);
    loft_tensor top = with_axes(vjp, lf_saved_output(vjp, 0), desc->shape);
    loft_tensor wins = loft_cast(loft_equal(lf_saved_input(vjp, 0), top), desc->dtype);
    const reduction *r = vjp->attrs;
    loft_tensor winners = lf_sum_axes(1, wins, LOFT_NONE, r->axes, true);
    return loft_mul(wins, loft_div(with_axes(vjp, vjp->g, desc->shape), winners));
}

static const lf_op max_op = {"max",
                             1,
                             .types = LF_NUMBERS,
                             .shape = extreme_shape,
                             .run = run_reduction,
                             .kernel = LF_KERNEL_MAX,
                             .vjp = extreme_vjp,
                             .needs = {IN(0) | OUT(0)}};
static const lf_op min_op = {"min",
                             1,
                             .types = LF_NUMBERS,
                             .shape = extreme_shape,
                             .run = run_reduction,
                             .kernel = LF_KERNEL_MIN,
                             .vjp = extreme_vjp,
                             .needs = {IN(0) | OUT(0)}};

/* 0 with the error recorded, for which the op that follows does nothing. */
static int axes_of(loft_tensor x, loft_dims axes) {
    int set = lf_axis_set(axes, loft_shape(x));
    return set < 0 ? 0 : set;
}

static int float_axes_of(loft_tensor x, loft_dims axes) {
    if (!lf_is_float_type(loft_dtype_of(x)))
        LF_FAIL(DTYPE, "it takes float32 or float64, not %s", lf_dtype_name(loft_dtype_of(x)));
    return axes_of(x, axes);
}

loft_tensor loft_sum_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_ENTER();
    return lf_sum_axes(1, x, LOFT_NONE, axes_of(x, axes), keep_axes);
}

loft_tensor loft_mean_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_ENTER();
    int set = float_axes_of(x, axes);
    return lf_sum_axes(1 / reduced_count(loft_shape(x), set), x, LOFT_NONE, set, keep_axes);
}

/* x less its mean. The second mean is what rounding took from the first, which can exceed the
 * deviations. Any constant would serve as the first, so it has no graph. */
static loft_tensor centre(loft_tensor x, loft_dims axes) {
    loft_tensor rough = loft_sub(x, loft_mean_over(loft_detach(x), axes, true));
    loft_tensor remainder = loft_mean_over(rough, axes, true);
    return loft_sub(lf_dying(rough), remainder);
}

loft_tensor lf_standardise(loft_tensor x, loft_dims axes, double eps, loft_tensor *deviation) {
    int set = axes_of(x, axes);
    loft_tensor centred = centre(x, axes);
    *deviation = lf_length(1 / reduced_count(loft_shape(x), set), centred, set, eps);
    return loft_div(centred, *deviation);
}

loft_tensor loft_var_over(loft_tensor x, loft_dims axes, int correction, bool keep_axes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int set = axes_of(x, axes);
    loft_tensor deviation = centre(x, axes);
    double divisor = fmax(0, reduced_count(loft_shape(x), set) - correction);
    return LF_RESULT(frame, lf_sum_axes(1 / divisor, deviation, deviation, set, keep_axes));
}

loft_tensor loft_std_over(loft_tensor x, loft_dims axes, int correction, bool keep_axes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int set = axes_of(x, axes);
    double divisor = fmax(0, reduced_count(loft_shape(x), set) - correction);
    loft_tensor deviation = lf_length(1 / divisor, centre(x, axes), set, 0);
    return LF_RESULT(frame,
                     loft_reshape(deviation, lf_reduced_shape(loft_shape(x), set, keep_axes)));
}

static loft_tensor extreme_over(const lf_op *op, loft_tensor x, loft_dims axes, bool keep_axes) {
    int set = axes_of(x, axes);
    loft_dims shape = lf_reduced_shape(loft_shape(x), set, keep_axes);
    return LF_APPLY(op, LF_ATTRS(reduction, set, shape), x);
}

loft_tensor loft_max_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_ENTER();
    return extreme_over(&max_op, x, axes, keep_axes);
}

/* Numbers in the opposite order. Unlike -x, -x - 1 exists for every int64. */
static loft_tensor mirrored(loft_tensor x) {
    return lf_affine(x, -1, loft_dtype_of(x) == LOFT_I64 ? -1 : 0);
}

loft_tensor loft_min_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (loft_dtype_of(x) == LOFT_I64)
        return LF_RESULT(frame, mirrored(loft_max_over(mirrored(x), axes, keep_axes)));
    return LF_RESULT(frame, extreme_over(&min_op, x, axes, keep_axes));
}

loft_tensor loft_sum(loft_tensor x) {
    LF_ENTER();
    return loft_sum_over(x, LOFT_ALL_AXES, false);
}

loft_tensor loft_mean(loft_tensor x) {
    LF_ENTER();
    return loft_mean_over(x, LOFT_ALL_AXES, false);
}

loft_tensor loft_max(loft_tensor x) {
    LF_ENTER();
    return loft_max_over(x, LOFT_ALL_AXES, false);
}

loft_tensor loft_min(loft_tensor x) {
    LF_ENTER();
    return loft_min_over(x, LOFT_ALL_AXES, false);
}

lf_attrs lf_along(loft_tensor x, int axis) {
    lf_check_axis(&axis, loft_shape(x));
    return (lf_attrs){.along = {axis}};
}

static bool argmax_shape(lf_op_call *call) {
    int axis = lf_kernel_attrs(call->attrs)->along.axis;
    loft_dims shape = lf_shape_of(call->in[0]);
    shape.at[axis] = 1;
    call->out[0] = lf_desc_in(LF_DENSE, LOFT_I64, shape);
    return check_not_empty(call->in[0], 1 << axis);
}

static const lf_op argmax_op = {"argmax", 1, .types = LF_NUMBERS, .shape = argmax_shape,
                                .kernel = LF_KERNEL_ARGMAX};

loft_tensor loft_argmax(loft_tensor x, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_attrs along = lf_along(x, axis);
    return LF_RESULT(frame, loft_squeeze(LF_APPLY(&argmax_op, LF_ATTRS_OF(along), x), axis));
}

loft_tensor loft_argmin(loft_tensor x, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_argmax(mirrored(loft_detach(x)), axis));
}

static bool cumsum_shape(lf_op_call *call) {
    call->out[0] = lf_desc_of(call->in[0]);
    return true;
}

static loft_tensor cumsum_vjp(lf_vjp *vjp, int input) {
    (void)input;
    lf_attrs reversed = *lf_kernel_attrs(vjp->attrs);
    reversed.along.from_end = !reversed.along.from_end;
    return LF_APPLY(vjp->node->op, LF_ATTRS_OF(reversed), vjp->g);
}

static const lf_op cumsum_op = {
    "cumsum",         1, .types = LF_NUMBERS, .shape = cumsum_shape, .kernel = LF_KERNEL_CUMSUM,
    .vjp = cumsum_vjp};

loft_tensor loft_cumsum(loft_tensor x, int axis) {
    LF_ENTER();
    lf_attrs along = lf_along(x, axis);
    return LF_APPLY(&cumsum_op, LF_ATTRS_OF(along), x);
}
