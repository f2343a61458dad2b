/* The pool's workers after a rest, and after a fork. A missing worker shows as a hang. */
#include "support/expect.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static loft_tensor wait_for_the_other(loft_task *task, void *user) {
    atomic_int *arrived = user;
    for (++*arrived; *arrived < 2;)
        sched_yield();
    return scalar((double)loft_task_index(task) + 1);
}

static bool two_tasks_run_at_once(void) {
    LOFT_SCOPE(scope);
    atomic_int arrived = 0;
    loft_tensor outputs = loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = wait_for_the_other, .user = &arrived, .count = 2));
    return loft_item(loft_sum(outputs)) == 3;
}

START_TEST(workers_wake_after_a_rest) {
    loft_set_threads(2);
    for (int round = 0; round < 3; round++) {
        ck_assert(two_tasks_run_at_once());
        usleep(200 * 1000);
    }
}
END_TEST

START_TEST(a_forked_child_starts_workers_of_its_own) {
    loft_set_threads(2);
    ck_assert(two_tasks_run_at_once());
    usleep(200 * 1000); /* a worker that is still starting can hold a sanitizer's lock */
    pid_t child = fork();
    if (child == 0)
        _exit(!two_tasks_run_at_once());
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    ck_assert(two_tasks_run_at_once());
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, workers_wake_after_a_rest);
    tcase_add_test(tests, a_forked_child_starts_workers_of_its_own);
}
