/* Arithmetic for optimizers' rules, in which any quantity can be a number or a tensor.
 *
 * A term is scale x y, not yet multiplied out, so that a sum of two terms is one kernel. Numbers
 * stay doubles, and a factor that is the number 0 drops its term. A tensor never does.
 *
 * A square stays one through sums and maxima, by way of its root. So a mean of squared gradients is
 * in range whenever the gradients are. */
#ifndef LF_TERM_H
#define LF_TERM_H

#include "loft/base.h"

typedef enum lf_form {
    LF_PLAIN,
    LF_SQUARE, /* y is x, and the scale is above 0 */
    LF_ROOTED  /* the same, and x is not negative */
} lf_form;

typedef struct lf_term {
    double scale;
    loft_tensor x, y; /* both null in a number; y alone null in a scaled tensor */
    lf_form form;
} lf_term;

static inline lf_term number(double value) {
    return (lf_term){.scale = value};
}

static inline lf_term tensor(loft_tensor x) {
    return (lf_term){.scale = 1, .x = x};
}

static inline lf_term rooted(loft_tensor root) {
    return (lf_term){1, root, root, LF_ROOTED};
}

static inline bool is_number(lf_term t) {
    return !t.x.id;
}

static inline bool is_zero(lf_term t) {
    return is_number(t) && t.scale == 0;
}

/* Multiplies it out. A number becomes a scalar of the type of `like`. */
loft_tensor lf_tensor_of(lf_term t, loft_tensor like);

lf_term lf_times(lf_term a, lf_term b);
lf_term lf_plus(lf_term a, lf_term b);
lf_term lf_over(lf_term a, lf_term b);
lf_term lf_power(lf_term base, lf_term exponent);
lf_term lf_square(lf_term t);
lf_term lf_larger(lf_term a, lf_term b);
lf_term lf_smaller(lf_term a, lf_term b);

/* 1 - base^exponent, accurate for a base near 1. */
lf_term lf_one_minus_power_of(lf_term base, double exponent);

/* Its slope at 0 is 0. */
lf_term lf_root(lf_term t);

/* `yes` where a > b, else `no`. */
lf_term lf_if_greater(lf_term a, lf_term b, lf_term yes, lf_term no);

static inline lf_term lf_minus(lf_term a, lf_term b) {
    return lf_plus(a, lf_times(number(-1), b));
}

#endif
