#include "common/pixels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

pixel_range range_of(const example_set *set) {
    if (set->source->bytes)
        return (pixel_range){0, 255};
    int64_t size = example_size(set);
    float low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < set->count; i++) {
        const float *image = set->source->numbers + set->members[i] * size;
        for (int64_t p = 0; p < size; p++) {
            if (!isfinite(image[p])) {
                loft_fail(LOFT_ERROR_FORMAT, "--data", "%s has a pixel that is not finite",
                          place_of(set, i).text);
                return (pixel_range){0, 1};
            }
            low = fminf(low, image[p]);
            high = fmaxf(high, image[p]);
        }
    }
    if (low >= 0 && high <= 255)
        return (pixel_range){0, high > 1 ? 255 : 1};
    return (pixel_range){low, high > low ? high : (double)low + fabsf(low)};
}

bool is_grey(const example_set *set) {
    const loft_labelled *source = set->source;
    if (source->shape.at[0] == 1 || !source->bytes)
        return source->shape.at[0] == 1;
    int64_t plane = example_size(set) / 3;
    for (int64_t i = 0; i < set->count; i++) {
        const uint8_t *image = source->bytes + set->members[i] * 3 * plane;
        if (memcmp(image, image + plane, 2 * (size_t)plane) != 0)
            return false;
    }
    return true;
}

/* The centres of `count` pixels that share an axis of length 1. */
static loft_tensor centres(int64_t count) {
    return loft_div_scalar(loft_add_scalar(loft_cast(loft_arange(count), LOFT_F32), 0.5),
                           (double)count);
}

/* [from, to]: a triangle filter, as wide as the larger of the two kinds of pixel. */
static loft_tensor resizing(int64_t from, int64_t to) {
    loft_tensor apart = loft_abs(loft_sub(loft_unsqueeze(centres(from), 1), centres(to)));
    double pixels = (double)(from < to ? from : to);
    loft_tensor weights = loft_relu(loft_add_scalar(loft_mul_scalar(apart, -pixels), 1));
    return loft_div(weights, loft_sum_over(weights, LOFT_DIMS(0), true));
}

loft_tensor take_pixels(const example_set *set, int64_t first, int64_t count, pixel_range range,
                        loft_dims shape) {
    int64_t size = example_size(set);
    float *pixels = allocate(count * size, sizeof *pixels);
    if (!pixels)
        return LOFT_NONE;
    for (int64_t i = 0; i < count; i++)
        for (int64_t p = 0; p < size; p++)
            pixels[i * size + p] =
                (float)((element_of(set, set->members[first + i] * size + p) - range.low) /
                        (range.high - range.low));
    LOFT_SCOPE(fitting);
    const int64_t *own = set->source->shape.at;
    loft_tensor x = loft_from_data(LOFT_F32, LOFT_DIMS(count, own[0], own[1], own[2]), pixels);
    free(pixels);
    if (own[0] > shape.at[0])
        x = loft_mean_over(x, LOFT_DIMS(1), true);
    if (own[2] != shape.at[2])
        x = loft_matmul(x, resizing(own[2], shape.at[2]));
    if (own[1] != shape.at[1])
        x = loft_transpose(loft_matmul(loft_transpose(x, 2, 3), resizing(own[1], shape.at[1])), 2,
                           3);
    return loft_yield(loft_expand(x, LOFT_DIMS(count, shape.at[0], -1, -1)));
}
