/* The two kernels that run all the others: one thread for each element, and a reduction. An op is a
 * struct of pointers and sizes. Lanes are the outermost part of its index, so they share a launch.
 *
 * The stand-in compiles these files for the host, so they use no intrinsic but __syncthreads. */
#ifndef LF_CUDA_LAUNCH_CUH
#define LF_CUDA_LAUNCH_CUH

#include "core/backend/loops.h"
#include "cuda/gpu.h"

#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

constexpr int THREADS = 256;
constexpr int64_t MOST_BLOCKS = 1 << 16;

template <class T> __host__ __device__ T least(T x, T y) {
    return x < y ? x : y;
}

inline int64_t divide_up(int64_t x, int64_t y) {
    return (x + y - 1) / y;
}

/* Returns index % size, and leaves index / size. A GPU divides 32 bits far faster than 64. */
__device__ inline int64_t split_off(int64_t &index, int64_t size) {
    int64_t rest = (index | size) >> 32 ? index / size : (uint32_t)index / (uint32_t)size;
    int64_t place = index - rest * size;
    index = rest;
    return place;
}

/* Whether x replaces `best` as the first maximum. A NaN beats every number. */
template <class T> __device__ bool beats(T x, T best) {
    return best == best && !(x <= best); // NOLINT(misc-redundant-expression)
}

template <class... Parameters, class... Arguments>
void start(lf_gpu *gpu, void (*kernel)(Parameters...), int64_t blocks, int threads,
           const Arguments &...arguments) {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)least(blocks, MOST_BLOCKS));
    config.blockDim = dim3((unsigned)threads);
    config.stream = gpu->stream;
    if (gpu->status == LOFT_OK && blocks > 0)
        lf_gpu_launched(gpu, cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel");
}

/* With no least number of blocks in the bounds, the compiler spills registers to fit more. */
template <class Op>
__global__ void __launch_bounds__(THREADS, 1) each_kernel(const Op op, int64_t count) {
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < count;
         i += (int64_t)gridDim.x * blockDim.x)
        op(i);
}

template <class Op> void for_each(lf_gpu *gpu, int64_t count, const Op &op) {
    start(gpu, each_kernel<Op>, divide_up(count, THREADS),
          (int)least<int64_t>(THREADS, divide_up(count, 32) * 32), op, count);
}

/* A reduction has `term(output, i)`, which gives its Total; `merge`, of an earlier and a later one;
 * `nothing()`; and `finish(output, total)`.
 *
 * A block has `width` outputs side by side, and the rest of its threads share their terms and merge
 * in a fixed tree. A long reduction is cut into parts, and their totals are reduced again. */
struct shares {
    int64_t outputs, terms, parts;
    int width;
};

template <class Op>
__global__ void __launch_bounds__(THREADS, 1)
    reduce_kernel(const Op op, const shares s, typename Op::Total *partials) {
    __shared__ typename Op::Total totals[THREADS];
    int thread = (int)threadIdx.x, slice = thread / s.width, slices = (int)blockDim.x / s.width;
    int64_t groups = (s.outputs + s.width - 1) / s.width,
            length = (s.terms + s.parts - 1) / s.parts;
    for (int64_t job = blockIdx.x; job < groups * s.parts; job += gridDim.x) {
        int64_t part = job / groups, output = job % groups * s.width + thread % s.width;
        int64_t end = output < s.outputs ? least(s.terms, (part + 1) * length) : 0;
        typename Op::Total total = Op::nothing();
        for (int64_t i = part * length + slice; i < end; i += slices)
            total = Op::merge(total, op.term(output, i));
        for (int half = slices / 2; half > 0; half /= 2) {
            if (slice >= half && slice < 2 * half)
                totals[thread] = total;
            __syncthreads();
            if (slice < half)
                total = Op::merge(total, totals[thread + half * s.width]);
        }
        if (slice == 0 && output < s.outputs && partials)
            partials[part * s.outputs + output] = total;
        else if (slice == 0 && output < s.outputs)
            op.finish(output, total);
        if (job + gridDim.x < groups * s.parts)
            __syncthreads(); /* the next job writes `totals` again */
    }
}

template <class Op> struct of_parts : Op {
    const typename Op::Total *partials;
    int64_t outputs;
    __device__ typename Op::Total term(int64_t output, int64_t part) const {
        return partials[part * outputs + output];
    }
};

/* `adjacent` outputs in a row read neighbouring elements. The order of the merges depends on that
 * and on `terms` alone, and so not on the number of lanes. */
