/* Task batches: running the task function on threads, each run in a realm of its own. */
#include "loft/tasks.h"
#include "core/base/locks.h"
#include "core/base/options.h"
#include "core/base/threads.h"
#include "core/graph/scope.h"
#include "core/ops/random.h"
#include "meta/tasks/slice.h"
#include "meta/tasks/spread.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

enum {
    MOST_LANES = 1 << 16,
    AHEAD = 2 /* runs for each thread that can wait for the join, which bounds their memory */
};

typedef struct launch {
    loft_batch batch;
    lf_execution execution; /* the launcher's */
    uint64_t seq;
    lf_join join;

    /* Runs are started in order and joined in order. Run i waits in outcomes[i % window]. */
    pthread_mutex_t lock;
    pthread_cond_t progress;
    int64_t runs, started, joined, window;
    lf_outcome *outcomes; /* one is ready when it has lanes */
    bool is_joining;
    int64_t failed; /* the lowest run that has; `runs` if none */
    loft_error error;
} launch;

struct loft_task {
    const launch *launch;
    int64_t first;
    loft_key key;
    lf_ref *inputs;
};

static void make_inputs(loft_task *task, int lanes) {
    const lf_join *join = &task->launch->join;
    for (int i = 0; i < join->input_count && !lf_status(); i++)
        task->inputs[i] = lf_resolve(lf_slice(join->inputs[i], i, task->first, lanes));
}

static lf_value *call_task(loft_task *task, int lanes) {
    const launch *l = task->launch;
    LF_CALLBACK(frame);
    task->inputs = LF_SCOPED_ARRAY(lf_ref, l->join.input_count);
    if (!task->inputs)
        return NULL;
    make_inputs(task, lanes);
    loft_tensor output = lf_status() ? LOFT_NONE : l->batch.run(task, l->batch.user);
    LF_ENTER_AS("loft_run_tasks");
    return output.id ? lf_value_retain(lf_resolve(output).value) : NULL;
}

/* A run has a realm of its own, and no scope around its frame. */
static lf_outcome run_task(const launch *l, int64_t run) {
    int64_t first = l->join.first + run * l->batch.lanes, left = l->join.end - first;
    int lanes = left < l->batch.lanes ? (int)left : l->batch.lanes;
    loft_key key = {loft_key_fold(l->batch.key, l->batch.key.stream).state,
                    (uint64_t)first | (l->batch.lanes > 1 ? LF_PER_LANE : 0)};
    lf_outcome outcome = {first, lanes, lf_new_realm_id()};
    lf_overlay private_buffers;
    lf_overlay_init(&private_buffers, LOFT_MEMORY_BUFFERS);
    lf_realm realm = {.id = outcome.realm,
                      .launcher = l->execution.realm,
                      .lanes = lanes,
                      .has_key = true,
                      .key = loft_key_fold(key, 1),
                      .private_buffers = &private_buffers,
                      .deposits = &outcome.deposits};
    lf_execution before = lf_execution_save();
    lf_thread.now.realm = &realm;
    lf_thread.now.scope = NULL;
    outcome.output = call_task(&(loft_task){l, first, loft_key_fold(key, 0)}, lanes);
    lf_execution_restore(&before);
    lf_overlay_free(&private_buffers);
    lf_outcome_sum_lanes(&outcome);
    return outcome;
}

/* Moves this thread's error, if it has one, to the batch. The lock is held. */
static void note_failure(launch *l, int64_t run) {
    if (lf_status() && run < l->failed) {
        l->failed = run;
        l->error = lf_thread.error;
    }
    loft_clear_error();
}

/* The lock is held, except while an outcome is added. */
static void join_what_is_ready(launch *l) {
    if (l->is_joining)
        return;
    l->is_joining = true;
    while (l->joined < l->failed) {
        lf_outcome *next = &l->outcomes[l->joined % l->window];
        if (!next->lanes)
            break;
        pthread_mutex_unlock(&l->lock);
        lf_join_add(&l->join, next);
        lf_outcome_free(next);
        lf_lock_briefly_held(&l->lock);
        note_failure(l, l->joined);
        l->joined++;
        pthread_cond_broadcast(&l->progress);
    }
    l->is_joining = false;
}

