/* JPEG. libjpeg can report an error only by not returning. The jump stays within this file. */
#include "data/image/image.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need FILE and size_t. */
#include <jpeglib.h>

#include <jerror.h>

enum {
    MOST_SCANS = 500 /* each goes over the whole image, and encoders write about ten */
};

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    lf_source source;
    jmp_buf escape;
} jpeg_reader;

static void escape(j_common_ptr jpeg) {
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    int code = jpeg->err->msg_code;
    bool is_sound = code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED;
    LF_REFUSE(reader->source, FORMAT, "the JPEG is %s: %s",
              is_sound ? "of a kind that loft cannot decode" : "damaged", message);
    longjmp(reader->escape, 1);
}

/* After these warnings libjpeg would make up the missing pixels. */
static void escape_if_data_is_lost(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        escape(jpeg);
}

static void limit_scans(j_common_ptr jpeg) {
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    if (reader->jpeg.input_scan_number <= MOST_SCANS)
        return;
    LF_REFUSE(reader->source, FORMAT, "the JPEG is over the limit of %d scans", MOST_SCANS);
    longjmp(reader->escape, 1);
}

/* EXIF's, or else XMP's. */
static int orientation_of(const struct jpeg_decompress_struct *jpeg) {
    int exif = 0, xmp = 0;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
        if (marker->data_length >= 6 && !memcmp(marker->data, "Exif\0", 6))
            exif = exif ? exif : lf_exif_orientation(marker->data + 6, marker->data_length - 6);
        else if (!xmp)
            xmp = lf_xmp_orientation((const char *)marker->data, marker->data_length);
    }
    return exif ? exif : xmp;
}

static bool read_jpeg(jpeg_reader *reader, const uint8_t *bytes, size_t size, lf_picture *picture) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, bytes, size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    jpeg_calc_output_dimensions(jpeg);
    if (jpeg->output_components == 2 || jpeg->output_components > 4)
        return LF_REFUSE(reader->source, FORMAT, "the JPEG has %d channels",
                         jpeg->output_components);
    if (!lf_room_for_picture(reader->source, picture, jpeg->output_height, jpeg->output_width,
                             jpeg->output_components))
        return false;
    picture->orientation = orientation_of(jpeg);
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = picture->pixels + (size_t)jpeg->output_scanline * jpeg->output_width *
                                             (size_t)picture->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    return true;
}

static bool guard_jpeg(jpeg_reader *reader, const uint8_t *bytes, size_t size,
                       lf_picture *picture) {
    if (setjmp(reader->escape))
        return false;
    return read_jpeg(reader, bytes, size, picture);
}

bool lf_decode_jpeg(lf_source source, const uint8_t *bytes, size_t size, lf_picture *picture) {
    jpeg_reader reader = {.progress = {limit_scans}, .source = source};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = escape;
    reader.errors.emit_message = escape_if_data_is_lost;
    bool fine = guard_jpeg(&reader, bytes, size, picture);
    jpeg_destroy_decompress(&reader.jpeg);
    return fine;
}
