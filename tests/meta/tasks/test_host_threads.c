/* The program's own threads, each adapting from one kept model at the same time. */
#include "support/expect.h"

#include <pthread.h>

enum {
    THREADS = 8,
    ROUNDS = 10,
    NUMBERS = 3 * 8 + 8 + 8 + 8 + 8 * 2 + 2
};

typedef struct learner {
    loft_module model;
    loft_optim optim;
    pthread_barrier_t *start;
    uint64_t number;
    loft_status status;
    double gradients[ROUNDS][NUMBERS];
} learner;

static loft_tensor loss_on(loft_inner inner, uint64_t seed) {
    return loft_mse(loft_inner_forward(inner, randn(seed, LOFT_DIMS(6, 3))),
                    randn(seed + 1, LOFT_DIMS(6, 2)));
}

static void *adapt(void *user) {
    learner *l = user;
    if (l->start)
        pthread_barrier_wait(l->start);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = 100 * l->number + 4 * round;
        LOFT_INNER_WITH(inner, l->model, l->optim, .key = loft_key_from(seed));
        for (int step = 0; step < 3; step++)
            loft_inner_step(inner, loss_on(inner, seed));
        loft_params gradient =
            loft_params_grad(loss_on(inner, seed + 2), loft_module_params(l->model));
        loft_read(loft_params_flatten(gradient), LOFT_F64, l->gradients[round], NUMBERS);
    }
    l->status = loft_clear_error();
    return NULL;
}

START_TEST(threads_that_share_a_model_get_the_bits_of_one_at_a_time) {
    LOFT_SCOPE(scope);
    loft_module layers[] = {loft_nn_linear(3, 8, NULL), loft_nn_batch_norm(8, NULL), loft_nn_relu(),
                            loft_nn_dropout(0.25), loft_nn_linear(8, 2, NULL)};
    loft_module model = loft_module_keep(seeded(loft_nn_sequential(layers, COUNT(layers)), 1));
    loft_optim optim = loft_optim_keep(loft_sgd(loft_module_params(model), 0.1));
    loft_optim_set(optim, NULL, "momentum", 0.9);
    loft_params before = loft_params_copy(loft_params_select(loft_module_state(model), "!*tracked"),
                                          LOFT_WITHOUT_GRAD);

    static learner together[THREADS], alone;
    pthread_t threads[THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        together[i] = (learner){model, optim, &start, (uint64_t)i};
        ck_assert_int_eq(pthread_create(&threads[i], NULL, adapt, &together[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        alone = (learner){model, optim, NULL, (uint64_t)i};
        adapt(&alone);
        ck_assert(together[i].status == LOFT_OK && alone.status == LOFT_OK);
        ck_assert_double_ne(alone.gradients[0][0], 0);
        ck_assert_mem_eq(together[i].gradients, alone.gradients, sizeof alone.gradients);
    }
    EXPECT_TABLES(loft_params_select(loft_module_state(model), "!*tracked"), before, 0);
    pthread_barrier_destroy(&start);
    loft_release(optim);
    loft_release(model);
}
END_TEST

typedef struct request {
    loft_meta meta;
    uint64_t seed;
    loft_status status;
    double answer[6 * 2];
} request;

static void *predict(void *user) {
    request *r = user;
    LOFT_SCOPE(scope);
    loft_tensor x = randn(r->seed, LOFT_DIMS(6, 3)), y = randn(r->seed + 1, LOFT_DIMS(6, 2));
    loft_read(loft_meta_predict(r->meta, x, y, x, 2), LOFT_F64, r->answer, COUNT(r->answer));
    r->status = loft_clear_error();
    return NULL;
}

static const struct {
    const char *name;
} algorithms[] = {{"maml"}, {"meta-sgd"}, {"maml++"}, {"reptile"}, {"imaml"}};

ROW_TEST(threads_predict_with_a_meta_learner_that_has_outlived_its_scope, algorithms) {
    request together[THREADS], alone[THREADS];
    loft_meta kept;
    {
        LOFT_SCOPE(making);
        loft_module model = LOFT_SEQUENTIAL(loft_nn_linear(3, 8, NULL), loft_nn_batch_norm(8, NULL),
                                            loft_nn_linear(8, 2, NULL));
        loft_meta meta = loft_meta_new(row->name, seeded(model, 1), 2, 0.1,
                                       LOFT_OPTIONS(loft_meta_options, .loss = loft_mse));
        kept = loft_meta_keep(meta);
        for (int i = 0; i < THREADS; i++) {
            alone[i] = (request){meta, 2 * (uint64_t)i};
            together[i] = (request){kept, alone[i].seed};
            predict(&alone[i]);
        }
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, predict, &together[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert(together[i].status == LOFT_OK && alone[i].status == LOFT_OK);
        ck_assert_mem_eq(together[i].answer, alone[i].answer, sizeof alone[i].answer);
    }
    loft_release(kept);
}
END_TEST

static loft_tensor draw_from_key(loft_task *task, void *user) {
    (void)user;
    return scalar(loft_key_uniform(loft_task_key(task)));
}

static void *launch_a_batch(void *drawn) {
    LOFT_SCOPE(scope);
    *(double *)drawn =
        loft_item(loft_run_tasks(LOFT_OPTIONS(loft_batch, .run = draw_from_key, .count = 1)));
    return NULL;
}

static void in_a_new_thread(void *(*function)(void *), void *user) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, function, user), 0);
    pthread_join(thread, NULL);
}

START_TEST(the_batches_of_two_threads_have_other_keys) {
    double drawn[2];
    in_a_new_thread(launch_a_batch, &drawn[0]);
    in_a_new_thread(launch_a_batch, &drawn[1]);
    ck_assert(drawn[0] < drawn[1] || drawn[0] > drawn[1]);
}
END_TEST

static void *differentiate_an_adapt_only_step(void *user) {
    learner *l = user;
    LOFT_SCOPE(scope);
    LOFT_INNER_WITH(inner, l->model, loft_sgd(LOFT_NO_PARAMS, 0.1), .mode = LOFT_ADAPT_ONLY);
    loft_params weights = loft_module_params(l->model);
    loft_params_grad(loft_add(loss_on(inner, 1), loft_params_norm(weights)), weights);
    l->status = loft_clear_error();
    return NULL;
}

START_TEST(a_new_thread_gets_no_gradient_through_an_adapt_only_context) {
    LOFT_SCOPE(scope);
    for (int i = 0; i < 100; i++) /* so that the model seems newer than all that the thread makes */
        loft_watch(scalar(0));
    static learner l;
    l.model = loft_module_keep(seeded(loft_nn_linear(3, 2, NULL), 1));
    in_a_new_thread(differentiate_an_adapt_only_step, &l);
    ck_assert_int_eq(l.status, LOFT_ERROR_GRADIENT);
    loft_release(l.model);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, threads_predict_with_a_meta_learner_that_has_outlived_its_scope);
    tcase_add_test(tests, threads_that_share_a_model_get_the_bits_of_one_at_a_time);
    tcase_add_test(tests, the_batches_of_two_threads_have_other_keys);
    tcase_add_test(tests, a_new_thread_gets_no_gradient_through_an_adapt_only_context);
}
