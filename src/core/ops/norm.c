/* Batch or group norm with the residual add, pool and ReLU after it: one op for the forward pass
 * and one for each of two derivatives. core/backend/backend.h has the formulas and their letters.
 * The `stats` input only saves work: every derivative treats the statistics as functions of x. */
#include "core/ops/norm.h"

#include "core/ops/ops.h"
#include "core/ops/window.h"

#include "loft/tensor.h"

/* The inputs of the two derivatives. */
enum {
    GY,
    X,
    STATS,
    GAMMA,
    WINNERS,
    ADDEND,
    U,
    P,
    Q
};

#define PIXEL_AXES LOFT_DIMS(0, 2, 3)

loft_tensor lf_per_channel(loft_tensor vector, int rank) {
    return loft_reshape(vector, (loft_dims){rank - 1, {-1, 1, 1, 1, 1, 1, 1, 1}});
}

/* A vector as an image of one pixel. */
static loft_tensor as_image(loft_tensor vector) {
    return loft_unsqueeze(loft_unsqueeze(vector, -1), -1);
}

static loft_dims grouped_shape(const lf_norm_attrs *norm, loft_dims x) {
    return LOFT_DIMS(x.at[0], norm->groups, x.at[1] / norm->groups, x.at[2] * x.at[3]);
}

/* [N, groups, 1, 1] as [N, C, 1, 1]. */
static loft_tensor for_each_channel(const lf_norm_attrs *norm, loft_tensor of_groups, loft_dims x) {
    loft_dims pixel = LOFT_DIMS(x.at[0], x.at[1], 1, 1);
    return loft_reshape(loft_expand(of_groups, grouped_shape(norm, pixel)), pixel);
}

/* <v>. */
static loft_tensor mean(const lf_norm_attrs *norm, loft_tensor v) {
    if (!norm->groups)
        return loft_mean_over(v, PIXEL_AXES, true);
    loft_tensor grouped = loft_reshape(v, grouped_shape(norm, loft_shape(v)));
    return for_each_channel(norm, loft_mean_over(grouped, LOFT_DIMS(2, 3), true), loft_shape(v));
}

/* h. `deviation`, unless it is null, gets 1 / r. */
static loft_tensor standardise(const lf_norm_attrs *norm, loft_tensor x, loft_tensor *deviation) {
    loft_dims shape = loft_shape(x);
    loft_tensor own, h;
    if (norm->groups)
        h = lf_standardise(loft_reshape(x, grouped_shape(norm, shape)), LOFT_DIMS(2, 3), norm->eps,
                           &own);
    else
        h = lf_standardise(x, PIXEL_AXES, norm->eps, &own);
    if (deviation)
        *deviation = norm->groups ? for_each_channel(norm, own, shape) : own;
    return norm->groups ? loft_reshape(h, shape) : h;
}

/* D(v). */
static loft_tensor project(const lf_norm_attrs *norm, loft_tensor v, loft_tensor h) {
    return lf_add_product(1, loft_sub(v, mean(norm, v)), -1, h, mean(norm, loft_mul(v, h)));
}

static loft_tensor pick(const lf_norm_attrs *norm, loft_tensor v, loft_tensor winners) {
    if (norm->averages)
        return lf_avg_pool(lf_pick(v, winners, &LF_NO_POOL), &norm->pool);
    return lf_pick(v, winners, &norm->pool);
}

static loft_tensor unpool(const lf_norm_attrs *norm, loft_tensor gy, loft_tensor winners,
                          loft_dims image) {
    if (norm->averages)
        return lf_unpool(lf_avg_unpool(gy, &norm->pool, image), winners, &LF_NO_POOL, image);
    return lf_unpool(gy, winners, &norm->pool, image);
}

static void compose_norm(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    const lf_norm_attrs *norm = &lf_kernel_attrs(call->attrs)->norm;
    loft_tensor h = standardise(norm, in[LF_NORM_X], NULL);
    loft_tensor y =
        lf_add_product(1, as_image(in[LF_NORM_BETA]), 1, h, as_image(in[LF_NORM_GAMMA]));
    y = in[LF_NORM_RESIDUAL].id ? loft_add(y, in[LF_NORM_RESIDUAL]) : y;
    y = lf_has_pool(norm) && !norm->averages ? lf_max_pool(y, &norm->pool) : y;
    y = norm->relu ? loft_relu(y) : y;
    out[0] = norm->averages ? lf_avg_pool(y, &norm->pool) : y;
}

