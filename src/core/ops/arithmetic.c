/* Sums, products and quotients of broadcast operands. */
#include "core/backend/scalar.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

int64_t lf_distinct_elements(const lf_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        count *= array->stride[axis] ? array->shape[axis] : 1;
    return count;
}

static bool broadcast_inputs(const lf_op_call *call, loft_dims *shape) {
    *shape = LOFT_SCALAR;
    for (int i = 0; i < call->op->inputs; i++)
        if (!lf_broadcast(shape, lf_shape_of(call->in[i])))
            return LF_REFUSE(SHAPE, "the shapes %s and %s do not broadcast",
                             lf_dims_text(*shape).text, LF_SHAPE_TEXT(call->in[i]));
    return true;
}

/* The result takes the memory order of its largest operand, so images stay channels-last. */
bool lf_elementwise_shape(lf_op_call *call) {
    const lf_array *leader = call->in[0];
    for (int i = 1; i < call->op->inputs; i++) {
        const lf_array *x = call->in[i];
        if (x->rank > leader->rank ||
            (x->rank == leader->rank && lf_distinct_elements(x) > lf_distinct_elements(leader)))
            leader = x;
    }
    lf_tensor_desc *out = &call->out[0];
    lf_set_desc(out, leader);
    out->dtype = call->in[call->op->inputs - 1]->dtype;
    for (int i = 0; i < call->op->inputs; i++)
        if (call->in[i]->rank > 0 && !lf_has_shape(call->in[i], &out->shape))
            return broadcast_inputs(call, &out->shape);
    return true;
}

static bool is_whole(double number) {
    return fabs(number) < 0x1p63 && number == trunc(number);
}

static bool scaled_shape(lf_op_call *call) {
    const lf_map_attrs *map = &lf_kernel_attrs(call->attrs)->map;
    if (call->in[0]->dtype == LOFT_I64 && !(is_whole(map->a) && is_whole(map->b)))
        return LF_REFUSE(DTYPE, "int64 takes only whole numbers: cast it to a float type");
    return lf_elementwise_shape(call);
}

static bool has_shape_of_g(const lf_vjp *vjp, int input) {
    return lf_dims_equal(lf_input_desc(vjp, input)->shape, vjp->node->outputs[0].desc.shape);
}

/* The gradient `scale` g of an input, in one pass with its sum or with what it has gathered. */
static loft_tensor scaled_grad(lf_vjp *vjp, int input, double scale) {
    if (scale == 1)
        return vjp->g;
    if (!has_shape_of_g(vjp, input))
        return lf_sum_product_to(scale, vjp->g, LOFT_NONE, lf_input_desc(vjp, input)->shape);
    loft_tensor addend = lf_take_addend(vjp, input);
    return addend.id ? lf_add(addend, 1, vjp->g, scale) : lf_affine(vjp->g, scale, 0);
}

/* The same for `scale` g times another input. */
static loft_tensor product_grad(lf_vjp *vjp, int input, double scale, int other_input) {
    loft_tensor other = lf_saved_input(vjp, other_input);
    if (!has_shape_of_g(vjp, input))
        return lf_sum_product_to(scale, vjp->g, other, lf_input_desc(vjp, input)->shape);
    loft_tensor addend = lf_take_addend(vjp, input);
    return addend.id ? lf_add_product(1, addend, scale, vjp->g, other)
                     : lf_mul(scale, vjp->g, other);
}

static loft_tensor add_vjp(lf_vjp *vjp, int input) {
    return scaled_grad(vjp, input, input == 0 ? lf_map_of(vjp).a : lf_map_of(vjp).b);
}

static loft_tensor mul_vjp(lf_vjp *vjp, int input) {
    return product_grad(vjp, input, lf_map_of(vjp).a, 1 - input);
}

static loft_tensor add_product_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return scaled_grad(vjp, 0, lf_map_of(vjp).a);
    return product_grad(vjp, input, lf_map_of(vjp).b, input == 1 ? 2 : 1);
}

