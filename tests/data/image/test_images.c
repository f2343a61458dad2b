/* Decoding and resizing: one picture, however it was saved. */
#include "data/writers.h"

#include <zlib.h>

enum {
    SIDE = 9, /* every pass of an interlaced PNG has some of it */
    PIXELS = SIDE * SIDE
};

static loft_tensor load_bytes(const char *path, int channels) {
    loft_dataset *set =
        loft_dataset_load(&path, 1, LOFT_OPTIONS(loft_image_options, .channels = channels));
    EXPECT_OK();
    loft_tensor bytes = loft_select(bytes_of(set, 0), 0, 0);
    loft_dataset_free(set);
    return bytes;
}

/* As many greys as the depth has, up to 16. With an alpha, they are black ink on nothing. */
static void expect_same_greys(png_form form) {
    LOFT_SCOPE(scope);
    bool has_alpha = form.type & PNG_COLOR_MASK_ALPHA;
    int channels = ((form.type & ~PNG_COLOR_MASK_ALPHA) == PNG_COLOR_TYPE_RGB ? 3 : 1) + has_alpha;
    int levels = form.depth < 4 ? 1 << form.depth : 16;
    uint8_t samples[4 * PIXELS], *next = samples;
    double greys[PIXELS];
    for (int i = 0; i < PIXELS; i++) {
        int grey = (i * 7 + i / SIDE) % levels * (255 / (levels - 1));
        for (int c = 0; c < channels; c++)
            *next++ = (uint8_t)(!has_alpha ? grey : c == channels - 1 ? 255 - grey : 0);
        greys[i] = form.is_black_clear && grey == 0 ? 255 : grey;
    }
    write_png_as("a.png", form, SIDE, SIDE, samples);
    loft_tensor want = loft_from_data(LOFT_F64, LOFT_DIMS(1, SIDE, SIDE), greys);
    EXPECT_CLOSE(load_bytes("a.png", 1), want, 1e-6);
    EXPECT_CLOSE(load_bytes("a.png", 3), loft_concat((loft_tensor[]){want, want, want}, 3, 0),
                 1e-6);
}

START_TEST(every_kind_of_png_gives_the_same_greys) {
    enter_scratch_folder();
    const int kinds[][3] = {{PNG_COLOR_TYPE_GRAY, 1, 16},
                            {PNG_COLOR_TYPE_PALETTE, 1, 8},
                            {PNG_COLOR_TYPE_RGB, 8, 16},
                            {PNG_COLOR_TYPE_GA, 8, 16},
                            {PNG_COLOR_TYPE_RGBA, 8, 16}};
    for (int i = 0; i < COUNT(kinds); i++)
        for (int type = kinds[i][0], depth = kinds[i][1]; depth <= kinds[i][2]; depth *= 2)
            for (int way = 0; way < (type & PNG_COLOR_MASK_ALPHA ? 4 : 8); way++)
                expect_same_greys((png_form){type, depth, way & 1, way & 2 ? 1.0 : 0, way & 4});
}
END_TEST

/* Adobe stores inks inverted, so under a black of 204 the colour is 0.8 of the other three. */
START_TEST(every_kind_of_jpeg_gives_the_same_colour) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const struct {
        J_COLOR_SPACE stored;
        int channels;
        uint8_t pixel[4];
    } kinds[] = {{JCS_GRAYSCALE, 1, {124}},
                 {JCS_RGB, 3, {200, 100, 48}},
                 {JCS_YCbCr, 3, {200, 100, 48}},
                 {JCS_CMYK, 4, {250, 125, 60, 204}},
                 {JCS_YCCK, 4, {250, 125, 60, 204}}};
    for (int i = 0; i < 2 * COUNT(kinds); i++) {
        uint8_t samples[4 * PIXELS];
        for (int j = 0; j < COUNT(samples); j++)
            samples[j] = kinds[i / 2].pixel[j % kinds[i / 2].channels];
        write_jpeg("misnamed.png", (jpeg_form){kinds[i / 2].stored, i % 2}, SIDE, SIDE, samples);
        EXPECT_CLOSE(load_bytes("misnamed.png", 1),
                     loft_full(LOFT_F32, LOFT_DIMS(1, SIDE, SIDE), 124), 0.01);
        if (kinds[i / 2].channels > 1)
            EXPECT_VALUES(loft_mean_over(load_bytes("misnamed.png", 3), LOFT_DIMS(1, 2), false),
                          0.025, 200, 100, 48);
    }
}
END_TEST

