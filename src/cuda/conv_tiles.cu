/* Our own convolution: each pass is one product for each lane and group, which reads the images and
 * the filter where they lie. The filter is a matrix [R S C/G, K]. */
#include "cuda/patches.cuh"

#include <numeric>

namespace {

/* A lane's group has `parts` products. */
template <class T> struct conv_plan {
    patches image; /* of x */
    laned<const T> a, b, addend;
    laned<T> out;
    int64_t part_stride; /* in `out` */
    divisor parts, groups;
    uint32_t N, K, width; /* K / G */
    uint32_t part_length, tap_strides[2];
    uint32_t addend_has_rows;
};

template <class T> struct product {
    using Plan = conv_plan<T>;
    uint32_t part, group, lane, rows, columns, first = 0, end;
    operand<T> a, b;
    destination<T> to;

    __device__ product(const Plan &plan, uint32_t number) {
        part = split_off(number, plan.parts);
        group = split_off(number, plan.groups);
        lane = number;
    }
    __device__ void aim(const Plan &plan, uint32_t group_width) {
        columns = group_width;
        to = {&plan.out(lane, part * plan.part_stride + group * columns),
              plan.addend.or_null(lane, group * columns), plan.addend_has_rows != 0};
    }
};

/* y [N P Q, K/G] = the patches of x, times w. */
template <class T> struct forward : product<T> {
    static constexpr bool A_IS_ALONG_STEPS = true, B_IS_ALONG_STEPS = false;
    const conv_plan<T> &plan;

    __device__ forward(const conv_plan<T> &of, uint32_t number) : product<T>(of, number), plan(of) {
        this->rows = plan.image.rows;
        this->end = plan.image.columns;
        this->a = plan.image.of(&plan.a(this->lane, this->group * plan.image.width));
        this->b = {&plan.b(this->lane, this->group * plan.width), 1, 1};
        this->aim(plan, plan.width);
    }
    __device__ spot a_line(uint32_t row) const {
        return plan.image.of_row(row, this->rows);
    }
    __device__ spot a_step(uint32_t step) const {
        return plan.image.of_column(step);
    }
    __device__ spot b_line(uint32_t column) const {
        return matrix_spot(column, this->columns, 1);
    }
    __device__ spot b_step(uint32_t step) const {
        return matrix_spot(step, this->end, plan.K);
    }
    __device__ uint32_t offset_of_row(uint32_t row) const {
        return row * plan.K;
    }
};

/* w [R S C/G, K/G] = the patches of x, transposed, times gy. A part sums over some of the pixels.
 */
template <class T> struct to_weight : product<T> {
    static constexpr bool A_IS_ALONG_STEPS = false, B_IS_ALONG_STEPS = false;
    const conv_plan<T> &plan;

    __device__ to_weight(const conv_plan<T> &of, uint32_t number)
        : product<T>(of, number), plan(of) {
        this->rows = plan.image.columns;
        this->first = this->part * plan.part_length;
        this->end = least(plan.image.rows, this->first + plan.part_length);
        this->a = plan.image.of(&plan.a(this->lane, this->group * plan.image.width));
        this->b = {&plan.b(this->lane, this->group * plan.width), 1, 1};
        this->aim(plan, plan.width);
    }
    __device__ spot a_line(uint32_t row) const {
        return plan.image.of_column(row);
    }
    __device__ spot a_step(uint32_t step) const {
        return plan.image.of_row(step, this->end);
    }
    __device__ spot b_line(uint32_t column) const {
        return matrix_spot(column, this->columns, 1);
    }
    __device__ spot b_step(uint32_t step) const {
        return matrix_spot(step, this->end, plan.K);
    }
    __device__ uint32_t offset_of_row(uint32_t row) const {
        return row * plan.K;
    }
};

/* The pixels of x that lie at one `remainder` of the stride are all read by the same taps: every
 * `tap_stride`th, from the first. So they see gy through a window that slides by 1. */
struct phase {
    int remainder, first_tap = 0, tap_stride;
    slide over_y;

