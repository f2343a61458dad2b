#include "core/graph/pattern.h"

#include <string.h>

/* Matches one alternative. On a mismatch, the last `*` takes one more character. */
static bool matches_glob(const char *glob, const char *name) {
    const char *after_star = NULL, *resume = NULL;
    while (*name) {
        if (*glob == '*') {
            glob++;
            after_star = glob;
            resume = name;
        } else if (*glob == *name && *glob != '|') {
            glob++;
            name++;
        } else if (after_star) {
            glob = after_star;
            resume++;
            name = resume;
        } else {
            return false;
        }
    }
    glob += strspn(glob, "*");
    return *glob == '\0' || *glob == '|';
}

static const char *first_alternative(const char *pattern) {
    return *pattern == '!' ? pattern + 1 : pattern;
}

/* Null after the last. */
static const char *next_alternative(const char *glob) {
    const char *bar = strchr(glob, '|');
    return bar ? bar + 1 : NULL;
}

bool lf_matches(const char *pattern, const char *name) {
    if (!pattern)
        return true;
    bool negated = *pattern == '!';
    for (const char *glob = first_alternative(pattern); glob; glob = next_alternative(glob))
        if (matches_glob(glob, name))
            return !negated;
    return negated;
}

bool lf_is_plain_name(const char *pattern) {
    return pattern && *pattern != '!' && !strpbrk(pattern, "*|");
}

int lf_next_match(const lf_table *table, const char *pattern, int from) {
    if (lf_is_plain_name(pattern)) {
        int place = lf_table_find(table, pattern);
        return place >= from ? place : table->count;
    }
    while (from < table->count && !lf_matches(pattern, table->entries[from].name))
        from++;
    return from;
}

static bool check_alternative(const lf_table *table, const char *glob) {
    if (lf_table_find_name(table, (lf_name){glob, strcspn(glob, "|")}) >= 0)
        return true;
    for (int i = 0; i < table->count; i++)
        if (matches_glob(glob, table->entries[i].name))
            return true;
    return LF_REFUSE(ARGUMENT, "the pattern \"%.*s\" matches none of: %s", (int)strcspn(glob, "|"),
                     glob, lf_table_names(table).text);
}

bool lf_check_pattern(const lf_table *table, const char *pattern) {
    if (!pattern)
        return true;
    for (const char *glob = first_alternative(pattern); glob; glob = next_alternative(glob))
        if (!check_alternative(table, glob))
            return false;
    if (lf_next_match(table, pattern, 0) < table->count)
        return true;
    return LF_REFUSE(ARGUMENT, "the pattern \"%s\" matches none of: %s", pattern,
                     lf_table_names(table).text);
}
