#include "common/job.h"

#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define CHECKPOINT "checkpoint.safetensors"

static atomic_int caught; /* any thread can get the signal */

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
    j->device = loft_device_open(settings.device);
    j->state = loft_checkpoint_new();
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes is an error, as a full disk is */
    if (settings.out && !loft_error_status())
        claim_folder(j);
}

void job_setting(job *j, const char *name, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    loft_checkpoint_add_setting(j->state, name, text);
}

uint64_t fingerprint(uint64_t print, loft_tensor x) {
    int64_t count = loft_error_status() ? 0 : loft_numel(x);
    uint64_t *pairs = calloc((size_t)count / 2 + 1, sizeof *pairs);
    if (!pairs)
        loft_fail(LOFT_ERROR_MEMORY, "--data", "out of memory");
    if (pairs && loft_read(x, LOFT_F32, pairs, count) == LOFT_OK)
        for (int64_t i = 0; i <= count / 2; i++)
            print = ((print << 29 | print >> 35) + pairs[i] + 1) * UINT64_C(0x9e3779b97f4a7c15);
    free(pairs);
    return print;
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

void job_start(job *j, int64_t iterations, bool has_accuracy) {
    progress_start(&j->log, iterations, has_accuracy);
    if (!j->settings.out)
        return;
    progress_add_to(&j->log, j->state);
    if (j->settings.resume && has_file(j, CHECKPOINT))
        resume(j, iterations);
    j->saved_at = seconds_now();
    on_stop_signals(note_signal);
}

static void save(job *j) {
    if (j->saved_iteration != j->log.done)
        loft_checkpoint_save(j->state, path_in(j->settings.out, CHECKPOINT).text);
    j->saved_iteration = j->log.done;
    j->saved_at = seconds_now();
}

bool job_continues(job *j) {
    j->stopped_by = caught;
    bool goes_on = j->log.done < j->log.total && !j->stopped_by && !loft_error_status();
    if (j->settings.out && !loft_error_status() &&
        (!goes_on || seconds_now() - j->saved_at >= j->settings.checkpoint_seconds))
        save(j);
    if (j->stopped_by && !loft_error_status())
        fprintf(stderr, "%sstopped after iteration %" PRId64 ": continue with --resume\n",
                isatty(STDERR_FILENO) ? "\n" : "", j->log.done);
    if (!goes_on && !j->stopped_by && j->settings.out) { /* there is nothing more to lose */
        on_stop_signals(SIG_DFL);
        j->stopped_by = caught;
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
    int status = exit_status();
    return status == 0 && j->stopped_by ? 128 + j->stopped_by : status;
}
