/* Batch norm as users call it: it checks the operands, measures the statistics and defers the rest.
 */
#include "core/device/device.h"
#include "core/graph/scope.h"
#include "core/ops/fusion.h"
#include "core/ops/ops.h"

#include "loft/ops.h"
#include "loft/tensor.h"

static bool stats_shape(lf_op_call *call) {
    call->out[0] =
        lf_desc_in(LF_DENSE, call->in[0]->dtype, LOFT_DIMS(LF_STAT_COUNT, call->in[0]->shape[1]));
    return true;
}

static const lf_op stats_op = {"norm_stats", 1, .layout = {LF_IMAGE}, .shape = stats_shape,
                               .kernel = LF_KERNEL_NORM_STATS};

/* The vector, or `fallback` for each channel. */
static loft_tensor channel_vector(loft_tensor vector, loft_tensor x, double fallback) {
    loft_dims shape = LOFT_DIMS(loft_size(x, 1));
    if (!vector.id)
        return loft_expand(lf_scalar_like(x, fallback), shape);
    if (!lf_dims_equal(loft_shape(vector), shape))
        LF_FAIL(SHAPE, "an input %s does not fit a weight or bias %s",
                lf_dims_text(loft_shape(x)).text, lf_dims_text(loft_shape(vector)).text);
    else if (loft_dtype_of(vector) != loft_dtype_of(x))
        LF_FAIL(DTYPE, "the input is %s, but a weight or bias is %s",
                lf_dtype_name(loft_dtype_of(x)), lf_dtype_name(loft_dtype_of(vector)));
    else if (loft_device_of(vector).id != loft_device_of(x).id)
        lf_refuse_devices(loft_device_of(x).id, loft_device_of(vector).id);
    return vector;
}

loft_tensor lf_batch_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps,
                          loft_tensor *stats) {
    loft_dims shape = loft_shape(x), image = {4, {1, 1, 1, 1}};
    for (int axis = 0; axis < shape.count && axis < 4; axis++)
        image.at[axis] = shape.at[axis];
    if (shape.count < 2 || shape.count > 4)
        LF_FAIL(SHAPE, "the input %s is not [N, C], [N, C, L] or [N, C, H, W]",
                lf_dims_text(shape).text);
    else if (image.at[0] * image.at[2] * image.at[3] < 2)
        LF_FAIL(SHAPE, "batch statistics need two values for each channel, and the input is %s",
                lf_dims_text(shape).text);
    else if (!(eps >= 0))
        LF_FAIL(ARGUMENT, "eps is %g, not 0 or more", eps);
    loft_tensor in[LF_NORM_INPUTS] = {shape.count == 4 ? x : loft_reshape(x, image)};
    in[LF_NORM_GAMMA] = channel_vector(weight, x, 1);
    in[LF_NORM_BETA] = channel_vector(bias, x, 0);
    *stats = LF_APPLY(&stats_op, LF_ATTRS(lf_attrs, .norm = {eps}), in[LF_NORM_X]);
    in[LF_NORM_STATS] = *stats;
    const lf_window no_pool = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    loft_tensor y = lf_defer_norm(in, &(lf_norm_attrs){eps, no_pool});
    return shape.count == 4 ? y : loft_reshape(y, shape);
}

loft_tensor loft_batch_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor stats;
    return LF_RESULT(frame, lf_batch_norm(x, weight, bias, eps, &stats));
}
