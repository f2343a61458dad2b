/* Training the final model on the data, with a weight for each example's label. */
#include "reweight/own/own.h"
#include "reweight/reweight.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* What the training's key is folded with. */
enum {
    FOR_MODEL,
    FOR_WEIGHER,
    FOR_BATCHES,
    FOR_CLEAN_BATCHES,
    FOR_STEPS
};

enum {
    STEPS_BETWEEN_LOOKAHEADS = 5
};

_Static_assert((int)BATCH_ROWS <= (int)BATCH_SIZE, "a step's report holds a batch");

#define VIRTUAL_RATE 0.1

typedef struct trainer {
    const study *study;
    method method;
    problem *problem; /* its model and optimizers alone */
    weigher weigher;
    sampler data, clean;
    /* For CORRECT */
    loft_tensor odds;         /* [N]: the verdict's */
    loft_tensor alternatives; /* [N, K]: the classes' chances if the label is wrong */
    loft_tensor trust;        /* [K], learned: added to the odds of the examples with each label */
    loft_optim trust_optim;
} trainer;

static loft_tensor labels_at(const study *s, loft_tensor rows) {
    return loft_index_select(s->labels, 0, rows);
}

static loft_tensor weights_at(const trainer *t, loft_tensor rows) {
    return loft_sigmoid(loft_add(loft_index_select(t->odds, 0, rows),
                                 loft_index_select(t->trust, 0, labels_at(t->study, rows))));
}

/* An example's label gets its weight, and the other classes share the rest. */
static loft_tensor corrected_loss(const trainer *t, loft_tensor logits, loft_tensor rows,
                                  loft_tensor weights) {
    loft_tensor as_given = loft_cross_entropy_each(logits, labels_at(t->study, rows));
    loft_tensor as_other =
        loft_cross_entropy_each(logits, loft_index_select(t->alternatives, 0, rows));
    return loft_mean(loft_add(as_other, loft_mul(weights, loft_sub(as_given, as_other))));
}

/* Moves the trust down the gradient of the clean set's loss after a virtual step. */
static void look_ahead(const trainer *t, drawn data, drawn clean) {
    LOFT_INNER_WITH(inner, t->problem->model, t->problem->virtual_optim,
                    .start = LOFT_START_DETACHED);
    loft_tensor logits = loft_inner_forward(inner, data.x);
    loft_inner_step(inner, corrected_loss(t, logits, data.rows, weights_at(t, data.rows)));
    loft_tensor loss =
        loft_cross_entropy(loft_inner_forward(inner, clean.x), labels_at(t->study, clean.rows));
    loft_params trust = loft_params_from((const char *[]){"trust"}, &t->trust, 1);
    loft_optim_step_from(t->trust_optim, loft_params_grad(loss, trust));
}

/* Returns the weights that it used, and sets `logits`. */
static loft_tensor take_step(trainer *t, drawn data, int64_t step, loft_key key,
                             loft_tensor *logits) {
    const study *s = t->study;
    bool is_due = t->method == CORRECT ? step % STEPS_BETWEEN_LOOKAHEADS == 0 : t->method >= REN;
    bool looks_ahead = is_due && s->M > 0;
    drawn clean = looks_ahead ? draw_batch(&t->clean, &s->x, step) : data;
    if (t->method != CORRECT) {
        loft_tensor shares =
            train_step(t->problem, &t->weigher, (batch){data.x, labels_at(s, data.rows)},
                       (batch){clean.x, labels_at(s, clean.rows)}, key, logits);
        return loft_mul_scalar(shares, (double)loft_numel(data.rows));
    }
    if (looks_ahead)
        look_ahead(t, data, clean);
    loft_tensor weights = loft_detach(weights_at(t, data.rows));
    *logits = loft_forward(t->problem->model, data.x);
    loft_backward(corrected_loss(t, *logits, data.rows, weights));
    loft_optim_step(t->problem->optim);
    return weights;
}

/* Each example's mean weight over the second half of the training: sums [N], and then counts. */
static void add_to_tally(double *tally, int64_t N, const step_report *seen, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t row = (int64_t)seen->examples[i].row;
        tally[row] += seen->examples[i].weight;
        tally[N + row]++;
    }
}

static sampler sample_rows(int64_t first, int64_t count, loft_key key) {
    sampler s = make_sampler(count, key);
    for (; s.rows && s.count < count; s.count++)
        s.rows[s.count] = first + s.count;
    return s;
}

