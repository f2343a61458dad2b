/* safetensors and IDX. */
#include "loft/data.h"
#include "support/files.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <zlib.h>

START_TEST(every_type_and_name_comes_back) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *names[] = {"mask", "caf\xC3\xA9 \"quoted\"\n", "turned", "count", "empty"};
    loft_tensor x = randn(1, LOFT_DIMS(2, 3));
    loft_tensor tensors[] = {loft_less(x, scalar(0)), loft_cast(x, LOFT_F32),
                             loft_transpose(x, 0, 1), loft_scalar(LOFT_I64, -7),
                             randn(2, LOFT_DIMS(0, 3))};
    loft_params saved = loft_params_from(names, tensors, 5);
    loft_neg(LOFT_NONE); /* saving works while an error is pending */
    ck_assert_int_eq(
        loft_safetensors_save(
            "a", saved,
            LOFT_OPTIONS(loft_save_options, .metadata = (const char *[]){"note", "a\\b", NULL})),
        LOFT_OK);
    EXPECT_ERROR(0, HANDLE, "loft_neg");
    loft_params loaded = loft_safetensors_load("a");
    for (int i = 0; i < 5; i++) {
        ck_assert_str_eq(loft_params_name(loaded, i), names[i]);
        ck_assert_int_eq(loft_dtype_of(loft_params_at(loaded, i)), loft_dtype_of(tensors[i]));
        EXPECT_CLOSE(loft_params_at(loaded, i), tensors[i], 0);
    }
    char note[4];
    loft_safetensors_metadata("a", "note", note, sizeof note);
    ck_assert_str_eq(note, "a\\b");
    EXPECT_ERROR(loft_safetensors_metadata("a", "note", note, 3), ARGUMENT, "4 bytes");
}
END_TEST

static loft_params load_raw(const char *header, const char *data, size_t size) {
    char bytes[512];
    uint64_t length = strlen(header);
    memcpy(mempcpy(mempcpy(bytes, &length, 8), header, length), data, size);
    write_bytes("raw", bytes, 8 + length + size);
    return loft_safetensors_load("raw");
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

START_TEST(narrow_types_are_widened) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    EXPECT_VALUES(
        loft_params_at(
            load_raw("{" ENTRY("x", "F16", "[3]", "[0,6]") "}", "\x00\xC1\x01\x00\x00\x7C", 6), 0),
        0, -2.5, 0x1p-24, INFINITY);
    EXPECT_VALUES(
        loft_params_at(load_raw("{" ENTRY("x", "BF16", "[1]", "[0,2]") "}", "\x20\xC0", 2), 0), 0,
        -2.5);
    EXPECT_VALUES(
        loft_params_at(load_raw("{" ENTRY("x", "I16", "[2]", "[0,4]") "}", "\xFE\xFF\x00\x01", 4),
                       0),
        0, -2, 256);
    EXPECT_VALUES(
        loft_params_at(load_raw("{" ENTRY("x", "U8", "[2]", "[0,2]") "}", "\xFE\x01", 2), 0), 0,
        254, 1);
}
END_TEST

START_TEST(a_damaged_file_is_refused_with_its_fault) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    const char *const cases[][2] = {
        {"[1", "not a JSON object"},
        {"{\"x\":1}", "lacks a dtype"},
        {"{" ENTRY("x", "C64", "[1]", "[0,8]") "}", "the type C64"},
        {"{" ENTRY("x", "F32", "[3]", "[0,8]") "}", "do not fit"},
        {"{" ENTRY("x", "F32", "[-1]", "[0,4]") "}", "the shape"},
        {"{" ENTRY("x", "F32", "[4611686018427387904,4]", "[0,0]") "}", "the shape"},
        {"{" ENTRY("x", "F32", "[3]", "[0,12]") "}", "raw: it is cut short within \"x\""},
        {"{" ENTRY("x", "F32", "[2]", "[0,8]") "," ENTRY("y", "F32", "[2]", "[0,8]") "}",
         "overlap"},
        {"{" ENTRY("x", "U8", "[2]", "[1,3]") "," ENTRY("y", "U8", "[2]", "[0,2]") "}",
         "overlap, at \"x\""}};
    for (int i = 0; i < COUNT(cases); i++)
        EXPECT_ERROR(load_raw(cases[i][0], "12345678", 8), FORMAT, cases[i][1]);
    static char deep[8 + 10000] = "\x10\x27";
    memset(deep + 8, '[', sizeof deep - 8);
    write_bytes("deep", deep, sizeof deep);
    EXPECT_ERROR(loft_safetensors_load("deep"), FORMAT, "maximum parsing depth");
    write_bytes("page", "<!doctype html>", 15);
    EXPECT_ERROR(loft_safetensors_load("page"), FORMAT, "page: it is not a safetensors file");
    EXPECT_ERROR(loft_safetensors_load("absent"), IO, "absent: No such file");
    ck_assert_int_eq(loft_live_bytes(), 0);
    EXPECT_VALUES(loft_params_at(load_raw("{\"__metadata__\":{\"a\":\"\\u0000\"}," ENTRY(
                                              "x", "U8", "[1]", "[0,1]") "}",
                                          "a", 1),
                                 0),
                  0, 'a');
}
END_TEST

