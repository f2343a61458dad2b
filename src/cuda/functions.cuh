/* The functions of lf_map, for single elements and for packs. */
#ifndef LF_CUDA_FUNCTIONS_CUH
#define LF_CUDA_FUNCTIONS_CUH

#include "core/backend/scalar.h"
#include "cuda/gelu.cuh"
#include "cuda/packs.cuh"

#include <type_traits>

/* x y + z. The compiler is not left to choose where it rounds, so all kernels have the same bits.
 */
template <class T> __device__ T times_plus(T x, T y, T z) {
    return fma(x, y, z);
}
__device__ inline int64_t times_plus(int64_t x, int64_t y, int64_t z) {
    return plus(times(x, y), z);
}

/* What any type can do, and needs few registers. */
struct arithmetic {
    template <class T> __device__ static T of(lf_map map, T x, T y, T z, T a, T b) {
        switch (map) {
        case LF_MAP_FILL:
            return a;
        case LF_MAP_AFFINE:
            return times_plus(a, x, b);
        case LF_MAP_CLAMP:
            return x < a ? a : x > b ? b : x;
        case LF_MAP_ABS:
            return x <= 0 ? 0 - x : x;
        case LF_MAP_SIGN:
            return T((x > 0) - (x < 0));
        case LF_MAP_RELU:
            return x <= 0 ? 0 : x;
        case LF_MAP_ADD:
            return times_plus(b, y, times(a, x));
        case LF_MAP_MUL:
            return times(times(a, x), y);
        case LF_MAP_MINIMUM:
            return x <= y || x != x ? x : y; // NOLINT(misc-redundant-expression)
        case LF_MAP_MAXIMUM:
            return beats(y, x) ? y : x;
        case LF_MAP_GATE:
            return y <= 0 ? 0 : x;
        case LF_MAP_DIFFERS:
            return x != y && (x == x || y == y); // NOLINT(misc-redundant-expression)
        case LF_MAP_EQUAL:
            return x == y;
        case LF_MAP_NOT_EQUAL:
            return x != y;
        case LF_MAP_LESS:
            return x < y;
        case LF_MAP_LESS_EQUAL:
            return x <= y;
        case LF_MAP_ADD_PRODUCT:
            return times_plus(times(b, y), z, times(a, x));
        case LF_MAP_WHERE:
            return x != 0 ? y : z;
        case LF_MAP_COPY:
            return x;
        default:
            __builtin_unreachable(); /* see analysis::has */
        }
    }
};

struct analysis {
    /* Every function is listed, so that the compiler asks where a new one belongs. */
    static bool has(lf_map map) {
        /* clang-format off */
        switch (map) {
        case LF_MAP_POWER: case LF_MAP_SQRT: case LF_MAP_EXP: case LF_MAP_LOG:
        case LF_MAP_LOG1P: case LF_MAP_SIN: case LF_MAP_COS: case LF_MAP_TANH: case LF_MAP_SIGMOID:
        case LF_MAP_SOFTPLUS: case LF_MAP_GELU: case LF_MAP_ISFINITE: case LF_MAP_DIV:
        case LF_MAP_DIV_OR_ZERO: case LF_MAP_POW: case LF_MAP_ONE_MINUS_POWER: case LF_MAP_WEIGH:
        case LF_MAP_HYPOT: case LF_MAP_TANH_SLOPE: case LF_MAP_SILU: case LF_MAP_ELU:
        case LF_MAP_LEAK: case LF_MAP_SILU_SLOPE: case LF_MAP_ELU_SLOPE: case LF_MAP_TIMES_SIN:
        case LF_MAP_TIMES_COS: case LF_MAP_TANH_GELU: case LF_MAP_GELU_SLOPE:
        case LF_MAP_TANH_GELU_SLOPE: case LF_MAP_RSQRT: case LF_MAP_ERF: case LF_MAP_BELL:
        case LF_MAP_FLOOR:
            return true;
        case LF_MAP_FILL: case LF_MAP_COPY: case LF_MAP_AFFINE: case LF_MAP_CLAMP: case LF_MAP_ABS:
        case LF_MAP_SIGN: case LF_MAP_RELU: case LF_MAP_ADD: case LF_MAP_MUL: case LF_MAP_MINIMUM:
        case LF_MAP_MAXIMUM: case LF_MAP_GATE: case LF_MAP_EQUAL:
        case LF_MAP_NOT_EQUAL: case LF_MAP_LESS: case LF_MAP_LESS_EQUAL: case LF_MAP_ADD_PRODUCT:
        case LF_MAP_WHERE: case LF_MAP_DIFFERS:
            return false;
        case LF_MAP_COUNT:
            break;
        }
        /* clang-format on */
        LF_UNREACHABLE();
    }

