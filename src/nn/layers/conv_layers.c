/* Convolutions over one axis or two, and their transposes. */
#include "core/ops/window.h"
#include "nn/layers/layer.h"
#include "nn/module/forward.h"

#include "loft/init.h"
#include "loft/layers.h"

#include <inttypes.h>
#include <math.h>

typedef struct conv_kind {
    const char *name;
    loft_tensor (*op)(loft_tensor x, loft_tensor weight, loft_tensor bias,
                      const loft_window_options *options);
    lf_window_use use;
    int axes;
} conv_kind;

static const conv_kind conv1d = {"conv1d", loft_conv1d, LF_CONVOLVES, 1};
static const conv_kind conv2d = {"conv2d", loft_conv2d, LF_CONVOLVES, 2};
static const conv_kind transpose1d = {"conv_transpose1d", loft_conv_transpose1d, LF_CONVOLVES_BACK,
                                      1};
static const conv_kind transpose2d = {"conv_transpose2d", loft_conv_transpose2d, LF_CONVOLVES_BACK,
                                      2};

typedef struct conv_settings {
    double bound;
    const conv_kind *kind;
    loft_window_options window;
    int32_t reflected[2]; /* the padding of the last two axes that `window` leaves out */
} conv_settings;

static loft_tensor run_conv(loft_call *call, void *user) {
    const conv_settings *settings = user;
    loft_tensor x = loft_call_input(call, 0);
    for (int axis = 0; axis < 2; axis++) {
        int64_t pad = settings->reflected[axis];
        x = pad > 0 ? loft_pad_reflect(x, axis - 2, pad, pad) : x;
    }
    return settings->kind->op(x, loft_call_get(call, "weight"), lf_call_get_optional(call, "bias"),
                              &settings->window);
}

static loft_tensor init_by_fan_out(const char *name, loft_tensor present, loft_key key,
                                   void *user) {
    (void)name, (void)user;
    return loft_init_kaiming(key, present,
                             LOFT_OPTIONS(loft_init_options, .normal = true, .fan_out = true));
}

/* Fills in all but the bound, and gives the window; false with the error recorded. */
static bool read_settings(conv_settings *settings, lf_window *window, int kernel,
                          const loft_conv_options *given) {
    const conv_kind *kind = settings->kind;
    settings->window = (loft_window_options){
        sizeof settings->window, given->stride,      given->pad,        given->dilation,
        given->groups,           given->stride_w,    given->dilation_w, given->pad_w,
        given->output_pad,       given->output_pad_w};
    if (given->kernel_w && kind->axes == 1)
        return LF_REFUSE(ARGUMENT, "a window over one axis has no `_w` options");
    if (given->reflect && kind->use == LF_CONVOLVES_BACK)
        return LF_REFUSE(ARGUMENT, "a transposed convolution cannot reflect its padding");
    lf_sliding sliding;
    loft_dims size = {kind->axes, {kernel, given->kernel_w ? given->kernel_w : kernel}};
    if (!lf_read_window(&sliding, kind->use, size, &settings->window))
        return false;
    *window = sliding.window;
    if (given->reflect) {
        memcpy(settings->reflected, window->pad, sizeof window->pad);
        settings->window.pad = 0;
        settings->window.pad_w = 0;
    }
    return true;
}

static loft_module new_conv(const conv_kind *kind, int64_t in, int64_t out, int kernel,
                            loft_conv_options given, bool for_resnet) {
    conv_settings settings = {.kind = kind};
    lf_window window;
    if (!lf_check_size("in", in) || !lf_check_size("out", out) ||
        !read_settings(&settings, &window, kernel, &given))
        return LF_NO_MODULE;
    if (in % window.groups != 0 || out % window.groups != 0)
        LF_FAIL(ARGUMENT, "%d groups do not divide %" PRId64 " and %" PRId64 " channels",
                window.groups, in, out);
    bool goes_back = kind->use == LF_CONVOLVES_BACK;
    loft_dims shape = LOFT_DIMS(goes_back ? in : out, (goes_back ? out : in) / window.groups,
                                window.size[0], window.size[1]);
    settings.bound = 1 / sqrt((double)shape.at[1] * window.size[0] * window.size[1]);
    loft_module layer = LF_LAYER(kind->name, run_conv,
                                 for_resnet ? init_by_fan_out : lf_init_within_bound, settings);
    lf_module_add_weight(layer, "weight", LF_FILTER,
                         kind->axes == 2 ? shape : lf_dims_without(shape, 2));
    if (!given.no_bias)
        lf_module_add_weight(layer, "bias", LF_DENSE, LOFT_DIMS(out));
    return layer;
}

loft_module lf_resnet_conv(int64_t in, int64_t out, int kernel, int stride) {
    return new_conv(&conv2d, in, out, kernel,
                    (loft_conv_options){.stride = stride, .pad = kernel / 2, .no_bias = true},
                    true);
}

loft_module loft_nn_conv1d(int64_t in, int64_t out, int kernel, const loft_conv_options *options) {
    LF_LAYER_FRAME(loft_conv_options);
    return LF_MODULE_RESULT(frame, new_conv(&conv1d, in, out, kernel, given, false));
}

loft_module loft_nn_conv2d(int64_t in, int64_t out, int kernel, const loft_conv_options *options) {
    LF_LAYER_FRAME(loft_conv_options);
    return LF_MODULE_RESULT(frame, new_conv(&conv2d, in, out, kernel, given, false));
}

loft_module loft_nn_conv_transpose1d(int64_t in, int64_t out, int kernel,
                                     const loft_conv_options *options) {
    LF_LAYER_FRAME(loft_conv_options);
    return LF_MODULE_RESULT(frame, new_conv(&transpose1d, in, out, kernel, given, false));
}

loft_module loft_nn_conv_transpose2d(int64_t in, int64_t out, int kernel,
                                     const loft_conv_options *options) {
    LF_LAYER_FRAME(loft_conv_options);
    return LF_MODULE_RESULT(frame, new_conv(&transpose2d, in, out, kernel, given, false));
}
