/* Attention's kernels against its composite, which the op table compares with PyTorch. */
#include "core/composite.h"

#define ATTEND(q, k, v, ...) loft_attend(q, k, v, LOFT_OPTIONS(loft_attend_options, __VA_ARGS__))

typedef enum masking {
    UNMASKED,
    HIDES,
    ADDS
} masking;

/* Strips have 48 queries. */
static const struct problem {
    const char *name;
    loft_dims queries, keys, values;
    loft_attend_options options;
    masking masking;
    loft_dims mask;
} problems[] = {
    {"no heads", {2, {5, 3}}, {2, {7, 3}}, {2, {7, 2}}},
    {"one key", {3, {2, 5, 3}}, {3, {2, 1, 3}}, {3, {2, 1, 3}}},
    {"one query", {3, {2, 1, 3}}, {3, {2, 20, 3}}, {3, {2, 20, 3}}, {0}, ADDS, {2, {1, 20}}},
    {"causal", {4, {2, 2, 99, 4}}, {4, {2, 2, 99, 4}}, {4, {2, 2, 99, 5}}, {.causal = true}},
    {"causal, more keys", {2, {50, 3}}, {2, {70, 3}}, {2, {70, 3}}, {.causal = true}},
    {"causal, more queries", {2, {70, 3}}, {2, {50, 3}}, {2, {50, 3}}, {.causal = true}},
    {"grouped", {4, {2, 6, 9, 4}}, {4, {2, 2, 11, 4}}, {4, {2, 2, 11, 3}}, {.scale = -0.7}},
    {"broadcast", {4, {2, 1, 5, 4}}, {3, {3, 6, 4}}, {5, {2, 1, 1, 6, 2}}},
    {"dropout", {3, {4, 53, 3}}, {3, {2, 37, 3}}, {3, {2, 37, 3}}, {.dropout = 0.3, .key = {5}}},
    {"all dropped", {2, {5, 3}}, {2, {7, 3}}, {2, {7, 2}}, {.dropout = 1}},
    {"hidden keys",
     {4, {2, 2, 50, 3}},
     {4, {2, 2, 50, 3}},
     {4, {2, 2, 50, 3}},
     {.causal = true},
     HIDES,
     {4, {2, 1, 1, 50}}},
    {"hidden rows", {3, {2, 9, 3}}, {3, {2, 20, 3}}, {3, {2, 20, 3}}, {0}, HIDES, {2, {9, 1}}},
    {"a learned mask",
     {4, {2, 2, 50, 3}},
     {4, {2, 1, 60, 3}},
     {4, {2, 1, 60, 3}},
     {.causal = true, .dropout = 0.2},
     ADDS,
     {3, {2, 50, 60}}},
    {"learned weights of keys",
     {3, {2, 50, 3}},
     {3, {2, 60, 3}},
     {3, {2, 60, 3}},
     {.causal = true},
     ADDS,
     {1, {60}}},
};

static loft_tensor attend(const loft_tensor *in, int count, void *user) {
    const struct problem *p = user;
    loft_attend_options options = p->options;
    options.size = sizeof options;
    if (count > 3)
        options.mask = p->masking == HIDES ? loft_greater(in[3], scalar(0)) : in[3];
    return loft_attend(in[0], in[1], in[2], &options);
}

static trial trial_of(const struct problem *p) {
    return (trial){
        attend,
        (void *)p,
        p->masking ? 4 : 3,
        {randn(1, p->queries), randn(2, p->keys), randn(3, p->values), randn(4, p->mask)},
        p->masking == HIDES ? 1 << 3 : 0};
}

ROW_TEST(three_derivatives_are_the_composites, problems) {
    LOFT_SCOPE(scope);
    for (int orders = 2; orders <= 3; orders++)
        expect_as_composite(trial_of(row), orders, 1e-10);
}
END_TEST

START_TEST(any_inputs_can_be_the_only_ones_with_gradients) {
    LOFT_SCOPE(scope);
    struct problem p = {"", {3, {2, 4, 3}}, {3, {1, 5, 3}}, {3, {1, 5, 2}}, {0}, ADDS, {2, {4, 5}}};
    trial t = trial_of(&p);
    for (t.fixed = 1; t.fixed < 15; t.fixed++)
        for (int orders = 2; orders <= 3; orders++)
            expect_as_composite(t, orders, 1e-12);
}
END_TEST

START_TEST(three_derivatives_match_finite_differences) {
    LOFT_SCOPE(scope);
    struct problem p = {"",   {3, {2, 3, 2}}, {3, {1, 3, 2}}, {3, {1, 3, 2}}, {.dropout = 0.3},
                        ADDS, {2, {3, 3}}};
    trial t = trial_of(&p);
    loft_check_grad(attend, t.in, t.count, &p, LOFT_OPTIONS(loft_check_options, .order = 3));
    EXPECT_OK();
}
END_TEST

