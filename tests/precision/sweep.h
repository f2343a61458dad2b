/* Compares a function in float32, and its first two derivatives, with answers in long double. */
#ifndef TESTS_SWEEP_H
#define TESTS_SWEEP_H

#include "precision/jet.h"
#include "support/expect.h"

/* A function of scalars. Each letter of `inputs` gives the law of one:
 *
 *   x  either sign, from 1e-30 to 1e30     X  the same, or an infinity
 *   p  positive, in that range             P  the same, or infinity
 *   l  a logit: as x, or -inf              o  ordinary: either sign, from 1/4 to 4
 *   u  in [0, 1], often at or near an end  b  below 1, by 1/2 to 1e-7
 *
 * In a draw the wide ones are apart, of one scale, crowded round one mean, or in an exponential's
 * tails. */
typedef struct problem {
    const char *name, *inputs;
    loft_tensor (*run)(const loft_tensor *x, const void *user); /* its first element counts */
    jet (*answer)(const jet *x, const void *user);
    const void *user;
    bool is_wide; /* it computes its derivatives in float64, so their terms can cancel */
    /* It holds sums of squares by their roots. A second derivative then has the size of the largest
     * in its row, and counts only where no input's square is near underflow. */
    bool has_roots;
} problem;

/* Fails unless every result that float32 can hold is right to a few units in the last place of its
 * size. Derivatives count only where the lower ones fit too. */
void sweep(const problem *p);

/* The scalars from x on, as one tensor. */
#define PACK(x, ...) packed(x, LOFT_DIMS(__VA_ARGS__))
loft_tensor packed(const loft_tensor *x, loft_dims shape);

#endif
