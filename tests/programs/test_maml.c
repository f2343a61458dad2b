#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

/* Predicting zero has an error of 4.25. */
START_TEST(sine_learns_and_writes_its_results) {
    enter_scratch_folder();
    const char *out =
        run_ok("loft-maml --iterations 250 --tasks 10 --outer-lr 0.01 --test-tasks 50 "
               "--out a/b --memory --json");
    EXPECT_TEXT(out, "saved for backward");
    ck_assert_double_lt(number_after(strchr(out, '{'), "\"mse\": "), 1.5);
    ck_assert_double_gt(number_after(out, "\"ci95\": "), 0);
    LOFT_SCOPE(scope);
    ck_assert_int_eq(
        loft_numel(loft_params_flatten(loft_safetensors_load("a/b/model.safetensors"))), 1761);
    const char *metrics = text_of(fopen("a/b/metrics.csv", "re"));
    EXPECT_TEXT(metrics, "\n250,");
    ck_assert(file_exists("a/b/curve.svg") && file_exists("a/b/fit.svg"));
}
END_TEST

START_TEST(the_model_has_the_same_bytes_on_1_2_and_7_threads) {
    enter_scratch_folder();
    write_classes();
    char command[512];
    snprintf(command, sizeof command,
             "for n in 1 2 7; do loft-maml %s --test-tasks 6 --threads $n --out $n --json || "
             "exit; done; "
             "cmp 1/model.safetensors 2/model.safetensors && cmp 1/model.safetensors "
             "7/model.safetensors",
             _i ? "--preset omniglot-5w1s --data set --iterations 2 --tasks 3" : "--iterations 10");
    const char *out = run_ok(command);
    ck_assert(_i ? number_after(out, "\"accuracy\": ") > 40 : number_after(out, "\"mse\": ") > 0);
}
END_TEST

/* Lanes are how a GPU runs a batch. */
START_TEST(lanes_run_the_same_tasks) {
    enter_scratch_folder();
    write_classes();
    double loss[2], accuracy[2];
    for (int i = 0; i < 2; i++) {
        char command[256];
        snprintf(
            command, sizeof command,
            "loft-maml --preset omniglot-5w1s --data set --iterations 1 --outer-lr 0 --tasks 3 "
            "--test-tasks 7 --test-steps 1 --lanes %d 2>&1",
            1 + i);
        const char *out = run_ok(command);
        loss[i] = number_after(out, "loss ");
        accuracy[i] = number_after(out, "\naccuracy ") + number_after(out, "+- ");
    }
    ck_assert_double_eq_tol(loss[1], loss[0], 2e-4);
    ck_assert_double_eq(accuracy[1], accuracy[0]);
}
END_TEST

START_TEST(bad_input_gets_one_line) {
    enter_scratch_folder();
    write_classes();
    expect_refusal("loft-maml --preset sin", "not one of: sine, omniglot-5w1s");
    expect_refusal("loft-maml --iteration 5", "\"--iteration\" is not an option");
    expect_refusal("loft-maml --iterations 1e3", "not a whole number");
    expect_refusal("loft-maml --threads 0", "from 1 to 1024");
    expect_refusal("loft-maml --seed", "needs a value");
    expect_refusal("loft-maml --preset omniglot-5w1s", "needs --data");
    expect_refusal("loft-maml --preset omniglot-5w1s --data absent", "absent: No such file");
    expect_refusal("loft-maml --preset omniglot-20w1s --data set", "too few for 20 ways");
    expect_refusal("loft-maml --preset omniglot-5w5s --data set --test-data set",
                   "too few for 5 shots");
    expect_refusal("loft-maml --out set/0/0.png/out", "Not a directory");
    expect_refusal("loft-maml --inner-lr 1e6 --inner-steps 9", "lower the learning rates");
    expect_refusal("loft-maml --device gpu", "not cpu, cuda or cuda:N");
    expect_refusal("LOFT_CPU=z80 loft-maml", "z80");
    expect_refusal("loft-bench cifar", "not one of: sine");
    const char *help = run_ok("loft-maml --help");
    EXPECT_TEXT(help, "--inner-lr");
}
END_TEST

START_TEST(the_minimal_program_learns) {
    enter_scratch_folder();
    ck_assert_double_lt(number_after(run_ok("loft-maml-minimal"), "5000: loss"), 1.5);
}
END_TEST

START_TEST(the_benchmark_prints_its_figures) {
    enter_scratch_folder();
    const char *out = run_ok("loft-bench sine --seconds 0");
    ck_assert_double_eq_tol(number_after(out, "\"ms\": ") * number_after(out, "\"gflops\": "), 9.96,
                            number_after(out, "\"ms\": ") / 10 + 0.01);
    ck_assert_double_ge(number_after(out, "\"peak_mib\": "), number_after(out, "\"idle_mib\": "));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, sine_learns_and_writes_its_results);
    tcase_add_loop_test(tests, the_model_has_the_same_bytes_on_1_2_and_7_threads, 0, 2);
    tcase_add_test(tests, lanes_run_the_same_tasks);
    tcase_add_test(tests, bad_input_gets_one_line);
    if (!IS_SANITIZED)
        tcase_add_test(tests, the_minimal_program_learns);
    tcase_add_test(tests, the_benchmark_prints_its_figures);
}