static void compose_norm_grad2(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    const lf_norm_attrs *norm = &lf_kernel_attrs(call->attrs)->norm;
    loft_dims shape = loft_shape(in[X]);
    loft_tensor zero = lf_scalar_like(in[X], 0), deviation;
    loft_tensor h = standardise(norm, in[X], &deviation);
    loft_tensor r = loft_div(lf_scalar_like(deviation, 1), deviation), gamma = as_image(in[GAMMA]);
    loft_tensor g = in[GY].id ? unpool(norm, in[GY], in[WINNERS], shape) : loft_expand(zero, shape);
    loft_tensor G = loft_mul(gamma, g);
    loft_tensor u = in[U].id ? in[U] : loft_expand(zero, shape);
    loft_tensor p = in[P].id ? as_image(in[P]) : zero, q = in[Q].id ? as_image(in[Q]) : zero;
    loft_tensor D_G = project(norm, G, h), D_u = project(norm, u, h),
                T = mean(norm, loft_mul(u, D_G));

    loft_tensor bend = lf_add_product(1, loft_mul(T, h), 1, mean(norm, loft_mul(u, h)), D_G);
    bend = lf_add_product(1, bend, 1, mean(norm, loft_mul(G, h)), D_u);
    loft_tensor for_x =
        loft_mul(r, lf_add_product(1, project(norm, loft_mul(p, g), h), -1, r, bend));
    out[0] = in[ADDEND].id ? loft_add(for_x, in[ADDEND]) : for_x;
    loft_tensor for_g =
        lf_add_product(1, lf_add_product(1, q, 1, p, h), 1, loft_mul(gamma, r), D_u);
    out[1] = pick(norm, for_g, in[WINNERS]);
    loft_tensor for_gamma = lf_sum_product_to(1, loft_mul(r, D_u), g, loft_shape(gamma));
    out[2] = loft_reshape(for_gamma, loft_shape(in[GAMMA]));
}

static lf_tensor_desc vector_like(const lf_array *array) {
    return lf_desc_in(LF_DENSE, array->dtype, lf_shape_of(array));
}
static lf_tensor_desc image_like(const lf_array *array) {
    return lf_desc_in(LF_IMAGE, array->dtype, lf_shape_of(array));
}

static bool norm_grad2_shape(lf_op_call *call) {
    call->out[0] = image_like(call->in[X]);
    call->out[2] = vector_like(call->in[GAMMA]);
    return lf_window_desc(&call->out[1], call->in[X], call->in[X]->shape[1],
                          &lf_kernel_attrs(call->attrs)->norm.pool);
}

static const lf_op norm_grad2_op = {
    "norm_grad2",
    9,
    3,
    .optional = IN(GY) | IN(WINNERS) | IN(ADDEND) | IN(U) | IN(P) | IN(Q),
    .constant = IN(STATS) | IN(WINNERS),
    .reusable = IN(ADDEND),
    .layout = {LF_IMAGE, LF_IMAGE, [GAMMA] = LF_DENSE, [U] = LF_IMAGE, LF_DENSE, LF_DENSE},
    .shape = norm_grad2_shape,
    .kernel = LF_KERNEL_NORM_GRAD2,
    .composite = compose_norm_grad2};

static bool norm_grad_shape(lf_op_call *call) {
    call->out[0] = image_like(call->in[X]);
    call->out[1] = vector_like(call->in[GAMMA]);
    call->out[2] = call->out[1];
    return true;
}

