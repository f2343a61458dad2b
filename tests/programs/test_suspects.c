/* loft-reweight on a user's own data. */
#include "programs/inputs.h"
#include "programs/run.h"

#define TABLE "loft-reweight --threads 1 --data t.csv --clean c.csv --folds 2 --model mlp"
#define QUICK TABLE " --iterations 2"

static void write_tables(void) {
    enter_scratch_folder();
    write_table("t.csv", 0, 200, true);
    write_table("c.csv", 1000, 20, false);
    write_table("test.csv", 2000, 100, false);
}

START_TEST(the_wrong_labels_of_a_table_come_first_and_its_model_predicts) {
    write_tables();
    const outcome *result = run(TABLE " --iterations 100 --test-data test.csv --out a --json");
    ck_assert_msg(result->status == 0, "%s", result->err);
    EXPECT_TEXT(result->err, "the column \"id\" is left out: it is an id");
    EXPECT_TEXT(result->err,
                "picked --model mlp --iterations 100 --lr 0.01 --folds 2, on 4 features");
    ck_assert_double_ge(number_after(result->out, "\"accuracy\": "), 95);
    EXPECT_TEXT(run_ok("head -2 a/suspects.csv"), "example,label,suggested,suspicion,weight\n");
    const char *found =
        run_ok("awk -F, 'NR > 1 && NR <= 41 && $1 % 5 == 0 && $2 != $3 && $4 > 0.5 && "
               "$5 < 0.5 {n++} END {print \"found\", n, \"of\", NR - 1}' a/suspects.csv");
    ck_assert_double_ge(number_after(found, "found"), 38);
    ck_assert_double_eq(number_after(found, "of"), 200);
    run_ok("grep -q \",'=same,\" a/suspects.csv && grep -q '<td>&#60;b&#62;apart' a/report.html && "
           "! grep -q '<b>' a/report.html && grep -q '>the clean set<' a/report.html");

    run_ok("printf 'Sign of V;v;u\\nUP;0,5;1,0\\ndown;;1,0\\n' >q.csv");
    const char *predicted = run_ok("loft-reweight --load a/model.safetensors --query q.csv");
    EXPECT_TEXT(predicted, "query,class,probability\n0,'=same,");
    EXPECT_TEXT(predicted, "\n1,<b>apart,");
    EXPECT_TEXT(run_ok("loft-reweight --load a/model.safetensors --query q.csv --json"),
                "{\"query\": 1, \"class\": \"<b>apart\"");
    expect_refusal(
        "cut -d';' -f1,2 q.csv >r.csv; loft-reweight --load a/model.safetensors --query r.csv",
        "r.csv has no column \"u\"");
}
END_TEST

START_TEST(a_table_saved_otherwise_and_a_resumed_run_give_the_same_suspects) {
    write_tables();
    run_ok(QUICK " --out a && cp a/suspects.csv first && " QUICK " --out a --resume --threads 2");
    expect_same_files("first", "a/suspects.csv");
    run_ok("(printf 'Samples;;;;\\r\\n\\r\\n'; sed 's/,/;/g; s/\\./,/g; s/$/\\r/' t.csv) >s && mv "
           "s t.csv");
    run_ok(
        "sed -i 's/^\\([^;]*;\\)\\([^;]*;\\)\\([^;]*;\\)/\\3\\2\\1/' t.csv"); /* reorders columns */
    run_ok(QUICK " --out b");
    expect_same_files("first", "b/suspects.csv");
}
END_TEST

