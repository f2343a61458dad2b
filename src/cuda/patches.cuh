/* What our own convolution's kernels share, in core/backend/backend.h's letters. */
#ifndef LF_CUDA_PATCHES_CUH
#define LF_CUDA_PATCHES_CUH

#include "cuda/tiles.cuh"

/* One axis of a window that slides over an image of `size` pixels. At the place i of `places`, the
 * tap j of `taps` reads the pixel origin + i stride + j dilation. */
struct slide {
    int size, places, taps, origin, stride, dilation;
};

/* An image as a matrix, with a row for each place of the window, and a column for each tap and each
 * of a group's channels. */
struct patches {
    slide down, across;
    uint32_t channels, rows, columns;
    divisor places_down, places_across, taps_across, width;

    __host__ __device__ patches(slide vertical, slide horizontal, int64_t images, int64_t all,
                                int64_t in_group)
        : down(vertical), across(horizontal), channels((uint32_t)all),
          rows((uint32_t)(images * down.places * across.places)),
          columns((uint32_t)(in_group * down.taps * across.taps)), places_down(down.places),
          places_across(across.places), taps_across(across.taps), width(in_group) {
    }
    template <class T> __device__ operand<T> of(const T *image) const {
        return {image, (uint32_t)down.size, (uint32_t)across.size};
    }
    __device__ spot of_row(uint32_t row, uint32_t end) const {
        uint32_t n = row, x = across.origin + split_off(n, places_across) * across.stride,
                 y = down.origin + split_off(n, places_down) * down.stride;
        return {((n * down.size + y) * across.size + x) * channels, row < end ? y : spot::OUTSIDE,
                x};
    }
    __device__ spot of_tap(uint32_t r, uint32_t s, uint32_t c) const {
        uint32_t y = r * down.dilation, x = s * across.dilation;
        return {(y * across.size + x) * channels + c, y, x};
    }
    __device__ spot of_column(uint32_t column) const {
        uint32_t r = column, c = split_off(r, width), s = split_off(r, taps_across);
        spot tap = of_tap(r, s, c);
        return {tap.offset, column < columns ? tap.y : spot::OUTSIDE, tap.x};
    }
};

inline slide slide_of(const lf_conv *conv, int axis) {
    const lf_window &w = conv->window;
    return {(int)conv->x.shape[2 + axis],
            (int)conv->y.shape[2 + axis],
            w.size[axis],
            -w.pad[axis],
            w.stride[axis],
            w.dilation[axis]};
}

inline patches patches_of_x(const lf_conv *conv) {
    return {slide_of(conv, 0), slide_of(conv, 1), conv->x.shape[0], conv->x.shape[1],
            conv->w.shape[1]};
}

/* An addend that lies as the result does, or else is one row of it. It can be absent. */
struct rows_to_add {
    const lf_array *array;
    bool has_rows;
};

/* conv_direct.cu. Returns false, and has done nothing, unless it is the forward or the weight's
 * pass of a first layer. */
bool lf_conv_directly(lf_gpu *gpu, const lf_conv *conv, rows_to_add addend);

#endif
