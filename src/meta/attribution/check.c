/* Checking scores against real retraining. */
#include "core/base/options.h"
#include "core/graph/scope.h"
#include "meta/attribution/training.h"

#include "loft/ops.h"
#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

typedef struct check {
    lf_plan plan;
    loft_retrainings options;
    const double *values, *scores;
    int64_t dropped;
} check;

/* Returns [2, K]: the predicted changes, and the actual ones. */
static loft_tensor retrain_without_some(loft_task *task, void *user) {
    const check *c = user;
    int64_t S = c->plan.sources, K = c->plan.run.measurements;
    int64_t number = c->options.first + loft_task_index(task);
    int64_t *shuffled = LF_SCOPED_ARRAY(int64_t, S);
    double *weights = LF_SCOPED_ARRAY(double, S), *predicted = LF_SCOPED_ARRAY(double, 2 * K);
    loft_tensor permutation = loft_permutation(loft_key_fold(c->options.key, (uint64_t)number), S);
    if (!shuffled || !weights || !predicted || loft_read(permutation, LOFT_I64, shuffled, S))
        return LOFT_NONE;
    for (int64_t i = 0; i < S; i++)
        weights[shuffled[i]] = i >= c->dropped;
    double *actual = predicted + K;
    lf_retrain(&c->plan, weights, actual, NULL);
    for (int64_t k = 0; k < K; k++) {
        for (int64_t i = 0; i < c->dropped; i++)
            predicted[k] -= c->scores[k * S + shuffled[i]];
        actual[k] -= c->values[k];
        if (!isfinite(actual[k]))
            LF_FAIL(NONFINITE,
                    "the run is chaotic: retraining %" PRId64 " has diverged, so lower the rate",
                    number);
    }
    return loft_from_data(LOFT_F64, LOFT_DIMS(2, K), predicted);
}

static void read_check(check *c, loft_scores scores, const loft_retrainings *options) {
    loft_retrainings *own = &c->options;
    if (!lf_read_options(own, sizeof *own, options, __func__))
        return;
    if (own->count < 0 || own->first < 0 || own->count > INT64_MAX - own->first)
        LF_FAIL(ARGUMENT, "the retrainings' `count` or `first` is out of range");
    if (!(own->share >= 0 && own->share <= 1))
        LF_FAIL(ARGUMENT, "a share of %g is outside 0 to 1", own->share);
    if (lf_status())
        return;
    own->count = own->count ? own->count : 20;
    double share = own->share > 0 ? own->share : 0.01;
    c->dropped = llround(fmax(share * (double)c->plan.sources, 1));
    c->values = lf_doubles_of(scores.values, LOFT_DIMS(c->plan.run.measurements), "values");
    c->scores = lf_doubles_of(scores.scores, lf_shape_of_scores(&c->plan), "scores");
}

loft_changes loft_attribution_check(const loft_attribution *run, loft_scores scores,
                                    const loft_retrainings *options) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, __func__);
    check c = {0};
    if (lf_read_plan(&c.plan, run))
        read_check(&c, scores, options);
    loft_tensor both = lf_run_retrainings(run, c.options.count, retrain_without_some, &c);
    loft_tensor predicted = LF_RESULT(frame, loft_select(both, 1, 0));
    loft_tensor actual = LF_RESULT(frame, loft_select(both, 1, 1));
    return lf_status() ? (loft_changes){0} : (loft_changes){predicted, actual};
}

/* The ranks of x[0], x[stride], ... about their mean, with equal numbers sharing theirs. M is a
 * count of trainings, so comparing all pairs costs nothing beside those. */
static double centred_rank(const double *x, int64_t M, int64_t stride, int64_t m) {
    int64_t twice = 0;
    for (int64_t other = 0; other < M; other++)
        twice += (x[m * stride] > x[other * stride]) - (x[m * stride] < x[other * stride]);
    return (double)twice / 2;
}

static double rank_correlation(const double *x, const double *y, int64_t M, int64_t stride) {
    double xy = 0, xx = 0, yy = 0;
    for (int64_t m = 0; m < M; m++) {
        double of_x = centred_rank(x, M, stride, m), of_y = centred_rank(y, M, stride, m);
        xy += of_x * of_y;
        xx += of_x * of_x;
        yy += of_y * of_y;
    }
    return xx > 0 && yy > 0 ? xy / sqrt(xx * yy) : NAN;
}

loft_tensor loft_attribution_lds(loft_changes changes) {
    LF_FRAME_OR_RETURN(frame, LOFT_NONE);
    loft_dims shape = loft_shape(changes.predicted);
    if (shape.count != 2)
        LF_FAIL(SHAPE, "the changes have the shape %s, not [retrainings, measurements]",
                lf_dims_text(shape).text);
    const double *predicted = lf_doubles_of(changes.predicted, shape, "predicted changes");
    const double *actual = lf_doubles_of(changes.actual, shape, "actual changes");
    int64_t M = shape.at[0], K = shape.at[1];
    double *correlations = predicted && actual ? LF_SCOPED_ARRAY(double, K) : NULL;
    if (!correlations)
        return LOFT_NONE;
    for (int64_t k = 0; k < K; k++)
        correlations[k] = rank_correlation(predicted + k, actual + k, M, K);
    return LF_RESULT(frame, loft_from_data(LOFT_F64, LOFT_DIMS(K), correlations));
}
