/* kit-train DEVICE [ITERATIONS]: meta-trains a small convolutional network, with dropout,
 * Adam and a schedule. It must learn, and end with the same bits when its iterations are graphs. */
#include "common/clock.h"
#include "loft/loft.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    TASKS = 4,
    WAYS = 3,
    SIDE = 6,
    SCORED = 10 /* iterations at each end of the run */
};

/* Each class is a pattern that all tasks share, under noise of the task's own. */
static loft_tensor draw_images(loft_key key) {
    loft_dims shape = LOFT_DIMS(WAYS, 1, SIDE, SIDE);
    loft_tensor patterns = loft_normal(loft_key_from(1), LOFT_F32, shape, 0, 1);
    return loft_add(patterns, loft_normal(key, LOFT_F32, shape, 0, 0.3));
}

static loft_tensor run_task(loft_task *task, void *meta) {
    loft_tensor labels = loft_arange(WAYS);
    loft_tensor support = draw_images(loft_key_fold(loft_task_key(task), 0));
    loft_tensor queries = draw_images(loft_key_fold(loft_task_key(task), 1));
    return loft_meta_train(*(loft_meta *)meta, support, labels, queries, labels).loss;
}

typedef struct outcome {
    loft_tensor weights;
    double first_loss, last_loss, last_seconds; /* means */
    int64_t launches;                           /* of the last iteration */
} outcome;

static outcome train(loft_device device, int64_t iterations, bool marks) {
    loft_module model = LOFT_SEQUENTIAL(
        loft_nn_conv2d(1, 4, 3, NULL),
        loft_nn_batch_norm(4, LOFT_OPTIONS(loft_batch_norm_options, .no_running_stats = true)),
        loft_nn_relu(), loft_nn_max_pool2d(2, NULL), loft_nn_flatten(), loft_nn_dropout(0.1),
        loft_nn_linear(16, WAYS, NULL));
    loft_module_init(model, loft_key_from(2));
    loft_meta meta = loft_meta_new("maml", model, 1, 0.01, NULL);
    loft_optim adam = loft_adam(loft_meta_params(meta), 0.03);
    loft_optim_set_schedule(adam, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                               .period = iterations, .factor = 0.5));
    outcome o = {0};
    for (int64_t i = 0; i < iterations && !loft_error_status(); i++) {
        LOFT_SCOPE(iteration);
        int64_t before = loft_device_counts_of(device).launches;
        double started = seconds_now();
        if (marks)
            loft_mark_iteration(device);
        loft_tensor losses = loft_run_tasks(
            LOFT_OPTIONS(loft_batch, .run = run_task, .user = &meta, .count = TASKS, .lanes = TASKS,
                         .average = true, .key = loft_key_fold(loft_key_from(3), (uint64_t)i)));
        loft_optim_step(adam);
        double loss = loft_item(loft_mean(losses));
        o.first_loss += i < SCORED ? loss / SCORED : 0;
        o.last_loss += i >= iterations - SCORED ? loss / SCORED : 0;
        o.last_seconds += i >= iterations - SCORED ? (seconds_now() - started) / SCORED : 0;
        o.launches = loft_device_counts_of(device).launches - before;
    }
    o.weights = loft_detach(loft_params_flatten(loft_module_params(model)));
    printf("%s: the loss fell from %.3f to %.3f, and an iteration takes %" PRId64
           " launches and %.3f ms\n",
           marks ? "graphs" : "eager", o.first_loss, o.last_loss, o.launches, 1e3 * o.last_seconds);
    return o;
}

int main(int argc, char **argv) {
    int64_t iterations = argc == 3 ? strtoll(argv[2], NULL, 10) : 200;
    if (argc < 2 || argc > 3 || iterations < (int64_t)2 * SCORED) {
        fputs("usage: kit-train DEVICE [ITERATIONS, at least 20]\n", stderr);
        return 2;
    }
    LOFT_SCOPE(program);
    loft_device device = loft_device_open(argv[1]);
    loft_set_default_device(device);
    if (loft_error_status())
        return EXIT_FAILURE;
    outcome eager = train(device, iterations, false), replayed = train(device, iterations, true);
    double differing =
        loft_item(loft_sum(loft_cast(loft_not_equal(eager.weights, replayed.weights), LOFT_F64)));
    printf("%g weights differ between the two\n", differing);
    bool passes = !loft_error_status() && eager.last_loss < eager.first_loss / 2 &&
                  differing == 0 && replayed.launches == 2; /* its numbers, and its graph */
    return passes ? EXIT_SUCCESS : EXIT_FAILURE;
}
