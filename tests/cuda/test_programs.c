/* The programs, with --device cuda on the stand-in. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#include <dlfcn.h>

static const struct {
    const char *name;
    const char *path, *thread_order, *dtype, *lanes;
} oracle_runs[] = {{"own, float64", "own", "descending", "f64", "1"},
                   {"own, float32, in lanes", "own", "ascending", "f32", "2"},
                   {"cudnn, float64, in lanes", "cudnn", "ascending", "f64", "2"},
                   {"im2col, float64", "im2col", "ascending", "f64", "1"},
                   {"cudnn, float32", "cudnn", "descending", "f32", "1"},
                   {"im2col, float32, in lanes", "im2col", "descending", "f32", "2"}};

ROW_TEST(every_oracle_case_matches_in_both_types_on_each_convolution_path, oracle_runs) {
    enter_scratch_folder();
    setenv("LOFT_CUDA_CONV", row->path, 1);
    setenv("LOFT_SIM_ORDER", row->thread_order, 1);
    setenv("DTYPE", row->dtype, 1);
    setenv("LANES", row->lanes, 1);
    EXPECT_TEXT(run_ok("loft-oracle --device cuda --dtype $DTYPE --lanes $LANES "
                       "\"$SOURCE\"/tests/oracle/cases/*/*"),
                "32 of 32 cases match");
}
END_TEST

static const struct { const char *name; } cards[] = {{"h100"}, {"a100"}};

/* With LOFT_CUDA_CONV=cudnn, a convolution without a plan is an error. */
ROW_TEST(cudnn_plans_every_convolution_of_the_workloads, cards) {
    enter_scratch_folder();
    setenv("LOFT_CUDA_CONV", "cudnn", 1);
    setenv("LOFT_SIM_DRY", "1", 1);
    setenv("LOFT_SIM_GPU", row->name, 1);
    run_ok("for w in sine omniglot-paper omniglot-higher mini-imagenet reweight long-unroll; do "
           "loft-bench $w --device cuda --seconds 0 --replay || exit; done");
}
END_TEST

static const struct {
    const char *name;
    const char *command;
} training_runs[] = {
    {"sine", "loft-maml --iterations 5 --test-tasks 30"},
    {"omniglot", "loft-maml --preset omniglot-5w1s --data set --iterations 1 --tasks 2 --ways 2 "
                 "--test-tasks 2 --test-steps 1"},
    {"reweighting", "loft-reweight --preset imbalance --method ren --data data --iterations 1"}};

ROW_TEST(a_training_run_ends_as_on_the_cpu, training_runs) {
    enter_scratch_folder();
    write_classes();
    write_idx("train", 6000);
    write_idx("t10k", 20);
    setenv("COMMAND", row->command, 1);
    run_ok("$COMMAND --out cpu && LOFT_CUDA_CONV=im2col $COMMAND --out gpu --device cuda");
    double loss = number_after(run_ok("tail -n 1 cpu/metrics.csv | cut -d, -f2-"), ",");
    ck_assert_double_eq_tol(number_after(run_ok("tail -n 1 gpu/metrics.csv | cut -d, -f2-"), ","),
                            loss, 1e-4 * loss);
    LOFT_SCOPE(scope);
    loft_params on_cpu = loft_safetensors_load("cpu/model.safetensors"),
                on_gpu = loft_safetensors_load("gpu/model.safetensors");
    int last = loft_params_count(on_cpu) -
               1; /* Adam makes full steps of the rounding in a zero gradient */
    EXPECT_CLOSE(loft_params_at(on_gpu, last), loft_params_at(on_cpu, last), 1e-5);
}
END_TEST

static double count_after(const char *command, const char *label, int count) {
    return number_after(
        run_ok(formatted("LOFT_SIM_DRY=1 LOFT_SIM_TELL=1 %s %d --device cuda", command, count)),
        label);
}

START_TEST(an_inner_step_of_the_long_unroll_takes_at_most_30_launches) {
    enter_scratch_folder();
    const char *command = "loft-bench long-unroll --seconds 0 --steps";
    double added =
        count_after(command, "launches\":", 20) - count_after(command, "launches\":", 10);
    ck_assert_double_gt(added, 0);
    ck_assert_double_le(added / 10, 30);
}
END_TEST

