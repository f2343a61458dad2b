/* Stock layers, with the parameter names, defaults and initialisers of torch.nn. Each fails for a
 * size below 1. */
#ifndef LOFT_LAYERS_H
#define LOFT_LAYERS_H

#include "loft/module.h"
#include "loft/ops.h"

LOFT_BEGIN_API

/* Children named "0", "1", ..., applied in turn. */
loft_module loft_nn_sequential(const loft_module *layers, int count);

/* In C: LOFT_SEQUENTIAL(loft_nn_linear(1, 40, NULL), loft_nn_relu(), ...). The order in which C
 * makes the layers is open, so call loft_module_init for weights that every compiler agrees on. */
#define LOFT_SEQUENTIAL(...)                                                                       \
    loft_nn_sequential((const loft_module[]){__VA_ARGS__},                                         \
                       (int)(sizeof((const loft_module[]){__VA_ARGS__}) / sizeof(loft_module)))

typedef struct loft_linear_options {
    size_t size;
    bool no_bias;
} loft_linear_options;

/* weight [out, in], bias [out]. */
loft_module loft_nn_linear(int64_t in, int64_t out, const loft_linear_options *options);

/* The fields that it shares with loft_window_options mean the same. */
typedef struct loft_conv_options {
    size_t size;
    int stride, pad, dilation, groups;
    bool no_bias;
    int kernel_w, stride_w, dilation_w, pad_w;
} loft_conv_options;

/* weight [out, in / groups, kernel, kernel], bias [out]. */
loft_module loft_nn_conv2d(int64_t in, int64_t out, int kernel, const loft_conv_options *options);

typedef struct loft_batch_norm_options {
    size_t size;
    double eps;      /* default 1e-5 */
    double momentum; /* default 0.1 */
    bool no_affine;
    bool no_running_stats;
} loft_batch_norm_options;

/* For [N,C], [N,C,L] and [N,C,H,W]. weight, bias, running_mean and running_var [C], and
 * num_batches_tracked. See loft_norm_mode. */
loft_module loft_nn_batch_norm(int64_t channels, const loft_batch_norm_options *options);

loft_module loft_nn_max_pool2d(int kernel, const loft_window_options *options);
loft_module loft_nn_avg_pool2d(int kernel, const loft_window_options *options);

/* [N,C,H,W] -> [N,C]. */
loft_module loft_nn_global_avg_pool(void);

/* [N, ...] -> [N, the rest]. */
loft_module loft_nn_flatten(void);

/* Fails unless 0 <= p <= 1. See loft_dropout_mode. */
loft_module loft_nn_dropout(double p);

loft_module loft_nn_relu(void);
loft_module loft_nn_leaky_relu(double slope);
loft_module loft_nn_elu(double alpha);
loft_module loft_nn_gelu(void);
loft_module loft_nn_silu(void);
loft_module loft_nn_softplus(void);
loft_module loft_nn_sigmoid(void);
loft_module loft_nn_tanh(void);

LOFT_END_API

#endif
