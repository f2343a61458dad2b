#include "loft/data.h"
#include "programs/run.h"

START_TEST(every_case_matches_in_both_types_with_and_without_fusion_and_lanes) {
    enter_scratch_folder();
    char command[256];
    snprintf(
        command, sizeof command,
        "LOFT_NO_FUSION=%d loft-oracle --dtype %s --lanes %d \"$SOURCE\"/tests/oracle/cases/*/*",
        _i & 1, _i & 2 ? "f32" : "f64", _i & 4 ? 2 : 1);
    const char *out = run_ok(command);
    EXPECT_TEXT(out, "32 of 32 cases match");
}
END_TEST

START_TEST(every_case_is_the_same_when_checkpointed) {
    enter_scratch_folder();
    const char *out =
        run_ok(_i ? "loft-oracle --states 2 --lanes 2 \"$SOURCE\"/tests/oracle/cases/*/*"
                  : "loft-oracle --states 1 \"$SOURCE\"/tests/oracle/cases/*/*");
    EXPECT_TEXT(out, "(allowed 1e-12) from the stored run");
    EXPECT_TEXT(out, "32 of 32 cases match");
}
END_TEST

#define SINE_CASE SOURCE_DIR "/tests/oracle/cases/sgd/sine.safetensors"

static void write_changed_case(const char *net, const char *entry, double factor) {
    LOFT_SCOPE(scope);
    const char *metadata[] = {"net",   net,  "optimizer", "sgd lr=0.01", "loss", "mse",
                              "learn", "lr", "steps",     "2",           NULL};
    loft_params file = loft_safetensors_load(SINE_CASE);
    file = loft_params_merge(
        file, table_of_one(entry, loft_mul_scalar(loft_params_get(file, entry), factor)));
    loft_safetensors_save("case", file, LOFT_OPTIONS(loft_save_options, .metadata = metadata));
}

START_TEST(a_wrong_answer_or_unknown_layer_fails) {
    enter_scratch_folder();
    const char *net =
        "linear in=1 out=40 bias=1;relu;linear in=40 out=40 bias=1;relu;linear in=40 out=1 bias=1";
    write_changed_case(net, "expect/loss", 1);
    run_ok("loft-oracle case");
    const char *entries[] = {
        "expect/loss",           "expect/adapted/2.weight",    "expect/grad/param/0.bias",
        "expect/grad/support/x", "expect/grad/support/weight", "expect/grad/hyper/lr"};
    for (int i = 0; i < 2 * COUNT(entries); i++) {
        write_changed_case(net, entries[i / 2], i % 2 ? NAN : 1.0001);
        ck_assert_int_eq(run("loft-oracle case")->status, 1);
    }
    write_changed_case("mystery", "expect/loss", 1);
    const outcome *result = run("loft-oracle case absent");
    ck_assert_int_eq(result->status, 1);
    EXPECT_TEXT(result->out, "\"mystery\" is not a kind of layer");
    EXPECT_TEXT(result->out, "0 of 2");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_case_matches_in_both_types_with_and_without_fusion_and_lanes,
                        0, 8);
    tcase_add_loop_test(tests, every_case_is_the_same_when_checkpointed, 0, 2);
    tcase_add_test(tests, a_wrong_answer_or_unknown_layer_fails);
}
