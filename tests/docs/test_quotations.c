/* The C blocks that quote a file which the build or scripts/check-package compiles. */
#include "support/expect.h"

#include <ctype.h>
#include <stdlib.h>

static const struct {
    const char *page, *fence, *source;
} quotations[] = {{"README.md", "```c\n", "examples/maml/minimal.c"},
                  {"docs/architecture.md", "```c\n", "src/core/ops/reduce.c"},
                  {"docs/install.md", "```cpp\n", "tests/package/main.cpp"}};

static const char *text_at(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", SOURCE_DIR, name);
    return text_of(fopen(path, "re"));
}

/* A copy of the text up to its first fence, without white space. */
static char *squeezed(const char *text) {
    char *copy = calloc(strlen(text) + 1, 1), *end = copy;
    ck_assert_ptr_nonnull(copy);
    for (; *text && strncmp(text, "```", 3) != 0; text++)
        if (!isspace((unsigned char)*text))
            *end++ = *text;
    return copy;
}

START_TEST(a_page_quotes_its_source_as_it_is) {
    const char *start = strstr(text_at(quotations[_i].page), quotations[_i].fence);
    ck_assert_ptr_nonnull(start);
    char *block = squeezed(start + strlen(quotations[_i].fence));
    char *source = squeezed(text_at(quotations[_i].source));
    bool is_quoted = *block && strstr(source, block);
    free(block);
    free(source);
    ck_assert_msg(is_quoted, "%s differs from %s", quotations[_i].page, quotations[_i].source);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_page_quotes_its_source_as_it_is, 0, COUNT(quotations));
}
