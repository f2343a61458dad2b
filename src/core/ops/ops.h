/* Ops that loft uses itself, beside the public ones. */
#ifndef LF_OPS_H
#define LF_OPS_H

#include "core/ops/apply.h"

/* a x + b; a x + b y; a x y; a x + b y z. */
loft_tensor lf_affine(loft_tensor x, double a, double b);
loft_tensor lf_add(loft_tensor x, double a, loft_tensor y, double b);
loft_tensor lf_mul(double a, loft_tensor x, loft_tensor y);
loft_tensor lf_add_product(double a, loft_tensor x, double b, loft_tensor y, loft_tensor z);

/* a x y, where a weight of 0 silences an infinity. */
loft_tensor lf_weigh(double a, loft_tensor x, loft_tensor y);

loft_tensor lf_div_or_zero(loft_tensor x, loft_tensor y);

/* sqrt((a x)^2 + (b y)^2), whose squares need not fit the type. Its derivatives at 0 are 0. */
loft_tensor lf_hypot(double a, loft_tensor x, double b, loft_tensor y);

/* 1 - x^a, accurate near x = 1. */
loft_tensor lf_one_minus_power(loft_tensor x, double a);

/* The square root, with a slope of 0 at 0. */
loft_tensor lf_safe_sqrt(loft_tensor x);

/* A float that is 1 where the elements differ, and else 0. NaN counts as equal to NaN. */
loft_tensor lf_differs(loft_tensor x, loft_tensor y);

/* Whether none do, read on the host. */
bool lf_have_same_elements(loft_tensor x, loft_tensor y);

/* A scalar of x's type, on its device. */
loft_tensor lf_scalar_like(loft_tensor x, double value);
loft_tensor lf_zeros(const lf_tensor_desc *desc);

/* How many elements an array has in memory: a repeated axis counts once. */
int64_t lf_distinct_elements(const lf_array *array);

/* The shape rule of elementwise ops, and of those that make a mask. */
bool lf_elementwise_shape(lf_op_call *call);
bool lf_mask_shape(lf_op_call *call);

/* The constants a and b of an elementwise op that has them. */
static inline lf_map_attrs lf_map_of(const lf_vjp *vjp) {
    return lf_kernel_attrs(vjp->attrs)->map;
}

/* The attributes of an op along an axis of x, which can count from the end. A bad axis is an error,
 * after which the op does nothing. */
lf_attrs lf_along(loft_tensor x, int axis);

/* `scale` times the sum of x, or of x y, over a bit set of axes. */
loft_tensor lf_sum_axes(double scale, loft_tensor x, loft_tensor y, int axes, bool keep_axes);

/* The same, down to a shape that broadcasts to x's. */
loft_tensor lf_sum_product_to(double scale, loft_tensor x, loft_tensor y, loft_dims shape);

/* sqrt(scale sum(x^2) + offset) over a bit set of axes, which stay with size 1. The squares need
 * not fit the type. Its derivatives at 0 are 0. */
loft_tensor lf_length(double scale, loft_tensor x, int axes, double offset);

/* (x - mean) / deviation over axes, where `deviation` gets sqrt(biased variance + eps). */
loft_tensor lf_standardise(loft_tensor x, loft_dims axes, double eps, loft_tensor *deviation);

/* The shape that is left of a reduction over a bit set of axes. */
loft_dims lf_reduced_shape(loft_dims shape, int axes, bool keep_axes);

/* x itself if it has that shape. */
loft_tensor lf_sum_to(loft_tensor x, loft_dims shape);

/* `count` elements of an axis, from `start` on and `step` apart, which must exist. */
loft_tensor lf_take(loft_tensor x, int axis, int64_t start, int64_t count, int64_t step);

/* x y + addend, of matrices. The addend can be LOFT_NONE. */
loft_tensor lf_add_matmul(loft_tensor addend, loft_tensor x, loft_tensor y, bool is_column_major);

/* loft_index_select, whose error calls a bad index by `noun`, a string constant. */
loft_tensor lf_select_by(loft_tensor x, int axis, loft_tensor index, const char *noun);

/* Fails unless `index` is int64. */
bool lf_check_indices(const lf_array *index, const char *what);

/* v - sum(p v) over the last axis, where p is a softmax. */
loft_tensor lf_centre(loft_tensor p, loft_tensor v);

/* The gradient of the logits, given their softmax p over the last axis and its gradient v. */
loft_tensor lf_softmax_slope(loft_tensor p, loft_tensor v);

/* logits [N,C], int64 labels [N] -> [N]. */
loft_tensor lf_cross_entropy_rows(loft_tensor logits, loft_tensor labels);

/* The same losses, with the softmax p [N,C] and `miss`, which is p less the one-hot labels. */
typedef struct lf_class_scores {
    loft_tensor losses, p, miss;
} lf_class_scores;

lf_class_scores lf_score_classes(loft_tensor logits, loft_tensor labels);

/* x [N, C, ...] normalised over each image's groups of channels. Either vector can be LOFT_NONE. */
loft_tensor lf_group_norm(loft_tensor x, int64_t groups, loft_tensor weight, loft_tensor bias,
                          double eps);

/* As loft_batch_norm. `stats` gets the rows of lf_stat, with no graph. */
loft_tensor lf_batch_norm(loft_tensor x, loft_tensor weight, loft_tensor bias, double eps,
                          loft_tensor *stats);

/* A norm's weight or bias for an axis of x: the vector, checked, or else `fallback` throughout. */
loft_tensor lf_norm_vector(loft_tensor vector, loft_tensor x, int axis, double fallback);

/* A vector [C] as [C, 1, ...], for the axis 1 of a tensor of this rank. */
loft_tensor lf_per_channel(loft_tensor vector, int rank);

#endif
