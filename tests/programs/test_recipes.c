/* Each program of examples/recipes must learn, and leave nothing behind. */
#include "programs/run.h"

static const char *output_of(const char *program) {
    enter_scratch_folder();
    setenv("LOFT_LEAKS", "1", 1);
    const outcome *result = run(program);
    ck_assert_msg(result->status == 0 && !result->err[0], "%.2000s", result->err);
    return result->out;
}

START_TEST(the_energy_model_tells_the_arms_apart) {
    ck_assert_double_gt(number_after(output_of("loft-energy"), "300:"), 90);
}
END_TEST

START_TEST(the_learned_optimizer_beats_sgd) {
    const char *out = output_of("loft-learned-optimizer");
    ck_assert_double_lt(number_after(out, "learned:"), number_after(out, "rates:"));
}
END_TEST

/* Standing still ends 0.383 from the goal, on average. */
START_TEST(one_policy_step_finds_the_way) {
    const char *last = strstr(output_of("loft-navigation"), "100:");
    ck_assert_ptr_nonnull(last);
    ck_assert_double_lt(number_after(last, "after one step"), 0.28);
}
END_TEST

/* Without adapting, the least loss is 0.5. */
START_TEST(an_own_op_trains_in_lanes) {
    const char *out = output_of("loft-own-op");
    EXPECT_TEXT(out, "match finite differences");
    ck_assert_double_lt(number_after(out, "300: loss"), 0.2);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_energy_model_tells_the_arms_apart);
    tcase_add_test(tests, the_learned_optimizer_beats_sgd);
    tcase_add_test(tests, one_policy_step_finds_the_way);
    tcase_add_test(tests, an_own_op_trains_in_lanes);
}