/* A graph's numbers are one copy and a read-out is two. The others are of the batch. */
static const struct {
    const char *name;
    const char *command;
    int copies;
} loops[] = {
    {"sine", "loft-maml --test-tasks 2 --iterations", 3},
    {"omniglot",
     "loft-maml --preset omniglot-5w1s --data set --tasks 2 --ways 2 --test-tasks 2 --iterations",
     6},
    {"reweighting", "loft-reweight --preset imbalance --method ren --data data --iterations", 4}};

/* The longer run can also have four more validations. */
ROW_TEST(a_steady_iteration_is_one_graph_and_its_copies, loops) {
    enter_scratch_folder();
    write_classes();
    write_idx("train", 6000);
    write_idx("t10k", 20);
    const char *command = row->command;
    double graphs = count_after(command, "graphs", 80) - count_after(command, "graphs", 40);
    double queued = count_after(command, "queued", 80) - count_after(command, "queued", 40);
    ck_assert_double_ge(graphs, 40);
    ck_assert_double_le(graphs, 44);
    ck_assert_double_eq(queued, graphs * (1 + row->copies));
}
END_TEST

START_TEST(the_check_for_real_gpus_passes) {
    enter_scratch_folder();
    EXPECT_TEXT(run_ok("loft-device-check cuda:1 \"$SOURCE\"/tests/oracle/answers.safetensors"),
                " 0 failed");
}
END_TEST

START_TEST(the_real_plug_in_reports_a_missing_driver) {
    enter_scratch_folder();
    expect_refusal("LOFT_CUDA_PLUGIN= loft-bench sine --device cuda", "no NVIDIA driver");
    expect_refusal("LOFT_CUDA_PLUGIN=" BIN_DIR
                   "/../lib/libloft-cuda.so loft-bench sine --device cuda",
                   "no NVIDIA driver");
}
END_TEST

static const struct {
    const char *name;
} cudnn_parts[] = {
    {"libcudnn_graph.so.9"}, {"libcudnn_engines_precompiled.so.9"}, {"libcudnn_heuristic.so.9"}};

/* The real library, through links to all its other files. */
ROW_TEST(a_cudnn_that_lacks_a_part_says_so, cudnn_parts) {
    enter_scratch_folder();
    setenv("PART", row->name, 1);
    run_ok("ln -s \"$CUDNN_FOLDER\"/libcudnn*.so.9 . && rm $PART");
    expect_refusal("LD_LIBRARY_PATH=$PWD LOFT_SIM_DRY=1 loft-bench omniglot-paper --tasks 1 "
                   "--dtype f64 --device cuda --seconds 0",
                   row->name);
}
END_TEST

/* An empty entry in a run path would stand for that folder. */
START_TEST(no_library_is_loaded_from_the_working_directory) {
    enter_scratch_folder();
    run_ok("for name in libcudnn.so.9 libcublas.so.13 libjansson.so.4 libm.so.6; do "
           "echo planted >$name; done");
    run_ok("ldd " BIN_DIR "/../lib/libloft-cuda.so " BIN_DIR "/loft-bench");
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, every_oracle_case_matches_in_both_types_on_each_convolution_path);
    ADD_ROWS(tests, cudnn_plans_every_convolution_of_the_workloads);
    ADD_ROWS(tests, a_training_run_ends_as_on_the_cpu);
    tcase_add_test(tests, an_inner_step_of_the_long_unroll_takes_at_most_30_launches);
    ADD_ROWS(tests, a_steady_iteration_is_one_graph_and_its_copies);
    tcase_add_test(tests, the_check_for_real_gpus_passes);
    ADD_ROWS(tests, a_cudnn_that_lacks_a_part_says_so);
    tcase_add_test(tests, no_library_is_loaded_from_the_working_directory);
    if (!dlopen("libcuda.so.1", RTLD_LAZY))
        tcase_add_test(tests, the_real_plug_in_reports_a_missing_driver);
}