static void work(void *context, int64_t worker) {
    (void)worker;
    launch *l = context;
    lf_execution own = lf_execution_save();
    lf_execution_restore(&l->execution);
    lf_thread.now.scope = NULL; /* the launcher's scopes are not this thread's to use */
    lf_thread.now.is_silent = true;
    if (lf_thread.seq < l->seq)
        lf_thread.seq = l->seq;
    lf_lock_briefly_held(&l->lock);
    while (l->started < l->failed) {
        if (l->started >= l->joined + l->window) {
            pthread_cond_wait(&l->progress, &l->lock);
            continue;
        }
        int64_t run = l->started++;
        pthread_mutex_unlock(&l->lock);
        lf_outcome outcome = run_task(l, run);
        lf_lock_briefly_held(&l->lock);
        note_failure(l, run);
        l->outcomes[run % l->window] = outcome;
        join_what_is_ready(l);
        if (l->failed < l->runs)
            pthread_cond_broadcast(&l->progress);
    }
    pthread_mutex_unlock(&l->lock);
    lf_execution_restore(&own);
}

static void report_failure(const launch *l) {
    loft_error error = l->error;
    int64_t first = l->join.first + l->failed * l->batch.lanes, end = first + l->batch.lanes;
    if (l->batch.lanes > 1)
        snprintf(error.message, sizeof error.message, "tasks %" PRId64 " to %" PRId64 ": %.580s",
                 first, (end < l->join.end ? end : l->join.end) - 1, l->error.message);
    else
        snprintf(error.message, sizeof error.message, "task %" PRId64 ": %.580s", first,
                 l->error.message);
    lf_adopt_error(&error);
}

static void run_all(launch *l) {
    l->runs = (l->join.end - l->join.first - 1) / l->batch.lanes + 1;
    l->failed = l->runs;
    int64_t workers = l->runs > 1 ? lf_thread_count() : 1;
    workers = workers < l->runs ? workers : l->runs;
    l->window = AHEAD * workers;
    l->outcomes = LF_SCOPED_ARRAY(lf_outcome, l->window);
    if (!l->outcomes)
        return;
    pthread_mutex_init(&l->lock, NULL);
    pthread_cond_init(&l->progress, NULL);
    lf_parallel_tasks(workers, work, l);
    pthread_cond_destroy(&l->progress);
    pthread_mutex_destroy(&l->lock);
    for (int64_t i = 0; i < l->window; i++)
        lf_outcome_free(&l->outcomes[i]);

    if (l->failed < l->runs)
        report_failure(l);
}

static bool read_batch(loft_batch *given, const loft_batch *batch, loft_key default_key) {
    if (!lf_read_options(given, sizeof *given, batch, __func__))
        return false;
    if (!given->run)
        return LF_REFUSE(ARGUMENT, "the batch has no task function");
    if (given->input_count < 0 || (given->input_count > 0 && !given->inputs))
        return LF_REFUSE(ARGUMENT, "it needs an array of %d inputs", given->input_count);
    if (given->lanes < 0 || given->lanes > MOST_LANES)
        return LF_REFUSE(ARGUMENT, "%d lanes is outside 0 to %d", given->lanes, MOST_LANES);
    if (lf_in_lanes())
        return LF_REFUSE(SCOPE, "a task in lanes cannot launch a batch");
    given->lanes = given->lanes ? given->lanes : 1;
    given->key = lf_is_default_key(given->key) ? default_key : given->key;
    return true;
}

