/* Tensor operations, with PyTorch's meanings, each differentiable to any order in its float inputs.
 *
 * Operands broadcast. They must have one type, since nothing is promoted: use loft_cast. An op
 * takes float32 or float64 unless it says more. A negative axis counts from the end. A wrong
 * shape, type or axis is an error that names it. docs/precision.md says how accurate they are. */
#ifndef LOFT_OPS_H
#define LOFT_OPS_H

#include "loft/base.h"

LOFT_BEGIN_API_

/* Arithmetic. add, sub, mul, neg and the first two with whole numbers take int64 too. */
loft_tensor loft_add(loft_tensor x, loft_tensor y);
loft_tensor loft_sub(loft_tensor x, loft_tensor y);
loft_tensor loft_mul(loft_tensor x, loft_tensor y);
loft_tensor loft_div(loft_tensor x, loft_tensor y);
loft_tensor loft_pow(loft_tensor x, loft_tensor y);
loft_tensor loft_neg(loft_tensor x);
loft_tensor loft_add_scalar(loft_tensor x, double y);
loft_tensor loft_mul_scalar(loft_tensor x, double y);
loft_tensor loft_div_scalar(loft_tensor x, double y);
loft_tensor loft_pow_scalar(loft_tensor x, double y);

loft_tensor loft_square(loft_tensor x);
loft_tensor loft_sqrt(loft_tensor x);
/* 1 / sqrt(x). */
loft_tensor loft_rsqrt(loft_tensor x);
loft_tensor loft_exp(loft_tensor x);
loft_tensor loft_log(loft_tensor x);
loft_tensor loft_log1p(loft_tensor x);
loft_tensor loft_sin(loft_tensor x);
loft_tensor loft_cos(loft_tensor x);
loft_tensor loft_erf(loft_tensor x);
loft_tensor loft_abs(loft_tensor x);
loft_tensor loft_sign(loft_tensor x);
loft_tensor loft_floor(loft_tensor x);
/* The slope is 1 on [low, high], ends included. A limit can be infinite. */
loft_tensor loft_clamp(loft_tensor x, double low, double high);
/* Any type; on masks they are "and" and "or". Equal operands share the gradient. */
loft_tensor loft_minimum(loft_tensor x, loft_tensor y);
loft_tensor loft_maximum(loft_tensor x, loft_tensor y);

/* Activations. gelu is the exact one, and softplus has beta 1. */
loft_tensor loft_relu(loft_tensor x);
loft_tensor loft_leaky_relu(loft_tensor x, double slope);
loft_tensor loft_elu(loft_tensor x, double alpha);
loft_tensor loft_gelu(loft_tensor x);
loft_tensor loft_silu(loft_tensor x);
loft_tensor loft_softplus(loft_tensor x);
loft_tensor loft_sigmoid(loft_tensor x);
loft_tensor loft_tanh(loft_tensor x);

/* Masks: bool results. The comparisons take any type. */
loft_tensor loft_equal(loft_tensor x, loft_tensor y);
loft_tensor loft_not_equal(loft_tensor x, loft_tensor y);
loft_tensor loft_less(loft_tensor x, loft_tensor y);
loft_tensor loft_less_equal(loft_tensor x, loft_tensor y);
loft_tensor loft_greater(loft_tensor x, loft_tensor y);
loft_tensor loft_greater_equal(loft_tensor x, loft_tensor y);
loft_tensor loft_isfinite(loft_tensor x);
/* x where the bool `mask` is true, else y. Any type. */
loft_tensor loft_where(loft_tensor mask, loft_tensor x, loft_tensor y);

/* Between any two types; a float becomes an int64 by truncation. */
loft_tensor loft_cast(loft_tensor x, loft_dtype dtype);
/* The same elements, with no graph. */
loft_tensor loft_detach(loft_tensor x);

/* Reductions over `axes`, which stay with size 1 if `keep_axes`. sum, max and min take int64 too.
 */
