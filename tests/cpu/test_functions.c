/* Elementwise functions on each instruction set, against the C library's in long double. */
#include "cpu/arrays.h"
#include "support/rows.h"
#include "support/suite.h"

#include <float.h>
#include <math.h>

enum {
    POINTS = 8000
};

static long double sigmoid(long double x) {
    return 1 / (1 + expl(-x));
}

/* erfc magnifies the rounding of x / sqrt(2) by x^2, so that is found and put back. */
static long double gelu(long double x) {
    long double root = sqrtl(0.5L), z = -x * root;
    long double lost = fmal(-x, root, -z) - x * fmal(-root, root, 0.5L) / (2 * root);
    return x * (erfcl(z) - lost * (long double)M_2_SQRTPI * expl(-z * z)) / 2;
}

static long double bell(long double x) {
    return fabsl(x) > 50 ? 0 : expl(-x * x) * (1 - fmal(x, x, -x * x));
}

static long double answer(lf_map map, long double x, long double y) {
    /* clang-format off */
    switch (map) {
    case LF_MAP_SQRT:     return sqrtl(x);
    case LF_MAP_RSQRT:    return 1 / sqrtl(x);
    case LF_MAP_ERF:      return erfl(x);
    case LF_MAP_BELL:     return bell(x);
    case LF_MAP_FLOOR:    return floorl(x);
    case LF_MAP_EXP:      return expl(x);
    case LF_MAP_LOG:      return logl(x);
    case LF_MAP_LOG1P:    return log1pl(x);
    case LF_MAP_SIN:      return sinl(x);
    case LF_MAP_COS:      return cosl(x);
    case LF_MAP_TANH:     return tanhl(x);
    case LF_MAP_SIGMOID:  return sigmoid(x);
    case LF_MAP_SOFTPLUS: return fmaxl(x, 0) + log1pl(expl(-fabsl(x)));
    case LF_MAP_SILU:     return x == -INFINITY ? 0 : x * sigmoid(x);
    case LF_MAP_GELU:     return fabsl(x) > 50 ? fmaxl(x, 0) : gelu(x);
    case LF_MAP_ELU:      return x > 0 ? x : expm1l(x);
    case LF_MAP_ONE_MINUS_POWER: return x > 0 ? -expm1l(y * logl(x)) : 1 - powl(x, y);
    default:              return powl(x, y);
    }
    /* clang-format on */
}

/* The unit is that of the answer's binade, and an infinity stands for the first number too large.
 */
static double units_apart(loft_dtype dtype, long double got, long double want) {
    if (isnan(got) || isnan(want))
        return isnan(got) && isnan(want) ? 0 : INFINITY;
    bool is_single = dtype == LOFT_F32;
    long double most = ldexpl(1, is_single ? FLT_MAX_EXP : DBL_MAX_EXP);
    got = fminl(fmaxl(got, -most), most);
    want = fminl(fmaxl(want, -most), most);
    int exponent = ilogbl(fmaxl(fabsl(want), is_single ? FLT_MIN : DBL_MIN));
    return (double)ldexpl(fabsl(got - want), (is_single ? 23 : 52) - exponent);
}

static double of_any_size(loft_dtype dtype) {
    int64_t exponent = dtype == LOFT_F32 ? draw_whole(-149, 128) : draw_whole(-1074, 1024);
    return ldexp(draw_real(), (int)exponent);
}

static const double edges[] = {0,       -0.0,     1,       -1,       2,         -2,       3,
                               -3,      0.5,      FLT_MAX, -FLT_MAX, FLT_MIN,   NAN,      0x1p-149,
                               DBL_MAX, -DBL_MAX, DBL_MIN, INFINITY, -INFINITY, 0x1p-1074};

enum {
    EDGES = sizeof edges / sizeof *edges
};

static double draw_argument(loft_dtype dtype, int i) {
    if (i < EDGES * EDGES)
        return edges[i % EDGES];
    switch (i % 8) {
    case 0:
        return of_any_size(dtype);
    case 1: /* up to where the exponential leaves the range */
        return draw_real() * (dtype == LOFT_F32 ? 120 : 760);
    case 2: /* at the roots of the sine and the cosine */
        return (double)(acosl(0) * roundl(ldexpl(draw_real(), (int)draw_whole(1, 44))));
    case 3:
        return (draw_whole(0, 1) ? 1 : -1) + ldexp(draw_real(), (int)draw_whole(-52, 0));
    default:
        return ldexp(draw_real(), (int)draw_whole(-3, 5));
    }
}

