/* A matrix product whose operands are gathered as they are read, which is what a convolution is.
 *
 * A block makes one tile of the result. It copies DEPTH steps of both operands to shared memory
 * while it multiplies the steps before, and each thread keeps up to 8 x 8 sums in registers. Every
 * sum runs in the order of its steps, so the bits do not depend on the tile. */
#ifndef LF_CUDA_TILES_CUH
#define LF_CUDA_TILES_CUH

#include "cuda/packs.cuh"

constexpr int TILE_THREADS = 128, DEPTH = 16;
constexpr int THREADS_ACROSS = 8, THREADS_DOWN = TILE_THREADS / THREADS_ACROSS;

/* Operands are loaded, and the result is stored, V elements at a time. */
template <class Element, int Width, int Rows, int Columns> struct tiling {
    using T = Element;
    static constexpr int V = Width, ROWS = Rows, COLUMNS = Columns;
};

/* An operand's element lies at the sum of two spots: that of its line, which is a row or a column
 * of the result, and that of its step along the sum. All three numbers wrap around. */
struct spot {
    static constexpr uint32_t OUTSIDE = 1U << 30; /* as y, it stays outside whatever is added */
    uint32_t offset, y, x;
};

/* Elements outside H x W are 0. */
template <class T> struct operand {
    const T *data;
    uint32_t H, W;

    template <int V> __device__ pack<T, V> at(spot line, spot step) const {
        bool is_inside = line.y + step.y < H && line.x + step.x < W;
        return is_inside ? load<V>(data + (line.offset + step.offset)) : pack<T, V>{};
    }
};

/* A matrix is an operand of 1 x 1. */
__device__ inline spot matrix_spot(uint32_t index, uint32_t count, uint32_t stride) {
    return {index * stride, index < count ? 0 : spot::OUTSIDE, 0};
}

/* A thread's part in copying an operand to shared memory: several lines, at one step. Neighbours in
 * memory are successive steps, or else successive lines. */
template <class T, int V, int Lines, bool AlongSteps> struct copier {
    static constexpr int COUNT = Lines * DEPTH / (V * TILE_THREADS);
    static constexpr int SIDE_BY_SIDE = AlongSteps ? DEPTH / V : TILE_THREADS / DEPTH;
    using Tile = pack<T>[DEPTH][Lines / PACK + 1]; /* the extra pack spreads steps over banks */

    spot lines[COUNT];
    pack<T, V> held[COUNT];

    __device__ static uint32_t step() {
        return AlongSteps ? threadIdx.x % SIDE_BY_SIDE * V : threadIdx.x / SIDE_BY_SIDE;
    }
    __device__ static uint32_t line(int i) {
        return AlongSteps ? threadIdx.x / SIDE_BY_SIDE + i * (TILE_THREADS / SIDE_BY_SIDE)
                          : (threadIdx.x % SIDE_BY_SIDE + i * SIDE_BY_SIDE) * V;
    }
    template <class F> __device__ copier(uint32_t first_line, F spot_of) {
        for (int i = 0; i < COUNT; i++)
            lines[i] = spot_of(first_line + line(i));
    }
    __device__ void fetch(const operand<T> &from, spot at_step) {
        for (int i = 0; i < COUNT; i++)
            held[i] = from.template at<V>(lines[i], at_step);
    }
    __device__ void put(Tile &tile) const {
        for (int i = 0; i < COUNT; i++) {
            if (!AlongSteps)
                store((T *)tile[step()] + line(i), held[i]);
            for (int v = 0; AlongSteps && v < V; v++)
                ((T *)tile[step() + v])[line(i)] = held[i][v];
        }
    }
};

/* One thread's sums. Its packs lie apart, so that a warp reads neighbours in shared memory. */
template <class Tiling> struct sums {
    using T = typename Tiling::T;
    static constexpr int DOWN = Tiling::ROWS / THREADS_DOWN,
                         ACROSS = Tiling::COLUMNS / THREADS_ACROSS;
    T at[DOWN][ACROSS] = {};

    __device__ static uint32_t row(int i) {
        return (threadIdx.x / THREADS_ACROSS + i / PACK * THREADS_DOWN) * PACK + i % PACK;
    }
    __device__ static uint32_t column(int j) {
        return (threadIdx.x % THREADS_ACROSS + j / PACK * THREADS_ACROSS) * PACK + j % PACK;
    }
    __device__ void add_step(const pack<T> *of_rows, const pack<T> *of_columns) {
        pack<T> a[DOWN / PACK], b[ACROSS / PACK];
        for (int i = 0; i < DOWN; i += PACK)
            a[i / PACK] = of_rows[row(i) / PACK];
        for (int j = 0; j < ACROSS; j += PACK)
            b[j / PACK] = of_columns[column(j) / PACK];
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            for (int j = 0; j < ACROSS; j++)
                at[i][j] += a[i / PACK][i % PACK] * b[j / PACK][j % PACK];
    }
};

