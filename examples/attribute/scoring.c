/* The job: its parts are the queries to score, and then the retrainings. */
#include "attribute/attribute.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    QUERIES_AT_ONCE = 32,   /* on each rank: more would save under 3% of the work */
    RETRAININGS_AT_ONCE = 2 /* on each thread */
};

static int64_t smaller(int64_t x, int64_t y) {
    return x < y ? x : y;
}

static void list_settings(const study *s, job *j) {
    const settings *given = s->settings;
    loft_tensor labels = loft_concat((loft_tensor[]){s->labels, labels_of(s->queries)}, 2, 0);
    job_setting(j, "program", "loft-attribute");
    job_setting(j, "--data", "%" PRId64 " examples and %" PRId64 " queries (%016" PRIx64 ")", s->N,
                s->Q, hash_of_examples(&s->x, labels));
    job_setting(j, "--preset", "%s", given->preset >= 0 ? "fashion" : "none");
    job_setting(j, "--predicted", "%s", s->sets.is_test_unlabelled ? "on" : "off");
    job_setting(j, "--model", "%s", network_names[given->network]);
    job_setting(j, "--epochs", "%" PRId64, s->epochs);
    job_setting(j, "--batch", "%" PRId64, s->batch);
    job_setting(j, "--window", "%" PRId64, given->window);
    job_setting(j, "--seed", "%" PRId64, given->seed);
    job_setting(j, "--lr", "%s", given->lr > 0 ? describe_number(given->lr).text : "picked");
    job_setting(j, "--logit-scale", "%s", describe_number(given->logit_scale).text);
    job_setting(j, "--drop", "%s", describe_number(given->drop).text);
}

static void add_parts(study *s, job *j) {
    int64_t changes = 2 * s->Q * MOST_RETRAININGS;
    s->predictions = allocate(s->Q, sizeof *s->predictions);
    s->losses = allocate(s->Q, sizeof *s->losses);
    s->scores = allocate(s->Q * s->N, sizeof *s->scores);
    s->changes = allocate(changes, sizeof *s->changes);
    loft_checkpoint_add_values(j->state, "rate", LOFT_F64, &s->lr, 1);
    loft_checkpoint_add_values(j->state, "losses", LOFT_F64, s->losses, s->Q);
    loft_checkpoint_add_values(j->state, "scores", LOFT_F32, s->scores, s->Q * s->N);
    loft_checkpoint_add_values(j->state, "changes", LOFT_F64, s->changes, changes);
}

/* Each of these two returns how many parts it has done. */

static int64_t score_some(const study *s, int64_t first) {
    LOFT_SCOPE(scoring);
    int64_t count = smaller(s->Q - first, (int64_t)QUERIES_AT_ONCE * loft_ranks_open().count);
    double start = seconds_now();
    loft_attribution run = run_for(&(some_queries){s, first, count, start});
    loft_scores found = loft_attribute(&run);
    if (loft_error_status() && strstr(loft_last_error()->message, "a budget of"))
        fprintf(stderr, "raise --budget from %" PRId64 " MiB, or lower --batch\n", s->budget);
    if (loft_error_status())
        return 0;
    loft_read(found.values, LOFT_F64, s->losses + first, count);
    loft_read(found.scores, LOFT_F32, s->scores + first * s->N, count * s->N);
    for (int64_t i = first * s->N; i < (first + count) * s->N && !loft_error_status(); i++)
        if (!isfinite(s->scores[i]))
            loft_fail(LOFT_ERROR_NONFINITE, "scoring",
                      "the run is chaotic, and a score is too large for float32: lower --lr");
    if (!loft_error_status())
        fprintf(stderr, "scored queries %" PRId64 " to %" PRId64 " of %" PRId64 " in %.3f s\n",
                first + 1, first + count, s->Q, seconds_now() - start);
    return count;
}

static loft_key check_key(const study *s) {
    return loft_key_fold(loft_key_from((uint64_t)s->settings->seed), 2);
}

static int64_t retrain_some(const study *s, int64_t first, int64_t workers, double *last_shown) {
    LOFT_SCOPE(checking);
    int64_t count = smaller(s->settings->check - first, RETRAININGS_AT_ONCE * workers);
    loft_attribution run = run_for(&(some_queries){s, .count = s->Q});
    loft_changes found =
        loft_attribution_check(&run, scores_of(s),
                               LOFT_OPTIONS(loft_retrainings, .count = count, .first = first,
                                            .share = s->settings->drop, .key = check_key(s)));
    loft_tensor both = loft_stack((loft_tensor[]){found.predicted, found.actual}, 2, 1);
    if (loft_error_status())
        return 0;
    loft_read(both, LOFT_F64, s->changes + first * 2 * s->Q, count * 2 * s->Q);
    show_count("retraining", first + count, s->settings->check, last_shown);
    return count;
}

/* The ranks must cut the work alike, whatever their machines. */
static int64_t count_workers(void) {
    int64_t threads = loft_threads();
    loft_ranks_agree(&threads);
    return threads * loft_ranks_open().count;
}

static void prepare_model(study *s) {
    if (s->sets.is_test_unlabelled && !s->settings->explains_predictions)
        fputs("note: the queries have no labels, so it explains their predicted classes\n", stderr);
    if (s->lr == 0)
        pick_rate(s);
    train_model(s);
    if (!loft_error_status())
        fprintf(stderr,
                "trained --model %s --epochs %" PRId64 " --batch %" PRId64 " --lr %s, on %" PRId64
                " examples (%s): it gets %.1f%% of them right\n",
                network_names[s->settings->network], s->epochs, s->batch,
                describe_number(s->lr).text, s->N, describe_inputs(&s->recipe, &s->x).text,
                s->accuracy);
}

void run_job(study *s, job *j) {
    list_settings(s, j);
    add_parts(s, j);
    j->part_name = "part";
    job_start(j, s->Q + s->settings->check, false);
    int64_t workers = count_workers();
    if (!loft_error_status())
        prepare_model(s);
    double last_shown = seconds_now();
    while (job_continues(j)) {
        int64_t done = j->log.done;
        j->log.done +=
            done < s->Q ? score_some(s, done) : retrain_some(s, done - s->Q, workers, &last_shown);
    }
}

loft_scores scores_of(const study *s) {
    return (loft_scores){loft_from_data(LOFT_F64, LOFT_DIMS(s->Q), s->losses),
                         loft_from_data(LOFT_F32, LOFT_DIMS(s->Q, s->N), s->scores)};
}

loft_changes changes_of(const study *s) {
    loft_tensor both = loft_from_data(LOFT_F64, LOFT_DIMS(s->settings->check, 2, s->Q), s->changes);
    return (loft_changes){loft_select(both, 1, 0), loft_select(both, 1, 1)};
}

int64_t dropped_count(const study *s) {
    return llround(fmax(s->settings->drop * (double)s->N, 1));
}

static loft_tensor dropped_by(loft_task *task, void *user) {
    const study *s = user;
    loft_key key = loft_key_fold(check_key(s), (uint64_t)loft_task_index(task));
    return loft_slice(loft_permutation(key, s->N), 0, 0, dropped_count(s), 1);
}

loft_tensor dropped_examples(const study *s) {
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = dropped_by, .user = (void *)s,
                                       .count = s->settings->check));
}
