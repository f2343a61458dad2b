/* Judging each label by models that have not seen it, in rounds of cross-validation. */
#include "reweight/own/own.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define FIRST_NOISE 0.2 /* the share of wrong labels that the first round expects */

/* One round. Its folds run as a task batch. */
typedef struct crossing {
    const study *study;
    plan plan;
    loft_tensor chances;  /* [N + M, K]: the log-chance of each label, for each true class */
    const int64_t *order; /* of the N + M rows; each fold holds out a stretch of it */
} crossing;

static int64_t fold_start(const study *s, int64_t fold) {
    return (s->N + s->M) * fold / s->folds;
}

/* The clean examples are repeated, up to three times, toward a tenth of the training. */
static sampler sample_others(const crossing *r, int64_t fold, loft_key key) {
    const study *s = r->study;
    int64_t repeats = s->M ? (int64_t)fmin(3, fmax(1, (double)s->N / (double)(10 * s->M))) : 0;
    sampler others = make_sampler(s->N + repeats * s->M, key);
    for (int64_t i = 0; others.rows && i < s->N + s->M; i++) {
        bool is_held_out = i >= fold_start(s, fold) && i < fold_start(s, fold + 1);
        for (int64_t k = 0; !is_held_out && k < (r->order[i] < s->N ? 1 : repeats); k++)
            others.rows[others.count++] = r->order[i];
    }
    return others;
}

/* -log sum_t p(t | x) T(label | t), which is bounded: a label that the model cannot explain is
 * taken for a slip, and stops pulling. */
static loft_tensor noisy_loss(loft_tensor logits, loft_tensor log_chances) {
    loft_tensor joint = loft_add(loft_log_softmax(logits, 1), log_chances);
    return loft_neg(loft_mean(loft_logsumexp_over(joint, LOFT_DIMS(1), false)));
}

/* Returns the log-probabilities of its held-out rows, padded to those of the longest fold. */
static loft_tensor run_fold(loft_task *task, void *user) {
    const crossing *r = user;
    const study *s = r->study;
    int64_t fold = loft_task_index(task);
    loft_module model =
        make_network(r->plan.network, s->x.shape, s->K, loft_key_fold(loft_task_key(task), 0));
    loft_optim optim = make_optimizer(model, r->plan);
    sampler others = sample_others(r, fold, loft_key_fold(loft_task_key(task), 1));
    char what[48];
    snprintf(what, sizeof what, "fold %" PRId64 " of %" PRId64 ", iteration", fold + 1, s->folds);
    double last_shown = seconds_now();
    for (int64_t step = 0; step < r->plan.iterations && !loft_error_status(); step++) {
        LOFT_SCOPE(iteration);
        loft_mark_iteration(loft_device_of(r->chances));
        drawn batch = draw_batch(&others, &s->x, step);
        loft_tensor logits = loft_forward(model, batch.x);
        loft_backward(noisy_loss(logits, loft_index_select(r->chances, 0, batch.rows)));
        loft_optim_step(optim);
        show_count(what, step + 1, r->plan.iterations, &last_shown);
    }
    free_sampler(&others);
    int64_t first = fold_start(s, fold), count = fold_start(s, fold + 1) - first;
    loft_tensor logits = predict_rows(model, &s->x, r->order + first, 0, count);
    return loft_pad(loft_log_softmax(logits, 1), 0, 0, fold_start(s, 1) + 1 - count, 0);
}

/* Held-out log-probabilities [N + M, K], of models that expect this noise in the data. */
static loft_tensor cross_validate(const study *s, plan p, loft_tensor log_chances, loft_key key) {
    LOFT_SCOPE(validating);
    int64_t count = s->N + s->M, *order = allocate(2 * count, sizeof *order);
    if (!order)
        return LOFT_NONE;
    loft_read(loft_permutation(loft_key_fold(key, 0), count), LOFT_I64, order, count);
    loft_tensor is_true = loft_one_hot(loft_slice(s->labels, 0, s->N, count, 1), s->K, LOFT_F32);
    loft_tensor chances[] = {
        loft_index_select(log_chances, 0, loft_slice(s->labels, 0, 0, s->N, 1)),
        loft_mul_scalar(loft_add_scalar(is_true, -1), 1e4)};
    crossing r = {s, p, loft_concat(chances, 2, 0), order};
    int threads = loft_threads();
    if (loft_device_of(r.chances).id) /* folds side by side would break up each other's graphs */
        loft_set_threads(1);
    loft_tensor folds = loft_run_tasks(LOFT_OPTIONS(
        loft_batch, .run = run_fold, .user = &r, .count = s->folds, .key = loft_key_fold(key, 1)));
    loft_set_threads(threads);
    int64_t *places = order + count; /* of each row among the padded folds */
    for (int64_t fold = 0; fold < s->folds; fold++)
        for (int64_t i = fold_start(s, fold); i < fold_start(s, fold + 1); i++)
            places[order[i]] = fold * (fold_start(s, 1) + 1) + i - fold_start(s, fold);
    loft_tensor held_out = loft_index_select(loft_reshape(folds, LOFT_DIMS(-1, s->K)), 0,
                                             loft_from_data(LOFT_I64, LOFT_DIMS(count), places));
    free(order);
    return loft_yield(held_out);
}

