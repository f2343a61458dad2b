#include "cuda/meta_step.h"

static loft_params inputs_of(const learner *l, int64_t tasks, uint64_t seed) {
    return loft_params_merge(draw_tasks(tasks, seed), loft_module_params(l->model));
}

START_TEST(a_replay_follows_its_inputs_with_the_same_bits) {
    setenv("LOFT_CUDA_CONV", _i % 2 ? "im2col" : "cudnn", 1);
    loft_memory_set_pooling(_i < 2);
    LOFT_SCOPE(scope);
    use_gpu();
    learner l = make_learner();
    loft_replay replay = loft_replay_record(meta_gradient, inputs_of(&l, 4, 1), &l);
    for (uint64_t seed = 2; seed < 5; seed++) {
        LOFT_SCOPE(step);
        loft_params inputs = inputs_of(&l, 4, seed);
        int64_t before = counts_now().queued;
        loft_params replayed = loft_replay_run(replay, inputs);
        ck_assert_int_eq(counts_now().queued - before,
                         loft_params_count(inputs) + 1 + loft_params_count(replayed));
        EXPECT_TABLES(replayed, meta_gradient(inputs, &l), 0);
        loft_optim_step_from(l.adam, replayed);
    }
    EXPECT_ERROR(loft_replay_run(replay, inputs_of(&l, 5, 1)), SHAPE, "\"x\"");
}
END_TEST

typedef struct misuse {
    int kind;
    loft_tensor outside;
} misuse;

static loft_params misbehave(loft_params inputs, void *user) {
    const misuse *m = user;
    loft_tensor w = loft_params_get(inputs, "w");
    if (m->kind == 0)
        loft_item(w);
    if (m->kind == 1)
        loft_assign(w, loft_neg(w));
    return table_of_one("out", loft_add(w, m->kind == 2   ? m->outside
                                           : m->kind == 3 ? randn(1, LOFT_DIMS(1))
                                           : m->kind == 4 ? VECTOR(1)
                                                          : w));
}

START_TEST(what_a_replay_could_not_repeat_is_refused) {
    const char *causes[] = {"cannot read a tensor", "replay", "not among its inputs",
                            "random numbers", "copy from the host"};
    LOFT_SCOPE(scope);
    EXPECT_ERROR(loft_replay_record(misbehave, table_of_one("w", VECTOR(2)), NULL), DEVICE,
                 "on one GPU");
    use_gpu();
    loft_params inputs = table_of_one("w", loft_parameter(VECTOR(2)));
    loft_replay_record(misbehave, inputs, &(misuse){_i, VECTOR(3)});
    EXPECT_TEXT(pending_message(), causes[_i]);
    loft_clear_error();
    loft_replay replay = loft_replay_record(misbehave, inputs, &(misuse){COUNT(causes)});
    EXPECT_VALUES(loft_params_at(loft_replay_run(replay, inputs), 0), 0, 4);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_replay_follows_its_inputs_with_the_same_bits, 0, 4);
    tcase_add_loop_test(tests, what_a_replay_could_not_repeat_is_refused, 0, 5);
}
