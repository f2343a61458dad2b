/* Which pixels a pool or a sample reads, along one axis of an image. Every back end finds them so.
 */
#ifndef LF_PIXELS_H
#define LF_PIXELS_H

#include "core/backend/scalar.h"

/* A pool's window. Its position i is the pixel origin + i, and those in [first, end) lie in the
 * image. An average divides by `counted`. */
typedef struct lf_reach {
    int64_t origin, first, end, counted;
} lf_reach;

/* Of window number `output`, where `outputs` windows lie over `pixels` pixels. */
LF_ANYWHERE lf_reach lf_reach_of(const lf_window *window, int axis, int64_t output, int64_t pixels,
                                 int64_t outputs) {
    if (window->adapts) {
        int64_t origin = output * pixels / outputs;
        int64_t size = ((output + 1) * pixels + outputs - 1) / outputs - origin;
        lf_reach share = {origin, 0, size, size};
        return share;
    }
    int64_t size = window->size[axis], origin = output * window->stride[axis] - window->pad[axis];
    int64_t room = pixels - origin, padded_room = room + window->pad[axis];
    lf_reach reach = {origin, origin < 0 ? -origin : 0, size < room ? size : room,
                      size < padded_room ? size : padded_room};
    if (window->skips_pad)
        reach.counted = reach.end - reach.first;
    return reach;
}

/* The pixels that a sample reads, with -1 for none, and their weights. */
typedef struct lf_taps {
    int64_t pixel[2];
    double weight[2];
} lf_taps;

/* Where a coordinate lies, in pixels, and how fast that place moves with it. */
typedef struct lf_place {
    double at, slope;
} lf_place;

/* A place on the border has no slope, as in PyTorch. */
LF_ANYWHERE lf_place lf_place_of(const lf_sample_attrs *sample, int axis, double coordinate,
                                 double last) {
    lf_place place = {0, sample->scale[axis]};
    if (sample->outside == LF_REFLECTION && fabs(coordinate) > 1) {
        double phase = coordinate + 1 - 4 * floor((coordinate + 1) / 4);
        coordinate = phase <= 2 ? phase - 1 : 3 - phase;
        place.slope = phase <= 2 ? place.slope : -place.slope;
    }
    place.at = (coordinate + sample->shift) * sample->scale[axis] + sample->offset;
    if (sample->outside != LF_ZEROS && (place.at <= 0 || place.at >= last)) {
        place.at = place.at <= 0 ? 0 : last;
        place.slope = 0;
    }
    return place;
}

/* A coordinate that is NaN gives the first pixel that weight. */
LF_ANYWHERE lf_taps lf_taps_of(const lf_sample_attrs *sample, int axis, double coordinate,
                               int64_t pixels) {
    lf_place place = lf_place_of(sample, axis, coordinate, (double)(pixels - 1));
    if (!(place.at >= -1 && place.at < (double)pixels)) {
        lf_taps none = {{isnan(place.at) ? 0 : -1, -1}, {place.at, 0}};
        return none;
    }
    if (sample->nearest) {
        int64_t pixel = (int64_t)rint(place.at);
        lf_taps one = {{pixel < pixels ? pixel : -1, -1}, {1, 0}};
        return one;
    }
    double before = floor(place.at), share = place.at - before;
    int64_t pixel = (int64_t)before;
    lf_taps two = {{pixel, pixel + 1 < pixels ? pixel + 1 : -1},
                   {sample->slope[axis] ? -place.slope : 1 - share,
                    sample->slope[axis] ? place.slope : share}};
    return two;
}

#endif
