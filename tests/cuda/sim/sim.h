/* A stand-in for the CUDA runtime, cuBLAS and cuDNN's execute call, on which the back end's own
 * sources run with no GPU. It is stricter than the real ones: work waits for a synchronisation, the
 * host cannot touch device memory, and a misuse ends the process with a message.
 *
 * Its switches are environment variables, read when they matter:
 *   LOFT_SIM_ORDER=descending  runs the blocks, and a block's threads, from the last to the first
 *   LOFT_SIM_GPU=a100          what cuDNN plans for; default h100
 *   LOFT_SIM_DRIVER=N          the driver's CUDA version, as 12040; 0 for no driver
 *   LOFT_SIM_MEMORY=BYTES      of all devices together
 *   LOFT_SIM_FAULT=1           the next work that is queued ends the device when it runs
 *   LOFT_SIM_PINNED=1          all host memory is pinned, so an upload reads it late
 *   LOFT_SIM_PLANNING=N        cuDNN's status for every plan that it builds
 *   LOFT_SIM_EXECUTION=N       its status for every plan that it runs, which then writes NaN
 *   LOFT_SIM_TELL=1            prints its counts at the end
 *   LOFT_SIM_DRY=1             work is checked and counted, and not run; downloads give zeros */
#ifndef TESTS_SIM_H
#define TESTS_SIM_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

__attribute__((noreturn, format(printf, 1, 2))) void sim_defect(const char *format, ...);
bool sim_switch_is(const char *name, const char *value);
int64_t sim_switch_number(const char *name, int64_t otherwise);

/* memory.c. The first two need the runtime's lock. */
void *sim_allocate(int device, size_t bytes);
void sim_free(void *memory);

/* Ends the process unless these bytes lie in one live block of the device. */
void sim_require_device(const void *memory, int64_t bytes, int device, const char *what);
bool sim_is_device_address(const void *address);
bool sim_is_host_address(const void *address);

/* A block can be touched only from sim_open to sim_close_all, which checks for overruns. */
void sim_open(const void *address, int device);
void sim_close_all(void);

/* runtime.c. Queues run(copy of the arguments). Each word of them that is a device address lets the
 * work touch that block, and no word may be a host address, apart from the first `host_words`. */
cudaError_t sim_queue(cudaStream_t stream, void (*run)(void *arguments), const void *arguments,
                      size_t bytes, int host_words);
int sim_device_of(cudaStream_t stream);

/* threads.c */
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
void sim_run_grid(dim3 grid, dim3 block, void (*thread)(void *arguments), void *arguments);
void sim_barrier(int line);
bool sim_is_on_a_stack(const void *address);

/* races.c */
void sim_begin_phase(bool begins_block);
void sim_end_grid(void);

#ifdef __cplusplus
}
#endif

#endif
