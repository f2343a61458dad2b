/* A linear layer with cross-entropy: one op for the losses, and one for each of two derivatives.
 * Each works on a slice of the rows at a time and makes its logits again, so it saves only its
 * inputs. A composite is the same code on all the rows.
 *
 * With z = x W' + b, p = softmax(z), miss = p - one_hot(labels), and g the losses' gradient:
 *
 *     gx = g miss W        gW = miss' (g x)        gb = g' miss
 *
 * The second derivative is the gradient of <dx, gx> + <dW, gW> + <db, gb>. With the tangents
 * dz = dx W' + x dW' + db and dp = p centre(p, dz):
 *
 *     for_x = g (dp W + miss dW)        for_W = dp' (g x) + miss' (g dx)
 *     for_b = g' dp                     for_g = the sum of miss dz over each row */
#include "core/graph/scope.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/scope.h"
#include "loft/tensor.h"
#include "loft/transformer.h"

/* The inputs: x [N,E], W [V,E], b [V], g [N], labels [N], and the tangents of the first three. An
 * output of a derivative has the number of the input whose gradient it is. */
enum {
    X,
    W,
    B,
    G,
    LABELS,
    DX,
    DW,
    DB,
    INPUTS
};

enum {
    OPERANDS = G,
    GRAD_INPUTS = DX,
    ALL_GRAD_INPUTS = (1 << GRAD_INPUTS) - 1,
    /* The inputs that have a row for each label, and the outputs of the same numbers. */
    BY_ROW = IN(X) | IN(G) | IN(LABELS) | IN(DX),
    /* A slice's logits fit the CPU's cache, or are enough to keep a GPU busy. */
    CPU_LOGITS = 1 << 19,
    GPU_LOGITS = 1 << 24,
    FEWEST_ROWS = 128 /* of a slice, which reads all of W */
};

/* It sets the outputs that are by row. The others come in as sums so far, dying, or LOFT_NONE. */
typedef void slice_fn(const loft_tensor *in, const lf_op_call *call, loft_tensor *out);

static bool makes(const lf_op_call *call, int output) {
    return !(call->skipped & OUT(output));
}

/* sum + x y. A missing factor is zero. */
static loft_tensor add_product(loft_tensor sum, loft_tensor x, loft_tensor y) {
    return x.id && y.id ? lf_add_matmul(sum.id ? lf_dying(sum) : sum, x, y, false) : sum;
}

static loft_tensor transposed(loft_tensor x) {
    return x.id ? loft_transpose(x, 0, 1) : x;
}

static loft_tensor times_g(const loft_tensor *in, loft_tensor rows) {
    return rows.id ? loft_mul(rows, loft_unsqueeze(in[G], 1)) : rows;
}

/* Adds scores' (g rows) to W's gradient, which lies in memory as W does. */
static void add_for_weight(const loft_tensor *in, const lf_op_call *call, loft_tensor *out,
                           loft_tensor scores, loft_tensor rows) {
    if (makes(call, W) && rows.id)
        out[W] = lf_add_matmul(out[W].id ? lf_dying(out[W]) : out[W], transposed(scores),
                               times_g(in, rows), call->out[W].order[0] == 1);
}

static void add_for_bias(const loft_tensor *in, const lf_op_call *call, loft_tensor *out,
                         loft_tensor scores) {
    if (!makes(call, B))
        return;
    loft_tensor term = loft_matmul(in[G], scores);
    out[B] = out[B].id ? loft_add(lf_dying(out[B]), term) : term;
}

static lf_class_scores score(const loft_tensor *in) {
    return lf_score_classes(lf_dying(loft_linear(in[X], in[W], in[B])), in[LABELS]);
}

static void losses_of_slice(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    (void)call;
    out[0] = score(in).losses;
}

static void grad_of_slice(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    loft_tensor miss = score(in).miss;
    if (makes(call, X))
        out[X] = times_g(in, loft_matmul(miss, in[W]));
    add_for_weight(in, call, out, miss, in[X]);
    add_for_bias(in, call, out, miss);
}

static void grad2_of_slice(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    lf_class_scores scores = score(in);
    loft_tensor dz = in[DB].id ? loft_expand(in[DB], loft_shape(scores.p)) : LOFT_NONE;
    dz = add_product(dz, in[DX], transposed(in[W]));
    dz = add_product(dz, in[X], transposed(in[DW]));
    if (makes(call, G))
        out[G] = lf_sum_axes(1, scores.miss, dz, 1 << 1, false);
    if (!makes(call, X) && !makes(call, W) && !makes(call, B))
        return;
    loft_tensor dp = loft_mul(lf_dying(lf_centre(scores.p, lf_dying(dz))), scores.p);
    if (makes(call, X))
        out[X] = times_g(in, add_product(loft_matmul(dp, in[W]), scores.miss, in[DW]));
    add_for_weight(in, call, out, dp, in[X]);
    add_for_weight(in, call, out, scores.miss, in[DX]);
    add_for_bias(in, call, out, dp);
}

typedef struct head_op {
    lf_op op;
    slice_fn *of_slice;
} head_op;

static void compose(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    ((const head_op *)call->op)->of_slice(in, call, out);
}

static void compute_slice(const loft_tensor *in, const lf_op_call *call, int64_t first,
                          int64_t rows, loft_tensor *out) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, NULL);
    loft_tensor slice[INPUTS] = {{0}};
    for (int i = 0; i < call->op->inputs; i++)
        slice[i] =
            in[i].id && BY_ROW & IN(i) ? loft_slice(in[i], 0, first, first + rows, 1) : in[i];
    compose(slice, call, out);
    for (int i = 0; i <= G; i++)
        out[i] = LF_RESULT(frame, out[i]);
}

