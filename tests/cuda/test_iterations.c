/* Marked iterations: whatever they do, they end with the bits of unmarked ones. */
#include "cuda/meta_step.h"

enum {
    ITERATIONS = 24
};

typedef enum twist {
    NOTHING,
    A_RATE_THAT_SPLITS,
    A_CHANGING_FACTOR,
    AN_UPLOAD,
    AN_ATTENTION,
    A_READ_OUT,
    ANOTHER_ENDING,
    ANOTHER_SHAPE,
    A_TRIM,
    A_REPLAY,
    A_NESTED_MARK,
    A_BAD_LABEL,
    NO_POOLING
} twist;

typedef struct run {
    const char *name;
    const char *rule;
    twist twist;
    int64_t launches; /* of the last iteration, if it is known */
} run;

/* A sequence is the upload of its numbers and its graph. */
static const run runs[] = {{"adam", "adam", NOTHING, 2},
                           {"radam, which changes its formula", "radam", NOTHING, 2},
                           {"nadam", "nadam", NOTHING, 2},
                           {"a rate that splits", "adam", A_RATE_THAT_SPLITS, 2},
                           {"a changing factor", "sgd", A_CHANGING_FACTOR, 2},
                           {"an upload", "sgd", AN_UPLOAD, 2},
                           {"attention with dropout", "sgd", AN_ATTENTION, 2},
                           {"a read-out", "sgd", A_READ_OUT, 4},
                           {"another ending", "sgd", ANOTHER_ENDING},
                           {"another shape", "sgd", ANOTHER_SHAPE},
                           {"a trim", "sgd", A_TRIM},
                           {"a replay", "sgd", A_REPLAY},
                           {"a nested mark", "sgd", A_NESTED_MARK, 2},
                           {"a bad label", "sgd", A_BAD_LABEL},
                           {"no pooling", "sgd", NO_POOLING}};

typedef struct training {
    const run *run;
    bool marks;
    loft_device gpu;
    loft_module model;
    loft_optim optim;
} training;

static loft_params doubled(loft_params inputs, void *user) {
    (void)user;
    return loft_params_scale(inputs, scalar(2));
}

static loft_tensor attention_with_dropout(loft_key key) {
    loft_tensor x = randn(1, LOFT_DIMS(1, 1, 4, 2));
    return loft_mean(loft_square(
        loft_attend(x, x, x, LOFT_OPTIONS(loft_attend_options, .dropout = 0.5, .key = key))));
}

static loft_tensor twisted(const training *t, loft_tensor loss, int i) {
    twist which = t->run->twist;
    bool is_late = i == ITERATIONS - 4;
    if (which == A_RATE_THAT_SPLITS && i >= ITERATIONS - 4)
        loft_optim_set(t->optim, "*.bias", "lr", 0.002);
    if (which == A_CHANGING_FACTOR)
        loss = loft_mul_scalar(loss, 0.5 + 0.1 * i);
    if (which == AN_UPLOAD)
        loss = loft_mul(loss, loft_sum(VECTOR(0.5, 0.1 * i)));
    if (which == AN_ATTENTION)
        loss = loft_mul(loss, attention_with_dropout(loft_key_from((uint64_t)i)));
    if (which == A_READ_OUT)
        loss = loft_mul_scalar(loss, 1 / loft_item(loss));
    if (which == ANOTHER_ENDING && i % 5 == 0)
        loss = loft_sqrt(loss);
    if (which == A_TRIM && is_late)
        loft_memory_trim();
    if (which == A_REPLAY && is_late) {
        loft_params input = table_of_one("x", loft_detach(loss));
        loft_params twice = loft_replay_run(loft_replay_record(doubled, input, NULL), input);
        loss = loft_mul(loss, loft_params_at(twice, 0));
    }
    if (which == A_NESTED_MARK && t->marks) {
        LOFT_SCOPE(nested);
        loft_mark_iteration(t->gpu);
    }
    return loss;
}

