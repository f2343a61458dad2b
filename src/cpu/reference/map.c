/* Kernels that compute each element on its own. */
#include "core/backend/philox.h"
#include "core/backend/scalar.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

static double maximum(double x, double y) {
    return isnan(x) || x > y ? x : y;
}

static double minimum(double x, double y) {
    return isnan(x) || x < y ? x : y;
}

double lf_reference_function(const lf_map_attrs *map, double x, double y, double z) {
    double a = map->a, b = map->b;
    /* clang-format off */
    switch (map->function) {
    case LF_MAP_FILL:        return a;
    case LF_MAP_COPY:        return x;
    case LF_MAP_AFFINE:      return a * x + b;
    case LF_MAP_POWER:       return pow(x, a);
    case LF_MAP_ONE_MINUS_POWER: return lf_one_less_power(x, a);
    case LF_MAP_CLAMP:       return minimum(maximum(x, a), b);
    case LF_MAP_SQRT:        return sqrt(x);
    case LF_MAP_RSQRT:       return 1 / sqrt(x);
    case LF_MAP_EXP:         return exp(x);
    case LF_MAP_LOG:         return log(x);
    case LF_MAP_LOG1P:       return log1p(x);
    case LF_MAP_SIN:         return sin(x);
    case LF_MAP_COS:         return cos(x);
    case LF_MAP_ERF:         return erf(x);
    case LF_MAP_BELL:        return exp(-x * x);
    case LF_MAP_FLOOR:       return floor(x);
    case LF_MAP_ABS:         return fabs(x);
    case LF_MAP_SIGN:        return (x > 0) - (x < 0);
    case LF_MAP_TANH:        return tanh(x);
    case LF_MAP_SIGMOID:     return lf_sigmoid(x);
    case LF_MAP_SOFTPLUS:    return maximum(x, 0) + log1p(exp(-fabs(x)));
    case LF_MAP_GELU:        return lf_gelu(x, (int)a);
    case LF_MAP_TANH_GELU:   return lf_tanh_gelu(x, 0);
    case LF_MAP_SILU:        return lf_weighed(x, lf_sigmoid(x));
    case LF_MAP_ELU:         return x > 0 ? x : a * expm1(x);
    case LF_MAP_RELU:        return maximum(x, 0);
    case LF_MAP_ISFINITE:    return isfinite(x) != 0;
    case LF_MAP_ADD:         return a * x + b * y;
    case LF_MAP_MUL:         return a * x * y;
    case LF_MAP_WEIGH:       return a * lf_weighed(x, y);
    case LF_MAP_HYPOT:       return lf_hypotenuse(a * x, b * y);
    case LF_MAP_DIV:         return x / y;
    case LF_MAP_DIV_OR_ZERO: return y == 0 ? 0 : x / y;
    case LF_MAP_POW:         return pow(x, y);
    case LF_MAP_MINIMUM:     return minimum(x, y);
    case LF_MAP_MAXIMUM:     return maximum(x, y);
    case LF_MAP_GATE:        return y <= 0 ? 0 : x;
    case LF_MAP_TANH_SLOPE:  return lf_weighed(x, a * lf_sech_squared(b * y));
    case LF_MAP_LEAK:        return y > 0 ? x : a * x;
    case LF_MAP_SILU_SLOPE:  return lf_weighed(x, lf_silu_slope(y));
    case LF_MAP_GELU_SLOPE:  return x * lf_gelu(y, (int)a);
    case LF_MAP_TANH_GELU_SLOPE: return x * lf_tanh_gelu(y, (int)a);
    case LF_MAP_ELU_SLOPE:   return x * (y > 0 ? b : a * exp(y));
    case LF_MAP_TIMES_SIN:   return a * x * sin(y);
    case LF_MAP_TIMES_COS:   return a * x * cos(y);
    case LF_MAP_DIFFERS:     return x != y && !(isnan(x) && isnan(y));
    case LF_MAP_EQUAL:       return x == y;
    case LF_MAP_NOT_EQUAL:   return x != y;
    case LF_MAP_LESS:        return x < y;
    case LF_MAP_LESS_EQUAL:  return x <= y;
    case LF_MAP_ADD_PRODUCT: return a * x + b * y * z;
    case LF_MAP_WHERE:       return x != 0 ? y : z;
    case LF_MAP_COUNT:       break;
    }
    /* clang-format on */
    LF_UNREACHABLE();
}

static int64_t map_wholes(const lf_attrs *attrs, int64_t x, int64_t y, int64_t z) {
    int64_t ax = lf_wrapping_mul(lf_saturate(attrs->map.a), x), b = lf_saturate(attrs->map.b);
    /* clang-format off */
    switch (attrs->map.function) {
    case LF_MAP_AFFINE:     return lf_wrapping_add(ax, b);
    case LF_MAP_ISFINITE:   return true;
    case LF_MAP_ADD:        return lf_wrapping_add(ax, lf_wrapping_mul(b, y));
    case LF_MAP_MUL:        return lf_wrapping_mul(ax, y);
    case LF_MAP_MINIMUM:    return x < y ? x : y;
    case LF_MAP_MAXIMUM:    return x > y ? x : y;
    case LF_MAP_EQUAL:      return x == y;
    case LF_MAP_NOT_EQUAL:  return x != y;
    case LF_MAP_LESS:       return x < y;
    case LF_MAP_LESS_EQUAL: return x <= y;
    case LF_MAP_WHERE:      return x ? y : z;
    case LF_MAP_COPY:       return x;
    default:                LF_UNREACHABLE(); /* the rest take only floats */
    }
    /* clang-format on */
}

static double float_at(const lf_array *array, const lf_cursor *at) {
    return array ? lf_get(array, lf_offset(array, at)) : 0;
}

static int64_t whole_at(const lf_array *array, const lf_cursor *at) {
    return array ? lf_get_whole(array, lf_offset(array, at)) : 0;
}

loft_status lf_reference_map(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *y = launch->in[1], *z = launch->in[2];
    const lf_array *out = launch->out[0];
    bool floats = !x || lf_is_float(x) || (y && lf_is_float(y)) || (z && lf_is_float(z));
    lf_cursor at = lf_cursor_over(out);
    for (int64_t left = lf_array_count(out); left > 0; left--, lf_advance(&at)) {
        int64_t offset = lf_offset(out, &at);
        if (floats)
            lf_set(out, offset,
                   lf_reference_function(&launch->attrs->map, float_at(x, &at), float_at(y, &at),
                                         float_at(z, &at)));
        else
            lf_set_whole(
                out, offset,
                map_wholes(launch->attrs, whole_at(x, &at), whole_at(y, &at), whole_at(z, &at)));
    }
    return LOFT_OK;
}

loft_status lf_reference_random(const lf_launch *launch) {
    const lf_attrs *attrs = launch->attrs;
    const lf_array *out = launch->out[0];
    for (int64_t i = 0, count = lf_array_count(out); i < count; i++) {
        lf_random_bits bits = lf_philox(attrs->random.key, attrs->random.stream, (uint64_t)i);
        if (attrs->random.law == LF_NORMAL)
            lf_set(out, i, lf_normal(bits));
        else if (out->dtype == LOFT_F32)
            lf_set(out, i, lf_uniform_f32(bits.low));
        else
            lf_set(out, i, lf_uniform_f64(bits.low));
    }
    return LOFT_OK;
}
