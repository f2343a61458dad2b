/* Reading an image between its pixels, and the transpose of that. */
#include "core/backend/pixels.h"
#include "cpu/reference/elements.h"
#include "cpu/reference/kernels.h"

#include <string.h>

/* Of the samples' element under the cursor. */
static lf_taps taps_on(int axis, const lf_launch *launch, const lf_array *image,
                       const lf_cursor *at) {
    const lf_array *coordinates = launch->in[1 + axis];
    lf_cursor pixel = {3, .index = {at->index[0], at->index[2], at->index[3]}};
    return lf_taps_of(&launch->attrs->sample, axis,
                      lf_get(coordinates, lf_offset(coordinates, &pixel)), image->shape[2 + axis]);
}

loft_status lf_reference_sample(const lf_launch *launch) {
    bool spreads = launch->kernel == LF_KERNEL_UNSAMPLE;
    const lf_array *image = spreads ? launch->out[0] : launch->in[0];
    const lf_array *samples = spreads ? launch->in[0] : launch->out[0];
    if (spreads)
        memset(image->data, 0, (size_t)(lf_array_count(image) * lf_dtype_size(image->dtype)));
    lf_cursor at = lf_cursor_over(samples);
    for (int64_t left = lf_array_count(samples); left > 0; left--, lf_advance(&at)) {
        lf_taps down = taps_on(0, launch, image, &at), across = taps_on(1, launch, image, &at);
        int64_t own = lf_offset(samples, &at);
        double sum = 0;
        for (int corner = 0; corner < 4; corner++) {
            lf_cursor tap = at;
            tap.index[2] = down.pixel[corner / 2];
            tap.index[3] = across.pixel[corner % 2];
            if (tap.index[2] < 0 || tap.index[3] < 0)
                continue;
            double weight = down.weight[corner / 2] * across.weight[corner % 2];
            int64_t pixel = lf_offset(image, &tap);
            if (spreads)
                lf_set(image, pixel, lf_get(image, pixel) + weight * lf_get(samples, own));
            else
                sum += weight * lf_get(image, pixel);
        }
        if (!spreads)
            lf_set(samples, own, sum);
    }
    return LOFT_OK;
}
