/* Decoding and resizing one image. */
#ifndef LF_IMAGE_H
#define LF_IMAGE_H

#include "data/io/support.h"

#define LF_IMAGE_LIMITS "2^26 pixels, and 65535 a side"

static inline bool lf_is_image_size(int64_t height, int64_t width) {
    return height > 0 && width > 0 && height <= UINT16_MAX && width <= UINT16_MAX &&
           height * width <= 1 << 26;
}

/* Bytes [height][width][channels], for free(). */
typedef struct lf_picture {
    int height, width, channels;
    uint8_t *pixels;
    int orientation; /* as in EXIF: 2 to 8 are the ways to be mirrored and turned */
} lf_picture;

enum {
    LF_SIGNATURE_BYTES = 12
};

/* Whether the bytes start as an image does, in a format that loft can decode or not. */
bool lf_is_image(const uint8_t *bytes, size_t size);

/* Gives an upright picture, grey or RGB. What is transparent is laid over white. Free the pixels
 * after a failure too. */
bool lf_decode_image(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture);

/* Its parts. The first two give the picture as it is stored, with an alpha or the inverted black of
 * Adobe's CMYK as a last channel. */
bool lf_decode_png(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture);
bool lf_decode_jpeg(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture);
bool lf_room_for_picture(lf_source source, lf_picture *picture, int64_t height, int64_t width,
                         int channels);

/* From a TIFF header and what follows it; 0 if they give none. */
int lf_exif_orientation(const uint8_t *tiff, size_t size);

/* From an XMP packet, and from EXIF in hexadecimal, as ImageMagick puts it in a PNG's text. */
int lf_xmp_orientation(const char *packet, size_t size);
int lf_raw_profile_orientation(const char *text, size_t size);

/* The weights that resize one axis. */
typedef struct lf_filter {
    int size, new_size, stride;
    int32_t *rows; /* [new_size][stride]: the first tap, the number of taps, and their weights */
} lf_filter;

/* Holds the filters of the last image for the next. Start it as zero. */
typedef struct lf_resizer {
    lf_filter across, down;
} lf_resizer;

void lf_resizer_free(const lf_resizer *resizer);

/* Writes bytes [channels][height][width] as the options say. */
bool lf_fit_image(lf_source source, lf_resizer *resizer, const lf_picture *picture,
                  const loft_image_options *options, uint8_t *out);

#endif
