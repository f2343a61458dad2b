/* Reading an image between its pixels: on a grid, and to resize it.
 *
 * A sample is linear in the image, and its transpose is the second op here. Between two pixels it
 * is linear in each coordinate too. So its slope in one is a sample with other weights, which has
 * no slope in that coordinate again, and the two ops give every order. */
#include "core/ops/sample.h"

#include "core/base/options.h"
#include "core/graph/scope.h"
#include "core/ops/ops.h"
#include "core/ops/window.h"

#include "loft/device.h"
#include "loft/tensor.h"

#include <math.h>

/* The inputs after the first: [N,P,Q] each. */
enum {
    ROWS = 1,
    COLUMNS
};

/* Both ops are told the pixels of their result. */
#define SAMPLE_ATTRS(rule, result)                                                                 \
    LF_ATTRS(lf_window_attrs, {.sample = (rule)}, (result).at[2], (result).at[3])

static bool sample_shape(lf_op_call *call) {
    call->out[0] = lf_back_desc(call, call->in[0]->shape[1]);
    return true;
}

static loft_tensor sample_vjp(lf_vjp *vjp, int input);

#define SAMPLE_OP(name, its_kernel)                                                                \
    {                                                                                              \
        name, 3, .layout = {LF_IMAGE}, .shape = sample_shape, .kernel = (its_kernel),              \
                 .vjp = sample_vjp, .needs = {                                                     \
                     IN(ROWS) | IN(COLUMNS),                                                       \
                     IN(0) | IN(ROWS) | IN(COLUMNS),                                               \
                     IN(0) | IN(ROWS) | IN(COLUMNS)                                                \
                 }                                                                                 \
    }

static const lf_op sample_op = SAMPLE_OP("sample", LF_KERNEL_SAMPLE);
static const lf_op unsample_op = SAMPLE_OP("unsample", LF_KERNEL_UNSAMPLE);

/* Of the form <samples, sample(image)>, with g in the role of the op's own result. */
static loft_tensor sample_vjp(lf_vjp *vjp, int input) {
    bool is_sample = vjp->node->op == &sample_op;
    lf_sample_attrs rule = lf_kernel_attrs(vjp->attrs)->sample;
    loft_tensor rows = lf_saved_input(vjp, ROWS), columns = lf_saved_input(vjp, COLUMNS);
    if (input == 0)
        return LF_APPLY(is_sample ? &unsample_op : &sample_op,
                        SAMPLE_ATTRS(rule, lf_input_desc(vjp, 0)->shape), vjp->g, rows, columns);
    if (rule.nearest || rule.slope[input - ROWS])
        return LOFT_NONE; /* zero */
    rule.slope[input - ROWS] = true;
    loft_tensor first = lf_saved_input(vjp, 0);
    loft_tensor image = is_sample ? first : vjp->g, samples = is_sample ? vjp->g : first;
    loft_dims shape = loft_shape(samples);
    loft_tensor slopes = LF_APPLY(&sample_op, SAMPLE_ATTRS(rule, shape), image, rows, columns);
    return lf_sum_axes(1, lf_dying(slopes), samples, 1 << 1, false);
}

static bool read_grid_rule(lf_sample_attrs *rule, loft_dims image,
                           const loft_grid_options *options) {
    static const lf_outside outsides[] = {[LOFT_OUTSIDE_ZEROS] = LF_ZEROS,
                                          [LOFT_OUTSIDE_BORDER] = LF_BORDER,
                                          [LOFT_OUTSIDE_REFLECTION] = LF_REFLECTION};
    loft_grid_options given;
    if (!lf_read_options(&given, sizeof given, options, __func__))
        return false;
    if ((unsigned)given.outside > LOFT_OUTSIDE_REFLECTION)
        return LF_REFUSE(ARGUMENT, "%d is not a loft_outside", (int)given.outside);
    *rule = (lf_sample_attrs){.shift = 1,
                              .offset = given.align_corners ? 0 : -0.5,
                              .outside = outsides[given.outside],
                              .nearest = given.nearest};
    for (int axis = 0; axis < 2; axis++)
        rule->scale[axis] = (double)(image.at[2 + axis] - given.align_corners) / 2;
    return true;
}

loft_tensor loft_grid_sample(loft_tensor x, loft_tensor grid, const loft_grid_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims image = loft_shape(x), points = loft_shape(grid);
    lf_sample_attrs rule;
    if (!lf_check_image_shape(image) || !read_grid_rule(&rule, image, options))
        return LOFT_NONE;
    if (points.count != 4 || points.at[0] != image.at[0] || points.at[3] != 2)
        LF_FAIL(SHAPE, "the grid %s is not [N, P, Q, 2] for an input %s", lf_dims_text(points).text,
                lf_dims_text(image).text);
    loft_dims result = LOFT_DIMS(image.at[0], image.at[1], points.at[1], points.at[2]);
    return LF_RESULT(frame, LF_APPLY(&sample_op, SAMPLE_ATTRS(rule, result), x,
                                     loft_select(grid, 3, 1), loft_select(grid, 3, 0)));
}

