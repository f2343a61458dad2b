#include "core/base/pages.h"

#include "core/base/counters.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    REGION = 256 << 20 /* of addresses; only what is touched takes memory */
};

/* Written at the hole's start. */
typedef struct lf_hole {
    struct lf_hole *next;
    size_t bytes;
} hole;

size_t lf_whole_pages(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

void lf_pages_unmap(void *memory, size_t bytes) {
    if (bytes > 0)
        munmap(memory, lf_whole_pages(bytes));
}

void lf_arena_trim(lf_arena *arena) {
    if (arena->next)
        lf_pages_unmap(arena->next, (size_t)(arena->end - arena->next));
    arena->next = NULL;
    arena->end = NULL;
}

static bool start_region(lf_arena *arena, size_t bytes) {
    lf_arena_trim(arena);
    bytes += HUGE_PAGE;
    char *region = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED)
        return false;
#ifdef MADV_HUGEPAGE
    madvise(region, bytes, MADV_HUGEPAGE);
#endif
    arena->next = region + -(uintptr_t)region % HUGE_PAGE;
    arena->end = region + bytes;
    lf_pages_unmap(region, (size_t)(arena->next - region));
    return true;
}

void *lf_pages_map(lf_arena *arena, size_t bytes) {
    bytes = lf_whole_pages(bytes);
    bool has_room = arena->next && (size_t)(arena->end - arena->next) >= bytes;
    if (!has_room && !(bytes < REGION && start_region(arena, REGION)) &&
        !start_region(arena, bytes))
        return NULL;
    arena->next += bytes;
    return arena->next - bytes;
}

static hole *unlink_hole(lf_arena *arena, hole **link) {
    hole *removed = *link;
    *link = removed->next;
    arena->hole_bytes -= removed->bytes;
    lf_count_bytes(LF_COUNTER_POOLED, (int64_t)removed->bytes, -1);
    return removed;
}

void lf_holes_give(lf_arena *arena, void *memory, size_t bytes) {
    char *first = memory, *end = first + lf_whole_pages(bytes);
    hole **link = &arena->holes;
    while (*link && (uintptr_t)*link + (*link)->bytes < (uintptr_t)first)
        link = &(*link)->next;
    if (*link && (char *)*link + (*link)->bytes == first)
        first = (char *)unlink_hole(arena, link);
    if (*link && (char *)*link == end)
        end += unlink_hole(arena, link)->bytes;
    hole *merged = (hole *)first;
    *merged = (hole){*link, (size_t)(end - first)};
    *link = merged;
    arena->hole_bytes += merged->bytes;
    lf_count_bytes(LF_COUNTER_POOLED, (int64_t)merged->bytes, 1);
}

static hole **smallest_of_at_least(lf_arena *arena, size_t bytes) {
    hole **best = NULL;
    for (hole **link = &arena->holes; *link; link = &(*link)->next)
        if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes))
            best = link;
    return best;
}

/* A hole at the end of what is in use grows into the region. */
static hole **extend_last(lf_arena *arena, size_t bytes) {
    for (hole **link = &arena->holes; *link; link = &(*link)->next) {
        size_t lacking = bytes - (*link)->bytes;
        if ((char *)*link + (*link)->bytes == arena->next &&
            (size_t)(arena->end - arena->next) >= lacking) {
            lf_holes_give(arena, lf_pages_map(arena, lacking), lacking);
            return link;
        }
    }
    return NULL;
}

void *lf_holes_take(lf_arena *arena, size_t bytes) {
    bytes = lf_whole_pages(bytes);
    hole **best = smallest_of_at_least(arena, bytes);
    if (!best)
        best = extend_last(arena, bytes);
    if (!best)
        return NULL;
    hole *taken = unlink_hole(arena, best);
    if (taken->bytes > bytes)
        lf_holes_give(arena, (char *)taken + bytes, taken->bytes - bytes);
    return taken;
}

void lf_holes_shrink(lf_arena *arena, size_t allowed) {
    while (arena->hole_bytes > allowed) {
        hole **link = smallest_of_at_least(arena, 0);
        if (!link)
            return;
        hole *removed = unlink_hole(arena, link);
        lf_pages_unmap(removed, removed->bytes);
    }
}
