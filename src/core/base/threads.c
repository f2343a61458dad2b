#include "core/base/threads.h"

#include "core/base/counters.h"
#include "core/base/cpus.h"
#include "core/base/error.h"
#include "core/base/locks.h"

#include "loft/threads.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    MAX_JOBS = 32,
    SPINS_BEFORE_YIELD = 1 << 10,
    /* A few milliseconds: longer than the gaps between the kernels of one training step. */
    SPINS_BEFORE_SLEEP = SPINS_BEFORE_YIELD + (1 << 13)
};

/* What a helper takes over from a job's owner, so that it matters to no chunk who runs it. */
typedef struct surroundings {
    fenv_t arithmetic; /* the rounding, and whether tiny numbers are flushed to zero */
    sigset_t blocked;  /* for tasks alone, since a process that one starts inherits it */
} surroundings;

/* A job lives in a fixed slot, so a late worker never reads freed memory. Its owner writes the
 * plain members before `range`, and a worker reads them only after claiming a chunk. */
typedef struct job {
    _Alignas(64) _Atomic uint64_t range; /* unclaimed chunks: first << 32 | end */
    atomic_int_fast64_t helped;          /* chunks that other threads have finished */
    atomic_bool taken;
    lf_chunk_fn *run;
    void *context;
    surroundings owner;
} job;

typedef struct job_board {
    job jobs[MAX_JOBS];
    _Alignas(64) atomic_int used; /* no slot from here on has ever been taken */
} job_board;

static job_board kernel_jobs, task_jobs;

