/* A convolution as it was described to cuDNN, and its plain evaluation. */
#ifndef TESTS_SIM_CONVOLUTION_H
#define TESTS_SIM_CONVOLUTION_H

#include "cuda/sim/sim.h"

enum {
    X,
    W,
    Y,
    TENSORS
};

/* Images come as [N,G C,H,W] and filters as [G K,C,R,S], and G then gets an axis of its own. */
typedef struct sim_tensor {
    void *data;
    int64_t id, alignment, rank, is_double, shape[5], stride[5];
} sim_tensor;

typedef struct sim_window {
    int64_t pad[2], stride[2], dilation[2], is_flipped;
} sim_window;

/* tensors[result] = alpha (the pass) + beta tensors[result] */
typedef struct sim_convolution {
    sim_tensor tensors[TENSORS];
    sim_window window;
    int64_t result;
    double alpha, beta;
} sim_convolution;

cudaError_t sim_queue_convolution(cudaStream_t stream, sim_convolution convolution);

#endif
