/* Elementwise functions of one tensor, and the activations. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

#include <math.h>

/* The slopes of ReLU, tanh and the sigmoid, applied to a gradient g. All are linear in it. The last
 * two are read from x, since a formula in y would give 0 in the tails. */
static loft_tensor apply_slope_again(const lf_vjp *vjp) {
    loft_tensor in[3] = {vjp->g};
    for (int i = 1; i < vjp->node->input_count; i++)
        in[i] = lf_saved_input(vjp, i);
    return lf_apply(__func__, vjp->node->op, vjp->node->attrs, in);
}

static loft_tensor gate_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return apply_slope_again(vjp);
}

/* The inputs are g, x and y. It is differentiated as g (1 - y^2), which the kernel never forms. */
static loft_tensor tanh_slope_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return apply_slope_again(vjp);
    return lf_mul(-2, lf_dying(loft_mul(vjp->g, lf_saved_input(vjp, 0))), lf_saved_input(vjp, 2));
}

/* The curvature is the slope times 1 - 2 y, which is -tanh(x / 2). */
static loft_tensor sigmoid_slope_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return apply_slope_again(vjp);
    loft_tensor lean = loft_tanh(lf_affine(lf_saved_input(vjp, 1), 0.5, 0));
    return lf_mul(-1, lf_dying(loft_mul(vjp->g, lf_saved_output(vjp, 0))), lean);
}

static const lf_op gate_op = {"relu_slope",
                              2,
                              .constant = IN(1),
                              .reusable = IN(0),
                              .shape = lf_elementwise_shape,
                              .map = LF_MAP_GATE,
                              .vjp = gate_vjp,
                              .needs = {IN(1)}};
static const lf_op leak_op = {"leak",
                              2,
                              .constant = IN(1),
                              .reusable = IN(0),
                              .shape = lf_elementwise_shape,
                              .map = LF_MAP_LEAK,
                              .vjp = gate_vjp,
                              .needs = {IN(1)}};
static const lf_op tanh_slope_op = {"tanh_slope",
                                    3,
                                    .constant = IN(1),
                                    .reusable = IN(0),
                                    .shape = lf_elementwise_shape,
                                    .map = LF_MAP_TANH_SLOPE,
                                    .vjp = tanh_slope_vjp,
                                    .needs = {IN(1) | IN(2), 0, IN(0) | IN(2)}};
static const lf_op sigmoid_slope_op = {"sigmoid_slope",
                                       2,
                                       .reusable = IN(0),
                                       .shape = lf_elementwise_shape,
                                       .map = LF_MAP_TANH_SLOPE,
                                       .vjp = sigmoid_slope_vjp,
                                       .needs = {IN(1), IN(1) | OUT(0)}};

/* SiLU's curvature is s (2 - x tanh(x / 2)), where s is the sigmoid's slope. */
static loft_tensor silu_slope_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return apply_slope_again(vjp);
    loft_tensor x = lf_saved_input(vjp, 1), both = loft_mul(vjp->g, lf_saved_input(vjp, 0));
    loft_tensor bend = lf_affine(loft_mul(x, loft_tanh(lf_affine(x, 0.5, 0))), -1, 2);
    return lf_weigh(1, LF_APPLY(&sigmoid_slope_op, LF_MAP_ATTRS(.a = 0.25, .b = 0.5), both, x),
                    bend);
}

/* ELU's curvature is its slope below 0, and 0 above. */
static loft_tensor elu_slope_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return apply_slope_again(vjp);
    return LF_APPLY(vjp->node->op, LF_MAP_ATTRS(.a = lf_map_of(vjp).a),
                    lf_dying(loft_mul(vjp->g, lf_saved_input(vjp, 0))), lf_saved_input(vjp, 1));
}

static loft_tensor times_sine_vjp(lf_vjp *vjp, int input);

/* An op of a gradient g and a point x, whose derivative in x reads both. */
#define SLOPE(name, its_map, its_vjp)                                                              \
    static const lf_op name##_op = {#name,                                                         \
                                    2,                                                             \
                                    .reusable = IN(0),                                             \
                                    .shape = lf_elementwise_shape,                                 \
                                    .map = (its_map),                                              \
                                    .vjp = (its_vjp),                                              \
                                    .needs = {IN(1), IN(0) | IN(1)}}

SLOPE(silu_slope, LF_MAP_SILU_SLOPE, silu_slope_vjp);
SLOPE(elu_slope, LF_MAP_ELU_SLOPE, elu_slope_vjp);
SLOPE(times_sin, LF_MAP_TIMES_SIN, times_sine_vjp);
SLOPE(times_cos, LF_MAP_TIMES_COS, times_sine_vjp);

