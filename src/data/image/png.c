/* PNG, as Pillow reads it: gamma and colour profiles are ignored, and 16 bits keep their upper 8.
 * libpng can report an error only by not returning. The jump stays within this file. */
#include "data/image/image.h"

#include <png.h>
#include <string.h>

typedef struct png_reader {
    lf_source source;
    const uint8_t *next, *end;
    png_structp png;
    png_infop info;
} png_reader;

static void escape(png_structp png, const char *message) {
    const png_reader *reader = png_get_error_ptr(png);
    LF_REFUSE(reader->source, FORMAT, "the PNG is damaged: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void supply(png_structp png, png_bytep bytes, size_t size) {
    png_reader *reader = png_get_io_ptr(png);
    if (size > (size_t)(reader->end - reader->next))
        png_error(png, "it is cut short");
    memcpy(bytes, reader->next, size);
    reader->next += size;
}

static bool read_png(png_reader *reader, lf_picture *picture) {
    png_structp png = reader->png;
    png_infop info = reader->info;
    png_set_read_fn(png, reader, supply);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         /* loft's own are lower */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* all but tRNS */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    int type = png_get_color_type(png, info);
    bool has_alpha = type & PNG_COLOR_MASK_ALPHA || png_get_valid(png, info, PNG_INFO_tRNS);
    if (!lf_room_for_picture(reader->source, picture, png_get_image_height(png, info),
                             png_get_image_width(png, info),
                             (type & PNG_COLOR_MASK_COLOR ? 3 : 1) + has_alpha))
        return false;
    png_set_expand(png);
    png_set_strip_16(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t row_bytes = (size_t)picture->width * (size_t)picture->channels;
    if (png_get_rowbytes(png, info) != row_bytes)
        png_error(png, "its transparency does not fit its colour type");
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < (size_t)picture->height; row++)
            png_read_row(png, picture->pixels + row * row_bytes, NULL);
    png_read_end(png, info);
    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        picture->orientation = lf_exif_orientation(exif, exif_size);
    return true;
}

static bool guard_png(png_reader *reader, lf_picture *picture) {
    if (setjmp(png_jmpbuf(reader->png)))
        return false;
    return read_png(reader, picture);
}

bool lf_decode_png(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    png_reader reader = {source, bytes, bytes + size};
    reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, escape, ignore_warning);
    reader.info = png_create_info_struct(reader.png);
    bool fine =
        reader.info ? guard_png(&reader, picture) : LF_REFUSE(source, MEMORY, "out of memory");
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return fine;
}
