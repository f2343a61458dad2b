/* LF_KERNEL_PROGRAM, for a chain of programs. Their tables are the kernel's parameters, so nothing
 * is uploaded and a graph can record the launch. A thread runs a program on four elements, which
 * lie a block apart, and has its temporaries in shared memory. */
#include "core/backend/program.h"
#include "cuda/functions.cuh"

namespace {

constexpr int MOST_JOBS = 64, MOST_STEPS = 256, MOST_ROWS = 384;
constexpr int SHARED_BYTES = 40 << 10;

/* An operand in memory. */
struct row {
    void *data;
    int64_t lane_stride;
    int32_t repeat, period; /* the number of terms is a period too */
};

/* Where an operand is. Its number is that of a temporary, or of a row of its job. */
struct place {
    enum : uint8_t {
        NOWHERE,
        TEMPORARY,
        DENSE,
        SINGLE,
        BOOL,
        PERIODIC,
        TERMS
    } kind;
    uint8_t number;
};

/* It has no padding, so steps compare as bytes. */
struct step {
    double a, b;
    place out, in[3];
    lf_map map;
    uint16_t is_analysis, needs_double;
};

/* One program. A lane of it has `blocks`, and each of those a partial for each of the `sums`. */
struct job {
    int64_t count, first_block, blocks, first_partial;
    const double *numbers;
    int16_t first_step, steps, first_row, sums;
};

/* A launch copies all of its parameters, so there is a small batch too, with a share of the room.
 */
template <int Share> struct batch_of {
    static constexpr int JOBS = MOST_JOBS / Share, STEPS = MOST_STEPS / Share,
                         ROWS = MOST_ROWS / Share;
    int64_t job_count;
    double *partials;
    job jobs[JOBS];
    step steps[STEPS];
    row rows[ROWS];
};

using small_batch = batch_of<8>;

template <class T>
__device__ __attribute__((noinline)) T evaluate(bool is_analysis, lf_map map, T x, T y, T z, T a,
                                                T b) {
    return is_analysis ? analysis::of(map, x, y, z, a, b) : arithmetic::of(map, x, y, z, a, b);
}

/* In the type that lf_gpu_map would use. */
template <class T>
__device__ pack<T> evaluate(const step &s, pack<T> xs, pack<T> ys, pack<T> zs, double a, double b) {
    pack<T> out;
    if (!s.needs_double && common_maps::try_to(out, s.map, xs, ys, zs, (T)a, (T)b))
        return out;
    return in_turn(xs, ys, zs, [&](T x, T y, T z) {
        return s.needs_double ? (T)evaluate<double>(s.is_analysis, s.map, x, y, z, a, b)
                              : evaluate<T>(s.is_analysis, s.map, x, y, z, (T)a, (T)b);
    });
}

/* The sum over a block's threads, for thread 0. Those from `active` on have nothing to add. */
__device__ double block_sum(double own, int64_t active) {
    __shared__ double terms[THREADS];
    unsigned half = blockDim.x / 2;
    while (half >= active)
        half /= 2;
    for (; half > 0; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half)
            terms[threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x < half)
            own += terms[threadIdx.x + half];
    }
    __syncthreads(); /* the next sum writes `terms` again */
    return own;
}

template <class T, class Batch>
__device__ T *row_of(const Batch &b, const job &j, place p, int64_t lane) {
    const row &r = b.rows[j.first_row + p.number];
    return (T *)r.data + lane * r.lane_stride;
}

