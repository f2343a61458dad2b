/* Scores against arithmetic and real retraining, and what they cost. */
#include "meta/attribution/problem.h"
#include "meta/cases.h"

static loft_tensor pulls(loft_inner inner, int64_t step, loft_tensor rows, void *targets) {
    (void)step;
    loft_tensor y = loft_index_select(*(loft_tensor *)targets, 0, rows);
    return loft_mul_scalar(loft_square(loft_sub(fast(inner), y)), 0.5);
}

static loft_tensor power_of_weight(loft_inner inner, int64_t index, void *user) {
    (void)user;
    return loft_pow_scalar(fast(inner), (double)index + 1);
}

/* At a rate of 0.5, w goes from 0 to (2 + 4) / 4 = 1.5 and then to 1.5 + (8 - 1.5) / 2 = 4.75. The
 * second step halves what the first did. No step has the fourth example. */
static const struct {
    const char *name;
    int64_t window;
    double scores[4];
} by_hand[] = {{"the whole run", 0, {0.25, 0.5, 3.25, 0}}, {"the last step", 1, {0, 0, 3.25, 0}}};

ROW_TEST(two_steps_give_the_scores_of_arithmetic, by_hand) {
    LOFT_SCOPE(scope);
    loft_tensor targets = VECTOR(2, 4, 8, 16);
    loft_scores got = loft_attribute(LOFT_OPTIONS(
        loft_attribution, .params = table_of_one("w", scalar(0)),
        .optim = loft_sgd(LOFT_NO_PARAMS, 0.5), .losses = pulls, .measure = power_of_weight,
        .user = &targets, .examples = 4, .measurements = 2, .window = row->window,
        .order = loft_reshape(LABELS(0, 1, 2, -1), LOFT_DIMS(2, 2))));
    loft_tensor of_w = loft_from_data(LOFT_F64, LOFT_DIMS(4), row->scores);
    EXPECT_VALUES(got.values, 1e-15, 4.75, 4.75 * 4.75);
    EXPECT_CLOSE(got.scores, loft_mul(COLUMN(1, 2 * 4.75), of_w), 1e-15);
}
END_TEST

static const struct {
    const char *name, *rule;
    int64_t bytes, window, tokens;
    bool has_groups, is_noisy;
    loft_inner_options context;
} runs[] = {{"sgd", "sgd"},
            {"sgd under a budget", "sgd", .bytes = 30000},
            {"adam", "adam"},
            {"adam under a budget", "adam", .bytes = 30000},
            {"a window", "adam", .bytes = 30000, .window = 5},
            {"groups", "sgd", .has_groups = true},
            {"tokens", "adamw", .tokens = 3},
            {"default keys", "sgd", .is_noisy = true},
            {"clipping, and a frozen layer", "sgd",
             .context = {sizeof(loft_inner_options), .adapt = "3.*", .clip_norm = 0.5}}};

ROW_TEST(scores_match_a_central_difference_of_retraining, runs) {
    LOFT_SCOPE(scope);
    problem p = make_problem(row->rule, 0.05);
    p.is_noisy = row->is_noisy;
    loft_attribution run = run_of(&p);
    run.bytes = row->bytes;
    run.window = row->window;
    run.tokens = row->tokens;
    run.context = row->context.size ? &row->context : NULL;
    if (row->has_groups)
        run.groups =
            loft_cast(loft_div_scalar(loft_cast(loft_arange(EXAMPLES), LOFT_F64), 5), LOFT_I64);
    loft_tensor before = loft_params_flatten(loft_module_params(p.model));
    loft_scores got = loft_attribute(&run);
    EXPECT_OK();
    ck_assert_int_eq(loft_numel(got.scores),
                     QUERIES * (row->has_groups ? 5 : EXAMPLES * (row->tokens + !row->tokens)));
    loft_tensor direction = randn(9, loft_shape(loft_select(got.scores, 0, 0)));
    const double h = 1e-5;
    loft_tensor up = loft_retrain(&run, loft_add_scalar(loft_mul_scalar(direction, h), 1));
    loft_tensor down = loft_retrain(&run, loft_add_scalar(loft_mul_scalar(direction, -h), 1));
    loft_tensor slopes = loft_matmul(loft_flatten(got.scores, 1), loft_flatten(direction, 0));
    EXPECT_VALUES(loft_div(slopes, loft_div_scalar(loft_sub(up, down), 2 * h)), 1e-6, 1, 1, 1);
    EXPECT_CLOSE(got.values, loft_retrain(&run, LOFT_NONE), 1e-13);
    EXPECT_CLOSE(loft_params_flatten(loft_module_params(p.model)), before, 0);
    ck_assert_int_eq(loft_optim_steps(p.optim), 0);
}
END_TEST

