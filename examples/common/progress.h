/* A training run's progress: on standard error as it goes, and as files at its end. */
#ifndef EXAMPLES_PROGRESS_H
#define EXAMPLES_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_POINTS = 200
};

/* Each point is the mean since the one before. */
typedef struct progress {
    int64_t total, done, since_point;
    bool has_accuracy;
    double started, last_shown;
    int count;
    double iteration[MOST_POINTS], loss[MOST_POINTS + 1], accuracy[MOST_POINTS + 1],
        seconds[MOST_POINTS];
} progress;

double seconds_now(void);

void progress_start(progress *p, int64_t iterations, bool has_accuracy);

/* Counts one iteration. The accuracy is in percent. A loss that is not finite is an error. */
void progress_step(progress *p, double loss, double accuracy);

/* Writes metrics.csv and curve.svg. */
void progress_save(const progress *p, const char *folder, const char *title);

#endif
