/* The parts of an episode that every algorithm uses: stepping, predicting and scoring. */
#include "core/graph/scope.h"
#include "meta/algorithms/algorithm.h"

static void take_step(lf_episode *e) {
    LF_CALLBACK(frame);
    lf_enter(frame.outer.function);
    loft_params before = e->in_place;
    e->algorithm->step(e);
    e->in_place = LF_TABLE_RESULT(frame, e->in_place);
    loft_release(before);
}

void lf_adapt(lf_episode *e, int64_t steps) {
    for (int64_t step = 0; step < steps && !lf_status(); step++)
        take_step(e);
}

loft_tensor lf_episode_forward(const lf_episode *e, loft_tensor x, loft_norm_mode norm) {
    return loft_inner_forward_with(
        e->inner, &x, 1, LOFT_OPTIONS(loft_forward_options, .params = e->in_place, .norm = norm));
}

static loft_tensor loss_of(const lf_episode *e, loft_tensor prediction, loft_tensor target) {
    LF_CALLBACK(frame);
    return lf_status() ? LOFT_NONE : LF_RESULT(frame, e->options.loss(prediction, target));
}

loft_tensor lf_support_loss(const lf_episode *e) {
    return loss_of(e, lf_episode_forward(e, e->support_x, LOFT_NORM_BATCH), e->support_y);
}

loft_tensor lf_predict_queries(const lf_episode *e) {
    if (e->options.norm != LOFT_QUERY_NORM_SUPPORT)
        return lf_episode_forward(e, e->query_x, LOFT_NORM_BATCH);
    loft_release(lf_episode_forward(e, e->support_x, LOFT_NORM_SUPPORT));
    return lf_episode_forward(e, e->query_x, LOFT_NORM_FROZEN);
}

loft_meta_result lf_score_queries(const lf_episode *e) {
    loft_tensor prediction = lf_predict_queries(e);
    return (loft_meta_result){prediction, loss_of(e, prediction, e->query_y)};
}
