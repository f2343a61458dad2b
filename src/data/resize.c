/* Resizing with a three-lobed Lanczos filter, which widens with the scale, as Pillow's does. */
#include "data/image.h"

#include <math.h>
#include <stdlib.h>

enum {
    LOBES = 3
};

static double lanczos(double x) {
    x *= M_PI;
    return x == 0 ? 1 : fabs(x) >= LOBES * M_PI ? 0 : LOBES * sin(x) * sin(x / LOBES) / (x * x);
}

/* from [size][across] -> to [across][new_size], rounded to bytes: one axis, and a transpose. */
static void resample(float *restrict to, const float *restrict from, int64_t size, int64_t new_size,
                     int64_t across, float *restrict sums) {
    double scale = (double)size / (double)new_size, width = fmax(scale, 1);
    for (int64_t i = 0; i < new_size; i++) {
        double centre = ((double)i + 0.5) * scale, total = 0;
        int64_t first = (int64_t)fmax(0, centre - LOBES * width + 0.5);
        int64_t end = (int64_t)fmin((double)size, centre + LOBES * width + 0.5);
        for (int64_t j = 0; j < across; j++)
            sums[j] = 0;
        for (int64_t tap = first; tap < end; tap++) {
            float weight = (float)lanczos(((double)tap + 0.5 - centre) / width);
            total += weight;
            for (int64_t j = 0; j < across; j++)
                sums[j] += weight * from[tap * across + j];
        }
        for (int64_t j = 0; j < across; j++) {
            float value = sums[j] / (float)total + 0.5F;
            to[j * new_size + i] = value < 0 ? 0 : value > 255 ? 255 : (float)(int)value;
        }
    }
}

/* Grey is ITU-R 601's luma. */
static float channel_at(const lf_picture *picture, int64_t pixel, int channel, int channels) {
    const uint8_t *at = picture->pixels + pixel * picture->channels;
    if (picture->channels == 1 || channels == 3)
        return at[picture->channels == 1 ? 0 : channel];
    return floorf(0.299F * (float)at[0] + 0.587F * (float)at[1] + 0.114F * (float)at[2] + 0.5F);
}

bool lf_fit_image(lf_source source, const lf_picture *picture, const loft_image_options *options,
                  uint8_t *out) {
    int64_t H = picture->height, W = picture->width, P = options->height, Q = options->width;
    float *columns =
        lf_data_allocate(source, (size_t)(W * H + H * Q + Q * P + H + Q), sizeof(float));
    if (!columns)
        return false;
    float *narrow = columns + W * H, *result = narrow + H * Q, *sums = result + Q * P;
    for (int channel = 0; channel < options->channels; channel++) {
        for (int64_t row = 0; row < H; row++)
            for (int64_t column = 0; column < W; column++)
                columns[column * H + row] =
                    channel_at(picture, row * W + column, channel, options->channels);
        resample(narrow, columns, W, Q, H, sums);
        resample(result, narrow, H, P, Q, sums);
        for (int64_t row = 0; row < P; row++)
            for (int64_t column = 0; column < Q; column++)
                *out++ = (uint8_t)result[column * P + row] ^ (options->invert ? 255 : 0);
    }
    free(columns);
    return true;
}
