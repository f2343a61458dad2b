/* Values: the elements of tensors, without handles or graphs.
 *
 * A value is a view of a counted buffer. It never changes while anything else can see it, which
 * makes every write copy-on-write. These functions work while an error is pending; those that
 * return a value return null with the error recorded, and pass a null argument on. */
#ifndef LF_VALUE_H
#define LF_VALUE_H

#include "core/base/object.h"
#include "core/value/desc.h"
#include "loft/memory.h"

typedef struct lf_value {
    atomic_int refs;
    int lanes; /* 1 if it is the same in every lane */
    struct lf_buffer *buffer;
    lf_array array;
} lf_value;

/* The elements are not initialised. */
lf_value *lf_value_new(const lf_tensor_desc *desc, int lanes);
lf_value *lf_value_full(const lf_tensor_desc *desc, double number);
lf_value *lf_value_view(lf_value *base, const lf_array *array, int lanes);

/* Elements, at least one, that the lf_object `lender` owns. They never fill their buffer, so they
 * are never overwritten, and what must be compact copies them. */
lf_value *lf_value_borrow(const lf_array *array, void *lender);

/* The same elements as described, in the same shape: `value` itself, retained, if it lies so. */
lf_value *lf_value_as(lf_value *value, const lf_tensor_desc *desc);

/* The same, but it never holds on to a larger buffer. For values that live long. */
lf_value *lf_value_compact(lf_value *value, const lf_tensor_desc *desc);

/* Compact in its own order. Fails for a value that differs between lanes. */
lf_value *lf_value_to_keep(lf_value *value);

/* What to store in place of `old`, which can be null for zeros: `value`, unless its GPU has met a
 * fault that the host has yet to hear of. */
lf_value *lf_value_unless_faulted(lf_value *value, const lf_value *old);

/* Adds `term` to the value of that shape that `*total` holds as `kind`, in place if nothing else
 * can see it. A null total is zero, and a failure leaves one. */
void lf_value_accumulate(lf_value **total, lf_value *term, loft_memory_kind kind);

static inline lf_value *lf_value_retain(lf_value *value) {
    if (value)
        lf_refs_up(&value->refs);
    return value;
}

/* For a value that has no references left. */
void lf_value_free(lf_value *value);

static inline void lf_value_release(lf_value *value) {
    if (value && lf_refs_down(&value->refs))
        lf_value_free(value);
}

/* Retain and release, for a holder that the memory report knows. */
lf_value *lf_value_hold(lf_value *value, loft_memory_kind kind);
void lf_value_unhold(lf_value *value, loft_memory_kind kind);

/* Makes `*place` hold `value`, which can be null, in place of what it held. */
void lf_value_store(lf_value **place, lf_value *value, loft_memory_kind kind);

/* Whether the one holder of `value` can overwrite it with a result like this. */
bool lf_value_is_reusable(lf_value *value, const lf_tensor_desc *desc, int lanes);

int64_t lf_value_buffer_bytes(const lf_value *value);

/* What a value with a buffer of this many bytes takes in all, with its bookkeeping. */
int64_t lf_value_footprint(int64_t buffer_bytes);

/* Fails for a value that differs between lanes, saying that it cannot be `done`. */
bool lf_check_no_lanes(const lf_value *value, const char *done);

/* Copies the elements of a value without lanes out of loft, as `dtype` in logical order. False with
 * the error recorded. */
bool lf_value_read(lf_value *value, loft_dtype dtype, void *elements);

#endif
