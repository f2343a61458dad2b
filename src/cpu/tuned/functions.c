/* The elementwise functions, on rows of `real`. */
#include "cpu/tuned/erf.h"
#include "cpu/tuned/gelu.h"
#include "cpu/tuned/log.h"
#include "cpu/tuned/sine.h"
#include "cpu/tuned/tanh_gelu.h"

enum {
    AHEAD = 1024 / sizeof(real) /* so that memory and a long function work at the same time */
};

/* Cases of an lf_map that have a loop of their own. A product of more than four factors would be
 * more than 2 units in the last place from the power. */
enum {
    SQUARE = LF_MAP_COUNT + 1,
    CUBE,
    FOURTH_POWER,
    INVERSE,
    INVERSE_SQUARE,
    ROOT,
    INVERSE_ROOT,
    GELU_SLOPE,
    GELU_DERIVATIVE,
    TIMES_GELU_DERIVATIVE,
    TIMES_TANH_GELU_CURVATURE
};

INLINE vec truth(vec_mask mask) {
    return vec_only(mask, vec_splat(1));
}

#if LF_REAL_BITS == 32
/* In double, the squares fit and a factor near 1 keeps its digits. */
INLINE vec vec_hypot(double a, vec x, double b, vec y) {
    real xs[VEC_SIZE], ys[VEC_SIZE];
    vec_store(xs, x);
    vec_store(ys, y);
    for (int i = 0; i < VEC_SIZE; i++)
        xs[i] = (real)__builtin_sqrt((a * xs[i]) * (a * xs[i]) + (b * ys[i]) * (b * ys[i]));
    return vec_load(xs);
}
#else
/* A power of two brings the squares into range. */
INLINE vec vec_hypot(double a, vec x, double b, vec y) {
    vec ax = a * x, by = b * y, size = vec_abs(ax) + vec_abs(by);
    vec unit = vec_select(size > 0x1p500, vec_splat(0x1p-600), vec_splat(1));
    unit = vec_select(size < 0x1p-500, vec_splat(0x1p600), unit);
    ax *= unit;
    by *= unit;
    return vec_sqrt(vec_fma(ax, ax, by * by)) / unit;
}
#endif

INLINE vec square_of(vec x) {
    return x * x;
}

/* Unlike sqrt, pow takes -0 and -inf for their absolute values. */
INLINE vec root_of(vec x) {
    return vec_sqrt(vec_select(x == -(real)INFINITY, -x, x + 0));
}

/* From 2^FRACTION_BITS on, every number is whole. */
INLINE vec vec_floor(vec x) {
    const real whole = BY_TYPE(0x1p23F, 0x1p52);
    vec size = vec_abs(x), nearest = vec_signed((size + whole) - whole, (vec_bits)x);
    return vec_select(size < whole, nearest - truth(nearest > x), x);
}

/* A rounded exponent would cost log(x) units in the last place. */
INLINE pair exponent_of(double a) {
    real high = (real)a;
    if (high == 0 && a != 0)
        return (pair){vec_splat(a < 0 ? -FLT_MIN : FLT_MIN)};
    return (pair){vec_splat(high), vec_splat(isfinite(high) ? (real)(a - high) : 0)};
}

