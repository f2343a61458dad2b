/* The kernels that run most others: one thread for each element, a walk along columns, and a
 * reduction. An op is a struct of pointers and sizes. Lanes are the outermost part of its index, so
 * they share a launch.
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

__host__ __device__ inline int64_t divide_up(int64_t x, int64_t y) {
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
    config.gridDim = dim3((unsigned)blocks);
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

/* A block's threads, where each takes one of `count` things: whole warps. */
inline int threads_for(int64_t count) {
    return (int)least<int64_t>(THREADS, divide_up(count, 32) * 32);
}

template <class Op> void for_each(lf_gpu *gpu, int64_t count, const Op &op) {
    start(gpu, each_kernel<Op>, least(divide_up(count, THREADS), MOST_BLOCKS), threads_for(count),
          op, count);
}

/* How many columns a block has side by side, and about how many rows one of its threads takes. */
struct spread {
    int width, chain;
};

/* For columns of which `adjacent` in a row are neighbours in memory. */
inline spread spread_of(int64_t adjacent) {
    return {adjacent >= 32 ? 32 : adjacent >= 8 ? 8 : 1, 64};
}

/* A block has `width` columns, and `slices` threads for each, which take its rows in turn. Long
 * columns are cut into parts, each with blocks of its own. The rows that a thread takes do not
 * depend on the number of columns, and so not on the number of lanes. */
struct shares {
    int64_t columns, rows, parts, length, groups;
    int width, slices = 1;

    shares(int64_t column_count, int64_t row_count, spread wanted, int64_t most_parts)
        : columns(column_count), rows(row_count), width(wanted.width) {
        while (slices * width < THREADS && slices * (int64_t)least(8, wanted.chain) < rows)
            slices *= 2;
        parts = least(most_parts, 1 + (rows - 1) / ((int64_t)slices * wanted.chain));
        parts += parts == 0;
        length = divide_up(rows, parts);
        while (width * slices < 32)
            width *= 2;
        groups = divide_up(columns, width);
    }
};

/* One thread's. It has no rows if its column is past the last. */
struct share {
    int64_t column, part, first, end;
    int slice;

    __device__ share(const shares &s)
        : column((int64_t)(blockIdx.x % (unsigned)s.groups) * s.width + threadIdx.x % s.width),
          part(blockIdx.x / (unsigned)s.groups), slice((int)threadIdx.x / s.width) {
        first = part * s.length + slice;
        end = column < s.columns ? least(s.rows, (part + 1) * s.length) : 0;
    }
};

/* `op.along(column)` does what the rows have in common, and returns the function of a row. */
template <class Op>
__global__ void __launch_bounds__(THREADS, 1) walk_kernel(const Op op, const shares s) {
    const share own(s);
    if (own.first >= own.end)
        return;
    const auto visit = op.along(own.column);
#pragma unroll 1
    for (int64_t row = own.first; row < own.end; row += s.slices)
        visit(row);
}

/* Threads take several rows each only once they are enough to fill a large card. */
template <class Op> void walk(lf_gpu *gpu, const Op &op, int64_t columns, int64_t rows, int width) {
    const shares s(columns, rows, {width, (int)least<int64_t>(16, 2 + (columns * rows >> 18))},
                   MOST_BLOCKS);
    start(gpu, walk_kernel<Op>, s.groups * s.parts, s.width * s.slices, op, s);
}

/* In a reduction, the function of a row adds that to a Total. The op also has `merge`, of an
 * earlier and a later one; `nothing()`; and `finish(column, total)`. A block merges in a fixed
 * tree, and the totals of the parts are reduced again. */
template <class Op>
__global__ void __launch_bounds__(THREADS, 1)
    reduce_kernel(const Op op, const shares s, typename Op::Total *partials) {
    __shared__ typename Op::Total totals[THREADS];
    const share own(s);
    typename Op::Total total = Op::nothing();
    if (own.first < own.end) {
        const auto add = op.along(own.column);
#pragma unroll 1
        for (int64_t row = own.first; row < own.end; row += s.slices)
            add(total, row);
    }
#pragma unroll 1
    for (int half = s.slices / 2; half > 0; half /= 2) {
        if (own.slice >= half && own.slice < 2 * half)
            totals[threadIdx.x] = total;
        __syncthreads();
        if (own.slice < half)
            total = Op::merge(total, totals[threadIdx.x + half * s.width]);
    }
    if (own.slice > 0 || own.column >= s.columns)
        return;
    if (partials)
        partials[own.part * s.columns + own.column] = total;
    else
        op.finish(own.column, total);
}

template <class Op> struct of_parts : Op {
    const typename Op::Total *partials;
    int64_t part_stride;

    __device__ auto along(int64_t column) const {
        return [this, column](typename Op::Total &total, int64_t part) {
            total = Op::merge(total, partials[part * part_stride + column]);
        };
    }
};

/* The order of the merges depends on `rows` and `wanted` alone. */
template <class Op, bool MayCut = true>
void reduce(lf_gpu *gpu, const Op &op, int64_t columns, int64_t rows, spread wanted) {
    const shares s(columns, rows, wanted, MayCut ? 1024 : 1);
    using Total = typename Op::Total;
    auto *partials =
        s.parts > 1 ? (Total *)lf_gpu_workspace(gpu, (size_t)(s.parts * columns) * sizeof(Total))
                    : nullptr;
    start(gpu, reduce_kernel<Op>, s.groups * s.parts, s.width * s.slices, op, s, partials);
    if constexpr (MayCut)
        if (s.parts > 1)
            reduce<of_parts<Op>, false>(gpu, {op, partials, columns}, columns, s.parts, wanted);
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
#pragma unroll 1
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
    __device__ T *or_null(int64_t lane, int64_t offset) const {
        return data ? &(*this)(lane, offset) : nullptr;
    }
    __device__ T or_zero(int64_t lane, int64_t offset) const {
        return data ? (*this)(lane, offset) : T(0);
    }
};

/* An index out of range sets the device's fault. */
struct index_range {
    lf_fault *fault;
    int64_t size;
    lf_noun noun = {};

    /* `name` can be null. */
    index_range(lf_gpu *gpu, int64_t count, const char *name)
        : fault((lf_fault *)gpu->backend.fault), size(count) {
        strncpy(noun.text, name ? name : "index", sizeof noun.text - 1);
    }
    __device__ bool holds(int64_t index) const {
        if (index >= 0 && index < size)
            return true;
        if (!fault->is_set)
            *fault = {1, 0, index, size, noun};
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
