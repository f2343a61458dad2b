/* Max and average pools, and their transposes. */
#include "core/backend/pixels.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <string.h>

/* Of the window of `pooled`'s element `at`. */
static lf_reach reach_on(int axis, const lf_window *window, const lf_array *image,
                         const lf_array *pooled, int64_t at) {
    int64_t C = pooled->shape[1], P = pooled->shape[2], Q = pooled->shape[3];
    return lf_reach_of(window, axis, axis == 0 ? at / (Q * C) % P : at / C % Q,
                       image->shape[2 + axis], pooled->shape[2 + axis]);
}

/* The offset in `image` of position r S + s in that window, or -1 if it has no pixel there. */
static int64_t window_offset(const lf_window *window, const lf_array *image, const lf_array *pooled,
                             int64_t at, int64_t position) {
    int64_t C = image->shape[1], H = image->shape[2], W = image->shape[3];
    int64_t n = at / (pooled->shape[2] * pooled->shape[3] * C), c = at % C;
    int64_t r = position / window->size[1], s = position % window->size[1];
    lf_reach down = reach_on(0, window, image, pooled, at);
    lf_reach across = reach_on(1, window, image, pooled, at);
    if (r < down.first || r >= down.end || s < across.first || s >= across.end)
        return -1;
    return ((n * H + down.origin + r) * W + across.origin + s) * C + c;
}

static double divisor_of(const lf_window *window, const lf_array *image, const lf_array *pooled,
                         int64_t at) {
    return (double)(reach_on(0, window, image, pooled, at).counted *
                    reach_on(1, window, image, pooled, at).counted);
}

static int64_t window_area(const lf_window *window) {
    return (int64_t)window->size[0] * window->size[1];
}

/* Likewise for the element's winner, or -1 if it has none. */
static int64_t winner_offset(const lf_launch *launch, const lf_array *image, int64_t at) {
    const lf_array *winners = launch->in[1];
    int64_t winner = lf_get_whole(winners, at);
    if (winners->dtype == LOFT_BOOL && winner == LF_NO_WINNER)
        return -1;
    return window_offset(&launch->attrs->window, image, winners, at, winner);
}

static void clear(const lf_array *image) {
    memset(image->data, 0, (size_t)(lf_array_count(image) * lf_dtype_size(image->dtype)));
}

loft_status lf_reference_max_pool(const lf_launch *launch) {
    const lf_window *window = &launch->attrs->window;
    const lf_array *x = launch->in[0], *y = launch->out[0], *winners = launch->out[1];
    for (int64_t at = 0, count = lf_array_count(y); at < count; at++) {
        double best = -INFINITY;
        int64_t winner = -1;
        for (int64_t position = 0; position < window_area(window); position++) {
            int64_t offset = window_offset(window, x, y, at, position);
            if (offset >= 0 && (winner < 0 || lf_beats(lf_get(x, offset), best))) {
                best = lf_get(x, offset);
                winner = position;
            }
        }
        lf_set(y, at, best);
        if (winners->dtype == LOFT_BOOL)
            ((uint8_t *)winners->data)[at] = (uint8_t)winner;
        else
            lf_set_whole(winners, at, winner);
    }
    return LOFT_OK;
}

loft_status lf_reference_pool_pick(const lf_launch *launch) {
    const lf_array *x = launch->in[0], *out = launch->out[0];
    for (int64_t at = 0, count = lf_array_count(out); at < count; at++) {
        int64_t offset = winner_offset(launch, x, at);
        lf_set(out, at, offset < 0 ? 0 : lf_get(x, offset));
    }
    return LOFT_OK;
}

loft_status lf_reference_unpool(const lf_launch *launch) {
    const lf_array *g = launch->in[0], *out = launch->out[0];
    clear(out);
    for (int64_t at = 0, count = lf_array_count(g); at < count; at++) {
        int64_t offset = winner_offset(launch, out, at);
        if (offset >= 0)
            lf_set(out, offset, lf_get(out, offset) + lf_get(g, at));
    }
    return LOFT_OK;
}

loft_status lf_reference_avg_pool(const lf_launch *launch) {
    const lf_window *window = &launch->attrs->window;
    const lf_array *x = launch->in[0], *out = launch->out[0];
    for (int64_t at = 0, count = lf_array_count(out); at < count; at++) {
        double sum = 0;
        for (int64_t position = 0; position < window_area(window); position++) {
            int64_t offset = window_offset(window, x, out, at, position);
            sum += offset < 0 ? 0 : lf_get(x, offset);
        }
        lf_set(out, at, sum / divisor_of(window, x, out, at));
    }
    return LOFT_OK;
}

loft_status lf_reference_avg_unpool(const lf_launch *launch) {
    const lf_window *window = &launch->attrs->window;
    const lf_array *g = launch->in[0], *out = launch->out[0];
    clear(out);
    for (int64_t at = 0, count = lf_array_count(g); at < count; at++) {
        double share = lf_get(g, at) / divisor_of(window, out, g, at);
        for (int64_t position = 0; position < window_area(window); position++) {
            int64_t offset = window_offset(window, out, g, at, position);
            if (offset >= 0)
                lf_set(out, offset, lf_get(out, offset) + share);
        }
    }
    return LOFT_OK;
}
