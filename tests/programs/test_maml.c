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
    ck_assert_str_eq(text_of(fopen("a/b/result.json", "re")), strchr(out, '{'));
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

/* With no outer rate the model stays as it is, so an iteration's loss tells which tasks it had. */
START_TEST(a_loaded_model_goes_on_with_its_settings_and_the_next_tasks) {
    enter_scratch_folder();
#define STILL "loft-maml --tasks 3 --outer-lr 0 --shots 4 --test-tasks 2"
    run_ok(STILL
           " --iterations 2 --out whole && " STILL " --iterations 1 --out first && "
           "loft-maml --load first/model.safetensors --iterations 1 --test-tasks 2 --out second && "
           "cmp whole/model.safetensors second/model.safetensors && cmp whole/result.json "
           "second/result.json && "
           "test $(tail -n 1 whole/metrics.csv | cut -d, -f3) = $(tail -n 1 second/metrics.csv | "
           "cut -d, -f3)");
    const char *out =
        run_ok("loft-maml --load whole/model.safetensors --algorithm fomaml --test-tasks 2 --json");
    EXPECT_TEXT(out, "\"iterations\": 2, \"seed\": 1, \"ways\": 1, \"shots\": 4");
}
END_TEST

START_TEST(imaml_takes_its_proximity_and_damping) {
    enter_scratch_folder();
#define IMAML "loft-maml --algorithm imaml --iterations 2 --tasks 2 --test-tasks 2"
    run_ok(IMAML " --out a >usual && " IMAML
                 " --proximity 0.4 --damping 10 | cmp - usual && ! " IMAML
                 " --damping 0 | cmp -s - usual && " IMAML " --proximity 9 --out b >pulled && "
                 "! cmp -s usual pulled && loft-maml --load b/model.safetensors --test-tasks 2 | "
                 "cmp - pulled");
}
END_TEST

START_TEST(a_model_that_is_not_this_programs_is_refused_by_name) {
    static const char *const cases[][3] = {
        {"loft.model", "2", "m is a model of format 2, newer than"},
        {"program", "loft-reweight", "m is a model of loft-reweight"},
        {"iterations", "-1", "m: its count of iterations is damaged"},
        {"trained-classes", "12ab", "m: its trained-classes are damaged"},
        {"preset", "cifar-fs", "m: --preset is \"cifar-fs\", not one of"}};
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *metadata[] = {"loft.model", "1",          "program", "loft-maml",
                              cases[_i][0], cases[_i][1], NULL};
    loft_safetensors_save("m", loft_params_from(NULL, NULL, 0),
                          LOFT_OPTIONS(loft_save_options, .metadata = metadata));
    expect_refusal("loft-maml --load m", cases[_i][2]);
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
    expect_refusal("loft-maml --out --resume", "--out needs a value");
    expect_refusal("loft-maml --seed -1", "from 0 to 9223372036854775807\n");
    expect_refusal("loft-maml --damping 0", "are for --algorithm imaml");
    expect_refusal("loft-maml --preset omniglot-5w1s", "needs --data");
    expect_refusal("loft-maml --preset omniglot-5w1s --data absent",
                   "absent: No such file or directory\n");
    expect_refusal("loft-maml --preset omniglot-20w1s --data set", "too few for 20 ways");
    expect_refusal("loft-maml --preset omniglot-5w5s --data set", "too few for 5 shots");
    expect_refusal("loft-maml --out set/0/0.png/out", "Not a directory");
    expect_refusal("loft-maml --inner-lr 1e6 --inner-steps 9", "lower the learning rates");
    expect_refusal("loft-maml --device gpu", "not cpu, cuda or cuda:N");
    expect_refusal("LOFT_CPU=z80 loft-maml", "z80");
    expect_refusal("loft-bench cifar", "not one of: sine");
    const char *help = run_ok("loft-maml --help");
    EXPECT_TEXT(help, "--inner-lr");
    ck_assert_double_eq(
        number_after(run_ok("loft-maml --version | tr . ' ' | cut -d' ' -f1,3"), "loft-maml "),
        LOFT_VERSION_MINOR);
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
    tcase_add_test(tests, a_loaded_model_goes_on_with_its_settings_and_the_next_tasks);
    tcase_add_test(tests, imaml_takes_its_proximity_and_damping);
    tcase_add_loop_test(tests, a_model_that_is_not_this_programs_is_refused_by_name, 0, 5);
    tcase_add_test(tests, lanes_run_the_same_tasks);
    tcase_add_test(tests, bad_input_gets_one_line);
    if (!LF_IS_SANITIZED)
        tcase_add_test(tests, the_minimal_program_learns);
    tcase_add_test(tests, the_benchmark_prints_its_figures);
}
