/* The links between pages, and from pages into the repository. */
#include "support/expect.h"

#include <ctype.h>
#include <glob.h>
#include <unistd.h>

/* A heading's anchor is its letters, digits and hyphens in lower case, with hyphens for spaces. */
static bool is_anchor_of(const char *anchor, const char *heading) {
    for (const char *at = heading; *at && *at != '\n'; at++) {
        int wanted = *at == ' ' ? '-' : tolower((unsigned char)*at);
        if (!isalnum(wanted) && wanted != '-' && wanted != '_')
            continue;
        if (*anchor != wanted)
            return false;
        anchor++;
    }
    return *anchor == '\0';
}

static bool has_anchor(const char *path, const char *anchor) {
    for (const char *at = text_of(fopen(path, "re")); (at = strstr(at, "# ")); at++)
        if (is_anchor_of(anchor, at + strlen("# ")))
            return true;
    return false;
}

static void expect_target(const char *page, char *target) {
    char *anchor = strchr(target, '#'), path[4096];
    if (anchor)
        *anchor++ = '\0';
    int folder_length = (int)(strrchr(page, '/') - page);
    if (*target)
        snprintf(path, sizeof path, "%.*s/%s", folder_length, page, target);
    else
        snprintf(path, sizeof path, "%s", page);
    ck_assert_msg(access(path, F_OK) == 0, "%s links to %s, which is missing", page, target);
    ck_assert_msg(!anchor || has_anchor(path, anchor), "%s links to %s#%s, which is no heading",
                  page, target, anchor);
}

/* Returns the number of links. */
static int check_links_of(const char *page) {
    char *text = strdup(text_of(fopen(page, "re")));
    ck_assert_ptr_nonnull(text);
    int links = 0;
    for (const char *at = text; (at = strstr(at, "](")); links++) {
        at += strlen("](");
        char target[256];
        snprintf(target, sizeof target, "%.*s", (int)strcspn(at, ")"), at);
        if (!strstr(target, "://"))
            expect_target(page, target);
    }
    free(text);
    return links;
}

START_TEST(every_link_leads_to_a_file_and_a_heading) {
    glob_t pages;
    ck_assert_int_eq(glob(SOURCE_DIR "/docs/*.md", 0, NULL, &pages), 0);
    int links = check_links_of(SOURCE_DIR "/README.md");
    links += check_links_of(SOURCE_DIR "/CONTRIBUTING.md");
    for (size_t i = 0; i < pages.gl_pathc; i++)
        links += check_links_of(pages.gl_pathv[i]);
    globfree(&pages);
    ck_assert_int_gt(links, 50);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_link_leads_to_a_file_and_a_heading);
}
