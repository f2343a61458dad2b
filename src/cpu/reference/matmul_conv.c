/* GEMM and convolution by their definitions: one sum, in double, for each element of the output. */
#include "cpu/reference/kernels.h"

#include <string.h>

/* One element of the output, without its addend. */
typedef double sum_fn(const lf_launch *launch, const int64_t *index);

/* Where an index of `rank` axes falls in an array that is broadcast to it. */
static int64_t offset_of(const lf_array *array, const int64_t *index, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] > 1)
            offset += index[axis + rank - array->rank] * array->stride[axis];
    return offset;
}

static double element(const lf_array *array, const int64_t *index, int rank) {
    return lf_load_float(array->dtype, array->data, offset_of(array, index, rank));
}

static double at(const lf_array *array, int64_t i, int64_t j, int64_t k, int64_t l) {
    return element(array, (const int64_t[]){i, j, k, l}, 4);
}

static loft_status fill_output(const lf_launch *launch, sum_fn *sum) {
    const lf_array *addend = launch->in[2], *out = launch->out[0];
    int64_t index[LOFT_MAX_RANK] = {0};
    for (int64_t left = lf_array_count(out); left > 0; left--) {
        double value = sum(launch, index) + (addend ? element(addend, index, out->rank) : 0);
        lf_store_float(out->dtype, out->data, offset_of(out, index, out->rank), value);
        for (int axis = out->rank - 1; axis >= 0 && ++index[axis] == out->shape[axis]; axis--)
            index[axis] = 0;
    }
    return LOFT_OK;
}

static double matmul_sum(const lf_launch *launch, const int64_t *index) {
    const lf_array *x = launch->in[0], *y = launch->in[1];
    int rank = launch->out[0]->rank;
    int64_t in_x[LOFT_MAX_RANK], in_y[LOFT_MAX_RANK];
    memcpy(in_x, index, sizeof in_x);
    memcpy(in_y, index, sizeof in_y);
    double sum = 0;
    for (int64_t l = 0; l < x->shape[x->rank - 1]; l++) {
        in_x[rank - 1] = l;
        in_y[rank - 2] = l;
        sum += element(x, in_x, rank) * element(y, in_y, rank);
    }
    return sum;
}

/* Along one axis, the input pixel that an output pixel's tap reads, or -1 in the padding. */
static int64_t input_pixel(const lf_window *window, int axis, int64_t output, int64_t tap,
                           const lf_array *x) {
    int64_t input =
        output * window->stride[axis] - window->pad[axis] + tap * window->dilation[axis];
    return input >= 0 && input < x->shape[2 + axis] ? input : -1;
}

/* The inverse: the output pixel whose tap reads an input pixel, or -1 if there is none. */
static int64_t output_pixel(const lf_window *window, int axis, int64_t input, int64_t tap,
                            const lf_array *y) {
    int64_t scaled = input + window->pad[axis] - tap * window->dilation[axis];
    int64_t output = scaled / window->stride[axis];
    bool exists = scaled >= 0 && scaled % window->stride[axis] == 0 && output < y->shape[2 + axis];
    return exists ? output : -1;
}

static double conv_sum(const lf_launch *launch, const int64_t *index) {
    const lf_array *x = launch->in[0], *filter = launch->in[1];
    const lf_window *window = &launch->attrs->window;
    int64_t n = index[0], k = index[1];
    int64_t first_c = k / (filter->shape[0] / window->groups) * filter->shape[1];
    double sum = 0;
    for (int64_t r = 0; r < filter->shape[2]; r++)
        for (int64_t s = 0; s < filter->shape[3]; s++) {
            int64_t h = input_pixel(window, 0, index[2], r, x);
            int64_t w = input_pixel(window, 1, index[3], s, x);
            for (int64_t c = 0; h >= 0 && w >= 0 && c < filter->shape[1]; c++)
                sum += at(x, n, first_c + c, h, w) * at(filter, k, c, r, s);
        }
    return sum;
}

static double conv_input_sum(const lf_launch *launch, const int64_t *index) {
    const lf_array *gy = launch->in[0], *filter = launch->in[1];
    const lf_window *window = &launch->attrs->window;
    int64_t n = index[0], c = index[1] % filter->shape[1];
    int64_t group_size = filter->shape[0] / window->groups;
    int64_t first_k = index[1] / filter->shape[1] * group_size;
    double sum = 0;
    for (int64_t r = 0; r < filter->shape[2]; r++)
        for (int64_t s = 0; s < filter->shape[3]; s++) {
            int64_t p = output_pixel(window, 0, index[2], r, gy);
            int64_t q = output_pixel(window, 1, index[3], s, gy);
            for (int64_t k = first_k; p >= 0 && q >= 0 && k < first_k + group_size; k++)
                sum += at(gy, n, k, p, q) * at(filter, k, c, r, s);
        }
    return sum;
}

static double conv_weight_sum(const lf_launch *launch, const int64_t *index) {
    const lf_array *x = launch->in[0], *gy = launch->in[1], *filter = launch->out[0];
    const lf_window *window = &launch->attrs->window;
    int64_t k = index[0];
    int64_t c = k / (filter->shape[0] / window->groups) * filter->shape[1] + index[1];
    double sum = 0;
    for (int64_t p = 0; p < gy->shape[2]; p++)
        for (int64_t q = 0; q < gy->shape[3]; q++) {
            int64_t h = input_pixel(window, 0, p, index[2], x);
            int64_t w = input_pixel(window, 1, q, index[3], x);
            for (int64_t n = 0; h >= 0 && w >= 0 && n < gy->shape[0]; n++)
                sum += at(x, n, c, h, w) * at(gy, n, k, p, q);
        }
    return sum;
}

loft_status lf_reference_matmul(const lf_launch *launch) {
    return fill_output(launch, matmul_sum);
}

loft_status lf_reference_conv(const lf_launch *launch) {
    return fill_output(launch, conv_sum);
}

loft_status lf_reference_conv_input(const lf_launch *launch) {
    return fill_output(launch, conv_input_sum);
}

loft_status lf_reference_conv_weight(const lf_launch *launch) {
    return fill_output(launch, conv_weight_sum);
}