    __device__ phase(const slide &x, int of, int between_taps)
        : remainder(of), tap_stride(between_taps) {
        int reach = remainder - x.origin;
#pragma unroll 1
        while (first_tap < x.taps && (reach - first_tap * x.dilation) % x.stride != 0)
            first_tap++;
        over_y = {x.places,
                  (x.size - remainder + x.stride - 1) / x.stride,
                  (x.taps - first_tap + tap_stride - 1) / tap_stride,
                  (reach - first_tap * x.dilation) / x.stride,
                  1,
                  -(int)((int64_t)tap_stride * x.dilation / x.stride)};
    }
};

/* x [N H W, C/G] = the patches of gy, times w transposed. A part is a phase along each axis, so a
 * stride costs no products of zeros. */
template <class T> struct to_input : product<T> {
    static constexpr bool A_IS_ALONG_STEPS = true, B_IS_ALONG_STEPS = true;
    const conv_plan<T> &plan;
    phase down, across;
    patches gy;

    __device__ to_input(const conv_plan<T> &of, uint32_t number)
        : product<T>(of, number), plan(of),
          down(plan.image.down, this->part / phases(plan.image.across), plan.tap_strides[0]),
          across(plan.image.across, this->part % phases(plan.image.across), plan.tap_strides[1]),
          gy(down.over_y, across.over_y, plan.N, plan.K, plan.width) {
        this->rows = gy.rows;
        this->end = gy.columns;
        this->a = gy.of(&plan.a(this->lane, this->group * plan.width));
        this->b = {&plan.b(this->lane, this->group * plan.width), 1, 1};
        this->aim(plan, plan.image.width);
    }
    __host__ __device__ static int phases(const slide &x) {
        return least(x.stride, x.size);
    }
    __device__ spot a_line(uint32_t row) const {
        return gy.of_row(row, this->rows);
    }
    __device__ spot a_step(uint32_t step) const {
        return gy.of_column(step);
    }
    __device__ spot b_line(uint32_t column) const {
        return matrix_spot(column, this->columns, plan.K);
    }
    __device__ spot b_step(uint32_t step) const {
        uint32_t rest = step, k = split_off(rest, gy.width),
                 s = across.first_tap + split_off(rest, gy.taps_across) * across.tap_stride,
                 r = down.first_tap + rest * down.tap_stride;
        return {(r * plan.image.across.taps + s) * this->columns * plan.K + k,
                step < this->end ? 0 : spot::OUTSIDE, 0};
    }
    __device__ uint32_t offset_of_row(uint32_t n) const {
        const patches &x = plan.image;
        uint32_t w = across.remainder + split_off(n, gy.places_across) * x.across.stride,
                 h = down.remainder + split_off(n, gy.places_down) * x.down.stride;
        return ((n * x.down.size + h) * x.across.size + w) * x.channels;
    }
};

/* The weight's gradient from its parts, which are [lanes][parts][count]. */
template <class T> struct adding_parts {
    const T *partials;
    laned<const T> addend;
    laned<T> out;
    int64_t count, parts, addend_period;

    __device__ void operator()(int64_t lane) const {
        int64_t i = split_off(lane, count), row = i;
        T sum = 0;
        for (int64_t part = 0; part < parts; part++)
            sum += partials[(lane * parts + part) * count + i];
        out(lane, i) = addend.or_zero(lane, split_off(row, addend_period)) + sum;
    }
};

/* The shape of one product, and how many a lane's group has. */
struct extent {
    int64_t rows, columns, parts;
};

template <template <class> class Product, class T>
void run_tiles(lf_gpu *gpu, conv_plan<T> plan, int lanes, extent e, bool has_packs) {
    plan.parts = e.parts;
    int64_t products = e.parts * lanes * plan.groups;
    if constexpr (sizeof(T) == sizeof(float)) {
        if (has_packs && e.columns > 32)
            return multiply<tiling<T, PACK, 128, 64>, Product<T>>(gpu, plan, products, e.rows,
                                                                  e.columns);
        if (has_packs)
            return multiply<tiling<T, PACK, 128, 32>, Product<T>>(gpu, plan, products, e.rows,
                                                                  e.columns);
    }
    multiply<tiling<T, 1, 64, 32>, Product<T>>(gpu, plan, products, e.rows, e.columns);
}

/* A filter has few tiles and a long sum. It is cut so that one lane has about 256 blocks, but into
 * no less than 256 pixels. */
template <class T>
void run_to_weight(lf_gpu *gpu, const lf_conv *conv, conv_plan<T> plan, bool has_packs) {
    int64_t pixels = plan.image.rows, count = lf_array_count(&conv->w);
    int64_t tiles = divide_up(plan.image.columns, 128) * divide_up(plan.width, 64) * plan.groups;
    int64_t length = divide_up(pixels, least(divide_up(256, tiles), 1 + pixels / 512));
    plan.part_length = (uint32_t)(divide_up(length, DEPTH) * DEPTH);
    extent e = {plan.image.columns, plan.width, divide_up(pixels, plan.part_length)};
    if (e.parts == 1)
        return run_tiles<to_weight>(gpu, plan, conv->lanes, e, has_packs);
    T *partials = (T *)lf_gpu_workspace(gpu, (size_t)(conv->lanes * e.parts * count) * sizeof(T));
    adding_parts<T> total = {partials, plan.addend, plan.out,
                             count,    e.parts,     plan.addend_has_rows ? count : plan.K};
    plan.addend.data = nullptr;
    plan.out.data = partials;
    plan.out.lane_stride = e.parts * count;
    plan.part_stride = count;
    run_tiles<to_weight>(gpu, plan, conv->lanes, e, has_packs);
    for_each(gpu, conv->lanes * count, total);
}

uint32_t tap_stride(const lf_window &window, int axis) {
    return (uint32_t)(window.stride[axis] / std::gcd(window.stride[axis], window.dilation[axis]));
}

template <class T>
void run_pass(lf_gpu *gpu, const lf_conv *conv, const lf_launch *launch, rows_to_add addend) {
    const lf_window &window = conv->window;
    uint32_t K = (uint32_t)conv->w.shape[0];
    const conv_plan<T> plan = {patches_of_x(conv),
                               launch->in[0],
                               launch->in[1],
                               addend.array,
                               launch->out[0],
                               0,
                               1,
                               window.groups,
                               (uint32_t)conv->x.shape[0],
                               K,
                               K / window.groups,
                               0,
                               {tap_stride(window, 0), tap_stride(window, 1)},
                               addend.has_rows};
    const patches &x = plan.image;
    bool has_packs = x.width % PACK == 0 && plan.width % PACK == 0 &&
                     start_at_packs({&conv->x, &conv->w, &conv->y});
    if (conv->pass == LF_KERNEL_CONV)
        return run_tiles<forward>(gpu, plan, conv->lanes, {x.rows, plan.width, 1}, has_packs);
    if (conv->pass == LF_KERNEL_CONV_WEIGHT)
        return run_to_weight(gpu, conv, plan, has_packs);
    extent e = {plan.N * divide_up(x.down.size, x.down.stride) *
                    divide_up(x.across.size, x.across.stride),
                x.width, (int64_t)to_input<T>::phases(x.down) * to_input<T>::phases(x.across)};
    run_tiles<to_input>(gpu, plan, conv->lanes, e, has_packs);
}

/* One in any other order is first copied to the result. */
rows_to_add place_addend(lf_gpu *gpu, const lf_launch *launch, int64_t row) {
    const lf_array *addend = launch->in[2], *out = launch->out[0];
    if (!addend || lie_alike(addend, out))
        return {addend, true};
    nest loops = nest_over(1, out, addend);
    if (loops.counts[0] == row && loops.strides[0][1] == 1 && loops.depth <= 2 &&
        loops.strides[1][1] == 0)
        return {addend, false};
    lf_gpu_copy(gpu, addend, out, launch->lanes);
    return {out, true};
}

} // namespace

/* Offsets, coordinates and the number of blocks must stay well within 32 bits. */
bool lf_conv_fits_own_kernels(const lf_conv *conv) {
    for (int axis = 0; axis < 2; axis++)
        if (conv->x.shape[2 + axis] + (int64_t)2 * conv->window.pad[axis] +
                conv->window.stride[axis] + conv->window.dilation[axis] >=
            1 << 28)
            return false;
    for (const lf_array *array : {&conv->x, &conv->w, &conv->y})
        if (lf_array_count(array) > INT32_MAX - (1 << 20) ||
            lf_array_count(array) * conv->lanes / 16 > INT32_MAX)
            return false;
    return true;
}

void lf_conv_by_own_kernels(lf_gpu *gpu, const lf_conv *conv, const lf_launch *launch) {
    rows_to_add addend = place_addend(
        gpu, launch, conv->pass == LF_KERNEL_CONV_INPUT ? conv->x.shape[1] : conv->w.shape[0]);
    if (!lf_conv_directly(gpu, conv, addend))
        with_float(conv->x.dtype,
                   [&](auto zero) { run_pass<decltype(zero)>(gpu, conv, launch, addend); });
}