static void norm_grad_vjp(lf_vjp *vjp) {
    vjp->grad_in[ADDEND] = vjp->grad_out[0];
    if (!lf_wants(vjp, GY) && !lf_wants(vjp, X) && !lf_wants(vjp, GAMMA))
        return;
    loft_tensor in[] = {[U] = vjp->grad_out[0], vjp->grad_out[1], vjp->grad_out[2]}, out[3];
    for (int i = GY; i <= WINNERS; i++)
        in[i] = lf_saved_input(vjp, i);
    in[ADDEND] = lf_wants(vjp, X) ? lf_take_addend(vjp, X) : LOFT_NONE;
    unsigned skipped = (lf_wants(vjp, X) ? 0 : OUT(0)) | (lf_wants(vjp, GY) ? 0 : OUT(1));
    lf_apply_all(__func__, &norm_grad2_op, vjp->node->attrs, in, skipped, out);
    vjp->grad_in[X] = out[0];
    vjp->grad_in[GY] = out[1];
    vjp->grad_in[GAMMA] = out[2];
}

#define FOR_GRAD2 (IN(GY) | IN(X) | IN(STATS) | IN(GAMMA) | IN(WINNERS))

static const lf_op norm_grad_op = {"norm_grad",
                                   6,
                                   3,
                                   .optional = IN(WINNERS) | IN(ADDEND),
                                   .constant = IN(STATS) | IN(WINNERS),
                                   .reusable = IN(ADDEND),
                                   .layout = {LF_IMAGE, LF_IMAGE, [GAMMA] = LF_DENSE},
                                   .shape = norm_grad_shape,
                                   .kernel = LF_KERNEL_NORM_GRAD,
                                   .vjp_all = norm_grad_vjp,
                                   .needs = {FOR_GRAD2 & ~IN(GY), FOR_GRAD2, [GAMMA] = FOR_GRAD2}};

static bool norm_shape(lf_op_call *call) {
    const lf_norm_attrs *norm = &lf_kernel_attrs(call->attrs)->norm;
    const lf_array *x = call->in[LF_NORM_X];
    if (!lf_window_desc(&call->out[0], x, x->shape[1], &norm->pool))
        return false;
    call->out[1] = norm->averages ? image_like(x) : call->out[0];
    call->out[1].dtype = LOFT_BOOL;
    call->skipped = norm->relu || (lf_has_pool(norm) && !norm->averages) ? 0 : OUT(1);
    return true;
}

static void norm_vjp(lf_vjp *vjp) {
    loft_tensor winners = lf_saved_output(vjp, 1), out[3];
    if (lf_wants(vjp, LF_NORM_RESIDUAL))
        vjp->grad_in[LF_NORM_RESIDUAL] = unpool(&lf_kernel_attrs(vjp->attrs)->norm, vjp->g, winners,
                                                lf_input_desc(vjp, LF_NORM_RESIDUAL)->shape);
    bool wants_x = lf_wants(vjp, LF_NORM_X);
    if (!wants_x && !lf_wants(vjp, LF_NORM_GAMMA) && !lf_wants(vjp, LF_NORM_BETA))
        return;
    loft_tensor in[] = {vjp->g,
                        lf_saved_input(vjp, LF_NORM_X),
                        lf_saved_input(vjp, LF_NORM_STATS),
                        lf_saved_input(vjp, LF_NORM_GAMMA),
                        winners,
                        wants_x ? lf_take_addend(vjp, LF_NORM_X) : LOFT_NONE};
    lf_apply_all(__func__, &norm_grad_op, vjp->node->attrs, in, wants_x ? 0 : OUT(0), out);
    vjp->grad_in[LF_NORM_X] = out[0];
    vjp->grad_in[LF_NORM_GAMMA] = out[1];
    vjp->grad_in[LF_NORM_BETA] = out[2];
}

#define FOR_GRAD (IN(LF_NORM_X) | IN(LF_NORM_STATS) | IN(LF_NORM_GAMMA) | OUT(1))

const lf_op lf_norm_op = {"norm",
                          LF_NORM_INPUTS,
                          2,
                          .optional = IN(LF_NORM_RESIDUAL),
                          .constant = IN(LF_NORM_STATS),
                          .layout = {LF_IMAGE, LF_DENSE, LF_DENSE, LF_DENSE, LF_IMAGE},
                          .shape = norm_shape,
                          .kernel = LF_KERNEL_NORM,
                          .vjp_all = norm_vjp,
                          .needs = {FOR_GRAD, 0, FOR_GRAD, FOR_GRAD, OUT(1)},
                          .composite = compose_norm};
