/* Growing arrays of any type. Zero is the empty list. The macros evaluate `list` several times. */
#ifndef LF_LIST_H
#define LF_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define LF_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count, capacity;                                                                    \
    }

/* Makes room for `wanted` items in all; false with the error recorded. */
#define LF_RESERVE(list, wanted)                                                                   \
    ((wanted) <= (list).capacity ||                                                                \
     lf_list_grow(&(list).items, &(list).capacity, (list).count, wanted, sizeof *(list).items))

/* Appends an item; false with the error recorded. `item` is evaluated only if there is room. */
#define LF_PUSH(list, ...)                                                                         \
    lf_pushed(LF_RESERVE(list, (list).count + 1) && (LF_APPEND(list, __VA_ARGS__), true))

/* The same where room has been reserved, which cannot fail. */
#define LF_APPEND(list, ...)                                                                       \
    ((void)((list).items[(list).count] = (__VA_ARGS__)), (void)(list).count++)

#define LF_LAST(list) ((list).items[(list).count - 1])

/* Frees the array, but nothing that its items own, and leaves the list empty. */
#define LF_LIST_FREE(list)                                                                         \
    (lf_list_release(&(list).items, &(list).capacity, sizeof *(list).items),                       \
     (void)((list).count = 0))

/* For the macros. `items` is the address of the list's pointer. */
bool lf_list_grow(void *items, size_t *capacity, size_t count, size_t wanted, size_t item_size);
void lf_list_release(void *items, size_t *capacity, size_t item_size);

/* Lets a caller ignore LF_PUSH's result, and go by the pending error. */
static inline bool lf_pushed(bool pushed) {
    return pushed;
}

#endif
