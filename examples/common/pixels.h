/* A set's images at a model's size, from 0 to 1. Failures are recorded as loft's errors. */
#ifndef EXAMPLES_PIXELS_H
#define EXAMPLES_PIXELS_H

#include "common/sets.h"

/* The elements that stand for black and for white. */
typedef struct pixel_range {
    double low, high;
} pixel_range;

/* 0 to 1 or 0 to 255 if the elements fit those, and else their own least and greatest. Fails for
 * one that is not finite. */
pixel_range range_of(const example_set *set);

static inline bool is_usual_range(pixel_range range) {
    return range.low == 0 && (range.high == 1 || range.high == 255);
}

/* Whether it has one channel, or three that are equal. */
bool is_grey(const example_set *set);

/* `count` examples from `first` on, as float32 [count, C, H, W] for a `shape` [C, H, W]. */
loft_tensor take_pixels(const example_set *set, int64_t first, int64_t count, pixel_range range,
                        loft_dims shape);

#endif