    template <class T> __device__ static T of(lf_map map, T x, T y, T, T a, T b) {
        switch (map) {
        case LF_MAP_SQRT:
            return sqrt(x);
        case LF_MAP_RSQRT:
            return 1 / sqrt(x);
        case LF_MAP_ERF:
            return erf(x);
        case LF_MAP_BELL:
            return (T)exp(-(double)x * x);
        case LF_MAP_FLOOR:
            return floor(x);
        case LF_MAP_EXP:
            return exp(x);
        case LF_MAP_LOG:
            return log(x);
        case LF_MAP_LOG1P:
            return log1p(x);
        case LF_MAP_SIN:
            return sin(x);
        case LF_MAP_COS:
            return cos(x);
        case LF_MAP_TANH:
            return tanh(x);
        case LF_MAP_SIGMOID:
            return (x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x)));
        case LF_MAP_SOFTPLUS:
            return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
        case LF_MAP_GELU:
        case LF_MAP_GELU_SLOPE:
            return (map == LF_MAP_GELU ? 1 : x) * gelu(map == LF_MAP_GELU ? x : y, (int)a);
        case LF_MAP_TANH_GELU:
            return tanh_gelu(x, 0);
        case LF_MAP_TANH_GELU_SLOPE:
            return x * tanh_gelu(y, (int)a);
        case LF_MAP_ONE_MINUS_POWER:
            return (T)lf_one_less_power(x, a);
        case LF_MAP_WEIGH:
            return a * (T)lf_weighed(x, y);
        case LF_MAP_HYPOT:
            return (T)lf_hypotenuse(a * x, b * y);
        case LF_MAP_TANH_SLOPE:
            return (T)lf_weighed(x, a * lf_sech_squared(b * y));
        case LF_MAP_SILU:
            return (T)lf_weighed(x, lf_sigmoid(x));
        case LF_MAP_ELU:
            return x > 0 ? x : a * expm1(x);
        case LF_MAP_LEAK:
            return y > 0 ? x : a * x;
        case LF_MAP_SILU_SLOPE:
            return (T)lf_weighed(x, lf_silu_slope(y));
        case LF_MAP_ELU_SLOPE:
            return x * (y > 0 ? b : a * exp(y));
        case LF_MAP_TIMES_SIN:
            return a * x * sin(y);
        case LF_MAP_TIMES_COS:
            return a * x * cos(y);
        case LF_MAP_ISFINITE:
            return fabs(x) < T(INFINITY);
        case LF_MAP_DIV:
            return x / y;
        case LF_MAP_DIV_OR_ZERO:
            return y == 0 ? 0 : x / y;
        case LF_MAP_POWER:
        case LF_MAP_POW:
            return pow(x, map == LF_MAP_POW ? y : a);
        default:
            __builtin_unreachable();
        }
    }
};

/* Whether rounding a constant to float32 would cost more than its own last place. */
inline bool needs_double(const lf_map_attrs *map) {
    return map->function == LF_MAP_POWER || map->function == LF_MAP_ONE_MINUS_POWER ||
           map->function == LF_MAP_HYPOT || lf_has_wide_factor(map);
}

template <class T> __device__ pack<T> moved_down(pack<T> x, T last) {
    return {{x[1], x[2], x[3], last}};
}

/* f of each element, in a loop that is not unrolled, for functions of much code. The packs move
 * through it, since registers have no index. */
template <class T, class F> __device__ pack<T> in_turn(pack<T> x, pack<T> y, pack<T> z, F f) {
#pragma unroll 1
    for (int v = 0; v < PACK; v++) {
        x = moved_down(x, f(x[0], y[0], z[0]));
        y = moved_down(y, y[0]);
        z = moved_down(z, z[0]);
    }
    return x;
}

/* The functions that training spends its time in, which have code of their own for packs. */
template <lf_map... Maps> struct map_list {
    /* Calls f with the function as a constant of its type, if it is listed. */
    template <class F> static bool choose(lf_map map, F f) {
        return ((map == Maps && (f(std::integral_constant<lf_map, Maps>{}), true)) || ...);
    }
    template <class T>
    __device__ static bool try_to(pack<T> &out, lf_map map, pack<T> x, pack<T> y, pack<T> z, T a,
                                  T b) {
        return ((map == Maps && (out = of<Maps>(x, y, z, a, b), true)) || ...);
    }
    template <lf_map Map, class T>
    __device__ static pack<T> of(pack<T> x, pack<T> y, pack<T> z, T a, T b) {
        for (int v = 0; v < PACK; v++)
            x[v] = arithmetic::of(Map, x[v], y[v], z[v], a, b);
        return x;
    }
};

using common_maps = map_list<LF_MAP_ADD, LF_MAP_MUL, LF_MAP_AFFINE, LF_MAP_ADD_PRODUCT, LF_MAP_COPY,
                             LF_MAP_FILL, LF_MAP_RELU, LF_MAP_GATE>;

/* Returns false, and has done nothing, unless all arrays are rows of aligned packs of float32, or
 * repeat one element along those rows. */
bool lf_map_by_packs(lf_gpu *gpu, const lf_launch *launch);

#endif
