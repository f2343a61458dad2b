#include "nn/optim/term.h"

#include "core/backend/scalar.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

#include <math.h>

static bool is_product(lf_term t) {
    return lf_is_symbol(t.y);
}

lf_symbol lf_symbol_of(lf_term t, lf_symbol like) {
    if (is_number(t))
        return lf_constant(t.scale, like);
    if (is_product(t))
        return LF_EVALUATE(MUL, t.scale, 0, t.x, t.y);
    return t.scale == 1 ? t.x : LF_EVALUATE(AFFINE, t.scale, 0, t.x);
}

/* A tensor term without its scale. */
static lf_symbol body(lf_term t) {
    return is_product(t) ? LF_EVALUATE(MUL, 1, 0, t.x, t.y) : t.x;
}

lf_term lf_times(lf_term a, lf_term b) {
    if (is_zero(a) || is_zero(b))
        return number(0);
    lf_term product = is_number(a) ? b : is_number(b) ? a : (lf_term){1, body(a), body(b)};
    product.scale = a.scale * b.scale;
    product.form = product.scale > 0 ? product.form : LF_PLAIN;
    return product;
}

lf_term lf_square(lf_term t) {
    if (is_number(t))
        return lf_times(t, t);
    lf_symbol x = body(t);
    return (lf_term){t.scale * t.scale, x, x, LF_SQUARE};
}

static bool is_square(lf_term t) {
    return t.form != LF_PLAIN || (is_number(t) && t.scale >= 0);
}

/* At least one of the squares is a tensor. */
static lf_term add_squares(lf_term a, lf_term b) {
    if (is_number(a))
        return add_squares(b, a);
    lf_symbol other = is_number(b) ? lf_constant(1, a.x) : b.x;
    return rooted(LF_EVALUATE(HYPOT, sqrt(a.scale), sqrt(b.scale), a.x, other));
}

lf_term lf_plus(lf_term a, lf_term b) {
    if (is_zero(a) || is_zero(b))
        return is_zero(a) ? b : a;
    if (is_number(a) && is_number(b))
        return number(a.scale + b.scale);
    if (is_square(a) && is_square(b))
        return add_squares(a, b);
    if (is_number(a) || (is_product(a) && !is_product(b) && !is_number(b)))
        return lf_plus(b, a);
    if (is_number(b))
        return tensor(LF_EVALUATE(AFFINE, a.scale, b.scale, body(a)));
    return tensor(is_product(b) ? LF_EVALUATE(ADD_PRODUCT, a.scale, b.scale, body(a), b.x, b.y)
                                : LF_EVALUATE(ADD, a.scale, b.scale, a.x, b.x));
}

lf_term lf_over(lf_term a, lf_term b) {
    if (is_number(b))
        return lf_times(a, number(1 / b.scale));
    lf_term quotient = tensor(is_number(a) ? LF_EVALUATE(POWER, -1, 0, body(b))
                                           : LF_EVALUATE(DIV, 0, 0, body(a), body(b)));
    return lf_times(number(a.scale / b.scale), quotient);
}

/* At least one of the terms is a tensor. */
static lf_term combine(lf_map function, lf_term a, lf_term b) {
    lf_symbol like = is_number(a) ? b.x : a.x, first = lf_symbol_of(a, like);
    return tensor(
        lf_evaluate((lf_map_attrs){function}, (lf_symbol[3]){first, lf_symbol_of(b, like)}));
}

static loft_tensor setting_of(lf_term t, lf_symbol like) {
    return lf_tensor_behind(lf_symbol_of(t, like));
}

lf_term lf_power(lf_term base, lf_term exponent) {
    if (is_number(base) && is_number(exponent))
        return number(pow(base.scale, exponent.scale));
    loft_tensor x = setting_of(base, exponent.x);
    return tensor(lf_plain(is_number(exponent) ? loft_pow_scalar(x, exponent.scale)
                                               : loft_pow(x, setting_of(exponent, exponent.x))));
}

lf_term lf_one_minus_power_of(lf_term base, double exponent) {
    return is_number(base)
               ? number(lf_one_less_power(base.scale, exponent))
               : tensor(lf_plain(lf_one_minus_power(setting_of(base, base.x), exponent)));
}

lf_term lf_abs(lf_term t) {
    return is_number(t) ? number(fabs(t.scale))
                        : tensor(LF_EVALUATE(ABS, 0, 0, lf_symbol_of(t, t.x)));
}

lf_term lf_sign(lf_term t) {
    return is_number(t) ? number((t.scale > 0) - (t.scale < 0))
                        : tensor(LF_EVALUATE(SIGN, 0, 0, lf_symbol_of(t, t.x)));
}

lf_term lf_larger(lf_term a, lf_term b) {
    if (is_number(a) && is_number(b))
        return number(fmax(a.scale, b.scale));
    if (!is_square(a) || !is_square(b))
        return combine(LF_MAP_MAXIMUM, a, b);
    lf_term first = lf_root(a), second = lf_root(b);
    return rooted(combine(LF_MAP_MAXIMUM, first, second).x);
}

lf_term lf_smaller(lf_term a, lf_term b) {
    return is_number(a) && is_number(b) ? number(fmin(a.scale, b.scale))
                                        : combine(LF_MAP_MINIMUM, a, b);
}

lf_term lf_root(lf_term t) {
    if (is_number(t))
        return number(sqrt(t.scale));
    if (t.form != LF_PLAIN)
        return (lf_term){sqrt(t.scale), t.form == LF_ROOTED ? t.x : LF_EVALUATE(ABS, 0, 0, t.x)};
    if (t.scale > 0 && !is_product(t))
        return (lf_term){sqrt(t.scale), LF_EVALUATE(SQRT, 0, 0, t.x)};
    return tensor(LF_EVALUATE(SQRT, 0, 0, lf_symbol_of(t, t.x)));
}

lf_term lf_if_greater(lf_term a, lf_term b, lf_term yes, lf_term no) {
    if (is_number(a) && is_number(b))
        return a.scale > b.scale ? yes : no;
    lf_symbol like = is_number(a) ? b.x : a.x, mask = combine(LF_MAP_LESS, b, a).x;
    lf_symbol if_so = lf_symbol_of(yes, like);
    return tensor(LF_EVALUATE(WHERE, 0, 0, mask, if_so, lf_symbol_of(no, like)));
}
