/* Writing images and archives in the many ways that users have them, and loading them. */
#ifndef TESTS_WRITERS_H
#define TESTS_WRITERS_H

#include "loft/data.h"
#include "support/pictures.h"

#include <jpeglib.h>

/* For more cases, if it lies beside the project. */
#define SHARED_DATA SOURCE_DIR "/../shared/data"

/* Grey, and resized unless `side` is 0. */
loft_dataset *load(const char *path, int side);

/* A class's images, from 0 to 255. */
loft_tensor bytes_of(const loft_dataset *set, int64_t class_number);

/* Loads one-pixel images, and gives a line for each class: its name, its split if it has one, and
 * each file with its grey. The text lasts until the next call. */
const char *describe(const char *path);

void write_text(const char *path, const char *text);
void write_dot(const char *path, int grey);

/* Packs files in this order, in the format that the path's extension names. Links stay links.
 * `options` are libarchive's. */
void write_archive(const char *path, const char *const *names, int count, const char *options);

typedef struct png_form {
    int type, depth;
    bool is_interlaced;
    double gamma;        /* 0 for none */
    bool is_black_clear; /* through a tRNS chunk */
    const char *exif;    /* EXIF_BYTES of them */
} png_form;

/* `samples` has a byte for each of the type's channels, which is scaled to the depth. A palette
 * goes from black to white. */
void write_png_as(const char *path, png_form form, int height, int width, const uint8_t *samples);

typedef struct jpeg_form {
    J_COLOR_SPACE stored; /* grey, RGB or YCbCr from 1 or 3 samples; CMYK or YCCK from 4 */
    bool is_progressive;
    const char *exif;
} jpeg_form;

void write_jpeg(const char *path, jpeg_form form, int height, int width, const uint8_t *samples);

enum {
    EXIF_BYTES = 38
};

/* A TIFF directory with a width and an orientation. It lasts until the next call. */
const char *exif_with(int orientation, bool is_big_endian);

#endif
