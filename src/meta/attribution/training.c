#include "meta/attribution/training.h"

#include "core/autodiff/grad.h"
#include "core/device/device.h"
#include "meta/context/context.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/ranks.h"
#include "loft/tensor.h"

#include <inttypes.h>

static void copy_keys(lf_realm *to, const lf_realm *from) {
    to->has_key = from->has_key;
    to->key = from->key;
    to->keys_drawn = from->keys_drawn;
}

lf_training lf_training_open(const lf_plan *plan, const double *weights, loft_inner_mode mode) {
    const loft_attribution *run = &plan->run;
    lf_training t = {plan, weights, .outer = *lf_realm_here(), .epoch = -1};
    copy_keys(lf_realm_here(),
              &(lf_realm){.has_key = true, .key = loft_key_fold(run->key, LF_KEY_DEFAULTS)});
    loft_inner_options options = plan->context;
    options.mode = mode;
    t.inner = run->model.id ? loft_inner_open(run->model, run->optim, &options)
                            : loft_inner_open_params(run->params, run->optim, &options);
    return t;
}

void lf_training_close(lf_training *t) {
    lf_ref_release(t->leaf);
    LF_LIST_FREE(t->shuffled);
    LF_LIST_FREE(t->sources);
    loft_inner_cleanup(&t->inner);
    copy_keys(lf_realm_here(), &t->outer);
}

typedef struct batch {
    const int64_t *rows;
    int64_t count;
} batch;

static batch given_batch(const lf_plan *plan, int64_t step) {
    const int64_t *row = plan->order + step * plan->run.batch;
    int64_t *rows = LF_SCOPED_ARRAY(int64_t, plan->run.batch), count = 0;
    for (int64_t i = 0; rows && i < plan->run.batch; i++)
        if (row[i] >= 0)
            rows[count++] = row[i];
    return (batch){rows, count};
}

/* A short last batch would give its few examples a far larger say than the rest. */
static batch shuffled_batch(lf_training *t, int64_t step) {
    const loft_attribution *run = &t->plan->run;
    int64_t N = run->examples, batches = (N - 1) / run->batch + 1, epoch = step / batches;
    if (t->epoch != epoch && LF_RESERVE(t->shuffled, (size_t)N)) {
        loft_key key = loft_key_fold(loft_key_fold(run->key, LF_KEY_SHUFFLES), (uint64_t)epoch);
        loft_read(loft_permutation(key, N), LOFT_I64, t->shuffled.items, N);
        t->epoch = epoch;
    }
    if (lf_status())
        return (batch){0};
    int64_t place = step % batches, size = N / batches, longer = N % batches;
    return (batch){t->shuffled.items + place * size + (place < longer ? place : longer),
                   size + (place < longer)};
}

static loft_tensor call_losses(const lf_training *t, int64_t step, batch b) {
    const loft_attribution *run = &t->plan->run;
    LF_CALLBACK(frame);
    loft_tensor rows = loft_from_data(LOFT_I64, LOFT_DIMS(b.count), b.rows);
    loft_tensor losses = lf_status() ? LOFT_NONE : run->losses(t->inner, step, rows, run->user);
    return losses.id ? LF_RESULT(frame, losses) : LOFT_NONE;
}

static bool check_losses(const lf_plan *plan, loft_tensor losses, int64_t count) {
    if (lf_status())
        return false;
    if (!losses.id)
        return LF_REFUSE(ARGUMENT, "`losses` has returned nothing");
    loft_dims shape = loft_shape(losses);
    if (shape.count == 0 || shape.at[0] != count || lf_dims_count(shape) == 0)
        return LF_REFUSE(SHAPE,
                         "the losses have the shape %s, not a row for each of %" PRId64
                         " examples: leave out the mean",
                         lf_dims_text(shape).text, count);
    if (plan->run.tokens && (shape.count != 2 || shape.at[1] > plan->run.tokens))
        return LF_REFUSE(SHAPE,
                         "the losses have the shape %s, not [batch, up to %" PRId64 " tokens]",
                         lf_dims_text(shape).text, plan->run.tokens);
    return true;
}

static void list_sources(lf_training *t, batch b, int64_t width) {
    const lf_plan *plan = t->plan;
    t->sources.count = 0;
    if (!LF_RESERVE(t->sources, (size_t)(b.count * width)))
        return;
    for (int64_t i = 0; i < b.count; i++) {
        int64_t source = plan->groups ? plan->groups[b.rows[i]] : b.rows[i];
        for (int64_t token = 0; token < width; token++)
            LF_APPEND(t->sources, plan->run.tokens ? source * plan->run.tokens + token : source);
    }
}

