/* Elementwise functions and random draws. */
#include "core/backend/philox.h"
#include "cuda/functions.cuh"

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
    const uint64_t *held_key; /* if not null, it replaces the key */
    uint64_t key, stream;
    bool stream_per_lane, is_normal;

    __device__ void operator()(int64_t lane) const {
        int64_t i = split_off(lane, count);
        lf_random_bits bits =
            lf_philox(held_key ? *held_key : key, stream + (stream_per_lane ? lane : 0), i);
        out(lane, i) = is_normal        ? (T)lf_normal(bits)
                       : sizeof(T) == 4 ? (T)lf_uniform_f32(bits.low)
                                        : (T)lf_uniform_f64(bits.low);
    }
};

} // namespace

/* It computes in the type of the last input, which is never a mask alone; a fill, in double. */
void lf_gpu_map(lf_gpu *gpu, const lf_launch *launch) {
    const lf_attrs *attrs = launch->attrs;
    loft_dtype dtype = LOFT_F64;
    for (int i = 0; i < 3 && launch->in[i]; i++)
        dtype = launch->in[i]->dtype;
    if (lf_map_by_packs(gpu, launch))
        return;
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
                 drawing<decltype(zero)>{launch->out[0], count, gpu->key, attrs->random.key,
                                         attrs->random.stream, attrs->random.per_lane,
                                         attrs->random.law == LF_NORMAL});
    });
}
