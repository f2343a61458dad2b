/* Drawing a task, adapting to it, and scoring the result. */
#include "maml/maml.h"

#include <math.h>

/* Fixed, so that the number of threads cannot change the rounding. */
enum {
    SINE_LANES = 13
};

typedef struct phase {
    const experiment *experiment;
    bool is_training;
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

static loft_episode draw_task(const settings *s, const task_source *source, loft_key key) {
    if (s->family == SINE)
        return draw_sine_task(s, key);
    return loft_sample_episode(
        source->images, key,
        LOFT_OPTIONS(loft_episode_options, .ways = (int)s->ways, .shots = (int)s->shots,
                     .queries = (int)s->queries, .rotate = s->family != MINI_IMAGENET,
                     .classes = source->classes, .class_count = source->class_count));
}

static loft_tensor percent_right(loft_tensor logits, loft_tensor labels) {
    return loft_mul_scalar(
        loft_mean(loft_cast(loft_equal(loft_argmax(logits, 1), labels), LOFT_F32)), 100);
}

static loft_tensor run_task(loft_task *task, void *user) {
    const experiment *e = ((const phase *)user)->experiment;
    bool is_training = ((const phase *)user)->is_training;
    const settings *s = &e->settings;
    loft_episode data = draw_task(s, is_training ? &e->train : &e->test, loft_task_key(task));
    loft_tensor (*loss_of)(loft_tensor, loft_tensor) =
        s->family == SINE ? loft_mse : loft_cross_entropy;

    loft_inner_mode mode = !is_training     ? LOFT_ADAPT_ONLY
                           : s->first_order ? LOFT_FIRST_ORDER
                                            : LOFT_SECOND_ORDER;
    LOFT_INNER_WITH(inner, e->model, e->sgd, .mode = mode);
    for (int64_t i = 0; i < (is_training ? s->inner_steps : s->test_steps); i++) {
        LOFT_SCOPE(step);
        loft_inner_step(inner, loss_of(loft_inner_forward(inner, data.support_x), data.support_y));
    }
    loft_tensor prediction = loft_inner_forward(inner, data.query_x),
                loss = loss_of(prediction, data.query_y);
    if (is_training)
        loft_backward(loss);
    loft_tensor accuracy =
        s->family == SINE ? loft_scalar(LOFT_F32, 0) : percent_right(prediction, data.query_y);
    return loft_yield(loft_stack((loft_tensor[]){loss, accuracy}, 2, 0));
}

static loft_tensor run_batch(phase p, int64_t tasks, loft_key key) {
    return loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = run_task, .user = &p, .count = tasks, .average = true,
                     .key = key, .lanes = p.experiment->settings.family == SINE ? SINE_LANES : 1));
}

loft_tensor run_training_batch(const experiment *e, loft_key key) {
    return run_batch((phase){e, true}, e->settings.tasks, key);
}

loft_tensor run_test_batch(const experiment *e, loft_key key) {
    return run_batch((phase){e, false}, e->settings.test_tasks, key);
}
