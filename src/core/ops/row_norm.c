/* Layer and RMS norm: one op for the result, and one for each of two derivatives. Each measures the
 * rows of x again, and so saves only its inputs. core/backend/backend.h has the formulas. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

/* The inputs of the norm itself, and the outputs of its first derivative. */
enum {
    X,
    GAMMA,
    BETA,
    OPERANDS
};

/* The outputs of its second derivative. */
enum {
    FOR_X,
    FOR_G,
    FOR_GAMMA
};

#define ALL_DENSE                                                                                  \
    { LF_DENSE, LF_DENSE, LF_DENSE, LF_DENSE, LF_DENSE, LF_DENSE, LF_DENSE }

static loft_tensor mean(loft_tensor v) {
    return loft_mean_over(v, LOFT_DIMS(-1), true);
}

/* h. `deviation` gets 1 / r. */
static loft_tensor standardise(const lf_row_norm_attrs *norm, loft_tensor x,
                               loft_tensor *deviation) {
    if (norm->centres)
        return lf_standardise(x, LOFT_DIMS(-1), norm->eps, deviation);
    int last_axis = (1 << loft_shape(x).count) / 2;
    *deviation = lf_length(1 / (double)loft_size(x, -1), x, last_axis, norm->eps);
    return loft_div(x, *deviation);
}

/* D(v). */
static loft_tensor project(const lf_row_norm_attrs *norm, loft_tensor v, loft_tensor h) {
    return lf_add_product(1, norm->centres ? loft_sub(v, mean(v)) : v, -1, h, mean(loft_mul(v, h)));
}

static void compose_norm(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    loft_tensor deviation;
    loft_tensor h = standardise(&lf_kernel_attrs(call->attrs)->row_norm, in[X], &deviation);
    out[0] = lf_add_product(1, in[BETA], 1, h, in[GAMMA]);
}

static void compose_grad2(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    const lf_row_norm_attrs *norm = &lf_kernel_attrs(call->attrs)->row_norm;
    loft_tensor x = in[LF_ROW_X], g = in[LF_ROW_G], gamma = in[LF_ROW_GAMMA], deviation;
    loft_tensor zero = lf_scalar_like(x, 0);
    loft_tensor u = in[LF_ROW_U].id ? in[LF_ROW_U] : loft_expand(zero, loft_shape(x));
    loft_tensor p = in[LF_ROW_P].id ? in[LF_ROW_P] : zero;
    loft_tensor q = in[LF_ROW_Q].id ? in[LF_ROW_Q] : zero;
    loft_tensor h = standardise(norm, x, &deviation), G = loft_mul(gamma, g);
    loft_tensor D_G = project(norm, G, h), r_D_u = loft_div(project(norm, u, h), deviation);

    loft_tensor bend = loft_mul(mean(loft_mul(u, D_G)), h);
    bend = loft_div(lf_add_product(1, bend, 1, mean(loft_mul(u, h)), D_G), deviation);
    bend = lf_add_product(1, bend, 1, mean(loft_mul(G, h)), r_D_u);
    loft_tensor for_x = loft_div(loft_sub(project(norm, loft_mul(p, g), h), bend), deviation);
    out[FOR_X] = in[LF_ROW_ADDEND].id ? loft_add(for_x, in[LF_ROW_ADDEND]) : for_x;
    out[FOR_G] = lf_add_product(1, lf_add_product(1, q, 1, p, h), 1, gamma, r_D_u);
    out[FOR_GAMMA] = lf_sum_product_to(1, r_D_u, g, loft_shape(gamma));
}

static lf_tensor_desc dense_like(const lf_array *array) {
    return lf_desc_in(LF_DENSE, array->dtype, lf_shape_of(array));
}

static bool grad2_shape(lf_op_call *call) {
    call->out[FOR_X] = dense_like(call->in[LF_ROW_X]);
    call->out[FOR_G] = call->out[FOR_X];
    call->out[FOR_GAMMA] = dense_like(call->in[LF_ROW_GAMMA]);
    return true;
}

static const lf_op grad2_op = {"row_norm_grad2",
                               LF_ROW_INPUTS,
                               3,
                               .optional =
                                   IN(LF_ROW_ADDEND) | IN(LF_ROW_U) | IN(LF_ROW_P) | IN(LF_ROW_Q),
                               .reusable = IN(LF_ROW_ADDEND),
                               .layout = ALL_DENSE,
                               .shape = grad2_shape,
                               .kernel = LF_KERNEL_ROW_NORM_GRAD2,
                               .composite = compose_grad2};