static loft_tensor weigh_vjp(lf_vjp *vjp, int input) {
    return lf_weigh(lf_map_of(vjp).a, vjp->g, lf_saved_input(vjp, 1 - input));
}

static loft_tensor hypot_vjp(lf_vjp *vjp, int input) {
    double factor = input == 0 ? lf_map_of(vjp).a : lf_map_of(vjp).b;
    loft_tensor share = lf_div_or_zero(lf_saved_input(vjp, input), lf_saved_output(vjp, 0));
    return lf_mul(factor * factor, lf_dying(share), vjp->g);
}

/* The slope in y is -(g (x / y)) / y. In that order, no derivative passes through 1 / y^2. */
static loft_tensor div_vjp(lf_vjp *vjp, int input) {
    loft_tensor g = vjp->g, y = lf_saved_input(vjp, 1);
    if (input == 1) {
        loft_tensor quotient = lf_saved_output(vjp, 0);
        g = lf_dying(has_shape_of_g(vjp, 1) ? lf_mul(-1, g, quotient)
                                            : lf_sum_product_to(-1, g, quotient, loft_shape(y)));
    }
    return LF_APPLY(vjp->node->op, LF_NO_ATTRS, g, y);
}

/* At x = 0, the slope in x is 0 if y is 0, and the slope in y is 0, as in PyTorch. Both are found
 * in float64: log(x) would magnify the rounding of y - 1, and x^y can underflow where its slope in
 * x does not. */
static loft_tensor pow_vjp(lf_vjp *vjp, int input) {
    loft_tensor x = loft_cast(lf_saved_input(vjp, 0), LOFT_F64);
    loft_tensor y = loft_cast(lf_saved_input(vjp, 1), LOFT_F64), slope;
    loft_tensor zero = lf_scalar_like(x, 0), one = lf_scalar_like(x, 1);
    loft_tensor at_zero = loft_equal(x, zero), g = loft_cast(vjp->g, LOFT_F64);
    if (input == 1) {
        slope = lf_weigh(1, lf_dying(lf_weigh(1, g, lf_dying(loft_pow(x, y)))),
                         lf_dying(loft_log(lf_dying(loft_where(at_zero, one, x)))));
    } else {
        loft_tensor base = loft_where(loft_minimum(at_zero, loft_equal(y, zero)), one, x);
        slope =
            lf_weigh(1, lf_dying(lf_weigh(1, g, y)), lf_dying(loft_pow(base, lf_affine(y, 1, -1))));
    }
    return loft_cast(slope, loft_dtype_of(vjp->g));
}

static const lf_op affine_op = {"affine",
                                1,
                                .reusable = IN(0),
                                .types = LF_NUMBERS,
                                .shape = scaled_shape,
                                .map = LF_MAP_AFFINE,
                                .vjp = add_vjp};
static const lf_op add_op = {"add",
                             2,
                             .reusable = IN(0) | IN(1),
                             .types = LF_NUMBERS,
                             .shape = scaled_shape,
                             .map = LF_MAP_ADD,
                             .vjp = add_vjp};
static const lf_op mul_op = {"mul",
                             2,
                             .reusable = IN(0) | IN(1),
                             .types = LF_NUMBERS,
                             .shape = scaled_shape,
                             .map = LF_MAP_MUL,
                             .vjp = mul_vjp,
                             .needs = {IN(1), IN(0)}};
static const lf_op add_product_op = {"add_product",
                                     3,
                                     .reusable = IN(0),
                                     .shape = lf_elementwise_shape,
                                     .map = LF_MAP_ADD_PRODUCT,
                                     .vjp = add_product_vjp,
                                     .needs = {0, IN(2), IN(1)}};
static const lf_op weigh_op = {"weigh",
                               2,
                               .reusable = IN(0) | IN(1),
                               .shape = lf_elementwise_shape,
                               .map = LF_MAP_WEIGH,
                               .vjp = weigh_vjp,
                               .needs = {IN(1), IN(0)}};