/* The stored picture is {1, 2, 3} over {4, 5, 6}. The answers are ImageOps.exif_transpose's. */
START_TEST(exif_sets_a_picture_upright) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const double upright[10][6] = {{1, 2, 3, 4, 5, 6}, {1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4},
                                   {6, 5, 4, 3, 2, 1}, {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6},
                                   {4, 1, 5, 2, 6, 3}, {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4},
                                   {1, 2, 3, 4, 5, 6}};
    uint8_t grey[] = {40, 80, 120, 160, 200, 240}, colour[18];
    for (int i = 0; i < COUNT(colour); i++)
        colour[i] = grey[i / 3];
    for (int way = 0; way < COUNT(upright); way++) {
        loft_dims shape = way >= 5 && way <= 8 ? LOFT_DIMS(1, 3, 2) : LOFT_DIMS(1, 2, 3);
        loft_tensor want = loft_mul_scalar(loft_from_data(LOFT_F64, shape, upright[way]), 40);
        for (int order = 0; order < 2; order++) {
            const char *exif = exif_with(way, order);
            write_jpeg("a.jpg", (jpeg_form){JCS_GRAYSCALE, .exif = exif}, 2, 3, grey);
            write_png_as("a.png", (png_form){PNG_COLOR_TYPE_RGB, 8, .exif = exif}, 2, 3, colour);
            EXPECT_CLOSE(load_bytes("a.jpg", 1), want, 0.03);
            EXPECT_CLOSE(load_bytes("a.png", 1), want, 1e-6);
        }
    }
}
END_TEST

/* The answer is Pillow's, from Image.resize((3, 1), Image.LANCZOS). */
START_TEST(resizing_is_pillows) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_png("set/a.png", PNG_FORMAT_GRAY, 2, 8,
              (uint8_t[]){0, 255, 30, 0, 0, 90, 255, 255, 9, 9, 9, 200, 200, 9, 9, 0});
    loft_dataset *set =
        loft_dataset_load((const char *[]){"set"}, 1,
                          LOFT_OPTIONS(loft_image_options, .height = 1, .width = 3, .channels = 1));
    EXPECT_VALUES(bytes_of(set, 0), 1e-6, 61, 80, 111);
    loft_dataset_free(set);
}
END_TEST

START_TEST(mixed_sizes_need_a_size_to_resize_to) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_png("set/a.png", PNG_FORMAT_GRAY, 1, 2, "MM");
    write_png("set/b.png", PNG_FORMAT_GRAY, 5, 1, "MMMMM");
    EXPECT_ERROR(load("set", 0), SHAPE, "b.png: it has 1 x 5 pixels, but another has 2 x 1");
    loft_dataset *set = load("set", 3);
    EXPECT_CLOSE(bytes_of(set, 0), loft_full(LOFT_F32, LOFT_DIMS(2, 1, 3, 3), 'M'), 1e-6);
    loft_dataset_free(set);
}
END_TEST

START_TEST(an_image_cut_anywhere_is_refused_by_name) {
    enter_scratch_folder();
    write_png("whole.png", PNG_FORMAT_GRAY, 2, 2, "abcd");
    write_jpeg("whole.jpg", (jpeg_form){JCS_GRAYSCALE, true}, 2, 2, (const uint8_t *)"a~!d");
    for (int i = 0; i < 2; i++) {
        size_t size;
        const unsigned char *bytes = read_bytes(i ? "whole.jpg" : "whole.png", &size);
        const size_t last_chunk = 12; /* of a PNG, which Pillow does without */
        for (size_t kept = 0; kept < (i ? size : size - last_chunk); kept++) {
            write_bytes("set/cut.png", bytes, kept);
            EXPECT_ERROR(load("set", 0), FORMAT,
                         kept < 8 ? "set/cut.png: "
                         : i      ? "cut.png: the JPEG is damaged"
                                  : "cut.png: the PNG is damaged");
        }
    }
    write_text("other/a.webp", "RIFF....WEBP");
    EXPECT_ERROR(load("other", 0), FORMAT, "other/a.webp: it is not a PNG or a JPEG");
}
END_TEST

