#include "common/output.h"
#include "common/progress.h"
#include "maml/maml.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* What the run's key is folded with. */
enum {
    FOR_WEIGHTS,
    FOR_SPLIT,
    FOR_TRAINING,
    FOR_TESTING,
    FOR_PICTURE,
    FOR_CALIBRATION
};

static loft_dataset *load_images(const settings *s, const word_list *paths) {
    bool is_photo = s->family == MINI_IMAGENET;
    int side = is_photo ? 84 : 28;
    if (paths->count == 0)
        return NULL;
    return loft_dataset_load(paths->at, paths->count,
                             LOFT_OPTIONS(loft_image_options, .height = side, .width = side,
                                          .channels = is_photo ? 3 : 1, .invert = !is_photo));
}

/* Shuffles the classes, and trains on the published share: 1,200 of Omniglot's 1,623, or 80 of 100.
 * Returns the order, for free(). */
static int64_t *split_classes(experiment *e, loft_key key) {
    const loft_dataset *images = e->train.images;
    int64_t count = loft_dataset_classes(images), *order = calloc((size_t)count, sizeof *order);
    int64_t trained = e->settings.family == MINI_IMAGENET ? count * 80 / 100 : count * 1200 / 1623;
    if (trained < e->settings.ways || count - trained < e->settings.ways)
        loft_fail(LOFT_ERROR_ARGUMENT, "loft-maml",
                  "%" PRId64 " classes, split into %" PRId64 " to train and %" PRId64
                  " to test, are too few for %" PRId64 " ways",
                  count, trained, count - trained, e->settings.ways);
    if (loft_read(loft_permutation(key, count), LOFT_I64, order, count) == LOFT_OK) {
        e->train = (task_source){images, order, trained};
        e->test = (task_source){images, order + trained, count - trained};
        fprintf(stderr, "%" PRId64 " classes to train on, %" PRId64 " to test on\n", trained,
                count - trained);
    }
    return order;
}

/* So that a class with too few images is found before the training, not after it. */
static void check_test_classes(const experiment *e) {
    const settings *s = &e->settings;
    if (e->test.images)
        loft_sample_episode(e->test.images, loft_key_from(0),
                            LOFT_OPTIONS(loft_episode_options, .ways = (int)s->ways,
                                         .shots = (int)s->shots, .queries = (int)s->queries,
                                         .classes = e->test.classes,
                                         .class_count = e->test.class_count));
}

/* The same images can be under another path when the run resumes. */
static void list_data(const task_source *source, job *j) {
    int64_t classes = source->classes ? source->class_count : loft_dataset_classes(source->images);
    uint64_t print = 0;
    for (int64_t i = 0; i < classes && !loft_error_status(); i++) {
        LOFT_SCOPE(one_class);
        print = fingerprint(
            print, loft_dataset_images(source->images, source->classes ? source->classes[i] : i));
    }
    job_setting(j, "--data", "%" PRId64 " training classes (%016" PRIx64 ")", classes, print);
}

/* An iteration's number picks its tasks, so that is all the position that the sampler has. */
static void train(const experiment *e, loft_key key, job *j) {
    loft_optim outer = make_optimizer(e);
    loft_checkpoint_add_module(j->state, "model", e->model);
    if (e->settings.algorithm == META_SGD || e->settings.algorithm == MAML_PLUS_PLUS)
        loft_checkpoint_add_params(j->state, "learned",
                                   loft_params_select(loft_meta_state(e->meta), "lr.*|per_step.*"));
    loft_checkpoint_add_optim(j->state, "optimizer", outer);
    loft_checkpoint_add_key(j->state, "key", &key);
    for (job_start(j, e->settings.iterations, e->settings.family != SINE); job_continues(j);) {
        LOFT_SCOPE(iteration);
        set_progress(e, outer, j->log.done);
        loft_tensor scores = run_training_batch(e, loft_key_fold(key, (uint64_t)j->log.done));
        loft_optim_step(outer);
        double means[2] = {0};
        loft_read(loft_mean_over(scores, LOFT_DIMS(0), false), LOFT_F64, means, 2);
        progress_step(&j->log, means[0], means[1]);
    }
}

static void save(const experiment *e, const progress *log, loft_key key) {
    const settings *s = &e->settings;
    const char *metadata[] = {"preset", s->preset, NULL};
    loft_safetensors_save(path_in(s->job.out, "model.safetensors").text, loft_meta_state(e->meta),
                          LOFT_OPTIONS(loft_save_options, .metadata = metadata));
    progress_save(log, s->job.out, s->preset);
    if (s->family == SINE)
        draw_sine_fit(e, key);
}

static void test(const experiment *e, loft_key key) {
    LOFT_SCOPE(testing);
    const settings *s = &e->settings;
    loft_tensor scores =
        loft_cast(loft_select(run_test_batch(e, key), 1, s->family != SINE), LOFT_F64);
    double mean = loft_item(loft_mean(scores));
    double ci95 = 1.96 * sqrt(loft_item(loft_var_over(scores, LOFT_ALL_AXES, 1, false)) /
                              (double)s->test_tasks);
    if (!isfinite(mean + ci95))
        loft_fail(LOFT_ERROR_NONFINITE, "testing", "adapting diverged: lower --inner-lr");
    if (loft_error_status())
        return;
    report_memory(s->memory);
    printf(s->family == SINE ? "mean squared error %.4f +- %.4f" : "accuracy %.2f%% +- %.2f", mean,
           ci95);
    printf(" (95%% interval) on %" PRId64 " unseen tasks, after %" PRId64 " steps\n", s->test_tasks,
           s->test_steps);
    if (s->json)
        printf("{\"preset\": \"%s\", \"algorithm\": \"%s\", \"iterations\": %" PRId64
               ", \"seed\": %" PRId64 ", \"%s\": %.6g, \"ci95\": %.6g}\n",
               s->preset, algorithm_names[s->algorithm], s->iterations, s->seed,
               s->family == SINE ? "mse" : "accuracy", mean, ci95);
}

int main(int argc, char **argv) {
    join_ranks();
    experiment e = {.settings = read_settings(argc, argv)};
    const settings *s = &e.settings;
    loft_key key = loft_key_from((uint64_t)s->seed);
    static job j;
    job_open(&j, s->job);

    LOFT_SCOPE(program);
    loft_dataset *images = load_images(s, &s->data), *test_images = load_images(s, &s->test_data);
    e.train.images = images;
    e.test.images = test_images;
    int64_t *order =
        images && s->test_data.count == 0 ? split_classes(&e, loft_key_fold(key, FOR_SPLIT)) : NULL;
    check_test_classes(&e);
    list_settings(s, &j);
    if (images && j.is_compared)
        list_data(&e.train, &j);
    loft_set_default_device(e.device = j.device);
    make_learner(&e, loft_key_fold(key, FOR_WEIGHTS));

    train(&e, loft_key_fold(key, FOR_TRAINING), &j);
    if (job_is_done(&j))
        calibrate(&e, loft_key_fold(key, FOR_CALIBRATION));
    if (j.writes && job_is_done(&j))
        save(&e, &j.log, loft_key_fold(key, FOR_PICTURE));
    if (job_is_done(&j))
        test(&e, loft_key_fold(key, FOR_TESTING));
    free(order);
    loft_dataset_free(images);
    loft_dataset_free(test_images);
    return job_close(&j);
}
