/* loft-attribute. */
#include "loft/data.h"
#include "programs/inputs.h"
#include "programs/run.h"

#include <signal.h>

#define TABLE "loft-attribute --threads 1 --data t.csv --query q.csv"
#define QUICK TABLE " --epochs 10"

static void write_tables(void) {
    enter_scratch_folder();
    write_table("t.csv", 0, 200, true);
    write_table("q.csv", 1000, 4, false);
}

START_TEST(a_table_gets_scores_that_predict_retraining) {
    write_tables();
    const char *out = run_ok(TABLE " --epochs 30 --check 10 --out a --json");
    ck_assert_double_ge(number_after(out, "\"smoothness\": "), 0.998);
    ck_assert_double_ge(number_after(out, "\"lds\": "), 0.95);
    ck_assert_double_eq_tol(number_after(out, "\"slope\": "), 1, 0.1);
    EXPECT_TEXT(out, "\"warnings\": []");
    EXPECT_TEXT(run_ok("head -1 a/scores.csv"), "example,label,query 1,query 2,query 3,query 4\n");
    run_ok(
        "grep -q \"^[0-9]*,'=same,\" a/scores.csv && grep -q '<td>&#60;b&#62;apart' a/report.html "
        "&& ! grep -q '<b>' a/report.html && grep -q '>a perfect prediction<' a/report.html");

    LOFT_SCOPE(scope);
    loft_tensor scores = loft_cast(loft_npy_load("a/scores.npy"), LOFT_F64);
    double seventh = loft_item(loft_select(loft_select(scores, 0, 2), 0, 7));
    ck_assert_double_eq_tol(number_after(run_ok("grep ^7, a/scores.csv | cut -d, -f1,5"), ","),
                            seventh, 1e-5 * fabs(seventh));
    loft_params check = loft_npz_load("a/check.npz");
    loft_tensor dropped = loft_one_hot(loft_params_get(check, "dropped"), 200, LOFT_F64);
    EXPECT_CLOSE(loft_linear(loft_sum_over(dropped, LOFT_DIMS(1), false), scores, LOFT_NONE),
                 loft_neg(loft_params_get(check, "predicted")), 1e-12);
}
END_TEST

static const struct {
    const char *name; /* the flags */
} image_runs[] = {
    {"--model conv"}, {"--model linear --query new/50.png"}, {"--query new/"}, {"--predicted"}};

/* The first query is of class a, and each class's 0.png is misfiled. */
ROW_TEST(a_misfiled_image_hurts_most, image_runs) {
    enter_scratch_folder();
    write_images("my photos/train", 0, 12);
    write_images("my photos/test", 100, 1);
    run_ok("mkdir new && cp 'my photos/test/a/50.png' new");
    run_ok(
        formatted("loft-attribute --threads 1 --data 'my photos' --epochs 30 --lr 0.1 --out a %s",
                  row->name));
    EXPECT_TEXT(run_ok("sort -t, -k3 -g a/scores.csv | tail -1"), "/0.png,");
    EXPECT_TEXT(run_ok("sed -n 2p a/queries.csv"), ",a,0.");
    EXPECT_TEXT(run_ok("grep -m1 '>hurt<' a/report.html | sed 's/.*<figcaption>//'"), "/0.png");
}
END_TEST

START_TEST(only_a_folder_inside_the_queries_is_an_unknown_label) {
    enter_scratch_folder();
    write_images("photos", 0, 4);
    run_ok("mkdir -p new/odd && cp photos/a/1.png new/odd && tar cf some.tar -C new/odd 1.png");
    expect_refusal("loft-attribute --data photos --query new --out a", "labels of new: \"odd\"");
    const outcome *loose = run("loft-attribute --data photos --query some.tar --epochs 1 --out a");
    ck_assert_msg(loose->status == 0, "%s", loose->err);
    EXPECT_TEXT(loose->err, "the queries have no labels");
}
END_TEST

START_TEST(a_run_that_is_stopped_and_resumed_gives_the_same_files) {
    write_tables();
    const outcome *stopped = run_until_signal(QUICK " --check 1000 --checkpoint-every 0 --out a",
                                              "a/checkpoint.safetensors", 0, SIGTERM);
    ck_assert_int_eq(stopped->status, 128 + SIGTERM);
    EXPECT_TEXT(stopped->err, "continue with --resume");
    ck_assert(!file_exists("a/scores.npy"));
    run_ok(QUICK " --resume --check 3 --out a");
    run_ok(QUICK " --resume --check 6 --out a --threads 2");
    run_ok(QUICK " --check 6 --out b --budget 1");
    expect_same_files("a/scores.npy", "b/scores.npy");
    expect_same_files("a/report.html", "b/report.html");
    EXPECT_TEXT(run(QUICK " --resume --out a --seed 2")->err, "--seed");
}
END_TEST