/* One thread's elements of a job. */
template <class T, class Batch> struct machine {
    const Batch &b;
    const job &j;
    int64_t lane, first;
    pack<T> *temporaries;

    __device__ int64_t index(int v) const {
        return first + (int64_t)(v * blockDim.x);
    }
    __device__ bool has(int v) const {
        return index(v) < j.count;
    }
    /* f of each index, in a loop that is not unrolled. */
    template <class F> __device__ pack<T> gather(F f) const {
        pack<T> values = {};
#pragma unroll 1
        for (int v = 0; v < PACK; v++)
            values = moved_down<T>(values, has(v) ? f(index(v)) : 0);
        return values;
    }
    __device__ pack<T> read(place p) const {
        pack<T> values = {};
        if (p.kind == place::NOWHERE)
            return values;
        if (p.kind == place::TEMPORARY)
            return temporaries[(size_t)p.number * blockDim.x];
        if (p.kind == place::BOOL) {
            T same = *row_of<uint8_t>(b, j, p, lane) != 0;
            return {{same, same, same, same}};
        }
        const T *from = row_of<T>(b, j, p, lane);
        const row &r = b.rows[j.first_row + p.number];
        if (p.kind == place::PERIODIC)
            return gather([&](int64_t i) {
                split_off(i, r.repeat);
                return from[split_off(i, r.period)];
            });
        for (int v = 0; v < PACK; v++)
            if (has(v))
                values[v] = from[p.kind == place::DENSE ? index(v) : 0];
        return values;
    }
    __device__ pack<T> add_terms(place p, double scale) const {
        const T *from = row_of<T>(b, j, p, lane);
        return gather([&](int64_t i) {
            double sum = 0;
#pragma unroll 8
            for (int k = 0; k < b.rows[j.first_row + p.number].period; k++)
                sum += from[i + k * j.count];
            return (T)(scale * sum);
        });
    }
    __device__ pack<T> compute(int number) const {
        const step &s = b.steps[j.first_step + number];
        const double *numbers = j.numbers ? j.numbers + (ptrdiff_t)2 * number : nullptr;
        double a = numbers ? numbers[0] : s.a;
        if (s.in[0].kind == place::TERMS)
            return add_terms(s.in[0], a);
        return evaluate(s, read(s.in[0]), read(s.in[1]), read(s.in[2]), a,
                        numbers ? numbers[1] : s.b);
    }
    __device__ void write(place p, pack<T> values) const {
        if (p.kind == place::TEMPORARY) {
            temporaries[(size_t)p.number * blockDim.x] = values;
            return;
        }
        T *to = row_of<T>(b, j, p, lane);
        for (int v = 0; v < PACK; v++)
            if (has(v))
                to[index(v)] = values[v];
    }
    __device__ double add_up(pack<T> values) const {
        double sum = 0;
        for (int v = 0; v < PACK; v++)
            sum += has(v) ? values[v] : 0;
        return block_sum(sum, j.count);
    }
};

template <class Batch> __device__ const job &job_of_block(const Batch &b) {
    int number = 0;
    for (int stride = Batch::JOBS / 2; stride > 0; stride /= 2)
        if (number + stride < b.job_count && b.jobs[number + stride].first_block <= blockIdx.x)
            number += stride;
    return b.jobs[number];
}

template <class T, class Batch>
__global__ void __launch_bounds__(THREADS, 1) program_kernel(const Batch __grid_constant__ b) {
    __shared__ pack<T> temporaries[SHARED_BYTES / sizeof(pack<T>)];
    const job &j = job_of_block(b);
    int64_t lane = blockIdx.x - j.first_block, block = split_off(lane, j.blocks);
    const machine<T, Batch> m = {b, j, lane, block * PACK * blockDim.x + threadIdx.x,
                                 temporaries + threadIdx.x};
    if (!m.has(0) && j.sums == 0)
        return;
    int64_t partial = j.first_partial + lane * j.sums * j.blocks + block;
#pragma unroll 1
    for (int i = 0; i < j.steps; i++) {
        place out = b.steps[j.first_step + i].out;
        pack<T> values = m.has(0) ? m.compute(i) : pack<T>{};
        if (out.kind != place::SINGLE) {
            m.write(out, values);
            continue;
        }
        double sum = m.add_up(values);
        if (threadIdx.x == 0 && j.blocks == 1)
            *row_of<T>(b, j, out, lane) = (T)sum;
        else if (threadIdx.x == 0)
            b.partials[partial] = sum;
        partial += j.blocks;
    }
}

/* A block for each lane of each job. */
template <class T, class Batch>
__global__ void __launch_bounds__(THREADS, 1) totals_kernel(const Batch __grid_constant__ b) {
    int64_t lane = blockIdx.x;
    const job &j = b.jobs[split_off(lane, b.job_count)];
    int64_t partial = j.first_partial + lane * j.sums * j.blocks;
    for (int i = j.first_step; i < j.first_step + j.steps && j.blocks > 1; i++) {
        if (b.steps[i].out.kind != place::SINGLE)
            continue;
        double sum = 0;
        for (int64_t block = threadIdx.x; block < j.blocks; block += THREADS)
            sum += b.partials[partial + block];
        sum = block_sum(sum, j.blocks);
        if (threadIdx.x == 0)
            *row_of<T>(b, j, b.steps[i].out, lane) = (T)sum;
        partial += j.blocks;
    }
}

/* A program as the kernel reads it. Its rows are numbered in the order of their first use, so the
 * same formula gives the same steps for every tensor. */
struct translation {
    step steps[MOST_STEPS];
    row rows[UINT8_MAX + 1];
    place places[UINT8_MAX + 1] = {};
    int step_count, row_count = 0, sums = 0;

