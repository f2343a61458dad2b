/* Finding the other ranks, and meeting them. */
#include "meta/tasks/ranks.h"

#include "core/base/error.h"
#include "core/base/plugin.h"
#include "core/base/switches.h"
#include "loft/threads.h"
#include "mpi/plugin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lf_world world = {{0, 1}};
static pid_t opened_by; /* not a child that it forks */
static bool has_met_last;

loft_ranks lf_ranks(void) {
    return world.ranks;
}

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* As the launcher says: Open MPI's, MPICH's or srun with PMI-2, and any other srun. */
static long ranks_started(void) {
    if (!lf_environment_switch("LOFT_MPI", true))
        return 1;
    long count = number_in("OMPI_COMM_WORLD_SIZE");
    count = count ? count : number_in("PMI_SIZE");
    return count ? count : number_in("SLURM_STEP_NUM_TASKS");
}

static bool has_process_manager(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMI_SIZE") || getenv("PMIX_RANK");
}

static void close_at_exit(void) {
    fflush(NULL); /* the launcher kills all as soon as one has failed */
    loft_ranks_close();
}

/* MPI's own plug-ins look for its symbols among the global ones. */
static void connect(long started) {
    void *plugin = lf_plugin_load("libloft-mpi.so", RTLD_NOW | RTLD_GLOBAL);
    void *symbol = plugin ? dlsym(plugin, "loft_mpi_open") : NULL;
    lf_mpi_open *open_world;
    memcpy(&open_world, &symbol, sizeof symbol);
    lf_world found;
    if (!symbol) {
        LF_FAIL(DEVICE,
                "%ld ranks were started, but the MPI plug-in, which is built if MPI is found, "
                "cannot be loaded: %s",
                started, dlerror());
    } else if (!open_world(LF_MPI_VERSION, &found)) {
        LF_FAIL(DEVICE, "the MPI plug-in is of another release of loft");
    } else if (found.ranks.count != started) {
        LF_FAIL(DEVICE,
                "%ld ranks were started, but MPI sees %d: build loft with the launcher's MPI",
                started, found.ranks.count);
        found.close();
    } else if (!found.allows_threads) {
        LF_FAIL(DEVICE, "MPI's thread level is too low: start it with MPI_Init_thread and "
                        "MPI_THREAD_SERIALIZED, or leave that to loft");
        found.close();
    } else {
        world = found;
        opened_by = getpid();
        atexit(close_at_exit);
    }
}

loft_ranks loft_ranks_open(void) {
    LF_ENTER();
    static bool has_tried;
    if (!has_tried && !lf_status()) {
        has_tried = true;
        world.ranks.cpus = loft_threads();
        if (ranks_started() > 1 && !has_process_manager())
            LF_FAIL(DEVICE,
                    "srun has started %ld tasks without PMI: give it --mpi=pmix or --mpi=pmi2, or "
                    "set LOFT_MPI=0 for runs that are independent",
                    ranks_started());
        else if (ranks_started() > 1)
            connect(ranks_started());
    }
    return world.ranks;
}

void lf_sum_over_ranks(loft_dtype dtype, void *elements, int64_t count) {
    world.reduce(LF_SUM_OF_RANKS, dtype, elements, count);
}

static void fetch_error(loft_error *error, int rank) {
    int64_t words[sizeof *error / sizeof(int64_t) + 1] = {0};
    if (rank == world.ranks.rank)
        memcpy(words, &lf_thread.error, sizeof *error);
    lf_sum_over_ranks(LOFT_I64, words, sizeof words / sizeof *words);
    loft_error own;
    memcpy(&own, words, sizeof own);
    *error = own;
    snprintf(error->message, sizeof error->message, "rank %d: %.620s", rank, own.message);
}

static bool refuse(lf_meeting *meeting, const char *cause) {
    meeting->error = (loft_error){LOFT_ERROR_SCOPE};
    snprintf(meeting->error.function, sizeof meeting->error.function, "%s", lf_thread.now.function);
    snprintf(meeting->error.message, sizeof meeting->error.message, "%s", cause);
    return false;
}

static bool meet(lf_meeting *meeting, bool is_last) {
    if (has_met_last || opened_by != getpid() || world.has_ended())
        return refuse(meeting, "the ranks have parted");
    int count = world.ranks.count;
    struct {
        int64_t failed; /* greatest for the lowest rank that has an error */
        int64_t is_last, subject, least_subject, numbers[LF_MEETING_NUMBERS];
    } all = {lf_status() ? count - world.ranks.rank : 0, is_last, (int64_t)meeting->subject,
             (int64_t)~meeting->subject};
    memcpy(all.numbers, meeting->numbers, sizeof all.numbers);
    world.reduce(LF_MAX_OF_RANKS, LOFT_I64, &all, sizeof all / sizeof(int64_t));
    memcpy(meeting->numbers, all.numbers, sizeof all.numbers);
    has_met_last = all.is_last;
    if (all.failed) {
        fetch_error(&meeting->error, count - (int)all.failed);
        return false;
    }
    if (all.subject == ~all.least_subject)
        return true;
    return refuse(meeting, all.is_last ? "one rank has ended before the others"
                                       : "the ranks are not doing the same: their batches, keys or "
                                         "places in the run differ");
}

loft_status loft_ranks_agree(int64_t *number) {
    LF_ENTER();
    lf_meeting meeting = {.subject = 1, .numbers = {number ? *number : INT64_MIN}};
    if (world.ranks.count > 1 && !meet(&meeting, false))
        return lf_adopt_error(&meeting.error);
    if (number)
        *number = meeting.numbers[0];
    return lf_status();
}

bool lf_meet(lf_meeting *meeting) {
    return meet(meeting, false);
}

loft_status loft_ranks_close(void) {
    LF_ENTER();
    if (opened_by != getpid() || world.has_ended())
        return lf_status();
    lf_meeting meeting = {0};
    if (!has_met_last && !meet(&meeting, true))
        lf_adopt_error(&meeting.error);
    opened_by = 0;
    world.close();
    return lf_status();
}
