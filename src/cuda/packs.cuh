/* What the quick kernels are made of. A pack is a few neighbouring elements, which one instruction
 * loads or stores. Offsets have 32 bits, and a division by a size is a multiplication. */
#ifndef LF_CUDA_PACKS_CUH
#define LF_CUDA_PACKS_CUH

#include "cuda/launch.cuh"

#include <initializer_list>

constexpr int PACK = 4; /* floats in the widest load */

template <class T, int V = PACK> struct alignas(V * sizeof(T) < 16 ? V * sizeof(T) : 16) pack {
    T at[V];

    __device__ T &operator[](int v) {
        return at[v];
    }
    __device__ T operator[](int v) const {
        return at[v];
    }
};

template <int V = PACK, class T> __device__ pack<T, V> load(const T *from) {
    return *(const pack<T, V> *)__builtin_assume_aligned(from, alignof(pack<T, V>));
}

/* `base` can be null. */
template <int V = PACK, class T, class Index>
__device__ pack<T, V> load_or_zero(const T *base, Index offset) {
    return base ? load<V>(base + offset) : pack<T, V>{};
}

/* From an address that need not be aligned. */
template <int V = PACK, class T> __device__ pack<T, V> load_singly(const T *from) {
    pack<T, V> loaded;
    for (int v = 0; v < V; v++)
        loaded[v] = from[v];
    return loaded;
}

template <class T, int V> __device__ void store(T *to, pack<T, V> value) {
    *(pack<T, V> *)__builtin_assume_aligned(to, alignof(pack<T, V>)) = value;
}

/* The totals of a reduction that finds V outputs at once. */
template <class Total, int V = PACK> struct several { Total at[V]; };

/* Packs of a row lie side by side in a block, up to a cache line of them. */
inline spread spread_of_packs(int64_t row, int chain = 16) {
    int width = 8;
    while (width > row / PACK)
        width /= 2;
    return {width, chain};
}

/* A size, to divide numbers below 2^31 by (Granlund and Montgomery, 1994). */
struct divisor {
    uint32_t shift = 31, factor, size;

    __host__ __device__ divisor(int64_t of = 1) : size((uint32_t)of) {
        while ((int64_t)1 << (shift - 31) < of)
            shift++;
        factor = (uint32_t)(((uint64_t)1 << shift) / (size ? size : 1) + 1);
    }
    __host__ __device__ operator uint32_t() const {
        return size;
    }
};

__device__ inline uint32_t split_off(uint32_t &index, const divisor &by) {
    uint32_t rest = (uint32_t)((uint64_t)index * by.factor >> by.shift);
    uint32_t place = index - rest * by.size;
    index = rest;
    return place;
}

/* Whether each lane of each array that is not null starts at a pack. */
inline bool start_at_packs(std::initializer_list<const lf_array *> arrays) {
    for (const lf_array *array : arrays)
        if (array && ((uintptr_t)array->data % (PACK * lf_dtype_size(array->dtype)) != 0 ||
                      array->lane_stride % PACK != 0))
            return false;
    return true;
}

/* Whether one array of a nest keeps to the starts of packs, in the loops from `first` on. */
inline bool steps_by_packs(const nest &loops, int array, int first) {
    for (int i = first; i < loops.depth; i++)
        if (loops.strides[i][array] % PACK != 0)
            return false;
    return true;
}

/* Whether two arrays have one shape, and each element at the same offset in its lane. */
inline bool lie_alike(const lf_array *a, const lf_array *b) {
    for (int axis = 0; axis < a->rank && a->rank == b->rank; axis++)
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && a->stride[axis] != b->stride[axis]))
            return false;
    return a->rank == b->rank;
}

#endif
