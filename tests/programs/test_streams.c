/* Runs whose standard streams are closed, or lead to a pipe that nobody reads. */
#include "programs/inputs.h"
#include "programs/run.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define SINE "loft-maml --iterations 2 --tasks 2 --test-tasks 2"
#define REWEIGHT "loft-reweight --preset imbalance --method plain --data data --iterations 1"
#define DISTILL "loft-distill --quick --iterations 1 --data data"

/* Descriptor 9 of the commands that are run from now on. */
static void open_broken_pipe(void) {
    int ends[2];
    ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
    close(ends[0]);
    ck_assert_int_eq(dup2(ends[1], 9), 9);
    ck_assert_int_eq(fcntl(9, F_SETFD, 0), 0);
    signal(SIGPIPE, SIG_DFL); /* whatever the test has inherited */
}

/* A result that cannot be printed is a failure, but only once all has been saved. */
static const struct {
    const char *name, *program, *streams;
    int status;
} runs[] = {{"no standard error", SINE, "2>&-", 0},
            {"no standard output", SINE, ">&-", 1},
            {"no streams at all", SINE, "<&- >&- 2>&-", 1},
            {"standard error to a broken pipe", SINE, "2>&9", 0},
            {"standard output to a broken pipe", SINE " --json --memory", ">&9", 1},
            {"loft-reweight", REWEIGHT, "--memory 2>&9 >&-", 1},
            {"loft-distill", DISTILL, "2>&9", 0}};

/* Only the checkpoint and the metrics hold times. */
ROW_TEST(a_run_writes_the_files_that_it_would_with_its_streams_open, runs) {
    enter_scratch_folder();
    write_idx("train", 6000);
    write_idx("t10k", 14);
    open_broken_pipe();
    const outcome *result = run(formatted("%s --out run %s", row->program, row->streams));
    ck_assert_int_eq(result->status, row->status);
    run_ok(formatted("%s --out open", row->program));
    run_ok("diff -r -x checkpoint.safetensors -x metrics.csv open run");
}
END_TEST

START_TEST(a_result_that_nobody_got_is_reported) {
    enter_scratch_folder();
    open_broken_pipe();
    expect_refusal(SINE " --iterations 0 >&9", "standard output: Broken pipe");
    expect_refusal(SINE " --iterations 0 >&-", "standard output: Bad file descriptor");
}
END_TEST

/* The second signal comes only if a checkpoint has been written since the first. */
START_TEST(under_nohup_a_run_outlives_its_terminal) {
    enter_scratch_folder();
    const char *out = run_ok(
        "nohup " SINE " --iterations 1000000000 --out run --checkpoint-every 0 & "
        "await() { until [ -e run/checkpoint.safetensors ]; do kill -0 $! || exit; sleep 0.01; "
        "done; }; await; kill -HUP $!; for i in 1 2 3; do rm run/checkpoint.safetensors; await; "
        "done; kill -TERM $!; wait $!; echo $?");
    ck_assert_str_eq(out, "143\n");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS_WHERE(tests, a_run_writes_the_files_that_it_would_with_its_streams_open,
                   !LF_IS_SANITIZED || strcmp(row->program, REWEIGHT) != 0);
    tcase_add_test(tests, a_result_that_nobody_got_is_reported);
    tcase_add_test(tests, under_nohup_a_run_outlives_its_terminal);
}
