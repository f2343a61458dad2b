/* The programs under mpirun. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#define RANKS(count) "'" MPIRUN "' -n " #count " "
#define SINE "loft-maml --tasks 7 --test-tasks 3"

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* After one step, Adam's first moment is a tenth of the gradient. */
static loft_tensor gradient_in(const char *checkpoint) {
    loft_params moments = loft_params_select(loft_safetensors_load(checkpoint), "*.exp_avg");
    return loft_mul_scalar(loft_params_flatten(moments), 10);
}

static const struct {
    const char *name, *command;
} programs[] = {{"sine waves", SINE " --algorithm maml++"},
                {"images in lanes", "loft-maml --preset omniglot-5w1s --data set --tasks 3 --lanes "
                                    "2 --test-tasks 5 --test-steps 1"}};

ROW_TEST(four_ranks_give_the_meta_gradient_of_one_and_print_once, programs) {
    enter_scratch_folder();
    write_classes();
    char command[512];
    snprintf(command, sizeof command, "%s --iterations 1 --out one", row->command);
    double alone = number_after(run(command)->err, "loss ");
    snprintf(command, sizeof command, RANKS(4) "%s --iterations 1 --out four", row->command);
    const outcome *spread = run(command);
    ck_assert_msg(spread->status == 0, "%.2000s", spread->err);
    ck_assert(occurrences(spread->out, "unseen tasks") == 1 &&
              occurrences(spread->err, "1/1") == 1);
    ck_assert_double_eq_tol(number_after(spread->err, "loss "), alone, 2e-4);
    LOFT_SCOPE(scope);
    loft_tensor gradient = gradient_in("one/checkpoint.safetensors");
    ck_assert_double_gt(loft_item(loft_max(gradient)), 0.01);
    EXPECT_CLOSE(gradient_in("four/checkpoint.safetensors"), gradient, 1e-5);
}
END_TEST

START_TEST(two_ranks_give_the_scores_of_one) {
    enter_scratch_folder();
    write_table("t.csv", 0, 60, false);
    write_table("q.csv", 1000, 3, false);
#define ATTRIBUTE "loft-attribute --data t.csv --query q.csv --epochs 20 --check 5 --out "
    run_ok(ATTRIBUTE "one");
    ck_assert_int_eq(occurrences(run_ok(RANKS(2) ATTRIBUTE "two"), "examples scored"), 1);
    expect_same_files("one/scores.npy", "two/scores.npy");
    expect_same_files("one/report.html", "two/report.html");
}
END_TEST

/* The second rank alone gets the signal, from a process beside it. */
START_TEST(a_signal_to_one_rank_stops_all_and_they_resume) {
    enter_scratch_folder();
#define ENDLESS SINE " --iterations 1000000000 --out run --checkpoint-every 0"
    const outcome *stopped =
        run(RANKS(1) ENDLESS " : -n 1 sh -c '(until [ -e run/checkpoint.safetensors ]; do "
                             "kill -0 $$ || exit; sleep 0.01; done; kill -TERM $$) & exec " ENDLESS
                             "'");
    ck_assert_int_ne(stopped->status, 0);
    int end = (int)number_after(stopped->err, "stopped after iteration") + 3;
    run_ok(formatted(RANKS(2) SINE " --iterations %d --out run --resume", end));
    run_ok(formatted(RANKS(2) SINE " --iterations %d --out alone", end));
    expect_same_files("run/model.safetensors", "alone/model.safetensors");
}
END_TEST

static const struct {
    const char *name, *command, *cause;
} failures[] = {{"a bad device", RANKS(2) SINE " : -n 1 " SINE " --device gpu",
                 "rank 2: the device \"gpu\" is not"},
                {"another seed", RANKS(1) SINE " : -n 1 " SINE " --seed 2",
                 "the ranks differ in their settings"},
                {"a bad flag", RANKS(2) SINE " --wrong", "\"--wrong\" is not an option"},
                {"a bad folder", RANKS(2) SINE " --out /dev/null/run", "Not a directory"},
                {"loft-reweight", RANKS(2) "loft-reweight --preset noise", "cannot share its work"},
                {"a small example", RANKS(2) "loft-clean --quick", "cannot share its work"},
                {"predictions",
                 RANKS(2) "loft-maml --preset photos --load "
                          "\"$SOURCE\"/tests/api/run-1/model.safetensors --support s --query q",
                 "cannot share its work"}};

