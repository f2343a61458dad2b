/* Runs the C blocks of docs/tasks.md. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 4, "each block of the page needs a test");

#include "tasks_1.inc"
#include "tasks_3.inc"

/* y = w x at w = 0, and two tasks with x = 1. */
static learner set_up(loft_tensor stacked[4]) {
    loft_module model =
        seeded(loft_nn_linear(1, 1, LOFT_OPTIONS(loft_linear_options, .no_bias = true)), 1);
    loft_assign(loft_params_at(loft_module_params(model), 0), COLUMN(0));
    stacked[0] = stacked[2] = loft_unsqueeze(COLUMN(1, 1), 1);
    stacked[1] = loft_unsqueeze(COLUMN(1, -1), 1);
    stacked[3] = loft_unsqueeze(COLUMN(2, 0), 1);
    return (learner){model, loft_sgd(LOFT_NO_PARAMS, 0.1)};
}

/* The step takes w to 0.8 w + 0.2 ys, so the queries are missed by -1.8 and -0.2. */
static void expect_mean_gradient(const learner *l, loft_tensor losses) {
    EXPECT_CLOSE(losses, VECTOR(1.8 * 1.8, 0.2 * 0.2), 1e-14);
    EXPECT_VALUES(loft_stored_grad(loft_params_at(loft_module_params(l->model), 0)), 1e-14,
                  0.8 * 2 * (-1.8 - 0.2) / 2);
    ck_assert(!loft_requires_grad(losses));
}

START_TEST(a_batch_stores_the_mean_gradient) {
    LOFT_SCOPE(scope);
    loft_tensor stacked[4];
    learner l = set_up(stacked);
#include "tasks_2.inc"
    expect_mean_gradient(&l, losses);
}
END_TEST

START_TEST(lanes_store_the_same) {
    LOFT_SCOPE(scope);
    loft_tensor stacked[4];
    learner l = set_up(stacked);
#include "tasks_4.inc"
    expect_mean_gradient(&l, losses);
}
END_TEST

START_TEST(a_draw_depends_only_on_the_key_and_the_index) {
    LOFT_SCOPE(scope);
    loft_tensor points = points_of_tasks(1, 1);
    ck_assert(loft_size(points, 0) == 25 && loft_size(points, 1) == 10);
    EXPECT_APART(loft_select(points, 0, 0), loft_select(points, 0, 1), 0.1);
    EXPECT_APART(points_of_tasks(2, 1), points, 0.1);
    EXPECT_CLOSE(points_of_tasks(1, 13), points, 0);
}
END_TEST

static loft_tensor ask_for_the_index(loft_task *task, void *user) {
    (void)user;
    return scalar((double)loft_task_index(task));
}

static loft_tensor take_the_index_as_input(loft_task *task, void *user) {
    (void)user;
    return loft_task_input(task, 0);
}

START_TEST(lanes_get_their_index_as_an_input) {
    LOFT_SCOPE(scope);
    loft_tensor indices = loft_arange(3);
    loft_batch batch = {sizeof batch, ask_for_the_index, .inputs = &indices, .input_count = 1,
                        .lanes = 3};
    EXPECT_ERROR(loft_run_tasks(&batch), SCOPE, "lanes");
    batch.run = take_the_index_as_input;
    EXPECT_VALUES(loft_run_tasks(&batch), 0, 0, 1, 2);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_batch_stores_the_mean_gradient);
    tcase_add_test(tests, lanes_store_the_same);
    tcase_add_test(tests, a_draw_depends_only_on_the_key_and_the_index);
    tcase_add_test(tests, lanes_get_their_index_as_an_input);
}
