/* Image sets, and the episode sampler. */
#include "loft/data.h"
#include "support/pictures.h"

#include <archive.h>
#include <archive_entry.h>
#include <jpeglib.h>
#include <locale.h>

static loft_dataset *load(const char *path, int side) {
    return loft_dataset_load(
        &path, 1, LOFT_OPTIONS(loft_image_options, .height = side, .width = side, .channels = 1));
}

static loft_tensor bytes_of(const loft_dataset *set, int64_t class_number) {
    return loft_mul_scalar(loft_dataset_images(set, class_number), 255);
}

static void write_zip(const char *path, const char *const *names, int count) {
    setlocale(LC_CTYPE, "C.UTF-8");
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    ck_assert_int_eq(archive_write_open_filename(zip, path), ARCHIVE_OK);
    for (int i = 0; i < count; i++) {
        size_t size;
        const unsigned char *bytes = read_bytes(names[i], &size);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, names[i]);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
        archive_entry_set_size(entry, (la_int64_t)size);
        ck_assert(archive_write_header(zip, entry) == ARCHIVE_OK &&
                  archive_write_data(zip, bytes, size) == (la_ssize_t)size);
        archive_entry_free(entry);
    }
    archive_write_free(zip);
    setlocale(LC_CTYPE, "C");
}

START_TEST(a_folder_and_its_archive_read_the_same) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *names[] = {"set/\xC3\xA9t\xC3\xA9/1.png",
                           "set/a/2.PNG",
                           "set/a/b/1.png",
                           "set/a/1.png",
                           "set/a/._1.png",
                           "set/.cache/1.png",
                           "set/a/notes.txt",
                           "set/__MACOSX/a/1.png"};
    for (int i = 0; i < COUNT(names); i++) {
        if (i < 4)
            write_png(names[i], PNG_FORMAT_GRAY, 1, 2, (uint8_t[]){(uint8_t)(10 * i), 200});
        else
            write_bytes(names[i], "junk", 4);
    }
    write_zip("set.zip", names, COUNT(names));
    for (int i = 0; i < 2; i++) {
        loft_dataset *set = load(i ? "set.zip" : "set/", 0);
        EXPECT_OK();
        ck_assert_int_eq(loft_dataset_classes(set), 3);
        ck_assert_str_eq(loft_dataset_name(set, 2), "set/\xC3\xA9t\xC3\xA9");
        EXPECT_VALUES(bytes_of(set, 0), 1e-6, 30, 200, 10, 200);
        EXPECT_VALUES(bytes_of(set, 1), 1e-6, 20, 200);
        loft_dataset_free(set);
    }
    EXPECT_ERROR(loft_dataset_load((const char *[]){"set", "set.zip"}, 2, NULL), ARGUMENT,
                 "given twice");
}
END_TEST

static void write_jpeg(const char *path, bool progressive) {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    unsigned char row[3 * 16], *bytes = NULL;
    unsigned long size = 0;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = jpeg.image_height = 16;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    memset(row, 77, sizeof row);
    while (jpeg.next_scanline < 16)
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    write_bytes(path, bytes, size);
    free(bytes);
}

START_TEST(one_grey_reads_the_same_however_it_was_saved) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_png("set/grey.png", PNG_FORMAT_GRAY, 1, 1, (uint8_t[]){77});
    write_png("set/colour.png", PNG_FORMAT_RGB, 1, 1, (uint8_t[]){77, 77, 77});
    write_png("set/opaque.png", PNG_FORMAT_RGBA, 1, 1, (uint8_t[]){77, 77, 77, 255});
    write_png("set/ink.png", PNG_FORMAT_GA, 1, 1, (uint8_t[]){0, 255 - 77});
    write_jpeg("set/baseline.jpg", false);
    write_jpeg("set/misnamed.png", true);
    loft_dataset *set = load("set", 3);
    EXPECT_CLOSE(bytes_of(set, 0), loft_full(LOFT_F32, LOFT_DIMS(6, 1, 3, 3), 77), 1e-6);
    loft_dataset_free(set);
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

START_TEST(a_bad_image_or_archive_is_named) {
    enter_scratch_folder();
    write_png("sizes/a.png", PNG_FORMAT_GRAY, 1, 2, "ab");
    write_png("sizes/b.png", PNG_FORMAT_GRAY, 2, 1, "ab");
    write_jpeg("whole.jpg", false);
    write_zip("whole.zip", (const char *[]){"sizes/a.png"}, 1);
    const char *const cuts[][4] = {
        {"sizes/a.png", "png/cut.png", "png", "cut.png: the PNG is damaged"},
        {"whole.jpg", "jpeg/cut.jpg", "jpeg", "cut.jpg: the JPEG is damaged"},
        {"whole.zip", "cut.zip", "cut.zip", "cut.zip: it is not a folder or a whole zip"}};
    for (int i = 0; i < COUNT(cuts); i++) {
        size_t size;
        const unsigned char *bytes = read_bytes(cuts[i][0], &size);
        write_bytes(cuts[i][1], bytes, size - 20);
        EXPECT_ERROR(load(cuts[i][2], 0), FORMAT, cuts[i][3]);
    }
    write_bytes("text/readme.txt", "", 0);
    EXPECT_ERROR(load("text", 0), FORMAT, "text: it has no PNG or JPEG");
    EXPECT_ERROR(load("sizes", 0), SHAPE, "give a size");
    EXPECT_ERROR(load("absent", 0), IO, "absent: No such file");
}
END_TEST

