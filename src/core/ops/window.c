#include "core/ops/window.h"

#include "core/base/options.h"

#include <inttypes.h>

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

bool lf_read_window(lf_window *window, int64_t height, int64_t width, bool is_pool,
                    const loft_window_options *options) {
    loft_window_options given;
    if (!lf_read_options(&given, sizeof given, options, __func__) ||
        !check_range("kernel size", height, 1) || !check_range("kernel size", width, 1))
        return false;
    int stride = or_else(given.stride, is_pool ? (int)height : 1);
    int dilation = or_else(given.dilation, 1);
    *window =
        (lf_window){{(int32_t)height, (int32_t)width},
                    {stride, or_else(given.stride_w, stride)},
                    {given.pad, given.pad_w == LOFT_NO_PAD ? 0 : or_else(given.pad_w, given.pad)},
                    {dilation, or_else(given.dilation_w, dilation)},
                    or_else(given.groups, 1)};
    for (int axis = 0; axis < 2; axis++) {
        if (!check_range("stride", window->stride[axis], 1) ||
            !check_range("padding", window->pad[axis], 0) ||
            !check_range("dilation", window->dilation[axis], 1))
            return false;
        if (is_pool && (window->dilation[axis] != 1 || window->groups != 1))
            return LF_REFUSE(ARGUMENT, "a pool has no dilation or groups");
        if (is_pool && window->pad[axis] > window->size[axis] / 2)
            return LF_REFUSE(ARGUMENT, "the padding %d is over half of the kernel size %d",
                             window->pad[axis], window->size[axis]);
    }
    return check_range("number of groups", window->groups, 1);
}

bool lf_check_image(const lf_array *x) {
    if (x->rank == 4 && x->shape[2] > 0 && x->shape[3] > 0)
        return true;
    return LF_REFUSE(SHAPE, "the input %s is not a batch of images [N, C, H, W]", LF_SHAPE_TEXT(x));
}

bool lf_window_desc(lf_tensor_desc *desc, const lf_array *x, int64_t channels,
                    const lf_window *window) {
    loft_dims shape = LOFT_DIMS(x->shape[0], channels, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (int64_t)window->dilation[axis] * (window->size[axis] - 1) + 1;
        int64_t room = x->shape[2 + axis] + 2 * (int64_t)window->pad[axis] - reach;
        if (room < 0)
            return LF_REFUSE(SHAPE, "the input %s is smaller than the %d x %d window",
                             LF_SHAPE_TEXT(x), window->size[0], window->size[1]);
        shape.at[2 + axis] = room / window->stride[axis] + 1;
    }
    *desc = lf_desc_in(LF_IMAGE, x->dtype, shape);
    return true;
}

lf_tensor_desc lf_back_desc(const lf_op_call *call, int64_t channels) {
    const lf_window_attrs *attrs = call->attrs;
    return lf_desc_in(LF_IMAGE, call->in[0]->dtype,
                      LOFT_DIMS(call->in[0]->shape[0], channels, attrs->height, attrs->width));
}
