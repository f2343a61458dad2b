/* A merge sort of each line's places. Each launch doubles the length of the sorted runs: a thread
 * takes one place, and finds by bisection how many of the neighbouring run go before it. */
#include "cuda/launch.cuh"

namespace {

enum {
    X,
    OUT
};

template <class T> struct merging {
    nest lines;
    const T *x;
    int64_t *out;
    int64_t length, kept, x_step, out_step;
    bool descends;
    int64_t run;
    const int64_t *from; /* null in the first launch, when each place stands at itself */
    int64_t *to;         /* null in the last, which writes `out` */

    __device__ int64_t place_at(int64_t line, int64_t i) const {
        return from ? from[line * length + i] : i;
    }

    __device__ bool goes_before(T first, T second) const {
        return descends ? beats(first, second) : beats(second, first);
    }

    __device__ void operator()(int64_t line) const {
        int64_t i = split_off(line, length), at[MOST_OPERANDS] = {};
        lines.advance(at, line);
        int64_t place = place_at(line, i), own_start = i - i % run;
        bool is_left = own_start % (2 * run) == 0;
        int64_t other_start = is_left ? least(own_start + run, length) : own_start - run;
        T own = x[at[X] + place * x_step];
        int64_t low = other_start, high = least(other_start + run, length);
        while (low < high) {
            int64_t middle = (low + high) / 2;
            T other = x[at[X] + place_at(line, middle) * x_step];
            if (is_left ? goes_before(other, own) : !goes_before(own, other))
                low = middle + 1;
            else
                high = middle;
        }
        int64_t rank = (is_left ? i : i - run) + low - other_start;
        if (to)
            to[line * length + rank] = place;
        else if (rank < kept)
            out[at[OUT] + rank * out_step] = place;
    }
};

} // namespace

void lf_gpu_sort(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    int axis = launch->attrs->along.axis;
    lf_array starts = *x;
    starts.shape[axis] = 1;
    nest lines = nest_over(launch->lanes, &starts, out);
    int64_t length = x->shape[axis], count = lines.count() * length;
    int64_t *rooms[2];
    for (int64_t *&room : rooms)
        room = (int64_t *)lf_gpu_workspace(gpu, (size_t)count * sizeof(int64_t));
    with_number(x->dtype, [&](auto zero) {
        using T = decltype(zero);
        merging<T> merge = {lines,
                            (const T *)x->data,
                            (int64_t *)out->data,
                            length,
                            out->shape[axis],
                            x->stride[axis],
                            out->stride[axis],
                            launch->attrs->along.from_end};
        for (int round = 0; round == 0 || merge.to; round++) {
            merge.run = int64_t{1} << round;
            merge.from = merge.to;
            merge.to = 2 * merge.run < length ? rooms[round % 2] : nullptr;
            for_each(gpu, count, merge);
        }
    });
}
