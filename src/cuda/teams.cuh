/* Kernels that go over a row several times, such as a softmax. A team of threads has a row, which
 * stays in the cache, and each thread keeps to the same columns in every pass.
 *
 * A merge has the barriers of the whole block, which can hold several teams. So whether a team
 * merges must not depend on its row, or on what that holds. */
#ifndef LF_CUDA_TEAMS_CUH
#define LF_CUDA_TEAMS_CUH

#include "cuda/launch.cuh"

/* A team past the last row has that row's number, but no columns and no leader. */
struct team {
    int64_t row;
    int length;
    int shift, place; /* this thread's, among the 2^shift */
    bool is_leader;

    __device__ team up_to(int64_t end) const {
        return {row, (int)least<int64_t>(length, end), shift, place, is_leader};
    }

    /* Calls f with each of the thread's columns. */
    template <class F> __device__ void each(F f) const {
#pragma unroll 1
        for (int c = place; c < length; c += 1 << shift)
            f(c);
    }

    /* The merge of term(c) over the row, in a fixed tree. Every thread gets the same bits. */
    template <class Total, class Term, class Merge>
    __device__ Total fold(Total total, Term term, Merge merge) const {
        int turns = (length - place + (1 << shift) - 1) >> shift;
#pragma unroll 4
        for (int turn = 0; turn < turns; turn++)
            total = merge(total, term(place + (turn << shift)));
        if (shift == 0)
            return total;
        Total *totals = room<Total>() + (threadIdx.x - place);
#pragma unroll 1
        for (int half = 1 << (shift - 1); half > 0; half /= 2) {
            if (place >= half && place < 2 * half)
                totals[place] = total;
            __syncthreads();
            if (place < half)
                total = merge(total, totals[place + half]);
        }
        if (place == 0) /* the next merge passes a barrier before it writes here again */
            totals[0] = total;
        __syncthreads();
        return totals[0];
    }

    template <class Term> __device__ double sum(Term term) const {
        return fold(0.0, term, [](double a, double b) { return a + b; });
    }

    template <class Total> __device__ static Total *room() {
        __shared__ Total totals[THREADS];
        return totals;
    }
};

template <class Op>
__global__ void __launch_bounds__(THREADS, 1)
    team_kernel(const Op op, int64_t rows, int length, int shift) {
    int64_t row = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) >> shift;
    int place = (int)threadIdx.x & ((1 << shift) - 1);
    op(team{least(row, rows - 1), row < rows ? length : 0, shift, place, row < rows && place == 0});
}

/* Calls op(team) for each row. A team grows to a warp soon, so that it reads neighbours, and beyond
 * that once a thread would have more than `chain` columns. The rows' number has no part in it. */
template <class Op>
void by_teams(lf_gpu *gpu, const Op &op, int64_t rows, int64_t length, int chain = 16) {
    if (length > INT32_MAX - THREADS)
        lf_gpu_fail(gpu, LOFT_ERROR_SHAPE, "a row is over 2^31 - %d long", THREADS + 1);
    int shift = 0;
    while (1 << shift < THREADS && (int64_t)(1 << shift < 32 ? 4 : chain) << shift < length)
        shift++;
    start(gpu, team_kernel<Op>, divide_up(rows << shift, THREADS), threads_for(rows << shift), op,
          rows, (int)length, shift);
}

#endif
