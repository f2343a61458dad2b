/* GELU, exact and with a tanh. A slope op multiplies a gradient by a derivative at x, of the order
 * a, so a graph saves those two and no derivative. */
#include "core/backend/scalar.h"
#include "core/graph/handle.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

/* The inputs of a slope op. */
enum {
    G,
    X
};

static loft_tensor exact_slope(loft_tensor g, loft_tensor x, double order);
static loft_tensor tanh_slope(loft_tensor g, loft_tensor x, double order);

static loft_tensor slope_vjp(lf_vjp *vjp, int input) {
    loft_tensor (*slope)(loft_tensor, loft_tensor, double) =
        vjp->node->op->map == LF_MAP_GELU_SLOPE ? exact_slope : tanh_slope;
    loft_tensor x = lf_saved_input(vjp, X);
    if (input == G)
        return slope(vjp->g, x, lf_map_of(vjp).a);
    return slope(lf_dying(loft_mul(vjp->g, lf_saved_input(vjp, G))), x, lf_map_of(vjp).a + 1);
}

static loft_tensor exact_vjp(lf_vjp *vjp, int input) {
    return exact_slope(lf_dying(vjp->g), lf_saved_input(vjp, input), lf_map_of(vjp).a + 1);
}

/* GELU's derivative of the order a. */
static const lf_op exact_op = {"gelu",
                               1,
                               .reusable = IN(0),
                               .shape = lf_elementwise_shape,
                               .map = LF_MAP_GELU,
                               .vjp = exact_vjp,
                               .needs = {IN(0)}};

static void compose_exact_slope(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    double order = lf_kernel_attrs(call->attrs)->map.a;
    out[0] = loft_mul(in[G], LF_APPLY(&exact_op, LF_MAP_ATTRS(.a = order), in[X]));
}

static const lf_op exact_slope_op = {"gelu_slope",
                                     2,
                                     .reusable = IN(G),
                                     .shape = lf_elementwise_shape,
                                     .map = LF_MAP_GELU_SLOPE,
                                     .vjp = slope_vjp,
                                     .needs = {IN(X), IN(G) | IN(X)},
                                     .composite = compose_exact_slope};

static loft_tensor exact_slope(loft_tensor g, loft_tensor x, double order) {
    return LF_APPLY(&exact_slope_op, LF_MAP_ATTRS(.a = order), g, x);
}

loft_tensor loft_gelu(loft_tensor x) {
    return LF_APPLY(&exact_op, LF_MAP_ATTRS(.a = 0), x);
}

/* The letters of lf_tanh_gelu. They are float64, since the sigmoid magnifies the rounding of z. */
typedef struct logit {
    loft_tensor x, near, cubic, z;
} logit;

static logit logit_of(loft_tensor x) {
    logit l = {loft_cast(x, LOFT_F64)};
    l.near = loft_clamp(l.x, -LF_TANH_GELU_MOST, LF_TANH_GELU_MOST);
    l.cubic = lf_mul(LF_TANH_GELU_CUBIC, l.near, l.near);
    l.z = loft_mul(l.near, loft_add_scalar(l.cubic, LF_TANH_GELU_LINEAR));
    return l;
}

static void compose_tanh(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    logit l = logit_of(in[0]);
    out[0] = loft_cast(lf_weigh(1, l.x, loft_sigmoid(l.z)), call->out[0].dtype);
}

static void compose_tanh_curvature(const loft_tensor *in, const lf_op_call *call,
                                   loft_tensor *out) {
    logit l = logit_of(in[X]);
    loft_tensor rise = lf_affine(l.cubic, 3, LF_TANH_GELU_LINEAR);
    loft_tensor slope = loft_mul(loft_sigmoid(l.z), loft_sigmoid(loft_neg(l.z)));
    loft_tensor lean = loft_mul(l.near, loft_tanh(loft_mul_scalar(l.z, 0.5)));
    loft_tensor bend = lf_add_product(1, lf_add(rise, 2, l.cubic, 6), -1, lean, loft_square(rise));
    out[0] = loft_mul(in[G], loft_cast(loft_mul(slope, bend), call->out[0].dtype));
}

static const lf_op tanh_slope_op = {"gelu_tanh_slope",
                                    2,
                                    .reusable = IN(G),
                                    .shape = lf_elementwise_shape,
                                    .map = LF_MAP_TANH_GELU_SLOPE,
                                    .vjp = slope_vjp,
                                    .needs = {IN(X), IN(G) | IN(X)}};
static const lf_op tanh_curvature_op = {"gelu_tanh_slope",
                                        2,
                                        .reusable = IN(G),
                                        .shape = lf_elementwise_shape,
                                        .map = LF_MAP_TANH_GELU_SLOPE,
                                        .composite = compose_tanh_curvature};

static loft_tensor tanh_slope(loft_tensor g, loft_tensor x, double order) {
    return LF_APPLY(order == 1 ? &tanh_slope_op : &tanh_curvature_op, LF_MAP_ATTRS(.a = order), g,
                    x);
}

static loft_tensor tanh_vjp(lf_vjp *vjp, int input) {
    return tanh_slope(lf_dying(vjp->g), lf_saved_input(vjp, input), 1);
}

static const lf_op tanh_op = {"gelu_tanh",
                              1,
                              .reusable = IN(0),
                              .shape = lf_elementwise_shape,
                              .map = LF_MAP_TANH_GELU,
                              .vjp = tanh_vjp,
                              .needs = {IN(0)},
                              .composite = compose_tanh};

loft_tensor loft_gelu_tanh(loft_tensor x) {
    return LF_APPLY(&tanh_op, LF_NO_ATTRS, x);
}
