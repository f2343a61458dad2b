#ifndef TESTS_PICTURES_H
#define TESTS_PICTURES_H

#include "support/files.h"

#include <png.h>

/* `format` is one of libpng's, such as PNG_FORMAT_GRAY. */
static inline void write_png(const char *path, unsigned format, unsigned height, unsigned width,
                             const void *pixels) {
    png_image png = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = format};
    write_bytes(path, "", 0);
    ck_assert_msg(png_image_write_to_file(&png, path, 0, pixels, 0, NULL), "%s", png.message);
}

#endif
