#include "common/job.h"

#include "common/finite.h"
#include "common/output.h"
#include "loft/data.h"

#include <assert.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VALIDATION "validation" /* a setting */

static atomic_int caught; /* any thread can get the signal */

static loft_ranks ranks;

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

/* SIGHUP comes when the terminal closes. Under nohup it stays ignored. */
static void on_stop_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

void job_prepare(job *j, job_settings settings) {
    ranks = loft_ranks_open();
    *j = (job){settings, .claim = NO_CLAIM, .saved_iteration = -1, .on_trial = -1};
    if (settings.resume && !settings.out)
        refuse_usage("--resume needs --out, the folder of the run");
    j->writes = settings.out && ranks.rank == 0;
    j->is_compared = settings.out || ranks.count > 1;
    print_errors_plainly();
    loft_set_threads(settings.threads ? (int)settings.threads : ranks.cpus);
    j->device = open_device(settings.device);
    j->state = loft_checkpoint_new();
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes is an error, as a full disk is */
}

void job_claim(job *j) {
    if (j->writes && !loft_error_status())
        j->claim = claim_folder(j->settings.out, j->settings.resume);
    loft_ranks_agree(NULL);
}

void job_open(job *j, job_settings settings) {
    job_prepare(j, settings);
    job_claim(j);
}

