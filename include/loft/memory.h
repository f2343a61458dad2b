/* Seeing and limiting what loft holds. docs/memory.md explains the rules.
 *
 * Bytes are those of tensors' elements, exactly: a [3, 5] float32 tensor counts 60, however many
 * handles, views and graph nodes share it. Bookkeeping is counted in objects. */
#ifndef LOFT_MEMORY_H
#define LOFT_MEMORY_H

#include "loft/base.h"

#include <stdio.h>

LOFT_BEGIN_API_

/* A block has one kind. With several holders, it is the earliest here that applies. */
typedef enum loft_memory_kind {
    LOFT_MEMORY_PARAMETERS,
    LOFT_MEMORY_BUFFERS,
    LOFT_MEMORY_OPTIMIZER_STATE,
    LOFT_MEMORY_GRADIENTS, /* stored by loft_backward */
    LOFT_MEMORY_KEPT,
    LOFT_MEMORY_SAVED,     /* by the graph, for a backward pass */
    LOFT_MEMORY_TEMPORARY, /* other results, and kernels' workspaces */
    LOFT_MEMORY_POOLED     /* freed and waiting for reuse; not part of the live bytes */
} loft_memory_kind;

typedef struct loft_memory_row {
    const char *name; /* lives as long as the process */
    int64_t bytes, peak_bytes;
    int64_t blocks;
} loft_memory_row;

typedef struct loft_memory_report {
    loft_memory_row live;
    int64_t values, graph_nodes, handles;
    int device_count, kind_count, owner_count;
    loft_memory_row devices[16];
    loft_memory_row kinds[16]; /* by loft_memory_kind */
    /* An owner is the name of the scope that a block was made in. The first 63 names have a row
     * each, and later ones share the first row. */
    loft_memory_row owners[64];
} loft_memory_report;

/* The live bytes and graph nodes of the whole process. They are exact while no other thread is
 * inside loft. So are peaks, but for up to 256 KiB for each further thread that worked. */
int64_t loft_live_bytes(void);
int64_t loft_graph_nodes(void);

loft_memory_report loft_memory_snapshot(void);

/* `after` less `before`, row by row: what grew. The peaks are those of `after`. */
loft_memory_report loft_memory_difference(const loft_memory_report *before,
                                          const loft_memory_report *after);

/* Writes a report as a table, leaving out empty rows. Fails if the stream does. */
loft_status loft_memory_print(const loft_memory_report *report, FILE *stream);

/* Starts every peak again from the present. */
void loft_memory_reset_peak(void);

/* An allocation that would take the live bytes above `bytes` fails with LOFT_ERROR_MEMORY, and
 * the message names the largest scope. 0, the default, is no limit. Fails if negative. */
loft_status loft_memory_set_limit(int64_t bytes);

/* Gives pooled memory back to the allocator. Other threads of yours keep their caches of small
 * blocks, up to 2 MiB each, until they end or call this themselves. */
void loft_memory_trim(void);

/* With pooling off, every block goes straight to the allocator and back, so that ASan and
 * Valgrind see it. LOFT_POOL=0 in the environment does the same, and so does building with ASan.
 * Fails while any handle is alive. */
loft_status loft_memory_set_pooling(bool enabled);

typedef struct loft_allocator {
    size_t size;
    /* Returns memory aligned to 64 bytes, or null. Both are called from any thread. */
    void *(*allocate)(size_t bytes, void *user);
    void (*release)(void *memory, size_t bytes, void *user);
    void *user;
} loft_allocator;

/* Replaces the source of all of libloft's memory but the table of handles; null restores the
 * default. Fails while any block from the present allocator is in use. */
loft_status loft_memory_set_allocator(const loft_allocator *allocator);

LOFT_END_API_

#endif
