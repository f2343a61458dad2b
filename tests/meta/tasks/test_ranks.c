/* Spread batches. It runs alone, and on each of four ranks: see tests/mpi. */
#include "meta/attribution/problem.h"
#include "meta/cases.h"

typedef struct learner {
    loft_module model;
    loft_optim optim;
    loft_tensor scale;  /* not a leaf */
    loft_tensor narrow; /* float32 */
    loft_tensor rare;   /* only the last task reaches it */
    int64_t count;
} learner;

static loft_tensor maml_task(loft_task *task, void *user) {
    const learner *l = user;
    loft_tensor x = loft_normal(loft_task_key(task), LOFT_F64, LOFT_DIMS(3, 1, 6, 6), 0, 1);
    LOFT_INNER(inner, l->model, l->optim);
    loft_inner_step(inner, loft_cross_entropy(loft_inner_forward(inner, x), loft_arange(3)));
    loft_tensor loss = loft_cross_entropy(loft_inner_forward(inner, loft_neg(x)), loft_arange(3));
    loft_tensor factor =
        loft_mul(loft_mul(l->scale, loft_task_input(task, 0)), loft_cast(l->narrow, LOFT_F64));
    loft_backward(loft_mul(loss, factor));
    if (l->rare.id && loft_task_index(task) == l->count - 1)
        loft_backward(loft_mul(l->rare, loft_task_input(task, 0)));
    return loft_yield(loss);
}

typedef struct results {
    loft_tensor losses, narrow_grad;
    loft_params grads;
} results;

/* Two batches, so that the second adds to stored gradients. */
static results run_maml(int64_t count, int lanes, bool spread) {
    loft_tensor root = loft_parameter(scalar(1.5)), rare = loft_parameter(scalar(1));
    loft_tensor unused = loft_parameter(scalar(1)),
                rows = loft_parameter(randn(1, LOFT_DIMS(count)));
    learner l = {small_convnet(), loft_sgd(LOFT_NO_PARAMS, 0.1),
                 .narrow = loft_parameter(loft_scalar(LOFT_F32, 0.5)),
                 .rare = lanes == 1 ? rare : LOFT_NONE, .count = count};
    loft_params weights = loft_module_params(l.model);
    const char *names[] = {"rare", "unused", "narrow", "scale"};
    loft_tensor losses;
    for (uint64_t i = 0; i < 2; i++) {
        l.scale = loft_square(root);
        loft_params outside = loft_params_merge(
            weights, loft_params_from(names, (loft_tensor[]){rare, unused, l.narrow, l.scale}, 4));
        losses = loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = maml_task, .user = &l,
                                             .inputs = &rows, .input_count = 1, .average = true,
                                             .lanes = lanes, .key = loft_key_from(i),
                                             .spread = spread ? outside : LOFT_NO_PARAMS));
    }
    EXPECT_OK();
    ck_assert(!loft_stored_grad(unused).id && !loft_stored_grad(rare).id == (lanes > 1));
    loft_params leaves = loft_params_from(names, (loft_tensor[]){rare, root, rows}, 3);
    return (results){losses, loft_stored_grad(l.narrow),
                     loft_params_stored_grads(loft_params_merge(weights, leaves))};
}

static const struct {
    const char *name;
    int64_t tasks;
    int lanes;
} batches[] = {{"1 task", 1, 1},           {"1 task in lanes", 1, 3},   {"3 tasks", 3, 1},
               {"3 tasks in lanes", 3, 3}, {"8 tasks", 8, 1},           {"8 tasks in lanes", 8, 3},
               {"13 tasks", 13, 1},        {"13 tasks in lanes", 13, 3}};

ROW_TEST(the_ranks_give_the_meta_gradient_of_one_process, batches) {
    loft_ranks ranks = loft_ranks_open();
    const char *expected = getenv("LOFT_TEST_RANKS");
    ck_assert_int_eq(ranks.count, expected ? strtol(expected, NULL, 10) : 1);
    ck_assert_int_eq(ranks.local_rank, ranks.rank);
    loft_set_threads(2);
    LOFT_SCOPE(scope);
    results alone = run_maml(row->tasks, row->lanes, false);
    results spread = run_maml(row->tasks, row->lanes, true);
    EXPECT_CLOSE(spread.losses, alone.losses, row->lanes > 1 ? 1e-13 : 0);
    EXPECT_TABLES(spread.grads, alone.grads, 1e-13);
    EXPECT_CLOSE(spread.narrow_grad, alone.narrow_grad, 1e-6);

    int64_t bits, most; /* or the ranks' models would drift apart */
    loft_read(loft_params_norm(spread.grads), LOFT_F64, &bits, 1);
    most = bits;
    loft_ranks_agree(&most);
    ck_assert_int_eq(most, bits);
}
END_TEST

typedef struct trial {
    loft_tensor weight;
    int64_t first_failure, first_wide;
    int calls; /* on this rank */
} trial;

static loft_tensor tried_task(loft_task *task, void *user) {
    trial *t = user;
    int64_t index = loft_task_index(task);
    t->calls++;
    loft_backward(loft_mul_scalar(t->weight, (double)index));
    if (index >= t->first_failure)
        loft_fail(LOFT_ERROR_NONFINITE, "the task", "it failed");
    return loft_full(LOFT_BOOL, LOFT_DIMS(index >= t->first_wide ? 2 : 1), (double)(index % 2));
}

static loft_tensor try_batch(trial *t, loft_params spread, uint64_t seed) {
    return loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = tried_task, .user = t, .count = 8,
                                       .key = loft_key_from(seed), .spread = spread));
}

