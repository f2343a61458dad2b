#include "bench.h"
#include "common/clock.h"
#include "common/finite.h"
#include "common/flags.h"
#include "common/launch.h"
#include "common/output.h"
#include "loft/data.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_RUNS = 3,
    MOST_RUNS = 1 << 16
};

/* The peak resident memory of this program. getrusage's would start from its parent's. */
static double peak_mib(void) {
    char line[256];
    double kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM:", 6))
            kib = strtod(line + 6, NULL);
    if (status)
        fclose(status);
    return kib / 1024;
}

/* Starts that peak again from what is in use now, so that making the model hides none of the run.
 */
static void reset_peak(void) {
    loft_memory_trim();
    FILE *control = fopen("/proc/self/clear_refs", "we");
    if (!control)
        return;
    fputs("5", control);
    fclose(control);
}

/* Arithmetic on NaN takes another time than the workload's, and its result is of no use. */
static loft_params run_and_check(const job *j) {
    loft_params gradient = run_job(j);
    const char *entry = first_not_finite(gradient);
    if (entry)
        loft_fail(LOFT_ERROR_NONFINITE, "loft-bench",
                  "the workload diverged, and the gradient of \"%s\" is not finite", entry);
    return gradient;
}

static double time_one_run(const job *j, loft_params (*run)(const job *j)) {
    double started = seconds_now();
    {
        LOFT_SCOPE(timed);
        run(j);
    }
    loft_synchronize(j->device);
    return seconds_now() - started;
}

static int ascending(const void *x, const void *y) {
    double difference = *(const double *)x - *(const double *)y;
    return (difference > 0) - (difference < 0);
}

typedef struct figures {
    double first_seconds, median_seconds, idle_mib, peak_mib;
    int64_t launches; /* of one run */
} figures;

static void print_figure(const char *name, double figure, int decimals) {
    printf(", \"%s\": %.*f", name, decimals, figure);
}

static void print_figures(const job *j, figures f) {
    const workload *w = j->workload;
    printf("{\"workload\": \"%s\", \"peer\": \"loft\", \"threads\": %d", w->name, loft_threads());
    print_figure("ms", 1e3 * f.median_seconds, 4);
    if (j->steps == w->steps && j->layers == LANGUAGE_LAYERS && j->context == LANGUAGE_CONTEXT) {
        double gflop = w->gflop * (double)j->tasks / (double)w->tasks;
        print_figure("gflops", gflop / f.median_seconds, 1);
    }
    if (j->device.id) {
        double bytes = (double)loft_memory_snapshot().devices[j->device.id].peak_bytes;
        print_figure("launches", (double)f.launches, 0);
        print_figure("device_mib", bytes / (1 << 20), 1);
    }
    print_figure("first_s", f.first_seconds, 2);
    print_figure("idle_mib", f.idle_mib, 1);
    print_figure("peak_mib", f.peak_mib, 1);
    puts("}");
}

static void measure(const job *j, double seconds) {
    static double times[MOST_RUNS];
    reset_peak();
    figures f = {.idle_mib = peak_mib()};
    f.first_seconds = time_one_run(j, run_and_check); /* every run computes the same */
    loft_device_counts before = loft_device_counts_of(j->device);
    int runs = 0;
    double total = 0;
    while (runs < FEWEST_RUNS || (total < seconds && runs < MOST_RUNS)) {
        times[runs] = time_one_run(j, run_job);
        if (loft_error_status())
            return;
        total += times[runs];
        runs++;
    }
    qsort(times, (size_t)runs, sizeof *times, ascending);
    f.median_seconds = (times[runs / 2] + times[(runs - 1) / 2]) / 2;
    f.launches = (loft_device_counts_of(j->device).launches - before.launches) / runs;
    f.peak_mib = peak_mib();
    print_figures(j, f);
}

/* Names get their place in front, since readers need not keep a file's order. */
static loft_params numbered(loft_params all, const char *prefix, loft_params table) {
    for (int i = 0; i < loft_params_count(table); i++) {
        char name[128];
        snprintf(name, sizeof name, "%s/%03d %s", prefix, i, loft_params_name(table, i));
        loft_tensor entry = loft_params_at(table, i);
        all = loft_params_merge(all, loft_params_from((const char *[]){name}, &entry, 1));
    }
    return all;
}

