/* What convolution, pooling and batch norm share. */
#ifndef LF_WINDOW_H
#define LF_WINDOW_H

#include "core/ops/apply.h"
#include "loft/ops.h"

/* Fills in the defaults; false with the error recorded. */
bool lf_read_window(lf_window *window, int64_t height, int64_t width, bool is_pool,
                    const loft_window_options *options);

bool lf_check_image(const lf_array *x);

/* The image [N, channels, P, Q] that a window makes of x; false with the error recorded. */
bool lf_window_desc(lf_tensor_desc *desc, const lf_array *x, int64_t channels,
                    const lf_window *window);

/* The attributes of an op that goes back from P x Q pixels to those of `image`: a and b are H and
 * W. The form is that of its result. */
lf_attrs lf_back_to(const lf_window *window, loft_dims image);
lf_tensor_desc lf_back_desc(const lf_op_call *call, int64_t channels);

/* LF_KERNEL_POOL_PICK and LF_KERNEL_UNPOOL, or the identity without `winners`. */
loft_tensor lf_pick(loft_tensor x, loft_tensor winners, const lf_window *window);
loft_tensor lf_unpool(loft_tensor g, loft_tensor winners, const lf_window *window, loft_dims image);

loft_tensor lf_max_pool(loft_tensor x, const lf_window *window);

#endif
