/* The meta-learner: it holds what an algorithm learns, and runs the algorithm on a task. */
#include "core/base/options.h"
#include "core/base/strings.h"
#include "meta/algorithms/algorithm.h"
#include "nn/module/module.h"
#include "nn/optim/optim.h"

#include "loft/losses.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    SOLVER_ITERATIONS = 5
};

#define PROXIMITY 2.0

static const lf_type learner_type = {"meta-learner"};

typedef struct meta_learner {
    lf_object object;
    lf_origin origin;
    lf_episode plain; /* without its handles, which stand for these */
    lf_module *model;
    uint64_t model_edits;
    lf_optimizer *optimizer;
    lf_table *rates, *per_step;
} meta_learner;

static void destroy_learner(void *object) {
    meta_learner *meta = object;
    void *held[] = {meta->model, meta->optimizer, meta->rates, meta->per_step};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        lf_object_release(held[i]);
    lf_pool_give(meta, sizeof *meta);
}

static const lf_algorithm *find_algorithm(const char *name) {
    lf_text names = {""};
    for (const lf_algorithm *algorithm = lf_algorithms; algorithm->name; algorithm++) {
        if (name && !strcmp(algorithm->name, name))
            return algorithm;
        lf_text_append(&names, algorithm->name);
    }
    LF_FAIL(ARGUMENT, "\"%s\" is not among the algorithms: %s", name ? name : "", names.text);
    return NULL;
}

static bool check_steps(int64_t steps) {
    if (steps >= 0)
        return true;
    return LF_REFUSE(ARGUMENT, "%" PRId64 " steps is negative", steps);
}

static bool read_options(loft_meta_options *given, const loft_meta_options *options,
                         loft_module model) {
    if (!lf_read_options(given, sizeof *given, options, __func__))
        return false;
    if ((unsigned)given->norm > LOFT_QUERY_NORM_RUNNING)
        LF_FAIL(ARGUMENT, "%d is not a loft_query_norm", (int)given->norm);
    else if (!(given->proximity >= 0 && isfinite(given->proximity)) || given->solver_iterations < 0)
        LF_FAIL(ARGUMENT, "the proximity or the solver's iterations are negative or not finite");
    else if (!(given->damping >= 0 && isfinite(given->damping)))
        LF_FAIL(ARGUMENT, "the damping is negative or not finite");
    else if (given->norm == LOFT_QUERY_NORM_RUNNING &&
             loft_params_count(loft_module_buffers(model)) == 0)
        LF_FAIL(ARGUMENT, "the model keeps no running statistics to normalise queries with");
    given->loss = given->loss ? given->loss : loft_cross_entropy;
    given->proximity = given->proximity > 0 ? given->proximity : PROXIMITY;
    given->solver_iterations =
        given->solver_iterations ? given->solver_iterations : SOLVER_ITERATIONS;
    return !lf_status();
}

static loft_params trainable(loft_params params) {
    const lf_table *all = lf_use_table(params);
    lf_table *some = all ? lf_table_new() : NULL;
    for (int i = 0; some && i < all->count; i++)
        if (all->entries[i].ref.node->variable.trainable)
            lf_table_add(some, all->entries[i].name, all->entries[i].ref);
    if (some && some->count == 0)
        LF_FAIL(ARGUMENT, "the model has no parameter that can adapt");
    return lf_table_wrap(some);
}

static loft_optim inner_optimizer(const lf_episode *e, double lr) {
    const char *rule = e->options.rule ? e->options.rule : e->algorithm->rule;
    loft_optim optim = loft_optim_new(rule ? rule : "sgd", e->adapted, lr);
    if (rule && !e->options.rule)
        loft_optim_set(optim, NULL, "beta1", 0);
    return optim;
}

static lf_table *hold_table(loft_params table) {
    return table.id ? lf_object_retain(lf_use_table(table)) : NULL;
}

