/* Batch and group norm as layers call them. Each checks the operands, measures the statistics, and
 * defers the rest so that it can absorb an add, a ReLU and a pool. */
#include "core/device/device.h"
#include "core/graph/scope.h"
#include "core/ops/norm.h"
#include "core/ops/ops.h"
#include "core/ops/stem.h"
#include "core/ops/window.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>

enum {
    FEWEST_PIXELS = 16 /* of an image that is worth a pass of its own */
};

static bool stats_shape(lf_op_call *call) {
    const int64_t *x = call->in[0]->shape;
    bool by_image = lf_kernel_attrs(call->attrs)->norm.groups;
    call->out[0] = lf_desc_in(LF_DENSE, call->in[0]->dtype,
                              by_image ? LOFT_DIMS(x[0], LF_STAT_COUNT, x[1])
                                       : LOFT_DIMS(LF_STAT_COUNT, x[1]));
    return true;
}

static const lf_op stats_op = {"norm_stats", 1, .layout = {LF_IMAGE}, .shape = stats_shape,
                               .kernel = LF_KERNEL_NORM_STATS};

static bool absorb_add(lf_waiting *longer, const lf_op_call *add, loft_tensor residual) {
    const lf_norm_attrs *norm = &longer->attrs.norm;
    const lf_map_attrs *factors = &lf_kernel_attrs(add->attrs)->map;
    if (factors->a != 1 || factors->b != 1 || norm->relu || lf_has_pool(norm) ||
        longer->in[LF_NORM_RESIDUAL].value)
        return false;
    lf_ref added = lf_resolve(residual);
    if (!added.value)
        return false;
    longer->in[LF_NORM_RESIDUAL] = added;
    const lf_array *image = &longer->in[LF_NORM_X].value->array, *other = &added.value->array;
    return image->dtype == other->dtype && image->device == other->device &&
           lf_dims_equal(lf_shape_of(image), lf_shape_of(other));
}

static bool absorb_pool(lf_waiting *longer, const lf_op_call *pool) {
    lf_norm_attrs *norm = &longer->attrs.norm;
    const lf_array *image = &longer->in[LF_NORM_X].value->array;
    const lf_window *window = lf_window_of(pool->attrs);
    int64_t area = (int64_t)window->size[0] * window->size[1];
    if (lf_has_pool(norm) || area >= LF_NO_WINNER)
        return false;
    norm->pool = *window;
    norm->averages = pool->op->kernel == LF_KERNEL_AVG_POOL && area > 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t extent = image->shape[2 + axis], size = window->size[axis];
        if (size > extent || (norm->averages && extent % size != 0))
            return false;
    }
    return !norm->averages || image->device == 0;
}

/* ReLU and max-pool commute, in their gradients too. */
static bool absorb(lf_waiting *longer, const lf_op_call *next, loft_tensor other) {
    if (next->op->map == LF_MAP_ADD)
        return absorb_add(longer, next, other);
    if (lf_is_tiling_pool(next, LF_KERNEL_MAX_POOL) || lf_is_tiling_pool(next, LF_KERNEL_AVG_POOL))
        return absorb_pool(longer, next);
    longer->attrs.norm.relu = true;
    return next->op->map == LF_MAP_RELU && !longer->attrs.norm.averages;
}

static loft_tensor measure_and_defer(loft_tensor *in, lf_norm_attrs norm) {
    in[LF_NORM_STATS] = LF_APPLY(&stats_op, LF_NORM_ATTRS(norm), in[LF_NORM_X]);
    return lf_defer((lf_waiting){&lf_norm_op, {.norm = norm}, .absorb = absorb}, in);
}

loft_tensor lf_norm_vector(loft_tensor vector, loft_tensor x, int axis, double fallback) {
    loft_dims shape = LOFT_DIMS(loft_size(x, axis));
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
    loft_tensor in[LF_MAX_INPUTS] = {shape.count == 4 ? x : loft_reshape(x, image)};
    in[LF_NORM_GAMMA] = lf_norm_vector(weight, x, 1, 1);
    in[LF_NORM_BETA] = lf_norm_vector(bias, x, 1, 0);
    const lf_waiting *conv = lf_waiting_for(x, lf_conv_op);
    if (conv) {
        lf_bypass(x);
        return lf_stem(conv, in[LF_NORM_GAMMA], in[LF_NORM_BETA], eps, stats);
    }
    loft_tensor y = measure_and_defer(in, (lf_norm_attrs){eps, LF_NO_POOL});
    *stats = in[LF_NORM_STATS];
    return shape.count == 4 ? y : loft_reshape(y, shape);
}

loft_tensor loft_batch_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor stats;
    return LF_RESULT(frame, lf_batch_norm(x, weight, bias, eps, &stats));
}

loft_tensor loft_batch_norm_measuring(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                      double eps, loft_tensor *stats) {
    LF_ENTER();
    if (!stats) {
        LF_FAIL(ARGUMENT, "the place for the statistics is null");
        return LOFT_NONE;
    }
    stats[0] = LOFT_NONE;
    stats[1] = LOFT_NONE;
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_tensor rows = LOFT_NONE, y = lf_batch_norm(x, weight, bias, eps, &rows);
    loft_tensor mean = loft_select(rows, 0, LF_STAT_MEAN);
    loft_tensor variance = loft_square(loft_select(rows, 0, LF_STAT_DEVIATION));
    stats[0] = LF_RESULT(frame, mean);
    stats[1] = LF_RESULT(frame, variance);
    return LF_RESULT(frame, y);
}

loft_tensor lf_group_norm(loft_tensor x, int64_t groups, loft_tensor weight, loft_tensor bias,
                          double eps) {
    loft_dims shape = loft_shape(x), vectors = LOFT_DIMS(shape.at[0], shape.at[1]);
    int64_t pixels = lf_dims_count(lf_dims_without(lf_dims_without(shape, 0), 0));
    loft_tensor in[LF_MAX_INPUTS] = {
        shape.count == 4 ? x : loft_reshape(x, LOFT_DIMS(shape.at[0], shape.at[1], pixels, 1))};
    in[LF_NORM_GAMMA] = loft_expand(lf_norm_vector(weight, x, 1, 1), vectors);
    in[LF_NORM_BETA] = loft_expand(lf_norm_vector(bias, x, 1, 0), vectors);
    lf_attrs attrs = {.norm = {eps, LF_NO_POOL, .groups = (int32_t)groups}};
    loft_tensor y;
    if (loft_device_of(x).id == 0 && pixels >= FEWEST_PIXELS)
        y = measure_and_defer(in, attrs.norm);
    else
        lf_norm_op.composite(in, &(lf_op_call){&lf_norm_op, &attrs}, &y);
    return shape.count == 4 ? y : loft_reshape(y, shape);
}

loft_tensor loft_group_norm(loft_tensor x, int64_t groups, loft_tensor weight, loft_tensor bias,
                            double eps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(x);
    if (shape.count < 2)
        LF_FAIL(SHAPE, "the input %s is not [N, C, ...]", lf_dims_text(shape).text);
    else if (groups < 1 || groups > shape.at[1] || groups > INT32_MAX || shape.at[1] % groups != 0)
        LF_FAIL(ARGUMENT, "%" PRId64 " groups do not divide %" PRId64 " channels", groups,
                shape.at[1]);
    else if (!(eps >= 0))
        LF_FAIL(ARGUMENT, "eps is %g, not 0 or more", eps);
    else
        return LF_RESULT(frame, lf_group_norm(x, groups, weight, bias, eps));
    return LOFT_NONE;
}
