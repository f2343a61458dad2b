/* Included before each .cu file, so that the host's compiler can build it unchanged. */
#ifndef TESTS_SIM_KERNELS_HPP
#define TESTS_SIM_KERNELS_HPP

#include "cuda/sim/sim.h"

#include <cuda_runtime.h>
#include <type_traits>

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's */
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
/* It follows the type, so no thread has a copy. NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define __grid_constant__ &
#define __syncthreads() sim_barrier(__LINE__)
#define __builtin_assume_aligned sim_aligned
/* NOLINTEND(bugprone-reserved-identifier) */
#define cudaLaunchKernelEx sim_launch

/* x86-64 forgives a wide load that is not aligned, and a GPU does not. */
inline void *sim_aligned(const void *address, size_t bytes) {
    if ((uintptr_t)address % bytes != 0)
        sim_defect("a load or a store of %zu bytes is not aligned", bytes);
    return (void *)address;
}

/* A tuple that can be copied as bytes. */
template <class... Types> struct sim_values {
    int64_t end = 0; /* an empty struct would keep stale bytes */

    template <class Kernel, class... Earlier>
    void pass(Kernel kernel, const Earlier &...all) const {
        kernel(all...);
    }
};

template <class First, class... Rest> struct sim_values<First, Rest...> {
    First first;
    sim_values<Rest...> rest;

    sim_values(const First &f, const Rest &...r) : first(f), rest{r...} {
    }
    template <class Kernel, class... Earlier>
    void pass(Kernel kernel, const Earlier &...earlier) const {
        rest.pass(kernel, earlier..., first);
    }
};

template <class... Parameters> struct sim_call {
    void (*kernel)(Parameters...);
    dim3 grid, block;
    sim_values<std::decay_t<Parameters>...> values;

    static void run_thread(void *self) {
        ((sim_call *)self)->values.pass(((sim_call *)self)->kernel);
    }
    static void run(void *self) {
        sim_run_grid(((sim_call *)self)->grid, ((sim_call *)self)->block, run_thread, self);
    }
};

template <class... Parameters, class... Arguments>
cudaError_t sim_launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                       const Arguments &...arguments) {
    sim_call<Parameters...> call = {kernel, config->gridDim, config->blockDim, {arguments...}};
    static_assert(sizeof call.values <= 32764, "too many bytes for a kernel's parameters");
    if (call.grid.y * call.grid.z * call.block.y * call.block.z != 1)
        sim_defect("only grids and blocks of one dimension are simulated");
    if (call.grid.x == 0 || call.grid.x > INT32_MAX || call.block.x == 0 || call.block.x > 1024)
        return cudaErrorInvalidConfiguration;
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&call); /* or stale bytes could pass for host addresses */
    return sim_queue(config->stream, call.run, &call, sizeof call, 1);
#else
    return sim_queue(config->stream, call.run, &call, sizeof call, sizeof call / sizeof(void *));
#endif
}

#endif
