/* The quick mode of loft-sources. */
#include "programs/run.h"

static double loss_of(const char *out, const char *row) {
    EXPECT_TEXT(out, row);
    return number_after(strstr(out, row), "loss");
}

START_TEST(the_corrupted_source_loses_weight) {
    enter_scratch_folder();
    const char *out = run_ok("loft-sources --quick --out out");
    ck_assert_double_lt(loss_of(out, "learned weights:"), loss_of(out, "equal weights:"));
    ck_assert_double_lt(number_after(text_of(fopen("out/sources.csv", "re")), "corrupted,"), 0.2);
    EXPECT_TEXT(text_of(fopen("out/sources.svg", "re")), "</svg>");
}
END_TEST

START_TEST(it_weighs_files_and_names_a_bad_one) {
    enter_scratch_folder();
    run_ok("seq 99 > clean && seq 100 300 > digits && yes 'no digit' | head -n 30 > words && "
           "echo short > short");
    run_ok("loft-sources --quick --steps 4 --iterations 1 --out out clean words digits");
    ck_assert_double_gt(number_after(text_of(fopen("out/sources.csv", "re")), "digits,"), 0.55);
    expect_refusal("loft-sources clean digits", "2 to 5 sources");
    expect_refusal("loft-sources clean digits absent", "absent: No such file");
    expect_refusal("loft-sources clean digits short", "short: it must have from 33 bytes");
    expect_refusal("loft-sources out digits words", "out: Is a directory");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_corrupted_source_loses_weight);
    tcase_add_test(tests, it_weighs_files_and_names_a_bad_one);
}
