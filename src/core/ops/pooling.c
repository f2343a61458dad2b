/* Max-pool and average pool, each with the transpose that is its derivative. */
#include "core/graph/scope.h"
#include "core/ops/window.h"

#include "loft/tensor.h"

static bool pool_shape(lf_op_call *call) {
    const lf_array *x = call->in[0];
    const lf_window *window = lf_window_of(call->attrs);
    if (window->adapts)
        call->out[0] = lf_back_desc(call, x->shape[1]);
    else if (!lf_check_image(x) || !lf_window_desc(&call->out[0], x, x->shape[1], window))
        return false;
    call->out[1] = call->out[0];
    bool fits_bytes = (int64_t)window->size[0] * window->size[1] <= LF_NO_WINNER;
    call->out[1].dtype = fits_bytes ? LOFT_BOOL : LOFT_I64;
    return true;
}

static bool unpool_shape(lf_op_call *call) {
    call->out[0] = lf_back_desc(call, call->in[0]->shape[1]);
    return true;
}

static loft_tensor max_pool_vjp(lf_vjp *vjp, int input) {
    return lf_unpool(vjp->g, lf_saved_output(vjp, 1), lf_window_of(vjp->attrs),
                     lf_input_desc(vjp, input)->shape);
}

static loft_tensor pick_vjp(lf_vjp *vjp, int input) {
    return lf_unpool(vjp->g, lf_saved_input(vjp, 1), lf_window_of(vjp->attrs),
                     lf_input_desc(vjp, input)->shape);
}

static loft_tensor unpool_vjp(lf_vjp *vjp, int input) {
    (void)input;
    return lf_pick(vjp->g, lf_saved_input(vjp, 1), lf_window_of(vjp->attrs));
}

static const lf_op max_pool_op = {"max_pool",
                                  1,
                                  2,
                                  .layout = {LF_IMAGE},
                                  .shape = pool_shape,
                                  .kernel = LF_KERNEL_MAX_POOL,
                                  .vjp = max_pool_vjp,
                                  .needs = {OUT(1)}};
static const lf_op pick_op = {"pool_pick",         2,
                              .constant = IN(1),   .layout = {LF_IMAGE},
                              .shape = pool_shape, .kernel = LF_KERNEL_POOL_PICK,
                              .vjp = pick_vjp,     .needs = {IN(1)}};
static const lf_op unpool_op = {"unpool",
                                2,
                                .constant = IN(1),
                                .layout = {LF_IMAGE},
                                .shape = unpool_shape,
                                .kernel = LF_KERNEL_UNPOOL,
                                .vjp = unpool_vjp,
                                .needs = {IN(1)}};

loft_tensor lf_pick(loft_tensor x, loft_tensor winners, const lf_window *window) {
    if (!winners.id)
        return x;
    loft_dims pooled = loft_shape(winners);
    return LF_APPLY(&pick_op, LF_BACK_ATTRS(*window, pooled), x, winners);
}

loft_tensor lf_unpool(loft_tensor g, loft_tensor winners, const lf_window *window,
                      loft_dims image) {
    return winners.id ? LF_APPLY(&unpool_op, LF_BACK_ATTRS(*window, image), g, winners) : g;
}

loft_tensor lf_max_pool(loft_tensor x, const lf_window *window) {
    return LF_APPLY(&max_pool_op, LF_WINDOW_ATTRS(*window), x);
}

static loft_tensor average_vjp(lf_vjp *vjp, int input);

static const lf_op avg_pool_op = {
    "avg_pool",        1, .layout = {LF_IMAGE}, .shape = pool_shape, .kernel = LF_KERNEL_AVG_POOL,
    .vjp = average_vjp};
static const lf_op avg_unpool_op = {"avg_unpool",
                                    1,
                                    .layout = {LF_IMAGE},
                                    .shape = unpool_shape,
                                    .kernel = LF_KERNEL_AVG_UNPOOL,
                                    .vjp = average_vjp};

