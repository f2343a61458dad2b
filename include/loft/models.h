/* Stock models. With 0 `classes`, an image model has no last layer and returns its features. */
#ifndef LOFT_MODELS_H
#define LOFT_MODELS_H

#include "loft/module.h"

LOFT_BEGIN_API_

/* A sequential of linear layers from sizes[0] to sizes[count - 1], with an activation between
 * them, such as loft_nn_tanh. Null is ReLU. */
loft_module loft_model_mlp(const int64_t *sizes, int count, loft_module (*activation)(void));

typedef struct loft_model_options {
    size_t size;
    int64_t width;         /* channels of the first stage; default 64, or 16 in a CIFAR ResNet */
    bool no_running_stats; /* in its batch norms */
    bool strided;          /* Conv4 alone: stride 2 in place of pools, and a mean over pixels */
} loft_model_options;

/* A sequential of 4 x (padded 3 x 3 convolution, batch norm, ReLU, max-pool) and a linear layer,
 * for images of the shape [C, H, W]. */
loft_module loft_model_conv4(loft_dims image, int64_t classes, const loft_model_options *options);

/* torchvision's BasicBlock: conv1, bn1, conv2, bn2, and downsample if the shape changes. */
loft_module loft_model_basic_block(int64_t in, int64_t out, int stride,
                                   const loft_model_options *options);

/* With torchvision's names, so that its weights and timm's load unchanged. */
loft_module loft_model_resnet18(int64_t channels, int64_t classes,
                                const loft_model_options *options);

/* Three stages of basic blocks after a 3 x 3 convolution, with ResNet-18's names. The depth is 8,
 * 14, 20 and so on. Shortcuts that change the shape are projections. */
loft_module loft_model_cifar_resnet(int depth, int64_t channels, int64_t classes,
                                    const loft_model_options *options);

/* The few-shot ResNet: layer1 to layer4, each three convolutions with leaky ReLUs of slope 0.1 and
 * a max-pool, 1, 2.5, 5 and 10 times `width` wide. It has no DropBlock. */
loft_module loft_model_resnet12(int64_t channels, int64_t classes,
                                const loft_model_options *options);

LOFT_END_API_

#endif
