/* Norms and distances. They stand above the other ops, since their rule can run a pass of its own.
 *
 * If the norm y of x has the gradient g, then x has (g / y) x. At y = 0 that is taken as 0. But a
 * loss such as y^2 is smooth there, with g = 0, and its curvature is the limit of g / y: by
 * l'Hopital's rule, dg/dy. A pass that records finds that by differentiating g. */
#include "core/autodiff/euclidean.h"

#include "core/autodiff/pass.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <string.h>

/* Whether a mask is true anywhere, in any lane. The step of a replay, which freezes the variables,
 * cannot look, so there it may be. */
static bool may_be_true(loft_tensor mask) {
    lf_value *value = lf_status() ? NULL : lf_resolve(mask).value;
    if (!value || lf_thread.now.frozen_below)
        return value;
    lf_tensor_desc dense = lf_desc_in(LF_DENSE, LOFT_BOOL, lf_shape_of(&value->array));
    lf_value *on_host = lf_value_as(value, &dense);
    int64_t count = on_host ? lf_array_count(&on_host->array) : 0;
    bool found = false;
    for (int lane = 0; count > 0 && lane < on_host->lanes; lane++) {
        const char *flags = (const char *)on_host->array.data + lane * on_host->array.lane_stride;
        found |= memchr(flags, true, (size_t)count) != NULL;
    }
    lf_value_release(on_host);
    return found;
}

/* dg/dy where g and y are both 0, and elsewhere 0, with no graph; or LOFT_NONE for all zeros. For a
 * smooth function of the squares, dg_i/dy_j is 0 there unless i = j, so one pass finds all. */
static loft_tensor curvature_at_zero(loft_tensor g, loft_tensor y) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_ref slope = lf_resolve(g), norm = lf_resolve(y);
    if (!lf_is_recording() || !slope.node || !norm.node)
        return LOFT_NONE;
    loft_tensor zero = lf_scalar_like(y, 0), curvature;
    loft_tensor is_flat = loft_minimum(loft_equal(y, zero), loft_equal(g, zero));
    if (!may_be_true(is_flat))
        return LOFT_NONE;
    lf_cotangent root = {slope.node, slope.output,
                         lf_resolve(loft_cast(is_flat, loft_dtype_of(y))).value};
    if (!lf_pass_to_targets(&(lf_pass){&root, 1}, &norm, 1, &curvature) || !curvature.id)
        return LOFT_NONE;
    loft_tensor exists = loft_minimum(is_flat, loft_isfinite(curvature));
    return LF_RESULT(frame, loft_where(exists, curvature, zero));
}

/* x / y is in range wherever x is. */
static void norm_vjp(lf_vjp *vjp) {
    loft_tensor y = lf_saved_output(vjp, 0), curvature = curvature_at_zero(vjp->g, y);
    for (int i = 0; i < vjp->node->input_count; i++) {
        if (!lf_wants(vjp, i))
            continue;
        loft_tensor x = lf_saved_input(vjp, i);
        loft_tensor grad = loft_mul(lf_dying(lf_div_or_zero(x, y)), vjp->g);
        vjp->grad_in[i] = curvature.id ? lf_add_product(1, lf_dying(grad), 1, x, curvature) : grad;
    }
}

static bool has_zero(const lf_node *node) {
    LF_FRAME_OR_RETURN(frame, false);
    loft_tensor y = lf_share_value(node->outputs[0].saved);
    return y.id && may_be_true(loft_equal(y, lf_scalar_like(y, 0)));
}

static const lf_op norm_op = {"euclidean_norm", .vjp_all = norm_vjp, .needs_whole_grad = has_zero};

/* Puts a norm that has no graph under a node of its parts, to each of which it broadcasts. */
static loft_tensor as_norm_of(loft_tensor norm, const loft_tensor *parts, int count) {
    lf_ref *inputs = lf_is_recording() && !lf_status() ? LF_SCOPED_ARRAY(lf_ref, count) : NULL;
    bool is_tracked = false;
    for (int i = 0; inputs && i < count; i++) {
        lf_ref part = lf_resolve(parts[i]);
        inputs[i] = part.node ? part : (lf_ref){0};
        is_tracked |= part.node != NULL;
    }
    if (!is_tracked)
        return norm;
    return lf_attach((lf_node_spec){.op = &norm_op, .input_count = count, .inputs = inputs},
                     lf_resolve(norm).value, true);
}

loft_tensor loft_norm_over(loft_tensor x, loft_dims axes, bool keep_axes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    int set = lf_axis_set(axes, loft_shape(x));
    if (set < 0)
        return LOFT_NONE;
    loft_tensor norm = as_norm_of(lf_length(1, loft_detach(x), set, 0), &x, 1);
    return LF_RESULT(frame, loft_reshape(norm, lf_reduced_shape(loft_shape(x), set, keep_axes)));
}

loft_tensor loft_norm(loft_tensor x) {
    LF_ENTER();
    return loft_norm_over(x, LOFT_ALL_AXES, false);
}

loft_tensor lf_joint_norm(const loft_tensor *parts, int count) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor *norms = LF_SCOPED_ARRAY(loft_tensor, count);
    if (!norms)
        return LOFT_NONE;
    for (int i = 0; i < count; i++)
        norms[i] = loft_norm(loft_detach(parts[i]));
    return LF_RESULT(frame, as_norm_of(loft_norm(loft_stack(norms, count, 0)), parts, count));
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
