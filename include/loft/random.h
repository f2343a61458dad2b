/* Random numbers come from immutable keys: the same key gives the same draw, on any thread. Fold
 * a different number into a key for each use. A default key comes from the thread's own sequence:
 * the main thread's is the same in every run, and others get theirs in the order in which they
 * first need one. */
#ifndef LOFT_RANDOM_H
#define LOFT_RANDOM_H

#include "loft/base.h"

LOFT_BEGIN_API_

/* The fields are private, but they can be stored and restored. */
typedef struct loft_key {
    uint64_t state, stream;
} loft_key;

loft_key loft_key_from(uint64_t seed);

/* A key independent of `key`, and of its folds with other numbers. */
loft_key loft_key_fold(loft_key key, uint64_t number);

/* Draws for your own code: 64 bits, a number in [0, 1), and one in [0, bound) for bound >= 1.
 * They give 0 and fail for a key that differs between lanes. */
uint64_t loft_key_bits(loft_key key);
double loft_key_uniform(loft_key key);
int64_t loft_key_below(loft_key key, int64_t bound);

/* Float tensors. The float32 draw is the float64 draw, to its precision, so a uniform one can round
 * up to `high`. */
loft_tensor loft_uniform(loft_key key, loft_dtype dtype, loft_dims shape, double low, double high);
loft_tensor loft_normal(loft_key key, loft_dtype dtype, loft_dims shape, double mean, double std);

/* logits [..., C] -> int64 [...]: one draw from each softmax. Fails for a row that has none: one
 * with a NaN or +inf, or all -inf. */
loft_tensor loft_categorical(loft_key key, loft_tensor logits);

/* int64 [count]: 0 to count - 1 in random order. Fails for a key that differs between lanes. */
loft_tensor loft_permutation(loft_key key, int64_t count);

LOFT_END_API_

#endif
