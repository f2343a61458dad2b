/* The debug switches, and the environment variables that set them. */
#ifndef LF_SWITCHES_H
#define LF_SWITCHES_H

#include "loft/debug.h"

#include <stdatomic.h>

/* A set of loft_switch. */
extern atomic_uint lf_switches;

static inline bool lf_is_on(loft_switch which) {
    return atomic_load_explicit(&lf_switches, memory_order_relaxed) >> which & 1;
}

/* True if the environment variable is "1", false if it is "0", and otherwise `by_default`. */
bool lf_environment_switch(const char *name, bool by_default);

#endif
