/* The debug switches, and what they add to an op. */
#ifndef LF_DEBUG_H
#define LF_DEBUG_H

#include "core/backend/backend.h"
#include "loft/debug.h"

#include <stdatomic.h>

extern atomic_uint lf_switches;

static inline bool lf_is_on(loft_switch which) {
    return atomic_load_explicit(&lf_switches, memory_order_relaxed) >> which & 1;
}

/* Fails if an output has a NaN and no input has one. */
bool lf_check_no_new_nan(const char *op, const lf_launch *launch);

double lf_seconds(void);

/* `op` is a string constant. */
void lf_profile(const char *op, const lf_launch *launch, double seconds);

#endif
