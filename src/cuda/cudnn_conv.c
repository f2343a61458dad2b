/* A convolution in cuDNN's terms. Its good engines want packed, channels-last tensors of four axes.
 * So lanes that share their weights are more images, and lanes with their own are more groups:
 * their channels are copied side by side. A filter is copied to or from the order K, R, S, C. */
#include "cuda/cudnn_plan.h"

static const int channels_last[] = {0, 2, 3, 1};

static lf_conv_key key_of(const lf_conv *conv, int filters) {
    const lf_window *window = &conv->window;
    const int64_t *x = conv->x.shape, *w = conv->w.shape, *y = conv->y.shape;
    int64_t N = x[0] * (conv->lanes / filters);
    return (lf_conv_key){conv->pass,
                         conv->x.dtype == LOFT_F64,
                         {window->pad[0], window->pad[1]},
                         {window->stride[0], window->stride[1]},
                         {window->dilation[0], window->dilation[1]},
                         {[LF_X] = {N, x[1] * filters, x[2], x[3]},
                          [LF_W] = {w[0] * filters, w[1], w[2], w[3]},
                          [LF_Y] = {N, y[1] * filters, y[2], y[3]}}};
}

static bool is_packed(const lf_array *image, int lanes, int filters) {
    return (uintptr_t)image->data % LF_CUDNN_ALIGNMENT == 0 && filters == 1 &&
           (lanes == 1 || image->lane_stride == lf_array_count(image));
}

/* Dense in the order lane, N, H, W, C if the lanes share a filter, and else N, H, W, lane, C. */
static lf_array room_for_image(lf_gpu *gpu, const lf_array *image, int lanes, int filters) {
    lf_array room = lf_gpu_scratch(gpu, image, channels_last, lanes);
    if (filters == 1)
        return room;
    room.lane_stride = room.shape[1];
    for (int axis = 0; axis < 4; axis++)
        room.stride[axis] *= axis == 1 ? 1 : lanes;
    return room;
}

static void write_result(lf_gpu *gpu, const lf_conv *conv, const lf_array *from,
                         const lf_array *to) {
    lf_attrs sum = {.map = {LF_MAP_ADD, 1, 1}};
    if (conv->adds)
        lf_gpu_map(gpu, &(lf_launch){LF_KERNEL_MAP, conv->lanes, &sum, {from, to}, {to}});
    else
        lf_gpu_copy(gpu, from, to, conv->lanes);
}

/* cuDNN never writes where an addend lies, so another path can follow a plan that fails. */
static bool run_packed(lf_gpu *gpu, const lf_conv *conv, lf_conv_plan *plan, int filters) {
    int result = conv->pass == LF_KERNEL_CONV_INPUT    ? LF_X
                 : conv->pass == LF_KERNEL_CONV_WEIGHT ? LF_W
                                                       : LF_Y;
    const lf_array *given[] = {[LF_X] = &conv->x, [LF_W] = &conv->w, [LF_Y] = &conv->y};
    lf_array packed[LF_TENSORS];
    for (int id = 0; id < LF_TENSORS; id++) {
        if (id == LF_W)
            packed[id] = lf_gpu_scratch(gpu, given[id], channels_last, filters);
        else if (is_packed(given[id], conv->lanes, filters) && !(id == result && conv->adds))
            packed[id] = *given[id];
        else
            packed[id] = room_for_image(gpu, given[id], conv->lanes, filters);
        if (id != result)
            lf_gpu_copy(gpu, given[id], &packed[id], id == LF_W ? filters : conv->lanes);
    }
    if (!lf_run_plan(gpu, plan, (void *[]){packed[0].data, packed[1].data, packed[2].data}))
        return false;
    write_result(gpu, conv, &packed[result], given[result]);
    return true;
}

bool lf_conv_by_cudnn(lf_gpu *gpu, const lf_conv *conv) {
    int filters = conv->w.lane_stride != 0 ? conv->lanes : 1, kept = gpu->workspace_count;
    lf_conv_key key = key_of(conv, filters);
    lf_conv_plan *plan = gpu->status == LOFT_OK ? lf_find_plan(gpu, &key) : NULL;
    if (!plan || !plan->plan)
        return !plan;
    bool has_run = run_packed(gpu, conv, plan, filters);
    lf_gpu_drop_workspaces(gpu, kept);
    if (!has_run && gpu->status == LOFT_ERROR_MEMORY && gpu->conv_path != LF_CONV_CUDNN)
        gpu->status = LOFT_OK; /* the other paths need less */
    return has_run || gpu->status != LOFT_OK;
}
