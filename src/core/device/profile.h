/* What lf_run tells the profiler. */
#ifndef LF_PROFILE_H
#define LF_PROFILE_H

#include "core/backend/backend.h"

double lf_seconds(void);

/* `op` is a string constant. */
void lf_profile(const char *op, const lf_launch *launch, double seconds);

#endif