typedef struct counted {
    problem problem;
    int64_t steps_run, visits[EXAMPLES];
    double share;
} counted;

static loft_tensor counted_losses(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    counted *c = user;
    c->steps_run++;
    ck_assert(loft_numel(rows) == 5 || loft_numel(rows) == 6);
    for (int64_t i = 0; i < loft_numel(rows); i++)
        c->visits[(int64_t)loft_item(loft_select(rows, 0, i))]++;
    return training_losses(inner, step, rows, &c->problem);
}

static void note_progress(double share, void *user) {
    counted *c = user;
    ck_assert_double_ge(share, c->share);
    c->share = share;
}

START_TEST(measurements_share_one_sweep_of_even_batches) {
    LOFT_SCOPE(scope);
    counted c = {make_problem("sgd", 0.05)};
    loft_attribution run = run_of(&c.problem);
    run.losses = counted_losses;
    run.progress = note_progress;
    loft_attribute(&run);
    EXPECT_OK();
    ck_assert_int_eq(c.steps_run, 2 * run.steps);
    for (int i = 0; i < EXAMPLES; i++)
        ck_assert_int_eq(c.visits[i], 6); /* three epochs, there and back */
    ck_assert_double_eq(c.share, 1);
}
END_TEST

START_TEST(the_bits_depend_on_the_key_and_not_on_threads_or_the_budget) {
    LOFT_SCOPE(scope);
    problem p = make_problem("adam", 0.05);
    loft_attribution run = run_of(&p);
    loft_set_threads(1);
    loft_tensor alone = loft_attribute(&run).scores;
    loft_set_threads(3);
    for (run.bytes = 0; run.bytes < 200000; run.bytes = 2 * run.bytes + 15000)
        EXPECT_CLOSE(loft_attribute(&run).scores, alone, 0);
    loft_module_set_recompute(p.model, NULL, true);
    EXPECT_CLOSE(loft_attribute(&run).scores, alone, 1e-12);
    loft_module_set_recompute(p.model, NULL, false);
    run.key = loft_key_from(1);
    EXPECT_APART(loft_attribute(&run).scores, alone, 1e-3);
}
END_TEST

static loft_tensor wide_losses(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    (void)step, (void)user;
    return loft_mul(loft_sum(loft_sin(fast(inner))), loft_cast(rows, LOFT_F64));
}

static loft_tensor wide_measure(loft_inner inner, int64_t index, void *user) {
    (void)user;
    return miss(fast(inner), (double)index);
}

/* A state is 32 KiB, so neither all the steps' nor all the measurements' fit. */
START_TEST(many_steps_and_measurements_stay_within_the_budget) {
    LOFT_SCOPE(scope);
    loft_set_threads(1);
    loft_attribution run = {sizeof run,
                            .params = table_of_one("w", randn(1, LOFT_DIMS(4096))),
                            .optim = loft_sgd(LOFT_NO_PARAMS, 0.01),
                            .losses = wide_losses,
                            .measure = wide_measure,
                            .examples = 4,
                            .measurements = 33,
                            .batch = 2,
                            .bytes = 1 << 20};
    for (run.steps = 4; run.steps <= 40; run.steps *= 10) {
        int64_t before = loft_live_bytes();
        loft_memory_reset_peak();
        loft_attribute(&run);
        EXPECT_OK();
        ck_assert_int_le(loft_memory_snapshot().live.peak_bytes - before, run.bytes);
    }
    run.bytes = 1 << 16;
    EXPECT_ERROR(loft_attribute(&run), MEMORY, "a budget of 65536 bytes is too small");
}
END_TEST

static loft_tensor mean_loss(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    return loft_mean(training_losses(inner, step, rows, user));
}

