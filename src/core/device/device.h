/* The devices that have been opened. Number 0 is the CPU. */
#ifndef LF_DEVICE_H
#define LF_DEVICE_H

#include "core/backend/backend.h"
#include "loft/device.h"

lf_backend *lf_backend_of(int device);
int lf_device_count(void);
bool lf_check_device(loft_device device);

/* Where this thread makes new tensors. */
int lf_device_here(void);

/* Records that tensors are on two devices, and returns false. */
bool lf_refuse_devices(int first, int second);

/* Turns a back end's status into this thread's error; false if it is one. */
bool lf_check_backend(const lf_backend *backend, loft_status status);

/* Records LOFT_ERROR_MEMORY, with the largest scope. `bytes` is -1 for a kernel's workspace. */
void lf_fail_for_memory(int device, int64_t bytes);

#endif
