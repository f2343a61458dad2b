#include "loft/models.h"
#include "loft/layers.h"
#include "nn/layers/layer.h"

#include <stdio.h>

/* Adds a layer under the next number. */
static void append(loft_module chain, loft_module layer) {
    const lf_module *module = lf_use_module(chain);
    char name[24];
    snprintf(name, sizeof name, "%zu", module ? module->members.count : 0);
    loft_module_add_child(chain, name, layer);
}

loft_module loft_model_mlp(const int64_t *sizes, int count, loft_module (*activation)(void)) {
    LF_FRAME_OR_RETURN(frame, LF_NO_MODULE);
    if (!sizes || count < 2) {
        LF_FAIL(ARGUMENT, "it needs at least the sizes of the input and the output");
        return LF_NO_MODULE;
    }
    loft_module model = loft_nn_sequential(NULL, 0);
    for (int i = 1; i < count && !lf_status(); i++) {
        append(model, loft_nn_linear(sizes[i - 1], sizes[i], NULL));
        if (i < count - 1)
            append(model, activation ? activation() : loft_nn_relu());
    }
    return LF_MODULE_RESULT(frame, model);
}

static loft_module norm_of(int64_t channels, const loft_model_options *given) {
    return loft_nn_batch_norm(channels, LOFT_OPTIONS(loft_batch_norm_options,
                                                     .no_running_stats = given->no_running_stats));
}

static int64_t width_or(const loft_model_options *given, int64_t fallback) {
    return given->width && lf_check_size("width", given->width) ? given->width : fallback;
}

loft_module loft_model_conv4(loft_dims image, int64_t classes, const loft_model_options *options) {
    LF_LAYER_FRAME(loft_model_options);
    if (image.count != 3 || !lf_check_shape(image))
        LF_FAIL(SHAPE, "the image %s is not [C, H, W]", lf_dims_text(image).text);
    else if (!given.strided && (image.at[1] < 16 || image.at[2] < 16))
        LF_FAIL(SHAPE, "four pools need 16 x 16 pixels, and the image is %s",
                lf_dims_text(image).text);
    int64_t width = width_or(&given, 64);
    if (lf_status())
        return LF_NO_MODULE;
    loft_module model = loft_nn_sequential(NULL, 0);
    for (int block = 0; block < 4; block++) {
        append(model, loft_nn_conv2d(block ? width : image.at[0], width, 3,
                                     LOFT_OPTIONS(loft_conv_options,
                                                  .stride = given.strided ? 2 : 1, .pad = 1)));
        append(model, norm_of(width, &given));
        append(model, loft_nn_relu());
        if (!given.strided)
            append(model, loft_nn_max_pool2d(2, NULL));
    }
    append(model, given.strided ? loft_nn_global_avg_pool() : loft_nn_flatten());
    int64_t pixels = given.strided ? 1 : (image.at[1] / 16) * (image.at[2] / 16);
    if (classes)
        append(model,
               loft_nn_linear(lf_check_size("pixels", pixels) ? width * pixels : 0, classes, NULL));
    return LF_MODULE_RESULT(frame, model);
}

/* The output of the children conv<number> and bn<number>. */
static loft_tensor convolve(loft_call *call, char number, loft_tensor x) {
    char conv[] = {'c', 'o', 'n', 'v', number, 0}, norm[] = {'b', 'n', number, 0};
    return loft_call_child(call, norm, loft_call_child(call, conv, x));
}

static loft_tensor shortcut(loft_call *call, loft_tensor x) {
    return loft_call_has(call, "downsample") ? loft_call_child(call, "downsample", x) : x;
}

static loft_tensor run_basic_block(loft_call *call, void *user) {
    (void)user;
    loft_tensor x = loft_call_input(call, 0);
    loft_tensor body = convolve(call, '2', loft_relu(convolve(call, '1', x)));
    return loft_relu(loft_add(body, shortcut(call, x)));
}

static loft_tensor run_triple_block(loft_call *call, void *user) {
    (void)user;
    const double slope = 0.1;
    loft_tensor x = loft_call_input(call, 0), body = loft_leaky_relu(convolve(call, '1', x), slope);
    body = convolve(call, '3', loft_leaky_relu(convolve(call, '2', body), slope));
    return loft_leaky_relu(loft_max_pool2d(loft_add(body, shortcut(call, x)), 2, NULL), slope);
}