static const struct {
    const char *name, *flags, *warning;
} doubts[] = {{"rough", "--epochs 20 --batch 10 --lr 0.5 --logit-scale 1", "is not smooth"},
              {"chaotic", "--epochs 20 --batch 10 --lr 1 --logit-scale 1", "is chaotic"},
              {"saturated", "--epochs 1 --lr 1e-12", "has saturated for 4 of the queries"}};

ROW_TEST(a_run_that_cannot_be_trusted_says_so, doubts) {
    write_tables();
    const outcome *result = run(formatted(TABLE " %s --out a --check 3 --json", row->flags));
    ck_assert_msg(result->status == 0, "%s", result->err);
    EXPECT_TEXT(result->err, row->warning);
    EXPECT_TEXT(result->out, row->warning);
    EXPECT_TEXT(run_ok("grep 'class=\"warning\"' a/report.html"), row->warning);
    run_ok("! grep -iw 'nan\\|inf' a/*.csv a/result.json a/report.html");
}
END_TEST

START_TEST(a_run_that_fails_writes_no_scores) {
    write_tables();
    const outcome *result = run(QUICK " --lr 1e6 --logit-scale 1e6 --out a");
    ck_assert_int_eq(result->status, 1);
    EXPECT_TEXT(result->err, "it diverged");
    write_idx("train", 200);
    write_idx("t10k", 10);
    result = run("loft-attribute --data data --epochs 1 --lr 0.01 --budget 1 --out a");
    ck_assert_int_eq(result->status, 1);
    EXPECT_TEXT(result->err, "a budget of 1048576 bytes is too small");
    EXPECT_TEXT(result->err, "raise --budget from 1 MiB");
    run_ok("! ls a | grep 'scores\\|report'");
}
END_TEST

START_TEST(the_default_budget_grows_with_the_model) {
    enter_scratch_folder();
    write_images("photos", 0, 2);
    run_ok("loft-attribute --data photos --query photos/a/1.png --size 200 --epochs 1 --lr 1e-3 "
           "--out a");
    ck_assert(file_exists("a/scores.npy"));
}
END_TEST

START_TEST(the_preset_refuses_other_data) {
    enter_scratch_folder();
    expect_refusal("loft-attribute --preset fashion --data data", "dataset-fashion-mnist");
    write_idx("train", 20);
    expect_refusal("loft-attribute --preset fashion --data data", "data is not Fashion-MNIST");
    expect_refusal("loft-attribute --data data --out a", "data has no test split");
}
END_TEST

static const struct {
    const char *name, *setup, *flags, *cause;
} refusals[] = {
    {"an unknown label", "echo r,1,1,up,odd >>q.csv", "",
     "t.csv lacks 1 of the labels of q.csv: \"odd\", first at line 6 of q.csv"},
    {"a missing column", "cut -d, -f1,3- q.csv >r; mv r q.csv", "", "q.csv has no column \"u\""},
    {"too few queries", ":", "--queries 5", "q.csv has only 4"},
    {"too many queries", "yes r,1,1,up,=same | head -999 >>q.csv", "", "the limit for this data"},
    {"a long window", ":", "--window 21", "only 20 steps"},
    {"one retraining", ":", "--check 1", "at least 2"},
    {"a model for images", ":", "--model conv", "t.csv has features"},
    {"a preset", ":", "--preset fashion", "leave out --preset"}};

ROW_TEST(bad_input_gets_one_line_and_leaves_nothing, refusals) {
    write_tables();
    expect_refusal(formatted("%s; sed -i 's/^[^,]*,//' t.csv q.csv; " QUICK " --out a %s",
                             row->setup, row->flags),
                   row->cause);
    ck_assert(!file_exists("a"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_table_gets_scores_that_predict_retraining);
    ADD_ROWS(tests, a_misfiled_image_hurts_most);
    tcase_add_test(tests, only_a_folder_inside_the_queries_is_an_unknown_label);
    tcase_add_test(tests, a_run_that_is_stopped_and_resumed_gives_the_same_files);
    ADD_ROWS(tests, a_run_that_cannot_be_trusted_says_so);
    tcase_add_test(tests, a_run_that_fails_writes_no_scores);
    tcase_add_test(tests, the_default_budget_grows_with_the_model);
    tcase_add_test(tests, the_preset_refuses_other_data);
    ADD_ROWS(tests, bad_input_gets_one_line_and_leaves_nothing);
}
