/* Elementwise functions of one tensor, and the activations. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "loft/ops.h"

#include <math.h>

static loft_tensor function_vjp(lf_vjp *vjp, int input);

/* One op for each function, which saves its input or its output. */
#define FUNCTION(name, function, saved)                                                            \
    {                                                                                              \
        name, 1, .reusable = IN(0), .shape = lf_elementwise_shape, .map = (function),              \
                 .vjp = function_vjp, .needs = {                                                   \
                     saved                                                                         \
                 }                                                                                 \
    }

static const lf_op power_op = FUNCTION("power", LF_MAP_POWER, IN(0));
static const lf_op clamp_op = FUNCTION("clamp", LF_MAP_CLAMP, IN(0) | OUT(0));
static const lf_op sqrt_op = FUNCTION("sqrt", LF_MAP_SQRT, OUT(0));
static const lf_op exp_op = FUNCTION("exp", LF_MAP_EXP, OUT(0));
static const lf_op expm1_op = FUNCTION("expm1", LF_MAP_EXPM1, IN(0));
static const lf_op log_op = FUNCTION("log", LF_MAP_LOG, IN(0));
static const lf_op log1p_op = FUNCTION("log1p", LF_MAP_LOG1P, IN(0));
static const lf_op sin_op = FUNCTION("sin", LF_MAP_SIN, IN(0));
static const lf_op cos_op = FUNCTION("cos", LF_MAP_COS, IN(0));
static const lf_op abs_op = FUNCTION("abs", LF_MAP_ABS, IN(0));
static const lf_op sign_op = FUNCTION("sign", LF_MAP_SIGN, 0);
static const lf_op tanh_op = FUNCTION("tanh", LF_MAP_TANH, OUT(0));
static const lf_op sigmoid_op = FUNCTION("sigmoid", LF_MAP_SIGMOID, OUT(0));
static const lf_op softplus_op = FUNCTION("softplus", LF_MAP_SOFTPLUS, IN(0));
static const lf_op erf_op = FUNCTION("erf", LF_MAP_ERF, IN(0));
static const lf_op relu_op = FUNCTION("relu", LF_MAP_RELU, OUT(0));

/* The slopes of ReLU and tanh, applied to a gradient. Both are linear in it. */
static loft_tensor slope_vjp(lf_vjp *vjp, int input) {
    loft_tensor y = lf_saved_input(vjp, 1);
    if (input == 0)
        return LF_APPLY(vjp->node->op, NULL, vjp->g, y);
    return lf_mul(-2, lf_dying(loft_mul(vjp->g, lf_saved_input(vjp, 0))), y);
}

static const lf_op gate_op = {"relu_slope",
                              2,
                              .constant = IN(1),
                              .reusable = IN(0),
                              .shape = lf_elementwise_shape,
                              .map = LF_MAP_GATE,
                              .vjp = slope_vjp,
                              .needs = {IN(1)}};
static const lf_op tanh_slope_op = {"tanh_slope",
                                    2,
                                    .reusable = IN(0),
                                    .shape = lf_elementwise_shape,
                                    .map = LF_MAP_TANH_SLOPE,
                                    .vjp = slope_vjp,
                                    .needs = {IN(1), IN(0) | IN(1)}};

