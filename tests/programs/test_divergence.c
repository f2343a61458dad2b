/* What is not finite is neither scored nor saved, and a run that has diverged can go on. */
#include "common/demo.h"
#include "common/job.h"
#include "common/model.h"
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#include <float.h>
#include <signal.h>

#define CHECKPOINT "run/checkpoint.safetensors"
#define MODEL "run/model.safetensors"
#define RESUMED " --out run --resume"
#define SINE "loft-maml --tasks 2 --test-tasks 2"
#define IMAGES "loft-maml --preset omniglot-5w1s --data set --tasks 2 --ways 2 --test-tasks 2"
#define REWEIGHT "loft-reweight --preset imbalance --method plain --data data"

static void expect_divergence(const char *line, const char *cause) {
    const outcome *result = run(line);
    ck_assert_msg(result->status == 1, "status %d: %.2000s", result->status, result->err);
    EXPECT_TEXT(result->err, "diverged");
    EXPECT_TEXT(result->err, cause);
    ck_assert_str_eq(result->out, "");
}

/* The tally of loft-reweight has NaN for an example that has not been visited. */
static void expect_finite(const char *file) {
    LOFT_SCOPE(scope);
    loft_params all = loft_safetensors_load(file);
    ck_assert_int_gt(loft_params_count(all), 0);
    for (int i = 0; i < loft_params_count(all); i++) {
        const char *name = loft_params_name(all, i);
        loft_tensor x = loft_cast(loft_params_at(all, i), LOFT_F64);
        ck_assert_msg(isfinite(loft_item(loft_sum(x))) || !strcmp(name, "tally.weight"), "%s: %s",
                      file, name);
    }
}

static loft_tensor with_last(loft_tensor x, double value) {
    loft_tensor is_last =
        loft_equal(loft_arange(loft_numel(x)), loft_scalar(LOFT_I64, (double)loft_numel(x) - 1));
    return loft_where(loft_reshape(is_last, loft_shape(x)), loft_full_like(x, value), x);
}

static const struct {
    const char *name, *flags;
} adaptations[] = {
    {"a test", "--data set --test-tasks 2"},
    {"a test in lanes", "--data set --test-tasks 2 --lanes 2"},
    {"a test with the support's statistics", "--data set --test-tasks 2 --bn support"},
    {"predictions", "--support set/0 --support set/1 --query set/2"}};

/* Weights that are finite, but so large that the logits overflow. */
static loft_tensor make_huge(const char *name, loft_tensor x, void *user) {
    (void)name;
    (void)user;
    return loft_shape(x).count == 2 ? loft_full_like(x, FLT_MAX) : x;
}

ROW_TEST(logits_that_are_not_finite_give_no_answer, adaptations) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_classes();
    run_ok(IMAGES " --iterations 0 --out run");
    loft_safetensors_save("huge", loft_params_map(loft_safetensors_load(MODEL), make_huge, NULL),
                          NULL);
    expect_divergence(
        formatted("loft-maml --preset omniglot-5w1s --load huge --iterations 0 --json %s",
                  row->flags),
        "lower --inner-lr or --test-steps");
}
END_TEST

static const struct {
    const char *name, *flags, *cause;
} failed_ends[] = {{"the test", SINE " --inner-lr 1 --test-steps 1", "testing: "},
                   {"running statistics", IMAGES " --bn running --inner-lr 1e6 --test-steps 0",
                    "batch norm's statistics"}};

ROW_TEST(a_model_and_its_result_give_way_only_to_finite_ones, failed_ends) {
    enter_scratch_folder();
    write_classes();
    run_ok(formatted("%s --iterations 0" RESUMED " && cp -r run before", row->flags));
    expect_divergence(formatted("%s --iterations 0 --test-steps 20" RESUMED, row->flags),
                      row->cause);
    run_ok("diff -r -x diverged.txt before run");
}
END_TEST

START_TEST(a_first_model_is_saved_even_if_its_test_diverges) {
    enter_scratch_folder();
    expect_divergence(SINE " --iterations 1 --inner-lr 1 --test-steps 20 --out run", "testing: ");
    expect_finite(MODEL);
    ck_assert(!file_exists("run/result.json"));
}
END_TEST