START_TEST(misfiled_images_come_first_without_a_clean_set) {
    enter_scratch_folder();
    write_images("my photos/train", 0, 12);
    write_images("my photos/test", 100, 2);
    const outcome *result =
        run("loft-reweight --threads 1 --data 'my photos' --model conv --folds 2 "
            "--iterations 12 --out a");
    ck_assert_msg(result->status == 0, "%s", result->err);
    EXPECT_TEXT(result->err, "Without --clean");
    EXPECT_TEXT(result->err, "on grey images of 8 x 8");
    EXPECT_TEXT(result->out, "on 4 test examples");
    const char *top = run_ok("head -3 a/suspects.csv");
    EXPECT_TEXT(top, "\nmy photos/train/a/0.png,a,");
    EXPECT_TEXT(top, "\nmy photos/train/b/0.png,b,");
    ck_assert_str_eq(run_ok("grep -c 'src=\"data:image/png;base64,iVBORw0KGgo' a/report.html"),
                     "24\n");
    const char *predicted =
        run_ok("loft-reweight --load a/model.safetensors --query 'my photos/test'");
    EXPECT_TEXT(predicted, "\nmy photos/test/a/50.png,a,");
    EXPECT_TEXT(predicted, "\nmy photos/test/b/51.png,b,");
}
END_TEST

static const struct {
    const char *name, *result; /* the name is the flags */
} choices[] = {{"--model mlp --method plain", "\"method\": \"plain\""},
               {"--model linear --method ren", "\"method\": \"ren\", \"model\": \"linear\""},
               {"--model linear --method weight-net", "\"method\": \"weight-net\""},
               {"--iterations 60", "\"method\": \"correct\", \"model\": \"mlp\""}};

ROW_TEST(flags_choose_the_method_and_the_data_the_model, choices) {
    write_tables();
    EXPECT_TEXT(run_ok(formatted("loft-reweight --threads 1 --data t.csv --clean c.csv --folds 2 "
                                 "--iterations 2 --out a --json %s",
                                 row->name)),
                row->result);
}
END_TEST

static const struct {
    const char *name, *setup, *flags, *cause;
} refusals[] = {
    {"a label that only the clean set has", "echo r,1,1,up,odd >>c.csv", "",
     "t.csv lacks 1 of the labels of c.csv: \"odd\", first at line 22 of c.csv"},
    {"a label that the clean set lacks", "echo r,1,1,up,odd >>t.csv", "",
     "c.csv lacks 1 of the labels of t.csv: \"odd\", first at line 202 of t.csv"},
    {"an example in both sets", "sed -n 4p t.csv >>c.csv; sed -i 's/^[^,]*,//' t.csv c.csv", "",
     "1 example is in both sets: line 22 of c.csv is the same as line 4 of t.csv"},
    {"no label column", ":", "--label kind", "t.csv: line 1 has no column headed \"kind\""},
    {"a short row", "echo 1,2 >>t.csv", "", "t.csv: line 202 has 2 cells"},
    {"a row without a label", "echo r,1,1,up, >>t.csv", "", "no label on line 202 (--skip-bad"},
    {"a column of measurements", ":", "--label u", "so check --label"},
    {"one class", "grep -v same c.csv >t.csv", "", "t.csv has one class"},
    {"a model for images", ":", "--model conv", "t.csv has features"},
    {"a preset", ":", "--preset noise", "leave out --preset"}};

ROW_TEST(bad_input_gets_one_line_and_leaves_nothing, refusals) {
    write_tables();
    expect_refusal(formatted("%s; " QUICK " --out a %s", row->setup, row->flags), row->cause);
    ck_assert(!file_exists("a"));
}
END_TEST

START_TEST(flags_let_a_run_go_on_past_a_mismatch) {
    write_tables();
    const outcome *result = run("echo r,1,1,up,odd >>c.csv; echo r,1,1,up, >>t.csv; " QUICK
                                " --out a --allow-mismatch --skip-bad");
    ck_assert_msg(result->status == 0, "%s", result->err);
    EXPECT_TEXT(result->err, "note: t.csv lacks 1 of the labels");
    EXPECT_TEXT(result->err, "left out: t.csv: there is no label on line 202");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_wrong_labels_of_a_table_come_first_and_its_model_predicts);
    tcase_add_test(tests, a_table_saved_otherwise_and_a_resumed_run_give_the_same_suspects);
    tcase_add_test(tests, misfiled_images_come_first_without_a_clean_set);
    ADD_ROWS(tests, flags_choose_the_method_and_the_data_the_model);
    ADD_ROWS(tests, bad_input_gets_one_line_and_leaves_nothing);
    tcase_add_test(tests, flags_let_a_run_go_on_past_a_mismatch);
}
