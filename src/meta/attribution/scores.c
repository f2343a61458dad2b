/* The scores: the Jacobian of the measurements for each step's weights, added up by source. */
#include "core/graph/scope.h"
#include "meta/attribution/training.h"
#include "meta/tasks/ranks.h"
#include "meta/unroll/jacobian.h"

#include "loft/tensor.h"

#include <inttypes.h>
#include <math.h>

typedef struct scoring {
    lf_training training;
    double *values, *scores; /* [K], and straight after them [K, sources] */
} scoring;

static int64_t window_start(const lf_plan *plan) {
    return plan->run.steps - plan->run.window;
}

static loft_tensor take_step(loft_inner inner, int64_t index, void *user) {
    (void)inner;
    lf_training *t = &((scoring *)user)->training;
    lf_train_step(t, window_start(t->plan) + index);
    return LOFT_NONE;
}

static loft_tensor measure(loft_inner inner, int64_t row, void *user) {
    (void)inner;
    const scoring *s = user;
    loft_tensor value = lf_measure(&s->training, row);
    s->values[row] = loft_item(value);
    if (!isfinite(s->values[row]))
        LF_FAIL(NONFINITE,
                "the training diverged, and measurement %" PRId64
                " is not finite: lower the rate, and check that the data is finite",
                row);
    return value;
}

static void add_to_scores(int64_t row, loft_tensor grad, void *user) {
    const scoring *s = user;
    const lf_training *t = &s->training;
    double *scores = s->scores + row * t->plan->sources;
    const double *terms = lf_doubles_of(grad, loft_shape(grad), "gradients");
    for (size_t i = 0; terms && i < t->sources.count; i++)
        scores[t->sources.items[i]] += terms[i];
}

static void check_finite(const lf_plan *plan, const double *scores) {
    for (int64_t i = 0; i < plan->run.measurements * plan->sources && !lf_status(); i++)
        if (!isfinite(scores[i]))
            LF_FAIL(NONFINITE,
                    "the run is chaotic, and a score of measurement %" PRId64 " is not finite: "
                    "lower the rate, give Adam an eps_root, or score only a last window",
                    i / plan->sources);
}

static void report_progress(double share, void *user) {
    const loft_attribution *run = &((const scoring *)user)->training.plan->run;
    LF_CALLBACK(frame);
    if (run->progress)
        run->progress(share, run->user);
}

/* For the measurements from `first` to before `end`. */
static void find_scores(const lf_plan *plan, double *results, int64_t first, int64_t end) {
    const loft_attribution *run = &plan->run;
    scoring s = {lf_training_open(plan, NULL, LOFT_SECOND_ORDER)};
    s.values = results;
    s.scores = results + run->measurements;
    for (int64_t step = 0; step < window_start(plan) && !lf_status(); step++) {
        lf_train_step(&s.training, step);
        loft_inner_truncate(s.training.inner);
    }
    loft_unroll unroll = {
        sizeof unroll,      take_step, &s, .steps = run->window, .states = run->window + 1,
        .bytes = run->bytes};
    lf_run_jacobian(s.training.inner, &(lf_jacobian){unroll, &s.training.leaf, first, end, measure,
                                                     add_to_scores, report_progress});
    lf_training_close(&s.training);
    check_finite(plan, s.scores);
}

/* Each rank has its own rows among zeros. Added as integers, they arrive bit for bit. */
static void gather_from_ranks(double *results, int64_t count) {
    lf_meeting meeting = {loft_key_from((uint64_t)count).state};
    if (lf_meet(&meeting))
        lf_sum_over_ranks(LOFT_I64, results, count);
    else
        lf_adopt_error(&meeting.error);
}

loft_scores loft_attribute(const loft_attribution *run) {
    LF_GUARDED_FRAME(frame);
    lf_frame_open(&frame, __func__);
    loft_ranks ranks = lf_is_spread(run) ? lf_ranks() : (loft_ranks){.count = 1};
    lf_plan plan;
    int64_t K = lf_read_plan(&plan, run) ? plan.run.measurements : 0;
    int64_t count = K * (1 + plan.sources);
    double *results = lf_status() ? NULL : LF_SCOPED_ARRAY(double, count);
    /* Rounding up gives the first rank a share, since it is the one that shows progress. */
    int64_t first = (K * ranks.rank + ranks.count - 1) / ranks.count;
    int64_t end = (K * (ranks.rank + 1) + ranks.count - 1) / ranks.count;
    if (results && first < end)
        find_scores(&plan, results, first, end);
    if (ranks.count > 1)
        gather_from_ranks(results, count);
    if (!results)
        return (loft_scores){0};
    loft_tensor values = loft_from_data(LOFT_F64, LOFT_DIMS(K), results);
    loft_tensor scores = loft_from_data(LOFT_F64, lf_shape_of_scores(&plan), results + K);
    values = LF_RESULT(frame, values);
    scores = LF_RESULT(frame, scores);
    return lf_status() ? (loft_scores){0} : (loft_scores){values, scores};
}