INLINE vec evaluate(int map, vec x, vec y, vec z, lf_map_attrs constants) {
    real a = (real)constants.a, b = (real)constants.b;
    switch (map) {
    case LF_MAP_FILL:
        return vec_splat(a);
    case LF_MAP_AFFINE:
        return vec_fma(x, vec_splat(a), vec_splat(b));
    case LF_MAP_CLAMP:
        return vec_clamp(x, a, b);
    case LF_MAP_SQRT:
        return vec_sqrt(x);
    case LF_MAP_RSQRT:
        return 1 / vec_sqrt(x);
    case LF_MAP_ERF:
        return vec_erf(x);
    case LF_MAP_BELL:
        return vec_bell(x);
    case LF_MAP_FLOOR:
        return vec_floor(x);
    case LF_MAP_EXP:
        return vec_exp(x);
    case LF_MAP_ABS:
        return vec_abs(x);
    case LF_MAP_SIGN:
        return truth(x > 0) - truth(x < 0);
    case LF_MAP_TANH:
        return vec_tanh(x);
    case LF_MAP_SIGMOID:
        return vec_sigmoid(x);
    case LF_MAP_LOG:
        return vec_log(x);
    case LF_MAP_LOG1P:
        return vec_log1p(x);
    case LF_MAP_SIN:
        return vec_sine(x, 0);
    case LF_MAP_COS:
        return vec_sine(x, 1);
    case LF_MAP_SOFTPLUS:
        return vec_softplus(x);
    case LF_MAP_SILU:
        return vec_silu(x);
    case LF_MAP_ELU:
        return vec_select(x > 0, x, a * vec_expm1(x));
    case LF_MAP_GELU:
        return vec_gelu(x);
    case GELU_SLOPE:
        return vec_gelu_slope(x);
    case GELU_DERIVATIVE:
        return vec_gelu_derivative(x, (int)a);
    case LF_MAP_GELU_SLOPE:
        return x * vec_gelu_slope(y);
    case TIMES_GELU_DERIVATIVE:
        return x * vec_gelu_derivative(y, (int)a);
    case LF_MAP_TANH_GELU:
        return vec_tanh_gelu(x);
    case LF_MAP_TANH_GELU_SLOPE:
        return x * vec_tanh_gelu_slope(y);
    case TIMES_TANH_GELU_CURVATURE:
        return x * vec_tanh_gelu_curvature(y);
    case LF_MAP_POWER:
        return vec_pow(x, exponent_of(constants.a));
    case SQUARE:
        return x * x;
    case CUBE:
        return x * x * x;
    case FOURTH_POWER:
        return square_of(x * x);
    case INVERSE:
        return 1 / x;
    case INVERSE_SQUARE:
        return square_of(1 / x);
    case ROOT:
        return root_of(x);
    case INVERSE_ROOT:
        return 1 / root_of(x);
    case LF_MAP_ONE_MINUS_POWER:
        return vec_one_less_power(x, exponent_of(constants.a));
    case LF_MAP_POW:
        return vec_pow(x, (pair){y});
    case LF_MAP_LEAK:
        return vec_select(y > 0, x, a * x);
    case LF_MAP_TIMES_SIN:
        return a * x * vec_sine(y, 0);
    case LF_MAP_TIMES_COS:
        return a * x * vec_sine(y, 1);
    case LF_MAP_SILU_SLOPE:
        return vec_weigh(x, vec_silu_slope(y));
    case LF_MAP_ELU_SLOPE:
        return x * vec_select(y > 0, vec_splat(b), a * vec_decay(y));
    case LF_MAP_RELU:
        return vec_only(~(x <= 0), x);
    case LF_MAP_ISFINITE:
        return truth(vec_abs(x) < (real)INFINITY);
    case LF_MAP_ADD:
        return vec_fma(y, vec_splat(b), a * x);
    case LF_MAP_MUL:
        return a * x * y;
    case LF_MAP_WEIGH:
        return a * vec_weigh(x, y);
    case LF_MAP_HYPOT:
        return vec_hypot(constants.a, x, constants.b, y);
    case LF_MAP_DIV:
        return x / y;
    case LF_MAP_DIV_OR_ZERO:
        return vec_only(y != 0, x / y);
    case LF_MAP_MINIMUM:
        return vec_select((x <= y) | vec_is_nan(x), x, y);
    case LF_MAP_MAXIMUM:
        return vec_select((x >= y) | vec_is_nan(x), x, y);
    case LF_MAP_GATE:
        return vec_only(~(y <= 0), x);
    case LF_MAP_TANH_SLOPE:
        return vec_weigh(x, a * vec_sech_squared(b * y));
    case LF_MAP_DIFFERS:
        return truth((x != y) & ~(vec_is_nan(x) & vec_is_nan(y)));
    case LF_MAP_EQUAL:
        return truth(x == y);
    case LF_MAP_NOT_EQUAL:
        return truth(x != y);
    case LF_MAP_LESS:
        return truth(x < y);
    case LF_MAP_LESS_EQUAL:
        return truth(x <= y);
    case LF_MAP_ADD_PRODUCT:
        return vec_fma(b * y, z, a * x);
    case LF_MAP_WHERE:
        return vec_select(x != 0, y, z);
    case LF_MAP_COPY:
        return x;
    default:
        LF_UNREACHABLE(); /* map_patch lists what comes here */
    }
}

INLINE void map_vector(int map, int inputs, const patch *p, int64_t column, int count,
                       lf_map_attrs constants) {
    vec in[MOST_OPERANDS] = {{0}};
    UNROLLED for (int i = 1; i <= inputs; i++) in[i] =
        p->repeats[i] ? vec_splat(*p->at[i]) : load_some(p->at[i] + column, count);
    store_some(p->at[0] + column, evaluate(map, in[1], in[2], in[3], constants), count);
}

INLINE void map_vectors(int map, int inputs, patch p, lf_map_attrs constants) {
    for (; p.rows > 0; p.rows--) {
        int64_t column = 0;
        for (; column + VEC_SIZE <= p.columns; column += VEC_SIZE) {
            UNROLLED for (int i = 0; i <= inputs; i++) fetch_ahead(p.at[i], column + AHEAD);
            map_vector(map, inputs, &p, column, VEC_SIZE, constants);
        }
        if (column < p.columns)
            map_vector(map, inputs, &p, column, (int)((p.columns - column) % VEC_SIZE), constants);
        UNROLLED for (int i = 0; i <= inputs; i++) p.at[i] += p.row_step[i];
    }
}

#define CASE(name, inputs)                                                                         \
    case name:                                                                                     \
        map_vectors(name, inputs, *p, *map);                                                       \
        break