START_TEST(a_failed_save_leaves_the_old_file) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_safetensors_save("a", table_of_one("x", scalar(1)), NULL);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, 100000});
    EXPECT_ERROR(loft_safetensors_save("a", table_of_one("x", randn(1, LOFT_DIMS(20000))), NULL),
                 IO, "a: File too large");
    EXPECT_ERROR(loft_safetensors_save("a", table_of_one("\xFF", scalar(2)), NULL), ARGUMENT,
                 "not UTF-8");
    EXPECT_VALUES(loft_params_at(loft_safetensors_load("a"), 0), 0, 1);
    glob_t files;
    ck_assert(glob("*", 0, NULL, &files) == 0 && files.gl_pathc == 1);
    globfree(&files);
}
END_TEST

static const unsigned char two_images[] = {0, 0, 8, 3, 0, 0, 0, 2,  0,   0,
                                           0, 1, 0, 0, 0, 2, 0, 51, 102, 255};
static const unsigned char two_labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 7, 9};

static void write_gzipped(const char *path, const void *bytes, unsigned size) {
    gzFile file = gzopen(path, "wb");
    ck_assert(gzwrite(file, bytes, size) == (int)size && gzclose(file) == Z_OK);
}

START_TEST(idx_reads_the_same_gzipped_or_not) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    write_bytes("plain", two_images, sizeof two_images);
    write_gzipped("packed", two_images, sizeof two_images);
    write_gzipped("labels", two_labels, sizeof two_labels);
    for (int i = 0; i < 2; i++) {
        loft_tensor images, labels;
        loft_idx_load(i ? "packed" : "plain", "labels", &images, &labels);
        EXPECT_CLOSE(images, loft_reshape(VECTOR(0, 0.2, 0.4, 1), LOFT_DIMS(2, 1, 1, 2)), 1e-7);
        EXPECT_VALUES(labels, 0, 7, 9);
    }
}
END_TEST

START_TEST(a_truncated_or_mismatched_idx_pair_is_refused_by_name) {
    enter_scratch_folder();
    LOFT_SCOPE(scope);
    loft_tensor images, labels;
    write_bytes("labels", two_labels, sizeof two_labels);
    write_bytes("one", (unsigned char[]){0, 0, 8, 1, 0, 0, 0, 1, 7}, 9);
    write_gzipped("images", two_images, sizeof two_images);
    size_t size;
    const unsigned char *packed = read_bytes("images", &size);
    for (size_t kept = 0; kept < size; kept++) {
        write_bytes("cut", packed, kept);
        EXPECT_ERROR(loft_idx_load("cut", "labels", &images, &labels), FORMAT, "cut: it is");
        write_bytes("cut", two_images, kept % sizeof two_images);
        EXPECT_ERROR(loft_idx_load("cut", "labels", &images, &labels), FORMAT, "cut: it is");
    }
    EXPECT_ERROR(loft_idx_load("images", "one", &images, &labels), FORMAT,
                 "images: it has 2 images, but one has 1 labels");
    EXPECT_ERROR(loft_idx_load("labels", "images", &images, &labels), FORMAT,
                 "labels: it has 1 axes, where images have 3");
    write_gzipped("vast", (unsigned char[]){0, 0, 8, 1, 0x7F, 0, 0, 0}, 8);
    EXPECT_ERROR(loft_idx_load("images", "vast", &images, &labels), FORMAT,
                 "vast: its header promises 2130706432 bytes, over the limit");
    ck_assert(!images.id && !labels.id);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_type_and_name_comes_back);
    tcase_add_test(tests, narrow_types_are_widened);
    tcase_add_test(tests, a_damaged_file_is_refused_with_its_fault);
    tcase_add_test(tests, a_failed_save_leaves_the_old_file);
    tcase_add_test(tests, idx_reads_the_same_gzipped_or_not);
    tcase_add_test(tests, a_truncated_or_mismatched_idx_pair_is_refused_by_name);
}
