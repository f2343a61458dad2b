/* What PNG and JPEG share: telling them apart, the last channel, and EXIF's orientation. */
#include "data/image.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool is_png(const uint8_t *bytes, size_t size) {
    return size >= 8 && !memcmp(bytes, "\x89PNG\r\n\x1A\n", 8);
}

bool lf_is_image(const uint8_t *bytes, size_t size) {
    return is_png(bytes, size) || (size >= 3 && !memcmp(bytes, "\xFF\xD8\xFF", 3));
}

bool lf_room_for_picture(lf_source source, lf_picture *picture, int64_t height, int64_t width,
                         int channels) {
    if (!lf_is_image_size(height, width))
        return LF_REFUSE(source, FORMAT,
                         "%" PRId64 " x %" PRId64 " is over the limit of " LF_IMAGE_LIMITS, width,
                         height);
    *picture = (lf_picture){(int)height, (int)width, channels,
                            lf_data_allocate(source, (size_t)(height * width), (size_t)channels)};
    return picture->pixels;
}

static void fold_last_channel(lf_picture *picture, bool is_alpha) {
    int kept = --picture->channels;
    for (int64_t i = 0; i < (int64_t)picture->height * picture->width; i++) {
        const uint8_t *from = picture->pixels + i * (kept + 1);
        for (int c = 0, last = from[kept]; c < kept; c++)
            picture->pixels[i * kept + c] =
                (uint8_t)((from[c] * last + 127) / 255 + (is_alpha ? 255 - last : 0));
    }
}

/* A TIFF starts with "II" if it is little-endian. What lies outside it reads as 0. */
static size_t number_at(const uint8_t *tiff, size_t size, size_t place, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && place + bytes <= size; i++)
        number = number << 8 | tiff[place + (tiff[0] == 'I' ? bytes - 1 - i : i)];
    return number;
}

/* The first directory is a count, and entries of 12 bytes: a tag, a type, a count and a value. */
int lf_exif_orientation(const uint8_t *tiff, size_t size) {
    enum {
        ORIENTATION_TAG = 0x112,
        LONG_TYPE = 4
    };
    if (number_at(tiff, size, 2, 2) != 42)
        return 0;
    size_t directory = number_at(tiff, size, 4, 4);
    for (size_t i = 0; i < number_at(tiff, size, directory, 2); i++) {
        size_t entry = directory + 2 + 12 * i;
        if (number_at(tiff, size, entry, 2) != ORIENTATION_TAG)
            continue;
        size_t value = number_at(tiff, size, entry + 8,
                                 number_at(tiff, size, entry + 2, 2) == LONG_TYPE ? 4 : 2);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

static bool set_upright(lf_source source, lf_picture *picture) {
    const lf_picture stored = *picture;
    int64_t H = stored.height, W = stored.width, C = stored.channels, way = stored.orientation - 1;
    if (way < 1)
        return true;
    /* Where the upright picture's first pixel is stored, and the steps to its neighbours. */
    const int64_t corner[] = {0, W - 1, H * W - 1, (H - 1) * W, 0, (H - 1) * W, H * W - 1, W - 1},
                  down[] = {W, W, -W, -W, 1, 1, -1, -1}, right[] = {1, -1, -1, 1, W, -W, -W, W};
    bool fine = lf_room_for_picture(source, picture, way < 4 ? H : W, way < 4 ? W : H, (int)C);
    uint8_t *out = picture->pixels;
    for (int64_t row = 0; fine && row < picture->height; row++)
        for (int64_t column = 0; column < picture->width; column++)
            for (int64_t c = 0; c < C; c++)
                *out++ =
                    stored.pixels[(corner[way] + row * down[way] + column * right[way]) * C + c];
    if (stored.pixels != picture->pixels)
        free(stored.pixels);
    return fine;
}

bool lf_decode_image(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    *picture = (lf_picture){0};
    if (!lf_is_image(bytes, size))
        return LF_REFUSE(source, FORMAT, size ? "it is not a PNG or a JPEG" : "it is empty");
    if (!(is_png(bytes, size) ? lf_decode_png : lf_decode_jpeg)(source, bytes, size, picture))
        return false;
    if (picture->channels % 2 == 0)
        fold_last_channel(picture, is_png(bytes, size));
    return set_upright(source, picture);
}