static void dump(const job *j, const char *file) {
    loft_params all = numbered(numbered(job_data(j), "model", loft_module_params(j->model)),
                               "weigher", loft_module_params(j->weigher));
    all = numbered(all, "grad", run_and_check(j));
    if (!loft_error_status())
        loft_safetensors_save(file, all, NULL);
}

int main(int argc, char **argv) {
    guard_standard_streams();
    job j = {0};
    int64_t threads = 0;
    double seconds = 5;
    int dtype = LOFT_F32;
    const char *file = NULL, *device = "cpu", *names[WORKLOADS + 1] = {0};
    bool peak = false, memory = false, replay = false;
    const flag flags[] = {
        {"--threads", "N", "default: one for each core", .whole = &threads, .least = 1,
         .most = LOFT_MAX_THREADS},
        {"--seconds", "S", "to keep running for; default 5", .number = &seconds, .most = 1e6},
        {"--tasks", "N", "in place of a MAML workload's", .whole = &j.tasks, .least = 1,
         .most = 1e6},
        {"--steps", "N", "inner steps, in place of the workload's", .whole = &j.steps, .least = 1,
         .most = 1e6},
        {"--states", "N", "checkpoints long-unroll, with N stored states", .whole = &j.states,
         .most = 1e6},
        {"--recompute", NULL, "recomputes the blocks of language", .on = &j.recomputes},
        {"--layers", "N", "of language; default 4", .whole = &j.layers, .least = 1, .most = 64},
        {"--context", "N", "tokens in a sequence of language; default 256", .whole = &j.context,
         .least = 1, .most = 1 << 16},
        {"--lanes", "N", "tasks to run at once; default: all on a GPU, else 13 for sine and 1",
         .whole = &j.lanes, .least = 1, .most = 1024},
        {"--device", "NAME", "cpu, the default, cuda or cuda:N", .text = &device},
        {"--replay", NULL, "records the work as a CUDA graph, and times its replay", .on = &replay},
        {"--dtype", "TYPE", "default f32", .choice = &dtype,
         .choices = (const char *[]){"f32", "f64", NULL}},
        {"--dump", "FILE", "saves the weights, data and gradient, and times nothing",
         .text = &file},
        {"--memory", NULL, "prints the memory report after the timing", .on = &memory},
        {"--peak", NULL, "prints one core's multiply-add peak, and nothing else", .on = &peak},
        {0}};
    int count = read_flags(&(command){"loft-bench", "WORKLOAD",
                                      "Times one exact meta-gradient of sine, omniglot-paper, "
                                      "omniglot-higher, mini-imagenet,\nreweight, long-unroll, "
                                      "siren, distill or language, and prints a line of JSON.",
                                      flags},
                           argc, argv);
    refuse_ranks();
    if (peak) {
        printf("{\"peak_gflops\": %.1f}\n", measure_peak());
        return exit_status();
    }
    if (count != 1)
        refuse_usage("it needs one workload: see --help");
    for (int i = 0; i < WORKLOADS; i++)
        names[i] = workloads[i].name;
    const workload *w = &workloads[choose("the workload", argv[0], names)];
    j.workload = w;
    if ((w->tasks == 1 && (j.tasks || j.lanes)) || (w->net == RESNET8 && j.steps))
        refuse_usage("%s is a single task%s", w->name,
                     w->net == RESNET8 ? " of a single step" : "");
    if (j.states && (w->net != MLP || replay))
        refuse_usage("--states is for long-unroll, without --replay");
    if ((j.recomputes || j.layers || j.context) && w->net != GPT2)
        refuse_usage("--recompute, --layers and --context are for language");
    j.layers = j.layers ? j.layers : LANGUAGE_LAYERS;
    j.context = j.context ? j.context : LANGUAGE_CONTEXT;
    j.tasks = j.tasks ? j.tasks : w->tasks;
    j.steps = j.steps ? j.steps : w->steps;
    j.device = loft_device_open(device);
    j.lanes = j.lanes ? j.lanes : j.device.id ? j.tasks : w->net == SINE ? 13 : 1;
    loft_set_default_device(j.device);
    loft_set_threads((int)threads);

    LOFT_SCOPE(program);
    prepare_job(&j, (loft_dtype)dtype);
    if (replay)
        record_job(&j);
    if (file)
        dump(&j, file);
    else
        measure(&j, seconds);
    report_memory(memory, stdout);
    return exit_status();
}
