/* Decoding and resizing one image. */
#ifndef LF_IMAGE_H
#define LF_IMAGE_H

#include "data/support.h"

enum {
    LF_MOST_PIXELS = 1 << 26
};

/* Bytes [height][width][channels], grey or RGB, for free(). */
typedef struct lf_picture {
    int height, width, channels;
    uint8_t *pixels;
} lf_picture;

/* Tells PNG from JPEG by the contents. What is transparent is laid over white. Free the pixels
 * after a failure too. */
bool lf_decode_image(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture);

/* Writes bytes [channels][height][width] as the options say. */
bool lf_fit_image(lf_source source, const lf_picture *picture, const loft_image_options *options,
                  uint8_t *out);

#endif
