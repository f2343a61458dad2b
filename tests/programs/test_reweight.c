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

/* Scoring 5,000 images takes longest, so most runs are stopped once they have written their files.
 */
static const struct {
    const char *name, *preset, *method;
    bool is_scored, is_slow;
} runs[] = {{"plain on imbalance", "imbalance", "plain", .is_scored = true},
            {"random on noise", "noise", "random", .is_scored = !LF_IS_SANITIZED},
            {"ren on imbalance", "imbalance", "ren"},
            {"weight-net on imbalance", "imbalance", "weight-net"},
            {"encoder on imbalance", "imbalance", "encoder"},
            {"weight-net on noise", "noise", "weight-net", .is_slow = true}};

/* Sums over the rows of out/weights.csv. Index 0 is for right labels, and 1 for wrong ones. */
typedef struct weight_table {
    int rows[2], visited[2];
    double weight[2];
} weight_table;

static weight_table read_weights(void) {
    weight_table table = {0};
    FILE *file = fopen("out/weights.csv", "re");
    ck_assert_msg(file, "%.2000s", text_of(fopen("stderr", "re")));
    char line[256];
    ck_assert_pstr_eq(fgets(line, sizeof line, file), "index,label,true_label,corrupted,weight\n");
    while (fgets(line, sizeof line, file)) {
        const char *last_comma = strrchr(line, ',');
        bool is_wrong = last_comma[-1] == '1';
        char *end;
        double weight = strtod(last_comma + 1, &end);
        ck_assert_double_ge(weight, 0);
        table.rows[is_wrong]++;
        table.visited[is_wrong] += end > last_comma + 1;
        table.weight[is_wrong] += weight;
    }
    fclose(file);
    return table;
}

/* An iteration visits 100 examples, and their weights have a mean of 1. */
ROW_TEST(every_method_runs_and_writes_the_weights, runs) {
    write_data();
    int iterations = LF_IS_SANITIZED ? 1 : 2;
    const char *command = formatted(
        "loft-reweight --preset %s --method %s --data data --iterations %d --out out --json",
        row->preset, row->method, iterations);
    if (row->is_scored)
        ck_assert_double_gt(number_after(run_ok(command), "\"ci95\": "), 0);
    else
        run_until_signal(command, "out/weights.svg", 0, SIGKILL);
    weight_table table = read_weights();
    ck_assert(file_exists("out/weights.svg"));
    ck_assert(file_exists("out/model.safetensors"));
    ck_assert_int_eq(table.rows[0] + table.rows[1], 5000);
    ck_assert_int_eq(table.rows[1], strcmp(row->preset, "noise") ? 0 : 2000);
    ck_assert_int_eq(table.visited[0] + table.visited[1], 100 * (int64_t)iterations);
    ck_assert_double_eq_tol(table.weight[0] + table.weight[1], 100 * iterations, 0.01);
}
END_TEST

/* The mean weight of the wrong labels, as a share of that of the right ones. */
static double share_for_wrong_labels(const char *method) {
    run_ok("rm -rf out");
    run_until_signal(
        formatted("loft-reweight --preset noise --method %s --data data --iterations 2 --out out",
                  method),
        "out/weights.svg", 0, SIGKILL);
    weight_table table = read_weights();
    ck_assert_int_gt(table.visited[1], 0);
    return (table.weight[1] / table.visited[1]) / (table.weight[0] / table.visited[0]);
}

/* A method that cannot tell them apart gives a share of 1, as `plain` does. */
START_TEST(wrong_labels_get_lower_weights_than_right_ones) {
    write_data();
    ck_assert_double_lt(share_for_wrong_labels("ren"), 0.5);
    ck_assert_double_eq_tol(share_for_wrong_labels("plain"), 1, 1e-5);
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
    ADD_ROWS_WHERE(tests, every_method_runs_and_writes_the_weights,
                   !(row->is_slow && LF_IS_SANITIZED));
    if (!LF_IS_SANITIZED)
        tcase_add_test(tests, wrong_labels_get_lower_weights_than_right_ones);
    tcase_add_test(tests, missing_or_damaged_data_is_named);
    tcase_add_test(tests, the_minimal_program_keeps_only_its_gradients);
    tcase_add_test(tests, the_leak_switch_lists_what_is_left_at_exit);
}