ROW_TEST(an_error_on_one_rank_ends_all, failures) {
    enter_scratch_folder();
    const outcome *failed = run(row->command);
    ck_assert_int_ne(failed->status, 0);
    ck_assert_msg(occurrences(failed->err, row->cause) == 1, "%.2000s", failed->err);
}
END_TEST

/* The rate is near the edge, where a gradient or its square overflows before the loss does. */
#define EDGE "loft-maml --inner-steps 5 --test-steps 1 --test-tasks 2 --out run --resume"

static const struct {
    const char *name, *flags, *cause;
} divergences[] = {{"the loss, which all ranks see", "--inner-lr 1e6", "the loss is not finite"},
                   {"the state, which one rank checks", "--inner-lr 0.12", "is not finite"},
                   {"the test",
                    "--inner-lr 0.02 --inner-steps 1 --outer-lr 1 --iterations 1 --test-steps 50",
                    "adapting diverged"}};

ROW_TEST(a_divergence_ends_all_ranks_and_they_resume_at_a_lower_rate, divergences) {
    enter_scratch_folder();
    const outcome *failed =
        run(formatted(RANKS(2) EDGE " --iterations 100 --checkpoint-every 0 %s", row->flags));
    ck_assert_int_ne(failed->status, 0);
    ck_assert_msg(occurrences(failed->err, row->cause) == 1, "%.2000s", failed->err);
    ck_assert_str_eq(failed->out, "");
    const outcome *resumed =
        run(formatted(RANKS(2) EDGE " --iterations 100 %s --inner-lr 0", row->flags));
    ck_assert_msg(resumed->status == 0, "%.2000s", resumed->err);
    EXPECT_TEXT(resumed->err, "and is now 0\n");
    EXPECT_TEXT(resumed->out, "mean squared error");
}
END_TEST

/* A copy of the program does not find the plug-in. */
START_TEST(without_mpi_it_runs_alone_but_not_as_a_rank) {
    enter_scratch_folder();
    run_ok("cp \"$(command -v loft-maml)\" . && ./" SINE " --iterations 1");
    expect_refusal("PMI_SIZE=4 ./" SINE, "4 ranks were started, but the MPI plug-in");
    run_ok("LOFT_MPI=0 PMI_SIZE=4 ./" SINE " --iterations 1");
}
END_TEST

START_TEST(srun_without_pmi_and_a_low_thread_level_are_refused) {
    enter_scratch_folder();
    expect_refusal("SLURM_STEP_NUM_TASKS=2 " SINE, "srun has started 2 tasks without PMI");
    run_ok("LOFT_MPI=0 SLURM_STEP_NUM_TASKS=2 " SINE " --iterations 1");
    const outcome *single = run(RANKS(2) "loft-thread-level");
    ck_assert_int_ne(single->status, 0);
    EXPECT_TEXT(single->err, "MPI's thread level is too low");
    run_ok(RANKS(2) "loft-thread-level funneled");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, srun_without_pmi_and_a_low_thread_level_are_refused);
    ADD_ROWS(tests, four_ranks_give_the_meta_gradient_of_one_and_print_once);
    tcase_add_test(tests, two_ranks_give_the_scores_of_one);
    tcase_add_test(tests, a_signal_to_one_rank_stops_all_and_they_resume);
    ADD_ROWS(tests, an_error_on_one_rank_ends_all);
    ADD_ROWS(tests, a_divergence_ends_all_ranks_and_they_resume_at_a_lower_rate);
    tcase_add_test(tests, without_mpi_it_runs_alone_but_not_as_a_rank);
}
