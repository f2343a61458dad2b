/* The patterns of loft/params.h, which choose entries of a table by name. Null matches all. */
#ifndef LF_PATTERN_H
#define LF_PATTERN_H

#include "core/graph/table.h"

bool lf_matches(const char *pattern, const char *name);

/* Whether the pattern is only a name. Such a one is looked up, and not tried on every entry. */
bool lf_is_plain_name(const char *pattern);

/* The first place from `from` on whose name matches, or the table's count. */
int lf_next_match(const lf_table *table, const char *pattern, int from);

/* A loop over those places. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define LF_FOR_MATCHES(place, table, pattern)                                                      \
    for (int place = lf_next_match(table, pattern, 0); place < (table)->count;                     \
         place = lf_next_match(table, pattern, place + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Fails if the pattern, or any of its alternatives, matches no name of the table. */
bool lf_check_pattern(const lf_table *table, const char *pattern);

#endif
