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

static const struct {
    const char *name, *flags, *score;
    double least;
} families[] = {
    {"sine waves", "--iterations 10", "\"mse\": ", 0},
    {"images", "--preset omniglot-5w1s --data set --iterations 2 --tasks 3", "\"accuracy\": ", 40}};

ROW_TEST(the_model_has_the_same_bytes_on_1_2_and_7_threads, families) {
    enter_scratch_folder();
    write_classes();
    const int threads[] = {1, 2, 7};
    for (int i = 0; i < COUNT(threads); i++) {
        const char *out =
            run_ok(formatted("loft-maml %s --test-tasks 6 --threads %d --out %d --json", row->flags,
                             threads[i], threads[i]));
        ck_assert_double_gt(number_after(out, row->score), row->least);
    }
    expect_same_files("1/model.safetensors", "2/model.safetensors");
    expect_same_files("1/model.safetensors", "7/model.safetensors");
}
END_TEST

static double last_loss(const char *folder) {
    const char *cell = run_ok(formatted("tail -n 1 %s/metrics.csv | cut -d, -f3", folder));
    double loss = strtod(cell, NULL);
    ck_assert_double_gt(loss, 0);
    return loss;
}

/* With no outer rate the model stays as it is, so an iteration's loss tells which tasks it had. */
START_TEST(a_loaded_model_goes_on_with_its_settings_and_the_next_tasks) {
    enter_scratch_folder();
#define STILL "loft-maml --tasks 3 --outer-lr 0 --shots 4 --test-tasks 2"
    run_ok(STILL " --iterations 2 --out whole");
    run_ok(STILL " --iterations 1 --out first");
    run_ok("loft-maml --load first/model.safetensors --iterations 1 --test-tasks 2 --out second");
    expect_same_files("whole/model.safetensors", "second/model.safetensors");
    expect_same_files("whole/result.json", "second/result.json");
    ck_assert_double_eq(last_loss("second"), last_loss("whole"));
    const char *out =
        run_ok("loft-maml --load whole/model.safetensors --algorithm fomaml --test-tasks 2 --json");
    EXPECT_TEXT(out, "\"iterations\": 2, \"seed\": 1, \"ways\": 1, \"shots\": 4");
}
END_TEST

START_TEST(imaml_takes_its_proximity_and_damping) {
    enter_scratch_folder();
#define IMAML "loft-maml --algorithm imaml --iterations 2 --tasks 2 --test-tasks 2"
    run_ok(IMAML " >usual");
    run_ok(IMAML " --proximity 0.4 --damping 10 >defaults");
    expect_same_files("usual", "defaults");
    run_ok(IMAML " --damping 0 >undamped");
    ck_assert_int_eq(run("cmp usual undamped")->status, 1);
    run_ok(IMAML " --proximity 9 --out b >pulled");
    ck_assert_int_eq(run("cmp usual pulled")->status, 1);
    run_ok("loft-maml --load b/model.safetensors --test-tasks 2 >loaded");
    expect_same_files("pulled", "loaded");
}
END_TEST

static const struct {
    const char *name, *text, *refusal; /* the name is a key of the metadata */
} foreign_models[] = {{"loft.model", "2", "m is a model of format 2, newer than"},
                      {"program", "loft-reweight", "m is a model of loft-reweight"},
                      {"iterations", "-1", "m: its count of iterations is damaged"},
                      {"trained-classes", "12ab", "m: its trained-classes are damaged"},
                      {"preset", "cifar-fs", "m: --preset is \"cifar-fs\", not one of"}};

ROW_TEST(a_model_that_is_not_this_programs_is_refused_by_name, foreign_models) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *metadata[] = {"loft.model", "1",       "program", "loft-maml",
                              row->name,    row->text, NULL};
    loft_safetensors_save("m", loft_params_from(NULL, NULL, 0),
                          LOFT_OPTIONS(loft_save_options, .metadata = metadata));
    expect_refusal("loft-maml --load m", row->refusal);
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

void add_tests(TCase *tests) {
    tcase_add_test(tests, sine_learns_and_writes_its_results);
    ADD_ROWS(tests, the_model_has_the_same_bytes_on_1_2_and_7_threads);
    tcase_add_test(tests, a_loaded_model_goes_on_with_its_settings_and_the_next_tasks);
    tcase_add_test(tests, imaml_takes_its_proximity_and_damping);
    ADD_ROWS(tests, a_model_that_is_not_this_programs_is_refused_by_name);
    tcase_add_test(tests, lanes_run_the_same_tasks);
    tcase_add_test(tests, bad_input_gets_one_line);
    if (!LF_IS_SANITIZED)
        tcase_add_test(tests, the_minimal_program_learns);
}
