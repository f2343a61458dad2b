#include "common/job.h"

#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define CHECKPOINT "checkpoint.safetensors"

static atomic_int caught; /* any thread can get the signal */

static loft_ranks ranks = {0, 1};

static void silence(FILE *stream) {
    if (!freopen("/dev/null", "w", stream))
        loft_fail(LOFT_ERROR_IO, "cannot write", "/dev/null: %s", strerror(errno));
}

void join_ranks(void) {
    ranks = loft_ranks_open();
    if (ranks.rank > 0) {
        silence(stdout);
        silence(stderr);
    }
}

/* "cuda" gives each rank of a machine its own GPU. If it sees too few, they take turns. */
static loft_device open_device(const char *name) {
    if (strcmp(name, "cuda") != 0 || ranks.local_rank == 0 || loft_error_status())
        return loft_device_open(name);
    char own[32];
    for (int last = ranks.local_rank; last >= 0; last--) {
        snprintf(own, sizeof own, "cuda:%d", last);
        loft_device_open(own);
        if (loft_clear_error() == LOFT_OK) {
            snprintf(own, sizeof own, "cuda:%d", ranks.local_rank % (last + 1));
            break;
        }
    }
    return loft_device_open(own);
}

static void note_signal(int number) {
    caught = number;
}

static void on_stop_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static bool has_file(const job *j, const char *name) {
    return access(path_in(j->settings.out, name).text, F_OK) == 0;
}

/* A file system without locks is trusted. */
static void claim_folder(job *j) {
    const char *out = j->settings.out;
    prepare_folder(out);
    j->folder = open(out, O_RDONLY | O_CLOEXEC);
    if (j->folder >= 0 && flock(j->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        loft_fail(LOFT_ERROR_IO, "--out", "%s is in use by a run that is still going", out);
    else if (has_file(j, CHECKPOINT) && !j->settings.resume)
        loft_fail(LOFT_ERROR_IO, "--out",
                  "%s holds a run: continue it with --resume, or choose another folder", out);
    else if (!has_file(j, CHECKPOINT) && has_file(j, "model.safetensors"))
        loft_fail(LOFT_ERROR_IO, "--out",
                  "%s holds a model, and no checkpoint to resume from: choose another folder", out);
}

void job_open(job *j, job_settings settings) {
    *j = (job){settings, .folder = -1, .saved_iteration = -1};
    if (settings.resume && !settings.out)
        refuse_usage("--resume needs --out, the folder of the run");
    j->writes = settings.out && ranks.rank == 0;
    j->is_compared = settings.out || ranks.count > 1;
    print_errors_plainly();
    loft_set_threads(settings.threads ? (int)settings.threads : ranks.cpus);
    j->device = open_device(settings.device);
    j->state = loft_checkpoint_new();
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes is an error, as a full disk is */
    if (j->writes && !loft_error_status())
        claim_folder(j);
    loft_ranks_agree(NULL);
}

static uint64_t mixed(uint64_t hash, uint64_t word) {
    return ((hash << 29 | hash >> 35) + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

void job_setting(job *j, const char *name, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    loft_checkpoint_add_setting(j->state, name, text);
    for (const char *c = text; *c; c++)
        j->settings_hash = mixed(j->settings_hash, (uint64_t)*c);
}

uint64_t fingerprint(uint64_t hash, loft_tensor x) {
    int64_t count = loft_error_status() ? 0 : loft_numel(x);
    uint64_t *pairs = calloc((size_t)count / 2 + 1, sizeof *pairs);
    if (!pairs)
        loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory");
    if (pairs && loft_read(x, LOFT_F32, pairs, count) == LOFT_OK)
        for (int64_t i = 0; i <= count / 2; i++)
            hash = mixed(hash, pairs[i]);
    free(pairs);
    return hash;
}

static void resume(job *j, int64_t iterations) {
    path file = path_in(j->settings.out, CHECKPOINT);
    if (loft_checkpoint_load(j->state, file.text) != LOFT_OK)
        return;
    int64_t planned = j->log.total;
    if (j->log.done > iterations)
        loft_fail(LOFT_ERROR_ARGUMENT, "--iterations",
                  "%s is at iteration %" PRId64 ", which is past %" PRId64, file.text, j->log.done,
                  iterations);
    else if (!progress_resume(&j->log, iterations))
        loft_fail(LOFT_ERROR_FORMAT, "--resume", "%s: its log is damaged", file.text);
    if (loft_error_status())
        return;
    j->saved_iteration = j->log.done;
    fprintf(stderr, "resuming after iteration %" PRId64, j->log.done);
    if (planned != iterations)
        fprintf(stderr, "; --iterations was %" PRId64 " and is now %" PRId64, planned, iterations);
    fputc('\n', stderr);
}

static void check_ranks_have(int64_t number, const char *cause) {
    int64_t most = number;
    if (loft_ranks_agree(&most) == LOFT_OK && most != number)
        loft_fail(LOFT_ERROR_ARGUMENT, "mpirun", "%s", cause);
}

void job_start(job *j, int64_t iterations, bool has_accuracy) {
    progress_start(&j->log, iterations, has_accuracy);
    progress_add_to(&j->log, j->state);
    if (j->settings.resume && has_file(j, CHECKPOINT))
        resume(j, iterations);
    j->saved_at = seconds_now();
    if (j->settings.out)
        on_stop_signals(note_signal);
    check_ranks_have((int64_t)j->settings_hash,
                     "the ranks differ in their settings or data; to start "
                     "runs that are independent, set LOFT_MPI=0");
    check_ranks_have(j->log.done, "the ranks do not all see the checkpoint in --out");
}

static void save(job *j) {
    if (j->saved_iteration != j->log.done)
        loft_checkpoint_save(j->state, path_in(j->settings.out, CHECKPOINT).text);
    j->saved_iteration = j->log.done;
    j->saved_at = seconds_now();
}

/* The ranks stop together, at whichever iteration the first of them gets a signal. */
bool job_continues(job *j) {
    int64_t number = caught;
    loft_ranks_agree(&number);
    j->stopped_by = (int)number;
    bool goes_on = j->log.done < j->log.total && !j->stopped_by && !loft_error_status();
    if (j->writes && !loft_error_status() &&
        (!goes_on || seconds_now() - j->saved_at >= j->settings.checkpoint_seconds))
        save(j);
    if (j->stopped_by && !loft_error_status())
        fprintf(stderr, "%sstopped after iteration %" PRId64 ": continue with --resume\n",
                isatty(STDERR_FILENO) ? "\n" : "", j->log.done);
    if (!goes_on && !j->stopped_by && j->settings.out) { /* there is nothing more to lose */
        on_stop_signals(SIG_DFL);
        if (caught)
            raise(caught);
    }
    return goes_on && !loft_error_status();
}

bool job_is_done(const job *j) {
    return !j->stopped_by && !loft_error_status();
}

int job_close(job *j) {
    loft_checkpoint_free(j->state);
    if (j->folder >= 0)
        close(j->folder);
    exit_status(); /* so that the other ranks hear of a failure to print */
    loft_ranks_close();
    int status = exit_status();
    return status == 0 && j->stopped_by ? 128 + j->stopped_by : status;
}
