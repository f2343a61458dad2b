/* What the stand-in has seen, for tests to check the back end's own counts against. */
#ifndef TESTS_SIM_COUNTS_H
#define TESTS_SIM_COUNTS_H

#include <stdint.h>

typedef struct sim_counts {
    int64_t queued; /* kernels, library calls, copies and graph launches */
    int64_t synchronizations, allocations, frees;
    int64_t convolutions; /* that cuDNN was given */
    int64_t graphs;       /* that were launched */
} sim_counts;

__attribute__((visibility("default"))) extern sim_counts loft_sim_counts;

/* This thread's current device, which is -1 until one is chosen. */
__attribute__((visibility("default"))) int *loft_sim_current_device(void);

#endif
