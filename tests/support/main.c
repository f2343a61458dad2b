#include "support/suite.h"

#include <stdlib.h>

enum {
    HANG_SECONDS = 600 /* only catches a hang: no test measures time */
};

int main(int argc, char **argv) {
    Suite *suite = suite_create(argc > 0 ? argv[0] : "loft");
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, HANG_SECONDS);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