static struct {
    pthread_mutex_t control; /* starting and stopping */
    pthread_mutex_t sleep_lock;
    pthread_cond_t wake;
    pthread_t workers[LOFT_MAX_THREADS];
    atomic_int worker_count;
    atomic_int wanted;
    atomic_bool started, stopping;
    atomic_int sleepers;
    _Alignas(64) atomic_int idle; /* threads that would take a kernel's chunk now */
} team = {.control = PTHREAD_MUTEX_INITIALIZER,
          .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

static bool is_open(uint64_t range) {
    return range >> 32 < (uint32_t)range;
}

/* Returns a chunk from one end of the range, or -1. */
static int64_t claim(job *work, bool from_front) {
    uint64_t range = atomic_load(&work->range);
    while (is_open(range)) {
        uint64_t rest = from_front ? range + (UINT64_C(1) << 32) : range - 1;
        if (atomic_compare_exchange_weak(&work->range, &range, rest))
            return from_front ? (int64_t)(range >> 32) : (int64_t)(uint32_t)rest;
    }
    return -1;
}

static job *find_open_job(job_board *board) {
    for (int i = 0, used = atomic_load(&board->used); i < used; i++)
        if (is_open(atomic_load(&board->jobs[i].range)))
            return &board->jobs[i];
    return NULL;
}

static void note_surroundings(const job_board *board, surroundings *own) {
    fegetenv(&own->arithmetic);
    if (board == &task_jobs)
        pthread_sigmask(SIG_SETMASK, NULL, &own->blocked);
}

static void adopt_surroundings(const job_board *board, const surroundings *other) {
    fesetenv(&other->arithmetic);
    if (board == &task_jobs)
        pthread_sigmask(SIG_SETMASK, &other->blocked, NULL);
}

static void run_for_owner(const job_board *board, const job *work, int64_t chunk) {
    if (board == &task_jobs)
        atomic_fetch_sub(&team.idle, 1);
    work->run(work->context, chunk);
    if (board == &task_jobs) {
        lf_counters_flush();
        atomic_fetch_add(&team.idle, 1);
    }
}

/* The job stays in its slot from the first claim until `helped` counts that chunk. */
static bool help(job_board *board) {
    job *work = find_open_job(board);
    int64_t chunk = work ? claim(work, false) : -1;
    if (chunk < 0)
        return false;
    surroundings own;
    note_surroundings(board, &own);
    adopt_surroundings(board, &work->owner);
    int64_t finished = 0;
    for (; chunk >= 0; chunk = claim(work, false)) {
        run_for_owner(board, work, chunk);
        finished++;
    }
    atomic_fetch_add(&work->helped, finished);
    adopt_surroundings(board, &own);
    return true;
}

static void relax(int spins) {
    if (spins < SPINS_BEFORE_YIELD)
        lf_pause();
    else
        sched_yield();
}

static void sleep_until_needed(void) {
    pthread_mutex_lock(&team.sleep_lock);
    atomic_fetch_add(&team.sleepers, 1);
    if (!find_open_job(&kernel_jobs) && !find_open_job(&task_jobs) && !atomic_load(&team.stopping))
        pthread_cond_wait(&team.wake, &team.sleep_lock);
    atomic_fetch_sub(&team.sleepers, 1);
    pthread_mutex_unlock(&team.sleep_lock);
}

static void wake_sleepers(void) {
    if (atomic_load(&team.sleepers) == 0)
        return;
    pthread_mutex_lock(&team.sleep_lock);
    pthread_cond_broadcast(&team.wake);
    pthread_mutex_unlock(&team.sleep_lock);
}

static void *work_until_stopped(void *unused) {
    for (int spins = 0; !atomic_load(&team.stopping); spins++) {
        if (help(&task_jobs) || help(&kernel_jobs)) {
            spins = 0;
        } else if (spins < SPINS_BEFORE_SLEEP) {
            relax(spins);
        } else {
            sleep_until_needed();
            spins = 0;
        }
    }
    return unused;
}

int loft_threads(void) {
    int wanted = atomic_load(&team.wanted);
    if (wanted)
        return wanted;
    int cpus = lf_usable_cpus();
    return cpus < LOFT_MAX_THREADS ? cpus : LOFT_MAX_THREADS;
}

/* A forked child has none of its parent's workers, nor the threads that owned jobs. */
static void forget_workers(void) {
    kernel_jobs = (job_board){0};
    task_jobs = (job_board){0};
    pthread_mutex_init(&team.control, NULL);
    pthread_mutex_init(&team.sleep_lock, NULL);
    pthread_cond_init(&team.wake, NULL);
    team.worker_count = 0;
    team.idle = 0;
    team.sleepers = 0;
    team.started = false;
    team.stopping = false;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* If the system refuses a thread, the pool is smaller. Between tasks, workers leave signals to the
 * program's own threads. */
static void start_workers(void) {
    pthread_mutex_lock(&team.control);
    if (!atomic_load(&team.started)) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        int wanted = loft_threads() - 1;
        while (team.worker_count < wanted &&
               !pthread_create(&team.workers[team.worker_count], NULL, work_until_stopped, NULL))
            team.worker_count++;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        atomic_fetch_add(&team.idle, team.worker_count);
        atomic_store(&team.started, true);
    }
    pthread_mutex_unlock(&team.control);
}

int lf_thread_count(void) {
    if (!atomic_load_explicit(&team.started, memory_order_acquire))
        start_workers();
    return atomic_load(&team.worker_count) + 1;
}

static bool tasks_are_running(void) {
    for (int i = 0; i < MAX_JOBS; i++)
        if (atomic_load(&task_jobs.jobs[i].taken))
            return true;
    return false;
}

/* Another host thread's kernel can be running: its owner finishes the chunks that are left. */
void lf_threads_stop(void) {
    if (tasks_are_running())
        return;
    pthread_mutex_lock(&team.control);
    atomic_store(&team.stopping, true);
    wake_sleepers();
    for (; team.worker_count > 0; team.worker_count--) {
        pthread_join(team.workers[team.worker_count - 1], NULL);
        atomic_fetch_sub(&team.idle, 1);
    }
    atomic_store(&team.stopping, false);
    atomic_store(&team.started, false);
    pthread_mutex_unlock(&team.control);
}

loft_status loft_set_threads(int count) {
    if (count < 0 || count > LOFT_MAX_THREADS)
        return lf_fail(LOFT_ERROR_ARGUMENT, __func__, "%d threads is outside 0 to %d", count,
                       LOFT_MAX_THREADS);
    if (tasks_are_running())
        return lf_fail(LOFT_ERROR_SCOPE, __func__, "a task batch is running");
    lf_threads_stop();
    atomic_store(&team.wanted, count);
    return LOFT_OK;
}

static job *take_slot(job_board *board) {
    for (int i = 0; i < MAX_JOBS; i++) {
        if (atomic_exchange(&board->jobs[i].taken, true))
            continue;
        int used = atomic_load(&board->used);
        while (used <= i && !atomic_compare_exchange_weak(&board->used, &used, i + 1))
            continue;
        return &board->jobs[i];
    }
    return NULL;
}

/* A thread that has run out of tasks lends itself to the kernels of the tasks that are left. */
static void wait_for_helpers(job *work, int64_t expected, bool lend) {
    if (lend)
        atomic_fetch_add(&team.idle, 1);
    for (int spins = 0; atomic_load(&work->helped) < expected;
         spins += spins < SPINS_BEFORE_SLEEP) {
        if (lend && help(&kernel_jobs))
            spins = 0;
        else if (spins < SPINS_BEFORE_SLEEP)
            relax(spins);
        else
            usleep(50);
    }
    if (lend)
        atomic_fetch_sub(&team.idle, 1);
}

static void share(job_board *board, int64_t chunks, lf_chunk_fn *run, void *context) {
    job *work = NULL;
    if (chunks > 1 && chunks <= INT32_MAX && lf_thread_count() > 1 &&
        atomic_load_explicit(&team.idle, memory_order_relaxed) > 0)
        work = take_slot(board);
    if (!work) {
        for (int64_t chunk = 0; chunk < chunks; chunk++)
            run(context, chunk);
        return;
    }
    work->run = run;
    work->context = context;
    note_surroundings(board, &work->owner);
    atomic_store_explicit(&work->helped, 0, memory_order_relaxed);
    atomic_store(&work->range, (uint64_t)chunks);
    wake_sleepers();
    int64_t left_to_helpers = chunks;
    for (int64_t chunk; (chunk = claim(work, true)) >= 0; left_to_helpers--)
        run(context, chunk);
    wait_for_helpers(work, left_to_helpers, board == &task_jobs);
    atomic_store_explicit(&work->taken, false, memory_order_release);
}

void lf_parallel_for(int64_t chunks, lf_chunk_fn *run, void *context) {
    share(&kernel_jobs, chunks, run, context);
}

void lf_parallel_tasks(int64_t chunks, lf_chunk_fn *run, void *context) {
    share(&task_jobs, chunks, run, context);
}
