#include "cuda/meta_step.h"

static loft_params inputs_of(const learner *l, int64_t tasks, uint64_t seed) {
    return loft_params_merge(draw_tasks(tasks, seed), loft_module_params(l->model));
}

static const struct {
    const char *name;
    const char *path;
    bool pooling;
} setups[] = {{"cudnn", "cudnn", true},
              {"im2col", "im2col", true},
              {"cudnn without pooling", "cudnn", false},
              {"im2col without pooling", "im2col", false}};

ROW_TEST(a_replay_follows_its_inputs_with_the_same_bits, setups) {
    setenv("LOFT_CUDA_CONV", row->path, 1);
    loft_memory_set_pooling(row->pooling);
    LOFT_SCOPE(scope);
    use_gpu();
    learner l = make_learner();
    loft_replay replay = loft_replay_record(meta_gradient, inputs_of(&l, 4, 1), &l);
    for (uint64_t seed = 2; seed < 5; seed++) {
        LOFT_SCOPE(step);
        loft_params inputs = inputs_of(&l, 4, seed);
        int64_t before = counts_now().queued;
        loft_params replayed = loft_replay_run(replay, inputs);
        ck_assert_int_le(counts_now().queued - before, 4); /* one, and its gathered copies */
        EXPECT_TABLES(replayed, meta_gradient(inputs, &l), 0);
        loft_optim_step_from(l.adam, replayed);
    }
    EXPECT_ERROR(loft_replay_run(replay, inputs_of(&l, 5, 1)), SHAPE, "\"x\"");
}
END_TEST

typedef enum deed {
    BEHAVES,
    READS,
    ASSIGNS,
    USES_AN_OUTSIDE_TENSOR,
    DRAWS,
    DROPS_ATTENTION,
    UPLOADS
} deed;

typedef struct misuse {
    deed kind;
    loft_tensor outside;
} misuse;

static loft_params misbehave(loft_params inputs, void *user) {
    const misuse *m = user;
    loft_tensor w = loft_params_get(inputs, "w");
    loft_tensor addend = w;
    if (m->kind == READS)
        loft_item(w);
    if (m->kind == ASSIGNS)
        loft_assign(w, loft_neg(w));
    if (m->kind == USES_AN_OUTSIDE_TENSOR)
        addend = m->outside;
    if (m->kind == DRAWS)
        addend = randn(1, LOFT_DIMS(1));
    loft_tensor row = loft_reshape(w, LOFT_DIMS(1, 1));
    if (m->kind == DROPS_ATTENTION)
        addend =
            loft_attend(row, row, row,
                        LOFT_OPTIONS(loft_attend_options, .dropout = 0.5, .key = loft_key_from(1)));
    if (m->kind == UPLOADS)
        addend = VECTOR(1);
    return table_of_one("out", loft_add(w, addend));
}

static const struct {
    const char *name;
    deed deed;
    const char *cause;
} misuses[] = {{"reading", READS, "cannot read a tensor"},
               {"assigning", ASSIGNS, "replay"},
               {"an outside tensor", USES_AN_OUTSIDE_TENSOR, "not among its inputs"},
               {"drawing", DRAWS, "random numbers"},
               {"attention with dropout", DROPS_ATTENTION, "random numbers"},
               {"uploading", UPLOADS, "copy from the host"}};

ROW_TEST(what_a_replay_could_not_repeat_is_refused, misuses) {
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_replay_record(misbehave, table_of_one("w", VECTOR(2)), NULL), DEVICE,
                 "on one GPU");
    use_gpu();
    loft_params inputs = table_of_one("w", loft_parameter(VECTOR(2)));
    loft_replay_record(misbehave, inputs, &(misuse){row->deed, VECTOR(3)});
    EXPECT_TEXT(pending_message(), row->cause);
    loft_clear_error();
    loft_replay replay = loft_replay_record(misbehave, inputs, &(misuse){BEHAVES});
    EXPECT_VALUES(loft_params_at(loft_replay_run(replay, inputs), 0), 0, 4);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_replay_follows_its_inputs_with_the_same_bits);
    ADD_ROWS(tests, what_a_replay_could_not_repeat_is_refused);
}
