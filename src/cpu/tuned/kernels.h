/* One variant's kernels. */
#ifndef LF_TUNED_KERNELS_H
#define LF_TUNED_KERNELS_H

#include "cpu/cpu.h"
#include "cpu/tuned/simd.h"

/* These loop over lanes themselves, since a small one costs less than a dispatch. The sum serves
 * LENGTH too. */
lf_cpu_kernel TUNED(map), TUNED(sum), TUNED(matmul), TUNED(rotary), TUNED(program);

lf_cpu_kernel TUNED(conv), TUNED(conv_input), TUNED(conv_weight), TUNED(pool), TUNED(norm_stats),
    TUNED(norm), TUNED(norm_grad), TUNED(norm_grad2), TUNED(softmax), TUNED(project),
    TUNED(cross_entropy), TUNED(gather), TUNED(scatter_add);

lf_cpu_kernel TUNED(patch_moments), TUNED(stem), TUNED(stem_weight);

lf_cpu_kernel TUNED(row_norm), TUNED(attend);

lf_cpu_kernel TUNED(extreme), TUNED(argmax), TUNED(cumsum), TUNED(random);

lf_cpu_kernel TUNED(sort), TUNED(lu), TUNED(solve), TUNED(sample);

/* For int64 and bool, in the float64 variant alone: MAP; SUM and MAX; and CUMSUM and ARGMAX of an
 * axis that is not empty. */
#define HAS_WHOLES (LF_REAL_BITS == 64)
lf_cpu_kernel TUNED(map_wholes), TUNED(fold_wholes), TUNED(scan_wholes);

/* Broadcasts floats into an output: for an addend whose strides a kernel cannot read. */
loft_status TUNED(copy)(const lf_array *from, const lf_array *to, int lanes);

#endif
