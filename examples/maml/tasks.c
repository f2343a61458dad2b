/* Drawing a task, adapting to it, and scoring the result. */
#include "common/finite.h"
#include "maml/maml.h"

#include <math.h>
#include <stdlib.h>

enum {
    SINE_LANES = 13, /* fixed, so that the number of threads cannot change the rounding */
    CALIBRATION_TASKS = 100,
    VALIDATION_TASKS = 200
};

typedef struct phase {
    const experiment *experiment;
    const task_source *source;
    bool is_training;
    const loft_key *keys;           /* of the tasks whose images are being stacked */
    loft_tensor support_y, query_y; /* of all those tasks; else null */
} phase;

static loft_tensor draw(loft_key key, uint64_t use, int64_t rows, double low, double high) {
    return loft_uniform(loft_key_fold(key, use), LOFT_F32, LOFT_DIMS(rows, 1), low, high);
}

loft_tensor sine_wave(loft_key key, loft_tensor x) {
    return loft_mul(draw(key, 0, 1, 0.1, 5), loft_sin(loft_sub(x, draw(key, 1, 1, 0, M_PI))));
}

loft_episode draw_sine_task(const settings *s, loft_key key) {
    loft_tensor xs = draw(key, 2, s->shots, -5, 5), xq = draw(key, 3, s->queries, -5, 5);
    return (loft_episode){xs, sine_wave(key, xs), xq, sine_wave(key, xq)};
}

loft_episode draw_task(const settings *s, const task_source *source, loft_key key) {
    if (s->family == SINE)
        return draw_sine_task(s, key);
    return loft_sample_episode(source->images, key,
                               LOFT_OPTIONS(loft_episode_options, .ways = (int)s->ways,
                                            .shots = (int)s->shots, .queries = (int)s->queries,
                                            .rotate = !has_photos(s), .classes = source->classes,
                                            .class_count = source->class_count));
}

static loft_episode draw_in(const phase *p, loft_key key) {
    return draw_task(&p->experiment->settings, p->source, key);
}

static loft_episode take_task(const phase *p, loft_task *task) {
    if (!p->support_y.id)
        return draw_in(p, loft_task_key(task));
    loft_tensor images = loft_task_input(task, 0);
    int64_t supports = loft_numel(p->support_y);
    return (loft_episode){loft_slice(images, 0, 0, supports, 1), p->support_y,
                          loft_slice(images, 0, supports, INT64_MAX, 1), p->query_y};
}

static loft_tensor percent_right(loft_tensor logits, loft_tensor labels) {
    loft_tensor is_right = loft_cast(loft_equal(loft_argmax(logits, 1), labels), LOFT_F32);
    return score_if_finite(loft_mul_scalar(loft_mean(is_right), 100), logits);
}

static loft_tensor run_task(loft_task *task, void *user) {
    const phase *p = user;
    const experiment *e = p->experiment;
    const settings *s = &e->settings;
    loft_episode data = take_task(p, task);
    loft_meta_result result;
    if (p->is_training) {
        result =
            loft_meta_train(e->meta, data.support_x, data.support_y, data.query_x, data.query_y);
    } else {
        result.prediction =
            loft_meta_predict(e->meta, data.support_x, data.support_y, data.query_x, s->test_steps);
        result.loss =
            (s->family == SINE ? loft_mse : loft_cross_entropy)(result.prediction, data.query_y);
    }
    loft_tensor accuracy = s->family == SINE ? loft_scalar(LOFT_F32, 0)
                                             : percent_right(result.prediction, data.query_y);
    return loft_stack((loft_tensor[]){result.loss, accuracy}, 2, 0);
}

static loft_tensor tell_key(loft_task *task, void *keys) {
    ((loft_key *)keys)[loft_task_index(task)] = loft_task_key(task);
    return LOFT_NONE;
}

static loft_tensor draw_images(loft_task *task, void *user) {
    const phase *p = user;
    loft_episode data = draw_in(p, p->keys[loft_task_index(task)]);
    return loft_concat((loft_tensor[]){data.support_x, data.query_x}, 2, 0);
}