static void iterate(const training *t, int i) {
    LOFT_SCOPE(iteration);
    if (t->marks)
        loft_mark_iteration(t->gpu);
    int64_t rows = t->run->twist == ANOTHER_SHAPE && i % 7 == 0 ? 2 : 3;
    bool is_bad = t->run->twist == A_BAD_LABEL && i == ITERATIONS - 4;
    loft_tensor y =
        loft_from_data(LOFT_I64, LOFT_DIMS(rows), (int64_t[]){i % 3, is_bad ? 9 : 1, 2});
    loft_tensor x = randn((uint64_t)i, LOFT_DIMS(rows, 1, 4, 4));
    loft_backward(twisted(t, loft_cross_entropy(loft_forward(t->model, x), y), i));
    loft_optim_step(t->optim);
    if (is_bad)
        EXPECT_ERROR(loft_synchronize(t->gpu), INDEX, "the label 9");
}

static loft_params train(const run *r, bool marks, sim_counts *last) {
    training t = {r, marks, use_gpu()};
    t.model = seeded(LOFT_SEQUENTIAL(loft_nn_conv2d(1, 2, 3, NULL), loft_nn_batch_norm(2, NULL),
                                     loft_nn_flatten(), loft_nn_dropout(0.25),
                                     loft_nn_linear(8, 3, NULL)),
                     1);
    t.optim = loft_optim_new(r->rule, loft_module_params(t.model), 0.01);
    loft_optim_set_schedule(t.optim, LOFT_OPTIONS(loft_schedule, .decay = LOFT_DECAY_COSINE,
                                                  .period = ITERATIONS, .factor = 0.1));
    for (int i = 0; i < ITERATIONS; i++) {
        *last = counts_now();
        iterate(&t, i);
    }
    last->queued = counts_now().queued - last->queued;
    last->allocations = counts_now().allocations - last->allocations;
    return loft_params_merge(loft_module_state(t.model), loft_optim_state(t.optim));
}

ROW_TEST(marked_iterations_end_with_the_same_bits, runs) {
    loft_memory_set_pooling(row->twist != NO_POOLING);
    LOFT_SCOPE(scope);
    sim_counts last;
    loft_params eager = train(row, false, &last);
    EXPECT_TABLES(train(row, true, &last), eager, 0);
    if (row->launches > 0) {
        /* The labels are uploaded first, and a read-out is two copies. */
        ck_assert_int_eq(last.queued, 1 + row->launches + (row->twist == A_READ_OUT ? 2 : 0));
        ck_assert_int_eq(last.allocations, 0);
    }
}
END_TEST

START_TEST(a_mark_needs_a_scope_and_a_device) {
    EXPECT_ERROR(loft_mark_iteration(LOFT_CPU_DEVICE), SCOPE, "scope");
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_mark_iteration((loft_device){3}), ARGUMENT, "not the id of an open device");
    ck_assert_int_eq(loft_mark_iteration(LOFT_CPU_DEVICE), LOFT_OK);
}
END_TEST

/* The old tensor's block is set aside in the iteration, and the card has no room for a second. */
START_TEST(an_iteration_gives_up_what_it_holds_when_memory_runs_out) {
    loft_memory_set_pooling(true);
    setenv("LOFT_SIM_MEMORY", "3000000", 1);
    loft_device gpu = use_gpu();
    LOFT_SCOPE(scope);
    loft_tensor old = loft_full(LOFT_F32, LOFT_DIMS(1 << 19), 1);
    loft_mark_iteration(gpu);
    loft_release(old);
    EXPECT_VALUES(loft_sum(loft_full(LOFT_F32, LOFT_DIMS(1 << 19), 2)), 0, 1 << 20);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, marked_iterations_end_with_the_same_bits);
    tcase_add_test(tests, a_mark_needs_a_scope_and_a_device);
    tcase_add_test(tests, an_iteration_gives_up_what_it_holds_when_memory_runs_out);
}
