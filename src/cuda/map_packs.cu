/* Elementwise functions of float32, with a pack for each thread. */
#include "cuda/functions.cuh"

namespace {

constexpr int INPUTS = MOST_OPERANDS - 1;

struct arguments {
    float *out;
    const float *in[INPUTS];
    lf_map map;
    float a, b;
};

/* All arrays are one row of `count` elements. */
template <lf_map Map>
__global__ void __launch_bounds__(THREADS, 1) dense_kernel(const arguments f, uint32_t count) {
    uint32_t at = (blockIdx.x * THREADS + threadIdx.x) * PACK;
    if (at + PACK <= count) {
        store(f.out + at, common_maps::of<Map>(load(f.in[0] + at), load(f.in[1] + at),
                                               load(f.in[2] + at), f.a, f.b));
        return;
    }
#pragma unroll 1
    for (; at < count; at++)
        f.out[at] = arithmetic::of(Map, f.in[0][at], f.in[1][at], f.in[2][at], f.a, f.b);
}

/* Rows of whole packs, in three further loops: enough for heads that are cut from a layer's rows.
 */
struct rows {
    static constexpr int DEPTH = 4;
    divisor packs, second, third;
    uint32_t count, strides[DEPTH][MOST_OPERANDS];
};

template <class Functions>
__global__ void __launch_bounds__(THREADS, 1) rows_kernel(const arguments f, const rows r) {
    uint32_t outer = blockIdx.x * THREADS + threadIdx.x;
    if (outer >= r.count)
        return;
    uint32_t inner = split_off(outer, r.packs) * PACK, second = split_off(outer, r.second),
             third = split_off(outer, r.third);
    auto offset = [&](int array) {
        return inner * r.strides[0][array] + second * r.strides[1][array] +
               third * r.strides[2][array] + outer * r.strides[3][array];
    };
    auto input = [&](int i) {
        if (r.strides[0][1 + i] != 0)
            return load(f.in[i] + offset(1 + i));
        float same = f.in[i] ? f.in[i][offset(1 + i)] : 0;
        return pack<float>{{same, same, same, same}};
    };
    pack<float> xs = input(0), ys = input(1), zs = input(2), out;
    if (std::is_same_v<Functions, analysis> ||
        !common_maps::try_to(out, f.map, xs, ys, zs, f.a, f.b))
        out = in_turn(xs, ys, zs, [&](float x, float y, float z) {
            return Functions::of(f.map, x, y, z, f.a, f.b);
        });
    store(f.out + offset(0), out);
}

bool suits(const lf_array *array, const nest &loops, int number) {
    int64_t span = 0, step = loops.strides[0][number];
    for (int i = 0; i < loops.depth; i++)
        span += (loops.counts[i] - 1) * loops.strides[i][number];
    bool is_packed = step == 1 && (uintptr_t)array->data % sizeof(pack<float>) == 0 &&
                     steps_by_packs(loops, number, 1);
    return array->dtype == LOFT_F32 && span < INT32_MAX && (is_packed || (step == 0 && number > 0));
}

/* An input that the function lacks is never read, and the output stands in for it. */
bool run_dense(lf_gpu *gpu, arguments f, int64_t count) {
    for (const float *&in : f.in)
        in = in ? in : f.out;
    return common_maps::choose(f.map, [&](auto map) {
        int64_t packs = divide_up(count, PACK);
        start(gpu, dense_kernel<decltype(map)::value>, divide_up(packs, THREADS),
              threads_for(packs), f, (uint32_t)count);
    });
}

void run_rows(lf_gpu *gpu, const arguments &f, const nest &loops) {
    rows r = {loops.counts[0] / PACK, loops.depth > 1 ? loops.counts[1] : 1,
              loops.depth > 2 ? loops.counts[2] : 1, (uint32_t)(loops.count() / PACK)};
    for (int i = 0; i < loops.depth; i++)
        for (int array = 0; array < MOST_OPERANDS; array++)
            r.strides[i][array] = (uint32_t)loops.strides[i][array];
    start(gpu, analysis::has(f.map) ? rows_kernel<analysis> : rows_kernel<arithmetic>,
          divide_up(r.count, THREADS), threads_for(r.count), f, r);
}

} // namespace

bool lf_map_by_packs(lf_gpu *gpu, const lf_launch *launch) {
    const lf_map_attrs &map = launch->attrs->map;
    const lf_array *const *in = launch->in, *out = launch->out[0];
    nest loops = nest_over(launch->lanes, out, in[0], in[1], in[2]);
    if (loops.depth > rows::DEPTH || needs_double(&map) || !suits(out, loops, 0))
        return false;
    arguments f = {(float *)out->data, {}, map.function, (float)map.a, (float)map.b};
    bool is_dense = loops.depth == 1;
    for (int i = 0; i < INPUTS && in[i]; i++) {
        if (!suits(in[i], loops, 1 + i))
            return false;
        f.in[i] = (const float *)in[i]->data;
        is_dense &= loops.strides[0][1 + i] == 1;
    }
    if (is_dense && run_dense(gpu, f, loops.count()))
        return true;
    if (loops.counts[0] % PACK != 0)
        return false;
    run_rows(gpu, f, loops);
    return true;
}
