/* The debug switches, and what they add to an op. */
#ifndef LF_DEBUG_H
#define LF_DEBUG_H

#include "core/backend/backend.h"

/* Fails if an output has a NaN and no input has one. */
bool lf_check_no_new_nan(const char *op, const lf_launch *launch);

double lf_seconds(void);

/* `op` is a string constant. */
void lf_profile(const char *op, const lf_launch *launch, double seconds);

#endif