loft_meta loft_meta_new(const char *algorithm, loft_module model, int64_t steps, double lr,
                        const loft_meta_options *options) {
    LF_FRAME_OR_RETURN(frame, (loft_meta){0});
    lf_episode e = {find_algorithm(algorithm), .model = model, .steps = steps};
    if (!e.algorithm || !check_steps(steps) || !read_options(&e.options, options, model))
        return (loft_meta){0};
    e.adapted = trainable(loft_params_select(loft_module_params(model), e.options.adapt));
    if (e.algorithm->prepare)
        e.algorithm->prepare(&e, lr);
    loft_optim optim = inner_optimizer(&e, lr);
    meta_learner *meta = lf_status() ? NULL : lf_object_new(sizeof *meta, destroy_learner);
    if (!meta)
        return (loft_meta){0};
    e.options.adapt = NULL;
    e.options.rule = NULL;
    meta->origin = lf_origin_new();
    meta->plain = (lf_episode){e.algorithm, e.options, .steps = steps};
    meta->model = lf_object_retain(lf_use_module(model));
    meta->model_edits = meta->model->edits;
    meta->optimizer = lf_object_retain(lf_use_optimizer(optim));
    meta->rates = hold_table(e.rates);
    meta->per_step = hold_table(e.per_step);
    return (loft_meta){lf_hand_out(&frame, lf_wrap_object(meta, &learner_type))};
}

static void add_with_prefix(lf_table *table, const char *prefix, const lf_table *more) {
    for (int i = 0; more && i < more->count; i++) {
        char *name = lf_string_concat(prefix, ".", more->entries[i].name);
        lf_table_add(table, name, more->entries[i].ref);
        lf_string_free(name);
    }
}

static loft_params list(loft_meta handle, lf_listing kind) {
    const meta_learner *meta = lf_find_object(handle.id, &learner_type);
    lf_table *own = meta ? lf_module_table(meta->model, kind) : NULL;
    if (!own)
        return LOFT_NO_PARAMS;
    lf_table *all = lf_table_new();
    for (const lf_entry *entry = own->entries; entry < own->entries + own->count; entry++)
        if (kind == LF_LIST_STATE || !meta->per_step ||
            lf_table_find(meta->per_step, entry->name) < 0)
            lf_table_add(all, entry->name, entry->ref);
    add_with_prefix(all, "lr", meta->rates);
    add_with_prefix(all, "per_step", meta->per_step);
    lf_object_release(own);
    return lf_table_wrap(all);
}

loft_params loft_meta_params(loft_meta meta) {
    LF_ENTER();
    return list(meta, LF_LIST_PARAMETERS);
}

loft_params loft_meta_state(loft_meta meta) {
    LF_ENTER();
    return list(meta, LF_LIST_STATE);
}

static meta_learner *use_learner(loft_meta meta) {
    return lf_status() ? NULL : lf_find_object(meta.id, &learner_type);
}

loft_meta loft_meta_keep(loft_meta meta) {
    LF_ENTER();
    return (loft_meta){lf_keep_shared(meta.id, &learner_type, "a meta-learner")};
}

loft_status loft_meta_set_progress(loft_meta meta, double progress) {
    LF_ENTER();
    meta_learner *found = use_learner(meta);
    if (!(progress >= 0 && progress <= 1))
        LF_FAIL(ARGUMENT, "the progress %g is outside 0 to 1", progress);
    else if (found && lf_may_change(found->origin, "a meta-learner"))
        found->plain.progress = progress;
    return lf_status();
}

/* Outside a task, the default key would count as a draw, and so change the next training masks. */
static loft_key key_for_testing(const lf_module *model) {
    return lf_in_task() ? (loft_key){0}
                        : loft_key_fold(model->seed, ~*lf_module_word(model, &model->keys_drawn));
}

