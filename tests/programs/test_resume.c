/* Stopping and resuming the programs. LOFT_TEST_KILLS sets the number of kills. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#include <signal.h>

#define CHECKPOINT "run/checkpoint.safetensors"
#define RESUMED " --out run --resume --checkpoint-every 0"
#define SINE "loft-maml --tasks 2 --test-tasks 2"

static int iteration_reached(void) {
    LOFT_SCOPE(scope);
    return (int)loft_item(loft_params_get(loft_safetensors_load(CHECKPOINT), "iteration"));
}

static int kills(void) {
    const char *given = getenv("LOFT_TEST_KILLS");
    return given ? (int)strtol(given, NULL, 10) : 3 - LF_IS_SANITIZED;
}

static int random_delay(int round) {
    return (int)loft_key_below(loft_key_from((uint64_t)round), 5000);
}

static const struct {
    const char *name, *program;
    int signal;
} stopped_runs[] = {{"sine waves, SIGTERM", SINE, SIGTERM},
                    {"sine waves, SIGHUP", SINE, SIGHUP},
                    {"images, SIGINT",
                     "loft-maml --preset omniglot-5w1s --data set --tasks 2 --test-tasks 2",
                     SIGINT}};

/* The run has no end until the last start, so that no signal can come too late. */
ROW_TEST(maml_ends_as_if_it_had_been_left_alone, stopped_runs) {
    enter_scratch_folder();
    write_classes();
    signal(SIGHUP, SIG_DFL); /* the tests can be running under nohup */
    const char *endless = formatted("%s --iterations 1000000000" RESUMED, row->program);
    for (int i = 0; i < kills(); i++)
        ck_assert_int_eq(run_until_signal(endless, CHECKPOINT, random_delay(i), SIGKILL)->status,
                         -SIGKILL);
    const outcome *stopped = run_until_signal(endless, CHECKPOINT, 0, row->signal);
    ck_assert_int_eq(stopped->status, 128 + row->signal);
    ck_assert_double_eq(number_after(stopped->err, "stopped after iteration"), iteration_reached());
    ck_assert(!file_exists("run/model.safetensors"));

    int end = iteration_reached() + 1;
    run_ok(formatted("%s --iterations %d" RESUMED " >resumed", row->program, end));
    run_ok(formatted("%s --iterations %d --out alone >left", row->program, end));
    expect_same_files("resumed", "left");
    expect_same_files("run/model.safetensors", "alone/model.safetensors");
    ck_assert_ptr_null(strstr(run_ok("ls run"), ".part"));
}
END_TEST

static const struct {
    const char *name;
    bool learns_rates;
} algorithms[] = {{"meta-sgd", true}, {"maml++", true}, {"reptile", false}};

/* These have learned rates, a schedule or both. The kill may come after the end. */
ROW_TEST(every_algorithm_resumes, algorithms) {
    enter_scratch_folder();
#define SHORT SINE " --iterations 12 --algorithm %s"
    for (int i = 0; i < kills(); i++)
        run_until_signal(formatted(SHORT RESUMED, row->name), CHECKPOINT, random_delay(i), SIGKILL);
    run_ok(formatted(SHORT RESUMED, row->name));
    run_ok(formatted(SHORT " --out alone", row->name));
    expect_same_files("run/model.safetensors", "alone/model.safetensors");
    LOFT_SCOPE(scope);
    loft_params model = loft_safetensors_load("run/model.safetensors");
    if (row->learns_rates)
        ck_assert_double_gt(fabs(loft_item(loft_max(loft_params_get(model, "lr.0.bias"))) - 0.01),
                            1e-4);
}
END_TEST

START_TEST(reweighting_ends_as_if_it_had_been_left_alone) {
    enter_scratch_folder();
    write_idx("train", 6000);
    write_idx("t10k", 14);
    char program[128], command[512];
    snprintf(program, sizeof program,
             "loft-reweight --preset imbalance --method weight-net --data data --iterations %d",
             kills() + 1);
    snprintf(command, sizeof command, "%s" RESUMED, program);
    for (int i = 0; i < kills(); i++)
        run_until_signal(command, CHECKPOINT, random_delay(i), SIGKILL);
    run_until_signal(command, "run/weights.svg", 0, SIGKILL); /* only the scoring is left */
    snprintf(command, sizeof command, "%s --out alone", program);
    run_until_signal(command, "alone/weights.svg", 0, SIGKILL);
    expect_same_files("run/weights.csv", "alone/weights.csv");
    expect_same_files("run/model.safetensors", "alone/model.safetensors");
    snprintf(command, sizeof command, "%s --method ren" RESUMED, program);
    expect_refusal(command, "--method was weight-net and is now ren");
}
END_TEST

