/* The MAML family. Each algorithm says how it steps and what it differentiates. */
#include "core/base/strings.h"
#include "core/ops/ops.h"
#include "loft/ops.h"
#include "loft/tensor.h"
#include "meta/algorithms/algorithm.h"
#include "nn/module/module.h"

#include <math.h>
#include <string.h>

/* MAML (Finn et al. 2017): the gradient of the query loss, through the steps. */

static void plain_step(lf_episode *e) {
    loft_inner_step(e->inner, lf_support_loss(e));
}

static loft_meta_result train_maml(lf_episode *e) {
    lf_adapt(e, e->steps);
    loft_meta_result result = lf_score_queries(e);
    loft_backward(result.loss);
    return result;
}

/* ANIL (Raghu et al. 2020): only the last layer adapts. */

/* The length of "head." in "head.weight". */
static size_t layer_length(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? (size_t)(dot - name) + 1 : 0;
}

static bool is_in_layer_of(const lf_table *state, const char *last, const lf_node *weight) {
    size_t length = layer_length(last);
    for (const lf_entry *entry = state->entries; entry < state->entries + state->count; entry++)
        if (entry->ref.node == weight && layer_length(entry->name) == length &&
            !strncmp(entry->name, last, length))
            return true;
    return false;
}

/* The state has a tied head under its own name too, where the parameters have it under another. */
static void prepare_anil(lf_episode *e, double lr) {
    (void)lr;
    const lf_table *all = lf_use_table(e->adapted),
                   *state = lf_use_table(loft_module_state(e->model));
    if (!all || !state || e->options.adapt)
        return;
    const lf_entry *last = state->entries + state->count - 1;
    while (!last->ref.node->variable.trainable)
        last--;
    lf_table *head = lf_table_new();
    for (const lf_entry *entry = all->entries; entry < all->entries + all->count; entry++)
        if (is_in_layer_of(state, last->name, entry->ref.node))
            lf_table_add(head, entry->name, entry->ref);
    e->adapted = lf_table_wrap(head);
}

/* Meta-SGD (Li et al. 2017): each element learns its rate. */

static loft_tensor rate_for_elements(const char *name, loft_tensor weight, void *lr) {
    (void)name;
    return loft_parameter(loft_full_like(weight, *(double *)lr));
}

static void prepare_meta_sgd(lf_episode *e, double lr) {
    e->rates = loft_params_map(e->adapted, rate_for_elements, &lr);
}

static void meta_sgd_step(lf_episode *e) {
    loft_inner_set_each(e->inner, "lr", e->rates);
    plain_step(e);
}

/* MAML++ (Antoniou et al. 2019): each step has its own rate for each tensor, its own batch-norm
 * parameters, which do not adapt, and early in the training its own query loss. */

/* The share of the training in which the losses' weight moves to the last step. */
#define ANNEALING 0.1

static bool is_of_batch_norm(const lf_episode *e, const char *name) {
    size_t length = layer_length(name);
    const lf_module *layer = lf_use_module(e->model);
    char *path = layer && length > 0 ? lf_string_copy(name) : NULL;
    if (path) {
        path[length - 1] = '\0';
        layer = lf_module_find(layer, path)->child;
        path[length - 1] = '.';
    }
    lf_string_free(path);
    return layer && !strcmp(layer->def.kind, "batch norm");
}

static loft_tensor row_for_each_step(const lf_episode *e, loft_tensor row) {
    loft_tensor first = loft_unsqueeze(row, 0);
    loft_dims shape = loft_shape(first);
    shape.at[0] = e->steps;
    return loft_parameter(loft_expand(first, shape));
}

static void prepare_maml_plus(lf_episode *e, double lr) {
    if (e->steps < 1)
        LF_FAIL(ARGUMENT, "maml++ needs at least one step");
    const lf_table *all = lf_use_table(e->adapted);
    lf_table *rest = lf_table_new(), *rates = lf_table_new(), *norms = lf_table_new();
    for (int i = 0; all && i < all->count; i++) {
        const lf_entry *entry = &all->entries[i];
        loft_tensor weight = lf_share(entry->ref);
        if (is_of_batch_norm(e, entry->name)) {
            lf_table_take(norms, entry->name, row_for_each_step(e, weight));
        } else {
            lf_table_add(rest, entry->name, entry->ref);
            lf_table_take(rates, entry->name, row_for_each_step(e, lf_scalar_like(weight, lr)));
        }
    }
    e->rates = lf_table_wrap(rates);
    e->per_step = lf_table_wrap(norms);
    e->adapted = lf_table_wrap(rest);
}

static loft_tensor row_at(const char *name, loft_tensor rows, void *step) {
    (void)name;
    return loft_select(rows, 0, *(int64_t *)step);
}

loft_params lf_rows_at(loft_params table, int64_t row) {
    return loft_params_map(table, row_at, &row);
}

