/* The programs, with --device cuda on the stand-in. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#include <dlfcn.h>

START_TEST(every_oracle_case_matches_in_both_types_on_both_convolution_paths) {
    enter_scratch_folder();
    setenv("LOFT_CUDA_CONV", _i & 1 ? "im2col" : "cudnn", 1);
    setenv("LOFT_SIM_ORDER", _i & 2 ? "descending" : "ascending", 1);
    setenv("DTYPE", _i & 2 ? "f32" : "f64", 1);
    setenv("LANES", _i == 1 || _i == 2 ? "1" : "2", 1);
    EXPECT_TEXT(run_ok("loft-oracle --device cuda --dtype $DTYPE --lanes $LANES "
                       "\"$SOURCE\"/tests/oracle/cases/*/*"),
                "32 of 32 cases match");
}
END_TEST

/* With LOFT_CUDA_CONV=cudnn, a convolution without a plan is an error. */
START_TEST(cudnn_plans_every_convolution_of_the_workloads) {
    enter_scratch_folder();
    setenv("LOFT_CUDA_CONV", "cudnn", 1);
    setenv("LOFT_SIM_DRY", "1", 1);
    setenv("LOFT_SIM_GPU", _i ? "a100" : "h100", 1);
    run_ok("for w in sine omniglot-paper omniglot-higher mini-imagenet reweight long-unroll; do "
           "loft-bench $w --device cuda --seconds 0 --replay || exit; done");
}
END_TEST

START_TEST(a_training_run_ends_as_on_the_cpu) {
    const char *commands[] = {
        "loft-maml --iterations 5 --test-tasks 30",
        ("loft-maml --preset omniglot-5w1s --data set --iterations 1 --tasks 2 --ways 2 "
         "--test-tasks 2 --test-steps 1"),
        "loft-reweight --preset imbalance --method ren --data data --iterations 1"};
    enter_scratch_folder();
    write_classes();
    write_idx("train", 6000);
    write_idx("t10k", 20);
    setenv("COMMAND", commands[_i], 1);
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

START_TEST(the_check_for_real_gpus_passes) {
    enter_scratch_folder();
    EXPECT_TEXT(run_ok("loft-device-check cuda:1 \"$SOURCE\"/tests/oracle/answers.safetensors"),
                " 0 failed");
}
END_TEST

START_TEST(the_real_plug_in_reports_a_missing_driver) {
    enter_scratch_folder();
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        return;
    expect_refusal("LOFT_CUDA_PLUGIN= loft-bench sine --device cuda", "no NVIDIA driver");
    expect_refusal("LOFT_CUDA_PLUGIN=" BIN_DIR
                   "/../lib/libloft-cuda.so loft-bench sine --device cuda",
                   "no NVIDIA driver");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_oracle_case_matches_in_both_types_on_both_convolution_paths, 0,
                        4);
    tcase_add_loop_test(tests, cudnn_plans_every_convolution_of_the_workloads, 0, 2);
    tcase_add_loop_test(tests, a_training_run_ends_as_on_the_cpu, 0, 3);
    tcase_add_test(tests, the_check_for_real_gpus_passes);
    tcase_add_test(tests, the_real_plug_in_reports_a_missing_driver);
}
