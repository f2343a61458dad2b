/* Large blocks straight from the system. They are cut one after another from regions that can have
 * huge pages, since a graph of many blocks would otherwise miss the TLB at every 4 KiB. The caller
 * holds the pool's lock. */
#ifndef LF_PAGES_H
#define LF_PAGES_H

#include <stddef.h>

/* Zero is the empty one. */
typedef struct lf_arena {
    char *next, *end;      /* what is left of the region */
    struct lf_hole *holes; /* by address */
    size_t hole_bytes;
} lf_arena;

size_t lf_whole_pages(size_t bytes);

/* New pages, or null; and back to the system. */
void *lf_pages_map(lf_arena *arena, size_t bytes);
void lf_pages_unmap(void *memory, size_t bytes);

/* Freed blocks can stay as holes, which merge and split, so that blocks of any size share them.
 * lf_holes_take uses the smallest that fits, or returns null. */
void lf_holes_give(lf_arena *arena, void *memory, size_t bytes);
void *lf_holes_take(lf_arena *arena, size_t bytes);

/* Unmaps holes, the smallest first, until they are at most `allowed` bytes. */
void lf_holes_shrink(lf_arena *arena, size_t allowed);

/* Unmaps what is left of the region. */
void lf_arena_trim(lf_arena *arena);

#endif