typedef struct trial {
    plan plan;
    loft_tensor held_out;
    noise_fit fit;
} trial;

static double usual_rate(const study *s, network which) {
    if (which >= CONV)
        return 3e-3;
    return s->x.shape.count == 3 || s->x.shape.at[0] > MANY_FEATURES ? 2e-3 : 1e-2;
}

/* The flags override the length and the rate. */
static trial try_plan(const study *s, network which, int64_t iterations, loft_key key) {
    const settings *given = s->settings;
    trial t = {{which, given->iterations > 0 ? given->iterations : iterations,
                given->lr >= 0 ? given->lr : usual_rate(s, which)}};
    t.held_out = cross_validate(s, t.plan, even_noise(s->K, FIRST_NOISE), key);
    t.fit = fit_noise(s, t.held_out);
    if (!loft_error_status())
        fprintf(stderr,
                "%s for %" PRId64
                " iterations predicts %.1f%% of the labels that it has not seen\n",
                network_names[which], t.plan.iterations, t.fit.verdict.agreement);
    return t;
}

static trial better_of(trial a, trial b) {
    return b.fit.likelihood > a.fit.likelihood ? b : a;
}

/* For 2,000 examples, the length is as given. It grows more slowly than their number. */
static int64_t scaled_length(const study *s, double length) {
    return 10 * (int64_t)ceil(length * pow(fmax((double)s->N, 200) / 2000, 0.6) / 10);
}

/* A model of features is quick to train, so its length is found by trial: some tables are learned
 * by heart in a few hundred steps, and others show no pattern for thousands. */
static trial try_network(const study *s, network which, loft_key key) {
    if (which != MLP || s->settings->iterations > 0)
        return try_plan(s, which, scaled_length(s, 400), key);
    const double most_work = 2e6; /* steps times features, for 2,000 examples */
    trial best = try_plan(s, MLP, scaled_length(s, 200), key);
    double features = s->x.shape.count == 3 ? most_work / 600 : (double)s->x.shape.at[0];
    for (int length = 600; length <= 5400 && length * features <= most_work; length *= 3)
        best = better_of(best, try_plan(s, MLP, scaled_length(s, length), key));
    return best;
}

static trial choose_plan(const study *s, loft_key key) {
    if (s->settings->network >= 0)
        return try_network(s, (network)s->settings->network, key);
    trial linear = try_network(s, LINEAR, key);
    return better_of(linear, try_network(s, s->x.shape.count == 3 ? CONV : MLP, key));
}

/* Each round has new folds, and expects the noise that has been fitted so far. Its predictions are
 * averaged with the earlier ones, unless they are better alone. A slip can be so common that the
 * first models learn it, so one round takes its noise from the clean set. */
static verdict refine(const study *s, trial best, loft_key key) {
    int rounds = (best.plan.network >= CONV ? 1 : 3) + (s->M > 0), averaged = 1;
    for (int number = 1; number <= rounds && !loft_error_status(); number++) {
        loft_tensor noise = best.fit.log_chances;
        if (number == 1 && s->M > 0)
            noise = noise_by_clean_set(s, best.held_out, even_noise(s->K, FIRST_NOISE));
        trial alone = {best.plan,
                       cross_validate(s, best.plan, noise, loft_key_fold(key, (uint64_t)number))};
        alone.fit = fit_noise(s, alone.held_out);
        averaged++;
        loft_tensor change = loft_div_scalar(loft_sub(alone.held_out, best.held_out), averaged);
        best.held_out = loft_add(best.held_out, change);
        best.fit = fit_noise(s, best.held_out);
        if (alone.fit.likelihood > best.fit.likelihood) {
            best = alone;
            averaged = 1;
        }
    }
    return best.fit.verdict;
}

void screen(study *s, loft_key key) {
    int64_t usual_folds = s->x.shape.count == 3 ? 4 : 5;
    s->folds = s->settings->folds ? s->settings->folds : usual_folds;
    s->folds = s->folds < s->N / 2 ? s->folds : s->N / 2;
    trial best = choose_plan(s, loft_key_fold(key, 0));
    s->plan = best.plan;
    s->verdict = refine(s, best, key);
    loft_tensor is_given = loft_one_hot(loft_slice(s->labels, 0, 0, s->N, 1), s->K, LOFT_F32);
    s->commonest = 100 * loft_item(loft_max(loft_mean_over(is_given, LOFT_DIMS(0), false)));
}
