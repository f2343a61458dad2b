#include "data/image.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need FILE and size_t. */
#include <jpeglib.h>
#include <png.h>

#include <jerror.h>

static bool make_room(lf_source source, lf_picture *picture, uint32_t height, uint32_t width,
                      int channels) {
    if ((uint64_t)height * width > LF_MOST_PIXELS)
        return LF_REFUSE(source, FORMAT, "%u x %u is over the limit of 2^26 pixels", width, height);
    *picture = (lf_picture){(int)height, (int)width, channels,
                            lf_data_allocate(source, (size_t)height * width, (size_t)channels)};
    return picture->pixels;
}

/* Drops the last channel: an alpha, or the inverted black of Adobe's CMYK. */
static void fold_last_channel(lf_picture *picture, bool is_alpha) {
    int kept = --picture->channels;
    for (int64_t i = 0; i < (int64_t)picture->height * picture->width; i++) {
        const uint8_t *from = picture->pixels + i * (kept + 1);
        for (int c = 0, last = from[kept]; c < kept; c++)
            picture->pixels[i * kept + c] =
                (uint8_t)((from[c] * last + 127) / 255 + (is_alpha ? 255 - last : 0));
    }
}

static bool decode_png(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    png_image png = {.version = PNG_IMAGE_VERSION};
    bool fine = png_image_begin_read_from_memory(&png, bytes, size);
    png.format &= PNG_FORMAT_FLAG_COLOR | PNG_FORMAT_FLAG_ALPHA;
    png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB; /* so that 16 bits read as 8 do */
    fine =
        fine &&
        make_room(source, picture, png.height, png.width, PNG_IMAGE_SAMPLE_CHANNELS(png.format)) &&
        png_image_finish_read(&png, NULL, picture->pixels, 0, NULL);
    if (fine && png.format & PNG_FORMAT_FLAG_ALPHA)
        fold_last_channel(picture, true);
    png_image_free(&png);
    return fine || LF_REFUSE(source, FORMAT, "the PNG is damaged: %s", png.message);
}

/* libjpeg can report an error only by not returning. The jump stays within this file. */
typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} jpeg_reader;

static void escape(j_common_ptr jpeg) {
    longjmp(((jpeg_reader *)jpeg)->escape, 1);
}

/* After these warnings libjpeg would make up the missing pixels. */
static void escape_if_cut_short(j_common_ptr jpeg, int level) {
    if (level < 0 &&
        (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        escape(jpeg);
}

static bool read_jpeg(lf_source source, jpeg_reader *reader, const uint8_t *bytes, size_t size,
                      lf_picture *picture) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, bytes, size);
    jpeg_read_header(jpeg, TRUE);
    jpeg_calc_output_dimensions(jpeg);
    if (jpeg->output_components == 2 || jpeg->output_components > 4)
        return LF_REFUSE(source, FORMAT, "the JPEG has %d channels", jpeg->output_components);
    if (!make_room(source, picture, jpeg->output_height, jpeg->output_width,
                   jpeg->output_components))
        return false;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = picture->pixels + (size_t)jpeg->output_scanline * jpeg->output_width *
                                             (size_t)picture->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (picture->channels == 4)
        fold_last_channel(picture, false);
    return true;
}

static bool guard_jpeg(lf_source source, jpeg_reader *reader, const uint8_t *bytes, size_t size,
                       lf_picture *picture) {
    if (!setjmp(reader->escape))
        return read_jpeg(source, reader, bytes, size, picture);
    char message[JMSG_LENGTH_MAX];
    reader->errors.format_message((j_common_ptr)&reader->jpeg, message);
    return LF_REFUSE(source, FORMAT, "the JPEG is damaged: %s", message);
}

bool lf_decode_image(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    *picture = (lf_picture){0};
    if (size >= 8 && png_sig_cmp(bytes, 0, 8) == 0)
        return decode_png(source, bytes, size, picture);
    if (size < 2 || memcmp(bytes, "\xFF\xD8", 2) != 0)
        return LF_REFUSE(source, FORMAT, "it is not a PNG or a JPEG");
    jpeg_reader reader = {0};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = escape;
    reader.errors.emit_message = escape_if_cut_short;
    bool fine = guard_jpeg(source, &reader, bytes, size, picture);
    jpeg_destroy_decompress(&reader.jpeg);
    return fine;
}
