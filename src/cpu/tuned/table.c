#include "cpu/tuned/kernels.h"

extern const lf_cpu_kernels TUNED(kernels);

const lf_cpu_kernels TUNED(kernels) = {{
    [LF_KERNEL_MAP] = TUNED(map),
    [LF_KERNEL_SUM] = TUNED(sum),
    [LF_KERNEL_LENGTH] = TUNED(sum),
    [LF_KERNEL_MAX] = TUNED(extreme),
    [LF_KERNEL_MIN] = TUNED(extreme),
    [LF_KERNEL_ARGMAX] = TUNED(argmax),
    [LF_KERNEL_SORT] = TUNED(sort),
    [LF_KERNEL_CUMSUM] = TUNED(cumsum),
#if LF_REAL_BITS == 64
    [LF_KERNEL_RANDOM] = TUNED(random),
#endif
    [LF_KERNEL_GATHER] = TUNED(gather),
    [LF_KERNEL_SCATTER_ADD] = TUNED(scatter_add),
    [LF_KERNEL_MATMUL] = TUNED(matmul),
    [LF_KERNEL_LU] = TUNED(lu),
    [LF_KERNEL_SOLVE] = TUNED(solve),
    [LF_KERNEL_CONV] = TUNED(conv),
    [LF_KERNEL_CONV_INPUT] = TUNED(conv_input),
    [LF_KERNEL_CONV_WEIGHT] = TUNED(conv_weight),
    [LF_KERNEL_MAX_POOL] = TUNED(pool),
    [LF_KERNEL_POOL_PICK] = TUNED(pool),
    [LF_KERNEL_UNPOOL] = TUNED(pool),
    [LF_KERNEL_AVG_POOL] = TUNED(pool),
    [LF_KERNEL_AVG_UNPOOL] = TUNED(pool),
    [LF_KERNEL_SAMPLE] = TUNED(sample),
    [LF_KERNEL_UNSAMPLE] = TUNED(sample),
    [LF_KERNEL_NORM_STATS] = TUNED(norm_stats),
    [LF_KERNEL_NORM] = TUNED(norm),
    [LF_KERNEL_NORM_GRAD] = TUNED(norm_grad),
    [LF_KERNEL_NORM_GRAD2] = TUNED(norm_grad2),
#if LF_REAL_BITS == 32
    [LF_KERNEL_PATCH_MOMENTS] = TUNED(patch_moments),
    [LF_KERNEL_STEM] = TUNED(stem),
    [LF_KERNEL_STEM_PICK] = TUNED(stem),
    [LF_KERNEL_STEM_WEIGHT] = TUNED(stem_weight),
#endif
    [LF_KERNEL_SOFTMAX] = TUNED(softmax),
    [LF_KERNEL_CENTRE] = TUNED(project),
    [LF_KERNEL_BALANCE] = TUNED(project),
    [LF_KERNEL_CROSS_ENTROPY] = TUNED(cross_entropy),
    [LF_KERNEL_ROW_NORM] = TUNED(row_norm),
    [LF_KERNEL_ROW_NORM_GRAD] = TUNED(row_norm),
    [LF_KERNEL_ROW_NORM_GRAD2] = TUNED(row_norm),
    [LF_KERNEL_ROTARY] = TUNED(rotary),
    [LF_KERNEL_ATTEND] = TUNED(attend),
    [LF_KERNEL_ATTEND_GRAD] = TUNED(attend),
    [LF_KERNEL_ATTEND_GRAD2] = TUNED(attend),
    [LF_KERNEL_PROGRAM] = TUNED(program),
}};
