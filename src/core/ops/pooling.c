/* Max-pool and average pool, each with the transpose that is its derivative. */
#include "core/ops/fusion.h"
#include "core/ops/window.h"

static bool pool_shape(lf_plan *plan) {
    const lf_array *x = plan->in[0];
    const lf_window *window = &plan->attrs.window;
    if (!lf_check_image(x) || !lf_window_form(&plan->out[0], x, x->shape[1], window))
        return false;
    plan->out[1] = plan->out[0];
    bool fits_bytes = (int64_t)window->size[0] * window->size[1] <= LF_NO_WINNER;
    plan->out[1].dtype = fits_bytes ? LOFT_BOOL : LOFT_I64;
    return true;
}

static bool spread_shape(lf_plan *plan) {
    plan->out[0] = lf_back_form(plan, plan->in[0]->shape[1]);
    return true;
}

static loft_tensor derive_max_pool(lf_step *step, int input) {
    return lf_spread(step->g, lf_saved_output(step, 1), &step->attrs->window,
                     lf_input_form(step, input)->shape);
}

static loft_tensor derive_pick(lf_step *step, int input) {
    return lf_spread(step->g, lf_saved_input(step, 1), &step->attrs->window,
                     lf_input_form(step, input)->shape);
}

static loft_tensor derive_spread(lf_step *step, int input) {
    (void)input;
    return lf_pick(step->g, lf_saved_input(step, 1), &step->attrs->window);
}

static const lf_op max_pool_op = {"max_pool",
                                  1,
                                  2,
                                  .layout = {LF_IMAGE},
                                  .shape = pool_shape,
                                  .kernel = LF_KERNEL_MAX_POOL,
                                  .derive = derive_max_pool,
                                  .needs = {OUT(1)}};
static const lf_op pick_op = {"pool_pick",           2,
                              .constant = IN(1),     .layout = {LF_IMAGE},
                              .shape = pool_shape,   .kernel = LF_KERNEL_POOL_PICK,
                              .derive = derive_pick, .needs = {IN(1)}};
static const lf_op spread_op = {"pool_spread",           2,
                                .constant = IN(1),       .layout = {LF_IMAGE},
                                .shape = spread_shape,   .kernel = LF_KERNEL_POOL_SPREAD,
                                .derive = derive_spread, .needs = {IN(1)}};

loft_tensor lf_pick(loft_tensor x, loft_tensor winners, const lf_window *window) {
    return winners.id ? LF_APPLY(&pick_op, LF_ATTRS(.window = *window), x, winners) : x;
}

loft_tensor lf_spread(loft_tensor g, loft_tensor winners, const lf_window *window,
                      loft_dims image) {
    lf_attrs attrs = lf_back_to(window, image);
    return winners.id ? LF_APPLY(&spread_op, &attrs, g, winners) : g;
}

loft_tensor lf_max_pool(loft_tensor x, const lf_window *window) {
    return LF_APPLY(&max_pool_op, LF_ATTRS(.window = *window), x);
}

loft_tensor loft_max_pool2d(loft_tensor x, int kernel, const loft_window_options *options) {
    LF_FRAME(LOFT_NONE);
    lf_window window;
    if (!lf_read_window(&window, kernel, kernel, true, options))
        return LOFT_NONE;
    loft_tensor fused = lf_fuse_pool(x, &window);
    return LF_RESULT(fused.id ? fused : lf_max_pool(x, &window));
}

static loft_tensor derive_average(lf_step *step, int input);

static const lf_op avg_pool_op = {"avg_pool",
                                  1,
                                  .layout = {LF_IMAGE},
                                  .shape = pool_shape,
                                  .kernel = LF_KERNEL_AVG_POOL,
                                  .derive = derive_average};
static const lf_op avg_spread_op = {"avg_spread",
                                    1,
                                    .layout = {LF_IMAGE},
                                    .shape = spread_shape,
                                    .kernel = LF_KERNEL_AVG_SPREAD,
                                    .derive = derive_average};

static loft_tensor derive_average(lf_step *step, int input) {
    lf_attrs attrs = lf_back_to(&step->attrs->window, lf_input_form(step, input)->shape);
    return LF_APPLY(step->node->op == &avg_pool_op ? &avg_spread_op : &avg_pool_op, &attrs,
                    step->g);
}

loft_tensor loft_avg_pool2d(loft_tensor x, int kernel, const loft_window_options *options) {
    LF_ENTER();
    lf_attrs attrs = {0};
    lf_read_window(&attrs.window, kernel, kernel, true, options);
    return LF_APPLY(&avg_pool_op, &attrs, x);
}
