/* Sharing elements with other libraries through DLPack 1, on the CPU and on CUDA devices. Include
 * DLPack's own header if you need the struct's members. */
#ifndef LOFT_DLPACK_H
#define LOFT_DLPACK_H

#include "loft/base.h"

LOFT_BEGIN_API_

struct DLManagedTensorVersioned;

/* A tensor whose elements stay where they are. loft never writes to them, and nothing else may: to
 * be free of that, take loft_copy of it and release it. A GPU must have finished writing them.
 *
 * It takes over `managed`, and calls its deleter once: on the thread that frees the last use of the
 * elements, or at once if this fails. They do not count as live bytes. Fails for a type or device
 * that loft does not have, and for a negative stride. */
loft_tensor loft_from_dlpack(struct DLManagedTensorVersioned *managed);

/* x's elements, without a copy or a graph, marked as read-only. They last until the deleter is
 * called, on any thread. It waits for a GPU to write them. Null on failure, which includes an x
 * that differs between lanes. A derivative that calls it has read a tensor out: see custom.h. */
struct DLManagedTensorVersioned *loft_to_dlpack(loft_tensor x);

LOFT_END_API_

#endif