START_TEST(a_huge_image_is_refused_from_its_header) {
    enter_scratch_folder();
    size_t size;
    uint8_t bytes[1024];
    write_dot("a.png", 0);
    memcpy(bytes, read_bytes("a.png", &size), sizeof bytes);
    bytes[18] = bytes[22] = 0x40; /* the width and height in IHDR, whose CRC follows */
    memcpy(bytes + 29, &(uint32_t){__builtin_bswap32((uint32_t)crc32(0, bytes + 12, 17))}, 4);
    write_bytes("a.png", bytes, size);
    EXPECT_ERROR(load("a.png", 8), FORMAT, "a.png: 16385 x 16385 is over the limit of 2^26 pixels");

    write_jpeg("a.jpg", (jpeg_form){JCS_GRAYSCALE, true}, 1, 1, bytes);
    memcpy(bytes, read_bytes("a.jpg", &size), sizeof bytes);
    uint8_t *frame = memmem(bytes, size, "\xFF\xC2", 2);
    frame[5] = frame[7] = 0xF0;
    write_bytes("a.jpg", bytes, size);
    EXPECT_ERROR(load("a.jpg", 8), FORMAT, "a.jpg: 61441 x 61441 is over the limit");
    EXPECT_ERROR(load("a.jpg", 9000), ARGUMENT, "9000 x 9000 is not a size");
}
END_TEST

START_TEST(a_jpeg_of_endless_scans_is_refused) {
    enter_scratch_folder();
    static uint8_t bytes[1 << 16];
    size_t size;
    write_jpeg("a.jpg", (jpeg_form){JCS_GRAYSCALE, true}, 1, 1, bytes);
    const unsigned char *whole = read_bytes("a.jpg", &size),
                        *scans = memmem(whole, size, "\xFF\xC4", 2);
    uint8_t *end = mempcpy(bytes, whole, size - 2);
    for (int i = 0; i < 100; i++) /* six scans each time */
        end = mempcpy(end, scans, (size_t)(whole + size - 2 - scans));
    write_bytes("a.jpg", bytes, (size_t)(end - bytes));
    EXPECT_ERROR(load("a.jpg", 0), FORMAT, "a.jpg: the JPEG is over the limit of 500 scans");
}
END_TEST

/* The answer is the CRC of Pillow's bytes, which scripts/check-formats prints. */
START_TEST(pngsuite_reads_as_pillow_reads_it) {
    LOFT_SCOPE(scope);
    loft_dataset *set =
        loft_dataset_load((const char *[]){SHARED_DATA "/formats/png"}, 1,
                          LOFT_OPTIONS(loft_image_options, .height = 32, .width = 32));
    loft_tensor values = loft_add_scalar(bytes_of(set, 0), 0.5);
    int64_t count = loft_numel(values), *numbers = calloc((size_t)count, sizeof *numbers);
    loft_read(values, LOFT_I64, numbers, count);
    uLong crc = 0;
    for (int64_t i = 0; i < count; i++)
        crc = crc32(crc, &(uint8_t){(uint8_t)numbers[i]}, 1);
    ck_assert_uint_eq(crc, 0x6D934B40);
    free(numbers);
    loft_dataset_free(set);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_kind_of_png_gives_the_same_greys);
    tcase_add_test(tests, every_kind_of_jpeg_gives_the_same_colour);
    tcase_add_test(tests, exif_sets_a_picture_upright);
    tcase_add_test(tests, resizing_is_pillows);
    tcase_add_test(tests, mixed_sizes_need_a_size_to_resize_to);
    tcase_add_test(tests, an_image_cut_anywhere_is_refused_by_name);
    tcase_add_test(tests, a_huge_image_is_refused_from_its_header);
    tcase_add_test(tests, a_jpeg_of_endless_scans_is_refused);
    if (file_exists(SHARED_DATA))
        tcase_add_test(tests, pngsuite_reads_as_pillow_reads_it);
}
