#include "common/progress.h"

#include "common/plot.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void progress_start(progress *p, int64_t iterations, bool has_accuracy) {
    *p = (progress){.total = iterations, .has_accuracy = has_accuracy, .started = seconds_now()};
}

/* A terminal gets one line that changes, and a log a line every few seconds. */
static void show(progress *p, double elapsed, double loss, double accuracy) {
    static int is_terminal = -1;
    is_terminal = is_terminal < 0 ? isatty(STDERR_FILENO) : is_terminal;
    if (p->done < p->total && elapsed - p->last_shown < (is_terminal ? 0.2 : 5))
        return;
    p->last_shown = elapsed;
    double rate = (double)p->done / elapsed;
    int64_t left = (int64_t)((double)(p->total - p->done) / rate + 0.5);
    fprintf(stderr, "%siteration %" PRId64 "/%" PRId64 "  loss %.4f", is_terminal ? "\r\033[K" : "",
            p->done, p->total, loss);
    if (p->has_accuracy)
        fprintf(stderr, "  accuracy %.1f%%", accuracy);
    fprintf(stderr, "  %.1f it/s  %" PRId64 ":%02" PRId64 " left%s", rate, left / 60, left % 60,
            is_terminal && p->done < p->total ? "" : "\n");
}

void progress_step(progress *p, double loss, double accuracy) {
    if (!isfinite(loss))
        loft_fail(LOFT_ERROR_NONFINITE, "training",
                  "the loss is %g at iteration %" PRId64 ": lower the learning rates", loss,
                  p->done + 1);
    if (loft_error_status())
        return;
    int i = p->count;
    p->done++;
    p->since_point++;
    p->loss[i] += (loss - p->loss[i]) / (double)p->since_point;
    p->accuracy[i] += (accuracy - p->accuracy[i]) / (double)p->since_point;
    p->iteration[i] = (double)p->done;
    p->seconds[i] = seconds_now() - p->started;
    show(p, p->seconds[i], p->loss[i], p->accuracy[i]);
    if (p->since_point * MOST_POINTS >= p->total || p->done == p->total) {
        p->count++;
        p->since_point = 0;
    }
}

static void write_metrics(FILE *file, const void *contents) {
    const progress *p = contents;
    fprintf(file, "iteration,seconds,loss%s\n", p->has_accuracy ? ",accuracy" : "");
    for (int i = 0; i < p->count; i++) {
        fprintf(file, "%.0f,%.3f,%.6g", p->iteration[i], p->seconds[i], p->loss[i]);
        if (p->has_accuracy)
            fprintf(file, ",%.2f", p->accuracy[i]);
        fputc('\n', file);
    }
}

void progress_save(const progress *p, const char *folder, const char *title) {
    write_file(folder, "metrics.csv", write_metrics, p);
    chart curve = {
        title,
        "iteration",
        p->has_accuracy ? "training accuracy, %" : "training loss",
        {{.x = p->iteration, .y = p->has_accuracy ? p->accuracy : p->loss, .count = p->count}}};
    write_file(folder, "curve.svg", write_chart, &curve);
}
