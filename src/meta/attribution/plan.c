#include "meta/attribution/plan.h"

#include "core/base/options.h"
#include "core/graph/scope.h"

#include "loft/tensor.h"

#include <inttypes.h>

#define MOST_SCORES (INT64_C(1) << 36)

/* A copy in the innermost scope of int64 elements from `least` to below `end`. */
static const int64_t *read_indices(loft_tensor x, int64_t least, int64_t end, const char *name) {
    if (loft_dtype_of(x) != LOFT_I64)
        LF_FAIL(DTYPE, "`%s` is %s, not int64", name, lf_dtype_name(loft_dtype_of(x)));
    int64_t count = loft_numel(x), *indices = lf_status() ? NULL : LF_SCOPED_ARRAY(int64_t, count);
    if (!indices || loft_read(x, LOFT_I64, indices, count) != LOFT_OK)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        if (indices[i] < least || indices[i] >= end) {
            LF_FAIL(INDEX, "`%s` has %" PRId64 ", which is outside %" PRId64 " to %" PRId64, name,
                    indices[i], least, end - 1);
            return NULL;
        }
    }
    return indices;
}

static bool read_order(lf_plan *plan) {
    loft_attribution *run = &plan->run;
    if (run->steps || run->batch)
        return LF_REFUSE(ARGUMENT, "the run has an `order`, so leave out `steps` and `batch`");
    loft_dims shape = loft_shape(run->order);
    if (shape.count != 2)
        return LF_REFUSE(SHAPE, "`order` has the shape %s, not [steps, batch]",
                         lf_dims_text(shape).text);
    run->steps = shape.at[0];
    run->batch = shape.at[1];
    plan->order = read_indices(run->order, -1, run->examples, "order");
    for (int64_t step = 0; plan->order && step < run->steps && run->batch > 0; step++)
        if (plan->order[step * run->batch] < 0)
            return LF_REFUSE(ARGUMENT, "step %" PRId64 " of `order` starts with padding", step);
    return plan->order;
}

static bool read_groups(lf_plan *plan) {
    const loft_attribution *run = &plan->run;
    if (run->tokens)
        return LF_REFUSE(ARGUMENT, "scores are by `groups` or by `tokens`, not both");
    if (!lf_dims_equal(loft_shape(run->groups), plan->shape))
        return LF_REFUSE(SHAPE,
                         "`groups` has the shape %s, not one for each of %" PRId64 " examples",
                         lf_dims_text(loft_shape(run->groups)).text, run->examples);
    plan->groups = read_indices(run->groups, 0, MOST_SCORES, "groups");
    int64_t last = 0;
    for (int64_t i = 0; plan->groups && i < run->examples; i++)
        last = plan->groups[i] > last ? plan->groups[i] : last;
    plan->shape = LOFT_DIMS(last + 1);
    return plan->groups;
}

static bool check_counts(const loft_attribution *run) {
    const struct {
        const char *name;
        int64_t count, least;
    } counts[] = {{"examples", run->examples, 1}, {"measurements", run->measurements, 1},
                  {"steps", run->steps, 1},       {"batch", run->batch, 1},
                  {"tokens", run->tokens, 0},     {"window", run->window, 0},
                  {"bytes", run->bytes, 0}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (counts[i].count < counts[i].least)
            return LF_REFUSE(ARGUMENT, "`%s` is %" PRId64 ", and must be at least %" PRId64,
                             counts[i].name, counts[i].count, counts[i].least);
    if (run->window > run->steps)
        return LF_REFUSE(ARGUMENT,
                         "a window of %" PRId64 " steps is longer than the run's %" PRId64,
                         run->window, run->steps);
    return true;
}

static bool read_sources(lf_plan *plan) {
    const loft_attribution *run = &plan->run;
    plan->shape = LOFT_DIMS(run->examples);
    if (run->groups.id && !read_groups(plan))
        return false;
    if ((double)run->measurements * (double)plan->shape.at[0] *
                (double)(run->tokens + !run->tokens) >
            MOST_SCORES ||
        run->examples > MOST_SCORES)
        return LF_REFUSE(ARGUMENT, "the run is over the limit of 2^36 scores");
    if (run->tokens)
        plan->shape = LOFT_DIMS(run->examples, run->tokens);
    plan->sources = lf_dims_count(plan->shape);
    return true;
}

bool lf_read_plan(lf_plan *plan, const loft_attribution *run) {
    *plan = (lf_plan){0};
    loft_attribution *own = &plan->run;
    if (lf_status() || !lf_read_options(own, sizeof *own, run, __func__) ||
        !lf_read_options(&plan->context, sizeof plan->context, own->context, __func__))
        return false;
    if (!own->losses || !own->measure)
        return LF_REFUSE(ARGUMENT, "the run needs both functions, `losses` and `measure`");
    if (!own->model.id == !own->params.id)
        return LF_REFUSE(ARGUMENT, "the run needs a `model` or `params`, and not both");
    if (lf_in_lanes())
        return LF_REFUSE(SCOPE, "a task in lanes cannot attribute");
    if ((own->order.id && !read_order(plan)) || !check_counts(own) || !read_sources(plan))
        return false;
    own->window = own->window ? own->window : own->steps;
    plan->context.size = sizeof plan->context;
    plan->context.start = LOFT_START_DETACHED;
    plan->context.key = loft_key_fold(own->key, LF_KEY_CONTEXT);
    return true;
}

bool lf_is_spread(const loft_attribution *run) {
    return run && run->size >= offsetof(loft_attribution, spread) + sizeof run->spread &&
           run->spread && !lf_in_task();
}

loft_dims lf_shape_of_scores(const lf_plan *plan) {
    const loft_dims *each = &plan->shape;
    return (loft_dims){each->count + 1, {plan->run.measurements, each->at[0], each->at[1]}};
}

double *lf_doubles_of(loft_tensor x, loft_dims shape, const char *what) {
    if (!lf_status() && !lf_dims_equal(loft_shape(x), shape))
        LF_FAIL(SHAPE, "the %s have the shape %s, not %s", what, lf_dims_text(loft_shape(x)).text,
                lf_dims_text(shape).text);
    double *numbers = lf_status() ? NULL : LF_SCOPED_ARRAY(double, lf_dims_count(shape));
    return numbers && loft_read(x, LOFT_F64, numbers, lf_dims_count(shape)) == LOFT_OK ? numbers
                                                                                       : NULL;
}
