/* A training run that can be stopped and resumed. Failures are recorded as loft's errors.
 *
 *   job_open(&j, settings);
 *   ... add the run's settings and parts: job_add_* for what it learns, and others to j.state ...
 *   for (job_start(&j, iterations, true); job_continues(&j);)
 *       ... iteration number j.log.done, which ends with progress_step(&j.log, ...) ...
 *   if (job_is_done(&j))
 *       ... write the results ...
 *   return job_close(&j); */
#ifndef EXAMPLES_JOB_H
#define EXAMPLES_JOB_H

#include "common/flags.h"
#include "common/folder.h"
#include "common/progress.h"
#include "loft/checkpoint.h"
#include "loft/loft.h"

typedef struct job_settings {
    const char *out; /* without it, nothing is saved */
    bool resume;
    double checkpoint_seconds;
    const char *device;
    int64_t threads; /* 0 for this rank's share of the CPUs */
} job_settings;

#define DEFAULT_JOB ((job_settings){.checkpoint_seconds = 30, .device = "cpu"})

/* The entries of a list of flags that set them. */
/* clang-format off */
#define JOB_FLAGS(s, results)                                                                      \
    {"--threads", "N", "default: one for each core", .whole = &(s)->threads, .least = 1,           \
     .most = LOFT_MAX_THREADS},                                                                    \
    {"--device", "NAME", "cpu, the default, cuda or cuda:N", .text = &(s)->device},                \
    {"--out", "DIR", "gets checkpoints, " results, .text = &(s)->out},                             \
    {"--resume", NULL, "continues the run in --out, or starts it", .on = &(s)->resume},            \
    {"--checkpoint-every", "S", "seconds between checkpoints; default 30",                         \
     .number = &(s)->checkpoint_seconds, .most = 1e9}
/* clang-format on */

enum {
    MOST_LEARNED_PARTS = 4,
    MOST_RATES = 4
};

/* A part of the checkpoint that must stay finite. One of the handles is set. */
typedef struct learned_part {
    const char *name;
    loft_params tensors;
    loft_optim optim;
} learned_part;

typedef struct rate {
    const char *name;
    char text[32];
} rate;

typedef struct job {
    job_settings settings;
    loft_device device;
    loft_checkpoint *state;
    bool writes;      /* there is a folder, and this is the rank that writes to it */
    bool is_compared; /* with a checkpoint or other ranks; if not, it needs no settings */
    uint64_t settings_hash;
    learned_part learned[MOST_LEARNED_PARTS];
    rate rates[MOST_RATES];
    int learned_count, rate_count;
    progress log;
    const char *validation_name; /* set it before job_start, if the run is validated */
    /* Set it before job_start, if the run counts j.log.done itself, in parts that it names so. A
     * resumed run can then have more of them or fewer. */
    const char *part_name;
    claim claim;
    int64_t saved_iteration;
    int64_t on_trial; /* the checkpoint's iteration until another has followed it, and then -1 */
    double saved_at;
    int stopped_by; /* a signal, or 0 */
} job;

/* Sets the threads, opens the device, and claims the folder. Fails if that has a run that is not to
 * be resumed, or one that is still going. */
void job_open(job *j, job_settings settings);

/* The same in two halves, so that bad data need not leave a folder behind. */
void job_prepare(job *j, job_settings settings);
void job_claim(job *j);

/* Something that the result depends on, so that a resumed run must have the same. */
void job_setting(job *j, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A setting that can change once the run has diverged. The name is borrowed. */
void job_rate(job *j, const char *name, const char *text);

/* As loft_checkpoint_add_*, but the name is borrowed. The run has diverged if one of these parts
 * is not finite. */
void job_add_module(job *j, const char *name, loft_module module);
void job_add_params(job *j, const char *name, loft_params params);
void job_add_optim(job *j, const char *name, loft_optim optim);

/* A hash of a tensor's elements as float32, carried on from `hash`: a setting for data. */
uint64_t fingerprint(uint64_t hash, loft_tensor x);

/* Starts the log, and loads the checkpoint if there is one to resume from. */
void job_start(job *j, int64_t iterations, bool has_accuracy);

/* Whether to run another iteration. It saves a checkpoint when one is due, at the end, and after
 * SIGINT, SIGTERM or SIGHUP, which stop the run. If the run has diverged by then, it fails
 * instead. */
bool job_continues(job *j);

/* For within a long iteration, on any thread: fails if a signal has come that stops the run.
 * job_continues clears that error. */
void job_heed_signals(void);

bool job_is_done(const job *j);

/* For main to return: exit_status(), or 128 plus the signal that stopped the run. A pending
 * LOFT_ERROR_NONFINITE is noted in the folder as a divergence. */
int job_close(job *j);

#endif
