/* Decoding an image: telling PNG from JPEG, and making the picture opaque and upright. */
#include "data/image/image.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool is_png(const uint8_t *bytes, size_t size) {
    return size >= 8 && !memcmp(bytes, "\x89PNG\r\n\x1A\n", 8);
}

static bool is_jpeg(const uint8_t *bytes, size_t size) {
    return size >= 3 && !memcmp(bytes, "\xFF\xD8\xFF", 3);
}

/* The name of a format that loft cannot decode; or null. */
static const char *other_format(const uint8_t *bytes, size_t size) {
    static const struct {
        size_t place, length;
        const char *signature, *name;
    } formats[] = {{8, 4, "WEBP", "WebP"},     {0, 6, "GIF87a", "GIF"},
                   {0, 6, "GIF89a", "GIF"},    {0, 4, "II*\0", "TIFF"},
                   {0, 4, "MM\0*", "TIFF"},    {4, 7, "ftyphei", "HEIC"},
                   {4, 8, "ftypmif1", "HEIC"}, {4, 8, "ftypavif", "AVIF"},
                   {4, 4, "JXL ", "JPEG XL"},  {4, 6, "jP  \r\n", "JPEG 2000"}};
    if (size < LF_SIGNATURE_BYTES)
        return NULL;
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (!memcmp(bytes + formats[i].place, formats[i].signature, formats[i].length))
            return formats[i].name;
    return !memcmp(bytes, "BM", 2) && !memcmp(bytes + 6, "\0\0\0\0", 4) ? "BMP" : NULL;
}

bool lf_is_image(const uint8_t *bytes, size_t size) {
    return is_png(bytes, size) || is_jpeg(bytes, size) || other_format(bytes, size);
}

/* Multiplies the other channels by the last, and drops it. An alpha also lets white through. */
static void fold_last_channel(lf_picture *picture, bool is_alpha) {
    int kept = picture->channels - 1;
    for (int64_t i = 0; i < (int64_t)picture->height * picture->width; i++) {
        const uint8_t *from = picture->pixels + i * picture->channels;
        int last = from[kept], white = is_alpha ? 255 - last : 0;
        for (int c = 0; c < kept; c++)
            picture->pixels[i * kept + c] = (uint8_t)((from[c] * last + 127) / 255 + white);
    }
    picture->channels = kept;
}

static bool set_upright(lf_source source, lf_picture *picture) {
    assert(picture->orientation >= 0 && picture->orientation <= 8);
    if (picture->orientation < 2)
        return true;
    int64_t H = picture->height, W = picture->width, C = picture->channels;
    /* Where the upright picture's first pixel is stored, and the steps to its neighbours. */
    const struct {
        int64_t corner, down, right;
    } ways[] = {[2] = {W - 1, W, -1}, [3] = {H * W - 1, -W, -1},  [4] = {(H - 1) * W, -W, 1},
                [5] = {0, 1, W},      [6] = {(H - 1) * W, 1, -W}, [7] = {H * W - 1, -1, -W},
                [8] = {W - 1, -1, W}},
      *way = &ways[picture->orientation];
    bool swaps_axes = picture->orientation >= 5;
    lf_picture upright;
    if (!lf_room_for_picture(source, &upright, swaps_axes ? W : H, swaps_axes ? H : W, (int)C))
        return false;
    uint8_t *out = upright.pixels;
    for (int64_t row = 0; row < upright.height; row++) {
        for (int64_t column = 0; column < upright.width; column++) {
            int64_t stored = way->corner + row * way->down + column * way->right;
            for (int64_t c = 0; c < C; c++)
                *out++ = picture->pixels[stored * C + c];
        }
    }
    free(picture->pixels);
    *picture = upright;
    return true;
}

bool lf_decode_image(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    *picture = (lf_picture){0};
    if (!is_png(bytes, size) && !is_jpeg(bytes, size)) {
        const char *format = other_format(bytes, size);
        return LF_REFUSE(source, FORMAT, "%s%s%s",
                         size ? "it is not a PNG or a JPEG" : "it is empty", format ? ", but " : "",
                         format ? format : "");
    }
    if (is_png(bytes, size) && size >= 16 && !memcmp(bytes + 12, "CgBI", 4))
        return LF_REFUSE(source, FORMAT, "it is Apple's variant of PNG: convert it");
    bool is_decoded = is_png(bytes, size) ? lf_decode_png(source, bytes, size, picture)
                                          : lf_decode_jpeg(source, bytes, size, picture);
    if (!is_decoded)
        return false;
    if (picture->channels % 2 == 0)
        fold_last_channel(picture, is_png(bytes, size));
    return set_upright(source, picture);
}
