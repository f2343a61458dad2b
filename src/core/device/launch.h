/* The one door to the back ends: every kernel, upload and read-out passes through lf_run, so the
 * profiler and the NaN check see them all. */
#ifndef LF_LAUNCH_H
#define LF_LAUNCH_H

#include "core/backend/backend.h"

/* Runs a launch, unless its outputs are empty. `op` is a string constant, which names it to the
 * user. False with the error recorded. */
bool lf_run(const char *op, lf_launch *launch);

static inline bool lf_run_map(const char *op, lf_map_attrs map, const lf_array *x,
                              const lf_array *y, const lf_array *out, int lanes) {
    return lf_run(op, &(lf_launch){LF_KERNEL_MAP, lanes, &(lf_attrs){.map = map}, {x, y}, {out}});
}

/* Within one device, with any strides and types. */
static inline bool lf_run_copy(const char *op, const lf_array *from, const lf_array *to,
                               int lanes) {
    return lf_run_map(op, (lf_map_attrs){LF_MAP_COPY}, from, NULL, to, lanes);
}

static inline bool lf_run_transfer(const char *op, const lf_array *from, const lf_array *to,
                                   int lanes) {
    return lf_run(op, &(lf_launch){LF_TRANSFER, lanes, NULL, {from}, {to}});
}

/* An array like `dense` in the caller's own memory, for a transfer. */
static inline lf_array lf_array_on_host(const lf_array *dense, const void *elements) {
    lf_array array = *dense;
    array.device = 0;
    array.data = (void *)elements;
    return array;
}

#endif
