/* Host memory for everything in libloft: size classes over the user's allocator.
 *
 * Small blocks wait in a cache of the thread that freed them, and large ones in a shared pool,
 * last in first out; those of a MiB or more merge and split. Live and pooled large blocks together
 * never exceed the most that were live at once by more than a quarter, plus 4 MiB. */
#ifndef LF_POOL_H
#define LF_POOL_H

#include "loft/memory.h"

#include <stdbool.h>
#include <stddef.h>

/* Aligned to 64 bytes, or null. Records no error. */
void *lf_pool_take(size_t bytes);

/* `bytes` is the size that was asked for. Null is ignored. */
void lf_pool_give(void *memory, size_t bytes);

/* What a block of this size takes from the process, with its rounding and the C heap's share. */
int64_t lf_pool_footprint(size_t bytes);

bool lf_is_pooling(void);

/* Zeroed memory for bookkeeping, or null with the error recorded. Free it with lf_pool_give. */
void *lf_new(size_t bytes);
void *lf_new_uninitialised(size_t bytes);
void *lf_new_copy(const void *original, size_t bytes);

/* Releases the shared pool and this thread's cache. */
void lf_pool_trim(void);

/* How many blocks are in use or pooled. The two settings can change only while there are none. */
size_t lf_pool_blocks(void);
void lf_pool_set_pooling(bool enabled);
void lf_pool_set_allocator(const loft_allocator *allocator);

#endif
