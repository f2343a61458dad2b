/* The C blocks that quote a file which the build or scripts/check-package compiles. */
#include "support/expect.h"

#include <ctype.h>
#include <stdlib.h>

static const struct {
    const char *name, *fence, *source; /* the name is the page's path */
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

ROW_TEST(a_page_quotes_its_source_as_it_is, quotations) {
    const char *start = strstr(text_at(row->name), row->fence);
    ck_assert_ptr_nonnull(start);
    char *block = squeezed(start + strlen(row->fence));
    char *source = squeezed(text_at(row->source));
    bool is_quoted = *block && strstr(source, block);
    free(block);
    free(source);
    ck_assert_msg(is_quoted, "%s differs from %s", row->name, row->source);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, a_page_quotes_its_source_as_it_is);
}
