/* Training and testing a preset. */
#include "common/finite.h"
#include "common/job.h"
#include "common/json.h"
#include "common/model.h"
#include "common/output.h"
#include "reweight/reweight.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

static const int64_t preset_iterations[] = {2000, 3000};
static const double preset_rates[] = {1e-3, 0.1};

/* What the run's key is folded with. */
enum {
    FOR_DATA,
    FOR_MODEL,
    FOR_WEIGHER,
    FOR_BATCHES,
    FOR_CLEAN_BATCHES,
    FOR_STEPS
};

enum {
    TALLIED_STEPS =
        10 * TRAINING_SIZE / BATCH_SIZE /* a weight is its mean over the last ten epochs */
};

/* The preset's own rate counts as not set, as in the files of release 0.1. */
static number_text describe_rate(const settings *s) {
    return s->lr == preset_rates[s->preset] ? (number_text){""} : describe_number(s->lr);
}

/* The rows of batch number `step`. Each epoch is shuffled anew. They are picked on the host, so a
 * GPU gets the same launches for every batch. */
static loft_tensor rows_at(const labelled *from, int64_t step, loft_key key) {
    int64_t count = loft_numel(from->labels), batches = (count - 1) / BATCH_SIZE + 1;
    loft_device device = loft_device_of(from->labels);
    loft_set_default_device(LOFT_CPU_DEVICE);
    loft_tensor order = loft_permutation(loft_key_fold(key, (uint64_t)(step / batches)), count);
    loft_set_default_device(device);
    int64_t first = step % batches * BATCH_SIZE;
    return loft_to(loft_slice(order, 0, first, first + BATCH_SIZE, 1), device);
}

/* NaN for logits that are not finite. */
static loft_tensor count_right(const problem *p, loft_tensor logits, loft_tensor labels) {
    loft_tensor is_right = loft_cast(loft_equal(predict_labels(p, logits), labels), LOFT_F64);
    return score_if_finite(loft_sum(is_right), logits);
}

typedef struct tally {
    double weight[TRAINING_SIZE]; /* the mean so far; NaN before the first */
    double visits[TRAINING_SIZE];
} tally;

static void add_to_tally(tally *t, const step_report *seen) {
    for (int i = 0; i < BATCH_SIZE; i++) {
        int row = (int)seen->examples[i].row;
        assert(row >= 0 && row < TRAINING_SIZE);
        double *mean = &t->weight[row], now = seen->examples[i].weight * BATCH_SIZE;
        t->visits[row]++;
        *mean = t->visits[row] > 1 ? *mean + (now - *mean) / t->visits[row] : now;
    }
}

/* The schedule and the tally depend on the number of iterations. */
static void list_settings(const problem *p, const settings *s, job *j) {
    job_setting(j, "program", "loft-reweight");
    job_setting(j, "--preset", "%s", preset_names[s->preset]);
    job_setting(j, "--method", "%s", method_names[s->method]);
    job_setting(j, "--seed", "%" PRId64, s->seed);
    job_setting(j, "--iterations", "%" PRId64, s->iterations);
    job_rate(j, "--lr", describe_rate(s).text);
    uint64_t hash = fingerprint(fingerprint(0, p->train.pixels), p->train.labels);
    job_setting(j, "--data", "a sample (%016" PRIx64 ")",
                fingerprint(fingerprint(hash, p->clean.pixels), p->clean.labels));
}

/* An iteration's number picks its batches, so that is all the position that they have. */
static void train(const problem *p, const settings *s, loft_key key, job *j, tally *t) {
    weigher w = make_weigher((method)s->method, p, loft_key_fold(key, FOR_WEIGHER));
    for (int i = 0; i < TRAINING_SIZE; i++)
        t->weight[i] = NAN;
    job_add_module(j, "model", p->model);
    job_add_optim(j, "optimizer", p->optim);
    loft_checkpoint_add_key(j->state, "key", &key);
    loft_checkpoint_add_values(j->state, "tally.weight", LOFT_F64, t->weight, TRAINING_SIZE);
    loft_checkpoint_add_values(j->state, "tally.visits", LOFT_F64, t->visits, TRAINING_SIZE);
    if (w.net.id) {
        job_add_module(j, "weigher", w.net);
        job_add_optim(j, "weigher_optimizer", w.adam);
    }
    for (job_start(j, s->iterations, true); job_continues(j);) {
        LOFT_SCOPE(iteration);
        loft_mark_iteration(j->device);
        int64_t i = j->log.done;
        loft_tensor rows = rows_at(&p->train, i, loft_key_fold(key, FOR_BATCHES)), logits;
        batch train = take_batch(&p->train, rows);
        batch clean =
            take_batch(&p->clean, rows_at(&p->clean, i, loft_key_fold(key, FOR_CLEAN_BATCHES)));
        loft_key step_key = loft_key_fold(loft_key_fold(key, FOR_STEPS), (uint64_t)i);
        loft_tensor weights = train_step(p, &w, train, clean, step_key, &logits);
        step_report seen = read_report(loft_mean(p->loss_each(logits, train.y)),
                                       count_right(p, logits, train.y), rows, weights);
        if (s->iterations - i <= TALLIED_STEPS)
            add_to_tally(t, &seen);
        progress_step(&j->log, seen.loss, 100 * seen.right / BATCH_SIZE);
    }
}