static loft_tensor times_sine_vjp(lf_vjp *vjp, int input) {
    if (input == 0)
        return apply_slope_again(vjp);
    bool is_sine = vjp->node->op == &times_sin_op;
    double a = lf_map_of(vjp).a;
    return LF_APPLY(is_sine ? &times_cos_op : &times_sin_op, LF_MAP_ATTRS(.a = is_sine ? a : -a),
                    lf_dying(loft_mul(vjp->g, lf_saved_input(vjp, 0))), lf_saved_input(vjp, 1));
}

/* What the derivative of y = f(x) is given: y's gradient g, whichever of x and y the op saves, and
 * the op's constant a if it has one. */
typedef struct point {
    loft_tensor g, x, y;
    double a;
} point;

static loft_tensor power_vjp(point p) {
    return p.a == 0 ? LOFT_NONE : lf_mul(p.a, p.g, loft_pow_scalar(p.x, p.a - 1));
}

static loft_tensor one_minus_power_vjp(point p) {
    return p.a == 0 ? LOFT_NONE : loft_neg(power_vjp(p));
}

static loft_tensor clamp_vjp(point p) {
    return loft_where(loft_equal(p.x, p.y), p.g, lf_scalar_like(p.g, 0));
}

static loft_tensor sqrt_vjp(point p) {
    return loft_div(p.g, lf_affine(p.y, 2, 0));
}

static loft_tensor safe_sqrt_vjp(point p) {
    return lf_div_or_zero(p.g, lf_affine(p.y, 2, 0));
}

static loft_tensor rsqrt_vjp(point p) {
    return lf_mul(-0.5, lf_dying(loft_pow_scalar(p.y, 3)), p.g);
}

static loft_tensor exp_vjp(point p) {
    return loft_mul(p.g, p.y);
}

static loft_tensor elu_vjp(point p) {
    return LF_APPLY(&elu_slope_op, LF_MAP_ATTRS(.a = p.a, .b = 1), lf_dying(p.g), p.x);
}

static loft_tensor silu_vjp(point p) {
    return LF_APPLY(&silu_slope_op, LF_NO_ATTRS, lf_dying(p.g), p.x);
}

static loft_tensor log_vjp(point p) {
    return loft_div(p.g, p.x);
}

static loft_tensor log1p_vjp(point p) {
    return loft_div(p.g, lf_affine(p.x, 1, 1));
}

static loft_tensor sin_vjp(point p) {
    return LF_APPLY(&times_cos_op, LF_MAP_ATTRS(.a = 1), lf_dying(p.g), p.x);
}

static loft_tensor cos_vjp(point p) {
    return LF_APPLY(&times_sin_op, LF_MAP_ATTRS(.a = -1), lf_dying(p.g), p.x);
}

static loft_tensor bell(loft_tensor x);

static loft_tensor erf_vjp(point p) {
    return lf_mul(M_2_SQRTPI, lf_dying(bell(p.x)), p.g);
}

static loft_tensor bell_vjp(point p) {
    return lf_mul(-2, lf_dying(lf_weigh(1, p.x, p.y)), p.g);
}

static loft_tensor abs_vjp(point p) {
    return loft_mul(p.g, loft_sign(loft_detach(p.x)));
}

static loft_tensor sign_vjp(point p) {
    (void)p;
    return LOFT_NONE; /* zero */
}

static loft_tensor floor_vjp(point p) {
    return sign_vjp(p);
}

static loft_tensor tanh_vjp(point p) {
    return LF_APPLY(&tanh_slope_op, LF_MAP_ATTRS(.a = 1, .b = 1), lf_dying(p.g), p.x, p.y);
}

/* The sigmoid is (1 + tanh(x / 2)) / 2. */
static loft_tensor sigmoid_vjp(point p) {
    return LF_APPLY(&sigmoid_slope_op, LF_MAP_ATTRS(.a = 0.25, .b = 0.5), lf_dying(p.g), p.x);
}

static loft_tensor softplus_vjp(point p) {
    return lf_weigh(1, p.g, lf_dying(loft_sigmoid(p.x)));
}

static loft_tensor relu_vjp(point p) {
    return LF_APPLY(&gate_op, LF_NO_ATTRS, lf_dying(p.g), p.y);
}

typedef struct function {
    lf_op op;
    loft_tensor (*vjp)(point p);
} function;

static loft_tensor function_vjp(lf_vjp *vjp, int input) {
    const function *f = (const function *)vjp->node->op;
    return f->vjp((point){vjp->g, lf_saved_input(vjp, input), lf_saved_output(vjp, 0),
                          vjp->attrs ? lf_map_of(vjp).a : 0});
}