static const struct {
    const char *name, *program, *too_high, *lower, *change, *fixed;
} diverging_runs[] = {{"loft-maml", SINE " --inner-steps 9 --iterations 3", "--inner-lr 1e6",
                       "--inner-lr 0.001", "--inner-lr was 1e+06 and is now 0.001", "--seed 2"},
                      {"loft-maml with imaml", SINE " --algorithm imaml --iterations 3",
                       "--proximity 1e6", "", "--proximity was 1e+06 and is now 0.4", "--tasks 3"},
                      {"loft-reweight", REWEIGHT " --iterations 6", "--lr 1e6", "--lr 0",
                       "--lr was 1e+06 and is now 0", "--method ren"}};

ROW_TEST(a_run_that_has_diverged_resumes_at_a_lower_rate, diverging_runs) {
    enter_scratch_folder();
    write_idx("train", 6000);
    write_idx("t10k", 14);
    setenv("PROGRAM", row->program, 1);
    expect_divergence(formatted("$PROGRAM %s --out run --checkpoint-every 0", row->too_high),
                      "training: ");
    expect_finite(CHECKPOINT);
    run_ok("cp " CHECKPOINT " good");
    expect_divergence(formatted("$PROGRAM %s" RESUMED, row->too_high), "lower the learning rates");
    expect_same_files(CHECKPOINT, "good");
    ck_assert(!file_exists(MODEL) && !file_exists("run/result.json"));
    EXPECT_TEXT(text_of(fopen("run/diverged.txt", "re")), "is not finite");
    expect_refusal(formatted("$PROGRAM %s %s" RESUMED, row->lower, row->fixed), "another run");

    const outcome *resumed = run(formatted("$PROGRAM %s" RESUMED, row->lower));
    ck_assert_msg(resumed->status == 0, "%.2000s", resumed->err);
    EXPECT_TEXT(resumed->err, row->change);
    expect_finite(MODEL);
    expect_refusal(formatted("$PROGRAM %s" RESUMED, row->too_high), "another run");
}
END_TEST

START_TEST(a_learned_rate_cannot_be_lowered_by_its_flag) {
    enter_scratch_folder();
#define LEARNED SINE " --algorithm meta-sgd --inner-steps 9 --checkpoint-every 0" RESUMED
    expect_divergence(LEARNED " --inner-lr 1e6", "the loss");
    expect_refusal(LEARNED " --inner-lr 0.001", "--inner-lr was 1e+06 and is now 0.001");
}
END_TEST

/* The rate is near the edge, where a gradient overflows before its loss does. */
START_TEST(a_run_that_ends_at_the_iteration_that_diverges_keeps_its_files) {
    enter_scratch_folder();
#define EDGE "loft-maml --inner-lr 0.12 --inner-steps 5 --test-steps 1 --test-tasks 2" RESUMED
    int status = 0;
    for (int end = 1; status == 0 && end <= 100; end++) {
        status = run(formatted(EDGE " --iterations %d", end))->status;
        expect_finite(CHECKPOINT);
        expect_finite(MODEL);
    }
    ck_assert_int_eq(status, 1);
    ck_assert(file_exists("run/diverged.txt"));
}
END_TEST

/* A job with a part of each kind, and a loss that is always finite. */
typedef struct small_run {
    job job;
    loft_module model;
    loft_params rates;
    loft_optim adam;
} small_run;

static void start(small_run *r, int64_t iterations) {
    job_open(&r->job, (job_settings){.out = "run", .resume = true, .device = "cpu"});
    loft_set_error_handler(NULL, NULL);
    r->model = seeded(loft_nn_batch_norm(2, NULL), 1);
    r->rates = table_of_one("lr", loft_parameter(VECTOR(1, 1)));
    r->adam = loft_adam(r->rates, 0.1);
    job_add_module(&r->job, "model", r->model);
    job_add_params(&r->job, "learned", r->rates);
    job_add_optim(&r->job, "optimizer", r->adam);
    job_start(&r->job, iterations, false);
}