static loft_tensor average_vjp(lf_vjp *vjp, int input) {
    const lf_op *transpose = vjp->node->op == &avg_pool_op ? &avg_unpool_op : &avg_pool_op;
    loft_dims image = lf_input_desc(vjp, input)->shape;
    return LF_APPLY(transpose, LF_BACK_ATTRS(*lf_window_of(vjp->attrs), image), vjp->g);
}

loft_tensor lf_avg_pool(loft_tensor x, const lf_window *window) {
    return LF_APPLY(&avg_pool_op, LF_WINDOW_ATTRS(*window), x);
}

loft_tensor lf_avg_unpool(loft_tensor g, const lf_window *window, loft_dims image) {
    return LF_APPLY(&avg_unpool_op, LF_BACK_ATTRS(*window, image), g);
}

static const lf_op *op_for(lf_window_use use) {
    return use == LF_MAXIMISES ? &max_pool_op : &avg_pool_op;
}

static loft_tensor pool(const char *function, lf_window_use use, loft_tensor x, loft_dims kernel,
                        const loft_window_options *options) {
    LF_ENTER_AS(function);
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_sliding sliding;
    if (!lf_read_window(&sliding, use, kernel, options))
        return LOFT_NONE;
    loft_tensor pooled =
        LF_APPLY(op_for(use), LF_WINDOW_ATTRS(sliding.window), lf_as_image(x, kernel.count));
    return LF_RESULT(frame, lf_from_image(pooled, kernel.count));
}

loft_tensor loft_max_pool1d(loft_tensor x, int kernel, const loft_window_options *options) {
    return pool(__func__, LF_MAXIMISES, x, LOFT_DIMS(kernel), options);
}

loft_tensor loft_max_pool2d(loft_tensor x, int kernel, const loft_window_options *options) {
    return pool(__func__, LF_MAXIMISES, x, LOFT_DIMS(kernel, kernel), options);
}

loft_tensor loft_avg_pool1d(loft_tensor x, int kernel, const loft_window_options *options) {
    return pool(__func__, LF_AVERAGES, x, LOFT_DIMS(kernel), options);
}

loft_tensor loft_avg_pool2d(loft_tensor x, int kernel, const loft_window_options *options) {
    return pool(__func__, LF_AVERAGES, x, LOFT_DIMS(kernel, kernel), options);
}

/* Where the sizes divide, it is an ordinary window, which a norm can absorb. */
static lf_window window_between(loft_dims image, loft_dims pooled) {
    lf_window window = LF_NO_POOL;
    for (int axis = 0; axis < 2; axis++) {
        int64_t pixels = image.at[2 + axis], windows = pooled.at[2 + axis];
        bool divides = pixels % windows == 0;
        int64_t most = pixels / windows + (divides ? 0 : 2);
        if (most > INT32_MAX)
            LF_FAIL(SHAPE, "a window of the input %s is 2^31 pixels or longer",
                    lf_dims_text(image).text);
        window.size[axis] = (int32_t)most;
        window.stride[axis] = (int32_t)most;
        window.adapts |= !divides;
    }
    return window;
}

static loft_tensor pool_to(const char *function, lf_window_use use, loft_tensor x, loft_dims size) {
    LF_ENTER_AS(function);
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims pooled;
    loft_tensor image = lf_image_to_resize(x, size, &pooled);
    if (lf_status())
        return LOFT_NONE;
    lf_window window = window_between(loft_shape(image), pooled);
    loft_tensor result = LF_APPLY(op_for(use), LF_BACK_ATTRS(window, pooled), image);
    return LF_RESULT(frame, lf_from_image(result, size.count));
}

loft_tensor loft_adaptive_max_pool(loft_tensor x, loft_dims size) {
    return pool_to(__func__, LF_MAXIMISES, x, size);
}

loft_tensor loft_adaptive_avg_pool(loft_tensor x, loft_dims size) {
    return pool_to(__func__, LF_AVERAGES, x, size);
}