/* Defines name_op, whose derivative is name_vjp. A function without one does not compile. */
#define FUNCTION(name, its_map, saved)                                                             \
    static const function name##_op = {{#name, 1, .reusable = IN(0),                               \
                                        .shape = lf_elementwise_shape, .map = (its_map),           \
                                        .vjp = function_vjp, .needs = {saved}},                    \
                                       name##_vjp}

FUNCTION(power, LF_MAP_POWER, IN(0));
FUNCTION(one_minus_power, LF_MAP_ONE_MINUS_POWER, IN(0));
FUNCTION(clamp, LF_MAP_CLAMP, IN(0) | OUT(0));
FUNCTION(sqrt, LF_MAP_SQRT, OUT(0));
FUNCTION(safe_sqrt, LF_MAP_SQRT, OUT(0));
FUNCTION(rsqrt, LF_MAP_RSQRT, OUT(0));
FUNCTION(exp, LF_MAP_EXP, OUT(0));
FUNCTION(elu, LF_MAP_ELU, IN(0));
FUNCTION(silu, LF_MAP_SILU, IN(0));
FUNCTION(log, LF_MAP_LOG, IN(0));
FUNCTION(log1p, LF_MAP_LOG1P, IN(0));
FUNCTION(sin, LF_MAP_SIN, IN(0));
FUNCTION(cos, LF_MAP_COS, IN(0));
FUNCTION(erf, LF_MAP_ERF, IN(0));
FUNCTION(bell, LF_MAP_BELL, IN(0) | OUT(0));
FUNCTION(floor, LF_MAP_FLOOR, 0);
FUNCTION(abs, LF_MAP_ABS, IN(0));
FUNCTION(sign, LF_MAP_SIGN, 0);
FUNCTION(tanh, LF_MAP_TANH, IN(0) | OUT(0));
FUNCTION(sigmoid, LF_MAP_SIGMOID, IN(0));
FUNCTION(softplus, LF_MAP_SOFTPLUS, IN(0));
FUNCTION(relu, LF_MAP_RELU, OUT(0));

loft_tensor loft_pow_scalar(loft_tensor x, double y) {
    return LF_APPLY(&power_op.op, LF_MAP_ATTRS(.a = y), x);
}

loft_tensor lf_one_minus_power(loft_tensor x, double a) {
    return LF_APPLY(&one_minus_power_op.op, LF_MAP_ATTRS(.a = a), x);
}

loft_tensor loft_clamp(loft_tensor x, double low, double high) {
    if (!(low <= high))
        LF_FAIL(ARGUMENT, "the limits %g and %g are not in order", low, high);
    return LF_APPLY(&clamp_op.op, LF_MAP_ATTRS(.a = low, .b = high), x);
}

loft_tensor loft_sqrt(loft_tensor x) {
    return LF_APPLY(&sqrt_op.op, LF_NO_ATTRS, x);
}

loft_tensor lf_safe_sqrt(loft_tensor x) {
    return LF_APPLY(&safe_sqrt_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_rsqrt(loft_tensor x) {
    return LF_APPLY(&rsqrt_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_exp(loft_tensor x) {
    return LF_APPLY(&exp_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_log(loft_tensor x) {
    return LF_APPLY(&log_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_log1p(loft_tensor x) {
    return LF_APPLY(&log1p_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_sin(loft_tensor x) {
    return LF_APPLY(&sin_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_cos(loft_tensor x) {
    return LF_APPLY(&cos_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_erf(loft_tensor x) {
    return LF_APPLY(&erf_op.op, LF_NO_ATTRS, x);
}

static loft_tensor bell(loft_tensor x) {
    return LF_APPLY(&bell_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_floor(loft_tensor x) {
    return LF_APPLY(&floor_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_abs(loft_tensor x) {
    return LF_APPLY(&abs_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_sign(loft_tensor x) {
    return LF_APPLY(&sign_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_tanh(loft_tensor x) {
    return LF_APPLY(&tanh_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_sigmoid(loft_tensor x) {
    return LF_APPLY(&sigmoid_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_softplus(loft_tensor x) {
    return LF_APPLY(&softplus_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_relu(loft_tensor x) {
    return LF_APPLY(&relu_op.op, LF_NO_ATTRS, x);
}

loft_tensor loft_leaky_relu(loft_tensor x, double slope) {
    if (slope == 0) /* or -inf would give NaN */
        return LF_APPLY(&relu_op.op, LF_NO_ATTRS, x);
    return LF_APPLY(&leak_op, LF_MAP_ATTRS(.a = slope), x, x);
}

loft_tensor loft_elu(loft_tensor x, double alpha) {
    return LF_APPLY(&elu_op.op, LF_MAP_ATTRS(.a = alpha), x);
}

loft_tensor loft_silu(loft_tensor x) {
    return LF_APPLY(&silu_op.op, LF_NO_ATTRS, x);
}
