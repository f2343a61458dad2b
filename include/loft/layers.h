/* Stock layers, with the parameter names, defaults and initialisers of torch.nn. Each fails for a
 * size below 1. */
#ifndef LOFT_LAYERS_H
#define LOFT_LAYERS_H

#include "loft/module.h"
#include "loft/ops.h"
#include "loft/transformer.h"

LOFT_BEGIN_API_

/* Children named "0", "1", ..., applied in turn, and after them any that you add by name. It takes
 * one input: to give layers a mask, write a module. */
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

typedef struct loft_lora_options {
    size_t size;
    double alpha;   /* the adapter's output is scaled by alpha / rank; default: the rank */
    double dropout; /* of the adapter's input */
    loft_key key;   /* for the first weights */
} loft_lora_options;

/* Gives a low-rank adapter to each linear layer whose path matches the pattern, such as "*.q_proj",
 * and freezes every parameter but the adapters': all of it or none. Returns the new parameters.
 * They have PEFT's names, PATH.lora_A.weight [rank, in] and PATH.lora_B.weight [out, rank], and all
 * others keep theirs. lora_B starts at zero, so the model computes what it did. Fails as
 * loft_module_replace does, and for a layer that has a hook. */
loft_params loft_lora(loft_module model, const char *pattern, int64_t rank,
                      const loft_lora_options *options);

/* The fields that it shares with loft_window_options mean the same. */
typedef struct loft_conv_options {
    size_t size;
    int stride, pad, dilation, groups;
    bool no_bias;
    int kernel_w, stride_w, dilation_w, pad_w;
    int64_t output_pad, output_pad_w;
    bool reflect; /* it pads as loft_pad_reflect; not for a transposed convolution */
} loft_conv_options;

/* weight [out, in / groups, kernel, kernel], with one axis less in 1-D; bias [out]. */
loft_module loft_nn_conv1d(int64_t in, int64_t out, int kernel, const loft_conv_options *options);
loft_module loft_nn_conv2d(int64_t in, int64_t out, int kernel, const loft_conv_options *options);

/* The same with weight [in, out / groups, kernel, kernel]. */
loft_module loft_nn_conv_transpose1d(int64_t in, int64_t out, int kernel,
                                     const loft_conv_options *options);
loft_module loft_nn_conv_transpose2d(int64_t in, int64_t out, int kernel,
                                     const loft_conv_options *options);

typedef struct loft_batch_norm_options {
    size_t size;
    double eps;      /* default 1e-5 */
    double momentum; /* default 0.1; for 0, run with LOFT_NORM_UNTRACKED */
    bool no_affine;
    bool no_running_stats;
} loft_batch_norm_options;

/* For [N,C], [N,C,L] and [N,C,H,W]. weight, bias, running_mean and running_var [C], and
 * num_batches_tracked. See loft_norm_mode. */
loft_module loft_nn_batch_norm(int64_t channels, const loft_batch_norm_options *options);

typedef struct loft_norm_options {
    size_t size;
    double eps; /* default 1e-5 */
    bool no_affine;
} loft_norm_options;

/* For [N,C,...], and for the last axis of any shape. weight and bias are vectors. Group and
 * instance norm fail for a group of one value. */
loft_module loft_nn_group_norm(int64_t groups, int64_t channels, const loft_norm_options *options);
loft_module loft_nn_layer_norm(int64_t features, const loft_norm_options *options);

/* For the last axis of any shape. It has a weight, and no bias. */
loft_module loft_nn_rms_norm(int64_t features, const loft_norm_options *options);

typedef struct loft_instance_norm_options {
    size_t size;
    double eps; /* default 1e-5 */
    bool affine;
} loft_instance_norm_options;

/* For [N,C,...]. It keeps no running statistics. */
loft_module loft_nn_instance_norm(int64_t channels, const loft_instance_norm_options *options);

typedef struct loft_embedding_options {
    size_t size;
    /* This row starts as zeros, and gets no gradient from the layer. It can count from the end. */
    bool has_padding_row;
    int64_t padding_row;
} loft_embedding_options;