static void spoil_weight(const small_run *r) {
    loft_assign(loft_params_get(loft_module_state(r->model), "bias"), VECTOR(0, NAN));
}

static void spoil_buffer(const small_run *r) {
    loft_assign(loft_params_get(loft_module_state(r->model), "running_var"), VECTOR(1, INFINITY));
}

static void spoil_rate(const small_run *r) {
    loft_assign(loft_params_at(r->rates, 0), VECTOR(-INFINITY, 1));
}

/* The gradient is finite, and the mean of its square is not. */
static void spoil_moment(const small_run *r) {
    loft_optim_step_from(r->adam, table_of_one("lr", VECTOR(1, 1e200)));
}

static const struct {
    const char *name; /* of the tensor in the checkpoint */
    void (*spoil)(const small_run *r);
} spoiled_parts[] = {{"model/bias", spoil_weight},
                     {"model/running_var", spoil_buffer},
                     {"learned/lr", spoil_rate},
                     {"optimizer/lr.exp_avg_sq", spoil_moment}};

ROW_TEST(a_part_that_is_not_finite_is_named_and_not_saved, spoiled_parts) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    static small_run r;
    for (start(&r, 5); job_continues(&r.job);) {
        if (r.job.log.done == 2)
            row->spoil(&r);
        progress_step(&r.job.log, 1, 0);
    }
    ck_assert_int_eq(job_close(&r.job), 1);
    EXPECT_ERROR(0, NONFINITE, formatted("at iteration 3 %s is not finite", row->name));
    expect_finite(CHECKPOINT);
    EXPECT_VALUES(loft_params_get(loft_safetensors_load(CHECKPOINT), "iteration"), 0, 2);
}
END_TEST

static const struct {
    const char *name;
    int64_t total;
    bool is_stopped; /* and resumed, after the checkpoint of iteration 3 */
    double iteration_left;
} ruined_runs[] = {{"in the next iteration", 5, false, 2},
                   {"in the first iteration after a stop", 5, true, 2},
                   {"in the test", 3, false, 3}};

ROW_TEST(a_checkpoint_from_which_training_fails_at_once_gives_way_to_the_one_before, ruined_runs) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    static small_run r;
    for (start(&r, row->total); job_continues(&r.job) && r.job.log.done < 3;)
        progress_step(&r.job.log, 1, 0);
    if (row->is_stopped) {
        r.job.stopped_by = SIGTERM;
        ck_assert_int_eq(job_close(&r.job), 128 + SIGTERM);
        start(&r, row->total);
        ck_assert(job_continues(&r.job));
    }
    progress_step(&r.job.log, NAN, 0);
    ck_assert_int_eq(job_close(&r.job), 1);
    EXPECT_ERROR(0, NONFINITE, "at iteration 4 the loss is not finite");
    EXPECT_VALUES(loft_params_get(loft_safetensors_load(CHECKPOINT), "iteration"), 0,
                  row->iteration_left);
}
END_TEST

/* Release 0.1 wrote such files. */
ROW_TEST(a_checkpoint_that_is_not_finite_is_not_resumed, spoiled_parts) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    static small_run r;
    start(&r, 0);
    row->spoil(&r);
    loft_checkpoint_save(r.job.state, CHECKPOINT);
    ck_assert_int_eq(job_close(&r.job), 0);
    start(&r, 0);
    ck_assert_int_eq(job_close(&r.job), 1);
    EXPECT_ERROR(0, FORMAT, formatted(CHECKPOINT ": its \"%s\" is not finite", row->name));
}
END_TEST

static const struct {
    const char *name;
    double value;
} not_finite[] = {{"NaN", NAN}, {"infinity", INFINITY}, {"minus infinity", -INFINITY}};

