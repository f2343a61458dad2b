#include "common/progress.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

void progress_start(progress *p, int64_t iterations, bool has_accuracy) {
    *p = (progress){.total = iterations, .has_accuracy = has_accuracy, .started = seconds_now()};
    for (int i = 0; i < MOST_POINTS; i++)
        p->validation[i] = NAN;
}

void progress_add_to(progress *p, loft_checkpoint *checkpoint) {
    loft_checkpoint_add_values(checkpoint, "iteration", LOFT_I64, &p->done, 1);
    loft_checkpoint_add_values(checkpoint, "log.total", LOFT_I64, &p->total, 1);
    loft_checkpoint_add_values(checkpoint, "log.points", LOFT_I64, &p->count, 1);
    loft_checkpoint_add_values(checkpoint, "log.since_point", LOFT_I64, &p->since_point, 1);
    loft_checkpoint_add_values(checkpoint, "log.iteration", LOFT_F64, p->iteration, MOST_POINTS);
    loft_checkpoint_add_values(checkpoint, "log.seconds", LOFT_F64, p->seconds, MOST_POINTS);
    loft_checkpoint_add_values(checkpoint, "log.loss", LOFT_F64, p->loss, MOST_POINTS);
    loft_checkpoint_add_values(checkpoint, "log.accuracy", LOFT_F64, p->accuracy, MOST_POINTS);
}

bool progress_resume(progress *p, int64_t iterations) {
    if (p->count < 0 || p->since_point < 0 || p->since_point > p->done || p->count > p->done ||
        p->count > MOST_POINTS - (p->since_point > 0))
        return false;
    int64_t points = p->count + (p->since_point > 0);
    p->total = iterations;
    p->started = seconds_now() - (points > 0 ? p->seconds[points - 1] : 0);
    if (p->done == p->total) {
        p->count = points;
        p->since_point = 0;
    }
    return true;
}

/* Only a run that has been lengthened fills the log. Each pair of points becomes one. */
static void make_room(progress *p) {
    double before = 0;
    for (int i = 0, first = 0; first < MOST_POINTS; i++, first += 2) {
        double end = p->iteration[first + 1], share = (end - p->iteration[first]) / (end - before);
        p->loss[i] = p->loss[first] + share * (p->loss[first + 1] - p->loss[first]);
        p->accuracy[i] = p->accuracy[first] + share * (p->accuracy[first + 1] - p->accuracy[first]);
        p->seconds[i] = p->seconds[first + 1];
        p->validation[i] = p->validation[first + 1];
        p->iteration[i] = end;
        before = end;
    }
    p->count = MOST_POINTS / 2;
}

static bool is_terminal(void) {
    static int answer = -1;
    if (answer < 0)
        answer = isatty(STDERR_FILENO);
    return answer;
}

/* A terminal gets one line that changes, and a log a line every few seconds. */
static bool is_due(double seconds_since_shown) {
    return seconds_since_shown >= (is_terminal() ? 0.2 : 5);
}

void show_count(const char *what, int64_t done, int64_t total, double *last_shown) {
    if (done == total && is_terminal())
        fputs("\033[K", stderr);
    if (done == total || !is_due(seconds_now() - *last_shown))
        return;
    *last_shown = seconds_now();
    fprintf(stderr, "%s %" PRId64 "/%" PRId64 "%c", what, done, total, is_terminal() ? '\r' : '\n');
}

static void show(progress *p, double elapsed, double loss, double accuracy) {
    if (p->done < p->total && !is_due(elapsed - p->last_shown))
        return;
    p->last_shown = elapsed;
    double rate = (double)p->done / elapsed;
    int64_t left = (int64_t)((double)(p->total - p->done) / rate + 0.5);
    fprintf(stderr, "%siteration %" PRId64 "/%" PRId64 "  loss %.4f",
            is_terminal() ? "\r\033[K" : "", p->done, p->total, loss);
    if (p->has_accuracy)
        fprintf(stderr, "  accuracy %.1f%%", accuracy);
    for (int64_t i = p->count - 1; i >= 0; i--) {
        if (!isnan(p->validation[i])) {
            fprintf(stderr, "  validation %.1f%%", p->validation[i]);
            break;
        }
    }
    fprintf(stderr, "  %.1f it/s  ", rate);
    if (left >= 3600)
        fprintf(stderr, "%" PRId64 " h %02" PRId64 " min", left / 3600, left / 60 % 60);
    else
        fprintf(stderr, "%" PRId64 ":%02" PRId64, left / 60, left % 60);
    fprintf(stderr, " left%s", is_terminal() && p->done < p->total ? "" : "\n");
}

void refuse_divergence(int64_t iteration, const char *what) {
    loft_fail(LOFT_ERROR_NONFINITE, "training",
              "it diverged, and at iteration %" PRId64
              " %s is not finite: lower the learning rates",
              iteration, what);
}

void progress_step(progress *p, double loss, double accuracy) {
    if (!isfinite(loss))
        refuse_divergence(p->done + 1, "the loss");
    else if (!isfinite(accuracy))
        refuse_divergence(p->done + 1, "the model's output");
    if (loft_error_status())
        return;
    if (p->count == MOST_POINTS)
        make_room(p);
    assert(p->count < MOST_POINTS);
    int64_t i = p->count;
    p->done++;
    p->since_point++;
    p->loss[i] += (loss - p->loss[i]) / (double)p->since_point;
    p->accuracy[i] += (accuracy - p->accuracy[i]) / (double)p->since_point;
    p->validation[i] = NAN;
    p->iteration[i] = (double)p->done;
    p->seconds[i] = seconds_now() - p->started;
    show(p, p->seconds[i], p->loss[i], p->accuracy[i]);
    if (p->since_point * MOST_POINTS >= p->total || p->done == p->total) {
        p->count++;
        p->since_point = 0;
    }
}

bool is_validation_due(const progress *p) {
    const int points_between = 10;
    return p->validation_name && p->since_point == 0 && p->count >= points_between &&
           (p->count % points_between == 0 || p->done == p->total) && !loft_error_status();
}

void progress_validate(progress *p, double accuracy) {
    assert(p->count > 0);
    p->validation[p->count - 1] = accuracy;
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

chart progress_chart(const progress *p, const char *title, double room[2][MOST_POINTS]) {
    series validation = {p->validation_name, room[0], room[1]};
    for (int i = 0; i < p->count; i++) {
        if (isnan(p->validation[i]))
            continue;
        room[0][validation.count] = p->iteration[i];
        room[1][validation.count++] = p->validation[i];
    }
    series training = {NULL, p->iteration, p->has_accuracy ? p->accuracy : p->loss, (int)p->count};
    if (validation.count == 0)
        return (chart){title,
                       "iteration",
                       p->has_accuracy ? "training accuracy, %" : "training loss",
                       {training}};
    training.name = "training";
    return (chart){title, "iteration", "accuracy, %", {training, validation}};
}

static void write_validation(FILE *file, const void *contents) {
    const series *validation = contents;
    fputs("iteration,accuracy\n", file);
    for (int i = 0; i < validation->count; i++)
        fprintf(file, "%.0f,%.2f\n", validation->x[i], validation->y[i]);
}

void progress_save(const progress *p, const char *folder, const char *title) {
    double room[2][MOST_POINTS];
    chart curve = progress_chart(p, title, room);
    write_file(folder, "metrics.csv", write_metrics, p);
    write_file(folder, "curve.svg", write_chart, &curve);
    if (curve.lines[1].count > 0)
        write_file(folder, "validation.csv", write_validation, &curve.lines[1]);
}
