#include "programs/inputs.h"
#include "programs/run.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void write_data(void) {
    enter_scratch_folder();
    write_idx("train", 6000);
    write_idx("t10k", 70);
}

static const char *const runs[][2] = {{"imbalance", "plain"},   {"noise", "random"},
                                      {"imbalance", "ren"},     {"imbalance", "weight-net"},
                                      {"imbalance", "encoder"}, {"noise", "weight-net"}};

/* Scoring 5,000 images takes longest, so most runs are stopped once they have written their files.
 */
START_TEST(every_method_runs_and_writes_the_weights) {
    write_data();
    char command[256];
    snprintf(command, sizeof command,
             "loft-reweight --preset %s --method %s --data data --iterations %d --out out --json",
             runs[_i][0], runs[_i][1], LF_IS_SANITIZED ? 1 : 2);
    if (_i == 0 || (_i == 1 && !LF_IS_SANITIZED))
        ck_assert_double_gt(number_after(run_ok(command), "\"ci95\": "), 0);
    else
        run_until_signal(command, "out/weights.svg", 0, SIGKILL);
    ck_assert_msg(file_exists("out/weights.svg") && file_exists("out/model.safetensors"), "%.2000s",
                  text_of(fopen("stderr", "re")));
    const char *out = run_ok("awk -F, 'NR > 1 { rows++; bad += $4; sum += $5 } END { print "
                             "\"rows\", rows, \"bad\", bad, \"sum\", sum }' out/weights.csv");
    ck_assert_double_eq(number_after(out, "rows"), 5000);
    ck_assert_double_eq(number_after(out, "bad"), strcmp(runs[_i][0], "noise") ? 0 : 2000);
    ck_assert_double_eq_tol(fmod(number_after(out, "sum") + 50, 100), 50,
                            0.01); /* 100 a batch, or 0 */
}
END_TEST

START_TEST(missing_or_damaged_data_is_named) {
    write_data();
    expect_refusal("loft-reweight --preset noise --data absent", "dataset-fashion-mnist");
    expect_refusal("loft-reweight --method ren", "--preset");
    ck_assert_int_eq(truncate("data/t10k-images-idx3-ubyte", 5000), 0);
    expect_refusal("loft-reweight --preset noise --data data",
                   "t10k-images-idx3-ubyte: it is cut short");
    write_idx("train", 100);
    write_idx("t10k", 70);
    expect_refusal("loft-reweight --preset noise --data data", "needs 6000 training images");
}
END_TEST

START_TEST(the_minimal_program_keeps_only_its_gradients) {
    enter_scratch_folder();
    const char *out = run_ok("LOFT_LEAKS=1 loft-reweight-minimal 2>&1");
    const double encoder =
        432 + 32 + (2 * 2304 + 64) + (4608 + 9216 + 512 + 192) + (18432 + 36864 + 2048 + 384);
    ck_assert_double_eq(number_after(out, "after") - number_after(out, "before"),
                        4 * (encoder + 64));
    ck_assert_double_eq(number_after(out, "nodes left"), 0);
    ck_assert_ptr_null(strstr(out, "still"));
}
END_TEST

START_TEST(the_leak_switch_lists_what_is_left_at_exit) {
    enter_scratch_folder();
    pid_t child = fork();
    if (child == 0) {
        loft_set_switch(LOFT_SWITCH_LEAKS, freopen("list", "w", stderr));
        loft_scope_open("forgotten");
        loft_keep(VECTOR(1, 2, 3));
        exit(0);
    }
    waitpid(child, NULL, 0);
    const char *list = text_of(fopen("list", "re"));
    EXPECT_TEXT(list, "still open: scope \"forgotten\"");
    EXPECT_TEXT(list, "still kept: tensor [3], 24 bytes, made in \"forgotten\"");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_method_runs_and_writes_the_weights, 0,
                        COUNT(runs) - LF_IS_SANITIZED);
    tcase_add_test(tests, missing_or_damaged_data_is_named);
    tcase_add_test(tests, the_minimal_program_keeps_only_its_gradients);
    tcase_add_test(tests, the_leak_switch_lists_what_is_left_at_exit);
}