static void count_error(const loft_error *error, void *count) {
    (void)error;
    ++*(int *)count;
}

START_TEST(every_rank_hears_of_a_failure_and_stores_nothing) {
    loft_ranks ranks = loft_ranks_open();
    loft_set_threads(1);
    LOFT_SCOPE(scope);
    trial t = {loft_parameter(scalar(1)), 3, 8};
    loft_params spread = table_of_one("weight", t.weight);
    static int handled;
    loft_set_error_handler(count_error, &handled);
    EXPECT_ERROR(try_batch(&t, spread, 1), NONFINITE, "task 3: it failed");
    ck_assert_int_eq(handled, 1);
    t.first_failure = 8;
    EXPECT_ERROR(try_batch(&t, table_of_one("other", loft_parameter(scalar(1))), 1), GRADIENT,
                 "that `spread` lacks");
    t.first_wide = 6;
    EXPECT_ERROR(try_batch(&t, spread, 1), SHAPE, "return");
    t.first_wide = 8;
    for (int i = 0; i < 2; i++) {
        if (ranks.rank == ranks.count - 1)
            loft_fail(LOFT_ERROR_IO, "saving", "the disk is full");
        EXPECT_ERROR(i ? try_batch(&t, spread, 1).id : loft_ranks_agree(NULL), IO, "disk is full");
    }
    if (ranks.count > 1)
        EXPECT_ERROR(try_batch(&t, spread, ranks.rank == 1), SCOPE, "not doing the same");
    ck_assert(!loft_stored_grad(t.weight).id);

    t.calls = 0;
    EXPECT_VALUES(try_batch(&t, spread, 1), 0, 0, 1, 0, 1, 0, 1, 0, 1);
    EXPECT_VALUES(loft_stored_grad(t.weight), 0, 28);
    ck_assert_int_eq(t.calls, 8 / ranks.count);
}
END_TEST

/* The second time, the failed rank's table is null, so it misses the meeting. */
START_TEST(default_keys_stay_in_step_after_a_failure_or_tell_of_it) {
    loft_ranks ranks = loft_ranks_open();
    loft_set_threads(1);
    LOFT_SCOPE(scope);
    trial t = {loft_parameter(scalar(1)), 8, 8};
    loft_batch batch = {sizeof batch, tried_task, &t, 8, .spread = table_of_one("w", t.weight)};
    if (ranks.rank == 0)
        loft_fail(LOFT_ERROR_IO, "saving", "the disk is full");
    EXPECT_ERROR(loft_run_tasks(&batch), IO, "disk is full");
    EXPECT_VALUES(loft_run_tasks(&batch), 0, 0, 1, 0, 1, 0, 1, 0, 1);
    if (ranks.rank == 0) {
        loft_fail(LOFT_ERROR_IO, "saving", "the disk is full");
        EXPECT_ERROR(loft_run_tasks(&(loft_batch){sizeof batch, tried_task, &t, 8}), IO, "full");
    }
    if (ranks.count > 1)
        EXPECT_ERROR(loft_run_tasks(&batch), SCOPE, "not doing the same");
}
END_TEST

/* There are more ranks than measurements. */
START_TEST(the_ranks_give_the_attribution_of_one_process) {
    loft_ranks ranks = loft_ranks_open();
    LOFT_SCOPE(scope);
    problem p = make_problem("adam", 0.01);
    loft_attribution alone = run_of(&p), spread = alone;
    spread.spread = true;
    loft_scores scores = loft_attribute(&alone), shared = loft_attribute(&spread);
    EXPECT_CLOSE(shared.scores, scores.scores, 0);
    EXPECT_CLOSE(shared.values, scores.values, 0);
    ck_assert_double_eq(loft_attribution_review(&spread, scores).smoothness,
                        loft_attribution_review(&alone, scores).smoothness);
    const loft_retrainings *five = LOFT_OPTIONS(loft_retrainings, .count = 5);
    EXPECT_CLOSE(loft_attribution_check(&spread, scores, five).actual,
                 loft_attribution_check(&alone, scores, five).actual, 0);
    spread.steps = ranks.rank == ranks.count - 1 ? 0 : spread.steps;
    EXPECT_ERROR(loft_attribute(&spread), ARGUMENT, "`steps` is 0");
    EXPECT_ERROR(loft_attribution_review(&spread, scores), ARGUMENT, "`steps` is 0");
}
END_TEST

START_TEST(no_rank_waits_for_one_that_has_ended) {
    loft_ranks ranks = loft_ranks_open();
    int64_t number = -5 - ranks.rank % 2;
    ck_assert(loft_ranks_agree(&number) == LOFT_OK && number == -5);
    if (ranks.count > 1) {
        EXPECT_ERROR(ranks.rank == 1 ? loft_ranks_close() : loft_ranks_agree(NULL), SCOPE,
                     "has ended before the others");
        EXPECT_ERROR(loft_ranks_agree(NULL), SCOPE, "have parted");
    }
    ck_assert_int_eq(loft_ranks_close(), LOFT_OK);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, the_ranks_give_the_meta_gradient_of_one_process);
    tcase_add_test(tests, every_rank_hears_of_a_failure_and_stores_nothing);
    tcase_add_test(tests, default_keys_stay_in_step_after_a_failure_or_tell_of_it);
    tcase_add_test(tests, the_ranks_give_the_attribution_of_one_process);
    tcase_add_test(tests, no_rank_waits_for_one_that_has_ended);
}
