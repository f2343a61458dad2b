#include "cpu/products.h"

extern const lf_cpu_kernels TUNED(kernels);

const lf_cpu_kernels TUNED(kernels) = {{
    [LF_KERNEL_MATMUL] = TUNED(matmul),
    [LF_KERNEL_CONV] = TUNED(conv),
    [LF_KERNEL_CONV_INPUT] = TUNED(conv_input),
    [LF_KERNEL_CONV_WEIGHT] = TUNED(conv_weight),
}};
