/* Elementwise functions and random draws. */
#include "core/backend/philox.h"
#include "core/backend/scalar.h"
#include "cuda/launch.cuh"

#include <type_traits>

namespace {

template <class T> __host__ __device__ int64_t saturated(T x) {
    if constexpr (std::is_integral_v<T>)
        return x;
    else
        return x >= T(0x1p63) ? INT64_MAX : x > T(-0x1p63) ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}

struct elements {
    void *data;
    loft_dtype dtype;

    template <class T> __device__ T get(int64_t at) const {
        if (!data)
            return 0;
        switch (dtype) {
        case LOFT_F32:
            return (T)((float *)data)[at];
        case LOFT_F64:
            return (T)((double *)data)[at];
        case LOFT_I64:
            return (T)((int64_t *)data)[at];
        case LOFT_BOOL:
            return (T)((uint8_t *)data)[at];
        }
        __builtin_unreachable();
    }

    template <class T> __device__ void set(int64_t at, T x) const {
        switch (dtype) {
        case LOFT_F32:
            ((float *)data)[at] = (float)x;
            break;
        case LOFT_F64:
            ((double *)data)[at] = (double)x;
            break;
        case LOFT_I64:
            ((int64_t *)data)[at] = saturated(x);
            break;
        case LOFT_BOOL:
            ((uint8_t *)data)[at] = x != 0;
            break;
        }
    }
};

/* What any type can do, and needs few registers. */
struct arithmetic {
    template <class T> __device__ static T of(lf_map map, T x, T y, T z, T a, T b) {
        switch (map) {
        case LF_MAP_FILL:
            return a;
        case LF_MAP_AFFINE:
            return plus(times(a, x), b);
        case LF_MAP_CLAMP:
            return x < a ? a : x > b ? b : x;
        case LF_MAP_ABS:
            return x <= 0 ? 0 - x : x;
        case LF_MAP_SIGN:
            return T((x > 0) - (x < 0));
        case LF_MAP_RELU:
            return x <= 0 ? 0 : x;
        case LF_MAP_ADD:
            return plus(times(a, x), times(b, y));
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
            return a * x + b * y * z;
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
            return (T)lf_gelu(x, (int)a);
        case LF_MAP_GELU_SLOPE:
            return (T)(x * lf_gelu(y, (int)a));
        case LF_MAP_TANH_GELU:
            return (T)lf_tanh_gelu(x, 0);
        case LF_MAP_TANH_GELU_SLOPE:
            return (T)(x * lf_tanh_gelu(y, (int)a));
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

template <class T, class Functions> struct mapping {
    nest loops;
    elements out, x, y, z;
    lf_map map;
    T a, b;

    __device__ void operator()(int64_t index) const {
        int64_t at[MOST_OPERANDS] = {};
        loops.advance(at, index);
        out.set(at[0], Functions::of(map, x.get<T>(at[1]), y.get<T>(at[2]), z.get<T>(at[3]), a, b));
    }
};

elements elements_of(const lf_array *array) {
    return array ? elements{array->data, array->dtype} : elements{};
}

template <class T, class Functions> void run_map(lf_gpu *gpu, const lf_launch *launch, T a, T b) {
    const lf_array *const *in = launch->in;
    mapping<T, Functions> op = {nest_over(launch->lanes, launch->out[0], in[0], in[1], in[2]),
                                elements_of(launch->out[0]),
                                elements_of(in[0]),
                                elements_of(in[1]),
                                elements_of(in[2]),
                                launch->attrs->map.function,
                                a,
                                b};
    for_each(gpu, op.loops.count(), op);
}

template <class T> struct drawing {
    laned<T> out;
    int64_t count;
    uint64_t key, stream;
    bool stream_per_lane, is_normal;

    __device__ void operator()(int64_t lane) const {
        int64_t i = split_off(lane, count);
        lf_random_bits bits = lf_philox(key, stream + (stream_per_lane ? lane : 0), i);
        out(lane, i) = is_normal        ? (T)lf_normal(bits)
                       : sizeof(T) == 4 ? (T)lf_uniform_f32(bits.low)
                                        : (T)lf_uniform_f64(bits.low);
    }
};

/* Whether rounding a constant to float32 would cost more than its own last place. */
bool needs_double(const lf_map_attrs *map) {
    return map->function == LF_MAP_POWER || map->function == LF_MAP_ONE_MINUS_POWER ||
           map->function == LF_MAP_HYPOT || lf_has_wide_factor(map);
}

} // namespace

/* It computes in the type of the last input, which is never a mask alone; a fill, in double. */
void lf_gpu_map(lf_gpu *gpu, const lf_launch *launch) {
    const lf_attrs *attrs = launch->attrs;
    loft_dtype dtype = LOFT_F64;
    for (int i = 0; i < 3 && launch->in[i]; i++)
        dtype = launch->in[i]->dtype;
    if (!lf_is_float_type(dtype)) {
        run_map<int64_t, arithmetic>(gpu, launch, saturated(attrs->map.a), saturated(attrs->map.b));
        return;
    }
    with_float(needs_double(&attrs->map) ? LOFT_F64 : dtype, [&](auto zero) {
        using T = decltype(zero);
        (analysis::has(attrs->map.function)
             ? run_map<T, analysis>
             : run_map<T, arithmetic>)(gpu, launch, (T)attrs->map.a, (T)attrs->map.b);
    });
}

void lf_gpu_copy(lf_gpu *gpu, const lf_array *from, const lf_array *to, int lanes) {
    lf_attrs attrs = {};
    attrs.map.function = from ? LF_MAP_COPY : LF_MAP_FILL;
    const lf_launch launch = {LF_KERNEL_MAP, lanes, &attrs, {from}, {to}, nullptr};
    if (!from || from->data != to->data)
        lf_gpu_map(gpu, &launch);
}

void lf_gpu_random(lf_gpu *gpu, const lf_launch *launch) {
    const lf_attrs *attrs = launch->attrs;
    int64_t count = lf_array_count(launch->out[0]);
    with_float(launch->out[0]->dtype, [&](auto zero) {
        for_each(gpu, count * launch->lanes,
                 drawing<decltype(zero)>{launch->out[0], count, attrs->random.key,
                                         attrs->random.stream, attrs->random.per_lane,
                                         attrs->random.law == LF_NORMAL});
    });
}