/* Ten classes of 20 one-pixel images, each with a value of its own. */
static loft_dataset *numbered_images(bool backwards) {
    uint8_t pixels[200];
    int64_t labels[200];
    for (int i = 0; i < 200; i++) {
        labels[i] = backwards ? 9 - i / 20 : i / 20;
        pixels[i] = (uint8_t)(labels[i] * 20 + i % 20);
    }
    return loft_dataset_from_bytes(LOFT_DIMS(200, 1, 1, 1), pixels, labels);
}

static loft_tensor numbers_in(loft_episode task) {
    loft_tensor pixels = loft_concat((loft_tensor[]){task.support_x, task.query_x}, 2, 0);
    return loft_cast(loft_add_scalar(loft_mul_scalar(loft_flatten(pixels, 0), 255), 0.5), LOFT_I64);
}

START_TEST(n21_tasks_never_overlap_cover_everything_and_repeat) {
    loft_dataset *set = numbered_images(false), *reordered = numbered_images(true);
    const loft_episode_options options = {sizeof options, 5, 1, 5};
    int visits[200] = {0};
    for (uint64_t index = 0; index < 1000; index++) {
        LOFT_SCOPE(scope);
        loft_key key = loft_key_fold(loft_key_from(1), index);
        loft_episode task = loft_sample_episode(set, key, &options);
        EXPECT_CLOSE(numbers_in(loft_sample_episode(reordered, key, &options)), numbers_in(task),
                     0);
        int64_t numbers[30], labels[30], faults = 0;
        loft_read(numbers_in(task), LOFT_I64, numbers, 30);
        loft_read(loft_concat((loft_tensor[]){task.support_y, task.query_y}, 2, 0), LOFT_I64,
                  labels, 30);
        for (int i = 0; i < 30; visits[numbers[i++]]++)
            for (int j = 0; j < i; j++)
                faults += numbers[i] == numbers[j] ||
                          (labels[i] == labels[j]) != (numbers[i] / 20 == numbers[j] / 20);
        ck_assert_int_eq(faults, 0);
    }
    for (int i = 0; i < 200; i++) /* 150 on average, give or take 11 */
        ck_assert(visits[i] > 95 && visits[i] < 205);
    EXPECT_ERROR(loft_sample_episode(
                     set, loft_key_from(1),
                     LOFT_OPTIONS(loft_episode_options, .ways = 5, .shots = 6, .queries = 15)),
                 ARGUMENT, "has 20 images, too few for 6 shots and 15 queries");
    EXPECT_ERROR(loft_sample_episode(set, loft_key_from(1),
                                     LOFT_OPTIONS(loft_episode_options, .ways = 11, .shots = 1)),
                 ARGUMENT, "11 ways");
    loft_dataset_free(set);
    loft_dataset_free(reordered);
}
END_TEST

START_TEST(a_listed_class_turns_as_a_whole) {
    LOFT_SCOPE(scope);
    loft_dataset *set = loft_dataset_from_bytes(LOFT_DIMS(3, 1, 2, 2),
                                                (uint8_t[]){9, 9, 9, 9, 1, 2, 3, 4, 1, 2, 3, 4},
                                                (int64_t[]){0, 1, 1});
    loft_tensor turns[] = {VECTOR(1, 2, 3, 4), VECTOR(2, 4, 1, 3), VECTOR(3, 1, 4, 2),
                           VECTOR(4, 3, 2, 1)};
    int seen = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        loft_tensor numbers = numbers_in(
            loft_sample_episode(set, loft_key_from(seed),
                                LOFT_OPTIONS(loft_episode_options, 1, 1, 1, .rotate = true,
                                             .classes = (int64_t[]){1}, .class_count = 1)));
        int corner = ((int)loft_item(loft_select(numbers, 0, 0)) - 1) & 3;
        EXPECT_CLOSE(numbers, loft_concat((loft_tensor[]){turns[corner], turns[corner]}, 2, 0), 0);
        seen |= 1 << corner;
    }
    ck_assert_int_eq(seen, 15);
    loft_dataset_free(set);
}
END_TEST

/* These two use the shared data if it lies beside the project, and are left out if not. */
#define SHARED_DATA SOURCE_DIR "/../shared/data"

START_TEST(omniglot_loads_from_its_archive) {
    loft_dataset *set = load(SHARED_DATA "/omniglot/images_evaluation.zip", 28);
    ck_assert_int_eq(loft_dataset_classes(set), 659);
    ck_assert_str_eq(loft_dataset_name(set, 0), "images_evaluation/Angelic/character01");
    loft_dataset_free(set);
}
END_TEST

START_TEST(every_kind_of_png_loads) {
    loft_dataset *set = load(SHARED_DATA "/formats", 8);
    EXPECT_OK();
    ck_assert_int_ge(loft_dataset_classes(set), 1);
    loft_dataset_free(set);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_folder_and_its_archive_read_the_same);
    tcase_add_test(tests, one_grey_reads_the_same_however_it_was_saved);
    tcase_add_test(tests, resizing_is_pillows);
    tcase_add_test(tests, a_bad_image_or_archive_is_named);
    tcase_add_test(tests, n21_tasks_never_overlap_cover_everything_and_repeat);
    tcase_add_test(tests, a_listed_class_turns_as_a_whole);
    if (!file_exists(SHARED_DATA))
        return;
    tcase_add_test(tests, omniglot_loads_from_its_archive);
    tcase_add_test(tests, every_kind_of_png_loads);
}
