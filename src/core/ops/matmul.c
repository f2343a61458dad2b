/* Matrix products. */
#include "core/device/launch.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

/* The op is x y + addend. */
enum {
    X,
    Y,
    ADDEND
};

typedef struct product {
    bool transposes[2];   /* which of x and y it reads transposed */
    bool is_column_major; /* so that a gradient can lie in memory as its weight does */
} product;

/* The matrix itself, or its transpose in `room`. */
static const lf_array *transposed_if(bool transposes, const lf_array *matrix, lf_array *room) {
    if (!transposes)
        return matrix;
    *room = *matrix;
    for (int i = 0, last = matrix->rank - 1; i < 2; i++) {
        room->shape[last - i] = matrix->shape[last - 1 + i];
        room->stride[last - i] = matrix->stride[last - 1 + i];
    }
    return room;
}

/* The size of an operand's axis, counted from the end from 1, as the product reads it. */
static int64_t size_from_end(const lf_op_call *call, int input, int place) {
    const product *p = call->attrs;
    const lf_array *operand = call->in[input];
    int axis = operand->rank - (place <= 2 && p->transposes[input] ? 3 - place : place);
    return axis >= 0 ? operand->shape[axis] : 1;
}

static bool refuse_shapes(const lf_op_call *call) {
    const product *p = call->attrs;
    lf_array rooms[2];
    const lf_array *x = transposed_if(p->transposes[X], call->in[X], &rooms[X]);
    const lf_array *y = transposed_if(p->transposes[Y], call->in[Y], &rooms[Y]);
    return LF_REFUSE(SHAPE, "the shapes %s and %s cannot be multiplied", LF_SHAPE_TEXT(x),
                     LF_SHAPE_TEXT(y));
}

static bool matmul_shape(lf_op_call *call) {
    const product *p = call->attrs;
    const lf_array *x = call->in[X], *y = call->in[Y];
    int rank = x->rank > y->rank ? x->rank : y->rank;
    lf_tensor_desc *out = &call->out[0];
    *out = (lf_tensor_desc){{rank}, x->dtype, {0, 1, 2, 3, 4, 5, 6, 7}};
    if (p->is_column_major) {
        out->order[rank - 2] = (uint8_t)(rank - 1);
        out->order[rank - 1] = (uint8_t)(rank - 2);
    }
    out->shape.at[rank - 2] = size_from_end(call, X, 2);
    out->shape.at[rank - 1] = size_from_end(call, Y, 1);
    bool fits = size_from_end(call, X, 1) == size_from_end(call, Y, 2);
    for (int place = 3; place <= rank; place++) {
        int64_t of_x = size_from_end(call, X, place), of_y = size_from_end(call, Y, place);
        out->shape.at[rank - place] = of_x == 1 ? of_y : of_x;
        fits &= of_x == of_y || of_x == 1 || of_y == 1;
    }
    return fits || refuse_shapes(call);
}

/* The kernel writes rows, so a column-major result is computed as its transpose, y' x'. */
static bool run_matmul(const lf_op_call *call, lf_launch *launch) {
    const product *p = call->attrs;
    bool flips = p->is_column_major;
    lf_array rooms[3], out;
    const lf_array *addend = call->in[ADDEND], *given_out = launch->out[0];
    launch->in[flips ? Y : X] = transposed_if(flips != p->transposes[X], call->in[X], &rooms[X]);
    launch->in[flips ? X : Y] = transposed_if(flips != p->transposes[Y], call->in[Y], &rooms[Y]);
    launch->in[ADDEND] = transposed_if(flips && addend, addend, &rooms[ADDEND]);
    launch->out[0] = transposed_if(flips, given_out, &out);
    bool has_run = lf_run(call->op->name, launch);
    for (int i = 0; i < call->op->inputs; i++)
        launch->in[i] = call->in[i];
    launch->out[0] = given_out;
    return has_run;
}

/* An operand's gradient is a product of g and the other operand. */
typedef struct gradient_rule {
    bool g_is_first;
    bool transposes[2];
} gradient_rule;

/* By whether the op transposes x, whether it transposes y, and the operand. */
/* clang-format off */
static const gradient_rule gradient_rules[2][2][2] = {
    /* op                for x                         for y                          */
    /* x  y  */ {{{true,  {0, 1}} /* g  y' */, {false, {1, 0}} /* x' g  */},
    /* x  y' */  {{true,  {0, 0}} /* g  y  */, {true,  {1, 0}} /* g' x  */}},
    /* x' y  */ {{{false, {0, 1}} /* y  g' */, {false, {0, 0}} /* x  g  */},
    /* x' y' */  {{false, {1, 1}} /* y' g' */, {true,  {1, 1}} /* g' x' */}}};
/* clang-format on */

/* The batch axes of a product over which an operand of this shape is repeated, as a bit set. */
static unsigned shared_axes(const loft_dims *operand, const loft_dims *result) {
    unsigned axes = 0;
    for (int axis = 0; axis < result->count - 2; axis++) {
        int own = axis - (result->count - operand->count);
        if (result->at[axis] != 1 && (own < 0 || operand->at[own] == 1))
            axes |= 1U << axis;
    }
    return axes;
}

