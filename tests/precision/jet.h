/* Arithmetic in long double that carries two derivatives along, for the sweep's answers. */
#ifndef TESTS_JET_H
#define TESTS_JET_H

enum {
    VALUE,
    BY_FIRST,  /* the slope in one input */
    BY_SECOND, /* in another, or the same */
    BY_BOTH,
    PARTS
};

/* Each part is a sum of terms, and its size is the sum of their magnitudes. The two are equal where
 * nothing cancels. 0 times an infinity is 0. */
typedef struct jet {
    long double part[PARTS], size[PARTS];
} jet;

jet constant(long double value);

static inline long double value_of(jet x) {
    return x.part[VALUE];
}

jet plus(jet x, jet y);
jet minus(jet x, jet y);
jet times(jet x, jet y);
jet over(jet x, jet y);
jet scaled(long double factor, jet x);
jet squared(jet x);

/* x - y of two inputs, which loses nothing: the size of its value is its magnitude. */
jet gap(jet x, jet y);

/* The same for any value: loft must not lose what cancels in it. */
jet exactly(jet x);

jet sum_of(const jet *x, int count);
jet dot_of(const jet *x, const jet *y, int count);
jet larger(jet x, jet y);
jet smaller(jet x, jet y);

jet abs_of(jet x);
jet power_of(jet x, long double a);
jet sqrt_of(jet x);
jet exp_of(jet x);
jet expm1_of(jet x);
jet log_of(jet x);
jet log1p_of(jet x);
jet sin_of(jet x);
jet cos_of(jet x);
jet tanh_of(jet x);
jet sigmoid_of(jet x);
jet softplus_of(jet x);
jet normal_cdf_of(jet x);
jet erf_of(jet x);

jet norm_of(const jet *x, int count);

/* Element `which` of x less its mean. */
jet centred_of(const jet *x, int count, int which);
jet variance_of(const jet *x, int count);

jet logsumexp_of(const jet *x, int count);
jet log_softmax_of(const jet *x, int count, int which);

#endif
