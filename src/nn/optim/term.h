/* Arithmetic for optimizers' rules, in which any quantity can be a number or a tensor.
 *
 * A term is scale x y, not yet multiplied out, so that a sum of two terms is one function. Numbers
 * stay doubles, and a factor that is the number 0 drops its term. A tensor never does.
 *
 * A square stays one through sums and maxima, by way of its root. So a mean of squared gradients is
 * in range whenever the gradients are. */
#ifndef LF_TERM_H
#define LF_TERM_H

#include "core/formula/formula.h"

typedef enum lf_form {
    LF_PLAIN,
    LF_SQUARE, /* y is x, and the scale is above 0 */
    LF_ROOTED  /* the same, and x is not negative */
} lf_form;

typedef struct lf_term {
    double scale;
    lf_symbol x, y; /* both none in a number; y alone none in a scaled tensor */
    lf_form form;
} lf_term;

static inline lf_term number(double value) {
    return (lf_term){.scale = value};
}

static inline lf_term tensor(lf_symbol x) {
    return (lf_term){.scale = 1, .x = x};
}

static inline lf_term rooted(lf_symbol root) {
    return (lf_term){1, root, root, LF_ROOTED};
}

static inline bool is_number(lf_term t) {
    return !lf_is_symbol(t.x);
}

static inline bool is_zero(lf_term t) {
    return is_number(t) && t.scale == 0;
}

/* Multiplies it out. A number becomes a scalar of the type of `like`. */
lf_symbol lf_symbol_of(lf_term t, lf_symbol like);

lf_term lf_times(lf_term a, lf_term b);
lf_term lf_plus(lf_term a, lf_term b);
lf_term lf_over(lf_term a, lf_term b);
lf_term lf_square(lf_term t);
lf_term lf_larger(lf_term a, lf_term b);
lf_term lf_smaller(lf_term a, lf_term b);
lf_term lf_abs(lf_term t);
lf_term lf_sign(lf_term t);

/* These two take only settings and numbers. The second is accurate for a base near 1. */
lf_term lf_power(lf_term base, lf_term exponent);
lf_term lf_one_minus_power_of(lf_term base, double exponent);

/* Its slope at 0 is 0. */
lf_term lf_root(lf_term t);

/* `yes` where a > b, else `no`. */
lf_term lf_if_greater(lf_term a, lf_term b, lf_term yes, lf_term no);

static inline lf_term lf_minus(lf_term a, lf_term b) {
    return lf_plus(a, lf_times(number(-1), b));
}

#endif
