/* What every test program shares: its entry point. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>

/* Each test_*.c defines this. Every test runs in a process of its own. */
#ifdef __cplusplus
extern "C"
#endif
    void
    add_tests(TCase *tests);

#endif
