/* Counting launches with the profiler. */
#ifndef TESTS_PROFILE_H
#define TESTS_PROFILE_H

#include "support/expect.h"

static inline const char *finish_profile(void) {
    loft_set_switch(LOFT_SWITCH_PROFILE, false);
    FILE *stream = tmpfile();
    loft_profile_print(stream);
    return text_of(stream);
}

static inline long calls_of(const char *profile, const char *op) {
    char start[32];
    snprintf(start, sizeof start, "\n%s ", op);
    const char *row = strstr(profile, start);
    return row ? strtol(row + strlen(start), NULL, 10) : 0;
}

#endif
