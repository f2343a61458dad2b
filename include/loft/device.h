/* Devices: the CPU, and NVIDIA GPUs through a plug-in. docs/cuda.md says what has run on hardware.
 *
 * An op runs where its inputs are, and they must be on one device. Assigning and loading copy
 * between devices. A GPU works behind the program, so an index out of range is reported by the next
 * read-out or synchronisation; until then, nothing that lasts is changed. */
#ifndef LOFT_DEVICE_H
#define LOFT_DEVICE_H

#include "loft/module.h"

LOFT_BEGIN_API_

/* Valid for the life of the process. Zero is the CPU. */
typedef struct loft_device {
    int id;
} loft_device;

#define LOFT_CPU_DEVICE LOFT_LITERAL_(loft_device, 0)

/* "cpu", "cuda" or "cuda:N". Fails, and returns the CPU, for no driver, an old one or no such
 * device. */
loft_device loft_device_open(const char *name);
const char *loft_device_name(loft_device device);
loft_device loft_device_of(loft_tensor x);

/* Where the whole process makes new tensors and modules; at first the CPU. Inside a module's
 * forward, they are made where its first input is. */
loft_status loft_set_default_device(loft_device device);

/* A differentiable copy, or x itself if it is there. */
loft_tensor loft_to(loft_tensor x, loft_device device);

/* Moves parameters and buffers, and drops stored gradients. Do it before an optimizer has state. */
loft_status loft_module_to(loft_module module, loft_device device);

/* Waits for the device's work, and reports what failed in it. */
loft_status loft_synchronize(loft_device device);

/* Since the device was opened. All are 0 for the CPU. */
typedef struct loft_device_counts {
    int64_t launches; /* of kernels, library calls, copies and replays */
    int64_t synchronizations;
    int64_t allocations; /* from the driver */
} loft_device_counts;

loft_device_counts loft_device_counts_of(loft_device device);

/* Says that what follows, until the innermost scope closes, is one iteration of a loop. Once a GPU
 * has seen the same launches before, it runs them as one CUDA graph, at the end or at the next
 * read-out. The iteration can do anything, and no result changes. It does nothing on the CPU. */
loft_status loft_mark_iteration(loft_device device);

/* A step that a GPU can repeat with one launch, as a CUDA graph. It belongs to a scope. */
typedef struct loft_replay {
    uint64_t id;
} loft_replay;

typedef loft_params loft_replay_fn(loft_params inputs, void *user);

/* Runs `step` twice, to warm up and to record; no other thread may use the device meanwhile.
 * `inputs` must have every tensor from outside that the step reads, parameters and buffers too.
 * The step can run contexts, task batches and backward passes. It is an error if it changes a
 * parameter or buffer from outside, draws random numbers, or copies to or from the host. */
loft_replay loft_replay_record(loft_replay_fn *step, loft_params inputs, void *user);

/* The step's results for other inputs of the same names, shapes and types, without a graph. */
loft_params loft_replay_run(loft_replay replay, loft_params inputs);

LOFT_END_API_

#endif
