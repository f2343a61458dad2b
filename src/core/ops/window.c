#include "core/ops/window.h"

#include "core/base/options.h"

#include "loft/tensor.h"

#include <inttypes.h>

/* A program built for release 0.1.0 can have anything in the padding that ended its struct. */
_Static_assert(offsetof(loft_window_options, output_pad) % sizeof(size_t) == 0,
               "a new field must not lie in an older struct's padding");

enum {
    LARGEST = 1 << 20 /* size, stride, padding or dilation */
};

static bool check_range(const char *name, int64_t value, int least) {
    if (value >= least && value <= LARGEST)
        return true;
    return LF_REFUSE(ARGUMENT, "the %s %" PRId64 " is outside %d to %d", name, value, least,
                     LARGEST);
}

static int or_else(int value, int fallback) {
    return value ? value : fallback;
}

static int64_t horizontal_pad(int64_t pad_w, int64_t pad) {
    return pad_w == LOFT_NO_PAD ? 0 : pad_w ? pad_w : pad;
}

static bool check_all_used(const loft_window_options *given, lf_window_use use, int axes) {
    bool is_pool = use == LF_MAXIMISES || use == LF_AVERAGES;
    if (is_pool && (given->dilation > 1 || given->dilation_w > 1 || given->groups > 1))
        return LF_REFUSE(ARGUMENT, "a pool has no dilation or groups");
    if (!is_pool && (given->kernel_w || given->ceil_mode))
        return LF_REFUSE(ARGUMENT, "only a pool has `kernel_w` and `ceil_mode`");
    if (use != LF_AVERAGES && given->skip_pad)
        return LF_REFUSE(ARGUMENT, "only an average pool has `skip_pad`");
    if (use != LF_CONVOLVES_BACK && (given->output_pad || given->output_pad_w))
        return LF_REFUSE(ARGUMENT, "only a transposed convolution has `output_pad`");
    if (axes == 1 && (given->kernel_w || given->stride_w || given->dilation_w || given->pad_w ||
                      given->output_pad_w))
        return LF_REFUSE(ARGUMENT, "a window over one axis has no `_w` options");
    return true;
}

static bool check_axis(const lf_sliding *sliding, int axis, bool is_pool) {
    const lf_window *window = &sliding->window;
    int64_t output_pad = sliding->output_pad[axis];
    if (!check_range("stride", window->stride[axis], 1) ||
        !check_range("padding", window->pad[axis], 0) ||
        !check_range("dilation", window->dilation[axis], 1) ||
        !check_range("output padding", output_pad, 0))
        return false;
    if (is_pool && window->pad[axis] > window->size[axis] / 2)
        return LF_REFUSE(ARGUMENT, "the padding %d is over half of the kernel size %d",
                         window->pad[axis], window->size[axis]);
    if (output_pad >= window->stride[axis] && output_pad >= window->dilation[axis])
        return LF_REFUSE(ARGUMENT,
                         "the output padding %" PRId64 " is not below the stride or the dilation",
                         output_pad);
    return true;
}

static void keep_one_row(lf_sliding *sliding) {
    sliding->window.size[0] = 1;
    sliding->window.stride[0] = 1;
    sliding->window.pad[0] = 0;
    sliding->window.dilation[0] = 1;
    sliding->output_pad[0] = 0;
}

