/* Rotary positions. A thread has V elements of a row's first half, and their partners. */
#include "core/backend/rows.h"
#include "cuda/packs.cuh"

namespace {

/* The arrays of the nest, which covers the first halves. */
enum {
    OUT,
    X,
    COSINES,
    SINES
};

template <class T, int V> struct turning {
    nest loops;
    T *out;
    const T *x, *cosines, *sines;
    int64_t out_half, x_half; /* the offsets of the partners */
    T direction;

    __device__ void operator()(int64_t index) const {
        int64_t at[MOST_OPERANDS] = {};
        loops.advance(at, index * V);
        pack<T, V> a = load<V>(x + at[X]), b = load<V>(x + at[X] + x_half);
        pack<T, V> cosine = load<V>(cosines + at[COSINES]), sine = load<V>(sines + at[SINES]);
        pack<T, V> first, second;
        for (int v = 0; v < V; v++) {
            first[v] = fma(-direction * b[v], sine[v], a[v] * cosine[v]);
            second[v] = fma(direction * a[v], sine[v], b[v] * cosine[v]);
        }
        store(out + at[OUT], first);
        store(out + at[OUT] + out_half, second);
    }
};

int64_t offset_of_partners(const lf_array *whole) {
    return whole->shape[whole->rank - 1] / 2 * whole->stride[whole->rank - 1];
}

bool has_packs(const lf_launch *launch, const nest &loops) {
    const lf_array *const *in = launch->in, *out = launch->out[0];
    for (int array = 0; array < MOST_OPERANDS; array++)
        if (loops.strides[0][array] != 1 || !steps_by_packs(loops, array, 1))
            return false;
    return out->dtype == LOFT_F32 && loops.counts[0] % PACK == 0 &&
           offset_of_partners(out) % PACK == 0 && offset_of_partners(in[0]) % PACK == 0 &&
           start_at_packs({out, in[0], in[1], in[2]});
}

template <class T, int V> void turn(lf_gpu *gpu, const lf_launch *launch, const nest &loops) {
    const lf_array *const *in = launch->in, *out = launch->out[0];
    for_each(gpu, loops.count() / V,
             turning<T, V>{loops, (T *)out->data, (const T *)in[0]->data, (const T *)in[1]->data,
                           (const T *)in[2]->data, offset_of_partners(out),
                           offset_of_partners(in[0]), T(launch->attrs->transposes ? -1 : 1)});
}

} // namespace

void lf_gpu_rotary(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array out = lf_half_of(launch->out[0], 0), x = lf_half_of(launch->in[0], 0);
    const nest loops = nest_over(launch->lanes, &out, &x, launch->in[1], launch->in[2]);
    if (has_packs(launch, loops))
        return turn<float, PACK>(gpu, launch, loops);
    with_float(out.dtype, [&](auto zero) { turn<decltype(zero), 1>(gpu, launch, loops); });
}