static uint64_t mixed(uint64_t hash, uint64_t word) {
    return ((hash << 29 | hash >> 35) + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void hash_setting(job *j, const char *text) {
    for (const char *c = text; *c; c++)
        j->settings_hash = mixed(j->settings_hash, (uint64_t)*c);
}

void job_setting(job *j, const char *name, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    loft_checkpoint_add_setting(j->state, name, text);
    hash_setting(j, text);
}

void job_rate(job *j, const char *name, const char *text) {
    assert(j->rate_count < MOST_RATES);
    rate *added = &j->rates[j->rate_count++];
    added->name = name;
    snprintf(added->text, sizeof added->text, "%s", text);
    hash_setting(j, text);
}

static void watch(job *j, learned_part part) {
    assert(j->learned_count < MOST_LEARNED_PARTS);
    j->learned[j->learned_count++] = part;
}

void job_add_module(job *j, const char *name, loft_module module) {
    if (loft_checkpoint_add_module(j->state, name, module) == LOFT_OK)
        watch(j, (learned_part){name, .tensors = loft_module_state(module)});
}

void job_add_params(job *j, const char *name, loft_params params) {
    if (loft_checkpoint_add_params(j->state, name, params) == LOFT_OK)
        watch(j, (learned_part){name, .tensors = params});
}

void job_add_optim(job *j, const char *name, loft_optim optim) {
    if (loft_checkpoint_add_optim(j->state, name, optim) == LOFT_OK)
        watch(j, (learned_part){name, .optim = optim});
}

typedef struct entry_name {
    char text[256];
} entry_name;

/* The first tensor that is not finite, under its name in the checkpoint; or "". */
static entry_name find_divergence(const job *j) {
    LOFT_SCOPE(checking);
    entry_name found = {""};
    for (int i = 0; i < j->learned_count && !*found.text; i++) {
        const learned_part *part = &j->learned[i];
        loft_params tensors = part->optim.id ? loft_optim_state(part->optim) : part->tensors;
        const char *entry = first_not_finite(tensors);
        if (entry)
            snprintf(found.text, sizeof found.text, "%s/%s", part->name, entry);
    }
    return found;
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

static void add_rates(const job *j) {
    for (int i = 0; i < j->rate_count; i++)
        loft_checkpoint_add_setting(j->state, j->rates[i].name, j->rates[i].text);
}

typedef struct setting_text {
    char text[256];
} setting_text;

static setting_text stored_setting(const char *file, const char *name) {
    char key[64];
    snprintf(key, sizeof key, "setting/%s", name);
    setting_text stored;
    loft_safetensors_metadata(file, key, stored.text, sizeof stored.text);
    return stored;
}

static bool has_new_rates(const job *j, const char *file) {
    for (int i = 0; i < j->rate_count; i++)
        if (strcmp(stored_setting(file, j->rates[i].name).text, j->rates[i].text) != 0)
            return true;
    return false;
}

static void report_new_rates(const job *j, const char *file) {
    for (const rate *now = j->rates; now < j->rates + j->rate_count; now++) {
        setting_text before = stored_setting(file, now->name);
        if (strcmp(before.text, now->text) != 0)
            fprintf(stderr, "; %s was %s and is now %s", now->name,
                    *before.text ? before.text : "not set", *now->text ? now->text : "not set");
    }
}

/* If the test has diverged, the last steps may be the cause. New rates mend those only if they are
 * taken again. */
static bool retakes_last_steps(const job *j) {
    const char *out = j->settings.out;
    return has_diverged(out) && has_file(out, SPARE_FILE) &&
           has_new_rates(j, path_in(out, CHECKPOINT_FILE).text);
}

/* A setting marks the checkpoints that have this part, which those of release 0.1 lack. */
static void add_validation(job *j) {
    loft_checkpoint_add_setting(j->state, VALIDATION, "kept");
    loft_checkpoint_add_values(j->state, "log.validation", LOFT_F64, j->log.validation,
                               MOST_POINTS);
}

/* A load compares only the settings that have been added, so the rates of a run that has diverged
 * are added after it. */
static void load(job *j, const char *file) {
    bool rates_can_change = has_diverged(j->settings.out);
    if (!rates_can_change)
        add_rates(j);
    bool has_validation = *stored_setting(file, VALIDATION).text;
    if (has_validation)
        add_validation(j);
    loft_checkpoint_load(j->state, file);
    if (!has_validation && j->validation_name)
        add_validation(j);
    if (rates_can_change)
        add_rates(j);
    entry_name entry = find_divergence(j); /* release 0.1 saved whatever it had */
    if (*entry.text)
        loft_fail(LOFT_ERROR_FORMAT, "--resume",
                  "%s: its \"%s\" is not finite, so the run must start again in another folder",
                  file, entry.text);
}

static const char *part_name(const job *j) {
    return j->part_name ? j->part_name : "iteration";
}

static void resume(job *j, const char *name, int64_t iterations) {
    path file = path_in(j->settings.out, name);
    load(j, file.text);
    if (loft_error_status())
        return;
    int64_t planned = j->log.total;
    if (j->part_name && j->log.done > iterations)
        iterations = j->log.done;
    if (j->log.done > iterations)
        loft_fail(LOFT_ERROR_ARGUMENT, "--iterations",
                  "%s is at iteration %" PRId64 ", which is past %" PRId64, file.text, j->log.done,
                  iterations);
    else if (!progress_resume(&j->log, iterations))
        loft_fail(LOFT_ERROR_FORMAT, "--resume", "%s: its log is damaged", file.text);
    if (loft_error_status())
        return;
    j->saved_iteration = has_new_rates(j, file.text) ? -1 : j->log.done;
    j->on_trial = j->log.done;
    fprintf(stderr, "resuming after %s %" PRId64, part_name(j), j->log.done);
    if (planned != iterations && !j->part_name)
        fprintf(stderr, "; --iterations was %" PRId64 " and is now %" PRId64, planned, iterations);
    report_new_rates(j, file.text);
    fputc('\n', stderr);
}

static void check_ranks_have(int64_t number, const char *cause) {
    int64_t most = number;
    if (loft_ranks_agree(&most) == LOFT_OK && most != number)
        loft_fail(LOFT_ERROR_ARGUMENT, "mpirun", "%s", cause);
}

void job_start(job *j, int64_t iterations, bool has_accuracy) {
    progress_start(&j->log, iterations, has_accuracy);
    j->log.validation_name = j->validation_name;
    progress_add_to(&j->log, j->state);
    bool resumes = j->settings.resume && has_file(j->settings.out, CHECKPOINT_FILE);
    bool is_from_spare = resumes && retakes_last_steps(j);
    if (resumes)
        resume(j, is_from_spare ? SPARE_FILE : CHECKPOINT_FILE, iterations);
    else
        add_rates(j);
    if (!resumes && j->validation_name)
        add_validation(j);
    j->saved_at = seconds_now();
    if (j->settings.out)
        on_stop_signals(note_signal);
    check_ranks_have((int64_t)j->settings_hash,
                     "the ranks differ in their settings or data; to start "
                     "runs that are independent, set LOFT_MPI=0");
    check_ranks_have(j->log.done, "the ranks do not all see the checkpoint in --out");
    if (is_from_spare && j->writes && !loft_error_status())
        fall_back_to_spare(j->settings.out); /* only now have all the ranks read it */
}

static void save(job *j) {
    const char *out = j->settings.out;
    if (j->saved_iteration == j->log.done)
        return;
    keep_spare(out);
    if (loft_checkpoint_save(j->state, path_in(out, CHECKPOINT_FILE).text) != LOFT_OK) {
        drop_spare(out);
        return;
    }
    j->saved_iteration = j->log.done;
    j->on_trial = j->log.done;
    forget_divergence(out);
}

static void end_trial(job *j) {
    drop_spare(j->settings.out);
    j->on_trial = -1;
}

/* An iteration checks only its loss, which comes before its step and says nothing of buffers or of
 * the optimizer. Reading all of those at every iteration would slow a small model. */
static void check_and_save(job *j) {
    entry_name entry = find_divergence(j);
    if (*entry.text)
        refuse_divergence(j->log.done, entry.text);
    if (j->writes && !loft_error_status())
        save(j);
    j->saved_at = seconds_now();
}

void job_heed_signals(void) {
    if (caught)
        loft_fail(LOFT_ERROR_IO, INTERRUPTION, "a signal has come");
}

/* The ranks stop together, at whichever iteration the first of them gets a signal. */
bool job_continues(job *j) {
    if (loft_error_status() && !strcmp(loft_last_error()->function, INTERRUPTION))
        loft_clear_error();
    int64_t number = caught;
    loft_ranks_agree(&number);
    j->stopped_by = (int)number;
    bool goes_on = j->log.done < j->log.total && !j->stopped_by && !loft_error_status();
    if (j->writes && j->on_trial >= 0 && j->log.done > j->on_trial)
        end_trial(j);
    bool is_due = !goes_on || seconds_now() - j->saved_at >= j->settings.checkpoint_seconds;
    if (is_due && ranks.rank == 0 && !loft_error_status())
        check_and_save(j);
    if (j->stopped_by && !loft_error_status())
        fprintf(stderr, "%sstopped after %s %" PRId64 ": continue with --resume\n",
                isatty(STDERR_FILENO) ? "\n" : "", part_name(j), j->log.done);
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

/* A test can diverge by its own settings, so the checkpoint of a run that has finished its training
 * stays, and so does the spare. */
static void settle_folder(job *j) {
    const char *out = j->settings.out;
    if (loft_error_status() == LOFT_ERROR_NONFINITE) {
        note_divergence(out, loft_last_error());
        if (j->log.done == j->on_trial && j->log.done < j->log.total)
            fall_back_to_spare(out);
    } else if (job_is_done(j)) {
        forget_divergence(out);
        end_trial(j);
    }
}

int job_close(job *j) {
    loft_checkpoint_free(j->state);
    if (j->writes)
        settle_folder(j);
    release_folder(j->claim);
    exit_status(); /* so that the other ranks hear of a failure to print */
    loft_ranks_close();
    int status = exit_status();
    return status == 0 && j->stopped_by ? 128 + j->stopped_by : status;
}
