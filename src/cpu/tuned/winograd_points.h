/* The transforms of Winograd's F(m x m, 3 x 3) (Lavin and Gray 2016), for m = 2 or 4, on a vector
 * of channels.
 *
 * Along one axis, m outputs y of the 3 taps w on m + 2 inputs x take m + 2 products in place of 3
 * m:
 *
 *     y = A' ((S G w) (B' x))
 *
 * A and G evaluate a polynomial at the points 0, +-a, +-b and infinity; m = 2 has only +-1 between
 * the ends. A row of B' is the polynomial whose roots are the other finite points, and the diagonal
 * S divides by its value at the row's own. In two dimensions, each matrix is applied to both axes.
 */
#ifndef LF_WINOGRAD_POINTS_H
#define LF_WINOGRAD_POINTS_H

#include "cpu/tuned/streams.h"

enum {
    TAPS = 3,
    MOST_POINTS = 6 /* on one axis */
};

/* Points that are nearly each other's reciprocals round less than the usual 1 and 2. All their
 * products below are exact. */
static const real point_a = 0.625F, point_b = 1.5F;

typedef enum transform {
    EVALUATE,   /* A, or G: `size` coefficients -> points */
    COLLECT,    /* A', or G': points -> `size` coefficients */
    TO_POINTS,  /* B' */
    FROM_POINTS /* B */
} transform;

/* Pair i is at the places 2 i + 1 and 2 i + 2. */
INLINE real point_of(int m, int pair) {
    return m == 2 ? 1 : pair == 0 ? point_a : point_b;
}

/* An element of S. */
INLINE double scale_at(int m, int place) {
    double aa = point_a * point_a, bb = point_b * point_b;
    if (place == m + 1)
        return 1;
    if (m == 2)
        return place == 0 ? -1 : 0.5;
    return 1 / (place == 0 ? aa * bb : place <= 2 ? 2 * aa * (aa - bb) : 2 * bb * (bb - aa));
}

INLINE vec add_times(vec x, real factor, vec y) {
    return vec_fma(vec_splat(factor), y, x);
}

INLINE void evaluate(int m, int size, const vec *in, vec *out) {
    out[0] = in[0];
    UNROLLED for (int pair = 0; pair < m / 2; pair++) {
        real p = point_of(m, pair);
        vec even = size > 2 ? add_times(in[0], p * p, in[2]) : in[0];
        vec odd = size > 3 ? add_times(in[1], p * p, in[3]) : in[1];
        out[2 * pair + 1] = add_times(even, p, odd);
        out[2 * pair + 2] = add_times(even, -p, odd);
    }
    out[m + 1] = in[size - 1];
}

INLINE void collect(int m, int size, const vec *in, vec *out) {
    UNROLLED for (int power = 0; power < size; power++) {
        bool has_end = power == 0 || power == size - 1;
        vec sum = in[power == 0 ? 0 : m + 1];
        UNROLLED for (int pair = 0; pair < m / 2; pair++) {
            real p = point_of(m, pair), factor = (real[]){1, p, p * p, p * p * p}[power];
            vec plus = in[2 * pair + 1], minus = in[2 * pair + 2];
            vec both = power % 2 ? plus - minus : plus + minus;
            sum = has_end || pair > 0 ? add_times(sum, factor, both) : factor * both;
        }
        out[power] = sum;
    }
}

INLINE void to_points(int m, const vec *x, vec *out) {
    if (m == 2) {
        out[0] = x[2] - x[0];
        out[1] = x[2] + x[1];
        out[2] = x[2] - x[1];
        out[3] = x[3] - x[1];
        return;
    }
    real aa = point_a * point_a, bb = point_b * point_b;
    out[0] = add_times(add_times(x[4], -(aa + bb), x[2]), aa * bb, x[0]);
    out[5] = add_times(add_times(x[5], -(aa + bb), x[3]), aa * bb, x[1]);
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        real p = point_of(m, pair), other = pair == 0 ? bb : aa;
        vec even = add_times(x[4], -other, x[2]), odd = add_times(x[3], -other, x[1]);
        out[2 * pair + 1] = add_times(even, p, odd);
        out[2 * pair + 2] = add_times(even, -p, odd);
    }
}

INLINE void from_points(int m, const vec *in, vec *x) {
    vec sum_a = in[1] + in[2], gap_a = in[1] - in[2];
    if (m == 2) {
        x[0] = -in[0];
        x[1] = gap_a - in[3];
        x[2] = sum_a + in[0];
        x[3] = in[3];
        return;
    }
    real a = point_a, b = point_b, aa = a * a, bb = b * b;
    vec sum_b = in[3] + in[4], gap_b = in[3] - in[4];
    x[0] = aa * bb * in[0];
    x[1] = add_times(add_times(aa * bb * in[5], -a * bb, gap_a), -b * aa, gap_b);
    x[2] = add_times(add_times(-(aa + bb) * in[0], -bb, sum_a), -aa, sum_b);
    x[3] = add_times(add_times(-(aa + bb) * in[5], a, gap_a), b, gap_b);
    x[4] = in[0] + sum_a + sum_b;
    x[5] = in[5];
}

/* `size` is that of the side that is not points: m, m + 2 or TAPS. */
INLINE void transform_line(transform kind, int m, int size, const vec *in, vec *out) {
    switch (kind) {
    case EVALUATE:
        evaluate(m, size, in, out);
        break;
    case COLLECT:
        collect(m, size, in, out);
        break;
    case TO_POINTS:
        to_points(m, in, out);
        break;
    case FROM_POINTS:
        from_points(m, in, out);
        break;
    }
}

#endif
