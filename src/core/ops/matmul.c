/* Matrix products, and distances between rows. */
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <math.h>

/* The op is x y + addend. attrs.axis says which operands it reads transposed, and attrs.flag that
 * the result is column-major, so that a gradient can lie in memory as its weight does. */
enum {
    TURN_X = 1,
    TURN_Y = 2
};

static lf_array turned(const lf_array *matrix, bool turn) {
    lf_array result = *matrix;
    for (int i = 0, last = matrix->rank - 1; turn && i < 2; i++) {
        result.shape[last - i] = matrix->shape[last - 1 + i];
        result.stride[last - i] = matrix->stride[last - 1 + i];
    }
    return result;
}

static bool matmul_shape(lf_op_call *call) {
    lf_array x = turned(call->in[0], call->attrs.axis & TURN_X);
    lf_array y = turned(call->in[1], call->attrs.axis & TURN_Y);
    loft_dims shape = lf_shape_of(&x), columns = lf_shape_of(&y);
    shape.at[x.rank - 1] = columns.at[y.rank - 2] = 1;
    if (x.shape[x.rank - 1] != y.shape[y.rank - 2] || !lf_broadcast(&shape, columns))
        return LF_REFUSE(SHAPE, "the shapes %s and %s cannot be multiplied", LF_SHAPE_TEXT(&x),
                         LF_SHAPE_TEXT(&y));
    call->out[0] = lf_desc_in(call->attrs.flag ? LF_COLUMN_MAJOR : LF_DENSE, x.dtype, shape);
    return true;
}

static bool run_matmul(const lf_op_call *call, lf_launch *launch) {
    bool flip = call->attrs.flag; /* compute the transpose, y' x' */
    lf_array x = turned(call->in[0], flip != !!(call->attrs.axis & TURN_X));
    lf_array y = turned(call->in[1], flip != !!(call->attrs.axis & TURN_Y));
    lf_array out = turned(launch->out[0], flip);
    lf_array addend = call->in[2] ? turned(call->in[2], flip) : out;
    return lf_run(&(lf_launch){LF_KERNEL_MATMUL,
                               call->lanes,
                               &call->attrs,
                               {flip ? &y : &x, flip ? &x : &y, call->in[2] ? &addend : NULL},
                               {&out}});
}

static loft_tensor matmul_vjp(lf_vjp *vjp, int input) {
    if (input == 2)
        return vjp->g;
    const lf_tensor_desc *desc = lf_input_desc(vjp, input);
    loft_dims shape = desc->shape, whole = vjp->node->outputs[0].desc.shape;
    int last = shape.count - 1;
    /* A single row or column is computed as a row, whose elements fill vectors. */
    lf_attrs attrs = {.flag = shape.at[last - 1] > 1 && desc->order[last] == last - 1};
    shape.count -= 2;
    whole.count -= 2;
    loft_tensor addend = lf_dims_equal(shape, whole) ? lf_take_addend(vjp, input) : LOFT_NONE;

    loft_tensor other = lf_saved_input(vjp, 1 - input);
    bool own_turn = vjp->attrs->axis >> input & 1, other_turn = vjp->attrs->axis >> !input & 1;
    bool g_first = own_turn == (input == 1), turn_other = own_turn == other_turn;
    attrs.axis = (own_turn ? (g_first ? TURN_X : TURN_Y) : 0) |
                 (turn_other ? (g_first ? TURN_Y : TURN_X) : 0);
    return LF_APPLY(vjp->node->op, &attrs, g_first ? vjp->g : other, g_first ? other : vjp->g,
                    addend);
}

static const lf_op matmul_op = {"matmul",
                                3,
                                .optional = IN(2),
                                .reusable = IN(2),
                                .shape = matmul_shape,
                                .run = run_matmul,
                                .kernel = LF_KERNEL_MATMUL,
                                .vjp = matmul_vjp,
                                .needs = {IN(1), IN(0)}};

loft_tensor loft_matmul(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int x_rank = loft_shape(x).count, y_rank = loft_shape(y).count;
    if (x_rank == 0 || y_rank == 0)
        LF_FAIL(SHAPE, "the shapes %s and %s cannot be multiplied: use loft_mul for a scalar",
                lf_dims_text(loft_shape(x)).text, lf_dims_text(loft_shape(y)).text);
    loft_tensor product = LF_APPLY(&matmul_op, NULL, x_rank == 1 ? loft_unsqueeze(x, 0) : x,
                                   y_rank == 1 ? loft_unsqueeze(y, 1) : y);
    product = x_rank == 1 ? loft_squeeze(product, -2) : product;
    return LF_RESULT(frame, y_rank == 1 ? loft_squeeze(product, -1) : product);
}

loft_tensor loft_linear(loft_tensor x, loft_tensor weight, loft_tensor bias) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x), matrix = loft_shape(weight);
    if (shape.count < 1 || matrix.count != 2 || shape.at[shape.count - 1] != matrix.at[1])
        LF_FAIL(SHAPE, "an input %s does not fit a weight %s", lf_dims_text(shape).text,
                lf_dims_text(matrix).text);
    else if (bias.id && !lf_dims_equal(loft_shape(bias), LOFT_DIMS(matrix.at[0])))
        LF_FAIL(SHAPE, "a bias %s does not fit a weight %s", lf_dims_text(loft_shape(bias)).text,
                lf_dims_text(matrix).text);
    if (lf_status())
        return LOFT_NONE;
    if (shape.count == 2)
        return LF_RESULT(frame, LF_APPLY(&matmul_op, LF_ATTRS(.axis = TURN_Y), x, weight, bias));
    int64_t rows = lf_dims_count(lf_dims_without(shape, shape.count - 1));
    shape.at[shape.count - 1] = matrix.at[0];
    loft_tensor flat = loft_linear(loft_reshape(x, LOFT_DIMS(rows, matrix.at[1])), weight, bias);
    return LF_RESULT(frame, loft_reshape(flat, shape));
}

static loft_tensor direction(loft_tensor x, loft_dims shape, int axis) {
    loft_tensor whole = loft_expand(x, shape);
    return loft_div(whole,
                    loft_clamp(loft_norm_over(whole, LOFT_DIMS(axis), true), 1e-8, INFINITY));
}

loft_tensor loft_cosine_similarity(loft_tensor x, loft_tensor y, int axis) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (!lf_broadcast(&shape, loft_shape(y)))
        LF_FAIL(SHAPE, "the shapes %s and %s do not broadcast", lf_dims_text(shape).text,
                lf_dims_text(loft_shape(y)).text);
    if (!lf_check_axis(&axis, shape))
        return LOFT_NONE;
    loft_tensor first = direction(x, shape, axis), second = direction(y, shape, axis);
    return LF_RESULT(frame, lf_sum_axes(1, first, second, 1 << axis, false));
}

loft_tensor loft_cdist(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims from = loft_shape(x), to = loft_shape(y);
    if (from.count < 2 || to.count < 2 || from.at[from.count - 1] != to.at[to.count - 1])
        LF_FAIL(SHAPE, "the shapes %s and %s are not [..., M, D] and [..., N, D]",
                lf_dims_text(from).text, lf_dims_text(to).text);
    loft_tensor rows = loft_unsqueeze(x, -2), columns = loft_unsqueeze(y, -3);
    return LF_RESULT(frame, loft_norm_over(loft_sub(rows, columns), LOFT_DIMS(-1), false));
}
