/* Reference counts, and the counted things other than tensors that handles can name. */
#ifndef LF_OBJECT_H
#define LF_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

static inline void lf_refs_up(atomic_int *refs) {
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

static inline bool lf_is_only_ref(atomic_int *refs) {
    return atomic_load_explicit(refs, memory_order_acquire) == 1;
}

/* Whether that was the last reference. */
static inline bool lf_refs_down(atomic_int *refs) {
    return lf_is_only_ref(refs) || atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

/* The first member of each such thing. */
typedef struct lf_object {
    atomic_int refs;
    void (*destroy)(void *object);
} lf_object;

/* Zeroed, with one reference; or null with the error recorded. */
void *lf_object_new(size_t bytes, void (*destroy)(void *object));

/* Something of the user's, which `release` frees with the last reference, unless it is null. */
typedef struct lf_user_data {
    lf_object object;
    void *user;
    void (*release)(void *user);
} lf_user_data;

/* Null with the error recorded, and then `user` has been released. */
lf_user_data *lf_user_data_new(void *user, void (*release)(void *user));

/* Both ignore null. */
static inline void *lf_object_retain(void *object) {
    if (object)
        lf_refs_up(&((lf_object *)object)->refs);
    return object;
}

static inline void lf_object_release(void *object) {
    if (object && lf_refs_down(&((lf_object *)object)->refs))
        ((lf_object *)object)->destroy(object);
}

#endif
