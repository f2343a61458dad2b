/* Linear systems a x = b. The matrix is factored once, and every derivative solves with the same
 * factors: if x has the gradient g, then b has h = a'^-1 g, and a has -h x'. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

/* The kernel does not read a, which is there for its gradient. b has the result's shape. */
enum {
    FACTORS,
    PIVOTS,
    B,
    A
};

static bool lu_shape(lf_op_call *call) {
    loft_dims shape = lf_shape_of(call->in[0]);
    call->out[FACTORS] = lf_desc_in(LF_DENSE, call->in[0]->dtype, shape);
    shape.at[shape.count - 1] = 1;
    call->out[PIVOTS] = lf_desc_in(LF_DENSE, LOFT_I64, shape);
    return true;
}

static const lf_op lu_op = {
    "lu", 1, 2, .layout = {LF_DENSE}, .shape = lu_shape, .kernel = LF_KERNEL_LU};

static bool solve_shape(lf_op_call *call) {
    call->out[0] = lf_desc_in(LF_DENSE, call->in[B]->dtype, lf_shape_of(call->in[B]));
    return true;
}

static void solve_vjp(lf_vjp *vjp) {
    bool transposes = lf_kernel_attrs(vjp->attrs)->transposes;
    loft_tensor h = LF_APPLY(vjp->node->op, LF_ATTRS(lf_attrs, .transposes = !transposes),
                             lf_saved_input(vjp, FACTORS), lf_saved_input(vjp, PIVOTS), vjp->g,
                             lf_saved_input(vjp, A));
    if (lf_wants(vjp, B))
        vjp->grad_in[B] = h;
    if (!lf_wants(vjp, A))
        return;
    loft_tensor x = lf_saved_output(vjp, 0), minus_h = loft_neg(h);
    vjp->grad_in[A] = transposes ? loft_matmul(x, loft_transpose(minus_h, -2, -1))
                                 : loft_matmul(minus_h, loft_transpose(x, -2, -1));
}

static const lf_op solve_op = {
    "solve",
    4,
    .constant = IN(FACTORS) | IN(PIVOTS),
    .layout = {[B] = LF_DENSE},
    .shape = solve_shape,
    .kernel = LF_KERNEL_SOLVE,
    .vjp_all = solve_vjp,
    .needs = {
        [B] = IN(FACTORS) | IN(PIVOTS) | IN(A), [A] = IN(FACTORS) | IN(PIVOTS) | IN(A) | OUT(0)}};

/* Widens the shape of b's columns to the solution's; false if they do not fit the matrices. */
static bool fits(loft_dims matrices, loft_dims *columns) {
    int64_t M = matrices.at[matrices.count - 1];
    matrices.at[matrices.count - 1] = 1;
    return columns->count >= 2 && columns->at[columns->count - 2] == M &&
           lf_broadcast(columns, matrices);
}

loft_tensor loft_solve(loft_tensor a, loft_tensor b) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims matrices = loft_shape(a), given = loft_shape(b);
    int last = matrices.count - 1;
    if (last < 1 || matrices.at[last] != matrices.at[last - 1]) {
        LF_FAIL(SHAPE, "the matrix %s is not square", lf_dims_text(matrices).text);
        return LOFT_NONE;
    }
    bool has_vectors = given.count == 1 || lf_dims_equal(given, lf_dims_without(matrices, last));
    loft_tensor columns = has_vectors ? loft_unsqueeze(b, -1) : b;
    loft_dims shape = loft_shape(columns);
    if (!fits(matrices, &shape))
        LF_FAIL(SHAPE, "a right side %s does not fit a matrix %s", lf_dims_text(given).text,
                lf_dims_text(matrices).text);
    loft_tensor lu[2];
    lf_apply_all(__func__, &lu_op, LF_NO_ATTRS, &a, 0, lu);
    loft_tensor x = LF_APPLY(&solve_op, LF_ATTRS(lf_attrs, .transposes = false), lu[FACTORS],
                             lu[PIVOTS], loft_expand(columns, shape), a);
    return LF_RESULT(frame, has_vectors ? loft_squeeze(x, -1) : x);
}