ROW_TEST(a_model_that_is_not_finite_is_neither_written_nor_loaded, not_finite) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    run_ok(SINE " --iterations 0 --out run && cp " MODEL " good");
    loft_params state = loft_safetensors_load(MODEL);
    loft_tensor bias = with_last(loft_params_get(state, "2.bias"), row->value);
    state = loft_params_merge(state, table_of_one("2.bias", bias));
    EXPECT_ERROR(write_model("run", "loft-maml", 1, state, (const char *[]){NULL}), NONFINITE,
                 "2.bias is not finite");
    expect_same_files(MODEL, "good");
    loft_safetensors_save("bad", state, NULL);
    expect_refusal(SINE " --load bad", "bad: its \"2.bias\" is not finite");
}
END_TEST

/* As loft-clean, loft-distill and loft-schedule score. */
ROW_TEST(the_small_programs_score_no_output_that_is_not_finite, not_finite) {
    LOFT_SCOPE(scope);
    loft_module model = seeded(loft_nn_linear(1, 2, NULL), 1);
    loft_tensor bias = loft_params_get(loft_module_params(model), "bias");
    loft_assign(bias, with_last(bias, row->value));
    LOFT_INNER(inner, model, loft_sgd(LOFT_NO_PARAMS, 0));
    EXPECT_ERROR(accuracy_on(inner, (labelled){COLUMN(1), LABELS(0)}), NONFINITE, "it diverged");
}
END_TEST

/* The one step leaves weights that are finite, but so large that the test's outputs are not. */
START_TEST(a_last_step_that_ruins_the_model_is_taken_again_at_a_lower_rate) {
    enter_scratch_folder();
    write_idx("train", 6000);
    write_idx("t10k", 14);
#define ONE_STEP "loft-reweight --preset noise --method plain --data data --iterations 1"
    expect_divergence(ONE_STEP " --lr 1e6 --json --out run --checkpoint-every 0", "testing: ");
    ck_assert(!file_exists(MODEL) && !file_exists("run/result.json"));
    EXPECT_TEXT(run(ONE_STEP RESUMED)->err, "after iteration 0; --lr was 1e+06 and is now not set");
    run_ok(ONE_STEP " --out sound");
    run_ok("diff -r -x checkpoint.safetensors -x metrics.csv sound run");
}
END_TEST

START_TEST(a_pretrained_model_writes_no_output_that_is_not_finite) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_params state = loft_module_state(loft_model_resnet18(3, 1000, NULL));
    loft_tensor bias = with_last(loft_params_get(state, "fc.bias"), NAN);
    loft_safetensors_save("weights", loft_params_merge(state, table_of_one("fc.bias", bias)), NULL);
    loft_safetensors_save("in", table_of_one("x", loft_full(LOFT_F32, LOFT_DIMS(1, 3, 32, 32), 1)),
                          NULL);
    expect_refusal("loft-resnet18 weights in out", "output is not finite");
    ck_assert(!file_exists("out"));
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, logits_that_are_not_finite_give_no_answer);
    ADD_ROWS(tests, a_model_and_its_result_give_way_only_to_finite_ones);
    tcase_add_test(tests, a_first_model_is_saved_even_if_its_test_diverges);
    ADD_ROWS(tests, a_run_that_has_diverged_resumes_at_a_lower_rate);
    tcase_add_test(tests, a_learned_rate_cannot_be_lowered_by_its_flag);
    tcase_add_test(tests, a_run_that_ends_at_the_iteration_that_diverges_keeps_its_files);
    ADD_ROWS(tests, a_part_that_is_not_finite_is_named_and_not_saved);
    ADD_ROWS(tests, a_checkpoint_from_which_training_fails_at_once_gives_way_to_the_one_before);
    ADD_ROWS(tests, a_checkpoint_that_is_not_finite_is_not_resumed);
    ADD_ROWS(tests, a_model_that_is_not_finite_is_neither_written_nor_loaded);
    ADD_ROWS(tests, the_small_programs_score_no_output_that_is_not_finite);
    if (!LF_IS_SANITIZED) /* it scores 5,000 images twice */
        tcase_add_test(tests, a_last_step_that_ruins_the_model_is_taken_again_at_a_lower_rate);
    tcase_add_test(tests, a_pretrained_model_writes_no_output_that_is_not_finite);
}