/* The sources' weights as a new leaf, like the losses. */
static loft_tensor weights_for(lf_training *t, loft_tensor losses, bool is_in_window) {
    double *weights = LF_SCOPED_ARRAY(double, t->sources.count);
    if (!weights)
        return LOFT_NONE;
    for (size_t i = 0; i < t->sources.count; i++)
        weights[i] = t->weights && is_in_window ? t->weights[t->sources.items[i]] : 1;
    lf_set_device(loft_device_of(losses).id);
    loft_tensor x =
        loft_cast(loft_from_data(LOFT_F64, loft_shape(losses), weights), loft_dtype_of(losses));
    loft_tensor leaf = lf_status() ? LOFT_NONE : lf_leaf(lf_resolve(x).value);
    if (leaf.id)
        lf_ref_store(&t->leaf, lf_resolve(leaf));
    return leaf;
}

void lf_train_step(lf_training *t, int64_t step) {
    LF_FRAME_OR_RETURN(frame, );
    const lf_plan *plan = t->plan;
    batch b = plan->order ? given_batch(plan, step) : shuffled_batch(t, step);
    loft_tensor losses = call_losses(t, step, b);
    if (!check_losses(plan, losses, b.count) || b.count == 0)
        return;
    list_sources(t, b, loft_numel(losses) / b.count);
    loft_tensor weights = weights_for(t, losses, step >= plan->run.steps - plan->run.window);
    loft_inner_step(t->inner, loft_mean(loft_mul(weights, losses)));
}

static loft_tensor call_measure(const lf_training *t, int64_t index) {
    LF_CALLBACK(frame);
    loft_tensor value = t->plan->run.measure(t->inner, index, t->plan->run.user);
    return value.id ? LF_RESULT(frame, value) : LOFT_NONE;
}

loft_tensor lf_measure(const lf_training *t, int64_t index) {
    lf_context *context = lf_use_context(t->inner);
    if (!context)
        return LOFT_NONE;
    context->options.dropout = LOFT_DROPOUT_OFF;
    loft_tensor value = call_measure(t, index);
    context->options.dropout = t->plan->context.dropout;
    if (!value.id)
        LF_FAIL(ARGUMENT, "measurement %" PRId64 " has returned nothing", index);
    else if (loft_numel(value) != 1)
        LF_FAIL(SHAPE, "measurement %" PRId64 " has the shape %s, not one element", index,
                lf_dims_text(loft_shape(value)).text);
    return lf_status() ? LOFT_NONE : value;
}

static double value_of(const lf_training *t, int64_t index) {
    LF_FRAME_OR_RETURN(frame, 0);
    return loft_item(lf_measure(t, index));
}

static loft_tensor adapted_weights(loft_inner inner) {
    const lf_context *context = lf_use_context(inner);
    loft_tensor *parts = context ? LF_SCOPED_ARRAY(loft_tensor, context->weights->count) : NULL;
    int count = 0;
    for (int i = 0; parts && i < context->weights->count; i++)
        if (context->weight_states[i].adapts)
            parts[count++] = loft_cast(
                loft_reshape(lf_share_value(context->now[i].value), LOFT_DIMS(-1)), LOFT_F64);
    return loft_concat(parts, count, 0);
}

void lf_retrain(const lf_plan *plan, const double *weights, double *values, loft_tensor *trained) {
    lf_training t = lf_training_open(plan, weights, LOFT_ADAPT_ONLY);
    for (int64_t step = 0; step < plan->run.steps && !lf_status(); step++)
        lf_train_step(&t, step);
    for (int64_t k = 0; k < plan->run.measurements && !lf_status(); k++)
        values[k] = value_of(&t, k);
    if (trained)
        *trained = loft_yield(adapted_weights(t.inner));
    lf_training_close(&t);
}

loft_tensor lf_run_retrainings(const loft_attribution *run, int64_t count, loft_task_fn *task,
                               void *user) {
    loft_params nothing = lf_is_spread(run) ? loft_params_from(NULL, NULL, 0) : LOFT_NO_PARAMS;
    if (lf_status() && lf_is_spread(run))
        loft_ranks_agree(NULL);
    if (lf_status())
        return LOFT_NONE;
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = task, .user = user, .count = count,
                                       .key = loft_key_from(1), .spread = nothing));
}

loft_tensor loft_retrain(const loft_attribution *run, loft_tensor weights) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_plan plan;
    if (!lf_read_plan(&plan, run))
        return LOFT_NONE;
    const double *given = weights.id ? lf_doubles_of(weights, plan.shape, "weights") : NULL;
    double *values = LF_SCOPED_ARRAY(double, plan.run.measurements);
    if (!values || lf_status())
        return LOFT_NONE;
    lf_retrain(&plan, given, values, NULL);
    return LF_RESULT(frame, loft_from_data(LOFT_F64, LOFT_DIMS(plan.run.measurements), values));
}