/* In percent. */
static double accuracy_on(const problem *p, const labelled *set) {
    double right = 0;
    int64_t count = loft_numel(set->labels);
    for (int64_t first = 0; first < count && !loft_error_status(); first += BATCH_SIZE) {
        LOFT_NO_GRAD(testing);
        batch b = take_batch(set, loft_slice(loft_arange(count), 0, first, first + BATCH_SIZE, 1));
        right += loft_item(count_right(p, loft_forward(p->model, b.x), b.y));
    }
    if (isnan(right))
        loft_fail(LOFT_ERROR_NONFINITE, "testing",
                  "the run diverged, and the model's output is not finite");
    return 100 * right / (double)count;
}

static json_t *as_json(const settings *s, double accuracy, double ci95, double fitted) {
    /* clang-format off */
    return json_pack("{s:s, s:s, s:I, s:I, s:o, s:o, s:o}",
        "preset", preset_names[s->preset],
        "method", method_names[s->method],
        "iterations", (json_int_t)s->iterations,
        "seed", (json_int_t)s->seed,
        "accuracy", with_digits(accuracy, 6),
        "ci95", with_digits(ci95, 6),
        "train_accuracy", with_digits(fitted, 6));
    /* clang-format on */
}

static void report(const problem *p, const settings *s, double accuracy) {
    int64_t count = loft_numel(p->test.labels);
    double ci95 = 1.96 * sqrt(accuracy * (100 - accuracy) / (double)count);
    double fitted = accuracy_on(p, &p->train);
    if (loft_error_status())
        return;
    json_t *result = as_json(s, accuracy, ci95, fitted);
    if (s->job.out) /* first, since printing can fail */
        write_file(s->job.out, "result.json", write_json, result);
    report_memory(s->memory, stdout);
    printf("accuracy %.2f%% +- %.2f (95%% interval) on %" PRId64
           " test images; %.2f%% of the training labels are fitted\n",
           accuracy, ci95, count, fitted);
    if (s->json)
        write_json(stdout, result);
    json_decref(result);
}

static void save(const problem *p, const settings *s, const progress *log, const tally *t) {
    char seed[32];
    snprintf(seed, sizeof seed, "%" PRId64, s->seed);
    number_text lr = describe_number(s->lr);
    write_model(s->job.out, "loft-reweight", s->iterations, loft_module_state(p->model),
                (const char *[]){"preset", preset_names[s->preset], "method",
                                 method_names[s->method], "seed", seed, "lr", lr.text, NULL});
    progress_save(log, s->job.out, method_names[s->method]);
    save_weights(p, t->weight, s->job.out);
}

int run_preset(settings s) {
    s.method = s.method < 0 ? REN : s.method;
    s.iterations = s.iterations < 0 ? preset_iterations[s.preset] : s.iterations;
    s.lr = s.lr < 0 ? preset_rates[s.preset] : s.lr;
    loft_key key = loft_key_from((uint64_t)s.seed);
    static job j;
    job_open(&j, s.job);

    LOFT_SCOPE(program);
    static problem p;
    static tally weights;
    p.preset = (preset)s.preset;
    load_data(&p, s.sets.data, loft_key_fold(key, FOR_DATA));
    if (j.is_compared)
        list_settings(&p, &s, &j);
    move_data(&p, j.device);
    loft_set_default_device(j.device);
    make_model(&p, s.lr, s.iterations, loft_key_fold(key, FOR_MODEL));
    train(&p, &s, key, &j, &weights);
    loft_module_set_training(p.model, false);
    double accuracy = job_is_done(&j) ? accuracy_on(&p, &p.test) : 0;
    if (j.writes && job_is_done(&j)) /* so the test's outputs were finite */
        save(&p, &s, &j.log, &weights);
    if (job_is_done(&j))
        report(&p, &s, accuracy);
    return job_close(&j);
}
