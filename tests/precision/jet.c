#include "precision/jet.h"

#include <math.h>

static long double product(long double x, long double y) {
    return x == 0 || y == 0 ? 0 : x * y;
}

jet constant(long double value) {
    return (jet){{value}, {fabsl(value)}};
}

jet plus(jet x, jet y) {
    for (int i = 0; i < PARTS; i++) {
        x.part[i] += y.part[i];
        x.size[i] += y.size[i];
    }
    return x;
}

jet minus(jet x, jet y) {
    return plus(x, scaled(-1, y));
}

/* A part's number is the bit set of the inputs that it is differentiated by. */
jet times(jet x, jet y) {
    jet result = {{0}};
    for (int i = 0; i < PARTS; i++) {
        for (int j = 0; j < PARTS; j++) {
            if (i & j)
                continue;
            result.part[i | j] += product(x.part[i], y.part[j]);
            result.size[i | j] += product(x.size[i], y.size[j]);
        }
    }
    return result;
}

jet over(jet x, jet y) {
    return times(x, power_of(y, -1));
}

jet scaled(long double factor, jet x) {
    return times(constant(factor), x);
}

jet squared(jet x) {
    return times(x, x);
}

jet exactly(jet x) {
    x.size[VALUE] = fabsl(value_of(x));
    return x;
}

jet gap(jet x, jet y) {
    return exactly(minus(x, y));
}

jet sum_of(const jet *x, int count) {
    return count == 1 ? x[0] : plus(x[0], sum_of(x + 1, count - 1));
}

jet dot_of(const jet *x, const jet *y, int count) {
    jet first = times(x[0], y[0]);
    return count == 1 ? first : plus(first, dot_of(x + 1, y + 1, count - 1));
}

/* Equal operands share the slope. */
jet larger(jet x, jet y) {
    if (value_of(x) == value_of(y))
        return scaled(0.5L, plus(x, y));
    return value_of(x) > value_of(y) ? x : y;
}

jet smaller(jet x, jet y) {
    return scaled(-1, larger(scaled(-1, x), scaled(-1, y)));
}

/* The chain rule, for a function with this value, slope and curvature at x. */
static jet chain(jet x, long double value, long double slope, long double curvature) {
    jet y = constant(value);
    for (int i = BY_FIRST; i < PARTS; i++) {
        y.part[i] = product(slope, x.part[i]);
        y.size[i] = product(fabsl(slope), x.size[i]);
    }
    y.part[BY_BOTH] += product(curvature, product(x.part[BY_FIRST], x.part[BY_SECOND]));
    y.size[BY_BOTH] += product(fabsl(curvature), product(x.size[BY_FIRST], x.size[BY_SECOND]));
    return y;
}

jet abs_of(jet x) {
    long double v = value_of(x);
    return chain(x, fabsl(v), (v > 0) - (v < 0), 0);
}

jet power_of(jet x, long double a) {
    long double v = value_of(x);
    return chain(x, powl(v, a), a * powl(v, a - 1), a * (a - 1) * powl(v, a - 2));
}

jet sqrt_of(jet x) {
    long double root = sqrtl(value_of(x));
    return chain(x, root, 0.5L / root, -0.25L / (root * value_of(x)));
}

jet exp_of(jet x) {
    long double power = expl(value_of(x));
    return chain(x, power, power, power);
}

jet expm1_of(jet x) {
    long double power = expl(value_of(x));
    return chain(x, expm1l(value_of(x)), power, power);
}

jet log_of(jet x) {
    long double v = value_of(x);
    return chain(x, logl(v), 1 / v, -1 / (v * v));
}

jet log1p_of(jet x) {
    long double v = value_of(x);
    return chain(x, log1pl(v), 1 / (1 + v), -1 / ((1 + v) * (1 + v)));
}

jet sin_of(jet x) {
    long double v = value_of(x);
    return chain(x, sinl(v), cosl(v), -sinl(v));
}

jet cos_of(jet x) {
    long double v = value_of(x);
    return chain(x, cosl(v), -sinl(v), -cosl(v));
}

jet tanh_of(jet x) {
    long double v = value_of(x), slope = 1 / (coshl(v) * coshl(v));
    return chain(x, tanhl(v), slope, -2 * tanhl(v) * slope);
}

static long double logistic(long double v) {
    return 1 / (1 + expl(-v));
}

jet sigmoid_of(jet x) {
    long double v = value_of(x), slope = logistic(v) * logistic(-v);
    return chain(x, logistic(v), slope, -tanhl(v / 2) * slope);
}

jet softplus_of(jet x) {
    long double v = value_of(x);
    return chain(x, fmaxl(v, 0) + log1pl(expl(-fabsl(v))), logistic(v), logistic(v) * logistic(-v));
}

jet normal_cdf_of(jet x) {
    long double v = value_of(x), density = expl(-v * v / 2) / sqrtl(2 * acosl(-1));
    return chain(x, erfcl(-v / sqrtl(2)) / 2, density, -product(v, density));
}

jet erf_of(jet x) {
    long double v = value_of(x), slope = 2 * expl(-v * v) / sqrtl(acosl(-1));
    return chain(x, erfl(v), slope, -2 * product(v, slope));
}

jet norm_of(const jet *x, int count) {
    return sqrt_of(dot_of(x, x, count));
}

jet centred_of(const jet *x, int count, int which) {
    jet sum = constant(0);
    for (int i = 0; i < count; i++)
        sum = i == which ? sum : plus(sum, gap(x[which], x[i]));
    return scaled(1.0L / count, sum);
}

/* Half the mean square of the gaps between pairs, which needs no mean. */
jet variance_of(const jet *x, int count) {
    jet sum = constant(0);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            sum = plus(sum, squared(gap(x[i], x[j])));
    return scaled(1.0L / (count * count), sum);
}

static int top_of(const jet *x, int count) {
    int top = 0;
    for (int i = 1; i < count; i++)
        top = value_of(x[i]) > value_of(x[top]) ? i : top;
    return top;
}

/* What logsumexp adds to the largest element. */
static jet excess_of(const jet *x, int count) {
    int top = top_of(x, count);
    jet rest = constant(0);
    for (int i = 0; i < count; i++)
        rest = i == top ? rest : plus(rest, exp_of(gap(x[i], x[top])));
    return log1p_of(rest);
}

jet logsumexp_of(const jet *x, int count) {
    return plus(x[top_of(x, count)], excess_of(x, count));
}

jet log_softmax_of(const jet *x, int count, int which) {
    int top = top_of(x, count);
    return minus(which == top ? constant(0) : gap(x[which], x[top]), excess_of(x, count));
}