/* The sampler cannot run in lanes, so the host draws these tasks first and uploads them as one.
 * Every task has the same labels. */
static loft_tensor run_stacked(phase p, loft_batch batch) {
    LOFT_SCOPE(stacked);
    loft_device device = p.experiment->device;
    loft_set_default_device(LOFT_CPU_DEVICE);
    loft_tensor images = loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = draw_images, .user = &p, .count = batch.count));
    loft_episode first = draw_in(&p, p.keys[0]);
    loft_set_default_device(device);
    images = loft_to(images, device);
    p.support_y = loft_to(first.support_y, device);
    p.query_y = loft_to(first.query_y, device);
    batch.user = &p;
    batch.inputs = &images;
    batch.input_count = 1;
    return loft_yield(loft_run_tasks(&batch));
}

/* The tasks are those that the batch would draw without lanes. No more of them are held at once
 * than in training. */
static loft_tensor run_images_in_lanes(phase p, loft_batch batch) {
    int64_t count = batch.count, most = p.experiment->settings.tasks;
    loft_key *keys = calloc((size_t)count, sizeof *keys);
    if (!keys)
        loft_fail(LOFT_ERROR_MEMORY, "loft-maml", "out of memory for the tasks' keys");
    loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = tell_key, .user = keys, .count = count, .key = batch.key));
    loft_tensor scores = LOFT_NONE;
    for (int64_t first = 0; keys && first < count && !loft_error_status(); first += most) {
        p.keys = keys + first;
        batch.count = count - first < most ? count - first : most;
        loft_tensor both[] = {scores, run_stacked(p, batch)};
        scores = first > 0 ? loft_concat(both, 2, 0) : both[1];
        loft_release(both[0]);
    }
    free(keys);
    return scores;
}

static loft_tensor run_batch(phase p, int64_t tasks, loft_key key) {
    const settings *s = &p.experiment->settings;
    int64_t lanes = s->lanes                  ? s->lanes
                    : p.experiment->device.id ? MOST_LANES
                    : s->family == SINE       ? SINE_LANES
                                              : 1;
    loft_batch batch = {sizeof batch,
                        run_task,
                        &p,
                        tasks,
                        .average = true,
                        .lanes = (int)lanes,
                        .key = key,
                        .spread = loft_meta_params(p.experiment->meta)};
    return s->family != SINE && lanes > 1 ? run_images_in_lanes(p, batch) : loft_run_tasks(&batch);
}

loft_tensor run_training_batch(const experiment *e, loft_key key) {
    return run_batch((phase){e, &e->train, true}, e->settings.tasks, key);
}

loft_tensor run_test_batch(const experiment *e, loft_key key) {
    return run_batch((phase){e, &e->test}, e->settings.test_tasks, key);
}

/* A hundredth of the run's tasks, so that twenty validations add little to it. */
double validate(const experiment *e, loft_key key) {
    LOFT_SCOPE(validating);
    const settings *s = &e->settings;
    double tasks = fmin(fmax((double)s->iterations * (double)s->tasks / 100, 2), VALIDATION_TASKS);
    const task_source *source = e->validation.class_count ? &e->validation : &e->test;
    return loft_item(
        loft_mean(loft_select(run_batch((phase){e, source}, (int64_t)tasks, key), 1, 1)));
}

void calibrate(const experiment *e, loft_key key) {
    for (uint64_t i = 0; e->settings.bn == LOFT_QUERY_NORM_RUNNING && i < CALIBRATION_TASKS; i++) {
        LOFT_SCOPE(calibration);
        loft_episode data = draw_task(&e->settings, &e->train, loft_key_fold(key, i));
        loft_meta_calibrate(e->meta, data.support_x, data.support_y, data.query_x,
                            e->settings.test_steps);
    }
    LOFT_SCOPE(checking);
    if (first_not_finite(loft_module_buffers(e->model)))
        loft_fail(LOFT_ERROR_NONFINITE, "gathering batch norm's statistics", DIVERGED);
}
