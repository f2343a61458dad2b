/* Kernels that follow indices. One out of range sets the device's fault, and is passed over. */
#include "cuda/launch.cuh"

namespace {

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
                             {gpu, pointed->shape[axis], launch->attrs->along.noun},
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
