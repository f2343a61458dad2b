#include "data/writers.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <sys/stat.h>
#include <unistd.h>

loft_dataset *load(const char *path, int side) {
    return loft_dataset_load(
        &path, 1, LOFT_OPTIONS(loft_image_options, .height = side, .width = side, .channels = 1));
}

loft_tensor bytes_of(const loft_dataset *set, int64_t class_number) {
    return loft_mul_scalar(loft_dataset_images(set, class_number), 255);
}

const char *describe(const char *path) {
    static const char *const splits[] = {"", " (train)", " (val)", " (test)"};
    LOFT_SCOPE(scope);
    loft_dataset *set = load(path, 0);
    EXPECT_OK();
    FILE *text = tmpfile();
    for (int64_t c = 0; c < loft_dataset_classes(set); c++) {
        fprintf(text, "%s%s:", loft_dataset_name(set, c), splits[loft_dataset_split(set, c)]);
        for (int64_t i = 0; i < loft_dataset_count(set, c); i++)
            fprintf(text, " %s=%.0f", loft_dataset_file(set, c, i),
                    loft_item(loft_select(bytes_of(set, c), 0, i)));
        fputc('\n', text);
    }
    loft_dataset_free(set);
    return text_of(text);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void write_dot(const char *path, int grey) {
    write_png(path, PNG_FORMAT_GRAY, 1, 1, (uint8_t[]){(uint8_t)grey});
}

static void add_entry(struct archive *archive, struct archive_entry_linkresolver *links,
                      const char *name) {
    struct stat status;
    char target[256] = "";
    ck_assert_msg(lstat(name, &status) == 0, "no %s", name);
    struct archive_entry *entry = archive_entry_new(), *spare;
    archive_entry_copy_stat(entry, &status);
    archive_entry_set_pathname(entry, name);
    if (readlink(name, target, sizeof target - 1) > 0)
        archive_entry_set_symlink(entry, target);
    archive_entry_linkify(links, &entry, &spare);
    ck_assert_int_ge(archive_write_header(archive, entry), ARCHIVE_WARN);
    if (S_ISREG(status.st_mode) && !archive_entry_hardlink(entry)) {
        size_t size;
        const unsigned char *bytes = read_bytes(name, &size);
        ck_assert(archive_write_data(archive, bytes, size) == (la_ssize_t)size);
    }
    archive_entry_free(entry);
}

void write_archive(const char *path, const char *const *names, int count, const char *options) {
    setlocale(LC_CTYPE, "C.UTF-8");
    struct archive *archive = archive_write_new();
    ck_assert_int_eq(archive_write_set_format_filter_by_ext_def(archive, path, ".zip"), ARCHIVE_OK);
    ck_assert_int_eq(archive_write_set_options(archive, options), ARCHIVE_OK);
    ck_assert_int_eq(archive_write_open_filename(archive, path), ARCHIVE_OK);
    struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(links, archive_format(archive));
    for (int i = 0; i < count; i++)
        add_entry(archive, links, names[i]);
    archive_entry_linkresolver_free(links);
    archive_write_free(archive);
    setlocale(LC_CTYPE, "C");
}

static void describe_png(png_structp png, png_infop info, png_form form) {
    png_color palette[256];
    int colours = form.type == PNG_COLOR_TYPE_PALETTE ? 1 << form.depth : 0;
    for (int i = 0; i < colours; i++)
        memset(&palette[i], i * 255 / ((1 << form.depth) - 1), sizeof *palette);
    if (colours)
        png_set_PLTE(png, info, palette, colours);
    if (form.gamma)
        png_set_gAMA(png, info, form.gamma);
    if (form.is_black_clear)
        png_set_tRNS(png, info, (png_byte[]){0}, 1, colours ? NULL : &(png_color_16){0});
    if (form.exif)
        png_set_eXIf_1(png, info, EXIF_BYTES, (png_bytep)form.exif);
}

void write_png_as(const char *path, png_form form, int height, int width, const uint8_t *samples) {
    write_bytes(path, "", 0);
    FILE *file = fopen(path, "wbe");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)width, (png_uint_32)height, form.depth, form.type,
                 form.is_interlaced, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    describe_png(png, info, form);
    png_write_info(png, info);
    png_set_packing(png);
    int count = width * png_get_channels(png, info), each = form.depth == 16 ? 2 : 1;
    for (int pass = png_set_interlace_handling(png); pass > 0; pass--) {
        for (int row = 0; row < height; row++) {
            uint8_t line[256];
            for (int i = 0; i < count * each; i++)
                line[i] = samples[row * count + i / each] >> (form.depth < 8 ? 8 - form.depth : 0);
            png_write_row(png, line);
        }
    }
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    fclose(file);
}

void write_jpeg(const char *path, jpeg_form form, int height, int width, const uint8_t *samples) {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned char *bytes = NULL, exif[6 + EXIF_BYTES] = "Exif";
    unsigned long size = 0;
    bool has_inks = form.stored == JCS_CMYK || form.stored == JCS_YCCK;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_height = (JDIMENSION)height;
    jpeg.image_width = (JDIMENSION)width;
    jpeg.input_components = form.stored == JCS_GRAYSCALE ? 1 : has_inks ? 4 : 3;
    jpeg.in_color_space = form.stored == JCS_GRAYSCALE ? JCS_GRAYSCALE
                          : has_inks                   ? JCS_CMYK
                                                       : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_colorspace(&jpeg, form.stored);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (form.is_progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    if (form.exif) {
        memcpy(exif + 6, form.exif, EXIF_BYTES);
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, (const JOCTET *)"XMP comes first", 15);
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    }
    for (; jpeg.next_scanline < jpeg.image_height;
         samples += (ptrdiff_t)width * jpeg.input_components)
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){(JSAMPROW)samples}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    write_bytes(path, bytes, size);
    free(bytes);
}

const char *exif_with(int orientation, bool is_big_endian) {
    static char big[EXIF_BYTES] = "MM\0*\0\0\0\10\0\2"
                                  "\1\0\0\3\0\0\0\1\0\7\0\0"
                                  "\1\22\0\3\0\0\0\1",
                little[EXIF_BYTES] = "II*\0\10\0\0\0\2\0"
                                     "\0\1\3\0\1\0\0\0\7\0\0\0"
                                     "\22\1\3\0\1";
    big[31] = little[30] = (char)orientation;
    return is_big_endian ? big : little;
}