/* Makes the episode's handles, and opens its context in the innermost scope. */
static bool open_episode(lf_episode *e, loft_meta handle, bool is_training) {
    const meta_learner *meta = use_learner(handle);
    if (!meta || !lf_check_unedited(meta->model, meta->model_edits, "the meta-learner"))
        return false;
    *e = meta->plain;
    e->model.id = lf_wrap_object(lf_object_retain(meta->model), &lf_module_type);
    e->optim.id = lf_wrap_object(lf_object_retain(meta->optimizer), &lf_optimizer_type);
    e->adapted = lf_table_share(meta->optimizer->params);
    e->rates = lf_table_share(meta->rates);
    e->per_step = lf_table_share(meta->per_step);
    loft_inner_mode mode = is_training ? e->algorithm->mode : LOFT_ADAPT_ONLY;
    mode = mode == LOFT_SECOND_ORDER && e->options.first_order ? LOFT_FIRST_ORDER : mode;
    e->inner = loft_inner_open(
        e->model, e->optim,
        LOFT_OPTIONS(loft_inner_options, .name = e->algorithm->name, .mode = mode,
                     .norm = LOFT_NORM_BATCH,
                     .dropout = is_training ? LOFT_DROPOUT_DEFAULT : LOFT_DROPOUT_OFF,
                     .key = is_training ? (loft_key){0} : key_for_testing(meta->model)));
    return e->inner.id;
}

static loft_tensor hand_out_value(const lf_scope *frame, loft_tensor x) {
    lf_value *value = x.id && !lf_status() ? lf_resolve(x).value : NULL;
    return (loft_tensor){lf_hand_out(frame, lf_share_value(value).id)};
}

loft_meta_result loft_meta_train(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                                 loft_tensor query_x, loft_tensor query_y) {
    LF_FRAME_OR_RETURN(frame, (loft_meta_result){0});
    lf_episode e;
    if (!lf_check_scope(lf_parent_of(&frame)) || !open_episode(&e, meta, true))
        return (loft_meta_result){0};
    e.support_x = support_x;
    e.support_y = support_y;
    e.query_x = query_x;
    e.query_y = query_y;
    loft_meta_result result = e.algorithm->train(&e);
    loft_tensor *parts[] = {&result.prediction, &result.loss, &result.solver.residual,
                            &result.solver.negative_curvature, &result.solver.diverged};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        *parts[i] = hand_out_value(&frame, *parts[i]);
    return result;
}

/* Leaves the context open, and recording no more. */
static bool adapt_for_test(lf_episode *e, loft_meta meta, loft_tensor x, loft_tensor y,
                           int64_t steps) {
    if (!check_steps(steps) || !open_episode(e, meta, false))
        return false;
    e->support_x = x;
    e->support_y = y;
    if (e->per_step.id) /* with no step, the first one's */
        e->in_place = lf_rows_at(e->per_step, 0);
    lf_adapt(e, steps);
    lf_set_recording(false);
    return !lf_status();
}

/* The context's own copies have followed the support set. */
static void use_model_buffers(lf_episode *e) {
    loft_params buffers = loft_module_buffers(e->model);
    e->in_place = e->in_place.id ? loft_params_merge(buffers, e->in_place) : buffers;
}

loft_tensor loft_meta_predict(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                              loft_tensor query_x, int64_t steps) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    lf_episode e;
    if (!adapt_for_test(&e, meta, support_x, support_y, steps))
        return LOFT_NONE;
    e.query_x = query_x;
    if (e.options.norm != LOFT_QUERY_NORM_RUNNING)
        return hand_out_value(&frame, lf_predict_queries(&e));
    use_model_buffers(&e);
    return hand_out_value(&frame, lf_episode_forward(&e, query_x, LOFT_NORM_RUNNING));
}

loft_status loft_meta_calibrate(loft_meta meta, loft_tensor support_x, loft_tensor support_y,
                                loft_tensor query_x, int64_t steps) {
    LF_FRAME_OR_RETURN(frame, lf_status());
    const meta_learner *found = use_learner(meta);
    lf_episode e;
    if (!found || !lf_check_inside(found->model->origin, "the statistics of a model") ||
        !adapt_for_test(&e, meta, support_x, support_y, steps))
        return lf_status();
    use_model_buffers(&e);
    lf_episode_forward(&e, query_x, LOFT_NORM_BATCH);
    return lf_status();
}