START_TEST(a_run_is_never_overwritten_or_mixed_with_another) {
    enter_scratch_folder();
    run_ok(SINE " --iterations 3 --out run && cp -r run before");
    expect_refusal(SINE " --iterations 3 --out run", "run holds a run: continue it with --resume");
    expect_refusal(SINE " --seed 2 --inner-lr 0.5" RESUMED,
                   "--seed was 1 and is now 2; --inner-lr was 0.01 and is now 0.5");
    expect_refusal(SINE " --iterations 2" RESUMED, "at iteration 3, which is past 2");
    expect_refusal(SINE " --resume", "--resume needs --out");
    expect_refusal("flock run/lock " SINE RESUMED, "still going");
    expect_refusal("flock run " SINE RESUMED, "still going"); /* as release 0.1 locks it */
    const outcome *full = run("ulimit -f 20; " SINE RESUMED);
    ck_assert_int_eq(full->status, 1);
    EXPECT_TEXT(full->err, CHECKPOINT ": File too large");
    run_ok("diff -r before run");
    expect_refusal("truncate -s -1 " CHECKPOINT "; " SINE RESUMED, CHECKPOINT ": it is cut short");
    expect_refusal("rm " CHECKPOINT "; " SINE RESUMED, "run holds a model, and no checkpoint");
}
END_TEST

/* NFS locks only a regular file that is open for writing. */
START_TEST(a_run_holds_a_lock_on_a_file_that_it_can_write) {
    enter_scratch_folder();
    const char *out =
        run_ok(SINE " --iterations 1000000000" RESUMED " & until [ -e " CHECKPOINT " ]; do "
                    "kill -0 $! || exit; sleep 0.01; done; flock -n run/lock true; echo held $?; "
                    "find /proc/$!/fd -lname '*/run/lock' -xtype f -perm -u=w | wc -l; "
                    "kill -KILL $!; wait; flock -n run/lock echo free");
    ck_assert_str_eq(out, "held 1\n1\nfree\n");
}
END_TEST

static const struct {
    const char *name, *command;
} saved_files[] = {{CHECKPOINT, SINE " --iterations 2" RESUMED},
                   {"run/model.safetensors", SINE " --load run/model.safetensors"}};

ROW_TEST(a_file_with_a_flipped_bit_is_refused_by_name, saved_files) {
    enter_scratch_folder();
    run_ok(SINE " --iterations 1 --out run");
    size_t size;
    unsigned char *bytes = (unsigned char *)read_bytes(row->name, &size);
    bytes[size - 4] ^= 1; /* the least bit of the last float */
    write_bytes(row->name, bytes, size);
    char cause[128];
    snprintf(cause, sizeof cause, "%s: it is damaged: its data does not match", row->name);
    expect_refusal(row->command, cause);
}
END_TEST

START_TEST(the_images_can_move_but_not_change) {
    enter_scratch_folder();
    write_classes();
#define IMAGES "loft-maml --preset omniglot-5w1s --iterations 0 --test-tasks 2 --test-steps 0"
    run_ok(IMAGES " --data set" RESUMED " && mv set moved");
    run_ok(IMAGES " --data moved" RESUMED " && for c in moved/*; do cp $c/0.png $c/1.png; done");
    expect_refusal(IMAGES " --data moved" RESUMED, "--data was 17 training cl");
}
END_TEST

START_TEST(a_finished_run_can_be_lengthened) {
    enter_scratch_folder();
    run_ok(SINE " --iterations 200 --out run");
    const outcome *longer = run(SINE " --iterations 300 --out run --resume");
    ck_assert_int_eq(longer->status, 0);
    EXPECT_TEXT(longer->err, "--iterations was 200 and is now 300");
    run_ok(SINE " --iterations 300 --out alone");
    expect_same_files("run/model.safetensors", "alone/model.safetensors");
    run_ok("cut -d, -f1,3 run/metrics.csv >run/losses");
    run_ok("cut -d, -f1,3 alone/metrics.csv >alone/losses");
    expect_same_files("run/losses", "alone/losses");
}
END_TEST

/* tests/api/run-1 is `loft-maml --iterations 3 --out run-1`, from release 0.1.0. */
START_TEST(a_run_of_the_first_release_still_loads_and_resumes) {
    enter_scratch_folder();
    run_ok("cp -r '" SOURCE_DIR "/tests/api/run-1' run && loft-maml --load run/model.safetensors "
           "--test-tasks 2 --out loaded");
    LOFT_SCOPE(scope);
    loft_params stored = loft_safetensors_load(SOURCE_DIR "/tests/api/run-1/model.safetensors");
    EXPECT_TABLES(loft_safetensors_load("loaded/model.safetensors"), stored, 0);
    const outcome *resumed = run("loft-maml --iterations 3 --test-tasks 2 --out run --resume");
    ck_assert_int_eq(resumed->status, 0);
    EXPECT_TEXT(resumed->err, "resuming after iteration 3");
    EXPECT_TABLES(loft_safetensors_load("run/model.safetensors"), stored, 0);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, maml_ends_as_if_it_had_been_left_alone);
    ADD_ROWS(tests, every_algorithm_resumes);
    tcase_add_test(tests, reweighting_ends_as_if_it_had_been_left_alone);
    tcase_add_test(tests, a_run_is_never_overwritten_or_mixed_with_another);
    tcase_add_test(tests, a_run_holds_a_lock_on_a_file_that_it_can_write);
    ADD_ROWS(tests, a_file_with_a_flipped_bit_is_refused_by_name);
    tcase_add_test(tests, the_images_can_move_but_not_change);
    tcase_add_test(tests, a_finished_run_can_be_lengthened);
    tcase_add_test(tests, a_run_of_the_first_release_still_loads_and_resumes);
}