loft_tensor loft_sum_over(loft_tensor x, loft_dims axes, bool keep_axes);
loft_tensor loft_mean_over(loft_tensor x, loft_dims axes, bool keep_axes);
/* Divides by the count less `correction`: 1 is PyTorch's default, 0 the biased variance. */
loft_tensor loft_var_over(loft_tensor x, loft_dims axes, int correction, bool keep_axes);
/* The root of that. Its derivatives at 0 are 0. */
loft_tensor loft_std_over(loft_tensor x, loft_dims axes, int correction, bool keep_axes);
/* As torch.amax and torch.amin: equal extremes share the gradient. Fail over an empty axis. */
loft_tensor loft_max_over(loft_tensor x, loft_dims axes, bool keep_axes);
loft_tensor loft_min_over(loft_tensor x, loft_dims axes, bool keep_axes);
/* The 2-norm. Its derivatives at 0 are 0, but a smooth function of it, such as its square, has its
 * true curvature there. */
loft_tensor loft_norm_over(loft_tensor x, loft_dims axes, bool keep_axes);
/* A row of -inf gives -inf, and passes no gradient on. */
loft_tensor loft_logsumexp_over(loft_tensor x, loft_dims axes, bool keep_axes);

/* The same over all axes, giving a scalar. */
loft_tensor loft_sum(loft_tensor x);
loft_tensor loft_mean(loft_tensor x);
loft_tensor loft_max(loft_tensor x);
loft_tensor loft_min(loft_tensor x);
loft_tensor loft_norm(loft_tensor x);

/* int64, without `axis`: the first maximum or minimum. These and cumsum take int64 too. */
loft_tensor loft_argmax(loft_tensor x, int axis);
loft_tensor loft_argmin(loft_tensor x, int axis);
loft_tensor loft_cumsum(loft_tensor x, int axis);
/* A row of -inf has the softmax 0. */
loft_tensor loft_softmax(loft_tensor x, int axis);
loft_tensor loft_log_softmax(loft_tensor x, int axis);

/* The elements in order along an axis; and only the `count` largest, or least, from that end on.
 * Floats and int64. NaN is the largest, and equal elements keep their order. `indices`, unless it
 * is null, gets their int64 places on the axis. */
loft_tensor loft_sort(loft_tensor x, int axis, bool descending, loft_tensor *indices);
loft_tensor loft_topk(loft_tensor x, int64_t count, int axis, bool largest, loft_tensor *indices);

/* Shapes and indexing take any type. One size in reshape can be -1, for "the rest". */
loft_tensor loft_reshape(loft_tensor x, loft_dims shape);
/* Merges the axes from `first_axis` on. */
loft_tensor loft_flatten(loft_tensor x, int first_axis);
loft_tensor loft_permute(loft_tensor x, loft_dims order);
loft_tensor loft_transpose(loft_tensor x, int axis, int other_axis);
/* A size of -1 keeps x's. */
loft_tensor loft_expand(loft_tensor x, loft_dims shape);
/* Fails unless the axis has size 1. */
loft_tensor loft_squeeze(loft_tensor x, int axis);
loft_tensor loft_unsqueeze(loft_tensor x, int axis);
/* Python's x[start:end:step] on one axis, with step >= 1. INT64_MAX is "to the end". */
loft_tensor loft_slice(loft_tensor x, int axis, int64_t start, int64_t end, int64_t step);
/* Python's x[index] on one axis, which is dropped. */
loft_tensor loft_select(loft_tensor x, int axis, int64_t index);
loft_tensor loft_concat(const loft_tensor *parts, int count, int axis);
loft_tensor loft_stack(const loft_tensor *parts, int count, int axis);
/* Cuts x into `count` parts. `sizes` add up to the axis's size; null stands for equal ones. On
 * failure, the parts are LOFT_NONE. */
