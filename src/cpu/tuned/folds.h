/* Bringing the elements of a vector, or of a row, together in one number. */
#ifndef LF_TUNED_FOLDS_H
#define LF_TUNED_FOLDS_H

#include "cpu/tuned/rounding.h"

enum {
    ROW_RUN = 16 * VEC_SIZE /* elements that are added in `real`, before their sum is in double */
};

/* As load_some, with `rest` in the other elements. */
INLINE vec load_padded(const real *from, int count, real rest) {
    static const real_bits places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask place;
    memcpy(&place, places, sizeof place);
    if (count == VEC_SIZE)
        return vec_load(from);
    return vec_select(place < count, vec_load_first(from, count), vec_splat(rest));
}

INLINE real vec_sum(vec v) {
#if defined(__AVX512DQ__)
    return X86(reduce_add)(v);
#else
    UNROLLED for (int half = VEC_SIZE / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) v[i] += v[i + half];
    }
    return v[0];
#endif
}

/* Of a vector that has no NaN. */
INLINE real vec_largest(vec v) {
#if defined(__AVX512DQ__)
    return X86(reduce_max)(v);
#else
    real top = v[0];
    UNROLLED for (int i = 1; i < VEC_SIZE; i++) top = v[i] > top ? v[i] : top;
    return top;
#endif
}

/* The maximum of a row's numbers times `sign`, or -inf. If `has_nan` is not null, it is set. */
INLINE real scan_signed(const real *x, int64_t length, real sign, bool *has_nan) {
    vec even = vec_splat(-INFINITY), odd = even;
    vec_mask nans = {0};
    int64_t at = 0;
    for (; at + VEC_SIZE + VEC_SIZE <= length; at += VEC_SIZE + VEC_SIZE) {
        vec first = sign * vec_load(x + at), second = sign * vec_load(x + at + VEC_SIZE);
        even = vec_at_least(even, first);
        odd = vec_at_least(odd, second);
        nans |= vec_is_nan(first) | vec_is_nan(second);
    }
    for (; at < length; at += VEC_SIZE) {
        vec last =
            sign * load_padded(x + at, (int)smaller(VEC_SIZE, length - at), -sign * INFINITY);
        even = vec_at_least(even, last);
        nans |= vec_is_nan(last);
    }
    if (has_nan)
        *has_nan = vec_any(nans);
    return vec_largest(vec_at_least(even, odd));
}

INLINE real largest_number(const real *x, int64_t length) {
    return scan_signed(x, length, 1, NULL);
}

#endif
