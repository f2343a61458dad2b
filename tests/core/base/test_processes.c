/* loft's threads among the rest of a process: its arithmetic, signals, forks and CPU quota. */
#include "core/base/cpus.h"
#include "core/base/sanitizers.h"
#include "support/files.h"

#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct meeting {
    atomic_int arrived;
    double (*observe)(void);
} meeting;

static loft_tensor meet_and_observe(loft_task *task, void *user) {
    (void)task;
    meeting *m = user;
    for (m->arrived++; m->arrived < 2;)
        sched_yield();
    return scalar(m->observe());
}

/* What the caller and a worker see, each in a task. */
static loft_tensor seen_on_both_threads(double (*observe)(void)) {
    meeting m = {.observe = observe};
    return loft_run_tasks(
        LOFT_OPTIONS(loft_batch, .run = meet_and_observe, .user = &m, .count = 2));
}

static double rounding(void) {
    return fegetround();
}

START_TEST(tasks_take_the_rounding_of_their_caller) {
    LOFT_SCOPE(scope);
    loft_set_threads(2);
    EXPECT_VALUES(seen_on_both_threads(rounding), 0, FE_TONEAREST, FE_TONEAREST);
    fesetround(FE_UPWARD);
    loft_tensor upward = seen_on_both_threads(rounding);
    fesetround(FE_TONEAREST);
    EXPECT_VALUES(upward, 0, FE_UPWARD, FE_UPWARD);
    EXPECT_VALUES(seen_on_both_threads(rounding), 0, FE_TONEAREST, FE_TONEAREST);
}
END_TEST

START_TEST(kernels_take_the_rounding_of_their_caller) {
    LOFT_SCOPE(scope);
    loft_set_threads(4);
    loft_tensor ones = loft_full(LOFT_F32, LOFT_DIMS(1 << 21), 1);
    for (int round = 0; round < 10; round++) {
        LOFT_SCOPE(each);
        fesetround(FE_UPWARD);
        loft_tensor nudged = loft_add_scalar(ones, 1e-20);
        fesetround(FE_TONEAREST);
        ck_assert_double_eq(loft_item(loft_max(loft_neg(nudged))), -1 - 0x1p-23);
    }
}
END_TEST

/* 1 if SIGTERM is blocked, plus 2 if SIGUSR1 is. */
static double blocked_signals(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    return sigismember(&blocked, SIGTERM) + 2 * sigismember(&blocked, SIGUSR1);
}

START_TEST(tasks_have_the_signal_mask_of_their_caller) {
    LOFT_SCOPE(scope);
    loft_set_threads(2);
    sigset_t mask;
    sigemptyset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    EXPECT_VALUES(seen_on_both_threads(blocked_signals), 0, 0, 0);
    sigaddset(&mask, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    EXPECT_VALUES(seen_on_both_threads(blocked_signals), 0, 2, 2);
}
END_TEST

/* It takes the locks of the pool, the counters and the stored gradients. */
static void *train_a_little(void *right) {
    LOFT_SCOPE(scope);
    loft_tensor w = loft_parameter(loft_full(LOFT_F32, LOFT_DIMS(10000), 3));
    loft_backward(loft_sum(loft_square(w)));
    *(bool *)right = loft_item(loft_max(loft_stored_grad(w))) == 6 && loft_live_bytes() > 0;
    return NULL;
}

static void *train_until_stopped(void *stop) {
    bool right = true;
    while (right && !*(atomic_bool *)stop)
        train_a_little(&right);
    return NULL;
}

/* The new thread takes over the stack of the one that the fork left behind. */
static bool works_in_a_child(void) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool here = false, on_a_thread = false;
        train_a_little(&here);
        pthread_t thread;
        if (!pthread_create(&thread, NULL, train_a_little, &on_a_thread))
            pthread_join(thread, NULL);
        _exit(!(here && on_a_thread && loft_graph_nodes() >= 0));
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

START_TEST(a_fork_beside_a_busy_thread_does_not_hang) {
    loft_set_threads(1);
    atomic_bool stop = false;
    pthread_t busy;
    ck_assert_int_eq(pthread_create(&busy, NULL, train_until_stopped, &stop), 0);
    for (int i = 0; i < 200; i++)
        ck_assert_msg(works_in_a_child(), "child %d failed or hung", i);
    stop = true;
    pthread_join(busy, NULL);
}
END_TEST

static const struct {
    const char *name, *membership;
    struct {
        const char *path, *text;
    } files[2];
    int cpus;
} quotas[] = {
    {"none", "0::/job\n", {{"groups/job/cpu.max", "max 100000\n"}}, INT_MAX},
    {"two and a half", "0::/job\n", {{"groups/job/cpu.max", "250000 100000\n"}}, 3},
    {"a tenth", "0::/job\n", {{"groups/job/cpu.max", "10000 100000\n"}}, 1},
    {"a tighter ancestor",
     "0::/pod/job\n",
     {{"groups/pod/job/cpu.max", "800000 100000\n"}, {"groups/pod/cpu.max", "100000 50000\n"}},
     2},
    {"a container's root", "0::/\n", {{"groups/cpu.max", "400000 100000\n"}}, 4},
    {"version 1 in a container",
     "5:cpuset:/other\n4:cpu,cpuacct:/docker/a1\n",
     {{"groups/cpu/cpu.cfs_quota_us", "600000\n"}, {"groups/cpu/cpu.cfs_period_us", "100000\n"}},
     6},
    {"version 1 with none",
     "4:cpu:/\n",
     {{"groups/cpu/cpu.cfs_quota_us", "-1\n"}, {"groups/cpu/cpu.cfs_period_us", "100000\n"}},
     INT_MAX},
    {"lines of another form", "\nnonsense\n1:cpu\n", {{"groups/cpu.max", "1 1\n"}}, INT_MAX}};

ROW_TEST(a_cgroup_limits_the_cpus, quotas) {
    enter_scratch_folder();
    write_bytes("cgroup", row->membership, strlen(row->membership));
    for (int i = 0; i < COUNT(row->files) && row->files[i].path; i++)
        write_bytes(row->files[i].path, row->files[i].text, strlen(row->files[i].text));
    ck_assert_int_eq(lf_cpu_quota("cgroup", "groups"), row->cpus);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, tasks_take_the_rounding_of_their_caller);
    tcase_add_test(tests, kernels_take_the_rounding_of_their_caller);
    tcase_add_test(tests, tasks_have_the_signal_mask_of_their_caller);
    if (!LF_IS_SANITIZED) /* a sanitizer's own locks do not survive such a fork */
        tcase_add_test(tests, a_fork_beside_a_busy_thread_does_not_hang);
    ADD_ROWS(tests, a_cgroup_limits_the_cpus);
}