loft_status loft_split_along(loft_tensor x, int axis, const int64_t *sizes, int count,
                             loft_tensor *parts);
/* Adds `before` and `after` copies of `value` on one axis. */
loft_tensor loft_pad(loft_tensor x, int axis, int64_t before, int64_t after, double value);
/* Pads with x's mirror image, without repeating the edge. Each amount is below the axis's size. */
loft_tensor loft_pad_reflect(loft_tensor x, int axis, int64_t before, int64_t after);
loft_tensor loft_flip(loft_tensor x, int axis);
/* x [..., M, N] with zeros above, or below, a diagonal. The main one is 0, and 1 lies above it. */
loft_tensor loft_tril(loft_tensor x, int64_t diagonal);
loft_tensor loft_triu(loft_tensor x, int64_t diagonal);

/* Indices are int64, and one outside [0, size) is an error that gives it. gather's index has x's
 * rank and the result's shape. scatter_add, for floats and int64, adds `source` into a copy of
 * `base`; its index has source's shape. index_select's index is [count]. */
loft_tensor loft_gather(loft_tensor x, int axis, loft_tensor index);
loft_tensor loft_scatter_add(loft_tensor base, int axis, loft_tensor index, loft_tensor source);
loft_tensor loft_index_select(loft_tensor x, int axis, loft_tensor index);
/* labels [...] -> [..., classes]. */
loft_tensor loft_one_hot(loft_tensor labels, int64_t classes, loft_dtype dtype);

/* [..., M, L] times [..., L, N]; leading axes broadcast, and a vector is a row or a column. */
loft_tensor loft_matmul(loft_tensor x, loft_tensor y);
/* x [..., in], weight [out, in], bias [out] or LOFT_NONE -> [..., out]. */
loft_tensor loft_linear(loft_tensor x, loft_tensor weight, loft_tensor bias);
/* The x for which a x = b, as torch.linalg.solve: a [..., M, M], b [..., M, N] -> [..., M, N], with
 * leading axes broadcast. b is vectors if it is [M], or has a's shape less the last axis. Fails
 * with LOFT_ERROR_SOLVER for a singular matrix: one with a pivot of 0, or of no more than rounding
 * errors. */
loft_tensor loft_solve(loft_tensor a, loft_tensor b);
/* Along `axis`, which is dropped. Each norm is at least 1e-8. */
loft_tensor loft_cosine_similarity(loft_tensor x, loft_tensor y, int axis);
/* x [..., M, D], y [..., N, D] -> [..., M, N]: the Euclidean distance of every pair of rows. Its
 * derivatives at distance 0 are as loft_norm's. It holds M N D differences. */
loft_tensor loft_cdist(loft_tensor x, loft_tensor y);

/* A window over an image. A `_w` field sets the horizontal value apart from the vertical one. An op
 * fails for a field that it has no use for. */
typedef struct loft_window_options {
    size_t size;
    int stride; /* default: 1 for a convolution, the kernel's size for a pool */
    int pad;
    int dilation; /* convolutions only; default 1 */
    int groups;   /* convolutions only; default 1 */
    int stride_w, dilation_w;
    int pad_w; /* default: `pad`; LOFT_NO_PAD for none */
    /* Transposed convolutions only: more pixels at the end, fewer than the stride or the dilation.
     */
    int64_t output_pad, output_pad_w; /* the second as pad_w */
    int kernel_w;                     /* pools only */
    bool ceil_mode;                   /* pools only: a last window can hang over the end */
    bool skip_pad;                    /* averages only: PyTorch's count_include_pad=False */
} loft_window_options;

#define LOFT_NO_PAD (-1)

/* x [N,C,H,W], weight [K,C/groups,R,S], bias [K] or LOFT_NONE -> [N,K,P,Q]. */
loft_tensor loft_conv2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options);

/* x [N,C,H,W], weight [C,K/groups,R,S], bias [K] or LOFT_NONE -> [N,K,P,Q], where
 * P = (H - 1) stride - 2 pad + dilation (R - 1) + output_pad + 1. */
