#include "common/launch.h"
#include "common/output.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <string.h>

/* What the run's key is folded with. */
enum {
    FOR_WEIGHTS,
    FOR_SPLIT,
    FOR_TRAINING,
    FOR_TESTING,
    FOR_PICTURE,
    FOR_CALIBRATION,
    FOR_VALIDATION
};

/* A rate that is learned comes from the checkpoint, so another --inner-lr would change nothing. */
static bool can_mend_divergence(const settings *s, const char *name) {
    if (!strcmp(name, "--inner-lr"))
        return !learns_rates(s);
    return !strcmp(name, "--outer-lr") || !strcmp(name, "--proximity") ||
           !strcmp(name, "--damping");
}

/* What only testing depends on can change when a run resumes. So can its length, unless the
 * algorithm has a schedule. The default --bn counts as not set. */
static void list_settings(const experiment *e, job *j) {
    const settings *s = &e->settings;
    setting_texts texts = describe_settings(s);
    job_setting(j, "program", "loft-maml");
    for (int i = 0; i < SETTINGS; i++) {
        if (can_mend_divergence(s, setting_names[i]))
            job_rate(j, setting_names[i], texts.of[i]);
        else if (strcmp(setting_names[i], "--test-steps") != 0)
            job_setting(j, setting_names[i], "%s", strcmp(texts.of[i], "batch") ? texts.of[i] : "");
    }
    if (s->algorithm == MAML_PLUS_PLUS || s->algorithm == REPTILE)
        job_setting(j, "--iterations", "%" PRId64, s->iterations);
    char model[32] = "";
    if (s->load)
        snprintf(model, sizeof model, "a model (%016" PRIx64 ")",
                 fingerprint(0, loft_params_flatten(loft_meta_params(e->meta))));
    job_setting(j, "--load", "%s", model);
}

static loft_params learned_besides_weights(const experiment *e) {
    bool has_per_step = e->settings.algorithm == MAML_PLUS_PLUS && e->settings.family != SINE;
    return loft_params_select(loft_meta_state(e->meta), has_per_step ? "lr.*|per_step.*" : "lr.*");
}

static void announce(const experiment *e) {
    const settings *s = &e->settings;
    fprintf(stderr, "%" PRId64 " classes to train on, %" PRId64 " to test on\n",
            e->train.class_count, e->test.class_count);
    if (s->family == PHOTOS)
        fprintf(stderr,
                "--model %s --size %" PRId64 " --channels %" PRId64 " --ways %" PRId64
                " --shots %" PRId64 " --queries %" PRId64 " --iterations %" PRId64 "\n",
                network_names[s->network], s->size, s->channels, s->ways, s->shots, s->queries,
                s->iterations);
    if (!s->job.out && s->iterations > 0)
        fputs("warning: nothing will be saved: give --out DIR to keep the model\n", stderr);
}

/* Running statistics are gathered only after the training, so there are none to validate with. */
static const char *name_validation(const experiment *e) {
    if (e->settings.family == SINE || e->settings.bn == LOFT_QUERY_NORM_RUNNING)
        return NULL;
    return e->validation.class_count ? "validation" : "validation, on the test classes";
}

/* An iteration's number picks its tasks, so that is all the position that the sampler has. A
 * loaded model's numbers go on from where it stopped. */
static void train(const experiment *e, loft_key key, loft_key validation_key, reading *r, job *j) {
    loft_optim outer = make_optimizer(e);
    job_add_module(j, "model", e->model);
    if (learns_rates(&e->settings))
        job_add_params(j, "learned", learned_besides_weights(e));
    job_add_optim(j, "optimizer", outer);
    loft_checkpoint_add_key(j->state, "key", &key);
    j->validation_name = name_validation(e);
    job_start(j, e->settings.iterations, e->settings.family != SINE);
    reading_close(r);
    if (e->images && !loft_error_status())
        announce(e);
    while (job_continues(j)) {
        LOFT_SCOPE(iteration);
        loft_mark_iteration(e->device);
        set_progress(e, outer, j->log.done);
        uint64_t number = (uint64_t)(e->settings.loaded_iterations + j->log.done);
        loft_tensor scores = run_training_batch(e, loft_key_fold(key, number));
        loft_optim_step(outer);
        double means[2] = {0};
        loft_read(loft_mean_over(scores, LOFT_DIMS(0), false), LOFT_F64, means, 2);
        progress_step(&j->log, means[0], means[1]);
        if (is_validation_due(&j->log))
            progress_validate(&j->log, validate(e, validation_key));
    }
}

/* A first model is saved whatever comes of its test. One that is there already gives way only to
 * a model whose outputs have proved finite. */
static void test_and_save(const experiment *e, loft_key key, const job *j) {
    const settings *s = &e->settings;
    bool replaces_model = j->writes && has_file(s->job.out, MODEL_FILE);
    if (j->writes && !replaces_model)
        save_model(e);
    score tested = test(e, loft_key_fold(key, FOR_TESTING));
    if (j->writes && s->family == SINE)
        draw_sine_fit(e, loft_key_fold(key, FOR_PICTURE));
    if (replaces_model)
        save_model(e);
    if (j->writes)
        progress_save(&j->log, s->job.out, s->preset);
    report(s, tested, j->writes);
}

static void train_and_test(experiment *e, loft_key key, job *j) {
    reading r;
    reading_open(&r, e->settings.reading);
    load_classes(e, &r, loft_key_fold(key, FOR_SPLIT));
    if (j->is_compared)
        list_data(e, j);
    loft_set_default_device(e->device);
    make_learner(e, loft_key_fold(key, FOR_WEIGHTS));
    list_settings(e, j);
    train(e, loft_key_fold(key, FOR_TRAINING), loft_key_fold(key, FOR_VALIDATION), &r, j);
    if (job_is_done(j) && (j->log.total > 0 || !e->settings.load))
        calibrate(e, loft_key_fold(key, FOR_CALIBRATION));
    if (job_is_done(j))
        test_and_save(e, key, j);
    free_classes(e);
}

int main(int argc, char **argv) {
    guard_standard_streams();
    join_ranks();
    experiment e = {.settings = read_settings(argc, argv)};
    if (e.settings.support.count > 0)
        refuse_ranks();
    loft_key key = loft_key_from((uint64_t)e.settings.seed);
    static job j;
    job_open(&j, e.settings.job);
    e.device = j.device;

    LOFT_SCOPE(program);
    if (e.settings.support.count > 0)
        predict(&e, loft_key_fold(key, FOR_WEIGHTS));
    else
        train_and_test(&e, key, &j);
    return job_close(&j);
}
