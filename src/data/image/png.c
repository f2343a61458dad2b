/* PNG, as Pillow reads it: gamma and colour profiles are ignored, and 16 bits keep their upper 8.
 * libpng can report an error only by not returning. The jump stays within this file. */
#include "data/image/image.h"

#include <png.h>
#include <string.h>

enum {
    MOST_TEXTS = 64, /* libpng passes over any more, and longer ones */
    LONGEST_TEXT = 1 << 20
};

typedef struct png_reader {
    lf_source source;
    const uint8_t *next, *end;
    png_structp png;
    png_infop info;
    bool has_all_rows;
} png_reader;

static void escape(png_structp png, const char *message) {
    const png_reader *reader = png_get_error_ptr(png);
    if (!reader->has_all_rows)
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

/* EXIF's, in its own chunk or in a text, or else XMP's. */
static int orientation_of(png_structp png, png_infop info) {
    png_bytep bytes;
    png_uint_32 size;
    int exif = png_get_eXIf_1(png, info, &size, &bytes) ? lf_exif_orientation(bytes, size) : 0;
    int xmp = 0;
    png_textp texts;
    for (int i = 0; i < png_get_text(png, info, &texts, NULL); i++) {
        if (!exif && !strcmp(texts[i].key, "Raw profile type exif"))
            exif = lf_raw_profile_orientation(texts[i].text, strlen(texts[i].text));
        if (!strcmp(texts[i].key, "XML:com.adobe.xmp"))
            xmp = lf_xmp_orientation(texts[i].text, strlen(texts[i].text));
    }
    return exif ? exif : xmp;
}

static bool read_png(png_reader *reader, lf_picture *picture) {
    png_structp png = reader->png;
    png_infop info = reader->info;
    png_set_read_fn(png, reader, supply);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         /* loft's own are lower */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* all but tRNS */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                (png_const_bytep) "eXIf\0tEXt\0zTXt\0iTXt", 4);
    png_set_chunk_cache_max(png, MOST_TEXTS);
    png_set_chunk_malloc_max(png, LONGEST_TEXT);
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
    reader->has_all_rows = true;
    png_read_end(png, info);
    return true;
}

/* The pixels' CRCs have been checked with the last row, so what follows it can be missing. */
static bool guard_png(png_reader *reader, lf_picture *picture) {
    if (setjmp(png_jmpbuf(reader->png)))
        return reader->has_all_rows;
    return read_png(reader, picture);
}

bool lf_decode_png(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    png_reader reader = {source, bytes, bytes + size};
    reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, escape, ignore_warning);
    reader.info = png_create_info_struct(reader.png);
    bool fine =
        reader.info ? guard_png(&reader, picture) : LF_REFUSE(source, MEMORY, "out of memory");
    if (fine)
        picture->orientation = orientation_of(reader.png, reader.info);
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return fine;
}
