#include "support/rows.h"

#include <stdio.h>
#include <stdlib.h>

/* Check keeps pointers to a test and its name, so these last as long as the program. */
typedef struct named_test {
    TTest test;
    char name[256];
    struct named_test *next;
} named_test;

static named_test *named_tests;

void add_row(TCase *tests, const TTest *test, int index, const char *name) {
    named_test *named = malloc(sizeof *named);
    if (!named)
        abort();
    *named = (named_test){.test = *test, .next = named_tests};
    named_tests = named;
    snprintf(named->name, sizeof named->name, "%s[%s]", test->name, name);
    named->test.name = named->name;
    tcase_add_loop_test(tests, &named->test, index, index + 1);
}