    explicit translation(const lf_program *program) : step_count(program->instruction_count) {
        for (int i = 0; i < step_count; i++) {
            const lf_instruction &from = program->instructions[i];
            const lf_map_attrs map =
                lf_is_sum(program, &from) ? lf_map_attrs{LF_MAP_COPY} : from.map;
            steps[i] = {program->numbers ? 0 : map.a,
                        program->numbers ? 0 : map.b,
                        place_of(program, from.out),
                        {},
                        map.function,
                        analysis::has(map.function),
                        needs_double(&map)};
            for (int input = 0; input < from.input_count; input++)
                steps[i].in[input] = place_of(program, from.in[input]);
            sums += lf_is_sum(program, &from);
        }
    }
    place place_of(const lf_program *program, int number) {
        const lf_operand &operand = program->operands[number];
        if (!operand.data)
            return {place::TEMPORARY, (uint8_t)operand.temporary};
        if (places[number].kind == place::NOWHERE) {
            places[number] = {operand.is_bool      ? place::BOOL
                              : operand.period > 0 ? place::PERIODIC
                              : operand.terms > 0  ? place::TERMS
                              : operand.is_single  ? place::SINGLE
                                                   : place::DENSE,
                              (uint8_t)row_count};
            rows[row_count++] = {operand.data, operand.lane_stride, operand.repeat,
                                 operand.terms > 0 ? operand.terms : operand.period};
        }
        return places[number];
    }
};

/* Gathers programs, and launches them when the next one does not fit. */
template <class T> struct launcher {
    lf_gpu *gpu;
    int lanes;
    int threads = 0, step_count = 0, row_count = 0;
    int64_t blocks = 0, partials = 0;
    batch_of<1> b = {};

    /* They depend on the program alone, and so does the order of its sums. */
    static int threads_of(const lf_program *program) {
        int most = THREADS;
        while (sizeof(pack<T>) * most * program->temporary_count > SHARED_BYTES)
            most /= 2;
        return most;
    }
    /* Where the batch has these steps already, or else its end. */
    int find(const translation &t) const {
        for (int i = 0; i < b.job_count; i++)
            if (b.jobs[i].steps == t.step_count &&
                !memcmp((const void *)&b.steps[b.jobs[i].first_step], (const void *)t.steps,
                        sizeof(step) * t.step_count))
                return b.jobs[i].first_step;
        return step_count;
    }
    void add(const lf_program *program) {
        const translation t(program);
        if (threads != threads_of(program) || b.job_count == MOST_JOBS ||
            find(t) + t.step_count > MOST_STEPS || row_count + t.row_count > MOST_ROWS)
            flush();
        threads = threads_of(program);
        job j = {program->count,
                 blocks,
                 divide_up(program->count, (int64_t)PACK * threads),
                 partials,
                 program->numbers,
                 (int16_t)find(t),
                 (int16_t)t.step_count,
                 (int16_t)row_count,
                 (int16_t)t.sums};
        b.jobs[b.job_count++] = j;
        memcpy(&b.steps[j.first_step], t.steps, sizeof(step) * t.step_count);
        memcpy(&b.rows[j.first_row], t.rows, sizeof(row) * t.row_count);
        step_count += j.first_step == step_count ? t.step_count : 0;
        row_count += t.row_count;
        blocks += lanes * j.blocks;
        partials += j.blocks > 1 ? lanes * j.blocks * j.sums : 0;
    }
    template <class Batch> void start_batch(const Batch &own) const {
        start(gpu, program_kernel<T, Batch>, blocks, threads, own);
        if (partials > 0)
            start(gpu, totals_kernel<T, Batch>, own.job_count * lanes, THREADS, own);
    }
    small_batch shrunk() const {
        small_batch small = {b.job_count, b.partials};
        memcpy(small.jobs, b.jobs, sizeof small.jobs);
        memcpy(small.steps, b.steps, sizeof small.steps);
        memcpy(small.rows, b.rows, sizeof small.rows);
        return small;
    }
    void flush() {
        if (b.job_count == 0)
            return;
        int kept = gpu->workspace_count;
        if (partials > 0)
            b.partials = (double *)lf_gpu_workspace(gpu, (size_t)partials * sizeof(double));
        if (b.job_count <= small_batch::JOBS && step_count <= small_batch::STEPS &&
            row_count <= small_batch::ROWS)
            start_batch(shrunk());
        else
            start_batch(b);
        lf_gpu_drop_workspaces(gpu, kept);
        *this = {gpu, lanes};
    }
};

} // namespace

void lf_gpu_program(lf_gpu *gpu, const lf_launch *launch) {
    with_float(launch->out[0]->dtype, [&](auto zero) {
        launcher<decltype(zero)> gathered = {gpu, launch->lanes};
        for (const lf_program *program = launch->attrs->program; program; program = program->next)
            if (program->count > 0)
                gathered.add(program);
        gathered.flush();
    });
}
