/* The reference kernels. They compute in double or int64, and
 * round once when they store. */
#ifndef LF_REFERENCE_KERNELS_H
#define LF_REFERENCE_KERNELS_H

#include "cpu/cpu.h"

lf_cpu_kernel lf_reference_matmul, lf_reference_conv, lf_reference_conv_input,
    lf_reference_conv_weight;
lf_cpu_kernel lf_reference_map, lf_reference_random, lf_reference_program;
lf_cpu_kernel lf_reference_sum, lf_reference_length, lf_reference_extreme, lf_reference_argmax,
    lf_reference_cumsum;
lf_cpu_kernel lf_reference_gather, lf_reference_scatter_add;
lf_cpu_kernel lf_reference_sort, lf_reference_lu, lf_reference_solve, lf_reference_sample;
lf_cpu_kernel lf_reference_softmax, lf_reference_centre, lf_reference_balance,
    lf_reference_cross_entropy;
lf_cpu_kernel lf_reference_max_pool, lf_reference_pool_pick, lf_reference_unpool,
    lf_reference_avg_pool, lf_reference_avg_unpool;
lf_cpu_kernel lf_reference_norm_stats, lf_reference_norm, lf_reference_norm_grad,
    lf_reference_norm_grad2;
lf_cpu_kernel lf_reference_patch_moments, lf_reference_stem, lf_reference_stem_pick,
    lf_reference_stem_weight;
lf_cpu_kernel lf_reference_row_norm, lf_reference_row_norm_grad, lf_reference_row_norm_grad2;
lf_cpu_kernel lf_reference_rotary, lf_reference_attend;

/* One element of LF_KERNEL_MAP, for floats. */
double lf_reference_function(const lf_map_attrs *map, double x, double y, double z);

#endif
