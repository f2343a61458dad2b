/* What the stock layers share. */
#ifndef LF_LAYER_H
#define LF_LAYER_H

#include "core/base/options.h"
#include "nn/module/module.h"

/* A module with its own copy of `settings`, which is an lvalue. The second takes one input. */
#define LF_LAYER_OF(inputs, name, forward_fn, init_fn, settings)                                   \
    lf_layer_new(LOFT_OPTIONS(loft_module_def, .kind = (name), .forward = (forward_fn),            \
                              .init = (init_fn), .user = &(settings),                              \
                              .user_size = sizeof(settings)),                                      \
                 inputs)
#define LF_LAYER(...) LF_LAYER_OF(1, __VA_ARGS__)

/* Opens a frame and declares `given`, a copy of the user's `options`; or returns no module. */
#define LF_LAYER_FRAME(type)                                                                       \
    LF_FRAME_OR_RETURN(frame, LF_NO_MODULE);                                                       \
    type given;                                                                                    \
    if (!lf_read_options(&given, sizeof given, options, __func__))                                 \
    return LF_NO_MODULE

/* These fail unless 1 <= size <= 2^31, and 0 <= p <= 1. */
bool lf_check_size(const char *name, int64_t size);
bool lf_check_probability(double p);

/* An `init` that draws from [-bound, bound], for settings that start with that double. */
loft_tensor lf_init_within_bound(const char *name, loft_tensor present, loft_key key,
                                 void *settings);

#define LF_NO_PADDING (-1)

/* An embedding's forward. An error calls an index by `noun`, unless that is null. */
loft_tensor lf_embed(loft_call *call, int64_t padding_row, const char *noun);

/* A linear layer whose bias starts at zero. */
loft_module lf_linear_with_zero_bias(int64_t in, int64_t out, bool no_bias);

/* A convolution without bias, drawn as torchvision's ResNets draw it. */
loft_module lf_resnet_conv(int64_t in, int64_t out, int kernel, int stride);

#endif