static const lf_op hypot_op = {"hypot",
                               2,
                               .shape = lf_elementwise_shape,
                               .map = LF_MAP_HYPOT,
                               .vjp = hypot_vjp,
                               .needs = {IN(0) | OUT(0), IN(1) | OUT(0)}};
static const lf_op div_op = {"div",
                             2,
                             .reusable = IN(0),
                             .shape = lf_elementwise_shape,
                             .map = LF_MAP_DIV,
                             .vjp = div_vjp,
                             .needs = {IN(1), IN(1) | OUT(0)}};
static const lf_op div_or_zero_op = {"div_or_zero",
                                     2,
                                     .shape = lf_elementwise_shape,
                                     .map = LF_MAP_DIV_OR_ZERO,
                                     .vjp = div_vjp,
                                     .needs = {IN(1), IN(1) | OUT(0)}};
static const lf_op pow_op = {"pow",
                             2,
                             .shape = lf_elementwise_shape,
                             .map = LF_MAP_POW,
                             .vjp = pow_vjp,
                             .needs = {IN(0) | IN(1), IN(0) | IN(1)}};

loft_tensor lf_affine(loft_tensor x, double a, double b) {
    return LF_APPLY(&affine_op, LF_MAP_ATTRS(.a = a, .b = b), x);
}

loft_tensor lf_add(loft_tensor x, double a, loft_tensor y, double b) {
    return LF_APPLY(&add_op, LF_MAP_ATTRS(.a = a, .b = b), x, y);
}

loft_tensor lf_mul(double a, loft_tensor x, loft_tensor y) {
    return LF_APPLY(&mul_op, LF_MAP_ATTRS(.a = a), x, y);
}

loft_tensor lf_add_product(double a, loft_tensor x, double b, loft_tensor y, loft_tensor z) {
    return LF_APPLY(&add_product_op, LF_MAP_ATTRS(.a = a, .b = b), x, y, z);
}

loft_tensor lf_weigh(double a, loft_tensor x, loft_tensor y) {
    return LF_APPLY(&weigh_op, LF_MAP_ATTRS(.a = a), x, y);
}

loft_tensor lf_hypot(double a, loft_tensor x, double b, loft_tensor y) {
    return LF_APPLY(&hypot_op, LF_MAP_ATTRS(.a = a, .b = b), x, y);
}

loft_tensor lf_div_or_zero(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&div_or_zero_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_add(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&add_op, LF_MAP_ATTRS(.a = 1, .b = 1), x, y);
}

loft_tensor loft_sub(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&add_op, LF_MAP_ATTRS(.a = 1, .b = -1), x, y);
}

loft_tensor loft_mul(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&mul_op, LF_MAP_ATTRS(.a = 1), x, y);
}

loft_tensor loft_div(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&div_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_pow(loft_tensor x, loft_tensor y) {
    return LF_APPLY(&pow_op, LF_NO_ATTRS, x, y);
}

loft_tensor loft_neg(loft_tensor x) {
    return LF_APPLY(&affine_op, LF_MAP_ATTRS(.a = -1), x);
}

loft_tensor loft_add_scalar(loft_tensor x, double y) {
    return LF_APPLY(&affine_op, LF_MAP_ATTRS(.a = 1, .b = y), x);
}

loft_tensor loft_mul_scalar(loft_tensor x, double y) {
    return LF_APPLY(&affine_op, LF_MAP_ATTRS(.a = y), x);
}

loft_tensor loft_div_scalar(loft_tensor x, double y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (loft_dtype_of(x) == LOFT_F32 && !lf_fits_float(y))
        return LF_RESULT(frame, lf_affine(x, 1 / y, 0));
    return LF_RESULT(frame, loft_div(x, lf_scalar_like(x, y)));
}

loft_tensor loft_square(loft_tensor x) {
    return LF_APPLY(&mul_op, LF_MAP_ATTRS(.a = 1), x, x);
}