static void map_power(const lf_map_attrs *map, const patch *p) {
    double a = map->a;
    if (a == 0 || a == 1) {
        TUNED(map_patch)(&(lf_map_attrs){a == 0 ? LF_MAP_FILL : LF_MAP_COPY, 1}, p);
        return;
    }
    /* clang-format off */
    switch (a == 2 ? SQUARE : a == 3 ? CUBE : a == 4 ? FOURTH_POWER : a == -1 ? INVERSE :
            a == -2 ? INVERSE_SQUARE : a == 0.5 ? ROOT : a == -0.5 ? INVERSE_ROOT : 0) {
        /* clang-format on */
        CASE(SQUARE, 1);
        CASE(CUBE, 1);
        CASE(FOURTH_POWER, 1);
        CASE(INVERSE, 1);
        CASE(INVERSE_SQUARE, 1);
        CASE(ROOT, 1);
        CASE(INVERSE_ROOT, 1);
    default:
        map_vectors(LF_MAP_POWER, 1, *p, *map);
    }
}

static void map_gelu(const lf_map_attrs *map, const patch *p) {
    if (map->a == 0)
        map_vectors(LF_MAP_GELU, 1, *p, *map);
    else if (map->a == 1)
        map_vectors(GELU_SLOPE, 1, *p, *map);
    else
        map_vectors(GELU_DERIVATIVE, 1, *p, *map);
}

static void map_gelu_slope(const lf_map_attrs *map, const patch *p) {
    bool is_exact = map->function == LF_MAP_GELU_SLOPE;
    if (is_exact && map->a == 1)
        map_vectors(LF_MAP_GELU_SLOPE, 2, *p, *map);
    else if (is_exact)
        map_vectors(TIMES_GELU_DERIVATIVE, 2, *p, *map);
    else if (map->a == 1)
        map_vectors(LF_MAP_TANH_GELU_SLOPE, 2, *p, *map);
    else
        map_vectors(TIMES_TANH_GELU_CURVATURE, 2, *p, *map);
}

void TUNED(map_patch)(const lf_map_attrs *map, const patch *p) {
    switch (map->function) {
        CASE(LF_MAP_FILL, 0);
        CASE(LF_MAP_COPY, 1);
        CASE(LF_MAP_AFFINE, 1);
        CASE(LF_MAP_ONE_MINUS_POWER, 1);
        CASE(LF_MAP_CLAMP, 1);
        CASE(LF_MAP_SQRT, 1);
        CASE(LF_MAP_RSQRT, 1);
        CASE(LF_MAP_EXP, 1);
        CASE(LF_MAP_LOG, 1);
        CASE(LF_MAP_LOG1P, 1);
        CASE(LF_MAP_SIN, 1);
        CASE(LF_MAP_COS, 1);
        CASE(LF_MAP_ERF, 1);
        CASE(LF_MAP_BELL, 1);
        CASE(LF_MAP_FLOOR, 1);
        CASE(LF_MAP_ABS, 1);
        CASE(LF_MAP_SIGN, 1);
        CASE(LF_MAP_TANH, 1);
        CASE(LF_MAP_SIGMOID, 1);
        CASE(LF_MAP_SOFTPLUS, 1);
        CASE(LF_MAP_TANH_GELU, 1);
        CASE(LF_MAP_SILU, 1);
        CASE(LF_MAP_ELU, 1);
        CASE(LF_MAP_RELU, 1);
        CASE(LF_MAP_ISFINITE, 1);
        CASE(LF_MAP_ADD, 2);
        CASE(LF_MAP_MUL, 2);
        CASE(LF_MAP_WEIGH, 2);
        CASE(LF_MAP_HYPOT, 2);
        CASE(LF_MAP_DIV, 2);
        CASE(LF_MAP_DIV_OR_ZERO, 2);
        CASE(LF_MAP_POW, 2);
        CASE(LF_MAP_MINIMUM, 2);
        CASE(LF_MAP_MAXIMUM, 2);
        CASE(LF_MAP_GATE, 2);
        CASE(LF_MAP_LEAK, 2);
        CASE(LF_MAP_TANH_SLOPE, 2);
        CASE(LF_MAP_SILU_SLOPE, 2);
        CASE(LF_MAP_ELU_SLOPE, 2);
        CASE(LF_MAP_TIMES_SIN, 2);
        CASE(LF_MAP_TIMES_COS, 2);
        CASE(LF_MAP_DIFFERS, 2);
        CASE(LF_MAP_EQUAL, 2);
        CASE(LF_MAP_NOT_EQUAL, 2);
        CASE(LF_MAP_LESS, 2);
        CASE(LF_MAP_LESS_EQUAL, 2);
        CASE(LF_MAP_ADD_PRODUCT, 3);
        CASE(LF_MAP_WHERE, 3);
    case LF_MAP_POWER:
        map_power(map, p);
        break;
    case LF_MAP_GELU:
        map_gelu(map, p);
        break;
    case LF_MAP_GELU_SLOPE:
    case LF_MAP_TANH_GELU_SLOPE:
        map_gelu_slope(map, p);
        break;
    case LF_MAP_COUNT:
        LF_UNREACHABLE();
    }
}
