#include "cuda/sim/convolution.h"

#include "cuda/sim/counts.h"

#include <stdlib.h>

static int64_t span_of(const sim_tensor *t) {
    int64_t span = 1;
    for (int axis = 0; axis < 5; axis++)
        span += (t->shape[axis] - 1) * t->stride[axis];
    return span;
}

static double get(const sim_tensor *t, int64_t at) {
    return t->is_double ? ((double *)t->data)[at] : ((float *)t->data)[at];
}

static int64_t offset_of(const sim_tensor *t, int64_t a, int64_t b, int64_t c, int64_t d,
                         int64_t e) {
    return a * t->stride[0] + b * t->stride[1] + c * t->stride[2] + d * t->stride[3] +
           e * t->stride[4];
}

/* Sets the indices of element number `index`; false past the last. */
static bool locate(const sim_tensor *t, int64_t index, int64_t *at) {
    for (int axis = 4; axis >= 0; index /= t->shape[axis--])
        at[axis] = index % t->shape[axis];
    return index == 0;
}

/* Each product that the forward pass adds to y joins one element of each tensor. Any pass
 * multiplies two of them, and adds to the third. */
static void add_products(const sim_convolution *c, double *sums) {
    const sim_tensor *t = c->tensors;
    const sim_window *window = &c->window;
    int64_t R = t[W].shape[3], S = t[W].shape[4], first = (c->result + 1) % TENSORS,
            second = (c->result + 2) % TENSORS, y[5];
    for (int64_t index = 0; locate(&t[Y], index, y); index++) {
        for (int64_t tap = 0; tap < R * S; tap++) {
            int64_t h = y[3] * window->stride[0] - window->pad[0] + tap / S * window->dilation[0];
            int64_t w = y[4] * window->stride[1] - window->pad[1] + tap % S * window->dilation[1];
            int64_t own = window->is_flipped ? R * S - 1 - tap : tap;
            if (h < 0 || h >= t[X].shape[3] || w < 0 || w >= t[X].shape[4])
                continue;
            int64_t at[] = {offset_of(&t[X], y[0], y[1], 0, h, w),
                            offset_of(&t[W], y[1], y[2], 0, own / S, own % S),
                            offset_of(&t[Y], y[0], y[1], y[2], y[3], y[4])};
            for (int64_t channel = 0; channel < t[X].shape[2];
                 channel++, at[X] += t[X].stride[2], at[W] += t[W].stride[2])
                sums[at[c->result]] += get(&t[first], at[first]) * get(&t[second], at[second]);
        }
    }
}

static void run_convolution(void *arguments) {
    const sim_convolution *c = arguments;
    const sim_tensor *out = &c->tensors[c->result];
    double *sums = calloc((size_t)span_of(out), sizeof *sums);
    if (!sums)
        sim_defect("the host has no memory");
    add_products(c, sums);
    for (int64_t index = 0, i[5]; locate(out, index, i); index++) {
        int64_t at = offset_of(out, i[0], i[1], i[2], i[3], i[4]);
        double value = c->alpha * sums[at] + (c->beta == 0 ? 0 : c->beta * get(out, at));
        if (out->is_double)
            ((double *)out->data)[at] = value;
        else
            ((float *)out->data)[at] = (float)value;
    }
    free(sums);
}

/* Cuts one of four axes in two, with the groups on the outer one. */
static void split_groups(sim_tensor *t, int axis, int64_t groups) {
    for (int i = 4; i > axis; i--) {
        t->shape[i] = t->shape[i - 1];
        t->stride[i] = t->stride[i - 1];
    }
    t->shape[axis] = groups;
    t->shape[axis + 1] /= groups;
    t->stride[axis] *= t->shape[axis + 1];
}

cudaError_t sim_queue_convolution(cudaStream_t stream, sim_convolution convolution) {
    int64_t groups = convolution.tensors[X].shape[1] / convolution.tensors[W].shape[1];
    for (int i = 0; i < TENSORS; i++) {
        sim_tensor *t = &convolution.tensors[i];
        if (t->rank != 4)
            sim_defect("only tensors of four axes are simulated");
        split_groups(t, i == W ? 0 : 1, groups);
        sim_require_device(t->data, span_of(t) * (t->is_double ? 8 : 4), sim_device_of(stream),
                           "a tensor for cuDNN");
        if ((uintptr_t)t->data % (uintptr_t)t->alignment != 0)
            sim_defect("a tensor for cuDNN is not aligned as was promised");
    }
    loft_sim_counts.convolutions++;
    return sim_queue(stream, run_convolution, &convolution, sizeof convolution, 0);
}
