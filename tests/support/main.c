#include "support/expect.h"

#include <stdlib.h>

enum {
    HANG_SECONDS = 600 /* only catches a hang: no test measures time */
};

static void set_up(void) {
    loft_set_error_handler(NULL, NULL);
    loft_set_default_device(tested_device());
    EXPECT_OK();
}

/* So every test is also a test for leaks. */
static void expect_nothing_left(void) {
    loft_synchronize(tested_device());
    EXPECT_OK();
    loft_memory_report left = loft_memory_snapshot();
    ck_assert_int_eq(left.live.bytes, 0);
    ck_assert_int_eq(left.values, 0);
    ck_assert_int_eq(left.graph_nodes, 0);
    ck_assert_int_eq(left.handles, 0);
    ck_assert_msg(loft_memory_set_allocator(NULL) == LOFT_OK, "%s", pending_message());
}

int main(int argc, char **argv) {
    Suite *suite = suite_create(argc > 0 ? argv[0] : "loft");
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, HANG_SECONDS);
    tcase_add_checked_fixture(tests, set_up, expect_nothing_left);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