bool lf_read_window(lf_sliding *sliding, lf_window_use use, loft_dims kernel,
                    const loft_window_options *options) {
    loft_window_options given;
    if (!lf_read_options(&given, sizeof given, options, __func__) ||
        !check_all_used(&given, use, kernel.count))
        return false;
    int64_t height = kernel.at[0],
            width = given.kernel_w ? given.kernel_w : kernel.at[kernel.count - 1];
    if (!check_range("kernel size", height, 1) || !check_range("kernel size", width, 1))
        return false;
    bool is_pool = use == LF_MAXIMISES || use == LF_AVERAGES;
    int dilation = or_else(given.dilation, 1);
    *sliding =
        (lf_sliding){{{(int32_t)height, (int32_t)width},
                      {or_else(given.stride, is_pool ? (int)height : 1),
                       or_else(given.stride_w, or_else(given.stride, is_pool ? (int)width : 1))},
                      {given.pad, (int32_t)horizontal_pad(given.pad_w, given.pad)},
                      {dilation, or_else(given.dilation_w, dilation)},
                      or_else(given.groups, 1),
                      given.ceil_mode,
                      given.skip_pad},
                     {given.output_pad, horizontal_pad(given.output_pad_w, given.output_pad)}};
    if (kernel.count == 1)
        keep_one_row(sliding);
    return check_axis(sliding, 0, is_pool) && check_axis(sliding, 1, is_pool) &&
           check_range("number of groups", sliding->window.groups, 1);
}

bool lf_check_pixels(loft_dims size) {
    if (size.count != 1 && size.count != 2)
        return LF_REFUSE(ARGUMENT, "the size has %d numbers, not 1 or 2", size.count);
    return check_range("size", size.at[0], 1) && check_range("size", size.at[size.count - 1], 1);
}

loft_tensor lf_as_image(loft_tensor x, int axes) {
    if (axes == 2)
        return x;
    loft_dims shape = loft_shape(x);
    if (shape.count != 3 || shape.at[2] == 0)
        LF_FAIL(SHAPE, "the input %s is not a batch of sequences [N, C, L]",
                lf_dims_text(shape).text);
    return loft_unsqueeze(x, 2);
}

loft_tensor lf_from_image(loft_tensor image, int axes) {
    return axes == 2 ? image : loft_squeeze(image, 2);
}

loft_tensor lf_image_to_resize(loft_tensor x, loft_dims size, loft_dims *resized) {
    *resized = LOFT_DIMS(0, 0, 1, 1);
    if (!lf_check_pixels(size))
        return LOFT_NONE;
    loft_tensor image = lf_as_image(x, size.count);
    loft_dims shape = loft_shape(image);
    if (lf_check_image_shape(shape))
        *resized = LOFT_DIMS(shape.at[0], shape.at[1], size.count == 2 ? size.at[0] : 1,
                             size.at[size.count - 1]);
    return image;
}

bool lf_check_image_shape(loft_dims shape) {
    if (shape.count == 4 && shape.at[2] > 0 && shape.at[3] > 0)
        return true;
    return LF_REFUSE(SHAPE, "the input %s is not a batch of images [N, C, H, W]",
                     lf_dims_text(shape).text);
}

bool lf_window_desc(lf_tensor_desc *desc, const lf_array *x, int64_t channels,
                    const lf_window *window) {
    loft_dims shape = LOFT_DIMS(x->shape[0], channels, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (int64_t)window->dilation[axis] * (window->size[axis] - 1) + 1;
        int64_t room = x->shape[2 + axis] + 2 * (int64_t)window->pad[axis] - reach;
        room += window->rounds_up ? window->stride[axis] - 1 : 0;
        if (room < 0)
            return LF_REFUSE(SHAPE, "the input %s is smaller than the %d x %d window",
                             LF_SHAPE_TEXT(x), window->size[0], window->size[1]);
        int64_t last = room / window->stride[axis];
        bool starts_outside = last * window->stride[axis] >= x->shape[2 + axis] + window->pad[axis];
        shape.at[2 + axis] = window->rounds_up && starts_outside ? last : last + 1;
    }
    *desc = lf_desc_in(LF_IMAGE, x->dtype, shape);
    return true;
}

lf_tensor_desc lf_back_desc(const lf_op_call *call, int64_t channels) {
    const lf_window_attrs *attrs = call->attrs;
    return lf_desc_in(LF_IMAGE, call->in[0]->dtype,
                      LOFT_DIMS(call->in[0]->shape[0], channels, attrs->height, attrs->width));
}