/* The centres of `count` pixels, in a grid's coordinates. */
static loft_tensor centres(loft_dtype dtype, int64_t count, bool align_corners) {
    loft_tensor steps = lf_affine(loft_arange(count), 2, (double)(1 - count));
    return loft_div_scalar(loft_cast(steps, dtype), fmax(1, (double)(count - align_corners)));
}

/* It is computed as [N,2,H,W], whose rows fill vectors. */
loft_tensor loft_affine_grid(loft_tensor theta, int64_t height, int64_t width, bool align_corners) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(theta);
    if (shape.count != 3 || shape.at[1] != 2 || shape.at[2] != 3)
        LF_FAIL(SHAPE, "theta %s is not [N, 2, 3]", lf_dims_text(shape).text);
    if (!lf_check_pixels(LOFT_DIMS(height, width)))
        return LOFT_NONE;
    lf_set_device(loft_device_of(theta).id);
    loft_dtype dtype = loft_dtype_of(theta);
    loft_tensor factors[3]; /* [N,2,1,1] */
    loft_split_along(loft_unsqueeze(theta, 2), 3, NULL, 3, factors);
    loft_tensor across =
        lf_add_product(1, factors[2], 1, factors[0], centres(dtype, width, align_corners));
    loft_tensor down = loft_unsqueeze(centres(dtype, height, align_corners), 1);
    return LF_RESULT(
        frame, loft_permute(lf_add_product(1, across, 1, factors[1], down), LOFT_DIMS(0, 2, 3, 1)));
}

bool lf_read_resizing(loft_resize_options *given, const loft_resize_options *options) {
    if (!lf_read_options(given, sizeof *given, options, __func__))
        return false;
    if (given->align_corners && !given->bilinear)
        return LF_REFUSE(ARGUMENT, "`align_corners` needs `bilinear`");
    return true;
}

bool lf_check_factor(double factor) {
    if (factor > 0 && isfinite(factor))
        return true;
    return LF_REFUSE(ARGUMENT, "the factor %g is not a positive number", factor);
}

/* How many of the input's pixels lie between two of the result's. `factor` is 0 if none is given.
 */
static double ratio_of(int64_t pixels, int64_t resized, double factor, bool align_corners) {
    if (align_corners)
        return (double)(pixels - 1) / fmax(1, (double)(resized - 1));
    return factor > 0 && resized != pixels ? 1 / factor : (double)pixels / (double)resized;
}

/* PyTorch finds them in float32, which decides where a product is nearly whole. */
static loft_tensor nearest_pixels(int64_t count, double ratio) {
    return loft_floor(lf_affine(loft_cast(loft_arange(count), LOFT_F32), (float)ratio, 0));
}

static loft_tensor resize(loft_tensor x, loft_dims size, double factor,
                          const loft_resize_options *options) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_resize_options given;
    loft_dims result;
    loft_tensor in[LF_MAX_INPUTS] = {lf_image_to_resize(x, size, &result)};
    if (!lf_read_resizing(&given, options) || lf_status())
        return LOFT_NONE;
    lf_set_device(loft_device_of(x).id);
    double shift = given.bilinear && !given.align_corners ? 0.5 : 0;
    lf_sample_attrs rule = {shift, {1, 1}, -shift, LF_BORDER, .nearest = !given.bilinear};
    for (int axis = 0; axis < 2; axis++) {
        int64_t count = result.at[2 + axis];
        double ratio = ratio_of(loft_size(in[0], 2 + axis), count, factor, given.align_corners);
        rule.scale[axis] = given.bilinear ? ratio : 1;
        loft_tensor line = given.bilinear ? loft_arange(count) : nearest_pixels(count, ratio);
        line = loft_cast(axis == 0 ? loft_unsqueeze(line, 1) : line, loft_dtype_of(x));
        in[ROWS + axis] = loft_expand(line, lf_dims_without(result, 1));
    }
    loft_tensor resized = lf_apply(__func__, &sample_op, SAMPLE_ATTRS(rule, result), in);
    return LF_RESULT(frame, lf_from_image(resized, size.count));
}

loft_tensor loft_resize(loft_tensor x, loft_dims size, const loft_resize_options *options) {
    LF_ENTER();
    return resize(x, size, 0, options);
}

loft_tensor loft_upsample(loft_tensor x, double factor, const loft_resize_options *options) {
    LF_ENTER();
    loft_dims shape = loft_shape(x), size = {shape.count == 3 ? 1 : 2};
    if (!lf_check_factor(factor) || (size.count == 2 && !lf_check_image_shape(shape)))
        return LOFT_NONE;
    for (int axis = 0; axis < size.count; axis++)
        size.at[axis] = (int64_t)fmin((double)shape.at[2 + axis] * factor, 0x1p62);
    return resize(x, size, factor, options);
}