static void compute_in_slices(const loft_tensor *in, const lf_op_call *call, loft_tensor *out) {
    int64_t logits = call->in[X]->device == 0 ? CPU_LOGITS : GPU_LOGITS;
    int64_t N = call->in[X]->shape[0], rows = logits / call->in[W]->shape[0];
    rows = rows > FEWEST_ROWS ? rows : FEWEST_ROWS;
    int count = N > 0 ? (int)((N - 1) / rows + 1) : 1;
    loft_tensor *of_x = LF_SCOPED_ARRAY(loft_tensor, count);
    loft_tensor *of_g = LF_SCOPED_ARRAY(loft_tensor, count);
    for (int slice = 0; of_x && of_g && slice < count && !lf_status(); slice++) {
        compute_slice(in, call, slice * rows, rows, out);
        of_x[slice] = out[X];
        of_g[slice] = out[G];
    }
    if (count > 1 && out[X].id)
        out[X] = loft_concat(of_x, count, 0);
    if (count > 1 && out[G].id)
        out[G] = loft_concat(of_g, count, 0);
}

static bool grad_shape(lf_op_call *call) {
    for (int i = 0; i < call->op->outputs; i++)
        if (call->in[i])
            call->out[i] = lf_desc_of(call->in[i]);
    return true;
}

static const head_op grad2_op = {{"head_grad2", INPUTS, OPERANDS + 1,
                                  .optional = IN(B) | IN(DX) | IN(DW) | IN(DB),
                                  .constant = IN(LABELS), .shape = grad_shape,
                                  .compute = compute_in_slices, .composite = compose},
                                 grad2_of_slice};

static void grad_vjp(lf_vjp *vjp) {
    loft_tensor in[INPUTS];
    for (int i = 0; i < GRAD_INPUTS; i++)
        in[i] = lf_saved_input(vjp, i);
    for (int i = 0; i < OPERANDS; i++)
        in[DX + i] = vjp->grad_out[i];
    lf_apply_all(__func__, &grad2_op.op, LF_NO_ATTRS, in, lf_unwanted(vjp, OPERANDS + 1),
                 vjp->grad_in);
}

static const head_op grad_op = {
    {"head_grad", GRAD_INPUTS, OPERANDS, .optional = IN(B), .constant = IN(LABELS),
     .shape = grad_shape, .compute = compute_in_slices, .vjp_all = grad_vjp,
     .needs = {ALL_GRAD_INPUTS, ALL_GRAD_INPUTS, ALL_GRAD_INPUTS, ALL_GRAD_INPUTS}},
    grad_of_slice};

static bool losses_shape(lf_op_call *call) {
    call->out[0] = lf_desc_in(LF_DENSE, call->in[X]->dtype, lf_shape_of(call->in[LABELS]));
    return true;
}

static void losses_vjp(lf_vjp *vjp) {
    loft_tensor in[GRAD_INPUTS];
    for (int i = 0; i < GRAD_INPUTS; i++)
        in[i] = i == G ? vjp->g : lf_saved_input(vjp, i);
    lf_apply_all(__func__, &grad_op.op, LF_NO_ATTRS, in, lf_unwanted(vjp, OPERANDS), vjp->grad_in);
}

static const head_op losses_op = {
    {"head", GRAD_INPUTS, .optional = IN(B) | IN(G), .constant = IN(LABELS), .shape = losses_shape,
     .compute = compute_in_slices, .vjp_all = losses_vjp,
     .needs = {ALL_GRAD_INPUTS, ALL_GRAD_INPUTS, ALL_GRAD_INPUTS}, .composite = compose},
    losses_of_slice};

static bool check_operands(loft_dims x, loft_dims weight, loft_tensor bias, loft_tensor labels) {
    if (x.count < 1 || weight.count != 2 || weight.at[0] < 1 || x.at[x.count - 1] != weight.at[1] ||
        !lf_dims_equal(lf_dims_without(x, x.count - 1), loft_shape(labels)))
        return LF_REFUSE(
            SHAPE, "an input %s, a weight %s and labels %s are not [..., E], [V, E] and [...]",
            lf_dims_text(x).text, lf_dims_text(weight).text, lf_dims_text(loft_shape(labels)).text);
    if (bias.id && !lf_dims_equal(loft_shape(bias), LOFT_DIMS(weight.at[0])))
        return LF_REFUSE(SHAPE, "a bias %s does not fit a weight %s",
                         lf_dims_text(loft_shape(bias)).text, lf_dims_text(weight).text);
    const lf_value *value = lf_resolve(labels).value;
    return value && lf_check_indices(&value->array, "labels");
}

loft_tensor loft_linear_cross_entropy_each(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                           loft_tensor labels, int64_t ignored) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    if (!check_operands(loft_shape(x), loft_shape(weight), bias, labels))
        return LOFT_NONE;
    loft_tensor is_ignored = loft_equal(labels, lf_scalar_like(labels, (double)ignored));
    loft_tensor classes =
        loft_flatten(loft_where(is_ignored, lf_scalar_like(labels, 0), labels), 0);
    loft_tensor rows = loft_reshape(x, LOFT_DIMS(loft_numel(labels), loft_size(x, -1)));
    loft_tensor each =
        loft_reshape(LF_APPLY(&losses_op.op, LF_NO_ATTRS, rows, weight, bias, [LABELS] = classes),
                     loft_shape(labels));
    return LF_RESULT(frame, loft_where(is_ignored, lf_scalar_like(each, 0), each));
}
