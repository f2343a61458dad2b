#include "loft/data.h"
#include "programs/run.h"

#define ALL_CASES "\"$SOURCE\"/tests/oracle/cases/*/*"

static const struct {
    const char *name, *dtype;
    int lanes;
    bool no_fusion;
} ways[] = {
    {"f64, fused, 1 lane", "f64", 1, false},    {"f64, fused, 2 lanes", "f64", 2, false},
    {"f64, not fused, 1 lane", "f64", 1, true}, {"f64, not fused, 2 lanes", "f64", 2, true},
    {"f32, fused, 1 lane", "f32", 1, false},    {"f32, fused, 2 lanes", "f32", 2, false},
    {"f32, not fused, 1 lane", "f32", 1, true}, {"f32, not fused, 2 lanes", "f32", 2, true},
};

ROW_TEST(every_case_matches_in_both_types_with_and_without_fusion_and_lanes, ways) {
    enter_scratch_folder();
    const char *out =
        run_ok(formatted("LOFT_NO_FUSION=%d loft-oracle --dtype %s --lanes %d " ALL_CASES,
                         row->no_fusion, row->dtype, row->lanes));
    EXPECT_TEXT(out, "32 of 32 cases match");
}
END_TEST

static const struct {
    const char *name; /* its flags */
} budgets[] = {{"--states 1"}, {"--states 2 --lanes 2"}};

ROW_TEST(every_case_is_the_same_when_checkpointed, budgets) {
    enter_scratch_folder();
    const char *out = run_ok(formatted("loft-oracle %s " ALL_CASES, row->name));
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
    ADD_ROWS(tests, every_case_matches_in_both_types_with_and_without_fusion_and_lanes);
    ADD_ROWS(tests, every_case_is_the_same_when_checkpointed);
    tcase_add_test(tests, a_wrong_answer_or_unknown_layer_fails);
}