/* int64 [...] -> [..., features]. weight [count, features]. */
loft_module loft_nn_embedding(int64_t count, int64_t features);
loft_module loft_nn_embedding_with(int64_t count, int64_t features,
                                   const loft_embedding_options *options);

typedef struct loft_recurrent_options {
    size_t size;
    bool no_bias;
    int layers; /* default 1. A cell has none of these three. */
    bool bidirectional;
    double dropout; /* between layers */
} loft_recurrent_options;

/* Batch first: [N,T,in] -> [N,T,directions hidden]. weight_ih_l0, weight_hh_l0, bias_ih_l0, ...
 *
 * The further inputs are optional: the initial h and an LSTM's c, each [layers
 * directions,N,hidden], and then int64 lengths [N], from 0 to T. As in a packed sequence, the steps
 * beyond a length give zeros and leave the state alone. The final states are the outputs "h" and
 * "c", for a tap. */
loft_module loft_nn_lstm(int64_t in, int64_t hidden, const loft_recurrent_options *options);
loft_module loft_nn_gru(int64_t in, int64_t hidden, const loft_recurrent_options *options);

/* One step: [N,in] and an optional state -> the next state. A GRU's is [N,hidden]; an LSTM's is h
 * and c, stacked as [2,N,hidden]. weight_ih, weight_hh, bias_ih, bias_hh. */
loft_module loft_nn_lstm_cell(int64_t in, int64_t hidden, const loft_recurrent_options *options);
loft_module loft_nn_gru_cell(int64_t in, int64_t hidden, const loft_recurrent_options *options);

/* loft_attend for a module's forward. It has dropout only if this call does, with the call's key.
 */
loft_tensor loft_call_attend(loft_call *call, loft_tensor queries, loft_tensor keys,
                             loft_tensor values, const loft_attend_options *options);

typedef struct loft_attention_options {
    size_t size;
    double dropout;
    bool no_bias;
    bool causal; /* a query sees no later key */
} loft_attention_options;

/* Batch first. The inputs are queries [N,L,features], keys and values [N,S,features], each by
 * default the one before, and an optional mask that broadcasts to [N,heads,L,S]: bool to hide where
 * it is true, or a float to add. A query that sees no key attends to none. in_proj_weight,
 * in_proj_bias and out_proj. */
loft_module loft_nn_multihead_attention(int64_t features, int64_t heads,
                                        const loft_attention_options *options);

typedef struct loft_transformer_options {
    size_t size;
    bool gelu; /* in place of ReLU */
    bool norm_first;
    bool causal;
    double eps; /* default 1e-5 */
} loft_transformer_options;

/* TransformerEncoderLayer, batch first, with attention's mask as an optional second input.
 * self_attn, linear1, linear2, norm1 and norm2. */
loft_module loft_nn_transformer_layer(int64_t features, int64_t heads, int64_t hidden,
                                      double dropout, const loft_transformer_options *options);

loft_module loft_nn_max_pool1d(int kernel, const loft_window_options *options);
loft_module loft_nn_avg_pool1d(int kernel, const loft_window_options *options);
loft_module loft_nn_max_pool2d(int kernel, const loft_window_options *options);
loft_module loft_nn_avg_pool2d(int kernel, const loft_window_options *options);

/* As the ops of the same names, for [N,C,L] and [N,C,H,W]. */
loft_module loft_nn_adaptive_max_pool(loft_dims size);
loft_module loft_nn_adaptive_avg_pool(loft_dims size);
loft_module loft_nn_upsample(double factor, const loft_resize_options *options);

/* loft_pad_reflect, at both ends of each axis after [N,C]. */
loft_module loft_nn_reflection_pad(int64_t pad);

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
loft_module loft_nn_gelu_tanh(void);
loft_module loft_nn_silu(void);
loft_module loft_nn_softplus(void);
loft_module loft_nn_sigmoid(void);
loft_module loft_nn_tanh(void);

LOFT_END_API_

#endif
