/* A convolution in cuDNN's terms. Lanes with their own weights are groups, and lanes that share
 * them are more images. Images stay channels-last; a filter is copied to or from K, R, S, C. */
#include "cuda/cudnn_plan.h"

static void describe(lf_conv_key *key, int id, const int64_t *shape, const int64_t *strides) {
    for (int axis = 0, kept = 0; axis < 5; axis++) {
        if (key->rank == 4 && axis == (id == LF_W ? 0 : 1))
            continue;
        key->shape[id][kept] = shape[axis];
        key->strides[id][kept++] = strides[axis];
    }
}

static void describe_image(lf_conv_key *key, int id, const lf_conv *conv, const lf_array *image,
                           bool lanes_are_groups) {
    int64_t N = image->shape[0], C = image->shape[1], H = image->shape[2], W = image->shape[3];
    int64_t groups = conv->window.groups;
    describe(key, id,
             (int64_t[]){lanes_are_groups ? N : N * conv->lanes,
                         lanes_are_groups ? conv->lanes : groups, C / groups, H, W},
             (int64_t[]){H * W * C, lanes_are_groups ? N * H * W * C : C / groups, 1, W * C, C});
}

static lf_conv_key key_of(const lf_conv *conv, bool lanes_are_groups) {
    const lf_window *window = &conv->window;
    int64_t groups = lanes_are_groups ? conv->lanes : window->groups,
            K = conv->w.shape[0] / window->groups;
    int64_t C = conv->w.shape[1], R = conv->w.shape[2], S = conv->w.shape[3];
    lf_conv_key key = {conv->pass,
                       conv->x.dtype == LOFT_F64,
                       conv->adds && conv->pass != LF_KERNEL_CONV_WEIGHT,
                       groups > 1 ? 5 : 4,
                       {window->pad[0], window->pad[1]},
                       {window->stride[0], window->stride[1]},
                       {window->dilation[0], window->dilation[1]}};
    describe_image(&key, LF_X, conv, &conv->x, lanes_are_groups);
    describe_image(&key, LF_Y, conv, &conv->y, lanes_are_groups);
    describe(&key, LF_W, (int64_t[]){groups, K, C, R, S},
             (int64_t[]){K * R * S * C, R * S * C, 1, S * C, C});
    return key;
}

/* The image itself if it is aligned and its lanes follow one another, and else a copy. */
static lf_array placed(lf_gpu *gpu, const lf_array *image, int lanes, bool is_read) {
    if ((uintptr_t)image->data % LF_CUDNN_ALIGNMENT == 0 &&
        (lanes == 1 || image->lane_stride == lf_array_count(image)))
        return *image;
    lf_array copy = lf_gpu_scratch(gpu, image, (int[]){0, 2, 3, 1}, lanes);
    if (is_read)
        lf_gpu_copy(gpu, image, &copy, lanes);
    return copy;
}

static bool run_at_once(lf_gpu *gpu, const lf_conv *conv, bool lanes_are_groups) {
    lf_conv_key key = key_of(conv, lanes_are_groups);
    const lf_conv_plan *plan = lf_find_plan(gpu, &key);
    if (!plan || !plan->plan)
        return !plan;
    bool of_input = conv->pass == LF_KERNEL_CONV_INPUT,
         of_weight = conv->pass == LF_KERNEL_CONV_WEIGHT;
    int lanes = conv->lanes, filters = lanes_are_groups ? lanes : 1, kept = gpu->workspace_count;
    lf_array x = placed(gpu, &conv->x, lanes, !of_input || conv->adds);
    lf_array y = placed(gpu, &conv->y, lanes, conv->pass != LF_KERNEL_CONV || conv->adds);
    lf_array w = lf_gpu_scratch(gpu, &conv->w, (int[]){0, 2, 3, 1}, filters);
    if (!of_weight)
        lf_gpu_copy(gpu, &conv->w, &w, filters);
    lf_run_plan(gpu, plan, (void *[]){x.data, w.data, y.data});
    if (of_weight)
        lf_gpu_map(gpu,
                   &(lf_launch){LF_KERNEL_MAP,
                                lanes,
                                &(lf_attrs){.map = {conv->adds ? LF_MAP_ADD : LF_MAP_COPY, 1, 1}},
                                {&w, conv->adds ? &conv->w : NULL},
                                {&conv->w}});
    else
        lf_gpu_copy(gpu, of_input ? &x : &y, of_input ? &conv->x : &conv->y, lanes);
    lf_gpu_drop_workspaces(gpu, kept);
    return true;
}

bool lf_conv_by_cudnn(lf_gpu *gpu, const lf_conv *conv) {
    bool has_own_weights = conv->lanes > 1 && conv->w.lane_stride != 0;
    if (!has_own_weights || conv->window.groups == 1)
        return run_at_once(gpu, conv, has_own_weights);
    /* Lanes and groups together are not evenly spaced. All lanes have one plan, or none does. */
    for (int lane = 0; lane < conv->lanes; lane++) {
        lf_conv one = {conv->pass,
                       conv->window,
                       1,
                       conv->adds,
                       lf_moved_by(conv->x, lane * conv->x.lane_stride),
                       lf_moved_by(conv->w, lane * conv->w.lane_stride),
                       lf_moved_by(conv->y, lane * conv->y.lane_stride)};
        if (!run_at_once(gpu, &one, false))
            return false;
    }
    return true;
}
