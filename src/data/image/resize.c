/* Resizing with a three-lobed Lanczos filter, which widens with the scale. To give Pillow's bytes,
 * weights are fixed-point, and rows are resized and rounded before columns are. */
#include "data/image/image.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum {
    LOBES = 3,
    FRACTION_BITS = 22,
    HALF = 1 << (FRACTION_BITS - 1)
};

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return fabs(x) < LOBES ? sinc(x) * sinc(x / LOBES) : 0;
}

static bool prepare(lf_source source, lf_filter *filter, int size, int new_size) {
    if (filter->rows && filter->size == size && filter->new_size == new_size)
        return true;
    double scale = (double)size / new_size, width = fmax(scale, 1);
    double reach = size == new_size ? 0.5 : LOBES * width;
    int stride = 2 + 2 * (int)ceil(reach) + 1;
    free(filter->rows);
    *filter =
        (lf_filter){size, new_size, stride,
                    lf_data_allocate(source, (size_t)new_size * (size_t)stride, sizeof(int32_t))};
    for (int i = 0; filter->rows && i < new_size; i++) {
        int32_t *row = filter->rows + (ptrdiff_t)i * stride;
        double centre = (i + 0.5) * scale, total = 0;
        int first = (int)fmax(0, centre - reach + 0.5);
        int taps = (int)fmin(size, centre + reach + 0.5) - first;
        assert(2 + taps <= stride);
        row[0] = first;
        row[1] = taps;
        for (int tap = 0; tap < taps; tap++)
            total += lanczos((first + tap - centre + 0.5) / width);
        for (int tap = 0; tap < taps; tap++)
            row[2 + tap] = (int32_t)lround(lanczos((first + tap - centre + 0.5) / width) / total *
                                           (1 << FRACTION_BITS));
    }
    return filter->rows;
}

void lf_resizer_free(const lf_resizer *resizer) {
    free(resizer->across.rows);
    free(resizer->down.rows);
}

static uint8_t to_byte(int32_t fixed_point) {
    if (fixed_point < 0)
        return 0;
    int32_t whole = fixed_point >> FRACTION_BITS;
    return whole > 255 ? 255 : (uint8_t)whole;
}

/* Resizes a line of bytes, and writes the results `step` apart. */
static void resample(uint8_t *restrict to, int64_t step, const uint8_t *restrict line,
                     const lf_filter *filter) {
    const int32_t *row = filter->rows;
    for (int i = 0; i < filter->new_size; i++, row += filter->stride) {
        const uint8_t *from = line + row[0];
        int32_t sum = HALF;
        for (int tap = 0; tap < row[1]; tap++)
            sum += row[2 + tap] * from[tap];
        to[i * step] = to_byte(sum);
    }
}

/* One channel of a row. Grey is ITU-R 601's luma. */
static const uint8_t *line_of(uint8_t *restrict line, const lf_picture *picture, int64_t row,
                              int channel, int channels) {
    const uint8_t *at = picture->pixels + row * picture->width * picture->channels;
    if (picture->channels == 1)
        return at;
    for (int column = 0; column < picture->width; column++, at += 3)
        line[column] =
            channels == 3 ? at[channel]
                          : (uint8_t)((19595 * at[0] + 38470 * at[1] + 7471 * at[2] + 32768) >> 16);
    return line;
}

bool lf_fit_image(lf_source source, lf_resizer *resizer, const lf_picture *picture,
                  const loft_image_options *options, uint8_t *out) {
    int64_t H = picture->height, W = picture->width, P = options->height, Q = options->width;
    uint8_t *columns = lf_data_allocate(source, (size_t)(Q * H + W), 1); /* [Q][H], and a line */
    bool fine = columns && prepare(source, &resizer->across, (int)W, (int)Q) &&
                prepare(source, &resizer->down, (int)H, (int)P);
    for (int channel = 0; fine && channel < options->channels; channel++) {
        for (int64_t row = 0; row < H && channel < picture->channels; row++)
            resample(columns + row, H,
                     line_of(columns + Q * H, picture, row, channel, options->channels),
                     &resizer->across);
        for (int64_t column = 0; column < Q; column++)
            resample(out + channel * P * Q + column, Q, columns + column * H, &resizer->down);
    }
    for (int64_t i = 0; fine && options->invert && i < options->channels * P * Q; i++)
        out[i] ^= 255;
    free(columns);
    return fine;
}