static void maml_plus_step(lf_episode *e) {
    int64_t taken = loft_inner_steps(e->inner), row = taken < e->steps ? taken : e->steps - 1;
    e->in_place = lf_rows_at(e->per_step, row);
    loft_inner_set_each(e->inner, "lr", lf_rows_at(e->rates, row));
    plain_step(e);
}

static loft_meta_result train_maml_plus(lf_episode *e) {
    double early = fmax(0, 1 - e->progress / ANNEALING) / (double)e->steps;
    loft_tensor sum = LOFT_NONE;
    for (int64_t step = 1; step < e->steps && !lf_status(); step++) {
        lf_adapt(e, 1);
        if (early > 0)
            sum = sum.id ? loft_add(sum, lf_score_queries(e).loss) : lf_score_queries(e).loss;
    }
    lf_adapt(e, 1);
    loft_meta_result result = lf_score_queries(e);
    loft_backward(sum.id ? lf_add(sum, early, result.loss, 1 - early * (double)(e->steps - 1))
                         : result.loss);
    return result;
}

/* Reptile (Nichol et al. 2018): the gradient is the initial weights less the adapted ones. It has
 * no use for held-out examples, so once the queries are scored they give one more step. */

static loft_meta_result train_reptile(lf_episode *e) {
    lf_adapt(e, e->steps);
    loft_meta_result result = lf_score_queries(e);
    loft_inner_step(e->inner, result.loss);
    loft_params initial = loft_module_params(e->model);
    loft_params back = loft_params_add_scaled(initial, -1, loft_inner_params(e->inner));
    loft_backward(loft_params_dot(initial, loft_params_detach(back)));
    return result;
}

/* iMAML (Rajeswaran et al. 2019): the inner loss pulls toward the initial weights, and its minimum
 * is differentiated implicitly. */

/* The support loss, plus lambda / 2 times the squared distance. */
static loft_tensor proximal_loss(const lf_episode *e, loft_params weights, loft_params initial) {
    loft_params offset = loft_params_add_scaled(weights, -1, initial);
    loft_tensor loss = lf_support_loss(e);
    return lf_add(loss, 1, loft_params_dot(offset, offset), e->options.proximity / 2);
}

static void imaml_step(lf_episode *e) {
    loft_inner_step(e->inner, proximal_loss(e, loft_inner_params(e->inner),
                                            loft_params_detach(loft_module_params(e->model))));
}

typedef struct imaml {
    lf_episode *episode;
    loft_tensor prediction; /* it lives in `owner` */
    lf_scope *owner;
} imaml;

/* Divided by lambda, the Hessian is I + H / lambda, so a solver that cannot take its first step
 * leaves the first-order gradient. */
static loft_tensor imaml_inner(loft_params weights, void *user) {
    lf_episode e = *((imaml *)user)->episode;
    loft_params initial = loft_module_params(e.model);
    e.in_place = loft_params_merge(initial, weights);
    return loft_div_scalar(proximal_loss(&e, e.in_place, initial), e.options.proximity);
}

static loft_tensor imaml_outer(loft_params weights, void *user) {
    imaml *state = user;
    lf_episode e = *state->episode;
    e.in_place = loft_params_merge(loft_module_params(e.model), weights);
    loft_meta_result result = lf_score_queries(&e);
    const lf_slot *slot = lf_status() ? NULL : lf_slot_find(result.prediction.id, &lf_tensor_type);
    state->prediction.id = slot ? lf_slot_copy(slot, state->owner) : 0;
    return result.loss;
}

static loft_tensor same_name_in(const char *name, loft_tensor x, void *table) {
    (void)x;
    return loft_params_get(*(loft_params *)table, name);
}

static loft_meta_result train_imaml(lf_episode *e) {
    lf_adapt(e, e->steps);
    loft_params all = loft_inner_params(e->inner);
    imaml state = {e, .owner = lf_thread.now.scope};
    loft_meta_result result;
    result.loss = loft_implicit_loss(
        LOFT_OPTIONS(loft_implicit, .weights = loft_params_map(e->adapted, same_name_in, &all),
                     .inner_loss = imaml_inner, .outer_loss = imaml_outer, .user = &state,
                     .iterations = e->options.solver_iterations, .damping = e->options.damping,
                     .lenient = true),
        &result.solver);
    result.prediction = state.prediction;
    loft_backward(result.loss);
    return result;
}

const lf_algorithm lf_algorithms[] = {
    {"maml", LOFT_SECOND_ORDER, NULL, plain_step, train_maml},
    {"fomaml", LOFT_FIRST_ORDER, NULL, plain_step, train_maml},
    {"anil", LOFT_SECOND_ORDER, prepare_anil, plain_step, train_maml},
    {"meta-sgd", LOFT_SECOND_ORDER, prepare_meta_sgd, meta_sgd_step, train_maml},
    {"maml++", LOFT_SECOND_ORDER, prepare_maml_plus, maml_plus_step, train_maml_plus},
    {"reptile", LOFT_ADAPT_ONLY, NULL, plain_step, train_reptile, .rule = "adam"},
    {"imaml", LOFT_ADAPT_ONLY, NULL, imaml_step, train_imaml},
    {0}};
