/* Decoding an image: telling PNG from JPEG, and making the picture opaque and upright. */
#include "data/image/image.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool is_png(const uint8_t *bytes, size_t size) {
    return size >= 8 && !memcmp(bytes, "\x89PNG\r\n\x1A\n", 8);
}

bool lf_is_image(const uint8_t *bytes, size_t size) {
    return is_png(bytes, size) || (size >= 3 && !memcmp(bytes, "\xFF\xD8\xFF", 3));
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
    if (!lf_is_image(bytes, size))
        return LF_REFUSE(source, FORMAT, size ? "it is not a PNG or a JPEG" : "it is empty");
    bool is_decoded = is_png(bytes, size) ? lf_decode_png(source, bytes, size, picture)
                                          : lf_decode_jpeg(source, bytes, size, picture);
    if (!is_decoded)
        return false;
    if (picture->channels % 2 == 0)
        fold_last_channel(picture, is_png(bytes, size));
    return set_upright(source, picture);
}
