/* What convolution, pooling and batch norm share. */
#ifndef LF_WINDOW_H
#define LF_WINDOW_H

#include "core/ops/apply.h"
#include "loft/ops.h"

typedef enum lf_window_use {
    LF_CONVOLVES,
    LF_CONVOLVES_BACK, /* a transposed convolution */
    LF_MAXIMISES,
    LF_AVERAGES
} lf_window_use;

/* What the user's options say. A window over one axis lies in a single row of an image. */
typedef struct lf_sliding {
    lf_window window;
    int64_t output_pad[2];
} lf_sliding;

/* `kernel` has a size for each of one or two axes. Fills in the defaults; false with the error
 * recorded. */
bool lf_read_window(lf_sliding *sliding, lf_window_use use, loft_dims kernel,
                    const loft_window_options *options);

/* Fails unless it is one or two sizes, each from 1 to 2^20. */
bool lf_check_pixels(loft_dims size);

/* For ops over one or two axes. With one, x must be [N,C,L], and becomes [N,C,1,L]; and back. */
loft_tensor lf_as_image(loft_tensor x, int axes);
loft_tensor lf_from_image(loft_tensor image, int axes);

/* x as an image, for an op that gives it the pixels `size`. `resized` gets the result's shape. */
loft_tensor lf_image_to_resize(loft_tensor x, loft_dims size, loft_dims *resized);

bool lf_check_image_shape(loft_dims shape);

static inline bool lf_check_image(const lf_array *x) {
    return lf_check_image_shape(lf_shape_of(x));
}

/* The image [N, channels, P, Q] that a window makes of x; false with the error recorded. */
bool lf_window_desc(lf_tensor_desc *desc, const lf_array *x, int64_t channels,
                    const lf_window *window);

/* The attributes of every op with a window. One that goes back from P x Q pixels needs to be told H
 * and W, since several sizes give the same P and Q. An adaptive pool is told P and Q. */
typedef struct lf_window_attrs {
    lf_attrs kernel;
    int64_t height, width;
} lf_window_attrs;

#define LF_WINDOW_ATTRS(its_window) LF_ATTRS(lf_window_attrs, {.window = (its_window)})

/* For an op whose result has the pixels of the shape `image`. */
#define LF_BACK_ATTRS(its_window, image)                                                           \
    LF_ATTRS(lf_window_attrs, {.window = (its_window)}, (image).at[2], (image).at[3])

static inline const lf_window *lf_window_of(const void *attrs) {
    return &lf_kernel_attrs(attrs)->window;
}

/* The result of an op that is told its pixels. */
lf_tensor_desc lf_back_desc(const lf_op_call *call, int64_t channels);

/* LF_KERNEL_POOL_PICK and LF_KERNEL_UNPOOL, or the identity without `winners`. */
loft_tensor lf_pick(loft_tensor x, loft_tensor winners, const lf_window *window);
loft_tensor lf_unpool(loft_tensor g, loft_tensor winners, const lf_window *window, loft_dims image);

loft_tensor lf_max_pool(loft_tensor x, const lf_window *window);
loft_tensor lf_avg_pool(loft_tensor x, const lf_window *window);
loft_tensor lf_avg_unpool(loft_tensor g, const lf_window *window, loft_dims image);

/* The window of one pixel, which changes nothing. */
#define LF_NO_POOL ((lf_window){.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}, .groups = 1})

/* The op of loft_conv2d, whose inputs are x, the weight and an addend. */
extern const lf_op *const lf_conv_op;

#endif