/* The innermost scope holds what the join borrows. */
static bool read_inputs(launch *l) {
    l->join.inputs = LF_SCOPED_ARRAY(lf_ref, l->batch.input_count);
    if (!l->join.inputs)
        return false;
    l->join.input_count = l->batch.input_count;
    for (int i = 0; i < l->join.input_count; i++) {
        lf_ref input = lf_resolve(l->batch.inputs[i]);
        input.node = lf_is_recording() ? input.node : NULL;
        if (!input.value || !lf_pin(input))
            return false;
        const lf_array *array = &input.value->array;
        if (i == 0 && l->batch.count == 0 && array->rank > 0)
            l->batch.count = array->shape[0];
        if (array->rank == 0 || array->shape[0] != l->batch.count)
            return LF_REFUSE(SHAPE,
                             "input %d has the shape %s, not one row for each of %" PRId64 " tasks",
                             i, LF_SHAPE_TEXT(array), l->batch.count);
        l->join.inputs[i] = input;
    }
    l->join.count = l->batch.count;
    l->join.end = l->batch.count;
    if (l->batch.count > 0)
        return true;
    return LF_REFUSE(ARGUMENT, "a batch needs at least one task, not %" PRId64, l->batch.count);
}

static bool is_spread(const loft_batch *batch) {
    return batch && batch->size >= offsetof(loft_batch, spread) + sizeof batch->spread &&
           batch->spread.id && !lf_in_task();
}

/* The handler hears of no error until the ranks have agreed on one. A rank that has an error
 * already comes only to tell the others. */
static void run_spread(launch *l) {
    loft_error error = lf_thread.error;
    lf_execution before = lf_execution_save();
    lf_thread.now.is_silent = true;
    if (!lf_status())
        lf_spread_start(&l->join, l->batch.spread);
    if (!lf_status() && l->join.end > l->join.first)
        run_all(l);
    lf_spread_finish(&l->join, l->batch.key);
    lf_execution_restore(&before);
    if (error.status) {
        lf_thread.error = error;
    } else if (lf_status()) {
        error = lf_thread.error;
        loft_clear_error();
        lf_adopt_error(&error);
    }
}

static bool has_own_key(const loft_batch *batch) {
    return batch && batch->size >= offsetof(loft_batch, spread) && !lf_is_default_key(batch->key);
}

static bool prepare(launch *l, const loft_batch *batch, const lf_scope *frame) {
    /* It is drawn even after a failure, so that ranks stay in step or find that they are not. */
    loft_key default_key = has_own_key(batch) ? (loft_key){0} : lf_fresh_key();
    if (lf_status() || !lf_check_scope(lf_parent_of(frame)))
        return false;
    return read_batch(&l->batch, batch, default_key) && read_inputs(l);
}

loft_tensor loft_run_tasks(const loft_batch *batch) {
    LF_GUARDED_FRAME(frame);
    if (lf_frame_open(&frame, __func__))
        lf_force_all();
    launch l = {.seq = lf_origin_now().seq};
    l.execution = lf_execution_save();
    bool is_ready = prepare(&l, batch, &frame);
    if (is_spread(batch))
        run_spread(&l);
    else if (is_ready)
        run_all(&l);
    loft_tensor outputs = lf_wrap_value(l.join.outputs);
    if (!lf_status())
        lf_join_backward(&l.join, l.batch.average ? 1 / (double)l.batch.count : 1);
    lf_deposits_free(&l.join.totals);
    return LF_RESULT(frame, outputs);
}

static bool check_task(const loft_task *task) {
    if (task)
        return true;
    return LF_REFUSE(ARGUMENT, "the task is null");
}

int64_t loft_task_index(loft_task *task) {
    LF_ENTER();
    if (!check_task(task))
        return -1;
    if (task->launch->batch.lanes == 1)
        return task->first;
    LF_FAIL(SCOPE,
            "a task in lanes has no one index: give it a stacked input, such as loft_arange");
    return -1;
}

loft_tensor loft_task_input(loft_task *task, int index) {
    LF_ENTER();
    if (!check_task(task))
        return LOFT_NONE;
    if (index >= 0 && index < task->launch->join.input_count)
        return lf_share(task->inputs[index]);
    LF_FAIL(INDEX, "the batch has no input %d: it has %d", index, task->launch->join.input_count);
    return LOFT_NONE;
}

loft_key loft_task_key(loft_task *task) {
    LF_ENTER();
    return check_task(task) ? task->key : (loft_key){0};
}
