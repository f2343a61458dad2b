/* Host memory for everything in libloft: size classes over the user's allocator.
 *
 * Small blocks wait in a cache of the thread that freed them, and large ones in a shared pool,
 * last in first out; those of a MiB or more merge and split. Live and pooled large blocks together
 * never exceed the most that were live at once by more than a quarter, plus 4 MiB. */
#ifndef LF_POOL_H
#define LF_POOL_H

#include <stdbool.h>
#include <stddef.h>

/* Aligned to 64 bytes, or null. Records no error. */
void *lf_pool_take(size_t bytes);

/* `bytes` is the size that was asked for. Null is ignored. */
void lf_pool_give(void *memory, size_t bytes);

bool lf_is_pooling(void);

/* Zeroed memory for bookkeeping, or null with the error recorded. Free it with lf_pool_give. */
void *lf_new(size_t bytes);

/* A copy of a string, or null with the error recorded. */
char *lf_string_copy(const char *text);
void lf_string_free(char *text);

/* A growing array. Zero is the empty one. */
typedef struct lf_list {
    void *items;
    size_t count, capacity_bytes;
} lf_list;

/* Makes room for `count` items in all; false with the error recorded. */
bool lf_list_reserve(lf_list *list, size_t count, size_t item_size);

/* Returns a new, uninitialised last item, or null with the error recorded. */
static inline void *lf_list_push(lf_list *list, size_t item_size) {
    if ((list->count + 1) * item_size > list->capacity_bytes &&
        !lf_list_reserve(list, list->count + 1, item_size))
        return NULL;
    return (char *)list->items + item_size * list->count++;
}

void lf_list_free(lf_list *list);

#endif
