/* A training run's progress: on standard error as it goes, and as files at its end. */
#ifndef EXAMPLES_PROGRESS_H
#define EXAMPLES_PROGRESS_H

#include "common/clock.h"
#include "common/plot.h"
#include "loft/checkpoint.h"

enum {
    MOST_POINTS = 200
};

/* Each point is the mean since the one before. */
typedef struct progress {
    int64_t total, done, since_point, count;
    bool has_accuracy;
    double started, last_shown;
    double iteration[MOST_POINTS], loss[MOST_POINTS], accuracy[MOST_POINTS], seconds[MOST_POINTS];
    const char *validation_name;    /* for the legend; null if the run has no validation */
    double validation[MOST_POINTS]; /* accuracy at the point's end, or NaN */
} progress;

void progress_start(progress *p, int64_t iterations, bool has_accuracy);

/* Makes the log a part of a checkpoint. After that has been loaded, progress_resume carries on
 * toward a total that can be new. It is false if what was loaded is no log. */
void progress_add_to(progress *p, loft_checkpoint *checkpoint);
bool progress_resume(progress *p, int64_t iterations);

/* Counts one iteration. The accuracy is in percent. The run has diverged if it or the loss is not
 * finite. */
void progress_step(progress *p, double loss, double accuracy);

/* Whether the iteration just counted is one of the twenty or so that are validated; and its
 * accuracy then, in percent. */
bool is_validation_due(const progress *p);
void progress_validate(progress *p, double accuracy);

/* Records the error of a training run in which `what` is not finite. */
void refuse_divergence(int64_t iteration, const char *what);

/* Prints "`what` done/total" now and then. `last_shown` starts at seconds_now(). */
void show_count(const char *what, int64_t done, int64_t total, double *last_shown);

/* The training curve, with the validation's beside it. It borrows the log and `room`. */
chart progress_chart(const progress *p, const char *title, double room[2][MOST_POINTS]);

/* Writes metrics.csv and curve.svg, and validation.csv if there is any. */
void progress_save(const progress *p, const char *folder, const char *title);

#endif
