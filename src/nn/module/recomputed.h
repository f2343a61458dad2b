/* Running a module's forward function as a recomputed block. */
#ifndef LF_RECOMPUTED_H
#define LF_RECOMPUTED_H

#include "nn/module/forward.h"

/* Calls `run` now, and again in each backward pass through its results. */
loft_tensor lf_call_recomputed(loft_call *call, loft_tensor (*run)(loft_call *call));

#endif
