/* Softmax, log-softmax and logsumexp: three outputs of one op over the last axis. Their derivatives
 * are made of the softmax p and two ops that are each other's transpose, and keep their digits
 * where one p is near 1:
 *
 *     centre(p, v) = v - sum(p v)        balance(p, v) = v - p sum(v) */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

enum {
    P,
    LOG_P,
    LOG_TOTAL,
    OUTPUTS
};

static loft_tensor balance(loft_tensor p, loft_tensor v);

static bool rows_shape(lf_op_call *call) {
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype, lf_shape_of(call->in[0]));
    return true;
}

static loft_tensor row_sums(loft_tensor v) {
    int rank = loft_shape(v).count;
    return lf_sum_axes(1, v, LOFT_NONE, (1 << rank) / 2, true);
}

/* The slope in p is -v sum(g). The output stands for v, since the two differ by a constant in each
 * row, which the softmax's own derivative takes away. */
static loft_tensor centre_vjp(lf_vjp *vjp, int input) {
    if (input == 1)
        return balance(lf_saved_input(vjp, 0), vjp->g);
    return lf_mul(-1, lf_saved_output(vjp, 0), row_sums(vjp->g));
}

static loft_tensor balance_vjp(lf_vjp *vjp, int input) {
    if (input == 1)
        return lf_centre(lf_saved_input(vjp, 0), vjp->g);
    return lf_mul(-1, vjp->g, row_sums(lf_saved_input(vjp, 1)));
}

static const lf_op centre_op = {"softmax_centre",
                                2,
                                .layout = {LF_DENSE, LF_DENSE},
                                .shape = rows_shape,
                                .kernel = LF_KERNEL_CENTRE,
                                .vjp = centre_vjp,
                                .needs = {OUT(0), IN(0)}};
static const lf_op balance_op = {"softmax_balance",
                                 2,
                                 .layout = {LF_DENSE, LF_DENSE},
                                 .shape = rows_shape,
                                 .kernel = LF_KERNEL_BALANCE,
                                 .vjp = balance_vjp,
                                 .needs = {IN(1), IN(0)}};

loft_tensor lf_centre(loft_tensor p, loft_tensor v) {
    return LF_APPLY(&centre_op, LF_NO_ATTRS, p, v);
}

static loft_tensor balance(loft_tensor p, loft_tensor v) {
    return LF_APPLY(&balance_op, LF_NO_ATTRS, p, v);
}

loft_tensor lf_softmax_slope(loft_tensor p, loft_tensor v) {
    return loft_mul(p, lf_dying(lf_centre(p, v)));
}

static bool softmax_shape(lf_op_call *call) {
    rows_shape(call);
    call->out[LOG_P] = call->out[P];
    call->out[LOG_TOTAL] = call->out[P];
    call->out[LOG_TOTAL].shape.at[call->in[0]->rank - 1] = 1;
    return true;
}

static loft_tensor add_or_take(loft_tensor sum, loft_tensor term) {
    return sum.id ? loft_add(lf_dying(sum), term) : term;
}

static loft_tensor softmax_vjp(lf_vjp *vjp, int input) {
    (void)input;
    const loft_tensor *g = vjp->grad_out;
    loft_tensor p = lf_saved_output(vjp, P);
    loft_tensor sum = g[P].id ? lf_softmax_slope(p, g[P]) : LOFT_NONE;
    if (g[LOG_P].id)
        sum = add_or_take(sum, balance(p, g[LOG_P]));
    if (g[LOG_TOTAL].id)
        sum = add_or_take(sum, lf_weigh(1, p, g[LOG_TOTAL]));
    return sum;
}

static const lf_op softmax_op = {"softmax",
                                 1,
                                 OUTPUTS,
                                 .layout = {LF_DENSE},
                                 .shape = softmax_shape,
                                 .kernel = LF_KERNEL_SOFTMAX,
                                 .vjp = softmax_vjp,
                                 .needs = {OUT(P)}};

/* One of the op's outputs. p is made in any case, for the derivatives. */
static loft_tensor of_rows(int output, loft_tensor rows) {
    loft_tensor out[OUTPUTS];
    unsigned skipped = (OUT(LOG_P) | OUT(LOG_TOTAL)) & ~OUT(output);
    lf_apply_all(__func__, &softmax_op, LF_NO_ATTRS, &rows, skipped, out);
    return out[output];
}

static loft_tensor along(int output, loft_tensor x, int axis) {
    loft_dims shape = loft_shape(x);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    if (axis == shape.count - 1)
        return of_rows(output, x);
    return loft_transpose(of_rows(output, loft_transpose(x, axis, -1)), axis, -1);
}

loft_tensor loft_softmax(loft_tensor x, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, along(P, x, axis));
}

loft_tensor loft_log_softmax(loft_tensor x, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    return LF_RESULT(frame, along(LOG_P, x, axis));
}

/* x as a matrix, with a row for each position on the axes that are not in the bit set. */
static loft_tensor as_rows(loft_tensor x, int axes) {
    loft_dims shape = loft_shape(x), order = LOFT_SCALAR, matrix = LOFT_DIMS(1, 1);
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < shape.count; axis++) {
            if ((axes >> axis & 1) != side)
                continue;
            order.at[order.count++] = axis;
            matrix.at[side] *= shape.at[axis];
        }
    }
    return loft_reshape(loft_permute(x, order), matrix);
}

loft_tensor loft_logsumexp_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int set = lf_axis_set(axes, loft_shape(x));
    if (set < 0)
        return LOFT_NONE;
    return LF_RESULT(frame, loft_reshape(of_rows(LOG_TOTAL, as_rows(x, set)),
                                         lf_reduced_shape(loft_shape(x), set, keep_axes)));
}
