#include "nn/optim/term.h"

#include "core/backend/scalar.h"
#include "core/ops/ops.h"

#include "loft/ops.h"

#include <math.h>

loft_tensor lf_tensor_of(lf_term t, loft_tensor like) {
    if (is_number(t))
        return lf_scalar_like(like, t.scale);
    if (t.y.id)
        return lf_mul(t.scale, t.x, t.y);
    return t.scale == 1 ? t.x : lf_affine(t.x, t.scale, 0);
}

/* A tensor term without its scale. */
static loft_tensor body(lf_term t) {
    return t.y.id ? loft_mul(t.x, t.y) : t.x;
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
    loft_tensor x = body(t);
    return (lf_term){t.scale * t.scale, x, x, LF_SQUARE};
}

static bool is_square(lf_term t) {
    return t.form != LF_PLAIN || (is_number(t) && t.scale >= 0);
}

/* At least one of the squares is a tensor. */
static lf_term add_squares(lf_term a, lf_term b) {
    if (is_number(a))
        return add_squares(b, a);
    loft_tensor other = is_number(b) ? lf_scalar_like(a.x, 1) : b.x;
    return rooted(lf_hypot(sqrt(a.scale), a.x, sqrt(b.scale), other));
}

lf_term lf_plus(lf_term a, lf_term b) {
    if (is_zero(a) || is_zero(b))
        return is_zero(a) ? b : a;
    if (is_number(a) && is_number(b))
        return number(a.scale + b.scale);
    if (is_square(a) && is_square(b))
        return add_squares(a, b);
    if (is_number(a) || (a.y.id && !b.y.id && !is_number(b)))
        return lf_plus(b, a);
    if (is_number(b))
        return tensor(lf_affine(body(a), a.scale, b.scale));
    return tensor(b.y.id ? lf_add_product(a.scale, body(a), b.scale, b.x, b.y)
                         : lf_add(a.x, a.scale, b.x, b.scale));
}

lf_term lf_over(lf_term a, lf_term b) {
    if (is_number(b))
        return lf_times(a, number(1 / b.scale));
    lf_term quotient =
        tensor(is_number(a) ? loft_pow_scalar(body(b), -1) : loft_div(body(a), body(b)));
    return lf_times(number(a.scale / b.scale), quotient);
}

/* At least one of the terms is a tensor. */
static lf_term combine(loft_tensor (*op)(loft_tensor, loft_tensor), lf_term a, lf_term b) {
    loft_tensor like = is_number(a) ? b.x : a.x, first = lf_tensor_of(a, like);
    return tensor(op(first, lf_tensor_of(b, like)));
}

lf_term lf_power(lf_term base, lf_term exponent) {
    if (!is_number(exponent))
        return combine(loft_pow, base, exponent);
    return is_number(base) ? number(pow(base.scale, exponent.scale))
                           : tensor(loft_pow_scalar(lf_tensor_of(base, base.x), exponent.scale));
}

lf_term lf_one_minus_power_of(lf_term base, double exponent) {
    return is_number(base) ? number(lf_one_less_power(base.scale, exponent))
                           : tensor(lf_one_minus_power(lf_tensor_of(base, base.x), exponent));
}

lf_term lf_larger(lf_term a, lf_term b) {
    if (is_number(a) && is_number(b))
        return number(fmax(a.scale, b.scale));
    if (!is_square(a) || !is_square(b))
        return combine(loft_maximum, a, b);
    lf_term first = lf_root(a), second = lf_root(b);
    return rooted(combine(loft_maximum, first, second).x);
}

lf_term lf_smaller(lf_term a, lf_term b) {
    return is_number(a) && is_number(b) ? number(fmin(a.scale, b.scale))
                                        : combine(loft_minimum, a, b);
}

lf_term lf_root(lf_term t) {
    if (is_number(t))
        return number(sqrt(t.scale));
    if (t.form != LF_PLAIN)
        return (lf_term){sqrt(t.scale), t.form == LF_ROOTED ? t.x : loft_abs(t.x)};
    if (t.scale > 0 && !t.y.id)
        return (lf_term){sqrt(t.scale), lf_safe_sqrt(t.x)};
    return tensor(lf_safe_sqrt(lf_tensor_of(t, t.x)));
}

lf_term lf_if_greater(lf_term a, lf_term b, lf_term yes, lf_term no) {
    if (is_number(a) && is_number(b))
        return a.scale > b.scale ? yes : no;
    loft_tensor like = is_number(a) ? b.x : a.x, mask = combine(loft_greater, a, b).x;
    loft_tensor if_so = lf_tensor_of(yes, like);
    return tensor(loft_where(mask, if_so, lf_tensor_of(no, like)));
}