loft_tensor loft_conv_transpose2d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                  const loft_window_options *options);

/* [N,C,H,W] -> [N,C,P,Q], with pad <= kernel / 2. Max-pool takes the first maximum in row-major
 * order, and the average counts padding as zeros unless `skip_pad`. */
loft_tensor loft_max_pool2d(loft_tensor x, int kernel, const loft_window_options *options);
loft_tensor loft_avg_pool2d(loft_tensor x, int kernel, const loft_window_options *options);

/* The same four for x [N,C,L], and weights without the axis R. */
loft_tensor loft_conv1d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                        const loft_window_options *options);
loft_tensor loft_conv_transpose1d(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                  const loft_window_options *options);
loft_tensor loft_max_pool1d(loft_tensor x, int kernel, const loft_window_options *options);
loft_tensor loft_avg_pool1d(loft_tensor x, int kernel, const loft_window_options *options);

/* Pools whose result has the given `size`: LOFT_DIMS(P, Q) for x [N,C,H,W], or one number for
 * [N,C,L]. Here and in resizing, a size is at most 2^20. */
loft_tensor loft_adaptive_max_pool(loft_tensor x, loft_dims size);
loft_tensor loft_adaptive_avg_pool(loft_tensor x, loft_dims size);

typedef struct loft_resize_options {
    size_t size;
    bool bilinear;      /* in place of the nearest pixel; linear, for [N,C,L] */
    bool align_corners; /* bilinear only: the first and last pixels' centres stay where they are */
} loft_resize_options;

/* PyTorch's interpolate, of x [N,C,H,W] or [N,C,L]: to a size, or by a factor on each axis, which
 * can be below 1. The size is then rounded down. */
loft_tensor loft_resize(loft_tensor x, loft_dims size, const loft_resize_options *options);
loft_tensor loft_upsample(loft_tensor x, double factor, const loft_resize_options *options);

/* What a grid finds outside the image: PyTorch's padding_mode. */
typedef enum loft_outside {
    LOFT_OUTSIDE_ZEROS,
    LOFT_OUTSIDE_BORDER,
    LOFT_OUTSIDE_REFLECTION
} loft_outside;

typedef struct loft_grid_options {
    size_t size;
    bool nearest;       /* in place of bilinear */
    bool align_corners; /* -1 and 1 are the centres of the outer pixels, and not their edges */
    loft_outside outside;
} loft_grid_options;

/* x [N,C,H,W], grid [N,P,Q,2] -> [N,C,P,Q]: x at each point of the grid. A point is (horizontal,
 * vertical), from (-1, -1) at the top left to (1, 1). */
loft_tensor loft_grid_sample(loft_tensor x, loft_tensor grid, const loft_grid_options *options);
/* theta [N,2,3] -> [N,height,width,2]: the grid of theta (horizontal, vertical, 1). */
loft_tensor loft_affine_grid(loft_tensor theta, int64_t height, int64_t width, bool align_corners);

/* x [N,C,...], normalised over each example's groups of channels. `groups` divides C, and with C
 * groups it is an instance norm. weight and bias are [C] or LOFT_NONE. */
loft_tensor loft_group_norm(loft_tensor x, int64_t groups, loft_tensor weight, loft_tensor bias,
                            double eps);

/* x [N,C], [N,C,L] or [N,C,H,W], normalised with the batch's own statistics, which are functions
 * of x in every derivative. weight and bias are [C] or LOFT_NONE. Fails for one value a channel. */
loft_tensor loft_batch_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps);

/* The same, and it sets stats[0] and stats[1] to the batch's mean and biased variance, each [C] and
 * without a graph. */
loft_tensor loft_batch_norm_measuring(loft_tensor x, loft_tensor weight, loft_tensor bias,
                                      double eps, loft_tensor *stats);

LOFT_END_API_

#endif