/* A block of two convolutions is a basic one, and one of three is ResNet-12's. */
static loft_module new_block(int convs, int64_t in, int64_t out, int stride,
                             const loft_model_options *given) {
    if (given->strided)
        LF_FAIL(ARGUMENT, "`strided` is for Conv4 alone");
    loft_module block =
        lf_layer_new(LOFT_OPTIONS(loft_module_def, .kind = "residual block",
                                  .forward = convs == 2 ? run_basic_block : run_triple_block),
                     1);
    for (int i = 0; i < convs; i++) {
        char conv[] = {'c', 'o', 'n', 'v', (char)('1' + i), 0},
             norm[] = {'b', 'n', (char)('1' + i), 0};
        loft_module_add_child(block, conv, lf_resnet_conv(i ? out : in, out, 3, i ? 1 : stride));
        loft_module_add_child(block, norm, norm_of(out, given));
    }
    if (stride == 1 && in == out)
        return block;
    loft_module projection = lf_resnet_conv(in, out, 1, stride);
    loft_module_add_child(block, "downsample", LOFT_SEQUENTIAL(projection, norm_of(out, given)));
    return block;
}

loft_module loft_model_basic_block(int64_t in, int64_t out, int stride,
                                   const loft_model_options *options) {
    LF_LAYER_FRAME(loft_model_options);
    lf_check_size("stride", stride);
    return LF_MODULE_RESULT(frame, new_block(2, in, out, stride, &given));
}

static void add_stage(loft_module model, int stage, loft_module layer) {
    loft_module_add_child(model, (char[]){'l', 'a', 'y', 'e', 'r', (char)('1' + stage), 0}, layer);
}

static loft_module with_head(loft_module model, int64_t features, int64_t classes) {
    loft_module_add_child(model, "avgpool", loft_nn_global_avg_pool());
    if (classes)
        loft_module_add_child(model, "fc", loft_nn_linear(features, classes, NULL));
    return model;
}

/* Four stages come after ImageNet's stem, and three after CIFAR's. */
static loft_module new_resnet(int stages, int blocks, int64_t channels, int64_t classes,
                              const loft_model_options *given) {
    bool is_large = stages == 4;
    int64_t width = width_or(given, is_large ? 64 : 16), in = width;
    loft_module model = loft_nn_sequential(NULL, 0);
    loft_module_add_child(model, "conv1",
                          lf_resnet_conv(channels, width, is_large ? 7 : 3, is_large ? 2 : 1));
    loft_module_add_child(model, "bn1", norm_of(width, given));
    loft_module_add_child(model, "relu", loft_nn_relu());
    if (is_large)
        loft_module_add_child(
            model, "maxpool",
            loft_nn_max_pool2d(3, LOFT_OPTIONS(loft_window_options, .stride = 2, .pad = 1)));
    for (int stage = 0; stage < stages; stage++) {
        loft_module layer = loft_nn_sequential(NULL, 0);
        for (int i = 0; i < blocks && !lf_status(); i++, in = width << stage)
            append(layer, new_block(2, in, width << stage, stage > 0 && i == 0 ? 2 : 1, given));
        add_stage(model, stage, layer);
    }
    return with_head(model, in, classes);
}

loft_module loft_model_cifar_resnet(int depth, int64_t channels, int64_t classes,
                                    const loft_model_options *options) {
    enum {
        DEEPEST = 1202
    };
    LF_LAYER_FRAME(loft_model_options);
    if (depth >= 8 && depth <= DEEPEST && depth % 6 == 2)
        return LF_MODULE_RESULT(frame, new_resnet(3, depth / 6, channels, classes, &given));
    LF_FAIL(ARGUMENT, "the depth %d is not one of 8, 14, 20, ..., %d", depth, DEEPEST);
    return LF_NO_MODULE;
}

loft_module loft_model_resnet18(int64_t channels, int64_t classes,
                                const loft_model_options *options) {
    LF_LAYER_FRAME(loft_model_options);
    return LF_MODULE_RESULT(frame, new_resnet(4, 2, channels, classes, &given));
}

loft_module loft_model_resnet12(int64_t channels, int64_t classes,
                                const loft_model_options *options) {
    LF_LAYER_FRAME(loft_model_options);
    int64_t width = width_or(&given, 64);
    int64_t widths[] = {channels, width, width * 5 / 2, width * 5, width * 10};
    loft_module model = loft_nn_sequential(NULL, 0);
    for (int stage = 0; stage < 4; stage++)
        add_stage(model, stage, new_block(3, widths[stage], widths[stage + 1], 1, &given));
    return LF_MODULE_RESULT(frame, with_head(model, widths[4], classes));
}
