/* The index of docs/headers.md against include/loft. */
#include "support/expect.h"

#include <glob.h>

START_TEST(the_index_links_to_every_public_header_and_no_other) {
    const char *page = text_of(fopen(SOURCE_DIR "/docs/headers.md", "re"));
    glob_t headers;
    ck_assert_int_eq(glob(SOURCE_DIR "/include/loft/*", 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        char link[128];
        snprintf(link, sizeof link, "(..%s)", headers.gl_pathv[i] + strlen(SOURCE_DIR));
        EXPECT_TEXT(page, link);
    }
    size_t links = 0;
    for (const char *at = page; (at = strstr(at, "(../include/loft/")); at++)
        links++;
    ck_assert_uint_eq(links, headers.gl_pathc);
    globfree(&headers);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_index_links_to_every_public_header_and_no_other);
}