/* Where one product's result goes. Its columns are neighbours. */
template <class T> struct destination {
    T *out;
    const T *addend; /* can be null */
    bool addend_has_rows;
};

template <class Tiling, class Product>
__device__ void write_tile(const Product &p, const sums<Tiling> &s, uint32_t first_row,
                           uint32_t first_column) {
    constexpr int V = Tiling::V;
#pragma unroll
    for (int i = 0; i < s.DOWN; i++) {
        if (first_row + s.row(i) >= p.rows)
            break;
        uint32_t offset = p.offset_of_row(first_row + s.row(i));
#pragma unroll
        for (int j = 0; j < s.ACROSS; j += V) {
            uint32_t column = first_column + s.column(j);
            if (column >= p.columns)
                break;
            pack<typename Tiling::T, V> result = {};
            if (p.to.addend)
                result =
                    load_singly<V>(p.to.addend + ((p.to.addend_has_rows ? offset : 0) + column));
            for (int v = 0; v < V; v++)
                result[v] += s.at[i][j + v];
            store(p.to.out + (offset + column), result);
        }
    }
}

/* The grid runs over a product's tiles, and then over the products, of which lanes are the
 * outermost part. A Product is made from its plan and its number. It has `rows`, `columns` and the
 * steps from `first` to `end`; the operands `a` and `b`, with their spots; and `to`, with
 * `offset_of_row`. */
template <class Tiling, class Product>
__global__ void __launch_bounds__(TILE_THREADS, 1)
    tile_kernel(const typename Product::Plan plan, const divisor across, const divisor down) {
    using T = typename Tiling::T;
    using A = copier<T, Tiling::V, Tiling::ROWS, Product::A_IS_ALONG_STEPS>;
    using B = copier<T, Tiling::V, Tiling::COLUMNS, Product::B_IS_ALONG_STEPS>;
    __shared__ typename A::Tile a_tiles[2];
    __shared__ typename B::Tile b_tiles[2];
    uint32_t number = blockIdx.x, first_column = split_off(number, across) * Tiling::COLUMNS,
             first_row = split_off(number, down) * Tiling::ROWS;
    const Product p(plan, number);
    if (first_row >= p.rows)
        return;
    A a(first_row, [&](uint32_t row) { return p.a_line(row); });
    B b(first_column, [&](uint32_t column) { return p.b_line(column); });
    sums<Tiling> s;
    bool has_sums = first_row + s.row(0) < p.rows && first_column + s.column(0) < p.columns;
    a.fetch(p.a, p.a_step(p.first + A::step()));
    b.fetch(p.b, p.b_step(p.first + B::step()));
#pragma unroll 1
    for (uint32_t step = p.first, turn = 0; step < p.end; step += DEPTH, turn ^= 1) {
        a.put(a_tiles[turn]);
        b.put(b_tiles[turn]);
        __syncthreads(); /* one is enough, since the next steps go to the other tiles */
        a.fetch(p.a, p.a_step(step + DEPTH + A::step()));
        b.fetch(p.b, p.b_step(step + DEPTH + B::step()));
        if (!has_sums)
            continue;
#pragma unroll(Tiling::V == 1 ? 2 : DEPTH)
        for (int k = 0; k < DEPTH; k++)
            s.add_step(a_tiles[turn][k], b_tiles[turn][k]);
    }
    write_tile(p, s, first_row, first_column);
}

template <class Tiling, class Product>
void multiply(lf_gpu *gpu, const typename Product::Plan &plan, int64_t products, int64_t rows,
              int64_t columns) {
    int64_t down = divide_up(rows, Tiling::ROWS), across = divide_up(columns, Tiling::COLUMNS);
    start(gpu, tile_kernel<Tiling, Product>, products * down * across, TILE_THREADS, plan,
          divisor(across), divisor(down));
}

#endif
