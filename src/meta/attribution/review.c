/* Whether a run's scores can be trusted, from three trainings whose weights lie evenly along a
 * random line (Engstrom et al. 2025). */
#include "core/graph/scope.h"
#include "meta/attribution/training.h"

#include "loft/device.h"
#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

enum {
    POINTS = 3
};

#define SPACING 0.1 /* of the points, in standard deviations of a weight */
#define CHAOS 100   /* times a measurement's size: a predicted change that no smooth run gives */

#define REMEDIES                                                                                   \
    "Lower the rate, scale the logits down, use larger batches and smooth ops such as GELU, give " \
    "Adam an eps_root, or score only a last window. "

/* Returns the values [K], and then the trained weights. */
static loft_tensor train_at_point(loft_task *task, void *user) {
    const lf_plan *plan = user;
    loft_tensor direction = loft_normal(loft_key_fold(plan->run.key, LF_KEY_DIRECTION), LOFT_F64,
                                        plan->shape, 0, SPACING);
    loft_tensor point =
        loft_add_scalar(loft_mul_scalar(direction, (double)loft_task_index(task)), 1);
    const double *weights = lf_doubles_of(point, plan->shape, "weights");
    double *values = LF_SCOPED_ARRAY(double, plan->run.measurements);
    if (!weights || !values)
        return LOFT_NONE;
    loft_tensor parts[2];
    lf_retrain(plan, weights, values, &parts[1]);
    parts[0] = loft_to(loft_from_data(LOFT_F64, LOFT_DIMS(plan->run.measurements), values),
                       loft_device_of(parts[1]));
    return loft_concat(parts, 2, 0);
}

/* Of trained weights [3, P]: the share of their whole move that keeps its direction, less the share
 * that turns back. */
static double smoothness_of(loft_tensor trained) {
    loft_tensor start = loft_select(trained, 0, 0), middle = loft_select(trained, 0, 1);
    loft_tensor end = loft_select(trained, 0, 2);
    loft_tensor moved = loft_abs(loft_sub(end, start));
    loft_tensor keeps_on =
        loft_mul(loft_sign(loft_sub(middle, start)), loft_sign(loft_sub(end, middle)));
    double whole = loft_item(loft_sum(moved));
    if (!isfinite(loft_item(loft_sum(trained))))
        return NAN;
    return whole == 0 ? 1 : loft_item(loft_sum(loft_mul(moved, keeps_on))) / whole;
}

/* Some of the measurements. */
typedef struct finding {
    int64_t count, first;
} finding;

static void note(finding *f, int64_t k, bool is_found) {
    if (is_found && f->count++ == 0)
        f->first = k;
}

/* `values` is [3, K]. Rounding has swallowed the change of a saturated measurement. */
static finding find_saturated(const double *values, int64_t K, bool *saturated) {
    finding found = {0};
    for (int64_t k = 0; k < K; k++) {
        saturated[k] = values[k] == values[K + k] || values[K + k] == values[2 * K + k];
        note(&found, k, saturated[k]);
    }
    return found;
}

/* From one point to the next, the scores predict a change of about SPACING times their norm. */
static finding find_chaotic(const lf_plan *plan, const double *values, loft_tensor scores) {
    int64_t K = plan->run.measurements;
    const double *all = lf_doubles_of(scores, lf_shape_of_scores(plan), "scores");
    finding found = {0};
    for (int64_t k = 0; all && k < K; k++) {
        double squares = 0, size = 0;
        for (const double *score = all + k * plan->sources; score < all + (k + 1) * plan->sources;
             score++)
            squares += *score * *score;
        for (int point = 0; point < POINTS; point++)
            size = fmax(size, fabs(values[point * K + k]));
        note(&found, k, size > 0 && SPACING * sqrt(squares) > CHAOS * size);
    }
    return found;
}

static void write_warning(loft_review *review, finding chaotic, finding saturated) {
    char rough[400] = "", flat[200] = "";
    if (isnan(review->smoothness))
        snprintf(rough, sizeof rough, "The run is chaotic: a training has diverged. " REMEDIES);
    else if (chaotic.count > 0)
        snprintf(
            rough, sizeof rough,
            "The run is chaotic: its smoothness is %.3f, and the scores of measurement %" PRId64
            " are orders of magnitude above its value. " REMEDIES,
            review->smoothness, chaotic.first);
    else if (review->smoothness < LOFT_LEAST_SMOOTHNESS)
        snprintf(rough, sizeof rough,
                 "The training is not smooth, so the scores may predict badly: its smoothness is "
                 "%.3f, below 0.98. " REMEDIES,
                 floor(1000 * review->smoothness) / 1000);
    if (saturated.count > 0)
        snprintf(flat, sizeof flat,
                 "Measurement %" PRId64 " has saturated (%" PRId64
                 " in all): the examples' weights "
                 "do not move it, so its scores predict nothing. Measure log-odds, or train less. ",
                 saturated.first, saturated.count);
    int length = snprintf(review->warning, sizeof review->warning, "%s%s", rough, flat);
    if (length > 0)
        review->warning[length - 1] = '\0';
}

loft_review loft_attribution_review(const loft_attribution *run, loft_scores scores) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, __func__);
    lf_plan plan;
    int64_t K = lf_read_plan(&plan, run) ? plan.run.measurements : 0;
    loft_tensor points = lf_run_retrainings(run, POINTS, train_at_point, &plan);
    const double *values =
        lf_doubles_of(loft_slice(points, 1, 0, K, 1), LOFT_DIMS(POINTS, K), "values");
    bool *is_saturated = values ? LF_SCOPED_ARRAY(bool, K) : NULL;
    if (!is_saturated)
        return (loft_review){NAN};
    loft_review review = {smoothness_of(loft_slice(points, 1, K, INT64_MAX, 1))};
    finding chaotic = scores.scores.id ? find_chaotic(&plan, values, scores.scores) : (finding){0};
    review.is_chaotic = chaotic.count > 0 || isnan(review.smoothness);
    write_warning(&review, chaotic, find_saturated(values, K, is_saturated));
    review.saturated = LF_RESULT(frame, loft_from_data(LOFT_BOOL, LOFT_DIMS(K), is_saturated));
    return lf_status() ? (loft_review){NAN} : review;
}
