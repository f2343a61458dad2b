/* The three convolution passes: the choice between our own kernels and cuDNN, and im2col with a
 * GEMM for each group. */
#include "cuda/gpu.h"

enum {
    COLUMN_ELEMENTS = 8 << 20 /* in each lane; more images than that go in chunks */
};

static lf_array matrix(lf_array array, int64_t offset, int64_t rows, int64_t columns,
                       int64_t row_stride) {
    return (lf_array){lf_moved_by(array, offset).data,
                      array.dtype,
                      2,
                      array.lane_stride,
                      {rows, columns},
                      {row_stride, 1}};
}

static lf_array transposed(lf_array m) {
    return (lf_array){
        m.data, m.dtype, 2, m.lane_stride, {m.shape[1], m.shape[0]}, {m.stride[1], m.stride[0]}};
}

/* For one group, y [N P Q, K/G] is columns [N P Q, R S C/G] times w [R S C/G, K/G]. */
static void run_group(lf_gpu *gpu, const lf_conv *conv, int group) {
    int64_t K = conv->w.shape[0], width = K / conv->window.groups,
            depth = lf_array_count(&conv->w) / K;
    int64_t pixels = lf_array_count(&conv->y) / K;
    lf_array w = matrix(conv->w, group * width, depth, width, K),
             y = matrix(conv->y, group * width, pixels, width, K);
    int kept = gpu->workspace_count;
    bool is_shared = conv->pass != LF_KERNEL_CONV_INPUT && conv->x.lane_stride == 0;
    lf_array columns =
        lf_gpu_scratch(gpu, &(lf_array){.dtype = w.dtype, .rank = 2, .shape = {pixels, depth}},
                       NULL, is_shared ? 1 : conv->lanes);
    if (conv->pass == LF_KERNEL_CONV_INPUT) {
        lf_array turned = transposed(w);
        lf_gpu_gemm(gpu, &y, &turned, &columns, false, conv->lanes);
    }
    lf_gpu_columns(gpu, conv, &columns, group, conv->pass == LF_KERNEL_CONV_INPUT);
    if (conv->pass == LF_KERNEL_CONV) {
        lf_gpu_gemm(gpu, &columns, &w, &y, conv->adds, conv->lanes);
    } else if (conv->pass == LF_KERNEL_CONV_WEIGHT) {
        lf_array turned = transposed(columns);
        lf_gpu_gemm(gpu, &turned, &y, &w, conv->adds, conv->lanes);
    }
    lf_gpu_drop_workspaces(gpu, kept);
}

void lf_conv_by_im2col(lf_gpu *gpu, const lf_conv *conv) {
    int64_t N = conv->x.shape[0], K = conv->w.shape[0];
    int64_t x_size = lf_array_count(&conv->x) / N, y_size = lf_array_count(&conv->y) / N;
    int64_t chunk = 1 + COLUMN_ELEMENTS / (y_size / K * (lf_array_count(&conv->w) / K));
    for (int64_t first = 0; first < N && gpu->status == LOFT_OK; first += chunk) {
        lf_conv part = *conv;
        part.x = lf_moved_by(conv->x, first * x_size);
        part.y = lf_moved_by(conv->y, first * y_size);
        part.x.shape[0] = N - first < chunk ? N - first : chunk;
        part.y.shape[0] = part.x.shape[0];
        part.adds |= first > 0 && conv->pass == LF_KERNEL_CONV_WEIGHT;
        for (int group = 0; group < conv->window.groups; group++)
            run_group(gpu, &part, group);
    }
}

/* These limits are estimates: none has been measured on a card. cuDNN runs lanes with weights of
 * their own one after the other, and needs copies of the filter, which only wide layers repay. It
 * alone has tensor cores. */
static bool suits_own_kernels(const lf_gpu *gpu, const lf_conv *conv) {
    bool is_float32 = conv->w.dtype == LOFT_F32;
    int64_t C = conv->w.shape[1], K = conv->w.shape[0] / conv->window.groups;
    if (lf_conv_is_first_layer(conv))
        return true;
    if (is_float32 && gpu->tf32)
        return false;
    if (conv->lanes > 1 && conv->w.lane_stride != 0)
        return true;
    return is_float32 && C % 4 == 0 && K % 4 == 0 && C >= 16 && K >= 16 && C <= 128 && K <= 128;
}

void lf_gpu_conv(lf_gpu *gpu, const lf_launch *launch) {
    const lf_array *first = launch->in[0], *second = launch->in[1], *out = launch->out[0];
    bool of_input = launch->kernel == LF_KERNEL_CONV_INPUT,
         of_weight = launch->kernel == LF_KERNEL_CONV_WEIGHT;
    lf_conv conv = {launch->kernel,
                    launch->attrs->window,
                    launch->lanes,
                    launch->in[2],
                    *(of_input ? out : first),
                    *(of_weight ? out : second),
                    *(of_input    ? first
                      : of_weight ? second
                                  : out)};
    bool is_empty_sum = lf_array_count(first) == 0 || lf_array_count(second) == 0;
    lf_conv_path path = gpu->conv_path;
    bool wants_own =
        path == LF_CONV_OWN || (path == LF_CONV_BY_SHAPE && suits_own_kernels(gpu, &conv));
    if (wants_own && !is_empty_sum && lf_conv_fits_own_kernels(&conv)) {
        lf_conv_by_own_kernels(gpu, &conv, launch);
        return;
    }
    if (conv.adds || is_empty_sum)
        lf_gpu_copy(gpu, launch->in[2], out, launch->lanes);
    if (is_empty_sum || (path != LF_CONV_IM2COL && lf_conv_by_cudnn(gpu, &conv)))
        return;
    if (path == LF_CONV_CUDNN)
        lf_gpu_fail(gpu, LOFT_ERROR_DEVICE,
                    "cuDNN has no exact and deterministic plan for this convolution");
    else
        lf_conv_by_im2col(gpu, &conv);
}