template <class Op, bool MayCut = true>
void reduce(lf_gpu *gpu, const Op &op, int64_t outputs, int64_t terms, int64_t adjacent) {
    constexpr int64_t CHAIN = 64, MOST_PARTS = 1024; /* terms for one thread */
    int width = adjacent >= 32 ? 32 : adjacent >= 8 ? 8 : 1, slices = 1;
    while (slices * width < THREADS && slices * (int64_t)8 < terms)
        slices *= 2;
    shares s = {outputs, terms, MayCut ? least(MOST_PARTS, 1 + terms / (slices * CHAIN)) : 1,
                width};
    while (s.width * slices < 32)
        s.width *= 2;
    using Total = typename Op::Total;
    auto *partials =
        s.parts > 1 ? (Total *)lf_gpu_workspace(gpu, (size_t)(s.parts * outputs) * sizeof(Total))
                    : nullptr;
    start(gpu, reduce_kernel<Op>, divide_up(outputs, s.width) * s.parts, s.width * slices, op, s,
          partials);
    if constexpr (MayCut)
        if (s.parts > 1)
            reduce<of_parts<Op>, false>(gpu, {op, partials, outputs}, outputs, s.parts, adjacent);
}

/* Loops over several arrays, from core/backend/loops.h. They are plain arrays here, since gcc 12
 * misplaces what follows an array of structs when the stand-in clears an op's padding. */
struct nest {
    int64_t depth, counts[LOFT_MAX_RANK + 2], strides[LOFT_MAX_RANK + 2][MOST_OPERANDS];

    int64_t count() const {
        int64_t product = 1;
        for (int i = 0; i < depth; i++)
            product *= counts[i];
        return product;
    }

    /* Adds each array's offset at an index. */
    __device__ void advance(int64_t (&offsets)[MOST_OPERANDS], int64_t index) const {
        for (int i = 0; i < depth; i++) {
            int64_t place = i + 1 < depth ? split_off(index, counts[i]) : index;
            for (int array = 0; array < MOST_OPERANDS; array++)
                offsets[array] += place * strides[i][array];
        }
    }
};

inline nest nest_over(int lanes, const lf_array *a, const lf_array *b = nullptr,
                      const lf_array *c = nullptr, const lf_array *d = nullptr) {
    const lf_array *arrays[] = {a, b, c, d};
    loop loops[LOFT_MAX_RANK + 2];
    nest n = {lf_plan_loops(loops, arrays, lanes)};
    for (int i = 0; i < n.depth; i++) {
        n.counts[i] = loops[i].count;
        memcpy(n.strides[i], loops[i].stride, sizeof loops[i].stride);
    }
    return n;
}

/* The elements of a dense array, lane by lane. It can be absent. */
template <class T> struct laned {
    T *data;
    int64_t lane_stride;

    laned(const lf_array *array)
        : data(array ? (T *)array->data : nullptr), lane_stride(array ? array->lane_stride : 0) {
    }
    __device__ T &operator()(int64_t lane, int64_t offset) const {
        return data[lane * lane_stride + offset];
    }
    __device__ T or_zero(int64_t lane, int64_t offset) const {
        return data ? (*this)(lane, offset) : T(0);
    }
};

/* An index out of range sets the device's fault. */
struct index_range {
    lf_fault *fault;
    int64_t size;
    bool of_labels;

    __device__ bool holds(int64_t index) const {
        if (index >= 0 && index < size)
            return true;
        if (!fault->is_set)
            *fault = {1, of_labels, 0, index, size};
        return false;
    }
};

/* Calls f with a zero of the type. */
template <class F> void with_float(loft_dtype dtype, F f) {
    switch (dtype) {
    case LOFT_F32:
        return f(0.0F);
    case LOFT_F64:
        return f(0.0);
    case LOFT_I64:
    case LOFT_BOOL:
        break;
    }
    LF_UNREACHABLE();
}

template <class F> void with_number(loft_dtype dtype, F f) {
    dtype == LOFT_I64 ? f(int64_t{0}) : with_float(dtype, f);
}

/* Integers wrap around, as in PyTorch. */
template <class T> __device__ T plus(T x, T y) {
    return x + y;
}
template <class T> __device__ T times(T x, T y) {
    return x * y;
}
__device__ inline int64_t plus(int64_t x, int64_t y) {
    return (int64_t)((uint64_t)x + (uint64_t)y);
}
__device__ inline int64_t times(int64_t x, int64_t y) {
    return (int64_t)((uint64_t)x * (uint64_t)y);
}

#endif