/* Most bring the power near the ends of the range, or are whole. */
static double draw_exponent(loft_dtype dtype, int i, double x) {
    if (i < EDGES * EDGES)
        return edges[i / EDGES];
    double widest = (dtype == LOFT_F32 ? 110 : 750) / log(fabs(x));
    return i % 5 == 0   ? of_any_size(dtype)
           : i % 5 == 1 ? round(9 * draw_real())
                        : widest * draw_real();
}

static const struct {
    const char *name;
    lf_map map;
    double a;
} functions[] = {
    {"sqrt", LF_MAP_SQRT},
    {"rsqrt", LF_MAP_RSQRT},
    {"erf", LF_MAP_ERF},
    {"bell", LF_MAP_BELL},
    {"floor", LF_MAP_FLOOR},
    {"exp", LF_MAP_EXP},
    {"log", LF_MAP_LOG},
    {"log1p", LF_MAP_LOG1P},
    {"sin", LF_MAP_SIN},
    {"cos", LF_MAP_COS},
    {"tanh", LF_MAP_TANH},
    {"sigmoid", LF_MAP_SIGMOID},
    {"softplus", LF_MAP_SOFTPLUS},
    {"silu", LF_MAP_SILU},
    {"gelu", LF_MAP_GELU},
    {"elu", LF_MAP_ELU, 1},
    {"pow", LF_MAP_POW},
    {"power 0", LF_MAP_POWER, 0},
    {"power 1", LF_MAP_POWER, 1},
    {"power 2", LF_MAP_POWER, 2},
    {"power 3", LF_MAP_POWER, 3},
    {"power 4", LF_MAP_POWER, 4},
    {"power 7", LF_MAP_POWER, 7},
    {"power -1", LF_MAP_POWER, -1},
    {"power -2", LF_MAP_POWER, -2},
    {"power 0.5", LF_MAP_POWER, 0.5},
    {"power -0.5", LF_MAP_POWER, -0.5},
    {"power 1.1", LF_MAP_POWER, 1.1},
    {"power -300.3", LF_MAP_POWER, -300.3},
    {"power 1e-50", LF_MAP_POWER, 1e-50},
    {"power 1e50", LF_MAP_POWER, 1e50},
    {"one less power 3", LF_MAP_ONE_MINUS_POWER, 3},
    {"one less power 1000", LF_MAP_ONE_MINUS_POWER, 1000},
};

static void check_function(lf_map map, double a, loft_dtype dtype) {
    static long double wanted[POINTS];
    const int64_t shape[] = {POINTS};
    lf_array *x = new_array(dtype, 1, 1, shape, NULL), *y = new_array(dtype, 1, 1, shape, NULL);
    lf_array *out = new_array(dtype, 1, 1, shape, NULL);
    for (int i = 0; i < POINTS; i++) {
        double argument = draw_argument(dtype, i);
        /* That map is for rates of decay. */
        set_element(x, i, map == LF_MAP_ONE_MINUS_POWER ? fmin(fabs(argument), 1) : argument);
        set_element(y, i, draw_exponent(dtype, i, element(x, i)));
        wanted[i] = answer(map, element(x, i), map == LF_MAP_POW ? element(y, i) : a);
    }
    lf_launch launch = {LF_KERNEL_MAP, 1, &(lf_attrs){.map = {map, a}}, {x}, {out}};
    launch.in[1] = map == LF_MAP_POW ? y : NULL;
    for (int set = 0; lf_cpu_instruction_set(set)->f32; set++) {
        run_with(lf_cpu_instruction_set(set), &launch);
        double worst = 0;
        int place = 0;
        for (int i = 0; i < POINTS; i++) {
            double error = units_apart(dtype, element(out, i), wanted[i]);
            place = error > worst ? i : place;
            worst = fmax(worst, error);
        }
        ck_assert_msg(worst <= 2, "%s, %s: %.2f units off at %a, %a",
                      lf_cpu_instruction_set(set)->name, lf_dtypes[dtype].name, worst,
                      element(x, place), element(y, place));
    }
}

ROW_TEST(functions_are_right_to_two_units_in_the_last_place, functions) {
    start_case(0);
    check_function(row->map, row->a, LOFT_F32);
    check_function(row->map, row->a, LOFT_F64);
}
END_TEST

void add_tests(TCase *tests) {
    ADD_ROWS(tests, functions_are_right_to_two_units_in_the_last_place);
}