static loft_tensor function_vjp(lf_vjp *vjp, int input) {
    loft_tensor g = vjp->g, x = lf_saved_input(vjp, input), y = lf_saved_output(vjp, 0);
    double a = vjp->attrs->a;
    switch (vjp->attrs->map) {
    case LF_MAP_POWER:
        return a == 0 ? LOFT_NONE : lf_mul(a, g, loft_pow_scalar(x, a - 1));
    case LF_MAP_CLAMP:
        return loft_where(loft_equal(x, y), g, lf_scalar_like(g, 0));
    case LF_MAP_SQRT:
        return (vjp->attrs->flag ? lf_div_or_zero : loft_div)(g, lf_affine(y, 2, 0));
    case LF_MAP_EXP:
        return loft_mul(g, y);
    case LF_MAP_EXPM1:
        return loft_mul(g, loft_exp(x));
    case LF_MAP_LOG:
        return loft_div(g, x);
    case LF_MAP_LOG1P:
        return loft_div(g, lf_affine(x, 1, 1));
    case LF_MAP_SIN:
        return loft_mul(g, loft_cos(x));
    case LF_MAP_COS:
        return lf_mul(-1, g, loft_sin(x));
    case LF_MAP_ABS:
        return loft_mul(g, loft_sign(loft_detach(x)));
    case LF_MAP_TANH:
        return LF_APPLY(&tanh_slope_op, NULL, lf_dying(g), y);
    case LF_MAP_SIGMOID:
        return loft_mul(g, loft_mul(y, lf_affine(y, -1, 1)));
    case LF_MAP_SOFTPLUS:
        return loft_mul(g, loft_sigmoid(x));
    case LF_MAP_ERF:
        return lf_mul(M_2_SQRTPI, g, loft_exp(lf_mul(-1, x, x)));
    case LF_MAP_RELU:
        return LF_APPLY(&gate_op, NULL, lf_dying(g), y);
    default: /* sign is flat */
        return LOFT_NONE;
    }
}

loft_tensor loft_pow_scalar(loft_tensor x, double y) {
    return LF_APPLY(&power_op, LF_ATTRS(.a = y), x);
}

loft_tensor loft_clamp(loft_tensor x, double low, double high) {
    if (!(low <= high))
        LF_FAIL(ARGUMENT, "the limits %g and %g are not in order", low, high);
    return LF_APPLY(&clamp_op, LF_ATTRS(.a = low, .b = high), x);
}

loft_tensor loft_sqrt(loft_tensor x) {
    return LF_APPLY(&sqrt_op, NULL, x);
}

loft_tensor lf_safe_sqrt(loft_tensor x) {
    return LF_APPLY(&sqrt_op, LF_ATTRS(.flag = true), x);
}

loft_tensor loft_exp(loft_tensor x) {
    return LF_APPLY(&exp_op, NULL, x);
}

loft_tensor loft_log(loft_tensor x) {
    return LF_APPLY(&log_op, NULL, x);
}

loft_tensor loft_log1p(loft_tensor x) {
    return LF_APPLY(&log1p_op, NULL, x);
}

loft_tensor loft_sin(loft_tensor x) {
    return LF_APPLY(&sin_op, NULL, x);
}

loft_tensor loft_cos(loft_tensor x) {
    return LF_APPLY(&cos_op, NULL, x);
}

loft_tensor loft_abs(loft_tensor x) {
    return LF_APPLY(&abs_op, NULL, x);
}

loft_tensor loft_sign(loft_tensor x) {
    return LF_APPLY(&sign_op, NULL, x);
}

loft_tensor loft_tanh(loft_tensor x) {
    return LF_APPLY(&tanh_op, NULL, x);
}

loft_tensor loft_sigmoid(loft_tensor x) {
    return LF_APPLY(&sigmoid_op, NULL, x);
}

loft_tensor loft_softplus(loft_tensor x) {
    return LF_APPLY(&softplus_op, NULL, x);
}

loft_tensor loft_relu(loft_tensor x) {
    return LF_APPLY(&relu_op, NULL, x);
}

static loft_tensor is_positive(loft_tensor x) {
    return loft_greater(x, lf_scalar_like(x, 0));
}

loft_tensor loft_leaky_relu(loft_tensor x, double slope) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_where(is_positive(x), x, lf_affine(x, slope, 0)));
}

/* The exponent is kept from overflowing where it is not used, or its slope would be NaN. */
loft_tensor loft_elu(loft_tensor x, double alpha) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor curve = LF_APPLY(&expm1_op, NULL, loft_clamp(x, -INFINITY, 0));
    return LF_RESULT(frame, loft_where(is_positive(x), x, lf_affine(curve, alpha, 0)));
}

loft_tensor loft_gelu(loft_tensor x) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor erf = LF_APPLY(&erf_op, NULL, lf_affine(x, M_SQRT1_2, 0));
    return LF_RESULT(frame, lf_add_product(0.5, x, 0.5, x, erf));
}

loft_tensor loft_silu(loft_tensor x) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, loft_mul(x, loft_sigmoid(x)));
}