static void start_correcting(trainer *t) {
    const study *s = t->study;
    loft_tensor is_given = loft_one_hot(loft_slice(s->labels, 0, 0, s->N, 1), s->K, LOFT_F32);
    loft_tensor logits = loft_log(loft_clamp(s->verdict.posterior, 1e-30, 1));
    t->alternatives = loft_softmax(loft_sub(logits, loft_mul_scalar(is_given, 1e4)), 1);
    t->odds = loft_cast(s->verdict.odds, LOFT_F32);
    t->trust = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(s->K), 0));
    /* Adam moves by its rate at most, so the whole run can change the odds by about e^2. */
    t->trust_optim =
        loft_adam(loft_params_from((const char *[]){"trust"}, &t->trust, 1),
                  fmin(0.05, 2.0 * STEPS_BETWEEN_LOOKAHEADS / (double)s->plan.iterations));
}

static void list_settings(const trainer *t, job *j) {
    const study *s = t->study;
    job_setting(j, "program", "loft-reweight");
    job_setting(j, "--data", "%" PRId64 " examples and %" PRId64 " clean ones (%016" PRIx64 ")",
                s->N, s->M, hash_of_examples(&s->x, s->labels));
    job_setting(j, "--method", "%s", method_names[t->method]);
    job_setting(j, "--model", "%s", network_names[s->plan.network]);
    job_setting(j, "--seed", "%" PRId64, s->settings->seed);
    job_setting(j, "--folds", "%" PRId64, s->folds);
    job_setting(j, "--iterations", "%" PRId64, s->plan.iterations);
    job_rate(j, "--lr", describe_number(s->plan.lr).text);
}

static void add_parts(const trainer *t, job *j, double *tally) {
    job_add_module(j, "model", t->problem->model);
    job_add_optim(j, "optimizer", t->problem->optim);
    loft_checkpoint_add_values(j->state, "tally", LOFT_F64, tally, 2 * t->study->N);
    if (t->method == CORRECT) {
        job_add_params(j, "trust", loft_params_from((const char *[]){"trust"}, &t->trust, 1));
        job_add_optim(j, "trust_optimizer", t->trust_optim);
    } else if (t->weigher.net.id) {
        job_add_module(j, "weigher", t->weigher.net);
        job_add_optim(j, "weigher_optimizer", t->weigher.adam);
    }
}

static void run_steps(trainer *t, loft_key key, job *j, double *tally) {
    const study *s = t->study;
    j->validation_name = s->M > 0 ? "the clean set" : NULL;
    for (job_start(j, s->plan.iterations, true); job_continues(j);) {
        LOFT_SCOPE(iteration);
        loft_mark_iteration(j->device);
        int64_t step = j->log.done;
        drawn data = draw_batch(&t->data, &s->x, step);
        loft_tensor logits, labels = labels_at(s, data.rows);
        loft_tensor weights = take_step(t, data, step, loft_key_fold(key, (uint64_t)step), &logits);
        step_report seen = read_report(loft_cross_entropy(logits, labels),
                                       share_right(logits, labels), data.rows, weights);
        if (2 * (step + 1) > s->plan.iterations && !loft_error_status())
            add_to_tally(tally, s->N, &seen, loft_numel(data.rows));
        progress_step(&j->log, seen.loss, 100 * seen.right);
        if (is_validation_due(&j->log))
            progress_validate(
                &j->log, percent_right(predict_rows(t->problem->model, &s->x, NULL, s->N, s->M),
                                       loft_slice(s->labels, 0, s->N, s->N + s->M, 1)));
    }
}

loft_module train_model(const study *s, loft_key key, job *j, double *weights) {
    static problem p = {.loss_each = loft_cross_entropy_each};
    p.model = make_network(s->plan.network, s->x.shape, s->K, loft_key_fold(key, FOR_MODEL));
    p.optim = make_optimizer(p.model, s->plan);
    p.virtual_optim = loft_sgd(LOFT_NO_PARAMS, VIRTUAL_RATE);
    trainer t = {s, method_of(s), &p, .data = sample_rows(0, s->N, loft_key_fold(key, FOR_BATCHES)),
                 .clean = sample_rows(s->N, s->M, loft_key_fold(key, FOR_CLEAN_BATCHES))};
    if (t.method == CORRECT)
        start_correcting(&t);
    else
        t.weigher = make_weigher(t.method, &p, loft_key_fold(key, FOR_WEIGHER));
    double *tally = allocate(2 * s->N, sizeof *tally);
    if (tally) {
        list_settings(&t, j);
        add_parts(&t, j, tally);
        run_steps(&t, loft_key_fold(key, FOR_STEPS), j, tally);
    }
    if (t.method == CORRECT)
        loft_read(weights_at(&t, loft_arange(s->N)), LOFT_F64, weights, s->N);
    for (int64_t i = 0; tally && t.method != CORRECT && i < s->N; i++)
        weights[i] = tally[s->N + i] > 0 ? tally[i] / tally[s->N + i] : 1;
    free(tally);
    free_sampler(&t.data);
    free_sampler(&t.clean);
    return p.model;
}