static loft_tensor drifting_losses(loft_inner inner, int64_t step, loft_tensor rows, void *user) {
    static int calls;
    return loft_mul_scalar(training_losses(inner, step, rows, user), 1 + 0.01 * calls++);
}

static loft_tensor detached_loss(loft_inner inner, int64_t index, void *user) {
    return loft_detach(query_loss(inner, index, user));
}

static loft_tensor two_numbers(loft_inner inner, int64_t index, void *user) {
    return loft_mul(query_loss(inner, index, user), VECTOR(1, 2));
}

/* It is 0, with an infinite slope. */
static loft_tensor cusp(loft_inner inner, int64_t index, void *user) {
    loft_tensor loss = query_loss(inner, index, user);
    return loft_sqrt(loft_sub(loss, loft_detach(loss)));
}

static void stop_halfway(double share, void *user) {
    (void)user;
    if (share > 0.5)
        loft_fail(LOFT_ERROR_IO, "user", "halfway");
}

/* The run with one field changed must fail. */
#define EXPECT_REFUSED(field, value, status, text)                                                 \
    do {                                                                                           \
        loft_attribution changed = run;                                                            \
        changed.field = value;                                                                     \
        EXPECT_ERROR(loft_attribute(&changed), status, text);                                      \
    } while (0)

START_TEST(bad_runs_are_refused_by_name) {
    LOFT_SCOPE(scope);
    problem p = make_problem("sgd", 0.05);
    loft_attribution run = run_of(&p);
    EXPECT_ERROR(loft_attribute(NULL), ARGUMENT, "needs both functions");
    EXPECT_REFUSED(params, loft_module_params(p.model), ARGUMENT, "and not both");
    EXPECT_REFUSED(batch, 0, ARGUMENT, "`batch` is 0");
    EXPECT_REFUSED(examples, INT64_MAX, ARGUMENT, "over the limit");
    EXPECT_REFUSED(window, 13, ARGUMENT, "longer than the run's 12");
    EXPECT_REFUSED(groups, LABELS(0, 1), SHAPE, "not one for each of 23");
    EXPECT_REFUSED(groups, loft_neg(loft_arange(EXAMPLES)), INDEX, "`groups` has -1");
    EXPECT_REFUSED(tokens, 1, SHAPE, "up to 1 tokens");
    EXPECT_REFUSED(order, LABELS(0), ARGUMENT, "leave out `steps`");
    EXPECT_REFUSED(losses, mean_loss, SHAPE, "leave out the mean");
    EXPECT_REFUSED(losses, drifting_losses, GRADIENT, "did not repeat itself");
    EXPECT_REFUSED(measure, detached_loss, GRADIENT, "measurement 0 has no gradient");
    EXPECT_REFUSED(measure, two_numbers, SHAPE, "measurement 0 has the shape [2]");
    EXPECT_REFUSED(measure, cusp, NONFINITE, "a score of measurement 0 is not finite");
    EXPECT_REFUSED(progress, stop_halfway, IO, "halfway");
    EXPECT_ERROR(loft_retrain(&run, VECTOR(1)), SHAPE, "the weights have the shape [1], not [23]");
    p.lr = 1e100;
    EXPECT_ERROR(loft_attribute(&run), NONFINITE, "the training diverged");
    run.steps = run.batch = 0;
    EXPECT_REFUSED(order, LABELS(0), SHAPE, "not [steps, batch]");
    EXPECT_REFUSED(order, COLUMN(0), DTYPE, "not int64");
    EXPECT_REFUSED(order, loft_unsqueeze(LABELS(23), 0), INDEX, "`order` has 23");
    EXPECT_REFUSED(order, loft_unsqueeze(LABELS(-1, 0), 0), ARGUMENT, "starts with padding");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, two_steps_give_the_scores_of_arithmetic);
    ADD_ROWS(tests, scores_match_a_central_difference_of_retraining);
    tcase_add_test(tests, measurements_share_one_sweep_of_even_batches);
    tcase_add_test(tests, the_bits_depend_on_the_key_and_not_on_threads_or_the_budget);
    tcase_add_test(tests, many_steps_and_measurements_stay_within_the_budget);
    tcase_add_test(tests, bad_runs_are_refused_by_name);
}