/* Folds a factor's `shared` batch axes into its rows or its columns, whichever a product sums over,
 * so that the product sums over those axes too. The bits count the axes of a tensor of rank `rank`.
 * The result has `final_rank` axes, and those that it loses in front have size 1. */
static loft_tensor fold_batch(loft_tensor factor, unsigned shared, int rank, bool into_rows,
                              int final_rank) {
    while (loft_shape(factor).count < rank && !lf_status())
        factor = loft_unsqueeze(factor, 0);
    loft_dims folded = loft_shape(factor), order = {0};
    int summed = into_rows ? rank - 2 : rank - 1;
    for (int axis = 0; axis < summed; axis++)
        if (!(shared >> axis & 1))
            order.at[order.count++] = axis;
    for (int axis = 0; axis < summed; axis++) {
        if (!(shared >> axis & 1))
            continue;
        order.at[order.count++] = axis;
        folded.at[summed] *= folded.at[axis];
        folded.at[axis] = 1;
    }
    for (int axis = summed; axis < rank; axis++)
        order.at[order.count++] = axis;
    while (folded.count > final_rank)
        folded = lf_dims_without(folded, 0);
    return loft_reshape(loft_permute(factor, order), folded);
}

static loft_tensor matmul_vjp(lf_vjp *vjp, int input) {
    if (input == ADDEND)
        return vjp->g;
    const product *p = vjp->attrs;
    gradient_rule rule = gradient_rules[p->transposes[X]][p->transposes[Y]][input];
    const lf_tensor_desc *desc = lf_input_desc(vjp, input);
    int last = desc->shape.count - 1;
    /* A single row or column is computed as a row, whose elements fill vectors. */
    product grad = {{rule.transposes[X], rule.transposes[Y]},
                    .is_column_major =
                        desc->shape.at[last - 1] > 1 && desc->order[last] == last - 1};
    loft_tensor other = lf_saved_input(vjp, input == X ? Y : X);
    loft_tensor first = rule.g_is_first ? vjp->g : other, second = rule.g_is_first ? other : vjp->g;
    const loft_dims *result = &lf_output_desc(vjp->node, 0)->shape;
    unsigned shared = shared_axes(&desc->shape, result);
    if (shared || result->count > desc->shape.count) {
        first = fold_batch(first, shared, result->count, rule.transposes[X], desc->shape.count);
        second = fold_batch(second, shared, result->count, !rule.transposes[Y], desc->shape.count);
    }
    return LF_APPLY(vjp->node->op, LF_ATTRS_OF(grad), first, second, lf_take_addend(vjp, input));
}

static const lf_op matmul_op = {"matmul",
                                3,
                                .optional = IN(ADDEND),
                                .reusable = IN(ADDEND),
                                .shape = matmul_shape,
                                .run = run_matmul,
                                .kernel = LF_KERNEL_MATMUL,
                                .vjp = matmul_vjp,
                                .needs = {IN(Y), IN(X)}};

loft_tensor lf_add_matmul(loft_tensor addend, loft_tensor x, loft_tensor y, bool is_column_major) {
    return LF_APPLY(&matmul_op, LF_ATTRS(product, .is_column_major = is_column_major), x, y,
                    addend);
}

/* x [..., L] times y [L, N], or its transpose, as one product whose rows are all of x's. */
static loft_tensor multiply_rows(product p, loft_tensor x, loft_tensor y, loft_tensor addend) {
    loft_dims shape = loft_shape(x);
    if (shape.count == 2)
        return LF_APPLY(&matmul_op, LF_ATTRS_OF(p), x, y, addend);
    int last = shape.count - 1;
    loft_tensor rows =
        loft_reshape(x, LOFT_DIMS(lf_dims_count(lf_dims_without(shape, last)), shape.at[last]));
    shape.at[last] = loft_size(y, p.transposes[Y] ? 0 : 1);
    return loft_reshape(LF_APPLY(&matmul_op, LF_ATTRS_OF(p), rows, y, addend), shape);
}

loft_tensor loft_matmul(loft_tensor x, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int x_rank = loft_shape(x).count, y_rank = loft_shape(y).count;
    if (x_rank == 0 || y_rank == 0)
        LF_FAIL(SHAPE, "the shapes %s and %s cannot be multiplied: use loft_mul for a scalar",
                lf_dims_text(loft_shape(x)).text, lf_dims_text(loft_shape(y)).text);
    x = x_rank == 1 ? loft_unsqueeze(x, 0) : x;
    y = y_rank == 1 ? loft_unsqueeze(y, 1) : y;
    bool shares_y = x_rank > 2 && y_rank <= 2 && loft_size(x, -1) == loft_size(y, 0);
    loft_tensor z = shares_y ? multiply_rows((product){0}, x, y, LOFT_NONE)
                             : LF_APPLY(&matmul_op, LF_ATTRS(product, {0}), x, y);
    z = x_rank == 1 ? loft_squeeze(z, -2) : z;
    return LF_RESULT(frame, y_rank == 1 ? loft_squeeze(z, -1) : z);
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
    return LF_RESULT(frame, multiply_rows((product){.transposes[Y] = true}, x, weight, bias));
}