START_TEST(a_query_that_sees_no_key_gives_and_gets_zeros) {
    LOFT_SCOPE(scope);
    loft_tensor q = loft_watch(COLUMN(1, 2)), k = COLUMN(0, 0), v = COLUMN(3, 5);
    loft_tensor masks[] = {loft_cast(COLUMN(1, 0), LOFT_BOOL), COLUMN(-INFINITY, 0)};
    for (int i = 0; i < COUNT(masks); i++) {
        EXPECT_VALUES(ATTEND(q, k, v, .mask = masks[i]), 1e-15, 0, 4);
        loft_tensor slope = grad_of(loft_sum(ATTEND(q, COLUMN(1, -1), v, .mask = masks[i])), q);
        EXPECT_CLOSE(loft_select(slope, 0, 0), VECTOR(0), 0);
        EXPECT_CLOSE(loft_select(loft_grad(loft_sum(slope), q), 0, 0), VECTOR(0), 0);
    }
    loft_tensor none = randn(0, LOFT_DIMS(0, 1));
    EXPECT_VALUES(loft_attend(q, none, none, NULL), 0, 0, 0);
    ck_assert_int_eq(loft_numel(loft_attend(none, k, v, NULL)), 0);
    EXPECT_VALUES(loft_attend(randn(0, LOFT_DIMS(1, 0)), randn(0, LOFT_DIMS(2, 0)), v, NULL), 1e-15,
                  4);
}
END_TEST

/* No input differs between the tasks, but their keys do. */
static loft_tensor attend_with_own_dropout(loft_task *task, void *user) {
    struct problem p = *(const struct problem *)user;
    p.options.key = loft_task_key(task);
    return derivatives_of(trial_of(&p), 2);
}

START_TEST(each_lane_has_its_tasks_dropout) {
    LOFT_SCOPE(scope);
    struct problem p = {"", {3, {2, 4, 3}}, {3, {2, 5, 3}}, {3, {2, 5, 2}}, {.dropout = 0.5}};
    loft_tensor results[2];
    for (int run = 0; run < 2; run++)
        results[run] =
            loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = attend_with_own_dropout, .user = &p,
                                        .count = 3, .lanes = 1 + 2 * run, .key = loft_key_from(1)));
    EXPECT_CLOSE(results[1], results[0], 1e-13);
    EXPECT_APART(loft_select(results[1], 0, 0), loft_select(results[1], 0, 1), 0.01);
}
END_TEST

static int64_t peak_at(int64_t T, masking how) {
    LOFT_SCOPE(scope);
    loft_dims shape = LOFT_DIMS(2, T, 16);
    struct problem p = {"", shape, shape, shape, {.causal = true, .dropout = 0.1}, how, {1, {T}}};
    return peak_of(trial_of(&p));
}

START_TEST(doubling_the_context_at_most_doubles_the_bytes) {
    loft_set_threads(1);
    for (int64_t T = 64; T <= 256; T *= 2)
        for (masking how = UNMASKED; how <= ADDS; how++)
            ck_assert_int_le(peak_at(2 * T, how), 2 * peak_at(T, how));
    loft_set_switch(LOFT_SWITCH_NO_FUSION, true);
    ck_assert_int_gt(peak_at(256, UNMASKED), 3 * peak_at(128, UNMASKED));
}
END_TEST

START_TEST(bad_operands_are_named) {
    LOFT_SCOPE(scope);
    loft_tensor q = randn(1, LOFT_DIMS(3, 4, 2)), k = randn(2, LOFT_DIMS(3, 5, 2));
    loft_tensor two = randn(2, LOFT_DIMS(2, 5, 2));
    EXPECT_ERROR(loft_attend(q, two, two, NULL), SHAPE, "where G divides H");
    EXPECT_ERROR(loft_attend(q, k, q, NULL), SHAPE, "values [3, 4, 2]");
    EXPECT_ERROR(loft_attend(q, loft_transpose(k, 1, 2), k, NULL), SHAPE, "keys [3, 2, 5]");
    EXPECT_ERROR(loft_attend(VECTOR(1, 2), k, k, NULL), SHAPE, "queries [2]");
    EXPECT_ERROR(loft_attend(q, loft_cast(k, LOFT_F32), k, NULL), DTYPE, "float64 and float32");
    EXPECT_ERROR(loft_attend(q, LOFT_NONE, k, NULL), HANDLE, "null");
    EXPECT_ERROR(ATTEND(q, k, k, .mask = q), SHAPE, "the mask [3, 4, 2] does not broadcast");
    EXPECT_ERROR(ATTEND(q, k, k, .mask = LABELS(1)), DTYPE, "int64");
    EXPECT_ERROR(ATTEND(q, k, k, .dropout = 1.5), ARGUMENT, "1.5 is outside 0 to 1");
    EXPECT_ERROR(ATTEND(q, k, k, .scale = NAN), ARGUMENT, "the scale is nan");
    EXPECT_ERROR(loft_call_attend(NULL, q, k, k, NULL), ARGUMENT, "the call is null");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, three_derivatives_are_the_composites);
    tcase_add_test(tests, any_inputs_can_be_the_only_ones_with_gradients);
    tcase_add_test(tests, three_derivatives_match_finite_differences);
    tcase_add_test(tests, a_query_that_sees_no_key_gives_and_gets_zeros);
    tcase_add_test(tests, each_lane_has_its_tasks_dropout);
    tcase_add_test(tests, doubling_the_context_at_most_doubles_the_bytes);
    tcase_add_test(tests, bad_operands_are_named);
}
