/* Runs the blocks of docs/tutorial.md in a row. */
#include "support/expect.h"

_Static_assert(SNIPPETS == 5, "each block of the page needs a check");

START_TEST(the_tutorial_does_what_it_says) {
#include "tutorial_1.inc"
    EXPECT_VALUES(slope, 0, 2, 4, 6);
#include "tutorial_2.inc"
    ck_assert(status == LOFT_ERROR_SHAPE && !wrong.id);
#include "tutorial_3.inc"
    EXPECT_VALUES(loft_params_flatten(loft_module_params(model)), 1e-4, 2, 0);
#include "tutorial_4.inc"
    ck_assert_double_gt(faster_is_better, 0);
#include "tutorial_5.inc"
    ck_assert_double_gt(loft_item(loft_mean(loft_slice(harm, 0, 0, 10, 1))), 1e-3);
    ck_assert_double_lt(loft_item(loft_norm(loft_slice(harm, 0, 10, 40, 1))), 1e-5);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_tutorial_does_what_it_says);
}