static bool grad_shape(lf_op_call *call) {
    call->out[X] = dense_like(call->in[LF_ROW_X]);
    call->out[GAMMA] = dense_like(call->in[LF_ROW_GAMMA]);
    call->out[BETA] = call->out[GAMMA];
    return true;
}

static void grad_vjp(lf_vjp *vjp) {
    vjp->grad_in[LF_ROW_ADDEND] = vjp->grad_out[X];
    if (!lf_wants(vjp, LF_ROW_X) && !lf_wants(vjp, LF_ROW_G) && !lf_wants(vjp, LF_ROW_GAMMA))
        return;
    loft_tensor in[] = {lf_saved_input(vjp, LF_ROW_G),
                        lf_saved_input(vjp, LF_ROW_X),
                        lf_saved_input(vjp, LF_ROW_GAMMA),
                        lf_wants(vjp, LF_ROW_X) ? lf_take_addend(vjp, LF_ROW_X) : LOFT_NONE,
                        vjp->grad_out[X],
                        vjp->grad_out[GAMMA],
                        vjp->grad_out[BETA]};
    unsigned skipped = (lf_wants(vjp, LF_ROW_X) ? 0 : OUT(FOR_X)) |
                       (lf_wants(vjp, LF_ROW_G) ? 0 : OUT(FOR_G)) |
                       (lf_wants(vjp, LF_ROW_GAMMA) ? 0 : OUT(FOR_GAMMA));
    loft_tensor out[3];
    lf_apply_all(__func__, &grad2_op, vjp->node->attrs, in, skipped, out);
    vjp->grad_in[LF_ROW_X] = out[FOR_X];
    vjp->grad_in[LF_ROW_G] = out[FOR_G];
    vjp->grad_in[LF_ROW_GAMMA] = out[FOR_GAMMA];
}

#define FOR_GRAD2 (IN(LF_ROW_G) | IN(LF_ROW_X) | IN(LF_ROW_GAMMA))

static const lf_op grad_op = {"row_norm_grad",
                              LF_ROW_ADDEND + 1,
                              OPERANDS,
                              .optional = IN(LF_ROW_ADDEND),
                              .reusable = IN(LF_ROW_ADDEND),
                              .layout = ALL_DENSE,
                              .shape = grad_shape,
                              .kernel = LF_KERNEL_ROW_NORM_GRAD,
                              .vjp_all = grad_vjp,
                              .needs = {FOR_GRAD2, FOR_GRAD2, FOR_GRAD2}};

static bool norm_shape(lf_op_call *call) {
    call->out[0] = dense_like(call->in[X]);
    return true;
}

static void norm_vjp(lf_vjp *vjp) {
    loft_tensor in[] = {vjp->g, lf_saved_input(vjp, X), lf_saved_input(vjp, GAMMA),
                        lf_wants(vjp, X) ? lf_take_addend(vjp, X) : LOFT_NONE};
    lf_apply_all(__func__, &grad_op, vjp->node->attrs, in, lf_unwanted(vjp, OPERANDS),
                 vjp->grad_in);
}

#define FOR_GRAD (IN(X) | IN(GAMMA))

static const lf_op norm_op = {"row_norm",
                              OPERANDS,
                              .layout = ALL_DENSE,
                              .shape = norm_shape,
                              .kernel = LF_KERNEL_ROW_NORM,
                              .vjp_all = norm_vjp,
                              .needs = {FOR_GRAD, FOR_GRAD, FOR_GRAD},
                              .composite = compose_norm};

static loft_tensor normalise(lf_row_norm_attrs norm, loft_tensor x, loft_tensor weight,
                             loft_tensor bias) {
    if (loft_shape(x).count == 0)
        LF_FAIL(SHAPE, "the input is a scalar, not [..., C]");
    if (!(norm.eps >= 0))
        LF_FAIL(ARGUMENT, "eps is %g, not 0 or more", norm.eps);
    loft_tensor gamma = lf_norm_vector(weight, x, -1, 1), beta = lf_norm_vector(bias, x, -1, 0);
    return LF_APPLY(&norm_op, LF_ATTRS(lf_attrs, .row_norm = norm), x, gamma, beta);
}

loft_tensor loft_layer_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, normalise((lf_row_norm_attrs){eps, .centres = true}, x, weight, bias));
}

loft_tensor loft_rms_norm(loft_tensor x, loft_tensor weight, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, normalise((lf_row_norm_attrs){eps}, x, weight, LOFT_NONE));
}
