/* Kernels that follow indices. One out of range sets the device's fault, and is passed over. */
#include "cuda/launch.cuh"

namespace {

struct index_range {
    lf_fault *fault;
    int64_t size;
    bool of_labels;

    __device__ bool holds(int64_t index) const {
        if (index >= 0 && index < size)
            return true;
        if (!fault->is_set)
            *fault = {1, of_labels, index, size};
        return false;
    }
};

/* The loops are over the index, the array of its shape, and the one that it points into. */
enum {
    INDEX,
    LISTED,
    POINTED
};

template <class T> struct indexing {
    nest loops;
    index_range range;
    const int64_t *index;
    T *listed, *pointed;
    int64_t pointed_step, length, index_step, listed_step;
    bool scatters;

    /* To scatter, one thread takes a whole line along the axis, in order, and so needs no atomics.
     */
    __device__ void operator()(int64_t element) const {
        int64_t at[MOST_OPERANDS] = {};
        loops.advance(at, element);
        for (int64_t i = 0; i < length; i++) {
            int64_t place = index[at[INDEX] + i * index_step];
            bool is_inside = range.holds(place);
            T &own = listed[at[LISTED] + i * listed_step];
            if (!scatters)
                own = is_inside ? pointed[at[POINTED] + place * pointed_step] : T(0);
            else if (is_inside)
                pointed[at[POINTED] + place * pointed_step] =
                    plus(pointed[at[POINTED] + place * pointed_step], own);
        }
    }
};

template <class T> struct cross_entropy {
    laned<const T> logits;
    laned<const int64_t> labels;
    laned<T> loss, p, miss;
    int64_t N;
    index_range classes;

    __device__ void operator()(int64_t lane) const {
        int64_t n = split_off(lane, N), C = classes.size, label = labels(lane, n);
        const T *row = &logits(lane, n * C);
        T top = row[0], total = 0;
        for (int64_t c = 1; c < C; c++)
            top = row[c] > top ? row[c] : top;
        for (int64_t c = 0; c < C; c++)
            total += exp(row[c] - top);
        for (int64_t c = 0; c < C; c++) {
            T share = p(lane, n * C + c) = exp(row[c] - top) / total;
            miss(lane, n * C + c) = share - T(c == label);
        }
        loss(lane, n) = classes.holds(label) ? log(total) - (row[label] - top) : 0;
    }
};

} // namespace

void lf_gpu_index(lf_gpu *gpu, const lf_launch *launch) {
    bool scatters = launch->kernel == LF_KERNEL_SCATTER_ADD;
    int axis = launch->attrs->along.axis;
    const lf_array *listed = scatters ? launch->in[2] : launch->out[0];
    const lf_array *pointed = scatters ? launch->out[0] : launch->in[0];
    if (scatters && launch->in[0]->data != pointed->data)
        lf_gpu_copy(gpu, launch->in[0], pointed, launch->lanes);
    lf_array index = *launch->in[1], starts = *pointed;
    int64_t length = scatters ? index.shape[axis] : 1;
    index.shape[axis] = scatters ? 1 : index.shape[axis];
    starts.shape[axis] = 1;
    nest loops = nest_over(launch->lanes, &index, listed, &starts);
    auto run = [&](auto zero) {
        using T = decltype(zero);
        for_each(gpu, loops.count(),
                 indexing<T>{loops,
                             {(lf_fault *)gpu->backend.fault, pointed->shape[axis], false},
                             (const int64_t *)index.data,
                             (T *)listed->data,
                             (T *)pointed->data,
                             pointed->stride[axis],
                             length,
                             index.stride[axis],
                             listed->stride[axis],
                             scatters});
    };
    listed->dtype == LOFT_BOOL ? run(uint8_t{0}) : with_number(listed->dtype, run);
}

void lf_gpu_cross_entropy(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *logits = launch->in[0];
    with_float(logits->dtype, [&](auto zero) {
        for_each(gpu, launch->lanes * logits->shape[0],
                 cross_entropy<decltype(zero)>{
                     logits,
                     launch->in[1],
                     launch->out[0],
                     launch->out[1],
                     launch->out[2],
                     logits->shape[0],
                     {(lf_fault *)gpu->backend.fault, logits->shape[1], true}});
    });
}
