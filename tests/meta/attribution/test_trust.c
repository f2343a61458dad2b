/* The review of a run, and the check by retraining. */
#include "meta/attribution/problem.h"
#include "meta/cases.h"

START_TEST(a_smooth_run_predicts_its_retrainings) {
    LOFT_SCOPE(scope);
    problem p = make_problem("sgd", 0.005);
    p.is_noisy = true;
    loft_attribution run = run_of(&p);
    loft_scores scores = loft_attribute(&run);
    loft_review review = loft_attribution_review(&run, scores);
    ck_assert_double_gt(review.smoothness, 0.99);
    ck_assert_str_eq(review.warning, "");
    loft_changes changes = loft_attribution_check(&run, scores, NULL);
    ck_assert_int_eq(loft_size(changes.actual, 0), 20);
    EXPECT_VALUES(loft_attribution_lds(changes), 0.02, 1, 1, 1);
}
END_TEST

START_TEST(a_check_drops_what_its_key_says) {
    LOFT_SCOPE(scope);
    problem p = make_problem("adam", 0.05);
    loft_attribution run = run_of(&p);
    loft_scores scores = loft_attribute(&run);
    loft_key key = loft_key_from(4);
    loft_changes changes = loft_attribution_check(
        &run, scores,
        LOFT_OPTIONS(loft_retrainings, .count = 2, .first = 6, .share = 0.2, .key = key));
    loft_tensor five = loft_slice(loft_permutation(loft_key_fold(key, 7), EXAMPLES), 0, 0, 5, 1);
    loft_tensor dropped =
        loft_sum_over(loft_one_hot(five, EXAMPLES, LOFT_F64), LOFT_DIMS(0), false);
    loft_tensor retrained = loft_retrain(&run, loft_add_scalar(loft_neg(dropped), 1));
    EXPECT_CLOSE(loft_select(changes.actual, 0, 1), loft_sub(retrained, scores.values), 1e-14);
    EXPECT_CLOSE(loft_select(changes.predicted, 0, 1),
                 loft_neg(loft_matmul(scores.scores, dropped)), 1e-14);
    EXPECT_ERROR(loft_attribution_check(&run, scores, LOFT_OPTIONS(loft_retrainings, .share = 2)),
                 ARGUMENT, "a share of 2");
    run.measurements = 2;
    EXPECT_ERROR(loft_attribution_check(&run, scores, NULL), SHAPE,
                 "the values have the shape [3]");
}
END_TEST

/* By column: ranks 1 2 3 4 against 1 3 2 4; against a tie, 1.5 1.5 3 4; and against a constant. */
START_TEST(the_lds_is_a_correlation_of_ranks) {
    LOFT_SCOPE(scope);
    loft_tensor predicted = loft_expand(COLUMN(-1, 0, 2, 900), LOFT_DIMS(4, 3));
    loft_tensor actual =
        loft_reshape(VECTOR(1, 5, 7, 30, 5, 7, 20, 6, 7, 31, 9, 7), LOFT_DIMS(4, 3));
    loft_tensor lds = loft_attribution_lds((loft_changes){predicted, actual});
    EXPECT_VALUES(loft_slice(lds, 0, 0, 2, 1), 1e-15, 0.8, sqrt(0.9));
    ck_assert(isnan(loft_item(loft_select(lds, 0, 2))));
}
END_TEST

/* Each element takes the steps w -> w + rate cos w, which are chaotic at a rate of 5. */
static loft_tensor waves(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    (void)step, (void)rows, (void)user;
    return loft_unsqueeze(loft_neg(loft_sum(loft_sin(fast(inner)))), 0);
}

/* The second never moves. */
static loft_tensor size_of_weights(loft_inner inner, int64_t index, void *user) {
    (void)user;
    loft_tensor size = loft_mean(loft_square(fast(inner)));
    return index == 0 ? size : loft_tanh(loft_add_scalar(size, 100));
}

static const struct {
    const char *name;
    double rate;
    int64_t steps, measurements;
    const char *warning;
} doubts[] = {{"rough", 5, 4, 1, "not smooth, so the scores may predict badly"},
              {"chaotic", 5, 40, 1, "measurement 0 are orders of magnitude above its value. Lower"},
              {"saturated", 0.1, 3, 2, "Measurement 1 has saturated (1 in all)"}};

ROW_TEST(a_review_names_what_is_wrong, doubts) {
    LOFT_SCOPE(scope);
    const loft_attribution *run = LOFT_OPTIONS(
        loft_attribution, .params = table_of_one("w", randn(1, LOFT_DIMS(200))),
        .optim = loft_sgd(LOFT_NO_PARAMS, row->rate), .losses = waves, .measure = size_of_weights,
        .examples = 1, .measurements = row->measurements, .steps = row->steps, .batch = 1);
    loft_review review = loft_attribution_review(run, loft_attribute(run));
    EXPECT_OK();
    EXPECT_TEXT(review.warning, row->warning);
    ck_assert(review.is_chaotic == (row->steps == 40));
    ck_assert((review.smoothness < 0.98) == (row->rate > 1));
    ck_assert_double_eq(loft_item(loft_sum(loft_cast(review.saturated, LOFT_F64))),
                        (double)row->measurements - 1);
}
END_TEST

START_TEST(a_run_that_diverges_has_no_smoothness) {
    LOFT_SCOPE(scope);
    problem p = make_problem("sgd", 1e100);
    loft_attribution run = run_of(&p);
    loft_review review = loft_attribution_review(&run, (loft_scores){0});
    EXPECT_OK();
    ck_assert(isnan(review.smoothness));
    EXPECT_TEXT(review.warning, "a training has diverged");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_smooth_run_predicts_its_retrainings);
    tcase_add_test(tests, a_check_drops_what_its_key_says);
    tcase_add_test(tests, the_lds_is_a_correlation_of_ranks);
    ADD_ROWS(tests, a_review_names_what_is_wrong);
    tcase_add_test(tests, a_run_that_diverges_has_no_smoothness);
}
