/* GEMM and the three convolution passes. */
#ifndef LF_CPU_PRODUCTS_H
#define LF_CPU_PRODUCTS_H

#include "cpu/cpu.h"

lf_cpu_kernel lf_reference_matmul, lf_reference_conv, lf_reference_conv_input,
    lf_reference_conv_weight;

#ifdef LF_VARIANT
#include "cpu/tuned/simd.h"
/* The matmul kernel loops over lanes itself, since small products cost less than a dispatch. */
lf_cpu_kernel TUNED(matmul), TUNED(conv), TUNED(conv_input), TUNED(conv_weight);
#endif

#endif
