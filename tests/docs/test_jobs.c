/* Runs the C blocks of docs/jobs.md. */
#include "loft/checkpoint.h"
#include "support/files.h"

#include <unistd.h>

_Static_assert(SNIPPETS == 2, "each block of the page needs a test");

static loft_module model;
static loft_optim adam;
static int trained;

static loft_tensor task(loft_task *t, void *user) {
    (void)t, (void)user;
    loft_backward(loft_sum(loft_forward(model, COLUMN(3))));
    return LOFT_NONE;
}

static void train_once(loft_key key) {
    LOFT_SCOPE(iteration);
    loft_backward(loft_sum(loft_forward(model, loft_normal(key, LOFT_F64, LOFT_DIMS(1, 1), 0, 1))));
    loft_optim_step(adam);
    trained++;
}

static loft_params train_until(int64_t total, const char *path) {
    model = seeded(loft_nn_linear(1, 1, NULL), 1);
    adam = loft_adam(loft_module_params(model), 0.1);
    loft_key key = loft_key_from(2);
    trained = 0;
#include "jobs_1.inc"
    return loft_module_params(model);
}

START_TEST(a_run_carries_on_from_its_last_checkpoint) {
    LOFT_SCOPE(scope);
    enter_scratch_folder();
    train_until(150, "stopped");
    loft_params resumed = train_until(220, "stopped");
    ck_assert_int_eq(trained, 120);
    EXPECT_TABLES(resumed, train_until(220, "alone"), 0);
}
END_TEST

START_TEST(a_lone_process_runs_all_of_a_spread_batch) {
    LOFT_SCOPE(scope);
    model = seeded(loft_nn_linear(1, 1, NULL), 1);
    loft_key key = loft_key_from(2);
#include "jobs_2.inc"
    EXPECT_VALUES(loft_params_flatten(loft_params_stored_grads(loft_module_params(model))), 0, 96,
                  32);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_run_carries_on_from_its_last_checkpoint);
    tcase_add_test(tests, a_lone_process_runs_all_of_a_spread_batch);
}
