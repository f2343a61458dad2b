/* The patterns of loft/params.h, which choose entries of a table by name. Null matches all. */
#ifndef LF_PATTERN_H
#define LF_PATTERN_H

#include "core/graph/table.h"

bool lf_matches(const char *pattern, const char *name);

/* Fails if the pattern, or any of its alternatives, matches no name of the table. */
bool lf_check_pattern(const lf_table *table, const char *pattern);

#endif
